//! One suite of promises, run on each store.

#[allow(dead_code, reason = "the API tests use the rest")]
#[path = "../../tests/api/support/postgres.rs"]
mod postgres;

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::*;
use crate::{
    event::Status,
    graph::{Change, Head, Mark, NextTask, TaskRecord},
};

macro_rules! on_both_stores {
    ($($name:ident,)*) => {$(
        mod $name {
            #[tokio::test]
            async fn sqlite() {
                let folder = tempfile::tempdir().unwrap();
                let url = format!("sqlite:{}", folder.path().join("store.db").display());
                super::$name(&super::Store::open(&url).await.unwrap()).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                let database = super::postgres::Database::new();
                super::$name(&super::Store::open(&database.url).await.unwrap()).await;
            }
        }
    )*};
}

on_both_stores! {
    a_log_is_read_in_bounded_pages_from_any_cursor,
    an_append_needs_the_epoch_and_the_seq_and_may_be_repeated,
    a_refused_append_or_a_faulty_write_fails_alone,
    runs_of_a_thread_queue_in_order_and_end_once,
    checkpoints_form_a_tree_and_keep_opaque_bytes,
    names_are_compared_exactly_and_within_their_owner,
    expired_runs_come_oldest_first_and_take_a_temporary_thread_with_them,
}

const OWNER: &str = "key:owner";

/// A source of one append.
struct Once {
    run: Run,
    epoch: u64,
    append: Mutex<Append>,
    reply: Mutex<Option<oneshot::Sender<bool>>>,
}

impl Source for Once {
    fn run(&self) -> &Run {
        &self.run
    }

    fn epoch(&self) -> u64 {
        self.epoch
    }

    fn take(&self) -> Append {
        std::mem::take(&mut self.append.lock())
    }

    fn settle(self: Arc<Self>, _: Append, stored: bool) {
        self.reply.lock().take().unwrap().send(stored).unwrap();
    }
}

/// Whether it was stored.
async fn append(store: &Store, run: &Run, epoch: u64, append: Append) -> bool {
    let (reply, stored) = oneshot::channel();
    store.append(Arc::new(Once { run: run.clone(), epoch, append: append.into(), reply: Some(reply).into() }), true);
    stored.await.unwrap()
}

fn event(seq: u64, text: &str) -> Append {
    let events = Some(Chunk { first_seq: seq, last_seq: seq, lines: format!("{text}\n").into() });
    Append { after: seq - 1, events, ..Append::default() }
}

fn end(seq: u64, kept_from: Option<i64>) -> Append {
    let record = json!({"seq": seq, "at": 0, "status": "completed", "keys": [], "interrupts": []});
    let ending = Some(Closing { ending: serde_json::from_value(record).unwrap(), kept_from });
    Append { after: seq - 1, ending, ..Append::default() }
}

async fn start(store: &Store, name: &str) -> Run {
    let (name, lease) = (name.to_owned(), Lease { instance: Some(store.instance), seq: 1, ..Lease::default() });
    let starting = store.write(vec![Topic::thread(OWNER, &name)], move |tx| {
        let new = || Thread::new(OWNER.into(), name.clone(), name.starts_with("tmp-"));
        let mut thread = tx.thread(OWNER, &name)?.unwrap_or_else(new);
        thread.last_position += 1;
        let run = Run::new(Uuid::now_v7(), &thread, "graph");
        tx.save_thread(&thread)?;
        tx.insert_run(&run, "{}", None, &lease, &event(1, "start").events.unwrap()).map(|()| run)
    });
    starting.await.unwrap()
}

async fn page(store: &Store, run: &Run, after: u64) -> Vec<String> {
    let id = run.id;
    let chunks = store.read(move |tx| tx.chunks_after(id, after)).await.unwrap();
    chunks.iter().map(|chunk| chunk.lines.trim_end().to_owned()).collect()
}

async fn status(store: &Store, run: &Run) -> Option<Status> {
    let id = run.id;
    store.read(move |tx| tx.run(id)).await.unwrap().map(|(_, progress)| progress.status())
}

