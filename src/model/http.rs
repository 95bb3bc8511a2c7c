//! What outgoing calls share: addresses, the client, bounded reading, and naming a failure.

use std::{error::Error, net::IpAddr, sync::OnceLock, time::Duration};

use reqwest::{Client, Method, Response, StatusCode, Url, header::CONTENT_TYPE, redirect::Policy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;

/// Parses an `http` or `https` address.
pub fn parse_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Whether a host name or address, with no port, can only mean this machine.
pub fn is_loopback(host: &str) -> bool {
    let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
    host == "localhost"
        || host.ends_with(".localhost")
        || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// A client for one origin and method, built on first use because loading CA roots would slow start-up.
pub struct LazyClient {
    origin: Url,
    posts: bool,
    idle_timeout: Option<Duration>,
    client: OnceLock<Result<Client, String>>,
}

impl LazyClient {
    pub fn new(origin: Url, method: &Method, idle_timeout: Option<Duration>) -> Self {
        Self { origin, posts: method == Method::POST, idle_timeout, client: OnceLock::new() }
    }

    pub fn get(&self) -> Result<&Client, String> {
        self.client.get_or_init(|| self.build().map_err(cause)).as_ref().map_err(String::clone)
    }

    fn build(&self) -> reqwest::Result<Client> {
        let (origin, posts) = (self.origin.origin(), self.posts);
        let redirects = Policy::custom(move |attempt| {
            // These would turn a POST into a GET, whose success would hide that the body never arrived.
            let drops_body = posts && matches!(attempt.status(), StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND);
            let follow = !drops_body && attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS;
            if follow { attempt.follow() } else { attempt.stop() }
        });
        let mut builder = Client::builder()
            .user_agent(concat!("graphwire/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(redirects)
            .referer(false);
        if let Some(limit) = self.idle_timeout {
            builder = builder.read_timeout(limit);
        }
        if self.origin.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        if self.origin.host_str().is_some_and(is_loopback) {
            builder = builder.no_proxy();
        }
        builder.build()
    }
}

/// Why a request failed, without its address, which may hold a secret or a user's text.
pub fn cause(error: reqwest::Error) -> String {
    if error.is_timeout() {
        return "it timed out".into();
    }
    root_cause(&error.without_url())
}

pub fn root_cause(error: &dyn Error) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// Whether the same request could get another status later.
pub fn is_transient(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status.as_u16(), 408 | 409 | 429)
}

/// Whether the response says that it is JSON.
pub fn is_json(response: &Response) -> bool {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
    media_type.trim().to_ascii_lowercase().ends_with("json")
}

/// The body less any byte order mark, or `None` as soon as it is longer than `limit`.
pub async fn read_body(response: &mut Response, limit: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    if body.starts_with("\u{feff}".as_bytes()) {
        body.drain(..3);
    }
    Ok(Some(body))
}
