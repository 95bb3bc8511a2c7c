//! The plain routes.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Feed, Launch, MockModel, Server, eventually};

fn keys(updates: &[Value]) -> Vec<&str> {
    updates.iter().flat_map(|update| update.as_object().unwrap().keys()).map(String::as_str).collect()
}

async fn streamed(server: &Server, path: &str, input: &Value) -> Vec<Value> {
    Feed::of(server.request(Method::POST, path).json(input)).await.unwrap().drain().await
}

#[tokio::test]
async fn the_bundled_diary_gives_the_same_steps_on_all_three() {
    let server = Launch::new().keys("a/b+c=").start();
    let anyone = server.with(None);
    let entry = json!({"user_input": "今日は晴れ。", "messages": null, "user_profile": {"age": 30}, "question": "?", "image_url": null});
    let by_socket = async {
        let mut socket = anyone.socket("/ws/a%2Fb+c=").await;
        socket.send(entry.clone()).await;
        let mut updates = Vec::new();
        while updates.len() < 5 {
            updates.push(socket.next().await.unwrap());
        }
        updates
    };
    let by_stream = async {
        Feed::of(anyone.request(Method::POST, "/stream/a%2Fb%2Bc%3D").json(&entry)).await.unwrap().drain().await
    };
    let (invoked, by_stream, by_socket) =
        tokio::join!(anyone.post("/invoke/a%2Fb+c=", entry.clone()), by_stream, by_socket);
    for updates in [invoked.body.as_array().unwrap(), &by_stream, &by_socket] {
        let mut nodes = keys(updates);
        nodes[1..3].sort();
        assert_eq!(nodes, ["read_entry", "find_topics", "read_mood", "reply", "finish"]);
        assert!(updates[3]["reply"]["messages"][1]["content"].as_str().unwrap().contains("今日は晴れ。"));
    }
}

#[tokio::test]
async fn a_wrong_token_is_refused_in_the_plain_way() {
    let model = MockModel::start();
    let server = Launch::standard(&model).keys("right").start();
    for path in ["/invoke/wrong", "/stream/wrong", "/invoke"] {
        let reply = server.with(None).post(path, json!({})).await;
        assert_eq!((reply.status, reply.body), (401, json!({"message": "Invalid token"})));
    }
    assert_eq!(server.with(None).socket("/ws/wrong").await.next().await, Err(1008));
    assert_eq!(
        (server.post("/invoke?graph=count", json!({})).await.body, model.request_count()),
        (json!([{"tick": {"n": 1}}]), 0)
    );
}

#[tokio::test]
async fn a_failure_is_an_error_update_and_never_a_success() {
    let model = MockModel::start();
    let server = Launch::standard(&model).start();
    let input = json!({"messages": "a|[break]"});
    let invoked = server.post("/invoke", input.clone()).await;
    assert_eq!((invoked.status, keys(invoked.body.as_array().unwrap())), (502, vec!["error"]));
    assert_eq!(keys(&streamed(&server, "/stream", &input).await), ["error"]);
    for (path, input) in
        [("/invoke", json!([])), ("/stream?pace_ms=-1", json!({})), ("/stream", json!({"messages": 1}))]
    {
        let reply = server.post(path, input).await;
        assert!(reply.status == 400 && reply.body["error"].is_string(), "{reply:?}");
    }
}

#[tokio::test]
async fn a_socket_takes_inputs_in_turn_and_answers_pings_meanwhile() {
    let model = MockModel::start();
    let server = Launch::standard(&model).start();
    let mut socket = server.socket("/ws?thread_id=t").await;
    socket.send(json!({"messages": "a|[gate]"})).await;
    socket.send_text("{").await;
    socket.send(json!({"messages": "b"})).await;
    socket.send(json!({"type": "ping"})).await;
    assert_eq!(socket.next().await.unwrap(), json!({"type": "pong"}));
    model.release();
    let updates = [socket.next().await.unwrap(), socket.next().await.unwrap(), socket.next().await.unwrap()];
    assert_eq!(keys(&updates), ["reply", "error", "reply"]);
    assert_eq!(model.requests()[1].messages().len(), 3);
}

