//! Threads, graphs and tickets.

use std::time::Duration;

use actix_web::{
    HttpRequest, HttpResponse,
    http::header::CACHE_CONTROL,
    web::{Data, Path, Payload},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Gateway, gateway::JSON};
use crate::{
    auth::Ticket,
    event::{Code, Result, json},
    graph::GraphInfo,
    runs::{ThreadPage, ThreadView},
};

fn ok(body: &impl Serialize) -> Result<HttpResponse> {
    Ok(HttpResponse::Ok().content_type(JSON).insert_header((CACHE_CONTROL, "no-store")).body(json::to_string(body)))
}

/// List your threads
#[utoipa::path(
    get, path = "/v1/threads", tag = "Threads", operation_id = "list_threads",
    params(
        ("limit" = Option<u64>, Query, minimum = 1, maximum = 1000, description = "50 by default"),
        ("cursor" = Option<uuid::Uuid>, Query, description = "The `next_cursor` of the page before"),
    ),
    responses((status = 200, body = ThreadPage, description = "A page of threads"))
)]
pub async fn threads(gateway: Data<Gateway>, request: HttpRequest) -> Result<HttpResponse> {
    let (caller, query) = gateway.admit(&request, &["limit", "cursor"]).await?;
    let cursor = query.get("cursor").map(str::parse).transpose();
    let cursor = cursor.map_err(|_| Code::InvalidCursor.error("`cursor` must be the `next_cursor` of a page."))?;
    ok(&gateway.runner.threads(&caller, cursor, query.number("limit", 1..=1000)?.unwrap_or(50)).await?)
}

/// Read a thread
#[utoipa::path(
    get, path = "/v1/threads/{id}", tag = "Threads", operation_id = "read_thread", params(("id" = String, Path)),
    responses((status = 200, body = ThreadView, description = "Its values, open interrupts and runs"))
)]
pub async fn thread(gateway: Data<Gateway>, request: HttpRequest, id: Path<String>) -> Result<HttpResponse> {
    let (caller, _) = gateway.admit(&request, &[]).await?;
    ok(&gateway.runner.thread(&caller, &id).await?)
}

/// Erase a thread with its runs and events
#[utoipa::path(
    delete, path = "/v1/threads/{id}", tag = "Threads", operation_id = "delete_thread", params(("id" = String, Path)),
    responses((status = 204, description = "It is erased; a run in progress was cancelled first"))
)]
pub async fn delete_thread(gateway: Data<Gateway>, request: HttpRequest, id: Path<String>) -> Result<HttpResponse> {
    let (caller, _) = gateway.admit(&request, &[]).await?;
    gateway.runner.delete_thread(&caller, &id).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// The graphs that are served. The first is the default.
#[derive(Serialize, ToSchema)]
struct GraphList<'a> {
    graphs: Vec<&'a GraphInfo>,
}

/// List the graphs
#[utoipa::path(
    get, path = "/v1/graphs", tag = "Server", operation_id = "list_graphs",
    responses((status = 200, body = GraphList, description = "What is served"))
)]
pub async fn graphs(gateway: Data<Gateway>, request: HttpRequest) -> Result<HttpResponse> {
    gateway.admit(&request, &[]).await?.0.require_user()?;
    ok(&GraphList { graphs: gateway.runner.graphs().collect() })
}

/// Whom a ticket is for.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TicketRequest {
    /// Your id for the user, who owns what the ticket makes.
    #[schema(min_length = 1, max_length = 255)]
    subject: String,
    /// 60 by default.
    #[schema(minimum = 1, maximum = 86400)]
    ttl_seconds: Option<u64>,
}

/// Mint a ticket for a browser
///
/// This needs an API key.
#[utoipa::path(
    post, path = "/v1/tickets", tag = "Server", operation_id = "mint_ticket", request_body = TicketRequest,
    responses((status = 200, body = Ticket, description = "The ticket"))
)]
pub async fn mint_ticket(gateway: Data<Gateway>, request: HttpRequest, payload: Payload) -> Result<HttpResponse> {
    let (caller, _) = gateway.admit(&request, &[]).await?;
    caller.require_key("Minting a ticket")?;
    let TicketRequest { subject, ttl_seconds } = json::read(gateway.json(&caller, &request, payload).await?)?;
    ok(&gateway.auth.ticket(&subject, Duration::from_secs(ttl_seconds.unwrap_or(60)))?)
}
