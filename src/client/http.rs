//! A server's address, credential and connections.

use std::{net::SocketAddr, time::Duration};

use reqwest::{
    Method, RequestBuilder, Response, StatusCode, Url,
    header::{AUTHORIZATION, HOST, HeaderMap, HeaderValue},
    redirect::Policy,
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use uuid::Uuid;

use super::{Error, error::within};
use crate::{event::Code, graph::GraphInfo, model::http::parse_url};

/// The settings of a [`Client`].
#[derive(Clone, Debug)]
pub struct Builder {
    url: String,
    key: Option<SecretString>,
    via: Option<SocketAddr>,
    heartbeat: Duration,
    patience: Duration,
}

impl Builder {
    /// Sends this API key, ticket or JWT.
    pub fn key(mut self, key: impl Into<SecretString>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Connects to a TCP relay at `address`, still naming the server in `Host` and to TLS.
    pub fn via(mut self, address: SocketAddr) -> Self {
        self.via = Some(address);
        self
    }

    /// The server's heartbeat, 10 s by default. A connection that misses two counts as broken.
    pub fn heartbeat(mut self, heartbeat: Duration) -> Self {
        self.heartbeat = heartbeat;
        self
    }

    /// How long to keep reconnecting while the server is out of reach or too busy; 30 s by default.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Checks the settings. Nothing is sent yet.
    pub fn build(self) -> Result<Client, Error> {
        let usable = |url: &Url| !url.authority().contains('@') && url.query().is_none();
        let mut base = parse_url(&self.url).filter(usable).ok_or_else(|| {
            Error::Setup(
                "The address must look like http://HOST:PORT or https://HOST, with no credential or query.".into(),
            )
        })?;
        if self.heartbeat.is_zero() {
            return Err(Error::Setup("The heartbeat must be longer than zero.".into()));
        }
        let mut headers = HeaderMap::new();
        if let Some(key) = &self.key {
            let mut value = HeaderValue::try_from(format!("Bearer {}", key.expose_secret().trim()))
                .map_err(|_| Error::Setup("The key holds a character that cannot be sent in a header.".into()))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        // A WebSocket is an upgrade of HTTP/1.1.
        let mut http = reqwest::Client::builder().http1_only().no_proxy().redirect(Policy::none());
        if base.scheme() == "http" {
            // Reading the system's roots takes milliseconds, and fails where there are none.
            http = http.tls_certs_only([]);
        }
        if let Some(relay) = self.via {
            headers.extend(HeaderValue::try_from(base.authority()).map(|host| (HOST, host)));
            match base.domain() {
                Some(domain) => http = http.resolve(domain, relay),
                None => base.set_ip_host(relay.ip()).expect("an HTTP address has a host"),
            }
            base.set_port(Some(relay.port())).expect("an HTTP address has a port");
        }
        let http =
            http.default_headers(headers).build().map_err(|error| Error::Setup(Error::broken(error).to_string()))?;
        Ok(Client { http, base, heartbeat: self.heartbeat, patience: self.patience })
    }
}

/// A server to call. Clones share their idle connections.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    pub(super) heartbeat: Duration,
    pub(super) patience: Duration,
}

impl Client {
    /// Starts on a client for the server at `url`.
    pub fn builder(url: impl Into<String>) -> Builder {
        let (heartbeat, patience) = (Duration::from_secs(10), Duration::from_secs(30));
        Builder { url: url.into(), key: None, via: None, heartbeat, patience }
    }

    /// The graphs that are served.
    pub async fn graphs(&self) -> Result<Vec<GraphInfo>, Error> {
        #[derive(Deserialize)]
        struct Served {
            graphs: Vec<GraphInfo>,
        }
        Ok(self.get::<Served>(&["v1", "graphs"]).await?.graphs)
    }

    /// The runs of a thread; none if there is no such thread.
    pub async fn runs_of(&self, thread_id: &str) -> Result<Vec<Uuid>, Error> {
        #[derive(Deserialize)]
        struct Thread {
            runs: Vec<Listed>,
        }
        #[derive(Deserialize)]
        struct Listed {
            run_id: Uuid,
        }
        match self.get::<Thread>(&["v1", "threads", thread_id]).await {
            Ok(thread) => Ok(thread.runs.iter().map(|run| run.run_id).collect()),
            Err(Error::Refused(error)) if error.code == Code::ThreadNotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// Erases a thread with its runs.
    pub async fn delete_thread(&self, thread_id: &str) -> Result<(), Error> {
        self.text(Method::DELETE, &["v1", "threads", thread_id]).await.map(drop)
    }

    /// Asks a run to stop; its readers then get an `end`.
    pub async fn cancel(&self, run_id: Uuid) -> Result<(), Error> {
        self.text(Method::POST, &["v1", "runs", &run_id.to_string(), "cancel"]).await.map(drop)
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Error> {
        serde_json::from_str(&self.text(Method::GET, path).await?).map_err(|_| Error::Foreign(200))
    }

    pub(crate) async fn text(&self, method: Method, path: &[&str]) -> Result<String, Error> {
        let reply = self.send(self.request(method, path)).await?;
        within(silence_limit(self.heartbeat), async { reply.text().await.map_err(Error::broken) }).await
    }

    pub(super) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP address has a path").pop_if_empty().extend(path);
        self.http.request(method, url)
    }

    /// Sends a request that the server answers at once, and turns a refusal into an error.
    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        within(silence_limit(self.heartbeat), async {
            let reply = deliver(request).await?;
            let status = reply.status();
            if status.as_u16() < 300 {
                return Ok(reply);
            }
            Err(Error::from_reply(status, &reply.bytes().await.map_err(Error::broken)?))
        })
        .await
    }

    /// The heartbeat that a stream announces, which wins over the configured one.
    pub(super) fn heartbeat_of(&self, reply: &Response) -> Duration {
        let announced = reply.headers().get("x-heartbeat-ms").and_then(|value| value.to_str().ok()?.parse().ok());
        announced.filter(|&ms: &u32| ms > 0).map_or(self.heartbeat, |ms| Duration::from_millis(ms.into()))
    }
}

/// A server says a bare 408 to a connection that stays unused, as a spare one of the pool may. A request that
/// meets that was not read, so it goes again on the next connection.
pub(super) async fn deliver(request: RequestBuilder) -> Result<Response, Error> {
    const MOST_SPARES: usize = 32;
    for attempt in std::iter::from_fn(|| request.try_clone()).take(MOST_SPARES) {
        let reply = attempt.send().await.map_err(Error::broken)?;
        if reply.status() != StatusCode::REQUEST_TIMEOUT || reply.content_length() != Some(0) {
            return Ok(reply);
        }
    }
    request.send().await.map_err(Error::broken)
}

pub(super) fn silence_limit(heartbeat: Duration) -> Duration {
    heartbeat * 2 + Duration::from_secs(1)
}
