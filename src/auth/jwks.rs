//! An identity provider's public keys, fetched when first needed and again as they rotate.

use std::time::{Duration, Instant};

use anyhow::Context;
use jsonwebtoken::{
    AlgorithmFamily, DecodingKey,
    jwk::{JwkSet, PublicKeyUse},
};
use parking_lot::RwLock;
use reqwest::Url;

use crate::{
    event::{Code, Result},
    model::http::{is_loopback, parse_url},
};

/// How long a withdrawn key may still be trusted while the provider is reachable.
const MAX_AGE: Duration = Duration::from_secs(10 * 60);
/// Anyone can send an unknown key id, so fetches are at least this far apart.
const PAUSE: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct KeySet {
    url: Url,
    http: reqwest::Client,
    fetched: RwLock<Option<Fetched>>,
    /// When the last fetch ended. Held during a fetch, so that a crowd of callers makes one.
    last_try: tokio::sync::Mutex<Option<Instant>>,
}

struct Fetched {
    at: Instant,
    keys: Vec<(Option<String>, DecodingKey)>,
}

impl KeySet {
    pub fn new(url: &str) -> anyhow::Result<Self> {
        let url = parse_url(url).context("`jwt.jwks_url` must be an address that starts with https:// or http://.")?;
        let http = reqwest::Client::builder().timeout(TIMEOUT).https_only(url.scheme() == "https");
        let http = if url.host_str().is_some_and(is_loopback) { http.no_proxy() } else { http };
        // A pooled connection would belong to the runtime of whichever worker opened it.
        let http = http.pool_max_idle_per_host(0).build()?;
        Ok(Self { url, http, fetched: RwLock::default(), last_try: tokio::sync::Mutex::default() })
    }

    /// The key with this id.
    pub async fn find(&self, id: Option<&str>) -> Result<DecodingKey> {
        let mut last_try = match self.cached(id) {
            Ok((key, age)) if age < MAX_AGE => return Ok(key),
            Ok((key, _)) => match self.last_try.try_lock() {
                Ok(last_try) => last_try,
                Err(_) => return Ok(key),
            },
            Err(_) => self.last_try.lock().await,
        };
        if last_try.is_none_or(|at| at.elapsed() >= PAUSE) {
            match self.fetch().await {
                Ok(fetched) => *self.fetched.write() = Some(fetched),
                // The old keys stay, so that the provider's outage is not ours too.
                Err(error) => {
                    let error = anyhow::Error::new(error.without_url());
                    tracing::warn!("The keys at `jwt.jwks_url` cannot be fetched: {error:#}");
                }
            }
            *last_try = Some(Instant::now());
        }
        self.cached(id).map(|(key, _)| key)
    }

    fn cached(&self, id: Option<&str>) -> Result<(DecodingKey, Duration)> {
        let fetched = self.fetched.read();
        let fetched = fetched.as_ref().ok_or_else(|| {
            // Not a 401, which an app would answer by signing its user out.
            Code::AuthUnavailable.error("The JWT cannot be checked: the server could not fetch `jwt.jwks_url`.")
        })?;
        let found = match (&fetched.keys[..], id) {
            ([only], None) => Some(only),
            (keys, _) => keys.iter().find(|(known, _)| known.as_deref() == id),
        };
        let (_, key) = found.ok_or_else(|| {
            Code::Unauthorized.error("The JWT is signed with a key that is not at the server's `jwt.jwks_url`.")
        })?;
        Ok((key.clone(), fetched.at.elapsed()))
    }

    async fn fetch(&self) -> reqwest::Result<Fetched> {
        let set: JwkSet = self.http.get(self.url.clone()).send().await?.error_for_status()?.json().await?;
        let for_signing =
            set.keys.into_iter().filter(|jwk| jwk.common.public_key_use != Some(PublicKeyUse::Encryption));
        let keys = for_signing.filter_map(|jwk| {
            // A shared secret that has been published is no secret.
            let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            Some((jwk.common.key_id, key))
        });
        Ok(Fetched { at: Instant::now(), keys: keys.collect() })
    }
}
