//! Events as they are stored.

use bytestring::ByteString;

use crate::event::Event;

/// The events of one commit. Cloning shares the text.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub first_seq: u64,
    pub last_seq: u64,
    /// One event to a line, each line ended.
    pub lines: ByteString,
}

impl Chunk {
    /// Its events whose `seq` is greater than `after`.
    pub fn events_after(&self, after: u64) -> impl Iterator<Item = Event> {
        let numbered = (self.first_seq..).zip(self.lines.split_terminator('\n'));
        numbered.filter(move |(seq, _)| *seq > after).map(|(seq, line)| Event::new(seq, self.lines.slice_ref(line)))
    }
}
