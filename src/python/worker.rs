//! One worker process, and the jobs that share its socket.

use std::{
    collections::HashMap,
    io::{self, Write},
    os::{fd::OwnedFd, unix::net::UnixStream as StdStream},
    path::PathBuf,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, anyhow};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    process::{Child, Command},
    sync::{mpsc, oneshot},
};

use super::{
    Settings,
    project::Project,
    protocol::{CANCEL, Described, Greeting, STOPPED},
};
use crate::event::json;

/// Reads the worker's source from the socket, so that nothing is installed or written to disk.
const START: &str = "import json, sys; graphwire = json.loads(sys.stdin.buffer.readline()); \
                     exec(graphwire['bootstrap']); boot(graphwire['sources'], graphwire['project'])";
/// A job that is this many frames behind, because the store is, holds the worker up.
const BACKLOG: usize = 256;
/// Each write wakes a worker and takes its interpreter's lock, so the lines for one with this many jobs are gathered.
const BUSY_JOBS: usize = 8;
const GATHERING: Duration = Duration::from_micros(500);
/// How long the last frames of a dead worker may take, if a process that it forked holds the socket open.
const LAST_WORDS: Duration = Duration::from_millis(500);

macro_rules! modules {
    ($($name:literal)*) => {
        [
            ("graphwire_worker", include_str!("graphwire_worker/__init__.py")),
            $((concat!("graphwire_worker.", $name), include_str!(concat!("graphwire_worker/", $name, ".py"))),)*
        ]
    };
}

/// How to start a worker.
pub struct Recipe {
    interpreter: PathBuf,
    folder: PathBuf,
    boot: Vec<u8>,
}

impl Recipe {
    pub fn new(project: Project, settings: &Settings) -> anyhow::Result<Arc<Self>> {
        let sources = HashMap::from(modules!(
            "attempts" "audience" "chains" "checkpointer" "codec" "document" "failure" "forms" "keys" "link"
            "loop" "main" "patches" "project" "recorder" "run" "served" "tasks" "tokens" "worker"
        ));
        let mut loaded = serde_json::to_value(&project)?;
        loaded["threads"] = settings.threads.get().into();
        let boot = json!({"bootstrap": include_str!("bootstrap.py"), "sources": sources, "project": loaded});
        let (interpreter, boot) = (settings.interpreter_for(&project.home)?, json::to_string(&boot) + "\n");
        Ok(Arc::new(Self { interpreter, folder: project.folder, boot: boot.into() }))
    }
}

/// The jobs that a worker has; `None` once it is dead.
type Jobs = Mutex<Option<HashMap<u64, mpsc::Sender<Vec<u8>>>>>;

/// A worker. It takes jobs at once, and starts them when it has loaded. Dropping it ends the process.
pub struct Worker {
    jobs: Arc<Jobs>,
    lines: mpsc::UnboundedSender<Vec<u8>>,
    next_job: AtomicU64,
}

/// A worker's graphs once it has loaded them, or why it could not.
pub type Loaded = oneshot::Receiver<anyhow::Result<Vec<Described>>>;

impl Worker {
    /// `on_death` is called if it dies after it has loaded.
    pub fn start(recipe: Arc<Recipe>, on_death: impl FnOnce() + Send + 'static) -> (Arc<Self>, Loaded) {
        let ((lines, outgoing), (report, loaded)) = (mpsc::unbounded_channel(), oneshot::channel());
        let jobs = Arc::new(Mutex::new(Some(HashMap::new())));
        let worker = Arc::new(Self { jobs: jobs.clone(), lines, next_job: 1.into() });
        tokio::spawn(async move {
            let died = match Process::load(&recipe).await {
                Ok((process, described)) => {
                    let _ = report.send(Ok(described));
                    process.serve(outgoing, &jobs).await
                }
                Err(error) => {
                    if let Err(Err(error)) = report.send(Err(error)) {
                        tracing::error!("A Python worker could not be started. {error:#}");
                    }
                    false
                }
            };
            *jobs.lock() = None;
            if died {
                on_death();
            }
        });
        (worker, loaded)
    }

    /// How many jobs it has, or `None` if it is dead.
    pub fn load(&self) -> Option<usize> {
        self.jobs.lock().as_ref().map(HashMap::len)
    }

    pub fn assign(self: Arc<Self>, order: &[u8]) -> Assignment {
        let (sender, frames) = mpsc::channel(BACKLOG);
        let job = self.next_job.fetch_add(1, Ordering::Relaxed);
        if let Some(jobs) = &mut *self.jobs.lock() {
            jobs.insert(job, sender);
        }
        let assignment = Assignment { worker: self, job, frames, ended: false };
        assignment.send(order);
        assignment
    }
}

/// A job on a worker. Dropping it before it has ended cancels it.
pub struct Assignment {
    worker: Arc<Worker>,
    job: u64,
    /// Closes if the worker dies.
    pub frames: mpsc::Receiver<Vec<u8>>,
    pub ended: bool,
}

