//! The superstep loop of a native graph.

mod steer;
mod writes;

use std::{collections::HashMap, mem, pin::pin};

use futures_util::{StreamExt, future::BoxFuture, stream};
use serde_json::{Value, json};
use uuid::Uuid;

use self::writes::{Finished, Held, Resolver};
use super::{
    Agent, Begin, Change, Checkpoint, Context, Entry, Graph, GraphInfo, Head, Job, Mark, NextTask, Outcome, Partial,
    Reducer, START, Scope, TaskRecord,
    frontier::Frontier,
    mismatch::{foreign_thread, mismatch, node_gone},
    reducer::Write,
    state::Preview,
    task::Rest,
};
use crate::event::{Body, Code, Interrupt, Object, Origin, Result, Step, json};

impl Agent for Graph {
    fn info(&self) -> &GraphInfo {
        &self.info
    }

    fn accept(&self, input: Object) -> Result<Object> {
        self.info.accept(input)
    }

    fn run<'a>(&'a self, job: Job, head: &'a mut Head) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let frontier = match &head.mark {
                Some(mark) => serde_json::from_slice(&mark.opaque).map_err(|_| foreign_thread())?,
                None => Frontier::default(),
            };
            Engine { graph: self, job, head, frontier }.run().await
        })
    }
}

struct Engine<'a> {
    graph: &'a Graph,
    job: Job,
    head: &'a mut Head,
    frontier: Frontier,
}

