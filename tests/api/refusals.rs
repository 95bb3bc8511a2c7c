//! What the server says to requests that it cannot take.

use futures_util::SinkExt;
use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_tungstenite::tungstenite::{
    Message,
    protocol::frame::{
        Frame,
        coding::{Data, OpCode},
    },
};

use crate::support::{Launch, MockModel, Reply, Server, Socket, Transport, chat, eventually};

const STARTS: [&str; 3] = ["/v1/runs/wait", "/v1/runs/stream", "/v1/runs"];

async fn post_raw(server: &Server, path: &str, body: impl Into<reqwest::Body>) -> Reply {
    Reply::to(server.request(Method::POST, path).body(body)).await
}

async fn send_in_pieces(socket: &mut Socket, text: &str, size: usize) {
    let count = text.len().div_ceil(size);
    for (at, piece) in text.as_bytes().chunks(size).enumerate() {
        let kind = OpCode::Data(if at == 0 { Data::Text } else { Data::Continue });
        let _ = socket.0.send(Message::Frame(Frame::message(piece.to_vec(), kind, at + 1 == count))).await;
    }
}

#[tokio::test]
async fn what_is_not_json_is_refused_and_a_socket_stays_open() {
    let model = MockModel::start();
    let server = Launch::standard(&model).start();
    let mut socket = server.socket("/v1/ws").await;
    let nested = format!(r#"{{"input": {{"messages": {}}}}}"#, "[".repeat(100_000));
    for text in ["", "{", "input=1", r#"{"input": {"text": NaN}}"#, r#"{"input": {"text": "\ud800"}}"#, &nested] {
        for path in STARTS {
            assert_eq!(post_raw(&server, path, text.to_owned()).await.refused(), (400, "invalid_json"));
        }
        socket.send_text(text).await;
        assert_eq!(socket.next().await.unwrap()["error"]["code"], "invalid_json");
    }
    for frame in [json!([]), json!({"ref": 1}), json!({"type": "rnu", "ref": "a"}), json!({"type": "cancel", "ref": 2})]
    {
        socket.send(frame.clone()).await;
        let reply = socket.next().await.unwrap();
        assert_eq!((&reply["error"]["code"], &reply["ref"]), (&json!("invalid_request"), &frame["ref"]));
    }
    socket.send(json!({"type": "ping"})).await;
    assert_eq!((socket.next().await.unwrap(), model.request_count()), (json!({"type": "pong"}), 0));
}

#[tokio::test]
async fn a_body_with_a_byte_order_mark_and_no_content_type_is_read() {
    let server = Launch::standard(&MockModel::start()).start();
    let reply = post_raw(&server, STARTS[0], "\u{feff}\r\n{\"graph\": \"count\",\r\n \"input\": {}}\r\n").await;
    assert_eq!((reply.status, &reply.body["output"]), (200, &json!({"n": 1})));
}

#[tokio::test]
async fn the_size_limit_holds_whole_or_in_pieces() {
    let model = MockModel::start();
    let server = Launch::standard(&model).limit("request_bytes", 256 << 10).start();
    let frame = |size: usize| json!({"type": "run", "graph": "count", "input": {"text": "x".repeat(size)}}).to_string();
    for path in STARTS {
        assert_eq!(post_raw(&server, path, frame(257 << 10)).await.refused(), (413, "too_large"));
        let chunked = futures_util::stream::iter([Ok::<_, std::io::Error>(frame(257 << 10))]);
        assert_eq!(post_raw(&server, path, reqwest::Body::wrap_stream(chunked)).await.refused(), (413, "too_large"));
    }
    for piece in [1000, 1 << 20] {
        let mut socket = server.socket("/v1/ws").await;
        send_in_pieces(&mut socket, &frame(200 << 10), piece).await;
        assert_eq!(socket.next().await.unwrap()["type"], "accepted");
        send_in_pieces(&mut socket, &frame(257 << 10), piece).await;
        assert_eq!(socket.close_code().await, 1009);
    }
}

#[tokio::test]
async fn a_body_far_over_the_default_limit_still_gets_its_answer() {
    let server = Launch::standard(&MockModel::start()).start();
    let huge = json!({"type": "run", "input": {"text": "x".repeat(20 << 20)}}).to_string();
    assert_eq!(post_raw(&server, STARTS[0], huge.clone()).await.refused(), (413, "too_large"));
    let mut socket = server.socket("/v1/ws").await;
    socket.send_text(&huge).await;
    assert_eq!(socket.close_code().await, 1009);
}

#[tokio::test]
async fn a_flood_of_tiny_values_is_refused_but_the_same_as_text_is_not() {
    let server = Launch::standard(&MockModel::start()).start();
    let values = format!("[{}0]", "[],".repeat(300_000));
    let request = |text: &str| format!(r#"{{"graph": "count", "output": false, "input": {{"text": {text}}}}}"#);
    assert_eq!(post_raw(&server, STARTS[0], request(&values)).await.refused(), (413, "too_large"));
    assert_eq!(post_raw(&server, STARTS[0], request(&format!(r#""\\\"{values}""#))).await.status, 200);
    let mut socket = server.socket("/v1/ws").await;
    socket.send_text(&request(&values)).await;
    assert_eq!(socket.next().await.unwrap()["error"]["code"], "too_large");
}

#[tokio::test]
async fn a_body_that_stalls_is_refused() {
    let server = Launch::new().limit("request_timeout_ms", 50).start();
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
    stream.write_all(b"POST /v1/runs/wait HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\n{").await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 408") && reply.contains("request_timeout"), "{reply}");
}

#[tokio::test]
async fn a_wrong_method_is_told_the_right_ones() {
    let server = Launch::new().start();
    for (path, allowed) in [
        ("/v1/runs/wait", "POST"),
        ("/v1/threads/t", "GET, DELETE"),
        ("/ws", "GET"),
        ("/health", "GET, HEAD"),
        ("/ok", "GET"),
    ] {
        let reply = Reply::to(server.request(Method::PUT, path)).await;
        assert_eq!((reply.refused(), reply.header("allow")), ((405, "method_not_allowed"), allowed), "{path}");
    }
}

#[tokio::test]
async fn wrong_routes_methods_and_parameters_get_our_errors_and_a_request_id() {
    let server = Launch::new().start();
    for (path, expected) in [
        ("/v1/run", (404, "not_found")),
        ("/v1/runs/wait", (405, "method_not_allowed")),
        ("/v1/ws", (400, "invalid_request")),
        ("/v1/threads?limt=1", (400, "invalid_request")),
        ("/v1/threads?limit=1001", (400, "invalid_request")),
        ("/v1/threads?cursor=1", (400, "invalid_cursor")),
        ("/v1/threads/none", (404, "thread_not_found")),
        ("/v1/threads/%00", (400, "invalid_request")),
        ("/v1/runs/none", (404, "run_not_found")),
    ] {
        let reply = server.get(path).await;
        assert_eq!((reply.refused(), reply.header("x-request-id").len()), (expected, 36), "{path}");
    }
}

#[tokio::test]
async fn past_the_limit_of_runs_or_connections_callers_are_told_to_come_back() {
    let model = MockModel::start();
    let server = Launch::standard(&model).limit("live_runs", 1).limit("connections", 2).start();
    let first = server.open(Transport::Sse, chat("[gate]", json!({"idempotency_key": "k"}))).await.unwrap();
    let refused = server.post(STARTS[0], chat("no", json!({}))).await;
    assert_eq!((refused.refused(), refused.header("retry-after")), ((429, "too_many_runs"), "1"));
    let repeat = server.open(Transport::Ws, chat("[gate]", json!({"idempotency_key": "k"}))).await.unwrap();
    assert_eq!(server.post(STARTS[0], chat("no", json!({}))).await.refused(), (503, "too_many_connections"));
    model.release();
    assert_eq!(first.finish().await, repeat.finish().await);
    eventually("a run is taken again", async || server.post(STARTS[0], chat("yes", json!({}))).await.status == 200)
        .await;
}

#[tokio::test]
async fn a_run_fails_at_its_deadline_and_at_the_state_limit_and_the_thread_goes_on() {
    let model = MockModel::start();
    let server = Launch::standard(&model).limit("run_deadline_ms", 1000).limit("state_bytes", 2000).start();
    let late = server.post(STARTS[0], chat("[gate]", json!({}))).await;
    assert_eq!(late.refused(), (504, "deadline_exceeded"));
    let count = |text: &str| json!({"graph": "count", "thread_id": "t", "input": {"text": text}});
    assert_eq!(server.post(STARTS[0], count(&"x".repeat(2000))).await.refused(), (422, "limit_exceeded"));
    assert_eq!(server.wait(count("x")).await["output"], json!({"n": 1, "text": "x"}));
}
