//! Starting, signalling and restarting the `graphwire` binary.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{MockModel, eventually, postgres::Database};

/// A file of this repository.
pub fn project_file(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path).to_str().unwrap().to_owned()
}

/// The binary, in `folder`, with none of the settings of whoever runs the tests.
pub fn graphwire(folder: &Path) -> Command {
    without_settings(Command::new(env!("CARGO_BIN_EXE_graphwire")), folder)
}

pub fn without_settings(mut command: Command, folder: &Path) -> Command {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| name == "PORT" || name.starts_with("GRAPHWIRE_") || name.starts_with("OPENAI_")) {
        command.env_remove(name);
    }
    command.current_dir(folder);
    command
}

/// How to start a server. Clones share one folder and one store.
#[derive(Clone)]
pub struct Launch {
    folder: Arc<TempDir>,
    args: Vec<String>,
    env: Vec<(String, String)>,
    key: Option<String>,
    /// A shell command that runs before the server, in its process.
    prelude: Option<&'static str>,
    /// The store, unless that is `graphwire.db` in the folder.
    pub database: Option<Arc<Database>>,
}

impl Launch {
    /// With no graph added, it serves the bundled diary. Its store is SQLite, or with `TEST_STORE=postgres` PostgreSQL.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap().into();
        let launch = Self { folder, args: Vec::new(), env: Vec::new(), key: None, prelude: None, database: None };
        match std::env::var("TEST_STORE").as_deref() {
            Ok("postgres") => launch.postgres(),
            Ok("sqlite") | Err(_) => launch,
            Ok(other) => panic!("TEST_STORE is `{other}`, not `sqlite` or `postgres`"),
        }
    }

    /// Stores in a new PostgreSQL database. Mark the test `#[ignore = "needs PostgreSQL"]`.
    pub fn postgres(self) -> Self {
        let database = self.database.clone().unwrap_or_else(|| Database::new().into());
        Self { database: Some(database), ..self }
    }

    pub fn database(self, database: Database) -> Self {
        Self { database: Some(database.into()), ..self }
    }

    /// Stores in `graphwire.db`, whatever `TEST_STORE` says.
    pub fn sqlite(self) -> Self {
        Self { database: None, ..self }
    }

    /// The graphs of `tests/graphs`, with `chat` first, on this model.
    pub fn standard(model: &MockModel) -> Self {
        let files = ["chat", "branch", "count", "review", "retried"].map(|name| format!("tests/graphs/{name}.yaml"));
        files.iter().fold(Self::new().model(model), |launch, file| launch.arg(&project_file(file)))
    }

    pub fn model(self, model: &MockModel) -> Self {
        self.env("OPENAI_BASE_URL", &model.base_url()).env("OPENAI_MODEL", "mock")
    }

    /// Serves a graph file with this text.
    pub fn graph(self, name: &str, yaml: &str) -> Self {
        let file = format!("{name}.yaml");
        fs::write(self.path(&file), yaml).unwrap();
        self.arg(&file)
    }

    pub fn arg(mut self, arg: &str) -> Self {
        self.args.push(arg.into());
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn prelude(self, shell_command: &'static str) -> Self {
        Self { prelude: Some(shell_command), ..self }
    }

    /// The first column of the rows that `sql` gives in the store.
    pub fn sql(&self, sql: &str) -> Vec<String> {
        let Some(database) = &self.database else {
            let file = rusqlite::Connection::open(self.path("graphwire.db")).unwrap();
            let text = |row: &rusqlite::Row| row.get(0).or_else(|_| row.get(0).map(|number: i64| number.to_string()));
            return file.prepare(sql).unwrap().query_map([], text).unwrap().map(Result::unwrap).collect();
        };
        database.sql(sql)
    }

    pub fn sets(&self, variable: &str) -> bool {
        self.env.iter().any(|(name, _)| name == variable)
    }

    /// Sets a key of `[limits]`.
    pub fn limit(self, name: &str, value: u64) -> Self {
        self.env(&format!("GRAPHWIRE_LIMITS__{}", name.to_uppercase()), &value.to_string())
    }

    /// Sets the server's keys. Its client uses the first.
    pub fn keys(mut self, keys: &str) -> Self {
        self.key = keys.split(',').next().and_then(|first| first.rsplit(':').next()).map(Into::into);
        self.env("GRAPHWIRE_API_KEYS", keys)
    }

    /// A file in the server's working folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A subcommand of the binary, with these arguments and settings.
    pub fn command(&self, name: &str) -> Command {
        let mut command = graphwire(self.folder.path());
        if let Some(prelude) = self.prelude {
            let mut shell = Command::new("sh");
            shell.args(["-c", &format!("{prelude}; exec \"$0\" \"$@\"")]).arg(command.get_program());
            command = without_settings(shell, self.folder.path());
        }
        command.envs(self.database.iter().map(|database| ("GRAPHWIRE_STORE", &database.url)));
        command.arg(name).args(&self.args).env("PORT", "0").envs(self.env.clone()).stdin(Stdio::null());
        command
    }

    pub fn start(&self) -> Server {
        self.try_start().unwrap_or_else(|said| panic!("the server did not start:\n{said}"))
    }

    /// The server, or what it said as it refused to start.
    pub fn try_start(&self) -> Result<Server, String> {
        let log = self.path(&format!("{}.log", uuid::Uuid::new_v4()));
        let mut child =
            self.command("serve").stdout(Stdio::piped()).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.as_mut().unwrap());
        let mut first = String::new();
        output.read_line(&mut first).unwrap();
        let Some(url) = first.trim().strip_prefix("graphwire listening on ") else {
            assert!(!child.wait().unwrap().success());
            return Err(fs::read_to_string(log).unwrap());
        };
        let client = super::clients::Client::new(url, self.key.as_deref());
        Ok(Server { client, launch: self.clone(), child, log })
    }
}

/// A running server, which is also a client of itself. It is killed when dropped.
pub struct Server {
    pub client: super::clients::Client,
    pub launch: Launch,
    child: Child,
    log: PathBuf,
}

impl std::ops::Deref for Server {
    type Target = super::clients::Client;

    fn deref(&self) -> &Self::Target {
        &self.client
    }
}

impl Server {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub async fn exited(&mut self) -> ExitStatus {
        let child = std::cell::RefCell::new(&mut self.child);
        eventually("the server exited", async || child.borrow_mut().try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }

    /// `kill -9`, and a new process on the same store. It has a new port.
    pub fn crash_and_restart(self) -> Self {
        let launch = self.launch.clone();
        drop(self);
        launch.start()
    }

    /// All that it has written to standard error.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the server's log ---\n{}", self.log());
        }
    }
}
