//! An HTTP call made from templates, in which state can only ever be text.

use std::time::Duration;

use reqwest::{
    Method, RequestBuilder, Response, Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use serde_json::Value;

use super::{
    Mistake, Names, Template,
    template::{EMPTY_MARK, first_tag, into_text},
};
use crate::{
    event::{Code, Result},
    graph::{NodeError, Scope},
    model::{
        http::{self, LazyClient},
        redact,
    },
};

/// How much of a refusal's body a model is shown.
const MAX_DETAIL_CHARS: usize = 2000;

/// A URL whose scheme, host and port are fixed at load.
pub struct Address {
    /// The part before the first template.
    fixed: String,
    rest: Template,
    /// The path and query that come from the environment, which is where a webhook's address has its secret.
    secrets: Vec<String>,
    client: LazyClient,
}

pub struct Call {
    pub method: Method,
    pub address: Address,
    pub query: Vec<(String, Template)>,
    pub headers: Vec<(HeaderName, Template)>,
    pub json: Option<Template>,
    pub max_response_bytes: usize,
}

/// Why a call failed.
pub struct Failure {
    pub error: NodeError,
    /// The start of the response's body, which may hold users' text and so stays out of `error`.
    pub detail: String,
}

impl From<NodeError> for Failure {
    fn from(error: NodeError) -> Self {
        Self { error, detail: String::new() }
    }
}

impl Address {
    /// `source` may begin with `{{ env.NAME }}`, which is taken as it is.
    pub fn compile(source: &str, method: &Method, names: &Names, mistakes: &mut Vec<Mistake>) -> Option<Self> {
        let source = source.trim();
        let leading = source.strip_prefix("{{").and_then(|rest| rest.split_once("}}"));
        let variable = leading.and_then(|(tag, after)| Some((tag.trim().strip_prefix("env.")?, after)));
        let after = variable.map_or(source, |(_, after)| after);
        let (literal, rest) = after.split_at(first_tag(after).unwrap_or(after.len()));
        let template = Template::compile_url(rest, names, mistakes);
        let base = variable.map(|(name, _)| std::env::var(name).map_err(|_| name));
        let given = base.iter().flatten().filter_map(|base| http::parse_url(base));
        let secrets = given
            .flat_map(|url| [url.path().trim_matches('/'), url.query().unwrap_or_default()].map(String::from))
            .collect();
        let fixed = match base {
            Some(Ok(base)) if literal.starts_with('/') => format!("{}{literal}", base.trim().trim_end_matches('/')),
            Some(Ok(base)) => format!("{}{literal}", base.trim()),
            Some(Err(name)) => {
                mistakes.push(Mistake::unset(source, name));
                return None;
            }
            None => literal.into(),
        };
        let host_is_closed = rest.is_empty() || fixed.split_once("://").is_some_and(|it| it.1.contains(['/', '?']));
        let origin = http::parse_url(&fixed).filter(|_| host_is_closed);
        if origin.is_none() {
            let help = "Begin it with https://HOST/, or with {{ env.NAME }} for a variable that holds such an address.";
            mistakes.push(Mistake::new(source, None, "the URL needs a fixed http(s) host, then a `/`", help));
        }
        Some(Self { client: LazyClient::new(origin?, method, None), fixed, rest: template, secrets })
    }

    fn render(&self, scope: &Scope) -> Result<Url> {
        let refuse = |why| Code::InvalidUpdate.error(format!("a value in its URL {why}."));
        let url = format!("{}{}", self.fixed, self.rest.text(scope)?);
        let path = url.split(['?', '#']).next().unwrap_or_default();
        // Encoding does not help with these: URL parsers resolve `%2e%2e` too.
        for segment in path.get(self.fixed.rfind('/').unwrap_or(0)..).unwrap_or_default().split('/') {
            match segment.replace(EMPTY_MARK, "").as_str() {
                "." | ".." => return Err(refuse("is `.` or `..`, which would change the path")),
                "" if !segment.is_empty() => return Err(refuse("is empty, which would change the path")),
                _ => {}
            }
        }
        Url::parse(&url.replace(EMPTY_MARK, "")).map_err(|_| refuse("makes it invalid"))
    }
}

impl Call {
    /// How long a call may take if its node or tool has no `timeout_ms`.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

    /// The response, if its status is a success.
    pub async fn send(
        &self,
        scope: &Scope,
        idempotency_key: &str,
        traceparent: Option<&str>,
    ) -> Result<Response, Failure> {
        let request = self.request(scope, idempotency_key, traceparent).map_err(NodeError::permanent)?;
        let response = request.send().await.map_err(unanswered)?;
        if response.status().is_success() { Ok(response) } else { Err(self.refusal(response).await) }
    }

    /// The response's body: its value if it is JSON, else its text.
    pub async fn read(&self, mut response: Response) -> Result<Value, NodeError> {
        // A model that is told only of a failure would do the thing again.
        let unusable = |why: &str| failure(false, &format!("succeeded, but its response {why}."));
        let limit = self.max_response_bytes;
        let body = http::read_body(&mut response, limit).await.map_err(unanswered)?;
        let body = body.ok_or_else(|| unusable(&format!("is over {limit} bytes. Raise its `max_response_bytes`")))?;
        if body.is_empty() {
            Ok(Value::Null)
        } else if http::is_json(&response) {
            serde_json::from_slice(&body).map_err(|_| unusable("is not valid JSON"))
        } else {
            String::from_utf8(body).map(Value::String).map_err(|_| unusable("is not UTF-8"))
        }
    }

    fn request(&self, scope: &Scope, idempotency_key: &str, traceparent: Option<&str>) -> Result<RequestBuilder> {
        let mut url = self.address.render(scope)?;
        for (name, value) in &self.query {
            let values = match value.render(scope)? {
                Value::Array(values) => values,
                value => vec![value],
            };
            for value in values.into_iter().filter(|value| !value.is_null()) {
                url.query_pairs_mut().append_pair(name, &into_text(value));
            }
        }
        let mut headers = HeaderMap::new();
        let own = [("idempotency-key", Some(idempotency_key)), ("traceparent", traceparent)];
        headers.extend(
            own.into_iter().filter_map(|(name, value)| Some((HeaderName::from_static(name), value?.parse().ok()?))),
        );
        for (name, value) in &self.headers {
            let mut value = HeaderValue::from_bytes(value.text(scope)?.as_bytes()).map_err(|_| {
                Code::InvalidUpdate.error(format!("its `{name}` header would hold a line break or control character."))
            })?;
            value.set_sensitive(true);
            headers.insert(name.clone(), value);
        }
        let client =
            self.address.client.get().map_err(|why| failure(false, &format!("has no client: {why}.")).error)?;
        let request = client.request(self.method.clone(), url).headers(headers);
        Ok(match &self.json {
            Some(json) => request.json(&json.render(scope)?),
            None => request,
        })
    }

    async fn refusal(&self, mut response: Response) -> Failure {
        let status = response.status();
        let note = if status.is_redirection() {
            " A redirect that leaves the host or drops the body is not followed; give the final address."
        } else {
            ""
        };
        let body = http::read_body(&mut response, self.max_response_bytes).await.ok().flatten().unwrap_or_default();
        let templates = self.headers.iter().map(|it| &it.1).chain(self.query.iter().map(|it| &it.1));
        let secrets = templates.chain(&self.json).chain([&self.address.rest]).flat_map(Template::secrets);
        let secrets = secrets.chain(self.address.secrets.iter().map(String::as_str)).collect();
        let error = failure(http::is_transient(status), &format!("was answered {status}.{note}"));
        Failure { error, detail: redact(&String::from_utf8_lossy(&body), MAX_DETAIL_CHARS, secrets) }
    }
}

fn failure(retryable: bool, what: &str) -> NodeError {
    NodeError { error: Code::HttpError.error(format!("the HTTP call {what}")), retryable }
}

fn unanswered(error: reqwest::Error) -> NodeError {
    failure(true, &format!("got no whole answer: {}.", http::cause(error)))
}
