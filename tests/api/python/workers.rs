//! Workers that die, block or are left behind.

use std::fs;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use super::{Victim, features, paths, ran};
use crate::support::{Server, Transport, eventually, of_type, python::is_alive};

async fn let_go(server: &Server) {
    fs::write(server.launch.path("go"), "").unwrap();
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_step_that_was_shown_never_runs_again() {
    for victim in Victim::BOTH {
        let server = features(&["held"]).start();
        let mut feed = server.open(Transport::Sse, json!({"input": {}})).await.unwrap();
        feed.until(3, "step").await.until(1, "custom").await;
        let (server, events) = victim.kill(server, feed, let_go).await;
        let mut shown = paths(of_type(&events, "step"));
        shown.sort();
        assert_eq!(shown, ["before", "beside", "inner", "inner/a", "inner/b", "inner/hold"], "{victim:?}");
        assert_eq!(ran(&server), ["a", "b", "before", "beside"]);
        let supersteps = |node: &str| &events.iter().rfind(|event| event["node"] == node).unwrap()["superstep"];
        assert_eq!((supersteps("inner"), supersteps("b")), (&json!(2), &json!(3)));
    }
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_task_that_runs_again_keeps_its_id() {
    for victim in Victim::BOTH {
        let server = features(&["repeated"]).start();
        let mut feed = server.open(Transport::Sse, json!({"input": {}})).await.unwrap();
        feed.until(1, "custom").await;
        let (server, _) = victim.kill(server, feed, let_go).await;
        server.wait(json!({"input": {}})).await;
        let mut ids = ran(&server);
        ids.retain(|name| name != "a");
        let attempts = ids.len();
        ids.dedup();
        assert_eq!((attempts, ids.len()), (3, 2), "{victim:?}");
    }
}

#[tokio::test]
#[ignore = "needs Python"]
async fn an_answer_is_used_once_though_its_run_is_cut_off() {
    let server = features(&["held_answer"]).start();
    server.wait(json!({"input": {}, "thread_id": "t"})).await;
    let mut feed = server.open(Transport::Sse, json!({"resume": "one", "thread_id": "t"})).await.unwrap();
    feed.until(1, "custom").await;
    let (_, events) = Victim::Worker.kill(server, feed, let_go).await;
    let end = events.last().unwrap();
    assert_eq!((&end["output"]["value"], &end["interrupts"][0]["value"]), (&json!("one"), &json!("second?")));
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_run_that_kills_every_worker_is_given_up() {
    let server = features(&["misbehaving"]).start();
    assert_eq!(server.wait(json!({"input": {"value": "die"}})).await["error"]["code"], "run_crashed");
    assert!(server.log().contains("exit status: 3"));
    assert_eq!(server.wait(json!({"input": {"value": "print"}})).await["status"], "completed");
    eventually("only the replacement is left", async || server.workers().len() == 1).await;
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_node_that_blocks_stops_neither_heartbeats_nor_a_cancel_nor_another_worker() {
    let launch = features(&["blocking", "factory"]).env("GRAPHWIRE_PYTHON__WORKERS", "2");
    let server = launch.limit("heartbeat_ms", 20).start();
    let mut feed = server.open(Transport::Sse, json!({"input": {}})).await.unwrap();
    let path = format!("/v1/runs/{}", feed.until(1, "custom").await.run_id);
    let mut raw = server.request(Method::GET, &format!("{path}/events")).send().await.unwrap();
    let mut received = String::new();
    while received.matches("\n:").count() < 3 {
        received += str::from_utf8(&raw.chunk().await.unwrap().unwrap()).unwrap();
    }
    assert_eq!(server.wait(json!({"graph": "factory", "input": {}})).await["status"], "completed");
    server.post(&format!("{path}/cancel"), json!({})).await;
    assert_eq!(feed.end().await["status"], "cancelled");
    // The worker is still blocked, though it has no run.
    for _ in 0..2 {
        assert_eq!(server.wait(json!({"graph": "factory", "input": {}})).await["status"], "completed");
    }
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_worker_never_outlives_its_server() {
    for signal in [Signal::KILL, Signal::TERM] {
        let mut server = features(&["seizing"]).limit("drain_ms", 1).start();
        let mut feed = server.open(Transport::Sse, json!({"input": {}})).await.unwrap();
        let worker = feed.until(1, "custom").await.events[1]["data"].as_i64().unwrap() as i32;
        assert!(is_alive(worker));
        server.signal(signal);
        server.exited().await;
        eventually("the worker is gone", async || !is_alive(worker)).await;
    }
}
