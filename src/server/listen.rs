//! A server of its own for a [`Service`]: its socket, and how it stops.

use std::{any::Any, net::SocketAddr, sync::Arc, time::Duration};

use actix_web::{App, HttpServer};
use anyhow::Context;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpSocket, lookup_host};
use tokio_util::task::AbortOnDropHandle;

use super::{Service, Settings};
use crate::{graph::Agent, memory};

/// Longer than load balancers keep an idle connection, so that it is they who close it.
const KEEP_ALIVE: Duration = Duration::from_secs(620);
const BACKLOG: u32 = 4096;

/// A server that has its port and its store, and is ready to run. The [front page](crate) has an example.
pub struct Server {
    listener: std::net::TcpListener,
    address: SocketAddr,
    service: Service,
}

impl Server {
    /// Refuses an address that others can reach unless there are credentials or `no_auth`.
    pub async fn bind(settings: &Settings, graphs: Vec<Arc<dyn Agent>>) -> anyhow::Result<Self> {
        settings.check_exposure()?;
        let Settings { host, port, .. } = settings;
        let listener = listen(host, *port).await.with_context(|| format!("Cannot listen on {host} port {port}"))?;
        Ok(Self { address: listener.local_addr()?, listener, service: Service::open(settings, graphs).await? })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` returns, then drains.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + 'static) -> anyhow::Result<()> {
        raise_file_limit();
        let Self { listener, service, .. } = self;
        let limits = service.runner().limits.clone();
        let stalled = Duration::from_millis(limits.heartbeat_ms * 3).max(Duration::from_secs(10));
        let (mounted, draining) = (service.clone(), service.clone());
        let _releasing = AbortOnDropHandle::new(tokio::spawn(memory::keep_releasing()));
        let on_each_worker = move || {
            tokio::spawn(memory::keep_releasing());
            App::new().service(mounted.mount(""))
        };
        let server = HttpServer::new(on_each_worker)
            .on_connect(move |connection, _| drop_when_stalled(connection, stalled))
            .h1_allow_half_closed(false)
            .keep_alive(KEEP_ALIVE)
            // Above the service's own limit, so that a caller past that is told why.
            .max_connections(limits.connections + 1024)
            .shutdown_signal(async move {
                stop.await;
                draining.drain().await;
            })
            .shutdown_timeout(1);
        let served = server.listen(listener)?.run().await;
        service.close().await;
        Ok(served?)
    }
}

async fn listen(host: &str, port: u16) -> anyhow::Result<std::net::TcpListener> {
    let address = lookup_host((host.trim_matches(['[', ']']), port)).await?.min_by_key(SocketAddr::is_ipv6);
    let address = address.context("the name has no address")?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket.listen(BACKLOG)?.into_std()?)
}

/// actix-web has no write timeout, so the kernel ends a connection whose peer takes nothing for `patience`.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn drop_when_stalled(connection: &dyn Any, patience: Duration) {
    #[cfg(target_os = "linux")]
    if let Some(stream) = connection.downcast_ref::<tokio::net::TcpStream>() {
        let _ = socket2::SockRef::from(stream).set_tcp_user_timeout(Some(patience));
    }
}

/// The usual soft limit of 1,024 files would be the limit on connections.
pub(crate) fn raise_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    // On macOS the hard limit is none, which the soft one may not be; it takes OPEN_MAX.
    limit.current = limit.current.map(|current| limit.maximum.unwrap_or(current.max(10_240)));
    let _ = setrlimit(Resource::Nofile, limit);
}
