//! The engine through the Rust builder, with a journal in memory.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::BoxFuture;
use graphwire::{
    event::{Body, Code, Origin, Result},
    graph::{
        Agent, Begin, Builder, Checkpoint, END, Entry, Graph, Head, Job, Journal, Limits, NodeError, NodeOptions,
        Outcome, Output, Reducer, RetryPolicy, START, TaskRecord,
    },
    graph_file,
    model::Models,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use uuid::Uuid;

const LIMITS: Limits = Limits { state_bytes: 64 << 20, each_items: 10_000, parallel_tasks: 64 };

#[derive(Default)]
struct Memory {
    entries: Mutex<Vec<Entry>>,
    retries: Mutex<Vec<u32>>,
    /// How often a node has waited for a commit.
    waits: AtomicU32,
}

impl Journal for Memory {
    fn record(&self, entry: Entry) {
        self.entries.lock().push(entry);
    }

    fn retry(&self, _: &Origin, attempt: u32) {
        self.retries.lock().push(attempt);
    }

    fn retry_cut_off(&self, _: &Head, _: &[TaskRecord], _: usize) {
        unreachable!("a native graph has no worker to lose");
    }

    fn stored(&self) -> BoxFuture<'_, ()> {
        self.waits.fetch_add(1, Relaxed);
        Box::pin(async {})
    }

    fn has_room(&self) -> bool {
        true
    }
}

struct Thread {
    journal: Arc<Memory>,
    head: Head,
    limits: Limits,
    run_id: Uuid,
}

impl Thread {
    fn new() -> Self {
        Self { journal: Arc::default(), head: Head::default(), limits: LIMITS, run_id: Uuid::nil() }
    }

    async fn run(&mut self, graph: &Graph, input: Value) -> Result<Outcome> {
        self.run_id = Uuid::now_v7();
        self.go_on(graph, input).await
    }

    async fn go_on(&mut self, graph: &Graph, input: Value) -> Result<Outcome> {
        let at_head = |record: &TaskRecord| Some(record.checkpoint) == self.head.id();
        let records = self.journal.entries.lock().iter().filter_map(|it| it.task.clone()).filter(at_head).collect();
        let job = Job {
            controls: None,
            run_id: self.run_id,
            thread_id: "t".into(),
            thread_key: Uuid::nil(),
            owner: "".into(),
            for_browser: false,
            begin: Begin::Input(graph.accept(serde_json::from_value(input).unwrap())?),
            recursion_limit: 1000,
            limits: self.limits,
            records,
            traceparent: None,
            journal: self.journal.clone(),
        };
        graph.run(job, &mut self.head).await
    }

    fn checkpoints(&self) -> Vec<Checkpoint> {
        self.journal.entries.lock().iter().filter_map(|entry| entry.checkpoint.clone()).collect()
    }

    /// Keeps the first `stored` entries, and loads the head from them as a store would.
    fn crash(&mut self, stored: usize) {
        self.journal.entries.lock().truncate(stored);
        let checkpoints = self.checkpoints();
        let from = checkpoints.iter().rposition(|it| it.snapshot.is_some()).unwrap_or(0);
        let branch = checkpoints[from..].iter().map(|it| (it.changes.clone(), it.snapshot.clone()));
        self.head = checkpoints.last().map(|last| Head::replay(branch, last.mark.clone()).unwrap()).unwrap_or_default();
    }

    fn state(&self) -> Value {
        json!(self.head.state.view(None))
    }

    fn steps(&self) -> Vec<Value> {
        let entries = self.journal.entries.lock();
        entries
            .iter()
            .filter_map(|entry| Some(json!(entry.event.as_ref().filter(|it| matches!(it, Body::Step(_)))?)))
            .collect()
    }

    fn stored_bytes(&self) -> usize {
        let size =
            |it: &Checkpoint| it.changes.len() + it.mark.opaque.len() + it.snapshot.as_ref().map_or(0, String::len);
        self.checkpoints().iter().map(size).sum()
    }
}

fn file(text: &str) -> Graph {
    graph_file::parse("test.yaml", text, &Models::default()).unwrap()
}

