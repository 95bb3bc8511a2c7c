//! The parts of a run, each alone: `cargo bench`.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use std::{hint::black_box, sync::Arc};

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use futures_util::{
    StreamExt,
    future::{BoxFuture, join_all, ready},
};
use graphwire::{
    event::{Body, Envelope, Object, Origin, Step, Token, json, message},
    graph::{Agent, Begin, Entry, Graph, Head, Job, Journal, Limits, TaskRecord},
    graph_file,
    model::Models,
    server::{RunRequest, Service, Settings},
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use uuid::Uuid;

const STEPS: &str = include_str!("peers/graphs/steps.yaml");
const FAN: &str = include_str!("peers/graphs/fan.yaml");
const TEMPLATE: &str = r#"
state: {items: replace, text: replace}
nodes:
  list: {set: {text: "{% for item in items %}{{ loop.index }}. {{ item | string | upper }}\n{% endfor %}"}}
edges: [{from: START, to: list}]
"#;

/// Drops what is recorded, which leaves the engine's own cost.
struct Discard;

impl Journal for Discard {
    fn record(&self, entry: Entry) {
        black_box(entry);
    }

    fn retry(&self, _: &Origin, _: u32) {}

    fn retry_cut_off(&self, _: &Head, _: &[TaskRecord], _: usize) {}

    fn stored(&self) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }

    fn has_room(&self) -> bool {
        true
    }
}

fn load(text: &str) -> Graph {
    graph_file::parse("bench.yaml", text, &Models::default()).unwrap()
}

fn object(value: Value) -> Object {
    json::read(value).unwrap()
}

fn time_graph(criterion: &mut Criterion, name: &str, text: &str, sizes: &[usize]) {
    let (graph, runtime, mut group) = (load(text), Runtime::new().unwrap(), criterion.benchmark_group(name));
    for &size in sizes {
        let input = graph.accept(object(json!({"items": (0..size).collect::<Vec<_>>()}))).unwrap();
        let job = || Job {
            run_id: Uuid::now_v7(),
            thread_id: String::new(),
            thread_key: Uuid::nil(),
            owner: "".into(),
            for_browser: false,
            begin: Begin::Input(input.clone()),
            recursion_limit: 30,
            traceparent: None,
            controls: None,
            limits: Limits { state_bytes: usize::MAX, each_items: size, parallel_tasks: 64 },
            records: Vec::new(),
            journal: Arc::new(Discard),
        };
        group.throughput(Throughput::Elements(size as u64)).bench_function(
            BenchmarkId::from_parameter(size),
            |bencher| {
                bencher.iter(|| runtime.block_on(graph.run(job(), &mut Head::default())).unwrap());
            },
        );
    }
}

fn engine(criterion: &mut Criterion) {
    time_graph(criterion, "engine/steps", STEPS, &[10]);
    time_graph(criterion, "engine/each", FAN, &[100, 10_000]);
    time_graph(criterion, "template/loop", TEMPLATE, &[10, 1000]);
}

fn encoding(criterion: &mut Criterion) {
    let origin = Origin { node: "reply".into(), task: "1.0".into(), ns: Vec::new() };
    let message_id = message::new_id().into();
    let token =
        Token { origin: origin.clone(), message_id, text: "今日".into(), reasoning: None, tool_calls: Vec::new() };
    let step =
        Step {
            origin, superstep: 1, update: object(json!({"text": "今日は晴れ。It was \"fine\".\n".repeat(3000)}))
        };
    for (name, body) in [("encode/token", Body::Token(token)), ("encode/step", Body::Step(step))] {
        let event = Envelope { run_id: Uuid::now_v7(), seq: 1, at: 0, body };
        criterion.bench_function(name, |bencher| bencher.iter(|| json::to_string(&event)));
    }
}

/// Whole runs on SQLite with full sync: one alone, and many that share commits.
fn store(criterion: &mut Criterion) {
    let (runtime, folder) = (Runtime::new().unwrap(), tempfile::tempdir().unwrap());
    let store = format!("sqlite:{}", folder.path().join("bench.db").display()).into();
    let settings = Settings { store, ..Settings::default() };
    let service = runtime.block_on(Service::open(&settings, vec![Arc::new(load(STEPS))])).unwrap();
    let run = async |_| {
        let events = service.start(RunRequest { input: Some(Object::new()), ..RunRequest::default() }).await.unwrap();
        assert_eq!(events.count().await, 12);
    };
    let mut group = criterion.benchmark_group("store/runs");
    for count in [1, 32] {
        group.throughput(Throughput::Elements(count)).bench_function(BenchmarkId::from_parameter(count), |bencher| {
            bencher.iter(|| runtime.block_on(join_all((0..count).map(&run))));
        });
    }
}

criterion_group!(benches, engine, encoding, store);
criterion_main!(benches);
