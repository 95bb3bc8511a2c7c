//! What a start may ask for beyond a [`RunRequest`]: commands, edits, forks, rollback and settings.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    IfBusy, RunRequest, Runner,
    live::Live,
    registry::Registry,
    request::{Plan, check_depth, only_question},
    threads::{no_such_checkpoint, thread_not_found},
};
use crate::{
    auth::Caller,
    event::{Code, Error, Interrupt, Object, Result, json, suggest},
    graph::{Agent, Begin, Command, Controls, END, Edit, GraphInfo, START},
    store::{Cancel, DbResult, Lease, Run, Thread, Tx, Waypoint},
};

const MID_RUN: &str = "Going on from the middle of an earlier run";

/// The part of a start that only other protocols than the native one have words for.
#[derive(Debug)]
pub struct Direction {
    pub opening: Opening,
    /// The checkpoint to start from, in place of the thread's head.
    pub from: Option<Uuid>,
    /// Whether the runs in progress on the thread are undone first.
    pub rolls_back: bool,
    /// Whether a thread that does not exist is refused rather than made.
    pub needs_thread: bool,
    pub controls: Controls,
    /// Kept with the run, for the caller to read back.
    pub notes: Object,
}

/// How a directed run begins.
#[derive(Debug)]
pub enum Opening {
    Input(Object),
    /// Its `early_answers` are bound to the thread's question if it has one.
    Command(Command),
    /// With no node, the values are written as the last one that ran.
    Edit(Object, Option<String>),
}

/// What a directed run keeps beside its request, which may be large.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Labels {
    /// Set if the run is an edit.
    pub as_node: Option<String>,
    /// The ids of the interrupts that it answers.
    pub answered: Vec<String>,
    pub notes: Object,
}

/// The part of a direction that is carried out under the thread's lock.
pub(super) struct Terms {
    pub needs_thread: bool,
    pub from: Option<Uuid>,
    /// The refusal, if the caller may start only from where a run began or ended. In between, the state may
    /// hold an approval that the run went on to use up.
    pub mid_run: Option<Error>,
    /// For an answer to a question not yet asked, the thread's last position when that was decided.
    pub unmoved_since: Option<u64>,
    pub labels: String,
    /// The runs held here. A new turn shows that the reader of a deserted one is not coming back.
    pub live: Arc<Registry<Live>>,
}

impl Terms {
    /// Refuses the run, or moves the thread to the checkpoint that it starts from.
    pub fn enforce(&self, tx: &mut Tx, thread: &mut Thread, ahead: &[(Run, Lease)]) -> DbResult<Result<()>> {
        let is_busy = !ahead.is_empty();
        if self.unmoved_since.is_some_and(|position| is_busy || position != thread.last_position) {
            return Ok(Err(Code::ThreadBusy.error("Another run has the thread. Read its state before you answer.")));
        }
        let Some(from) = self.from else {
            let is_deserted = |run: &&Run| self.live.get(run.id).is_some_and(|live| live.signals.is_deserted());
            let mut deserted = ahead.iter().map(|(run, _)| run).filter(is_deserted);
            return deserted.try_for_each(|run| tx.request_cancel(run, Cancel::Plain)).map(Ok);
        };
        if is_busy {
            return Ok(Err(Code::ThreadBusy.error(
                "A run is in progress on the thread. Wait for it or cancel it, then start from a checkpoint.",
            )));
        }
        let head = Some(from).filter(|from| *from != thread.key);
        if let Some(id) = head {
            let Some(point) = tx.waypoint(thread.key, id)? else { return Ok(Err(no_such_checkpoint())) };
            if let Some(refusal) = &self.mid_run
                && is_mid_run(tx, thread, &point)?
            {
                return Ok(Err(refusal.clone()));
            }
        }
        if head != thread.head {
            tx.move_head(thread, head)?;
        }
        Ok(Ok(()))
    }
}

/// Whether going to `point` would go back into the middle of a run.
fn is_mid_run(tx: &mut Tx, thread: &Thread, point: &Waypoint) -> DbResult<bool> {
    Ok(Some(point.id) != thread.head && !point.is_opening() && tx.run_went_on_from(thread.key, point)?)
}

/// Where a run would start from.
struct Ground {
    thread: Thread,
    /// `None` before the thread's first checkpoint.
    point: Option<Waypoint>,
    is_mid_run: bool,
    last_nodes: Vec<Arc<str>>,
}

