//! Who may call the server, from where, and what each caller can reach.

mod jwt;
mod keys;
mod langgraph;
mod limits;
mod messages;
mod origins;
mod owners;
mod playground;
mod secrecy;
mod tickets;

use serde_json::{Value, json};

pub use self::owners::find_nothing;
use crate::support::{Server, Transport, clients::Client};

/// A request that ends at once and calls no model.
fn quick() -> Value {
    json!({"graph": "count", "input": {}})
}

pub async fn mint(server: &Server, subject: &str, ttl_seconds: u64) -> String {
    let reply = server.post("/v1/tickets", json!({"subject": subject, "ttl_seconds": ttl_seconds})).await;
    reply.body["ticket"].as_str().unwrap_or_else(|| panic!("{reply:?}")).into()
}

pub async fn user(server: &Server, subject: &str) -> Client {
    server.with(Some(&mint(server, subject, 600).await))
}

pub async fn wait_for_expiry(server: &Client, ticket: &str) {
    let holder = server.with(Some(ticket));
    crate::support::eventually("the ticket expired", async || holder.get("/v1/graphs").await.status == 401).await;
}

/// Checks that `token` starts nothing on any transport or in an `auth` frame, and returns the message.
async fn assert_refused(server: &Client, token: &str, code: &str) -> String {
    for transport in Transport::ALL {
        let refusal = server.with(Some(token)).run(transport, crate::support::chat("no", json!({}))).await.unwrap_err();
        assert_eq!(refusal.code, code, "{transport:?}: {}", refusal.message);
    }
    let mut socket = server.with(None).socket("/v1/ws").await;
    socket.send(json!({"type": "auth", "token": token})).await;
    socket.send(crate::support::chat("no", json!({"type": "run"}))).await;
    let error = socket.next().await.unwrap()["error"].take();
    assert_eq!((&error["code"], socket.next().await), (&json!(code), Err(1008)));
    error["message"].as_str().unwrap().into()
}

/// Every operation in the OpenAPI document, so that a new route is covered without being listed here.
async fn operations(server: &Client) -> Vec<(reqwest::Method, String, Value)> {
    let document = server.get("/openapi.json").await.body;
    let paths = document["paths"].as_object().unwrap().iter();
    let each = paths.flat_map(|(path, item)| item.as_object().unwrap().iter().map(move |entry| (path, entry)));
    each.map(|(path, (method, about))| (method.to_uppercase().parse().unwrap(), path.clone(), about.clone())).collect()
}