async fn a_log_is_read_in_bounded_pages_from_any_cursor(store: &Store) {
    let run = start(store, "t").await;
    let texts = ["全 👩‍👩‍👧 ?1 $1 '\\u0000'".to_owned(), "あ".repeat(100_000), "b".repeat(2 << 20), "c".into()];
    for (seq, text) in (2..).zip(&texts) {
        assert!(append(store, &run, 0, event(seq, text)).await);
    }
    for (after, expected) in [(1, 0..2), (2, 1..2), (3, 2..3), (4, 3..4), (5, 0..0), (u64::MAX, 0..0)] {
        assert!(page(store, &run, after).await == texts[expected], "after {after}");
    }
}

async fn an_append_needs_the_epoch_and_the_seq_and_may_be_repeated(store: &Store) {
    let run = start(store, "t").await;
    assert!(append(store, &run, 0, event(2, "old")).await);
    assert!(append(store, &run, 0, event(2, "old")).await);
    assert!(!append(store, &run, 0, event(4, "gap")).await);
    let (taken, lease) = (run.clone(), Lease { instance: Some(Uuid::now_v7()), epoch: 1, ..Lease::default() });
    store.write(vec![run.topic], move |tx| tx.take_over(&taken, &lease)).await.unwrap();
    assert!(!append(store, &run, 0, event(3, "stale")).await);
    assert!(!append(store, &run, 0, end(3, Some(0))).await);
    assert!(append(store, &run, 1, event(3, "new")).await);
    assert_eq!(page(store, &run, 0).await, ["start", "old", "new"]);
}

async fn a_refused_append_or_a_faulty_write_fails_alone(store: &Store) {
    // More than one group, and more topics than one notice holds.
    let names: Vec<_> = (0..1200).map(|at| at.to_string()).collect();
    let runs = join_all(names.iter().map(|name| start(store, name))).await;
    let twin = runs[0].clone();
    let faulty = store.write(runs.iter().map(|run| run.topic).collect(), move |tx| {
        tx.save_thread(&Thread::new(OWNER.into(), "half".into(), false))?;
        tx.insert_run(&twin, "{}", None, &Lease::default(), &event(1, "private").events.unwrap())
    });
    let stored = join_all((0..).zip(&runs).map(|(at, run)| append(store, run, at % 2, event(2, "next")))).await;
    assert_eq!(stored, [true, false].repeat(600));
    assert!(matches!(faulty.await, Err(DbError::Fault(why)) if !why.contains(&runs[0].id.to_string())));
    assert!(store.read(|tx| tx.thread(OWNER, "half")).await.unwrap().is_none());
    assert_eq!((page(store, &runs[1198], 1).await.len(), page(store, &runs[1199], 1).await.len()), (1, 0));
    store.write(runs.iter().map(|run| run.topic).collect(), |_| Ok(())).await.unwrap();
}

async fn runs_of_a_thread_queue_in_order_and_end_once(store: &Store) {
    let (first, second) = (start(store, "t").await, start(store, "t").await);
    let statuses = async || [status(store, &first).await.unwrap(), status(store, &second).await.unwrap()];
    assert_eq!(statuses().await, [Status::Running, Status::Queued]);
    assert!(append(store, &first, 0, end(2, Some(0))).await);
    assert!(!append(store, &first, 0, end(2, Some(0))).await && !append(store, &first, 0, event(2, "late")).await);
    assert_eq!(statuses().await, [Status::Completed, Status::Running]);

    let cancelling = store.write(vec![second.topic], move |tx| {
        [Cancel::KeepPartial, Cancel::Plain].into_iter().try_for_each(|cancel| tx.request_cancel(&second, cancel))?;
        tx.hand_back(&second, 0)?;
        tx.leases_to_supervise(Uuid::nil())
    });
    let leases: Vec<_> = cancelling.await.unwrap().iter().map(|(_, lease)| (lease.instance, lease.cancel)).collect();
    assert_eq!(leases, [(None, Some(Cancel::KeepPartial))]);
}

