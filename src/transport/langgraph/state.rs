//! A thread's state: now, at a checkpoint, through its history, and edited.

use std::collections::HashMap;

use actix_web::{HttpResponse, web::Payload};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    call::{Call, Reply, invalid, page_size, refuse_given, unsupported},
    shapes::{self, Select, json_reply, list_reply, our_node, their_node, timestamp, with_values},
};
use crate::{
    event::{Interrupt, Object, Result},
    graph::{Controls, NextTask, START, State},
    runs::{Direction, Landmark, Opening, Overview, RunRequest, Runner, no_such_checkpoint, run_not_found},
    store::Standing,
};

const FIELDS: [&str; 8] =
    ["values", "next", "tasks", "checkpoint", "metadata", "created_at", "parent_checkpoint", "interrupts"];

/// A checkpoint in any of the ways that clients name one: an id, an object, or a config around that.
pub fn checkpoint_id(named: &Value) -> Result<Option<Uuid>> {
    let named = named.get("configurable").unwrap_or(named);
    if named["checkpoint_ns"].as_str().is_some_and(|ns| !ns.is_empty()) {
        return Err(unsupported("A subgraph's checkpoint"));
    }
    match if named.is_object() { &named["checkpoint_id"] } else { named } {
        Value::Null => Ok(None),
        Value::String(id) => id.parse().map(Some).map_err(|_| no_such_checkpoint()),
        _ => Err(invalid("`checkpoint_id` must be text.")),
    }
}

/// Gives each question to a task of its node. One from inside a subgraph names no such node.
fn assign<'a>(next: &[NextTask], open: &[&'a Interrupt]) -> Vec<Vec<&'a Interrupt>> {
    let (mut asked, mut free) = (vec![Vec::new(); next.len()], HashMap::<_, Vec<_>>::new());
    next.iter().enumerate().rev().for_each(|(at, task)| free.entry(&*task.node).or_default().push(at));
    for &interrupt in open {
        let at = free.get_mut(&*interrupt.node).and_then(Vec::pop).unwrap_or(0);
        asked.get_mut(at).into_iter().for_each(|asked| asked.push(interrupt));
    }
    asked
}

/// All of a snapshot but its values.
fn describe(Overview { thread, standing, error }: &Overview, landmark: Option<&Landmark>) -> Value {
    let point = landmark.map(|landmark| &landmark.point);
    let is_head = point.map(|point| point.id) == thread.head;
    let open = &shapes::questions(if is_head { &thread.interrupts } else { &[] });
    // A hook that loads a thread with nothing next opens no stream, and would miss a run that has just begun.
    let starting = [NextTask { task: START.into(), node: START.into() }];
    let next = match point.map(|point| &point.next[..]) {
        None | Some([]) if is_head && *standing == Standing::Busy => &starting,
        next => next.unwrap_or_default(),
    };
    let tasks = next.iter().zip(assign(next, open)).filter(|(_, asked)| open.is_empty() || !asked.is_empty());
    let tasks = tasks.map(|(NextTask { task, node }, asked)| {
        json!({
            "id": task, "name": their_node(node), "path": ["__pregel_pull", their_node(node)],
            "error": error.as_ref().filter(|_| is_head).map(|error| &error.message),
            "interrupts": shapes::interrupts(&asked), "checkpoint": null, "state": null, "result": null,
        })
    });
    let tasks: Vec<_> = tasks.collect();
    let metadata = landmark.map_or(json!({}), |landmark| match &landmark.point {
        _ if landmark.is_root() => json!({"source": "input", "step": -1, "parents": {}}),
        point => {
            let source = shapes::source(point, landmark.is_edit);
            json!({"source": source, "step": point.depth, "parents": {}, "run_id": point.run})
        }
    });
    let parent = landmark.filter(|it| !it.is_root()).map(|it| it.point.parent.unwrap_or(thread.key));
    json!({
        "next": tasks.iter().map(|task| task["name"].clone()).collect::<Value>(),
        "tasks": tasks,
        "interrupts": shapes::interrupts(open),
        "metadata": metadata,
        "created_at": point.map(|point| timestamp(point.at)),
        "checkpoint": shapes::checkpoint(&thread.name, point.map(|point| point.id)),
        "parent_checkpoint": parent.map(|id| shapes::checkpoint(&thread.name, Some(id))),
    })
}

fn visible_keys(runner: &Runner, overview: &Overview, select: &Select) -> Option<Vec<String>> {
    select.keys(runner.output_keys(overview.thread.graph.as_deref().unwrap_or_default()))
}

