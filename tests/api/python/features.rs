//! How LangGraph's features come out as events, and what is kept of them.

use reqwest::Method;
use serde_json::{Value, json};

use super::{features, ran, steps};
use crate::{
    access::user,
    support::{Launch, contents, of_type, shown_text},
};

fn start(graph: &str, value: Value) -> Value {
    json!({"graph": graph, "thread_id": graph, "input": {"value": value}})
}

fn answer(graph: &str, value: Value) -> Value {
    json!({"thread_id": graph, "resume": value})
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_subgraph_streams_and_asks_twice_across_a_restart() {
    let server = features(&["nested"]).start();
    let paused = server.wait(start("nested", json!(0))).await;
    assert_eq!((steps(&paused), &paused["interrupts"][0]["node"]), (vec!["inner/a".into()], &json!("ask")));
    assert_eq!(server.wait(answer("nested", json!(1))).await["interrupts"][0]["value"], "second?");
    let server = server.crash_and_restart();
    let run = server.wait(answer("nested", Value::Null)).await;
    assert_eq!(steps(&run), ["inner/ask", "inner/speak", "inner", "b"]);
    assert_eq!(run["steps"][0]["update"], json!({"value": [1, null]}));
    let log = server.log_of(run["run_id"].as_str().unwrap()).await;
    assert_eq!(shown_text(&log), "from inside");
    assert_eq!(
        of_type(&log, "token")[0]["ns"],
        json!([format!("inner:{}", run["steps"][2]["task"].as_str().unwrap())])
    );
    assert_eq!(ran(&server), ["a", "b"]);
}

#[tokio::test]
#[ignore = "needs Python"]
async fn subgraphs_of_every_sort_give_their_steps() {
    let server = features(&["nested_blocking", "unsaved", "handing_over", "remembering"]).start();
    let run = server.wait(start("nested_blocking", json!(0))).await;
    assert_eq!(steps(&run), ["call_without_await/a", "call_without_await/b", "call_without_await"]);
    assert_eq!(steps(&server.wait(start("unsaved", json!(0))).await), ["inner/a", "inner/b", "inner"]);
    assert_eq!(steps(&server.wait(start("handing_over", json!(0))).await), ["inner", "other"]);
    server.wait(start("remembering", json!(1))).await;
    server.wait(start("remembering", json!(2))).await;
    let run = server.crash_and_restart().wait(start("remembering", json!(3))).await;
    assert_eq!(run["output"], json!({"trail": [], "value": [1, 2, 3]}));
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_breakpoint_is_a_question_that_takes_only_yes() {
    let server = features(&["stopping", "stopping_inside"]).start();
    for (graph, node, rest) in [("stopping", "b", &["b"][..]), ("stopping_inside", "inner", &["inner/b", "inner", "c"])]
    {
        let paused = server.wait(start(graph, json!(0))).await;
        assert_eq!((&paused["status"], &paused["interrupts"][0]["node"]), (&json!("interrupted"), &json!(node)));
        for rejection in [json!(false), json!("no")] {
            assert_eq!(
                server.post("/v1/runs/wait", answer(graph, rejection)).await.refused(),
                (400, "invalid_request")
            );
        }
        let params = json!({"interrupt_id": paused["interrupts"][0]["id"], "response": false});
        let command = json!({"id": 1, "method": "input.respond", "params": params});
        assert_eq!(server.post(&format!("/threads/{graph}/commands"), command).await.body["error"], "invalid_argument");
        assert_eq!(steps(&server.wait(answer(graph, json!(true))).await), rest);
    }
    assert_eq!(ran(&server), ["a", "a", "b", "b", "c"]);
}

#[tokio::test]
#[ignore = "needs Python"]
async fn sends_tasks_and_reducers_work_as_in_langgraph() {
    let server = features(&["mapping", "conflicting", "functional", "editing"]).start();
    let run = server.wait(start("mapping", json!(50))).await;
    assert_eq!((steps(&run).len(), &run["output"]["trail"]), (50, &(0..50).map(|n| n * n).collect()));
    let run = server.wait(start("conflicting", json!(0))).await;
    assert_eq!((&run["error"]["code"], steps(&run).len()), (&json!("conflicting_writes"), 2));

    let paused = server.wait(json!({"graph": "functional", "thread_id": "functional", "input": {"n": 4}})).await;
    assert_eq!((steps(&paused), &paused["interrupts"][0]["value"]), (vec!["double".into()], &json!("ok?")));
    let run = server.wait(answer("functional", json!(true))).await;
    assert_eq!((steps(&run), ran(&server)), (vec!["functional".into()], vec!["double".into()]));
    assert_eq!(run["output"], json!({"__end__": {"doubled": 8, "ok": true}}));

    let run = server.wait(json!({"graph": "editing", "input": {"messages": "first"}})).await;
    assert_eq!((contents(&run["output"]), run["output"].get("once")), (vec!["edited", "as a pair"], None));
    assert_eq!(run["steps"][0]["update"]["messages"], run["output"]["messages"]);
}

#[tokio::test]
#[ignore = "needs Python"]
async fn values_that_json_cannot_hold_are_shown_in_their_documented_form_and_come_back_as_they_were() {
    let server = features(&["typed"]).start();
    let (run, moment) = (server.wait(start("typed", json!(0))).await, "2024-01-02T03:04:05Z");
    let shown = json!([moment, {"name": "Ann", "born": moment}, {"x": 1}, "AP8=", "1.50", [3], {"1": 2},
        "1180591620717411303424", null, null]);
    assert_eq!((&run["output"]["value"], &run["steps"][0]["update"]["value"]), (&shown, &shown));
    let run = server.crash_and_restart().wait(answer("typed", json!(true))).await;
    assert_eq!(run["output"], json!({"trail": [true, "nan"], "value": shown}));
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_node_that_misbehaves_harms_only_its_own_run() {
    let server = features(&["misbehaving"]).env("SERVICE_KEY", "sk-1234567890").limit("state_bytes", 1 << 20).start();
    let workers = server.workers();
    for (how, code, said) in [
        ("exit", "node_failed", "SystemExit: 3"),
        ("cancelled", "node_failed", "Cancelled"),
        ("private words", "node_failed", "Node `misbehave` failed: KeyError: 'private words'"),
        ("secret", "node_failed", "PermissionError: bad key [redacted]"),
        ("address", "node_failed", "postgres://app:[redacted]@db/app"),
        ("query", "node_failed", "with url: /v1?[redacted] (refused)"),
        ("unstorable", "invalid_update", "`value` cannot be stored"),
        ("deep", "invalid_update", "nested"),
        ("large", "limit_exceeded", "limits.state_bytes"),
    ] {
        let run = server.wait(start("misbehaving", json!(how))).await;
        assert!(run["error"]["code"] == code && run["error"]["message"].as_str().unwrap().contains(said), "{run}");
        assert_eq!((steps(&run).len(), &run["output"]["value"]), (0, &json!(how)));
    }
    assert_eq!(server.wait(start("misbehaving", json!("surrogate"))).await["output"]["value"], "a\u{fffd}b");
    assert_eq!(server.wait(start("misbehaving", json!("settings"))).await["output"]["value"], json!([]));
    assert_eq!(server.wait(start("misbehaving", json!("print"))).await["output"]["value"], "");
    let log = server.log();
    assert!(log.contains("straight to the descriptor") && log.contains("raise KeyError"));
    assert!(!log.contains("private words") && !log.contains("sk-1234567890"));
    assert_eq!(server.workers(), workers);
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_reply_that_may_go_to_a_hidden_key_streams_no_tokens() {
    let server = features(&["discreet", "only_inside", "speaking_per_run"]).start();
    let heard = "public tagged partial nested\ninner";
    let cases = [("discreet", heard), ("only_inside", "public "), ("speaking_per_run", "from inside")];
    for (graph, heard) in cases.into_iter().chain([("discreet", heard)]) {
        let run = server.wait(json!({"graph": graph, "input": {}})).await;
        let log = server.log_of(run["run_id"].as_str().unwrap()).await;
        assert_eq!((&run["status"], shown_text(&log)), (&json!("completed"), heard.into()));
        assert!(!json!(log).to_string().contains("private"), "{log:?}");
    }
    let log = server.log();
    let notices = |node: &str| log.matches(&format!("A model in node `{node}` streams no tokens")).count();
    assert_eq!(["think", "inner/think", "inner/answer_inside"].map(notices), [1, 2, 0]);
    assert!(log.contains(r#""graph":"discreet""#), "{log}");
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_conditional_edge_is_heard_only_in_a_graph_that_hides_nothing() {
    let server = features(&["routed", "routed_openly"]).start();
    for (graph, heard) in [("routed", "public tagged "), ("routed_openly", "routed")] {
        let run = server.wait(json!({"graph": graph, "input": {}})).await;
        let log = server.log_of(run["run_id"].as_str().unwrap()).await;
        assert_eq!((&run["status"], shown_text(&log)), (&json!("completed"), heard.into()));
        assert!(!json!(log).to_string().contains("private"), "{log:?}");
    }
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_broken_reply_that_its_node_does_without_is_voided() {
    let server = features(&["coping"]).start();
    for how in ["cut", "failed"] {
        let run = server.wait(start("coping", json!(how))).await;
        let log = server.log_of(run["run_id"].as_str().unwrap()).await;
        assert_eq!((of_type(&log, "token").len(), shown_text(&log), &run["answer"]), (1, "".into(), &Value::Null));
    }
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_node_runs_in_its_callers_trace() {
    let server = Launch::new().python("traced.py:graph").start();
    let traceparent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let request = server.request(Method::POST, "/v1/runs/wait").header("traceparent", traceparent);
    let run: Value = request.json(&json!({"input": {}})).send().await.unwrap().json().await.unwrap();
    assert_eq!(run["output"], json!({"given": traceparent, "headers": {"traceparent": traceparent}}));
    assert_eq!(server.wait(json!({"input": {}})).await["output"], json!({"given": null, "headers": {}}));
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_browser_cannot_choose_the_thread_id_that_a_graph_keys_its_data_on() {
    let server = features(&["placed"]).keys("key").start();
    let (ann, bob, request) = (user(&server, "ann").await, user(&server, "bob").await, start("placed", json!(0)));
    assert_eq!(server.wait(request.clone()).await["output"]["value"], json!(["placed", "placed", ""]));
    let mut seen = Vec::new();
    for client in [&ann, &ann, &bob] {
        seen.push(client.wait(request.clone()).await["output"]["value"].take());
    }
    assert!(seen[0] == seen[1] && seen[0][0] != seen[2][0] && seen[0][0] != "placed", "{seen:?}");
    assert_eq!((&seen[2][1], &seen[2][2]), (&json!("placed"), &json!("ticket:bob")));
}

#[tokio::test]
#[ignore = "needs Python"]
async fn an_exception_tells_a_browser_nothing_of_a_hidden_key() {
    let server = features(&["blurting", "misbehaving"]).keys("key").start();
    let ann = user(&server, "ann").await;
    for (how, told) in [
        ("raise", "Node `blurt` failed: ValueError"),
        ("validate", "Node `blurt` failed: ValidationError: born (datetime_from_date_parsing)"),
        ("return", "A node made an update that does not suit the graph."),
    ] {
        assert!(
            server.wait(start("blurting", json!(how))).await["error"]["message"].as_str().unwrap().contains("private")
        );
        assert_eq!(ann.wait(start("blurting", json!(how))).await["error"]["message"], told);
        let started = server.post("/v1/runs", start("blurting", json!(how))).await.body;
        let path = started["events_url"].as_str().unwrap();
        let events = server.with(None).request(Method::GET, path).send().await.unwrap().text().await.unwrap();
        assert!(events.contains(told) && !events.contains("private"), "{events}");
    }
    assert!(
        ann.wait(start("misbehaving", json!("words"))).await["error"]["message"].as_str().unwrap().contains("words")
    );
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_graphs_own_recursion_limit_holds_where_a_request_names_none() {
    let server = features(&["patient", "impatient"]).limit("recursion_limit", 60).start();
    let run = server.wait(start("patient", json!(40))).await;
    assert_eq!((&run["status"], steps(&run).len()), (&json!("completed"), 40));
    for (request, limit) in
        [(start("patient", json!(70)), 60), (json!({"input": {"value": 40}, "recursion_limit": 7}), 7)]
    {
        assert!(
            server.wait(request).await["error"]["message"]
                .as_str()
                .unwrap()
                .contains(&format!("of {limit} supersteps"))
        );
    }
    let reply = server.post("/runs/wait", json!({"assistant_id": "impatient", "input": {"value": 40}})).await;
    assert!(reply.body["__error__"]["message"].as_str().unwrap().contains("of 5 supersteps"), "{reply:?}");
}
