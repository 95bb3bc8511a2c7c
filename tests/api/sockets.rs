//! What only a WebSocket does.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::Message;

use crate::support::{Launch, MockModel, assert_whole, chat, shown_text};

#[tokio::test]
async fn many_runs_share_a_socket_and_one_is_cancelled_alone() {
    let model = MockModel::start();
    let server = Launch::standard(&model).start();
    let mut socket = server.socket("/v1/ws").await;
    for number in 0..3 {
        socket.send(chat(&format!("{number}|[gate]|!"), json!({"type": "run", "ref": number}))).await;
    }
    let (mut ids, mut logs) = (Vec::new(), vec![Vec::<Value>::new(); 3]);
    let count = |logs: &[Vec<Value>], kind: &str| logs.iter().flatten().filter(|event| event["type"] == kind).count();
    while count(&logs, "end") < 3 {
        let frame = socket.next().await.unwrap();
        if frame["type"] == "accepted" {
            assert_eq!(frame["ref"], ids.len());
            ids.push(frame["run_id"].clone());
            continue;
        }
        let kind = frame["type"].clone();
        logs[ids.iter().position(|id| *id == frame["run_id"]).unwrap()].push(frame);
        if kind == "token" && count(&logs, "token") == 3 {
            socket.send(json!({"type": "cancel", "run_id": ids[1]})).await;
        } else if kind == "end" {
            model.release();
        }
    }
    logs.iter().for_each(|log| assert_whole(log));
    assert_eq!(logs.iter().map(|log| shown_text(log)).collect::<Vec<_>>(), ["0!", "1", "2!"]);
}

/// A frame that starts a run, padded to over `bytes`.
fn run_frame(bytes: usize) -> Message {
    Message::text(chat("a", json!({"type": "run"})).to_string() + &" ".repeat(bytes))
}

#[tokio::test]
async fn frames_that_have_arrived_are_obeyed_though_their_sender_leaves() {
    for first in [0, 70_000] {
        let model = MockModel::start();
        let server = Launch::standard(&model).start();
        let mut socket = server.socket("/v1/ws").await;
        for bytes in [first].into_iter().chain([0; 39]) {
            socket.0.feed(run_frame(bytes)).await.unwrap();
        }
        socket.0.flush().await.unwrap();
        assert_eq!(socket.next().await.unwrap()["type"], "accepted");
        drop(socket);
        model.wait_for_requests(40).await;
    }
}

#[tokio::test]
async fn every_frame_before_a_close_or_a_broken_frame_is_obeyed() {
    const UNMASKED: &[u8] = &[0x81, 0];
    const NOT_UTF8: &[u8] = &[0x81, 0x81, 0, 0, 0, 0, 0xff];
    for (last, code) in [(&[0x88, 0x80, 0, 0, 0, 0][..], 1000), (UNMASKED, 1002), (NOT_UTF8, 1007)] {
        let model = MockModel::start();
        let server = Launch::standard(&model).start();
        let mut socket = server.socket("/v1/ws").await;
        for bytes in [0, 70_000, 0, 300_000, 300_000, 0] {
            socket.0.feed(run_frame(bytes)).await.unwrap();
        }
        socket.0.flush().await.unwrap();
        socket.0.get_mut().write_all(last).await.unwrap();
        model.wait_for_requests(6).await;
        assert_eq!(socket.close_code().await, code);
    }
}

#[tokio::test]
async fn a_second_join_replaces_the_first_so_that_no_event_comes_twice() {
    let model = MockModel::start();
    let server = Launch::standard(&model).start();
    let mut socket = server.socket("/v1/ws").await;
    socket.send(chat("a|[gate]|b", json!({"type": "run"}))).await;
    let run_id = socket.next().await.unwrap()["run_id"].clone();
    let mut events = vec![socket.next().await.unwrap(), socket.next().await.unwrap()];
    socket.send(json!({"type": "join", "run_id": run_id, "after": 2})).await;
    assert_eq!(socket.next().await.unwrap()["type"], "accepted");
    model.release();
    while events.last().unwrap()["type"] != "end" {
        events.push(socket.next().await.unwrap());
    }
    assert_whole(&events);
    socket.send(json!({"type": "ping"})).await;
    assert_eq!(socket.next().await.unwrap()["type"], "pong");
}

#[tokio::test]
async fn the_server_pings_answers_pings_and_returns_a_close() {
    let server = Launch::new().limit("heartbeat_ms", 20).start();
    let mut socket = server.socket("/v1/ws").await;
    assert!(socket.0.next().await.unwrap().unwrap().is_ping());
    socket.0.send(Message::Ping("hello".into())).await.unwrap();
    while socket.0.next().await.unwrap().unwrap() != Message::Pong("hello".into()) {}
    socket.0.close(None).await.unwrap();
    assert_eq!(socket.close_code().await, 1000);
}