fn render(runner: &Runner, select: &Select, overview: &Overview, at: Option<&Landmark>, state: &State) -> Vec<u8> {
    let keys = visible_keys(runner, overview, select);
    with_values(&select.pick(describe(overview, at)), keys.as_deref().map(|keys| state.view(Some(keys))))
}

async fn snapshot(call: &Call, id: Option<Uuid>, select: &Select, subgraphs: bool) -> Result<Vec<u8>> {
    let runner = &call.gateway.runner;
    let (overview, landmark) = runner.landmark(&call.caller, &call.thread_id(), id).await?;
    let graph = runner.graphs().filter(|graph| Some(&graph.name) == overview.thread.graph.as_ref());
    let mut nested = graph.flat_map(|graph| &graph.nodes).filter(|node| node.kind == "subgraph");
    let is_next = |name: &str| landmark.iter().flat_map(|it| &it.point.next).any(|task| *task.node == *name);
    refuse_given(&[("subgraphs", subgraphs && nested.any(|node| is_next(&node.name)))])?;
    let wanted = landmark.as_ref().filter(|_| visible_keys(runner, &overview, select).is_some());
    let state = runner.state_at(overview.thread.key, wanted.map(|landmark| landmark.point.id)).await?;
    Ok(render(runner, select, &overview, landmark.as_ref(), &state))
}

async fn show(call: &Call, id: Option<Uuid>, select: Option<Vec<String>>, subgraphs: bool) -> Reply {
    Ok(json_reply(snapshot(call, id, &Select::new(select, &FIELDS)?, subgraphs).await?))
}

pub async fn read(call: Call) -> Reply {
    let id = checkpoint_id(&json!(call.segment("checkpoint")))?;
    show(&call, id, Some(call.list("select")), call.flag("subgraphs")?).await
}

pub async fn read_at(call: Call, payload: Payload) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        checkpoint: Value,
        subgraphs: Option<bool>,
        select: Option<Vec<String>>,
    }
    let body: Body = call.body(payload).await?;
    show(&call, checkpoint_id(&body.checkpoint)?, body.select, body.subgraphs == Some(true)).await
}

pub async fn history(call: Call, payload: Payload) -> Reply {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Body {
        limit: Option<u64>,
        before: Value,
        checkpoint: Value,
        metadata: Option<Object>,
        select: Option<Vec<String>>,
    }
    let (body, name): (Body, _) = (call.body(payload).await?, call.thread_id());
    refuse_given(&[("metadata", body.metadata.is_some_and(|fields| !fields.is_empty()))])?;
    let (runner, select) = (call.gateway.runner.clone(), Select::new(body.select, &FIELDS)?);
    // A checkpoint that is named is the only one listed.
    if let Some(id) = checkpoint_id(&body.checkpoint)? {
        return Ok(list_reply(&[snapshot(&call, Some(id), &select, false).await?]));
    }
    let page = (checkpoint_id(&body.before)?, page_size(body.limit)?);
    let states = select.keys(&[]).is_some();
    let render = move |overview: &_, at: &_, state: &_| render(&runner, &select, overview, Some(at), state);
    Ok(list_reply(&call.gateway.runner.history(&call.caller, &name, page, states, render).await?))
}

/// An edit is a run in which no node runs, so it has the thread to itself and outlives a crash.
pub async fn update(call: Call, payload: Payload) -> Reply {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Body {
        values: Option<Object>,
        as_node: Option<String>,
        checkpoint: Value,
        checkpoint_id: Value,
    }
    let (body, name): (Body, _) = (call.body(payload).await?, call.thread_id());
    let runner = &call.gateway.runner;
    let direction = Direction {
        opening: Opening::Edit(body.values.unwrap_or_default(), body.as_node.map(our_node)),
        from: checkpoint_id(&body.checkpoint)?.or(checkpoint_id(&body.checkpoint_id)?),
        rolls_back: false,
        needs_thread: true,
        controls: Controls::default(),
        notes: Object::new(),
    };
    let request = RunRequest { thread_id: Some(name.clone()), ..RunRequest::default() };
    let run = runner.start_directed(&call.caller, request, direction).await?.run.clone();
    let ending = runner.ended(&run).await?.ok_or_else(run_not_found)?;
    ending.error.map_or(Ok(()), Err)?;
    let made = shapes::checkpoint(&name, ending.checkpoint);
    Ok(HttpResponse::Ok().json(json!({"checkpoint": made, "configurable": made, "checkpoint_id": ending.checkpoint})))
}
