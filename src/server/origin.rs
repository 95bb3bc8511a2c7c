//! Which web pages, and with no credentials which machines, may call the server.

use std::sync::Arc;

use actix_cors::Cors;
use actix_web::{
    dev::RequestHead,
    http::{Uri, header, uri::Authority},
};
use anyhow::{Context, ensure};
use reqwest::Url;

use super::Settings;
use crate::event::{Code, Result};
use crate::model::http::is_loopback;

const ANY: &str = "*";

pub struct Origins {
    listed: Vec<String>,
    /// Whether a foreign `Host` is refused, which stops a page that rebinds its own name to this machine.
    private: bool,
}

/// As a browser would send it: lower case, with no path or default port.
fn normalize(origin: &str) -> anyhow::Result<String> {
    let hint = || format!("`{origin}` in GRAPHWIRE_CORS_ORIGINS is not an origin such as `https://app.example`");
    let url = Url::parse(origin).with_context(hint)?;
    let host = url.host_str().filter(|host| !host.contains('*') && url.path().len() <= 1).with_context(hint)?;
    Ok(format!("{}://{host}{}", url.scheme(), url.port().map(|port| format!(":{port}")).unwrap_or_default()))
}

impl Origins {
    pub fn new(settings: &Settings) -> anyhow::Result<Arc<Self>> {
        let listed =
            settings.cors_origins.iter().map(|origin| if origin == ANY { Ok(ANY.into()) } else { normalize(origin) });
        let origins = Self { listed: listed.collect::<anyhow::Result<_>>()?, private: settings.is_private() };
        ensure!(
            !(origins.private && origins.lists(ANY)),
            "With no credentials, `*` in GRAPHWIRE_CORS_ORIGINS would let any web page run your graphs. List the origins."
        );
        Ok(origins.into())
    }

    fn lists(&self, origin: &str) -> bool {
        self.listed.iter().any(|listed| listed == origin || listed == ANY)
    }

    pub fn has_listed(&self) -> bool {
        !self.listed.is_empty()
    }

    /// CORS alone would only hide the reply, after the run had started.
    pub fn check(&self, request: &RequestHead) -> Result<()> {
        // An app that mounts the service chooses the address, and any program can send a local `Host`.
        if self.private && request.peer_addr.is_some_and(|peer| !peer.ip().to_canonical().is_loopback()) {
            return Err(Code::Forbidden.error(
                "With no credentials set, the server answers only this machine. Set GRAPHWIRE_API_KEYS, or `no_auth` \
                 if something in front of it checks callers.",
            ));
        }
        let text = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST.as_str()).or(request.uri.authority().map(Authority::as_str));
        if let Some(host) = host.filter(|_| self.private) {
            let is_listed = |name: &str| {
                self.listed.iter().any(|origin| origin.parse::<Uri>().is_ok_and(|uri| uri.host() == Some(name)))
            };
            if !host.parse::<Authority>().is_ok_and(|host| is_loopback(host.host()) || is_listed(host.host())) {
                return Err(Code::ForbiddenOrigin.error(
                    "With no credentials set, the server answers only as localhost. Set GRAPHWIRE_API_KEYS, or add \
                     this host's origin to GRAPHWIRE_CORS_ORIGINS.",
                ));
            }
        }
        let Some(origin) = text(header::ORIGIN.as_str()) else { return Ok(()) };
        // A page cannot set any of these three on a request that needs no preflight.
        let is_own = |host: &str| origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(host));
        let own = host.into_iter().chain(text("x-forwarded-host")).any(is_own)
            || text("sec-fetch-site") == Some("same-origin");
        if own || self.lists(origin) {
            return Ok(());
        }
        Err(Code::ForbiddenOrigin
            .error("Pages on this origin may not call the server. Add it to GRAPHWIRE_CORS_ORIGINS."))
    }

    pub fn cors(self: Arc<Self>) -> Cors {
        Cors::default()
            .allowed_origin_fn(move |origin, _| origin.to_str().is_ok_and(|origin| self.lists(origin)))
            .allow_any_method()
            .allow_any_header()
            .expose_headers([ANY])
            .max_age(7200)
    }
}

#[cfg(test)]
mod tests {
    use actix_web::test::TestRequest;

    use super::*;

    #[test]
    fn with_no_credentials_another_machine_is_refused_whatever_host_it_names() {
        let admits = |settings: Settings, peer: &str| {
            let request = TestRequest::get().insert_header(("host", "localhost")).peer_addr(peer.parse().unwrap());
            Origins::new(&settings).unwrap().check(request.to_http_request().head()).is_ok()
        };
        for local in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(admits(Settings::default(), local), "{local}");
        }
        assert!(!admits(Settings::default(), "192.0.2.1:1"));
        assert!(admits(Settings { no_auth: true, ..Settings::default() }, "192.0.2.1:1"));
        assert!(admits(Settings { api_keys: vec!["key".into()], ..Settings::default() }, "192.0.2.1:1"));
    }
}