impl Ground {
    fn read(tx: &mut Tx, thread: Thread, from: Option<Uuid>) -> DbResult<Result<Self>> {
        let id = from.or(thread.head).filter(|id| *id != thread.key);
        let point = id.map(|id| tx.waypoint(thread.key, id)).transpose()?.flatten();
        if id.is_some() && point.is_none() {
            return Ok(Err(no_such_checkpoint()));
        }
        let labels: Labels =
            point.as_ref().map(|point| tx.labels(point.run)).transpose()?.flatten().unwrap_or_default();
        let parent = point.as_ref().filter(|point| !point.is_opening()).and_then(|point| point.parent);
        let mut last_nodes = match parent.map(|parent| tx.waypoint(thread.key, parent)).transpose()?.flatten() {
            Some(parent) => parent.next.into_iter().map(|task| task.node).collect(),
            None => vec![labels.as_node.as_deref().unwrap_or(START).into()],
        };
        last_nodes.dedup();
        let is_mid_run = point.as_ref().map_or(Ok(false), |point| is_mid_run(tx, &thread, point))?;
        Ok(Ok(Self { thread, point, is_mid_run, last_nodes }))
    }

    fn is_head(&self) -> bool {
        self.point.as_ref().map(|point| point.id) == self.thread.head
    }

    /// Whether going on from here does no more than sending its input again would.
    fn is_input(&self) -> bool {
        self.point.as_ref().is_none_or(Waypoint::is_opening)
    }
}

fn check_node(graph: &GraphInfo, field: &str, name: &str) -> Result<()> {
    let nodes = || graph.nodes.iter().map(|node| node.name.as_str());
    if nodes().any(|node| node == name) {
        return Ok(());
    }
    Err(Code::InvalidRequest.error(format!("`{field}` names a node that the graph lacks. {}", suggest(name, nodes()))))
}

/// Unlike an input, a write that the graph's `input` list forbids is refused: the caller counts on it.
fn accept_write(graph: &dyn Agent, values: Object) -> Result<Object> {
    let settable = &graph.info().input;
    if let Some(key) = values.keys().find(|key| !settable.contains_key(*key)) {
        let hint = suggest(key, settable.keys().map(String::as_str));
        return Err(Code::InvalidInput.error(format!("The update has a key that is not an input of the graph. {hint}")));
    }
    graph.accept(values)
}

fn check_controls(caller: &Caller, graph: &GraphInfo, controls: &Controls) -> Result<()> {
    caller.require_key("Passing configuration or breakpoints")?;
    controls.pause_before.iter().try_for_each(|node| check_node(graph, "interrupt_before", node))?;
    controls.pause_after.iter().try_for_each(|node| check_node(graph, "interrupt_after", node))?;
    check_depth(controls.configurable.values().chain(&controls.context))
}

/// An answer is bound to its question now, so that it cannot fall to a later one.
fn bind_answers(command: &mut Command, ground: &Ground) -> Result<()> {
    command.answers.iter().try_for_each(|(id, answer)| Interrupt::check_answer(id, answer))?;
    let open = if ground.is_head() { &ground.thread.interrupts[..] } else { &[] };
    if !ground.is_head() && command.answers.len() == 1 {
        command.early_answers = std::mem::take(&mut command.answers).into_values().collect();
    }
    match open {
        _ if command.early_answers.is_empty() => {}
        // After a fork, an edit or a breakpoint, the task has yet to ask.
        [] if !ground.is_head() => {}
        [only] if only.is_breakpoint() => {}
        _ => {
            let question = only_question(open)?;
            command.answers.extend(command.early_answers.pop().map(|answer| (question.id.clone(), answer)));
        }
    }
    Ok(())
}

fn begin_command(caller: &Caller, graph: &dyn Agent, mut command: Command, ground: Option<&Ground>) -> Result<Begin> {
    let inputs = command.goto.iter().flat_map(|jump| &jump.input);
    check_depth(command.answers.values().chain(&command.early_answers).chain(inputs))?;
    let steers = !command.update.is_empty() || !command.goto.is_empty();
    if steers {
        caller.require_key("Editing the state or jumping to a node")?;
        command.goto.retain(|jump| jump.node != END);
        command.goto.iter().try_for_each(|jump| check_node(graph.info(), "goto", &jump.node))?;
        command.update = accept_write(graph, command.update)?;
    }
    match ground {
        Some(ground) if ground.point.is_some() => {
            if !ground.is_head() && !ground.is_input() {
                caller.require_key(MID_RUN)?;
            }
            bind_answers(&mut command, ground)?;
        }
        _ if steers && command.answers.is_empty() && command.early_answers.is_empty() => {}
        _ => return Err(Code::InvalidRequest.error("There is no checkpoint to go on from. Send an `input`.")),
    }
    Ok(if steers || command.answers.is_empty() {
        Begin::Command(command.into())
    } else {
        Begin::Answers(command.answers)
    })
}