impl Engine<'_> {
    async fn run(&mut self) -> Result<Outcome> {
        let begun = self.head.mark.as_ref().is_some_and(|mark| mark.run == self.job.run_id);
        if !begun {
            (self.frontier.taken, self.frontier.failure, self.frontier.halt) = (0, None, false);
        }
        self.check_fit()?;
        let (mut answers, mut early_answers) = (Object::new(), Vec::new());
        match mem::replace(&mut self.job.begin, Begin::Answers(Object::new())) {
            Begin::KeepPartial(partials) => return self.keep(partials),
            Begin::Input(input) if !begun => self.take_input(input)?,
            Begin::Answers(given) if !begun => answers = given,
            Begin::Command(command) => {
                if !begun {
                    self.redirect(command.update, command.goto)?;
                }
                if self.frontier.taken == 0 {
                    (answers, early_answers) = (command.answers, command.early_answers);
                }
            }
            Begin::Edit(edit) => {
                if !begun {
                    self.edit(*edit)?;
                }
                return self.frontier.failure.take().map_or_else(|| Ok(self.halt()), Err);
            }
            Begin::Input(_) | Begin::Answers(_) => {}
        }
        loop {
            if let Some(failure) = self.frontier.failure.take() {
                return Err(failure);
            }
            if self.frontier.taken >= self.job.recursion_limit {
                return Err(Code::RecursionLimit.error(format!(
                    "The run did not end within its recursion_limit of {} supersteps, of which the input is one. \
                     Raise the limit, or check that the graph's loop can end.",
                    self.job.recursion_limit
                )));
            }
            let Some(mark) = self.head.mark.clone().filter(|mark| !mark.next.is_empty()) else {
                return Ok(Outcome::Completed);
            };
            if self.frontier.halt {
                return Ok(self.halt());
            }
            let interrupts = self.superstep(&mark, mem::take(&mut answers), mem::take(&mut early_answers)).await?;
            if !interrupts.is_empty() {
                return Ok(Outcome::Interrupted(interrupts));
            }
        }
    }

    fn check_fit(&self) -> Result<()> {
        for (key, reducer) in &self.graph.keys {
            if let Some(value) = self.head.state.get(key).filter(|value| !reducer.fits(value)) {
                return Err(mismatch(&format!(
                    "`{key}` holds {}, which its reducer cannot add to",
                    json::describe(value)
                )));
            }
        }
        Ok(())
    }

    fn take_input(&mut self, input: Object) -> Result<()> {
        let writes = self.graph.writes(input).map_err(|why| Code::InvalidInput.error(why))?;
        self.job.records.clear();
        let checkpoint = self.merge(vec![Finished { node: START.into(), writes, routed: None }])?;
        self.job.journal.record(Entry { checkpoint: Some(checkpoint), ..Entry::default() });
        Ok(())
    }

    fn keep(&mut self, partials: Vec<Partial>) -> Result<Outcome> {
        let Some(mark) = self.head.mark.clone() else { return Ok(Outcome::Completed) };
        let messages_key = self.graph.keys.iter().find(|(_, reducer)| **reducer == Reducer::Messages);
        let mut finished = Vec::new();
        for Partial { origin, message_id, text } in partials {
            let index = mark.next.iter().position(|next| next.task == origin.task);
            let (Some(index), Some(placed)) = (index, self.graph.nodes.get(&origin.node)) else { continue };
            let message = json!({"type": "ai", "id": message_id, "content": text, "response_metadata": {"finish_reason": "cancelled"}});
            let update = placed.node.keep_partial(&self.scope(&mark, index), &message);
            let update = update
                .unwrap_or_else(|| messages_key.iter().map(|(key, _)| (key.to_string(), message.clone())).collect());
            let writes = self.graph.writes(update).map_err(|why| Code::InvalidUpdate.error(why))?;
            finished.push(Finished { node: origin.node, writes, routed: None });
        }
        self.frontier.items.clear();
        let checkpoint = self.write_only(&mut finished, Vec::new())?;
        self.job.journal.record(Entry { checkpoint: Some(checkpoint), ..Entry::default() });
        Ok(Outcome::Completed)
    }

    fn changes(&self, finished: &mut [Finished]) -> Result<Vec<Change>> {
        Resolver::new(self.graph, &self.head.state).changes(finished)
    }

    /// Applies writes without following their edges: the tasks after them are `next`.
    fn write_only(&mut self, finished: &mut [Finished], next: Vec<NextTask>) -> Result<Checkpoint> {
        let (changes, opaque) = (self.changes(finished)?, json::to_string(&self.frontier).into_bytes());
        let mark = Mark { id: Uuid::now_v7(), run: self.job.run_id, depth: self.head.next_depth(), next, opaque };
        self.head.advance(changes, self.job.limits.state_bytes, |_| mark)
    }

    fn scope(&self, mark: &Mark, index: usize) -> Scope {
        Scope { state: self.head.state.clone(), item: self.frontier.item(index, mark.next.len()) }
    }

    /// Runs the tasks after `mark` that have not run yet. If none is left waiting for an answer,
    /// moves the head; otherwise returns their questions.
    async fn superstep(&mut self, mark: &Mark, mut answers: Object, mut early: Vec<Value>) -> Result<Vec<Interrupt>> {
        let (graph, journal, alone) = (self.graph, self.job.journal.clone(), mark.next.len() == 1);
        let mut rests = self.earlier_rests(mark)?;
        let mut due = Vec::with_capacity(rests.len());
        for (index, (NextTask { task, node }, rest)) in mark.next.iter().zip(&mut rests).enumerate() {
            let answers = match rest {
                None if alone => mem::take(&mut early),
                None => Vec::new(),
                Some(Rest::Paused { answers: earlier, interrupt }) if answers.contains_key(&interrupt.id) => {
                    earlier.drain(..).chain(answers.remove(&interrupt.id)).collect()
                }
                Some(_) => continue,
            };
            *rest = None;
            let origin = Origin { node: node.clone(), task: task.clone(), ns: Vec::new() };
            due.push((
                index,
                Context {
                    scope: self.scope(mark, index),
                    origin,
                    checkpoint: mark.id,
                    answers,
                    traceparent: self.job.traceparent.clone(),
                    journal: journal.clone(),
                },
            ));
        }

        let mut unfinished = rests.iter().filter(|rest| !matches!(rest, Some(Rest::Done { .. }))).count();
        let (mut last_step, mut last_task) = (None, mark.next[0].task.clone());
        let run_task = |(index, context)| async move { (index, graph.run_task(&context).await) };
        let (due, parallel) = (stream::iter(due), self.job.limits.parallel_tasks);
        // Most supersteps have one task, which needs none of the bookkeeping of a set.
        let mut running = pin!(match alone {
            true => due.then(run_task).left_stream(),
            false => due.map(run_task).buffer_unordered(parallel).right_stream(),
        });
        let (mut preview, mut resolver) = (Preview::new(&self.head.state), Resolver::new(graph, &self.head.state));
        let mut held = Held::default();
        while let Some((index, rest)) = running.next().await {
            let (mut rest, NextTask { task, node }) = (rest?, &mark.next[index]);
            let mut event = None;
            if let Rest::Done { writes, routed } = &mut rest {
                if !alone {
                    if graph.has_router(node) {
                        let own = Finished { node: node.clone(), writes: writes.clone(), routed: None };
                        *routed = preview.with(resolver.changes(&mut [own])?, |state| {
                            graph.route(node, &Scope { state: state.clone(), item: None })
                        })?;
                    }
                    held.add(writes, routed, self.job.limits)?;
                }
                event = Some(self.step(&mark.next[index], writes));
                unfinished -= 1;
            }
            if unfinished == 0 {
                // The last step is stored with the checkpoint that holds its writes.
                (last_step, last_task) = (event, task.clone());
            } else {
                let record =
                    TaskRecord { checkpoint: mark.id, task: task.clone(), opaque: json::to_string(&rest).into_bytes() };
                journal.record(Entry { event, task: Some(record), checkpoint: None });
            }
            rests[index] = Some(rest);
        }
        // It shares the state, which merging would then have to copy.
        drop(preview);

        let (mut finished, mut interrupts) = (Vec::with_capacity(rests.len()), Vec::new());
        for (next, rest) in mark.next.iter().zip(rests.into_iter().flatten()) {
            match rest {
                Rest::Done { writes, routed } => {
                    finished.push(Finished { node: next.node.clone(), writes, routed: (!alone).then_some(routed) })
                }
                Rest::Paused { interrupt, .. } => interrupts.push(interrupt),
                Rest::Refused(failure) => return Err(failure),
            }
        }
        if interrupts.is_empty() {
            self.frontier.taken += 1;
            match self.merge(finished) {
                Ok(checkpoint) => journal.record(Entry { event: last_step, task: None, checkpoint: Some(checkpoint) }),
                Err(failure) => {
                    // The step is shown though its writes never reach the state. Its record makes
                    // a run that crashes before its end fail again without running the node.
                    let opaque = json::to_string(&Rest::Refused(failure.clone())).into_bytes();
                    let record = TaskRecord { checkpoint: mark.id, task: last_task, opaque };
                    journal.record(Entry { event: last_step, task: Some(record), checkpoint: None });
                    return Err(failure);
                }
            }
        } else {
            // Nobody is asked for an answer if the writes so far already cannot be merged.
            self.changes(&mut finished)?;
        }
        Ok(interrupts)
    }

    /// What each task after `mark` came to in an earlier run, or before a crash.
    fn earlier_rests(&mut self, mark: &Mark) -> Result<Vec<Option<Rest>>> {
        let records: HashMap<_, _> = self.job.records.drain(..).map(|record| (record.task, record.opaque)).collect();
        let rest_of = |next: &NextTask| {
            if !self.graph.nodes.contains_key(&next.node) {
                return Err(node_gone(&next.node));
            }
            let rest = records.get(&next.task).map(|opaque| serde_json::from_slice(opaque));
            rest.transpose().map_err(|_| foreign_thread())
        };
        let mut rests = Vec::with_capacity(mark.next.len());
        mark.next.iter().try_for_each(|next| rest_of(next).map(|rest| rests.push(rest))).map(|()| rests)
    }

    fn step(&self, task: &NextTask, writes: &[Write]) -> Body {
        let shown = writes.iter().filter(|write| self.graph.info.output.iter().any(|key| **key == *write.key));
        Body::Step(Step {
            origin: Origin { node: task.node.clone(), task: task.task.clone(), ns: Vec::new() },
            superstep: self.frontier.taken + 1,
            update: shown.map(|write| (write.key.to_string(), write.value.clone())).collect(),
        })
    }

    /// Applies a superstep's writes and chooses the tasks after it.
    fn merge(&mut self, mut finished: Vec<Finished>) -> Result<Checkpoint> {
        let changes = self.changes(&mut finished)?;
        let (graph, frontier, limits) = (self.graph, &mut self.frontier, self.job.limits);
        let (run, depth) = (self.job.run_id, self.head.next_depth());
        let controls = self.job.controls.as_deref();
        self.head.advance(changes, limits.state_bytes, |state| {
            let routed = finished.iter_mut().map(|task| {
                let scope = Scope { state: state.clone(), item: None };
                let routed = task.routed.take().map_or_else(|| graph.route(&task.node, &scope), Ok)?;
                Ok((&task.node, routed))
            });
            let next = routed
                .collect::<Result<Vec<_>>>()
                .and_then(|routed| frontier.follow(graph, routed, depth, limits.each_items));
            let next = next.unwrap_or_else(|failure| {
                frontier.items.clear();
                frontier.failure = Some(failure);
                Vec::new()
            });
            frontier.halt = controls.is_some_and(|controls| {
                let lists = |nodes: &[String], node: &str| nodes.iter().any(|listed| listed == node);
                next.iter().any(|task| lists(&controls.pause_before, &task.node))
                    || finished.iter().any(|task| lists(&controls.pause_after, &task.node))
            });
            Mark { id: Uuid::now_v7(), run, depth, next, opaque: json::to_string(frontier).into_bytes() }
        })
    }
}