#[tokio::test]
async fn inputs_that_wait_are_run_though_their_socket_closes_and_it_does_not_stay_counted() {
    let model = MockModel::start();
    let server = Launch::standard(&model).limit("connections", 1).start();
    let mut socket = server.socket("/ws?thread_id=t").await;
    for text in ["a|[gate]", "b", "c|[gate]"] {
        socket.send(json!({"messages": text})).await;
    }
    socket.0.close(None).await.unwrap();
    assert_eq!(socket.close_code().await, 1000);
    model.wait_for_held(1).await;
    model.release_held();
    model.wait_for_held(2).await;
    assert_eq!(model.requests()[2].messages().len(), 5);
    eventually("there was room", async || server.socket_with("/ws", &[]).await.is_ok()).await;
}

#[tokio::test]
async fn a_socket_with_a_backlog_answers_pings_and_refuses_only_what_has_no_room() {
    let model = MockModel::start();
    let server = Launch::standard(&model).limit("request_bytes", 20_000).start();
    let mut socket = server.socket("/ws").await;
    socket.send(json!({"messages": "first|[gate]"})).await;
    model.wait_for_held(1).await;
    let texts: Vec<_> = (0..40).map(|number| number.to_string()).collect();
    for text in texts.iter().chain([&"long".repeat(4000)]) {
        socket.send(json!({"messages": text})).await;
    }
    socket.send(json!({"type": "ping"})).await;
    assert!(socket.next().await.unwrap()["error"].as_str().unwrap().contains("request_bytes"));
    assert_eq!(socket.next().await.unwrap(), json!({"type": "pong"}));
    model.release();
    for text in ["first"].into_iter().chain(texts.iter().map(String::as_str)) {
        assert_eq!(socket.next().await.unwrap()["reply"]["messages"][0]["content"], text);
    }
}

#[tokio::test]
async fn a_pause_is_answered_with_resume() {
    let asking =
        "state: {ok: replace}\nnodes: {ask: {interrupt: {ask: Sure?, into: ok}}}\nedges: [{from: START, to: ask}]";
    let server = Launch::new().graph("asking", asking).start();
    let (answer, answered) = (json!({"__resume__": false}), json!({"ask": {"ok": false}}));
    let paused = server.post("/invoke", json!({})).await;
    assert_eq!(paused.body[0]["__interrupt__"][0]["value"], "Sure?");
    let path = format!("/stream?thread_id={}", paused.header("x-thread-id"));
    assert_eq!(streamed(&server, &path, &answer).await, std::slice::from_ref(&answered));

    let mut socket = server.socket("/ws").await;
    socket.send(json!({})).await;
    socket.send(answer).await;
    assert!(socket.next().await.unwrap()["__interrupt__"].is_array());
    assert_eq!(socket.next().await.unwrap(), answered);
}

#[tokio::test]
async fn a_stream_resumes_from_its_ids() {
    let server = Launch::standard(&MockModel::start()).start();
    let post = || server.request(Method::POST, "/stream?graph=count&pace_ms=1").json(&json!({"to": 3}));
    let wire = post().send().await.unwrap().text().await.unwrap();
    let first_id = wire.lines().next().unwrap().strip_prefix("id: ").unwrap();
    let rest = post().header("Last-Event-ID", first_id).send().await.unwrap().text().await.unwrap();
    assert_eq!((wire.split_once("\n\n").unwrap().1, rest.matches("tick").count()), (&*rest, 2));
}

#[tokio::test]
async fn a_connection_that_runs_out_of_time_says_so_and_names_its_run() {
    let model = MockModel::start();
    let server = Launch::standard(&model).limit("connection_ms", 100).limit("heartbeat_ms", 20).start();
    let input = json!({"messages": "a|[gate]"});
    assert_eq!(keys(&streamed(&server, "/stream", &input).await), ["error"]);
    let invoked = server.post("/invoke", input).await;
    assert!(invoked.status == 504 && invoked.body["error"].as_str().unwrap().contains("connection_ms"), "{invoked:?}");
    assert_eq!(server.get(invoked.header("location")).await.body["status"], "running");
}
