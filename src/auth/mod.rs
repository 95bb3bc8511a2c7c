//! Who is calling: API keys, tickets and JWTs, and how often each caller may call.

mod jwks;
mod jwt;
mod keys;
mod owner;
mod rate;
mod shares;
mod tickets;

use std::{sync::Arc, time::Duration};

use secrecy::SecretString;
use uuid::Uuid;

pub use self::{
    jwt::JwtSettings,
    owner::is_user,
    rate::RateLimit,
    shares::{Share, Shares},
    tickets::Ticket,
};
use self::{jwt::Verifier, keys::Keys, tickets::Signer};
use crate::event::{Code, Result, now_ms};

/// A credential, by where the request carried it. URLs end up in logs, so they may carry less.
#[derive(Clone, Copy)]
pub enum Credential<'a> {
    /// From `Authorization: Bearer`, `x-api-key` or an `auth` frame: a key, a ticket or a JWT.
    Header(&'a str),
    /// From `?ticket=`: a ticket only.
    Query(&'a str),
    /// From the path of a plain route: a key or a ticket.
    Path(&'a str),
}

/// Whoever a credential stands for.
#[derive(Clone)]
pub struct Caller {
    /// Stored with all that the caller makes: empty, `key:NAME`, `ticket:SUBJECT` or `jwt:SUBJECT`.
    pub owner: Arc<str>,
    /// What the caller may do.
    pub grant: Grant,
}

impl Caller {
    /// Whether the caller may read `run`, which belongs to `owner`.
    pub fn may_read(&self, owner: &str, run: Uuid) -> bool {
        *self.owner == *owner && !matches!(self.grant, Grant::ReadRun(only) if only != run)
    }

    /// Whose allowance as a user the caller draws on. A key has none.
    pub(crate) fn user(&self) -> Option<Arc<str>> {
        match self.grant {
            Grant::Key => None,
            // A back end hands these to all its users, and one of them must not use up the rest's allowance.
            Grant::ReadRun(run) if !is_user(&self.owner) => Some(run.to_string().into()),
            Grant::User | Grant::ReadRun(_) => Some(self.owner.clone()),
        }
    }

    /// Refuses a ticket that only reads one run.
    pub fn require_user(&self) -> Result<()> {
        if let Grant::ReadRun(_) = self.grant {
            return Err(Code::Forbidden.error("The ticket of an `events_url` reads that run and does nothing else."));
        }
        Ok(())
    }

    /// Refuses all but an API key. `action` is what the caller wanted, as in "Minting a ticket".
    pub fn require_key(&self, action: &str) -> Result<()> {
        if self.grant != Grant::Key {
            return Err(Code::Forbidden.error(format!("{action} needs an API key, not a ticket or a JWT.")));
        }
        Ok(())
    }
}

/// What a caller may do with its owner's runs and threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    /// Everything, minting tickets included.
    Key,
    /// What a browser may do: the holder of a ticket or a JWT.
    User,
    /// Read this one run.
    ReadRun(Uuid),
}

/// Checks credentials and mints tickets.
pub struct Authenticator {
    keys: Keys,
    jwt: Option<Verifier>,
    tickets: Signer,
    default_owner: Arc<str>,
}

impl Authenticator {
    /// Each of `api_keys` is `key` or `name:key`. Instances that share `ticket_secret` accept each other's tickets.
    pub fn new(api_keys: &[SecretString], jwt: &JwtSettings, ticket_secret: &[u8]) -> anyhow::Result<Self> {
        Ok(Self {
            keys: Keys::new(api_keys)?,
            jwt: jwt.is_set().then(|| Verifier::new(jwt)).transpose()?,
            tickets: Signer::new(ticket_secret),
            default_owner: owner::DEFAULT.into(),
        })
    }

    /// Whether no credentials are configured, so that none are asked for.
    pub fn is_open(&self) -> bool {
        self.keys.is_empty() && self.jwt.is_none()
    }

    /// The holder of an unnamed key, which is also whoever calls an open server.
    pub fn default_caller(&self) -> Caller {
        Caller { owner: self.default_owner.clone(), grant: Grant::Key }
    }

    /// The caller behind a credential. An open server still honours tickets, so that an app under
    /// development keeps its users apart as it will in production.
    pub async fn identify(&self, credential: Option<Credential<'_>>) -> Result<Caller> {
        use Credential::{Header, Path, Query};

        if let Some(Header(token) | Path(token)) = credential
            && let Some(owner) = self.keys.owner(token.trim())
        {
            return Ok(Caller { owner, grant: Grant::Key });
        }
        if let Some(Header(token) | Path(token) | Query(token)) = credential
            && let Some(checked) = self.tickets.check(token.trim(), now_ms())
        {
            return checked;
        }
        if self.is_open() {
            return Ok(self.default_caller());
        }
        let refusal = match (credential, &self.jwt) {
            (Some(Header(token)), Some(jwt)) if token.split('.').count() == 3 => return jwt.check(token.trim()).await,
            (Some(Header(_)), _) => "The credential is not one that this server accepts. Check the key, ticket or JWT.",
            (Some(Path(_)), _) => "The token in the path is not a key or a ticket of this server.",
            (Some(Query(_)), _) => {
                "`?ticket=` takes only a ticket from `POST /v1/tickets`. Send a key or a JWT in a header."
            }
            (None, _) => "This server needs a credential. Send `Authorization: Bearer` with a key, a ticket or a JWT.",
        };
        Err(Code::Unauthorized.error(refusal))
    }

    /// A ticket that acts as the user `subject` for `ttl`.
    pub fn ticket(&self, subject: &str, ttl: Duration) -> Result<Ticket> {
        let owner = owner::of_ticket(subject).map_err(|why| Code::InvalidRequest.error(format!("`subject` {why}.")))?;
        if ttl.is_zero() || ttl > tickets::MAX_TTL {
            let most = tickets::MAX_TTL.as_secs();
            return Err(Code::InvalidRequest.error(format!("`ttl_seconds` must be from 1 to {most}.")));
        }
        Ok(self.tickets.sign(&owner, None, now_ms() + ttl.as_millis() as i64))
    }

    /// A ticket that reads one run of `owner` and does nothing else.
    pub fn run_ticket(&self, owner: &str, run: Uuid, expires_at_ms: i64) -> Ticket {
        self.tickets.sign(owner, Some(run), expires_at_ms)
    }
}