fn begin_edit(graph: &dyn Agent, values: Object, as_node: Option<String>, ground: Option<&Ground>) -> Result<Edit> {
    let as_node = match (as_node, ground.map(|ground| &ground.last_nodes[..])) {
        (Some(node), _) => node,
        (None, Some([only])) => only.to_string(),
        (None, None | Some([])) => START.into(),
        (None, Some(_)) => return Err(Code::InvalidRequest.error("Several nodes ran last. Name one as `as_node`.")),
    };
    if as_node != START && as_node != END {
        check_node(graph.info(), "as_node", &as_node)?;
    }
    Ok(Edit { values: accept_write(graph, values)?, as_node })
}

impl Runner {
    /// Checks a direction against the caller, the graph and the thread, and clears the way for its run.
    pub(super) async fn direct(
        &self,
        caller: &Caller,
        graph: &dyn Agent,
        request: &mut RunRequest,
        direction: Direction,
    ) -> Result<(Plan, Terms)> {
        let Direction { opening, from, rolls_back, needs_thread, controls, notes } = direction;
        let controls = (controls != Controls::default()).then(|| Arc::new(controls));
        controls.iter().try_for_each(|controls| check_controls(caller, graph.info(), controls))?;
        check_depth(notes.values())?;
        let clears = rolls_back || (from.is_some() && request.if_busy == Some(IfBusy::Cancel));
        let mut ground = None;
        if let Some(name) = request.thread_id.clone()
            && (clears || from.is_some() || !matches!(opening, Opening::Input(_)))
        {
            let owner = caller.owner.clone();
            let reading = self
                .store
                .read(move |tx| tx.thread(&owner, &name)?.map(|thread| Ground::read(tx, thread, from)).transpose());
            ground = reading.await?.transpose()?;
        }
        if ground.is_none() && (from.is_some() || (needs_thread && !matches!(opening, Opening::Input(_)))) {
            return Err(thread_not_found());
        }
        let mut labels = Labels { notes, ..Labels::default() };
        let mut begin = match opening {
            Opening::Input(input) => Begin::Input(graph.accept(input)?),
            Opening::Command(command) => begin_command(caller, graph, command, ground.as_ref())?,
            Opening::Edit(values, as_node) => {
                caller.require_key("Editing the state")?;
                let edit = begin_edit(graph, values, as_node, ground.as_ref())?;
                labels.as_node = Some(edit.as_node.clone());
                Begin::Edit(edit.into())
            }
        };
        let vet_again = self.vet(caller, graph.info(), (request.thread_id.as_deref(), from), &mut begin).await?;
        labels.answered = begin.answered();
        let answers_early = matches!(&begin, Begin::Command(command) if !command.early_answers.is_empty());
        let unmoved_since = ground.as_ref().filter(|_| answers_early).map(|ground| ground.thread.last_position);
        let mid_run = from.and_then(|_| caller.require_key(MID_RUN).err());
        if let Some(refusal) = mid_run.clone().filter(|_| ground.as_ref().is_some_and(|ground| ground.is_mid_run)) {
            return Err(refusal);
        }
        // Last, so that a request which is refused stops nothing.
        if let Some(Ground { thread, .. }) = ground.filter(|_| clears)
            && thread.graph.as_ref().is_none_or(|name| *name == graph.info().name)
        {
            let stopped = self.stop_runs(&thread).await?;
            if rolls_back {
                self.undo(stopped).await?;
            }
        }
        let (labels, live) = (json::to_string(&labels), self.live.clone());
        let terms = Terms { needs_thread, from, mid_run, unmoved_since, labels, live };
        // LangGraph's own default is in the thousands, and its users' graphs count on that.
        Ok((Plan { controls, vet_again, ..request.plan(begin, graph, u32::MAX, &self.limits) }, terms))
    }
}