impl Assignment {
    pub fn send(&self, message: &[u8]) {
        let mut line = Vec::with_capacity(message.len() + 22);
        let _ = write!(line, "{} ", self.job);
        line.extend_from_slice(message);
        line.push(b'\n');
        // If the worker is dead, `frames` says so.
        let _ = self.worker.lines.send(line);
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        if self.ended { forget(&self.worker.jobs, self.job) } else { self.send(CANCEL) }
    }
}

fn forget(jobs: &Jobs, job: u64) {
    if let Some(jobs) = &mut *jobs.lock() {
        jobs.remove(&job);
    }
}

/// A process group of its own keeps the terminal's Ctrl-C from a worker while the server drains.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        // It fails only if every process of the group has gone already.
        let _ = self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

struct Process {
    child: Child,
    reader: BufReader<OwnedReadHalf>,
    writer: OwnedWriteHalf,
    group: Group,
    /// The system ends the worker when this closes, however the server stops.
    _lifeline: StdStream,
}

impl Process {
    fn spawn(recipe: &Recipe) -> io::Result<Self> {
        let ((link, far_link), (lifeline, far_lifeline)) = (StdStream::pair()?, StdStream::pair()?);
        link.set_nonblocking(true)?;
        let (reader, writer) = UnixStream::from_std(link)?.into_split();
        // The server's settings hold its keys and the store's password, and a graph may run what a model tells it to.
        let variables = std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"GRAPHWIRE_"));
        let child = Command::new(&recipe.interpreter)
            .env_clear()
            .envs(variables)
            .args(["-u", "-c", START])
            .current_dir(&recipe.folder)
            .stdin(Stdio::from(OwnedFd::from(far_link)))
            .stdout(Stdio::from(OwnedFd::from(far_lifeline)))
            .process_group(0)
            .spawn()?;
        let group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
        Ok(Self { child, reader: BufReader::with_capacity(64 << 10, reader), writer, group, _lifeline: lifeline })
    }

    async fn load(recipe: &Recipe) -> anyhow::Result<(Self, Vec<Described>)> {
        let python = recipe.interpreter.display();
        let mut process = Self::spawn(recipe).with_context(|| {
            format!("Cannot run {python}. Install Python 3.11 or later, or set GRAPHWIRE_PYTHON to an interpreter")
        })?;
        // If it has exited already, reading says so.
        let _ = process.writer.write_all(&recipe.boot).await;
        let Some((_, greeting)) = read_line(&mut process.reader).await else {
            let status = process.child.wait().await?;
            return Err(anyhow!("{python} stopped before it had loaded the graph ({status})."));
        };
        match serde_json::from_slice(&greeting)? {
            Greeting::Ready(described) => Ok((process, described)),
            Greeting::Refused(why) => Err(anyhow!(why)),
        }
    }

    /// Carries lines both ways, and says whether it was the worker's death that ended that.
    async fn serve(mut self, mut outgoing: mpsc::UnboundedReceiver<Vec<u8>>, jobs: &Jobs) -> bool {
        let sending = async {
            let mut lines = Vec::new();
            while outgoing.recv_many(&mut lines, BACKLOG).await > 0 {
                if jobs.lock().as_ref().is_some_and(|jobs| jobs.len() >= BUSY_JOBS) {
                    tokio::time::sleep(GATHERING).await;
                    lines.extend(std::iter::from_fn(|| outgoing.try_recv().ok()));
                }
                // Reading goes on after a failed write, to take what the worker had sent.
                let _ = self.writer.write_all(&lines.concat()).await;
                lines.clear();
            }
        };
        let receiving = async {
            while let Some((job, frame)) = read_line(&mut self.reader).await {
                let listener = jobs.lock().as_ref().and_then(|jobs| jobs.get(&job).cloned());
                if frame == STOPPED {
                    forget(jobs, job);
                } else if let Some(listener) = listener {
                    let _ = listener.send(frame).await;
                }
            }
        };
        let exiting = async {
            let _ = self.child.wait().await;
            tokio::time::sleep(LAST_WORDS).await;
        };
        tokio::select! {
            () = sending => return false,
            () = receiving => {}
            () = exiting => {}
        }
        drop(self.group);
        let status = self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        tracing::warn!("A Python worker died ({status}). Its runs go on in another.");
        true
    }
}

/// The job and the message of the next whole line.
async fn read_line(reader: &mut BufReader<OwnedReadHalf>) -> Option<(u64, Vec<u8>)> {
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line).await.ok()?;
    line.pop_if(|last| *last == b'\n')?;
    let space = memchr::memchr(b' ', &line)?;
    let job = str::from_utf8(&line[..space]).ok()?.parse().ok()?;
    line.drain(..=space);
    Some((job, line))
}
