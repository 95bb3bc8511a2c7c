//! `graphwire run`: one conversation in the terminal, on a scratch store.

use std::{
    collections::HashSet,
    io::{Write, stderr, stdout},
    path::PathBuf,
    pin::pin,
};

use anyhow::{Context, bail};
use futures_util::TryStreamExt;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

use super::{
    graphs,
    terminal::{printable, read_input, stop_or_hangup, warn_of_ignored_keys},
};
use crate::{
    event::{Body, End, Object, Status, json},
    server::{RunRequest, Service, Settings, init_logging},
};

/// A step's update is cut to this many characters.
const PREVIEW: usize = 200;

/// Runs a graph once: progress goes to standard error, and the final state to standard output
#[derive(clap::Args)]
pub struct Args {
    /// A graph file, app.py:graph, langgraph.json, or `diary` for the bundled graph
    #[arg(value_name = "GRAPH")]
    source: String,
    /// A JSON object, or @FILE
    #[arg(long, value_name = "JSON", default_value = "{}")]
    input: String,
    /// The most supersteps that a run may take [default: 30]
    #[arg(long, value_name = "N")]
    recursion_limit: Option<u32>,
    /// A settings file [default: graphwire.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (mut settings, input) = (Settings::load(args.config.as_deref())?, read_input(&args.input)?);
    init_logging(&settings.log)?;
    let graphs = graphs::load(&[args.source], &settings).await?;
    graphs.first().inspect(|graph| warn_of_ignored_keys(graph.info(), input.keys()));
    let (stop, scratch) = (stop_or_hangup()?, tempfile::tempdir()?);
    settings.store = format!("sqlite:{}", scratch.path().join("run.db").display()).into();
    let service = Service::open(&settings, graphs).await?;
    let template =
        RunRequest { thread_id: Some("terminal".into()), recursion_limit: args.recursion_limit, ..Default::default() };
    let outcome = tokio::select! {
        outcome = converse(&service, template, input) => outcome,
        () = stop => Err(anyhow::anyhow!("Stopped.")),
    };
    service.close().await;
    outcome
}

async fn converse(service: &Service, template: RunRequest, input: Object) -> anyhow::Result<()> {
    let mut request = RunRequest { input: Some(input), ..template.clone() };
    let mut lines = BufReader::new(stdin()).lines();
    loop {
        let end = show(service, request).await?;
        if let Some(error) = end.error {
            bail!("{} ({})", printable(&error.message), json::to_string(&error.code).trim_matches('"'));
        }
        if end.status != Status::Interrupted {
            return Ok(writeln!(stdout(), "{:#}", Value::from(end.output.unwrap_or_default()))?);
        }
        let mut answers = Object::new();
        for interrupt in end.interrupts {
            let asked = if interrupt.is_breakpoint() { Some("Go on? (y)") } else { interrupt.value.as_str() };
            let question = asked.map_or_else(|| interrupt.value.to_string(), str::to_owned);
            write!(stderr(), "? {}: {} ", printable(&interrupt.node), printable(&question))?;
            let line =
                lines.next_line().await?.context("The run is waiting for an answer, and the input has ended.")?;
            answers.insert(interrupt.id, answer(&line));
        }
        request = RunRequest { answers: Some(answers), ..template.clone() };
    }
}

/// JSON if it is JSON, a boolean for yes and no, and otherwise text.
fn answer(line: &str) -> Value {
    match line.trim().to_lowercase().as_str() {
        "y" | "yes" | "true" | "はい" => true.into(),
        "n" | "no" | "false" | "いいえ" => false.into(),
        _ => json::parse(line.as_bytes()).unwrap_or_else(|_| line.trim().into()),
    }
}

async fn show(service: &Service, request: RunRequest) -> anyhow::Result<End> {
    let mut events = pin!(service.start(request).await?);
    // The message whose line is still open, and the tasks whose text has been shown.
    let (mut streaming, mut streamed) = (None, HashSet::new());
    while let Some(event) = events.try_next().await? {
        let body = event.parse()?.body;
        let message = if let Body::Token(token) = &body { Some(token.message_id.clone()) } else { None };
        let continues = message.is_some() && message == streaming;
        if std::mem::replace(&mut streaming, message).is_some() && !continues {
            writeln!(stderr())?;
        }
        let text = match body {
            Body::Token(token) if continues => token.text,
            Body::Token(token) => {
                streamed.insert(token.origin.task);
                format!("  {}: {}", token.origin.node, token.text)
            }
            Body::Step(step) if streamed.remove(&step.origin.task) => format!("✓ {}\n", step.origin.node),
            Body::Step(step) => format!("✓ {} {:.PREVIEW$}\n", step.origin.node, json::to_string(&step.update)),
            Body::Custom(custom) => format!("  {}: {}\n", custom.origin.node, custom.data),
            Body::Retry(retry) => format!("↻ {}, attempt {}\n", retry.origin.node, retry.attempt),
            Body::Start(_) => continue,
            Body::End(end) => return Ok(end),
        };
        write!(stderr(), "{}", printable(&text))?;
    }
    bail!("The run stopped without an end.")
}