fn one_node(add: impl FnOnce(Builder) -> Builder) -> Graph {
    add(Graph::builder("test").key("n", Reducer::Add)).edge(START, "node").edge("node", END).build().unwrap()
}

fn attempts(attempts: u32) -> NodeOptions {
    NodeOptions { retry: RetryPolicy { attempts, backoff: Duration::ZERO }, ..NodeOptions::default() }
}

#[tokio::test]
async fn a_failing_node_is_tried_again_under_the_same_idempotency_key() {
    let keys = Arc::new(Mutex::new(Vec::new()));
    let seen = keys.clone();
    let graph = one_node(|graph| {
        let node = move |context: graphwire::graph::Context| {
            seen.lock().push(context.idempotency_key());
            let succeeds = seen.lock().len() >= 3;
            async move { if succeeds { Ok(Output::write("n", json!(1))) } else { Err(std::fmt::Error.into()) } }
        };
        graph.node_fn("node", node).options(attempts(3))
    });
    let mut thread = Thread::new();
    thread.run(&graph, json!({})).await.unwrap();
    thread.run(&graph, json!({})).await.unwrap();
    assert_eq!(*thread.journal.retries.lock(), [2, 3]);
    assert_eq!(thread.state(), json!({"n": 2}));
    let keys = keys.lock();
    assert!(keys[0] == keys[1] && keys[1] == keys[2] && keys[2] != keys[3], "{keys:?}");
}

#[tokio::test]
async fn a_permanent_failure_or_a_panic_is_not_tried_again() {
    let refusing = one_node(|graph| {
        graph
            .node_fn("node", |_| async { Err(NodeError::permanent(Code::NodeFailed.error("no."))) })
            .options(attempts(3))
    });
    let panicking = one_node(|graph| graph.node_fn("node", |_| async { panic!("broken") }).options(attempts(3)));
    for (graph, message) in
        [(refusing, "Node `node` failed: no."), (panicking, "Node `node` failed: it panicked: broken")]
    {
        let mut thread = Thread::new();
        assert_eq!(thread.run(&graph, json!({})).await.unwrap_err(), Code::NodeFailed.error(message));
        assert!(thread.journal.retries.lock().is_empty());
    }
}

#[tokio::test]
async fn a_node_that_never_ends_times_out_on_each_attempt() {
    let options = NodeOptions { timeout: Some(Duration::from_millis(5)), ..attempts(2) };
    let graph = one_node(|graph| graph.node_fn("node", |_| std::future::pending()).options(options));
    let mut thread = Thread::new();
    assert_eq!(thread.run(&graph, json!({})).await.unwrap_err().code, Code::NodeTimeout);
    assert_eq!(*thread.journal.retries.lock(), [2]);
}

#[tokio::test]
async fn only_a_node_that_may_act_on_the_world_waits_for_a_commit() {
    let node = |_| async { Ok(Output::write("n", json!(1))) };
    for (graph, waits) in [(one_node(|it| it.pure_fn("node", node)), 0), (one_node(|it| it.node_fn("node", node)), 1)] {
        let mut thread = Thread::new();
        thread.run(&graph, json!({})).await.unwrap();
        assert_eq!(thread.journal.waits.load(Relaxed), waits);
    }
}

#[tokio::test]
async fn a_write_to_an_unknown_key_or_of_the_wrong_type_fails_the_run() {
    for (key, why) in [("m", "`m` is not a state key"), ("n", "it takes a number, not text")] {
        let graph = one_node(|graph| graph.pure_fn("node", move |_| async move { Ok(Output::write(key, json!("x"))) }));
        let error = Thread::new().run(&graph, json!({})).await.unwrap_err();
        assert!(error.code == Code::InvalidUpdate && error.message.contains(why), "{error}");
    }
}

