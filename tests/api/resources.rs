//! What readers, threads and logs cost, and that it is given back.
#![cfg(target_os = "linux")]

use std::fs;

use futures_util::{SinkExt, StreamExt, future::join_all, stream};
use rustix::process::Signal;
use serde_json::json;
use tokio_tungstenite::tungstenite::{
    Message,
    protocol::frame::{
        Frame,
        coding::{Data, OpCode},
    },
};

use crate::support::{
    Launch, MockModel, Server, Transport, assert_whole, chat, contents, eventually, model::Script, shown_text,
};

const MIB: u64 = 1 << 20;

/// In bytes: `VmHWM` is the peak, and `RssAnon` what is in use now, less the program's code.
fn memory(server: &Server, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

fn sockets(server: &Server) -> usize {
    let open = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().flatten();
    open.flat_map(|file| fs::read_link(file.path())).filter(|to| to.to_string_lossy().starts_with("socket:")).count()
}

/// Adds 12 MB of tokens, far more than the sockets take.
fn flood(script: Script) -> Script {
    (0..1500).fold(script, |script, _| script.token(&"x".repeat(8000)))
}

/// The tables that hold anything of a run or a thread, with a row in them.
fn tables_in_use(launch: &Launch) -> Vec<String> {
    let tables = launch.sql(match launch.database {
        Some(_) => "SELECT tablename FROM pg_tables WHERE schemaname = 'graphwire'",
        None => "SELECT name FROM sqlite_schema WHERE type = 'table'",
    });
    let of_server = |table: &String| ["graphwire_format", "secrets", "instances"].contains(&&**table);
    let has_rows = |table: &String| !launch.sql(&format!("SELECT 1 FROM {table} LIMIT 1")).is_empty();
    tables.into_iter().filter(|table| !of_server(table) && has_rows(table)).collect()
}

#[tokio::test]
async fn a_server_that_falls_idle_gives_back_the_memory_and_files_that_a_burst_took() {
    let server = Launch::standard(&MockModel::start()).sqlite().start();
    let files = || fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count() - sockets(&server);
    server.wait(json!({"graph": "count", "input": {}})).await;
    let (memory_before, files_before) = (memory(&server, "RssAnon"), files());
    let runs = (0..12).map(async |_| {
        let ended = server.wait(json!({"graph": "count", "input": {"text": "x".repeat(6 << 20)}})).await;
        assert_whole(&server.join(Transport::Sse, ended["run_id"].as_str().unwrap(), 0).await.unwrap().finish().await);
    });
    join_all(runs).await;
    assert!(memory(&server, "VmHWM") > memory_before + 100 * MIB);
    let is_back = async || memory(&server, "RssAnon") < memory_before + 20 * MIB && files() == files_before;
    eventually("it is back where it began", is_back).await;
}

#[tokio::test]
async fn readers_that_stop_reading_hold_nothing_up_cost_little_and_can_go_on() {
    // The reply breaks off, so that no event holds it whole.
    let model = MockModel::scripted(|_| flood(Script::stream().gate()).break_off());
    let server = Launch::standard(&model).limit("heartbeat_ms", 60_000).start();
    let read_with = async |stalled: usize| {
        let request = chat("go", json!({"output": false, "events": ["custom"]}));
        let (held, feed) = (model.request_count() + 1, server.open(Transport::Sse, request).await.unwrap());
        let joining = (0..stalled).map(|at| server.join(Transport::STREAMS[at % 2], &feed.run_id, 0));
        let stalled = join_all(joining).await;
        model.wait_for_held(held).await;
        model.release_held();
        assert_eq!(feed.end().await["error"]["code"], "model_error");
        (memory(&server, "VmHWM"), stalled)
    };
    let ((alone, _), (crowded, stalled)) = (read_with(0).await, read_with(40).await);
    // Queues of their own would take 480 MB.
    assert!(crowded < alone + 160 * MIB, "{alone} bytes alone, and {crowded} with stalled readers");
    for feed in stalled.into_iter().take(2) {
        let events = feed.unwrap().finish().await;
        assert_whole(&events);
        assert_eq!(shown_text(&events).len(), 12_000_000);
    }
}

#[tokio::test]
async fn a_reader_that_takes_nothing_is_dropped_and_can_rejoin() {
    let model = MockModel::scripted(|_| flood(Script::stream()).gate().break_off());
    let server = Launch::standard(&model).limit("heartbeat_ms", 1000).start();
    let run_id = server.post("/v1/runs", chat("go", json!({}))).await.body["run_id"].as_str().unwrap().to_owned();
    let stalled = join_all(Transport::STREAMS.map(|transport| server.join(transport, &run_id, 0))).await;
    for transport in ["sse", "ws"] {
        let series = format!("graphwire_open_connections{{transport=\"{transport}\"}}");
        eventually("it was dropped", async || server.metric(&series).await == 0.0).await;
    }
    model.release();
    for feed in stalled {
        let mut events = feed.unwrap().drain().await;
        assert!(events.len() < 1500);
        events.extend(server.join(Transport::Sse, &run_id, events.len()).await.unwrap().finish().await);
        assert_whole(&events);
        assert_eq!(shown_text(&events).len(), 12_000_000);
    }
}

#[tokio::test]
async fn readers_that_leave_a_silent_run_leave_nothing_behind() {
    let model = MockModel::start();
    let server = Launch::standard(&model).limit("heartbeat_ms", 200).start();
    let feed = server.open(Transport::Sse, chat("[gate]|done", json!({}))).await.unwrap();
    model.wait_for_held(1).await;
    let open =
        async |transport| server.metric(&format!("graphwire_open_connections{{transport=\"{transport}\"}}")).await;
    let counts = async || [open("rest").await, open("sse").await, open("ws").await];
    assert_eq!(counts().await, [0.0, 1.0, 0.0]);
    let baseline = sockets(&server);

    let path = format!("/v1/runs/{}?wait=600", feed.run_id);
    let streams = join_all((0..140).map(|at| server.join(Transport::STREAMS[at % 2], &feed.run_id, 0))).await;
    tokio::select! {
        _ = join_all((0..60).map(|_| server.get(&path))) => panic!("the run has not ended"),
        () = eventually("all are reading", async || counts().await == [60.0, 71.0, 70.0]) => drop(streams),
    }
    eventually("all have left", async || counts().await == [0.0, 1.0, 0.0]).await;
    // The client and the store each keep a few connections for later.
    eventually("their sockets are closed", async || sockets(&server) <= baseline + 12).await;
    model.release();
    assert_eq!(feed.end().await["answer"], "done");
}

#[tokio::test]
async fn a_message_of_endless_empty_fragments_takes_no_memory() {
    let server = Launch::new().start();
    let mut socket = server.socket("/v1/ws").await;
    let fragment = |text: &'static str, kind, last| Message::Frame(Frame::message(text, OpCode::Data(kind), last));
    socket.0.send(fragment(r#"{"type": "#, Data::Text, false)).await.unwrap();
    let before = memory(&server, "VmHWM");
    for _ in 0..1_000_000 {
        socket.0.feed(fragment("", Data::Continue, false)).await.unwrap();
    }
    socket.0.send(fragment(r#""ping"}"#, Data::Continue, true)).await.unwrap();
    assert_eq!(socket.next().await.unwrap()["type"], "pong");
    // A list of them would take 32 MB.
    assert!(memory(&server, "VmHWM") < before + 16 * MIB, "from {before} bytes to {}", memory(&server, "VmHWM"));
}

#[tokio::test]
async fn a_thousand_threads_made_and_deleted_leave_nothing_behind() {
    let model = MockModel::start();
    let mut server = Launch::standard(&model).start();
    let tasks = server.metric("graphwire_tasks").await;
    let make_and_delete = async |at: usize| {
        let run = match at % 50 {
            0 => json!({"graph": "review", "input": {"messages": "confidential"}, "thread_id": at.to_string()}),
            _ => json!({"graph": "count", "input": {"text": "confidential"}, "thread_id": at.to_string()}),
        };
        let run = server.wait(run).await;
        assert_eq!(server.delete(&format!("/v1/threads/{at}")).await.status, 204);
        assert_eq!(server.get(&format!("/v1/runs/{}", run["run_id"].as_str().unwrap())).await.status, 404);
    };
    stream::iter(0..1000).for_each_concurrent(16, make_and_delete).await;
    assert_eq!(tables_in_use(&server.launch), [""; 0]);
    assert_eq!(server.metric("graphwire_live_runs").await, 0.0);
    eventually("its tasks are gone", async || server.metric("graphwire_tasks").await <= tasks).await;

    server.signal(Signal::TERM);
    server.exited().await;
    for file in fs::read_dir(server.launch.path("")).unwrap().flatten() {
        assert!(memchr::memmem::find(&fs::read(file.path()).unwrap(), b"confidential").is_none(), "{file:?}");
    }
}

#[tokio::test]
async fn retention_erases_old_logs_and_keeps_threads_pauses_and_quiet_runs() {
    let model = MockModel::start();
    let server = Launch::standard(&model).limit("retention_ms", 1000).start();
    let review = async |thread: Option<&str>| {
        server.wait(json!({"graph": "review", "input": {"messages": "text"}, "thread_id": thread})).await
    };
    let paused = [review(Some("paused")).await, review(None).await];
    let quiet = server.open(Transport::Sse, chat("a|[gate]|b", json!({}))).await.unwrap().run_id;
    let named = server.wait(chat("kept|", json!({"thread_id": "named"}))).await;
    // More than one batch.
    let ended = join_all((0..60).map(|_| server.wait(json!({"graph": "count", "input": {}})))).await;

    for run in ended.iter().chain([&named]) {
        let path = format!("/v1/runs/{}", run["run_id"].as_str().unwrap());
        eventually("its log expired", async || server.get(&path).await.refused() == (410, "log_expired")).await;
    }
    let refusal = server.join(Transport::Ws, named["run_id"].as_str().unwrap(), 1).await.unwrap_err();
    assert_eq!(refusal.code, "log_expired");
    assert_eq!(server.get(&format!("/v1/threads/{}", ended[0]["thread_id"].as_str().unwrap())).await.status, 404);
    assert_eq!(contents(&server.get("/v1/threads/named").await.body["values"]), ["kept|", "kept"]);
    for run in paused {
        assert_whole(&server.log_of(run["run_id"].as_str().unwrap()).await);
        let answers =
            json!({run["interrupts"][0]["id"].as_str().unwrap(): 1, run["interrupts"][1]["id"].as_str().unwrap(): 2});
        server.wait(json!({"thread_id": run["thread_id"], "answers": answers})).await;
        assert_eq!(server.wait(json!({"thread_id": run["thread_id"], "resume": 3})).await["status"], "completed");
    }
    let feed = server.join(Transport::Sse, &quiet, 0).await.unwrap();
    model.release();
    assert_eq!(shown_text(&feed.finish().await), "ab");

    server.delete("/v1/threads/named").await;
    eventually("no log is left", async || server.launch.sql("SELECT 1 FROM runs").is_empty()).await;
    server.delete("/v1/threads/paused").await;
    assert_eq!(tables_in_use(&server.launch), [""; 0]);
}

#[tokio::test]
async fn the_log_of_a_pause_expires_once_another_run_has_asked_the_same_again() {
    let model = MockModel::start();
    let server = Launch::standard(&model).limit("retention_ms", 100).start();
    let first = server.wait(json!({"graph": "review", "input": {"messages": "text"}, "thread_id": "t"})).await;
    let again = server.post("/threads/t/runs/wait", json!({"assistant_id": "review", "input": null})).await;
    assert!(again.body["__interrupt__"].is_array(), "{again:?}");
    let path = format!("/v1/runs/{}", first["run_id"].as_str().unwrap());
    eventually("its log expired", async || server.get(&path).await.status == 410).await;
    let thread = server.get("/v1/threads/t").await.body;
    assert_eq!((&thread["interrupts"], &thread["runs"][0]["status"]), (&first["interrupts"], &json!("interrupted")));
}

#[tokio::test]
async fn a_thread_of_two_thousand_turns_takes_space_in_proportion_to_its_text() {
    let graph = "
state: {messages: messages, text: replace}
nodes: {reply: {set: {messages: [[ai, '{{ text }}']]}}}
edges: [{from: START, to: reply}]";
    let server = Launch::new().graph("echo", graph).start();
    let size_query = match server.launch.database {
        Some(_) => "SELECT pg_database_size(current_database())",
        None => "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    };
    let size = || server.launch.sql(size_query)[0].parse::<u64>().unwrap();
    let (mut growth, mut before) = (Vec::new(), size());
    for _quarter in 0..4 {
        for _ in 0..500 {
            let [question, text] =
                [(); 2].map(|()| [(); 16].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat());
            let request = json!({"input": {"messages": question, "text": text}, "thread_id": "t", "output": false});
            assert_eq!(server.wait(request).await["status"], "completed");
        }
        growth.push(size() - std::mem::replace(&mut before, size()));
    }
    // A turn has 1 KiB of text. A copy of the thread at each turn would take a thousand times that.
    println!("each quarter of the thread took {growth:?} bytes");
    assert!(growth.iter().all(|bytes| *bytes < 500 * 12 * 1024), "{growth:?}");
    let thread = server.crash_and_restart().get("/v1/threads/t").await.body;
    assert_eq!(contents(&thread["values"]).len(), 4000);
}
