//! Starting a run: checking the request, and claiming the thread and the idempotency key in one commit.

use std::{collections::HashSet, sync::Arc};

use uuid::Uuid;

use super::{
    Direction, IfBusy, OnDisconnect, Opening, Reader, RunRequest, Runner,
    direction::Terms,
    drive::{Driver, Outset},
    live::{chunk, write_line},
    request::{Plan, only_question},
    threads::thread_not_found,
};
use crate::{
    auth::{Caller, Grant},
    event::{Body, Code, Envelope, Error, Interrupt, Object, Result, Start, json, now_ms},
    graph::{Agent, Begin},
    store::{Cancel, Chunk, DbResult, Idempotency, Lease, Run, Thread, Topic, Tx, created_at},
};

const USUAL_RECURSION_LIMIT: u32 = 30;
const TEMPORARY_PREFIX: &str = "tmp-";

impl Runner {
    /// Starts a run, or joins the one that its idempotency key started. The reader is at its beginning.
    pub async fn start(self: &Arc<Self>, caller: &Caller, mut request: RunRequest) -> Result<Reader> {
        caller.require_user()?;
        request.check(&self.limits)?;
        let graph = self.graph(self.graph_named(caller, &request).await?.as_deref())?.clone();
        let (filter, idempotency) = (request.filter(), request.idempotency(&graph.info().name));
        let launching = async {
            let mut begin = self.begin(caller, &*graph, &mut request).await?;
            let vet_again = self.vet(caller, graph.info(), (request.thread_id.as_deref(), None), &mut begin).await?;
            let plan = Plan { vet_again, ..request.plan(begin, &*graph, USUAL_RECURSION_LIMIT, &self.limits) };
            self.launch(caller, graph, plan, &mut request, idempotency.clone(), None).await
        };
        let refusal = match launching.await {
            Ok(reader) => return Ok(reader),
            Err(refusal) => refusal,
        };
        // Whatever stands in the way of a new run, a repeat still joins its first.
        let Some(Idempotency { key, fingerprint }) = idempotency else { return Err(refusal) };
        let owner = caller.owner.clone();
        match self.store.read(move |tx| tx.run_with_key(&owner, &key)).await? {
            Some((id, first)) if first == fingerprint => Box::pin(self.subscribe(caller, id, 0, filter)).await,
            Some(_) => Err(key_conflict()),
            None => Err(refusal),
        }
    }

    /// Starts a run that begins as `direction` says. The request's input and answers do not count.
    pub(crate) async fn start_directed(
        self: &Arc<Self>,
        caller: &Caller,
        mut request: RunRequest,
        direction: Direction,
    ) -> Result<Reader> {
        caller.require_user()?;
        request.check_frame(&self.limits)?;
        let named = self.graph_named(caller, &request).await?;
        // An edit would bind the thread to whichever graph is served first.
        if let (None, Opening::Edit(..), Some(thread), 2..) =
            (&named, &direction.opening, &request.thread_id, self.graphs.len())
        {
            self.find_thread(caller, thread).await?.ok_or_else(thread_not_found)?;
            return Err(Code::InvalidRequest
                .error("The thread has no graph yet. Make it with a `graph_id`, or run a graph on it."));
        }
        let graph = self.graph(named.as_deref())?.clone();
        let (plan, terms) = self.direct(caller, &*graph, &mut request, direction).await?;
        self.launch(caller, graph, plan, &mut request, None, Some(terms.into())).await
    }

    /// The graph that the request names, or where there is a choice, that of its thread.
    async fn graph_named(&self, caller: &Caller, request: &RunRequest) -> Result<Option<String>> {
        match (&request.graph, &request.thread_id) {
            (None, Some(name)) if self.graphs.len() > 1 => {
                Ok(self.find_thread(caller, name).await?.and_then(|it| it.graph))
            }
            (named, _) => Ok(named.clone()),
        }
    }