#[tokio::test]
async fn items_run_side_by_side_up_to_the_limit_and_merge_in_order() {
    let (running, most) = (Arc::new(AtomicU32::new(0)), Arc::new(AtomicU32::new(0)));
    let peak = most.clone();
    let graph = Graph::builder("test")
        .key("done", Reducer::Append)
        .node_fn("work", move |context| {
            let (running, most) = (running.clone(), most.clone());
            async move {
                most.fetch_max(running.fetch_add(1, Relaxed) + 1, Relaxed);
                for _ in context.get("item").as_u64().unwrap()..20 {
                    tokio::task::yield_now().await;
                }
                running.fetch_sub(1, Relaxed);
                Ok(Output::write("done", json!([context.get("item")])))
            }
        })
        .each(START, "work", "item", |_| Ok((0..20).map(Value::from).collect()))
        .build()
        .unwrap();
    let mut thread = Thread { limits: Limits { parallel_tasks: 4, ..LIMITS }, ..Thread::new() };
    thread.run(&graph, json!({})).await.unwrap();
    assert_eq!(peak.load(Relaxed), 4);
    assert_eq!(thread.state()["done"], json!((0..20).collect::<Vec<_>>()));

    thread.limits.each_items = 19;
    assert_eq!(thread.run(&graph, json!({})).await.unwrap_err().code, Code::LimitExceeded);
}

