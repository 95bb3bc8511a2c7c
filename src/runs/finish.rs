//! `end`, the one event that is rendered when it is read.

use std::sync::{Arc, OnceLock};

use serde::Serialize;
use uuid::Uuid;

use crate::{
    event::{Error, Event, Interrupt, Kind, Status, json},
    graph::State,
    store::Ending,
};

/// A state up to this size is rendered at once, by the thread that built it and can free it cheaply.
const SMALL_STATE: usize = 16 << 10;

/// A run's ending, with the state at its checkpoint.
pub struct Finish {
    pub ending: Ending,
    run_id: Uuid,
    /// `None` if it has been rendered.
    state: Option<Arc<State>>,
    /// `end` without and with the state, shared by all readers. Then the same with the error for browsers.
    rendered: [[OnceLock<Event>; 2]; 2],
}

/// An `Envelope` that holds an `End`, but borrows the state.
#[derive(Serialize)]
struct Borrowed<'a, Output> {
    run_id: Uuid,
    seq: u64,
    at: i64,
    r#type: Kind,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<Output>,
    answer: &'a Option<String>,
    interrupts: &'a [Interrupt],
    error: Option<&'a Error>,
}

impl Finish {
    pub fn new(run_id: Uuid, ending: Ending, state: Arc<State>) -> Arc<Self> {
        let is_small = state.size() <= SMALL_STATE;
        let mut finish = Self { ending, run_id, state: Some(state), rendered: Default::default() };
        if is_small {
            finish.event(true, false);
            finish.event(true, true);
            finish.state = None;
        }
        Arc::new(finish)
    }

    pub fn event(&self, with_output: bool, for_browser: bool) -> &Event {
        let instead = self.ending.browser_error.as_deref().filter(|_| for_browser);
        self.rendered[usize::from(instead.is_some())][usize::from(with_output)].get_or_init(|| {
            let Ending { seq, at, status, ref keys, ref answer, ref interrupts, ref error, .. } = self.ending;
            let error = instead.or(error.as_ref());
            let (run_id, state) = (self.run_id, self.state.as_ref().filter(|_| with_output));
            let size = state.map_or(0, |state| state.size()) + answer.as_ref().map_or(0, String::len) + 256;
            let output = state.map(|state| state.view(Some(keys)));
            let end = Borrowed { run_id, seq, at, r#type: Kind::End, status, output, answer, interrupts, error };
            Event { seq, kind: Kind::End, json: json::to_string_of_about(size, &end).into() }
        })
    }
}