    async fn begin(&self, caller: &Caller, graph: &dyn Agent, request: &mut RunRequest) -> Result<Begin> {
        if let Some(input) = request.input.take() {
            return graph.accept(input).map(Begin::Input);
        }
        let answers = match (request.resume.take(), &request.thread_id) {
            (Some(answer), Some(name)) => {
                // The answer is bound to a question now, so that it cannot fall to a later one.
                let open = self.with_thread(caller, name, |_, thread| Ok(thread.interrupts)).await?;
                Object::from_iter([(only_question(&open)?.id.clone(), answer)])
            }
            _ => request.answers.take().unwrap_or_default(),
        };
        answers.iter().try_for_each(|(id, answer)| Interrupt::check_answer(id, answer))?;
        Ok(Begin::Answers(answers))
    }

    async fn launch(
        self: &Arc<Self>,
        caller: &Caller,
        graph: Arc<dyn Agent>,
        plan: Plan,
        request: &mut RunRequest,
        idempotency: Option<Idempotency>,
        terms: Option<Box<Terms>>,
    ) -> Result<Reader> {
        let (id, filter) = (Uuid::now_v7(), request.filter());
        let allowance = if caller.grant == Grant::Key { self.limits.key_runs } else { self.limits.user_runs };
        let slot = self.live.reserve(id, &caller.owner, allowance)?;
        if self.store.is_stuck() {
            return Err(Code::StoreUnavailable.error("The store cannot be written just now. Try again shortly."));
        }
        let sightings = (request.on_disconnect == Some(OnDisconnect::Cancel)).then_some(0);
        let mut admission = Admission {
            id,
            owner: caller.owner.clone(),
            temporary: request.thread_id.is_none(),
            thread_id: request.thread_id.take().unwrap_or_else(|| format!("{TEMPORARY_PREFIX}{id}")),
            graph: graph.info().name.clone(),
            answered: plan.begin.answered(),
            terms,
            if_busy: request.if_busy.unwrap_or_default(),
            plan: json::to_string(&plan),
            idempotency,
            lease: Lease { instance: Some(self.store.instance), seq: 1, sightings, ..Lease::default() },
            earlier: None,
        };
        let admitted = self.store.write(admission.locks(), move |tx| admission.admit(tx));

        // A task of its own, so that a run that is stored gets driven even if its caller has gone.
        let (runner, plan, (reply, reader)) = (self.clone(), Box::new(plan), tokio::sync::oneshot::channel());
        self.runtime.spawn(async move {
            match admitted.await.unwrap_or_else(|error| Err(error.into())) {
                Err(refusal) => drop((slot, reply.send(Err(refusal)))),
                Ok(Admitted { run, lease, start, thread }) => {
                    let live = runner.hold(run, &lease, slot, Some(start));
                    let _ = reply.send(Ok(Reader::at_start(runner.clone(), live.clone(), filter)));
                    Driver { runner, live }.drive(Outset::New { graph, plan: *plan, thread }.into()).await;
                }
            }
        });
        reader.await.unwrap_or_else(|_| Err(Code::ShuttingDown.error("This instance is stopping. Try again.")))
    }
}

fn key_conflict() -> Error {
    Code::IdempotencyConflict
        .error("This idempotency key was used with another graph, thread, input or answer. Use a new key.")
}

/// The part of a start that must be decided under the thread's lock.
struct Admission {
    id: Uuid,
    owner: Arc<str>,
    thread_id: String,
    temporary: bool,
    graph: String,
    /// The ids of the interrupts that it answers.
    answered: Vec<String>,
    terms: Option<Box<Terms>>,
    if_busy: IfBusy,
    plan: String,
    idempotency: Option<Idempotency>,
    lease: Lease,
    /// What an earlier attempt came to, whose commit may have gone through after all.
    earlier: Option<Admitted>,
}

#[derive(Clone)]
struct Admitted {
    run: Arc<Run>,
    lease: Lease,
    start: Chunk,
    thread: Arc<Thread>,
}

