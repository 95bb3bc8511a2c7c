//! How much of something each holder has, so that none takes all of it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

#[derive(Default)]
pub struct Shares(Mutex<HashMap<Arc<str>, usize>>);

/// A part of what one holder has, until it is dropped.
pub struct Share {
    shares: Arc<Shares>,
    holder: Arc<str>,
    amount: usize,
}

impl Shares {
    /// An empty share.
    pub fn open(self: &Arc<Self>, holder: Arc<str>) -> Share {
        Share { shares: self.clone(), holder, amount: 0 }
    }
}

impl Share {
    /// Takes `more`, unless the holder would then have over `limit`.
    pub fn grow(&mut self, more: usize, limit: usize) -> Option<()> {
        let mut shares = self.shares.0.lock();
        let total = shares.get(&self.holder).map_or(more, |held| held + more);
        (total <= limit).then(|| {
            shares.insert(self.holder.clone(), total);
            self.amount += more;
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut shares = self.shares.0.lock();
        match shares.get_mut(&self.holder) {
            Some(held) if *held > self.amount => *held -= self.amount,
            _ => drop(shares.remove(&self.holder)),
        }
    }
}
