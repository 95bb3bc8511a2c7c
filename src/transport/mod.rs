//! The transports. Each translates between its wire format and the runner, and decides nothing about runs.

mod arrival;
mod body;
mod error;
mod gateway;
mod inbox;
mod langgraph;
mod meter;
mod plain;
mod request;
mod resources;
mod rest;
mod socket;
mod sse;
mod ws;

use actix_web::web::{ServiceConfig, resource};
use utoipa::OpenApi;

pub use self::{
    error::{no_such_route, wrong_method},
    gateway::Gateway,
    meter::Meter,
    request::traceparent,
};

/// The routes of [`configure`], for the OpenAPI document.
#[derive(OpenApi)]
#[openapi(
    paths(
        rest::wait,
        sse::stream,
        ws::connect,
        rest::start,
        rest::read,
        sse::events,
        rest::cancel,
        resources::threads,
        resources::thread,
        resources::delete_thread,
        resources::graphs,
        resources::mint_ticket,
        plain::invoke,
        plain::stream,
        plain::connect,
    ),
    components(schemas(crate::event::Envelope, crate::event::ErrorBody, ws::ClientFrame, ws::ServerFrame))
)]
pub struct Api;

pub fn configure(config: &mut ServiceConfig) {
    config
        .service(resource("/v1/runs/stream").post(sse::stream))
        .service(resource("/v1/runs/wait").post(rest::wait))
        .service(resource("/v1/ws").get(ws::connect))
        .service(resource("/v1/runs").post(rest::start))
        .service(resource("/v1/runs/{id}").get(rest::read))
        .service(resource("/v1/runs/{id}/events").get(sse::events))
        .service(resource("/v1/runs/{id}/cancel").post(rest::cancel))
        .service(resource("/v1/threads").get(resources::threads))
        .service(resource("/v1/threads/{id}").get(resources::thread).delete(resources::delete_thread))
        .service(resource("/v1/graphs").get(resources::graphs))
        .service(resource("/v1/tickets").post(resources::mint_ticket))
        .service(resource("/invoke").post(plain::invoke))
        .service(resource("/invoke/{token}").post(plain::invoke))
        .service(resource("/stream").post(plain::stream))
        .service(resource("/stream/{token}").post(plain::stream))
        .service(resource("/ws").get(plain::connect))
        .service(resource("/ws/{token}").get(plain::connect))
        .configure(langgraph::configure);
}
