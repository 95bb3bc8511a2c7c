//! What a run has said so far: the messages that are still streaming, and its last answer.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::{
    event::{Body, Origin, Step, json, message},
    graph::{Partial, State},
};

/// It follows from the log alone, so an instance that takes a run over rebuilds it from there.
#[derive(Default)]
pub struct Transcript {
    /// Tasks that have streamed or been retried, and have not finished.
    open: IndexMap<Arc<str>, OpenTask>,
    /// The id and text of the answer of each task in the last superstep that gave any.
    answers: Vec<(Box<str>, Box<str>)>,
    answered_in: u32,
}

struct OpenTask {
    origin: Origin,
    attempt: u32,
    messages: Vec<(Arc<str>, String)>,
}

impl Transcript {
    pub fn observe(&mut self, event: &Body) {
        match event {
            Body::Token(token) => {
                let messages = &mut self.open_task(&token.origin).messages;
                match messages.iter_mut().rfind(|(id, _)| *id == token.message_id) {
                    Some((_, text)) => text.push_str(&token.text),
                    None => messages.push((token.message_id.clone(), token.text.clone())),
                }
            }
            Body::Retry(retry) => {
                let task = self.open_task(&retry.origin);
                task.attempt = retry.attempt;
                task.messages.retain(|(id, _)| !retry.void.contains(id));
            }
            Body::Step(step) => self.finish(step),
            Body::Start(_) | Body::Custom(_) | Body::End(_) => {}
        }
    }

    fn open_task(&mut self, origin: &Origin) -> &mut OpenTask {
        let opened = || OpenTask { origin: origin.clone(), attempt: 1, messages: Vec::new() };
        self.open.entry(origin.task.clone()).or_insert_with(opened)
    }

    fn finish(&mut self, step: &Step) {
        let streamed = self.open.shift_remove(&step.origin.task).and_then(|mut task| task.messages.pop());
        let mut items = step.update.values().flat_map(json::items);
        let written = items.rfind(|item| item["type"] == "ai" && item.get("content").is_some());
        let written =
            written.map(|message| (message["id"].as_str().unwrap_or_default().into(), message::text(message).into()));
        let Some(answer) = written.or_else(|| streamed.map(|(id, text)| (Box::from(&*id), text.into()))) else {
            return;
        };
        if std::mem::replace(&mut self.answered_in, step.superstep) != step.superstep {
            self.answers.clear();
        }
        self.answers.push(answer);
    }

    /// The tasks that have streamed or been retried, and have not finished.
    pub fn unfinished(&self) -> impl Iterator<Item = &Origin> {
        self.open.values().map(|task| &task.origin)
    }

    /// The attempt that a task is on, and the ids of the messages that it has streamed and not voided.
    pub fn attempt_of(&self, task: &str) -> (u32, Vec<Arc<str>>) {
        let streamed = |task: &OpenTask| task.messages.iter().map(|(id, _)| id.clone()).collect();
        self.open.get(task).map_or((1, Vec::new()), |task| (task.attempt, streamed(task)))
    }

    pub fn partials(&self) -> Vec<Partial> {
        let messages = self.open.values().flat_map(|task| task.messages.iter().map(move |message| (task, message)));
        let partial = |(task, (id, text)): (&OpenTask, &(Arc<str>, String))| Partial {
            origin: task.origin.clone(),
            message_id: id.clone(),
            text: text.clone(),
        };
        messages.filter(|(_, (_, text))| !text.is_empty()).map(partial).collect()
    }

    /// The text of the last AI message. Parallel tasks finish in any order, so `state` decides among theirs.
    pub fn answer(&self, state: &State, keys: &[String]) -> Option<String> {
        let latest = self.answers.last()?;
        if self.answers.len() == 1 {
            return Some(latest.1.to_string());
        }
        let by_id: IndexMap<_, _> = self.answers.iter().map(|(id, text)| (&**id, text)).collect();
        let items = keys.iter().filter_map(|key| state.get(key)?.as_array()).flatten();
        let last_in_state = items.rev().find_map(|item| by_id.get(item["id"].as_str()?).copied());
        Some(last_in_state.unwrap_or(&latest.1).to_string())
    }
}
