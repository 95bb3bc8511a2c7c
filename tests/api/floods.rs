//! Past each limit, under a memory cap: the flood is refused, and a normal client is served all the while.

use bytes::Bytes;
use futures_util::{
    StreamExt,
    future::join_all,
    stream::{self, FuturesUnordered},
};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_tungstenite::tungstenite;

use crate::{
    access::{mint, user},
    support::{Launch, MockModel, PATIENCE, Reply, Server, Socket, Transport, chat, clients::Client, eventually},
};

/// 512 MiB.
const CAP: &str = "ulimit -d 524288";
/// More than the cap holds, if each has a body of nearly the largest size.
const SENDERS: usize = 80;
const LARGE: usize = 7 << 20;

fn capped(model: &MockModel) -> Launch {
    Launch::standard(model).keys("key").prelude(CAP)
}

fn count() -> Value {
    json!({"graph": "count", "input": {}})
}

/// On new connections, of every transport.
async fn assert_served(server: &Server, subject: &str) {
    let client = Client::new(&server.url, Some(&mint(server, subject, 600).await));
    for transport in Transport::ALL {
        assert_eq!(client.run(transport, count()).await.unwrap()["output"], json!({"n": 1}));
    }
}

/// Runs `flood` to its end, with normal clients coming one after another until then.
async fn while_serving<T>(server: &Server, flood: impl Future<Output = T>) -> T {
    let over = std::cell::Cell::new(false);
    let serving = async {
        for visitor in 0.. {
            let is_last = over.get();
            assert_served(server, &format!("visitor-{visitor}")).await;
            if is_last {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let flood = async { (timeout(PATIENCE, flood).await.expect("the flood was never refused"), over.set(true)).0 };
    tokio::join!(flood, serving).0
}

/// Sends the beginning of a request and no more, and returns all that the server says until it hangs up.
async fn stall(server: &Server, head: &str, body: &[u8]) -> String {
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
    let ((mut from, mut to), mut reply) = (stream.split(), Vec::new());
    // The server may hang up before it has taken all, and what it said by then is in `reply`.
    let _ = tokio::join!(
        async { to.write_all(head.as_bytes()).await.and(to.write_all(body).await) },
        from.read_to_end(&mut reply)
    );
    String::from_utf8(reply).unwrap()
}

/// A masked frame that begins with `first_byte` and says that it has `length` bytes, of which only `sent` follow.
fn frame(first_byte: u8, length: usize, sent: &[u8]) -> Vec<u8> {
    [&[first_byte, 0xff][..], &(length as u64).to_be_bytes(), &[0; 4], sent].concat()
}

/// A message without its last fragment.
fn fragments(body: &[u8]) -> Vec<u8> {
    body.chunks(256 << 10).enumerate().flat_map(|(at, piece)| frame(u8::from(at == 0), piece.len(), piece)).collect()
}

/// Sends `bytes` and no more, and returns the code that the socket is closed with.
async fn stall_socket(mut socket: Socket, bytes: &[u8]) -> u16 {
    let _ = socket.0.get_mut().write_all(bytes).await;
    socket.close_code().await
}

async fn assert_no_socket(client: &Client, why: &str) {
    let Err(tungstenite::Error::Http(reply)) = client.socket_with("/v1/ws", &[]).await else { panic!("not refused") };
    let body = String::from_utf8_lossy(reply.body().as_deref().unwrap_or_default());
    assert!(reply.status() == 503 && body.contains(why), "{reply:?}");
}

#[tokio::test]
async fn size_nesting_and_template_work() {
    let bomb = "state: {n: replace}\nnodes: {grow: {set: {n: \"{{ [[[1] * n] * n] * n ~ '' }}\"}}}\n\
                edges: [{from: START, to: grow}]";
    let server = capped(&MockModel::start()).graph("bomb", bomb).start();
    let input = |value: String| Bytes::from(format!(r#"{{"graph": "bomb", "input": {{"n": {value}}}}}"#));
    let floods = [
        (input(format!("\"{}\"", "x".repeat(64 << 20))), "too_large"),
        (input(format!("[{}0]", "[],".repeat(2 << 20))), "too_large"),
        (input("[".repeat(100_000)), "invalid_json"),
        (input("9999".into()), "invalid_update"),
    ];
    let refusals = floods.iter().cycle().take(40).map(async |(body, code)| {
        let reply = Reply::to(server.request(Method::POST, "/v1/runs/wait").body(body.clone())).await;
        assert_eq!(reply.refused().1, *code);
    });
    while_serving(&server, join_all(refusals)).await;
}

/// Nine to the twelfth values, a thousand megabytes, and deep nesting.
fn yaml_bombs() -> [(String, &'static str); 4] {
    let level = |level: usize| format!("&a{} [{}]", level + 1, format!("*a{level}, ").repeat(9));
    [
        (format!("[&a0 [x], {}]", (0..12).map(level).collect::<Vec<_>>().join(", ")), "once aliases are expanded"),
        (format!("[&a {}, {}]", "x".repeat(1 << 20), "*a, ".repeat(1000)), "once aliases are expanded"),
        ("[".repeat(100) + &"]".repeat(100), "may nest 48 levels"),
        ("[".repeat(100_000), "limit exceeded"),
    ]
    .map(|(value, why)| {
        (format!("state: {{n: replace}}\nedges: [{{from: START, to: a}}]\nnodes: {{a: {{set: {{n: {value}}}}}}}"), why)
    })
}

#[tokio::test]
async fn yaml_aliases_and_nesting() {
    let server = capped(&MockModel::start()).start();
    let flood = async {
        for (bomb, why) in yaml_bombs() {
            let launch = Launch::new().graph("bomb", &bomb).prelude(CAP);
            for name in ["check", "run", "serve"] {
                let output =
                    tokio::process::Command::from(launch.command(name)).kill_on_drop(true).output().await.unwrap();
                let said = String::from_utf8_lossy(&output.stderr);
                assert!(output.status.code() == Some(1) && said.contains(why), "{name}: {said:.2000}");
            }
            // A server reads YAML only as it starts.
            let request = server.request(Method::POST, "/v1/runs/wait").header("content-type", "application/yaml");
            assert_eq!(Reply::to(request.body(bomb)).await.refused(), (400, "invalid_json"));
        }
    };
    while_serving(&server, flood).await;
}

#[tokio::test]
async fn slow_senders_are_timed_out() {
    let server = capped(&MockModel::start()).limit("request_timeout_ms", 3000).limit("heartbeat_ms", 500).start();
    let head = "POST /v1/runs/wait HTTP/1.1\r\nhost: localhost\r\nx-api-key: key\r\ncontent-length: 8000000\r\n";
    let (whole_head, begun) = (format!("{head}\r\n"), vec![b' '; 100 << 10]);
    let flood = (0..SENDERS).map(async |_| {
        let (mute, stranger, known) = tokio::join!(
            stall(&server, head, b""),
            async { server.with(None).socket("/v1/ws").await.close_code().await },
            async { stall_socket(server.socket("/v1/ws").await, &fragments(&begun)).await },
        );
        assert!(mute.starts_with("HTTP/1.1 408") && [stranger, known] == [1008; 2], "{mute} {stranger} {known}");
    });
    let bodies = (0..SENDERS).map(async |_| {
        let reply = stall(&server, &whole_head, &begun).await;
        assert!(reply.starts_with("HTTP/1.1 408") && reply.contains("request_timeout"), "{reply}");
    });
    while_serving(&server, async { tokio::join!(join_all(flood), join_all(bodies)) }).await;
}

/// Waits until all but as many senders as there is room for have been refused, and for `then` while those hold it.
async fn crowd<F: Future>(server: &Server, room: usize, sender: impl Fn() -> F, then: impl Future) -> Vec<F::Output> {
    let mut senders: FuturesUnordered<_> = (0..SENDERS).map(|_| sender()).collect();
    let refused = while_serving(server, senders.by_ref().take(SENDERS - room / (LARGE - (64 << 10))).collect()).await;
    then.await;
    refused
}

#[tokio::test]
async fn large_requests_that_stall_cannot_fill_the_memory_or_shut_out_those_of_other_users() {
    let server = capped(&MockModel::start()).start();
    let (body, ticket, ann) = (vec![b' '; LARGE], mint(&server, "greedy", 600).await, user(&server, "ann").await);
    let large = json!({"graph": "count", "input": {"text": "x".repeat(LARGE)}, "output": false, "events": []});
    for (credential, room) in [(Some(&*ticket), 32 << 20), (None, 32 << 20), (Some("key"), 128 << 20)] {
        let then = async || assert!(room == 128 << 20 || ann.run(Transport::Ws, large.clone()).await.is_ok());
        let client = server.with(credential);
        for sent in [frame(0x81, LARGE, b""), frame(0x81, LARGE + 1, &body), fragments(&body)] {
            let sender = || async { stall_socket(client.socket("/v1/ws").await, &sent).await };
            let codes = crowd(&server, room, sender, then()).await;
            assert!(codes.iter().all(|code| *code == 1013), "{codes:?}");
        }
        let Some(key) = credential else { continue };
        let head =
            format!("POST /v1/runs HTTP/1.1\r\nhost: localhost\r\nx-api-key: {key}\r\ncontent-length: 8000000\r\n\r\n");
        for reply in crowd(&server, room, || stall(&server, &head, &body), then()).await {
            assert!(reply.starts_with("HTTP/1.1 503") && reply.contains("limits.arriving_bytes"), "{reply}");
        }
    }
    for transport in Transport::ALL {
        eventually("there was room again", async || server.run(transport, large.clone()).await.is_ok()).await;
    }
}

#[tokio::test]
async fn a_socket_gives_its_room_back_after_each_message() {
    let server = Launch::new().keys("key").limit("request_bytes", 1 << 20).limit("arriving_bytes", 1).start();
    let mut socket = server.with(None).socket("/v1/ws").await;
    socket.send(json!({"type": "auth", "token": "key"})).await;
    for _ in 0..4 {
        socket.send_text(&format!(r#"{{"type": "ping"{}}}"#, " ".repeat(900 << 10))).await;
        assert_eq!(socket.next().await, Ok(json!({"type": "pong"})));
    }
}

#[tokio::test]
async fn a_large_message_right_behind_an_auth_frame_does_not_share_the_room_of_strangers() {
    let server = Launch::new().keys("key").limit("request_bytes", 1 << 20).limit("arriving_bytes", 4 << 20).start();
    let stranger = async |_| stall_socket(server.with(None).socket("/v1/ws").await, &frame(0x81, 1 << 20, b"")).await;
    let mut strangers: FuturesUnordered<_> = (0..2).map(stranger).collect();
    assert_eq!(strangers.next().await, Some(1013));
    let ping = format!(r#"{{"type": "ping"{}}}"#, " ".repeat(900 << 10));
    let both = [r#"{"type": "auth", "token": "key"}"#, &ping].map(|text| frame(0x81, text.len(), text.as_bytes()));
    let mut socket = server.with(None).socket("/v1/ws").await;
    socket.0.get_mut().write_all(&both.concat()).await.unwrap();
    assert_eq!(socket.next().await, Ok(json!({"type": "pong"})));
}

#[tokio::test]
async fn sockets_that_fall_silent_do_not_keep_their_last_large_message() {
    let server = capped(&MockModel::start()).limit("heartbeat_ms", 600_000).start();
    let ping = format!(r#"{{"type": "ping"{}}}"#, " ".repeat(LARGE));
    let (whole, mut held) = (frame(0x81, ping.len(), ping.as_bytes()), Vec::new());
    for at in 0..SENDERS {
        let mut socket = server.socket("/v1/ws").await;
        // Every other one goes on to the first byte of another frame.
        socket.0.get_mut().write_all(&[&whole[..], &[0x81][..at % 2]].concat()).await.unwrap();
        assert_eq!(socket.next().await, Ok(json!({"type": "pong"})));
        held.push(socket);
    }
    assert_served(&server, "ann").await;
}

#[tokio::test]
async fn one_user_cannot_take_the_connections_of_others() {
    let server = capped(&MockModel::start()).start();
    let ticket = mint(&server, "greedy", 600).await;
    let greedy = server.with(Some(&ticket));
    let sign_in = async || {
        let mut socket = server.with(None).socket("/v1/ws").await;
        socket.send(json!({"type": "auth", "token": ticket})).await;
        socket.send(json!({"type": "ping"})).await;
        (socket.next().await.unwrap(), socket)
    };
    let flood = async {
        let by_frame = join_all((0..56).map(|_| sign_in())).await;
        let held = (by_frame, join_all((0..200).map(|_| greedy.socket("/ws"))).await);
        assert_no_socket(&greedy, "256 connections for one user").await;
        assert_eq!(greedy.post("/v1/runs/stream", count()).await.refused(), (503, "too_many_connections"));
        assert_eq!(sign_in().await.0["error"]["code"], "too_many_connections");
        held
    };
    drop(while_serving(&server, flood).await);
    eventually("the user was let in again", async || greedy.run(Transport::Sse, count()).await.is_ok()).await;
}

#[tokio::test]
async fn a_user_gains_no_connections_from_the_tickets_of_their_own_runs() {
    let server = capped(&MockModel::start()).limit("user_connections", 2).start();
    let (greedy, mut held) = (user(&server, "greedy").await, Vec::new());
    for _ in 0..2 {
        let run = greedy.post("/v1/runs", count()).await;
        let (_, ticket) = run.body["events_url"].as_str().unwrap().split_once("ticket=").unwrap();
        held.push(server.with(Some(ticket)).socket("/v1/ws").await);
    }
    assert_no_socket(&greedy, "2 connections for one user").await;
}

#[tokio::test]
async fn sockets_with_no_credential_cannot_take_the_connections_of_others() {
    let server = capped(&MockModel::start()).limit("connections", 100).start();
    let stranger = server.with(None);
    let flood = async {
        let held = join_all((0..10).map(|_| stranger.socket("/v1/ws"))).await;
        join_all((0..100).map(|_| assert_no_socket(&stranger, "10 connections that await a credential"))).await;
        held
    };
    while_serving(&server, flood).await;
}

#[tokio::test]
async fn at_the_limit_of_connections_open_ones_are_served_and_new_ones_once_there_is_room() {
    let model = MockModel::start();
    let server = capped(&model).limit("connections", 300).start();
    let ann = user(&server, "ann").await;
    let stream = ann.open(Transport::Sse, chat("a|[gate]|b", json!({}))).await.unwrap();
    let mut socket = ann.socket("/v1/ws").await;
    let held = join_all((2..300).map(|_| server.socket("/v1/ws"))).await;
    stream::iter(0..500).for_each_concurrent(20, |_| assert_no_socket(&server, "limit of 300 connections")).await;
    let refused = ann.post("/v1/runs/wait", count()).await;
    assert_eq!((refused.refused(), refused.header("retry-after")), ((503, "too_many_connections"), "1"));
    assert_eq!(server.get("/ready").await.status, 200);

    socket.send(json!({"type": "run", "graph": "count", "input": {}, "events": []})).await;
    while socket.next().await.unwrap()["status"] != "completed" {}
    model.release();
    assert_eq!(stream.end().await["answer"], "ab");
    drop(held);
    let open = r#"graphwire_open_connections{transport="ws"}"#;
    eventually("the flood was gone", async || server.metric(open).await == 1.0).await;
    assert_served(&server, "bob").await;
}

#[tokio::test]
async fn rate() {
    let server = capped(&MockModel::start()).start();
    let greedy = user(&server, "greedy").await;
    let replies = stream::repeat_with(|| greedy.get("/v1/graphs")).buffer_unordered(32);
    let refusals = replies.filter(|reply| std::future::ready(reply.status != 200)).take(1000);
    for reply in while_serving(&server, refusals.collect::<Vec<_>>()).await {
        assert_eq!((reply.refused(), reply.header("retry-after")), ((429, "rate_limited"), "1"));
    }
}
