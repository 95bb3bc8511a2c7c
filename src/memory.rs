//! Giving freed memory back to the system.
//!
//! The allocator does that only while a thread goes on allocating, so a server that falls idle would stay at its peak.

use std::time::Duration;

use tokio::runtime::Handle;

/// Long enough that a busy server loses nothing by taking the memory again.
pub const PAUSE: Duration = Duration::from_secs(10);

/// Gives back what this thread holds, and what no thread holds.
pub fn release() {
    mimalloc::collect(true);
}

/// Releases now and then, on each thread of the runtime that this is polled on.
pub async fn keep_releasing() {
    let threads = Handle::current().metrics().num_workers();
    loop {
        tokio::time::sleep(PAUSE).await;
        for _ in 0..threads {
            tokio::spawn(async move {
                release();
                if threads > 1 {
                    // Tokio cannot send a task to one thread. Holding this one leaves the other tasks to the others.
                    std::thread::sleep(Duration::from_millis(1));
                }
            });
        }
    }
}