async fn checkpoints_form_a_tree_and_keep_opaque_bytes(store: &Store) {
    let (run, opaque) = (start(store, "t").await, Vec::from_iter(0..=255));
    let (mut heads, mut pending) = (vec![Head::default()], Append::default());
    // Values this large bring snapshots. Every fifth checkpoint forks from an earlier one, and four share an append.
    for at in 0..40 {
        let mut head = heads[if at % 5 == 4 { at - 2 } else { at }].clone();
        let changes = vec![Change::Set(format!("key{}", at % 3).into(), json!(format!("{at}\0é").repeat(2000)))];
        let (id, depth) = (Uuid::now_v7(), head.next_depth());
        let next = vec![NextTask { task: format!("{at}").into(), node: "次".into() }; at % 3];
        let mark = |_: &_| Mark { id, run: run.id, depth, next, opaque: opaque[at..].to_vec() };
        pending.checkpoints.push(head.advance(changes, usize::MAX, mark).unwrap(), 1, 0);
        let record = |opaque| TaskRecord { checkpoint: id, task: "task".into(), opaque };
        pending.tasks.extend([vec![], opaque.clone()].map(record));
        if at % 4 == 3 {
            assert!(append(store, &run, 0, Append { after: 1, ..std::mem::take(&mut pending) }).await);
        }
        heads.push(head);
    }
    for head in &heads[1..] {
        let (thread, id) = (run.thread, head.id().unwrap());
        let reading = store.read(move |tx| Ok((tx.head(thread, Some(id))?, tx.task_records(thread, id)?)));
        let (stored, records) = reading.await.unwrap();
        assert!(json!(stored.state.view(None)) == json!(head.state.view(None)));
        let (found, made) = (stored.mark.unwrap(), head.mark.as_ref().unwrap());
        assert_eq!((found.depth, &found.next, &found.opaque), (made.depth, &made.next, &made.opaque));
        assert_eq!((records.len(), &records[0].opaque), (1, &opaque));
    }
    // 5 forks from 2, so it follows neither 3 nor 4.
    for (from, to, follows) in [(1, 3, true), (2, 6, true), (3, 6, false), (4, 5, false), (3, 2, false)] {
        let (thread, mark, id) = (run.thread, heads[from].mark.clone().unwrap(), heads[to].id().unwrap());
        let branch = store.read(move |tx| tx.branch_after(thread, &mark, id)).await.unwrap();
        let state =
            branch.map(|(changes, mark)| json!(heads[from].clone().follow(changes, mark).unwrap().state.view(None)));
        assert!(state == follows.then(|| json!(heads[to].state.view(None))), "from {from} to {to}");
    }
    assert_eq!(store.read(|tx| tx.thread(OWNER, "t")).await.unwrap().unwrap().head, heads[40].id());
}

async fn names_are_compared_exactly_and_within_their_owner(store: &Store) {
    let names = ["a", "A", "a ", "%", "1", "01", "é", "e\u{301}", "'; --"];
    for name in names {
        assert_eq!(start(store, name).await.position, 1);
    }
    for name in names {
        let (own, other) = store.read(move |tx| Ok((tx.thread(OWNER, name)?, tx.thread("", name)?))).await.unwrap();
        assert_eq!((own.unwrap().name.as_str(), other.is_none()), (name, true));
    }
}

async fn expired_runs_come_oldest_first_and_take_a_temporary_thread_with_them(store: &Store) {
    let mut runs = Vec::new();
    for (name, kept_from) in [("named", Some(20)), ("tmp-1", Some(10)), ("tmp-2", Some(30)), ("paused", None)] {
        runs.push(start(store, name).await);
        assert!(append(store, runs.last().unwrap(), 0, end(2, kept_from)).await);
    }
    for (oldest, thread_stays) in [(&runs[1], false), (&runs[0], true)] {
        let erasing = store.write(vec![oldest.topic], |tx| {
            let run = tx.expired_runs(30, 1)?.remove(0);
            tx.erase_run(&run)?;
            Ok((run.id, tx.thread(OWNER, &run.thread_id)?.is_some()))
        });
        assert_eq!(erasing.await.unwrap(), (oldest.id, thread_stays));
        assert_eq!((status(store, oldest).await, page(store, oldest, 0).await.len()), (None, 0));
    }
    assert!(store.read(|tx| tx.expired_runs(30, 10)).await.unwrap().is_empty());
}
