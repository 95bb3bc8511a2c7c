//! A request from a LangGraph client, and a refusal in the shape that it expects.

use std::ops::RangeInclusive;

use actix_web::{
    FromRequest, HttpRequest, HttpResponse, ResponseError, dev,
    http::StatusCode,
    web::{Data, Payload},
};
use futures_util::future::LocalBoxFuture;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{
    auth::Caller,
    event::{Code, Error, Result},
    transport::{Gateway, error::refusal, gateway::credential, request::Query},
};

pub type Reply = Result<HttpResponse, Refusal>;

/// An error as `{"detail"}`. A request that is wrong gets 422, which is what the clients tell apart.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Refusal(#[from] Error);

impl ResponseError for Refusal {
    fn status_code(&self) -> StatusCode {
        let status = self.0.status_code();
        if status == StatusCode::BAD_REQUEST { StatusCode::UNPROCESSABLE_ENTITY } else { status }
    }

    fn error_response(&self) -> HttpResponse {
        refusal(&self.0).status(self.status_code()).json(json!({"detail": self.0.message, "code": self.0.code}))
    }
}

pub fn invalid(why: impl Into<String>) -> Error {
    Code::InvalidRequest.error(why)
}

/// Not 501, which the JavaScript client would retry.
pub fn unsupported(what: &str) -> Error {
    invalid(format!("{what} is not supported by graphwire. Its docs/langgraph.md lists what is."))
}

/// Refuses the first of these options that was given.
pub fn refuse_given(options: &[(&str, bool)]) -> Result<()> {
    options.iter().find(|(_, given)| *given).map_or(Ok(()), |(name, _)| Err(unsupported(&format!("`{name}`"))))
}

pub const PAGE_SIZES: RangeInclusive<u64> = 1..=1000;
pub const DEFAULT_PAGE_SIZE: u64 = 10;

pub fn page_size(limit: Option<u64>) -> Result<u64> {
    Some(limit.unwrap_or(DEFAULT_PAGE_SIZE))
        .filter(|limit| PAGE_SIZES.contains(limit))
        .ok_or_else(|| invalid(format!("`limit` must be from 1 to {}.", PAGE_SIZES.end())))
}

/// A request whose credential has been checked.
pub struct Call {
    pub gateway: Data<Gateway>,
    pub request: HttpRequest,
    pub caller: Caller,
    pub query: Query,
}

impl FromRequest for Call {
    type Error = Refusal;
    type Future = LocalBoxFuture<'static, Result<Self, Refusal>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move { Ok(Self::admit(request).await?) })
    }
}

impl Call {
    pub async fn admit(request: HttpRequest) -> Result<Self> {
        let gateway = request.app_data::<Data<Gateway>>().expect("the routes are mounted with a gateway").clone();
        let query = Query::of(&request)?;
        let caller = gateway.identify(credential(&request, &query)).await?;
        Ok(Self { gateway, request, caller, query })
    }

    /// A segment of the path, if the route has it.
    pub fn segment(&self, name: &str) -> Option<String> {
        // actix leaves `%`, `/` and `+` encoded.
        self.request.match_info().get(name).map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned())
    }

    pub fn thread_id(&self) -> String {
        self.segment("thread").unwrap_or_default()
    }

    /// No body is the same as `{}`.
    pub async fn body<T: DeserializeOwned>(&self, payload: Payload) -> Result<T> {
        self.gateway.optional_json(&self.caller, &self.request, payload).await
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        match self.query.get(name).unwrap_or_default() {
            "1" | "true" | "True" => Ok(true),
            "" | "0" | "false" | "False" => Ok(false),
            _ => Err(invalid(format!("`{name}` must be true or false."))),
        }
    }

    /// Clients send a list as a repeated parameter, as JSON, or with commas.
    pub fn list(&self, name: &str) -> Vec<String> {
        let items = |text: &str| {
            serde_json::from_str::<Vec<String>>(text)
                .unwrap_or_else(|_| text.split_terminator(',').map(str::to_owned).collect())
        };
        self.query.all(name).flat_map(items).collect()
    }
}