#[tokio::test]
async fn the_router_of_each_parallel_task_sees_only_that_tasks_writes() {
    let graph = file(
        r#"
state: {list: append, fields: merge, last: replace, messages: messages, seen: append}
nodes:
  work: {set: {list: ["{{ item }}"], fields: "{{ {item: 1} }}", messages: {role: user, id: "{{ item }}", content: new}}}
  note: {set: {seen: ["{{ item }}"]}}
edges:
  - {from: START, each: [x, a, y], to: work}
  - {from: work, each: ["{{ list | join }} {{ fields }} {{ messages | map(attribute='content') | join(',') }}"], to: note}
"#,
    );
    let mut thread = Thread::new();
    let old = json!({"role": "user", "id": "a", "content": "old"});
    thread.run(&graph, json!({"list": ["-"], "fields": {"a": 0, "b": 0}, "messages": old})).await.unwrap();
    let seen = [r#"-x {"a":0,"b":0,"x":1} old,new"#, r#"-a {"a":1,"b":0} new"#, r#"-y {"a":0,"b":0,"y":1} old,new"#];
    assert_eq!(thread.state()["seen"], json!(seen));
}

#[tokio::test]
async fn the_router_of_each_parallel_task_sees_only_that_tasks_edits_of_the_messages() {
    let graph = file(
        r#"
state: {edits: replace, messages: messages, seen: append}
nodes:
  work: {set: {messages: "{{ item }}"}}
  note: {set: {seen: ["{{ item }}"]}}
edges:
  - {from: START, each: "{{ edits }}", to: work}
  - {from: work, each: ["{{ messages | map(attribute='content') | join }}"], to: note}
"#,
    );
    let put = |id: &str, content: &str| json!({"role": "user", "id": id, "content": content});
    let remove = |id: &str| json!({"type": "remove", "id": id});
    let edits = json!([
        [remove("a"), remove("c")],
        [put("b", "B"), put("e", "e"), remove("d"), put("f", "f"), remove("e")],
        [put("c", "C")],
        [remove("__remove_all__"), put("d", "D"), put("a", "A")],
        [],
    ]);
    let mut thread = Thread::new();
    thread
        .run(&graph, json!({"messages": (["a", "b", "c", "d"].map(|id| put(id, id))), "edits": edits}))
        .await
        .unwrap();
    assert_eq!(thread.state()["seen"], json!(["bd", "aBcf", "abCd", "DA", "abcd"]));
}

#[tokio::test]
async fn parallel_tasks_are_stopped_at_the_one_that_passes_a_limit() {
    let graph = file(
        r#"
state: {items: replace, inner: replace, text: replace, copies: append}
nodes: {copy: {set: {copies: ["{{ text }}"]}}, leaf: {set: {}}}
edges: [{from: START, each: "{{ items }}", to: copy}, {from: copy, each: "{{ inner }}", to: leaf}]
"#,
    );
    let items = vec![0; 100];
    let cases = [
        (json!({"items": items, "text": "x".repeat(30_000)}), "limits.state_bytes"),
        (json!({"items": items, "inner": vec![0; 30]}), "limits.each_items"),
    ];
    for (input, setting) in cases {
        let mut thread = Thread { limits: Limits { state_bytes: 100_000, each_items: 100, ..LIMITS }, ..Thread::new() };
        let error = thread.run(&graph, input).await.unwrap_err();
        assert!(error.code == Code::LimitExceeded && error.message.contains(setting), "{error}");
        assert_eq!(thread.steps().len(), 3);
    }
}

#[tokio::test]
async fn a_run_cut_off_after_any_entry_goes_on_to_the_same_steps_and_state() {
    for line in include_str!("../conformance/cases.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let (graph, input) = (file(&case["graph"].to_string()), &case["turns"][0]["request"]["input"]);
        if case["graph"]["state"]["messages"].is_string() || case["turns"][0]["expect"]["error"] == "recursion_limit" {
            // The first get random ids, and the second may never end.
            continue;
        }
        let summary = |thread: &Thread, ended: Result<Outcome>| {
            let ending = ended.map(|outcome| matches!(outcome, Outcome::Completed));
            let mut steps = thread.steps();
            steps.sort_by_key(|step| step["task"].to_string());
            (ending, steps, thread.state())
        };
        let mut thread = Thread::new();
        let ended = thread.run(&graph, input.clone()).await;
        let (unbroken, entries) = (summary(&thread, ended), thread.journal.entries.lock().len());
        for stored in (0..=entries).rev() {
            thread.crash(stored);
            let ended = thread.go_on(&graph, input.clone()).await;
            assert_eq!(summary(&thread, ended), unbroken, "{} after {stored} entries", case["name"]);
        }
    }
}

#[tokio::test]
async fn a_long_thread_stores_what_it_wrote_and_loads_as_it_was() {
    let graph = file(
        r#"
state: {messages: messages, scratch: replace}
nodes: {reply: {set: {messages: [[ai, "{{ messages[-1].content }}"]]}}}
edges: [{from: START, to: reply}]
"#,
    );
    let (mut thread, text) = (Thread::new(), "x".repeat(200));
    for _ in 0..300 {
        thread.run(&graph, json!({"messages": text, "scratch": text.repeat(20)})).await.unwrap();
    }
    let written = 300 * 22 * text.len();
    assert!(thread.stored_bytes() < 2 * written, "{} bytes for {written}", thread.stored_bytes());
    assert!(thread.checkpoints().iter().any(|it| it.snapshot.is_some()));
    let before = thread.state();
    thread.crash(usize::MAX);
    assert_eq!(thread.state(), before);

    let stored = thread.stored_bytes();
    thread.run(&graph, json!({"messages": before["messages"]})).await.unwrap();
    assert!(thread.stored_bytes() - stored < 1000, "a transcript that is sent again is not stored again");
}

#[tokio::test]
async fn a_state_that_would_outgrow_its_limit_stays_as_it_was() {
    let graph = file("{state: {log: append}, nodes: {a: {set: {log: '{{ log }}'}}}, edges: [{from: START, to: a}]}");
    let mut thread = Thread { limits: Limits { state_bytes: 150, ..LIMITS }, ..Thread::new() };
    let input = json!({"log": ["x".repeat(100)]});
    assert_eq!(thread.run(&graph, input.clone()).await.unwrap_err().code, Code::LimitExceeded);
    assert_eq!(thread.state(), input);
}

#[tokio::test]
async fn a_thread_that_no_longer_fits_its_graph_is_left_as_it_was() {
    let graph = |reducer| {
        file(&format!("{{state: {{x: {reducer}}}, nodes: {{a: {{set: {{}}}}}}, edges: [{{from: START, to: a}}]}}"))
    };
    let mut thread = Thread::new();
    thread.run(&graph("replace"), json!({"x": "text"})).await.unwrap();
    assert_eq!(thread.run(&graph("add"), json!({"x": 1})).await.unwrap_err().code, Code::ThreadMismatch);
    assert_eq!(thread.state(), json!({"x": "text"}));
}