impl Admission {
    fn locks(&self) -> Vec<Topic> {
        let key = self.idempotency.as_ref().map(|given| Topic::idempotency_key(&self.owner, &given.key));
        [Topic::thread(&self.owner, &self.thread_id)].into_iter().chain(key).collect()
    }

    fn admit(&mut self, tx: &mut Tx) -> DbResult<Result<Admitted>> {
        if let Some(earlier) = &self.earlier
            && tx.run(self.id)?.is_some()
        {
            return Ok(Ok(earlier.clone()));
        }
        if let Some(given) = &self.idempotency
            && tx.run_with_key(&self.owner, &given.key)?.is_some()
        {
            return Ok(Err(key_conflict()));
        }
        let known = if self.temporary { None } else { tx.thread(&self.owner, &self.thread_id)? };
        let ahead = known.as_ref().map(|thread| tx.active_runs_of(thread.key)).transpose()?.unwrap_or_default();
        if let Err(refusal) = self.check(known.as_ref(), ahead.first().map(|(run, _)| run.id)) {
            return Ok(Err(refusal));
        }
        let mut thread =
            known.unwrap_or_else(|| Thread::new(self.owner.clone(), self.thread_id.clone(), self.temporary));
        if let Some(terms) = &self.terms
            && let Err(refusal) = terms.enforce(tx, &mut thread, &ahead)?
        {
            return Ok(Err(refusal));
        }
        if self.if_busy == IfBusy::Cancel {
            ahead.iter().try_for_each(|(run, _)| tx.request_cancel(run, Cancel::Plain))?;
        }

        (thread.graph, thread.updated_at) = (Some(self.graph.clone()), now_ms());
        thread.last_position += 1;
        let run = Run::new(self.id, &thread, &self.graph);
        let lease = Lease { queued: !ahead.is_empty(), ..self.lease };
        let mut line = Vec::with_capacity(192);
        let body = Body::Start(Start { graph: run.graph.clone(), thread_id: thread.name.clone() });
        write_line(&mut line, Envelope { run_id: run.id, seq: 1, at: created_at(run.id), body });
        let start = chunk(1, 1, line);
        tx.save_thread(&thread)?;
        tx.insert_run(&run, &self.plan, self.idempotency.as_ref(), &lease, &start)?;
        self.terms.iter().try_for_each(|terms| tx.label_run(run.id, &terms.labels))?;
        Ok(Ok(self.earlier.insert(Admitted { run: run.into(), lease, start, thread: thread.into() }).clone()))
    }

    fn check(&self, thread: Option<&Thread>, running: Option<Uuid>) -> Result<()> {
        let Some(thread) = thread else {
            // A temporary thread that has expired must not come back empty.
            let expired = self.thread_id.strip_prefix(TEMPORARY_PREFIX).is_some_and(|id| Uuid::try_parse(id).is_ok());
            let needed = !self.answered.is_empty() || self.terms.as_ref().is_some_and(|terms| terms.needs_thread);
            return if self.temporary || !(needed || expired) { Ok(()) } else { Err(thread_not_found()) };
        };
        if let Some(graph) = thread.graph.as_ref().filter(|graph| **graph != self.graph) {
            return Err(Code::ThreadMismatch
                .error(format!("The thread belongs to the graph `{graph}`. Use another `thread_id` for this one.")));
        }
        match running {
            Some(run) if !self.answered.is_empty() => {
                return Err(
                    Code::ThreadBusy.error(format!("Run {run} is in progress on the thread. Answer once it ends."))
                );
            }
            Some(run) if self.if_busy == IfBusy::Reject => {
                return Err(Code::ThreadBusy.error(format!(
                    "Run {run} is in progress on the thread. Wait for it, or set `if_busy` to `queue` or `cancel`."
                )));
            }
            _ => {}
        }
        let open: HashSet<_> = thread.interrupts.iter().map(|open| &open.id).collect();
        if !self.answered.iter().all(|id| open.contains(id)) {
            return Err(Code::UnknownInterrupt
                .error("An answer's id is not that of an open interrupt. Reading the thread lists the open ones."));
        }
        Ok(())
    }
}
