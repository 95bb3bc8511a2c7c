//! Values with Jinja in them. They are compiled once, and state is only ever their data.

mod bounds;
mod builtins;
mod environment;
mod lint;
mod program;
mod syntax;
mod values;

use std::collections::BTreeSet;

use indexmap::IndexMap;
use minijinja::{
    Environment,
    machinery::{Instruction, ast::Expr},
};
use serde_json::Value;

pub(super) use self::environment::EMPTY_MARK;
pub use self::lint::check_choices;
use self::{
    environment::{TEXT, URL},
    program::Program,
};
use crate::{
    event::{Code, Object, Result, suggest},
    graph::{Reducer, Scope},
};

/// The name under which `http` calls read environment variables.
const ENV: &str = "env";

/// The names that a template may use.
#[derive(Clone)]
pub struct Names<'a> {
    pub state: &'a IndexMap<String, Reducer>,
    /// The items of `each` edges, or a tool's `args`.
    pub items: Vec<&'a str>,
    /// Whether `env.NAME` is allowed.
    pub env: bool,
    /// The fields of `args`, where they are known.
    pub args: Option<Vec<&'a str>>,
}

impl Names<'_> {
    fn has(&self, name: &str) -> bool {
        self.state.contains_key(name) || self.items.contains(&name)
    }

    fn all(&self) -> impl Iterator<Item = &str> {
        self.state.keys().map(String::as_str).chain(self.items.iter().copied())
    }
}

/// Something that is wrong with a template.
pub struct Mistake {
    /// The template.
    pub source: String,
    /// The word at fault, if one is.
    pub word: Option<String>,
    pub message: String,
    pub help: String,
    /// The template is sound, but needs a variable that this process lacks.
    pub is_setup: bool,
}

impl Mistake {
    pub(super) fn new(source: &str, word: Option<&str>, message: impl Into<String>, help: impl Into<String>) -> Self {
        let word = word.map(Into::into);
        Self { source: source.into(), word, message: message.into(), help: help.into(), is_setup: false }
    }

    pub(super) fn unset(source: &str, variable: &str) -> Self {
        let message = format!("the environment variable `{variable}` is not set");
        Self { is_setup: true, ..Self::new(source, Some(variable), message, "Set it where graphwire runs.") }
    }
}

pub enum Template {
    Literal(Value),
    List(Vec<Template>),
    Map(Vec<(String, Template)>),
    /// Exactly `{{ name }}`.
    Name(String),
    Jinja(Box<Jinja>),
}

pub struct Jinja {
    program: Program,
    /// The declared names that it may read.
    reads: BTreeSet<String>,
    /// The environment variables that it reads.
    variables: Object,
}

impl Default for Template {
    fn default() -> Self {
        Self::Literal(Value::Null)
    }
}

impl Template {
    /// Compiles every text in `value`. The result is of no use if it adds to `mistakes`.
    pub fn compile(value: &Value, names: &Names, mistakes: &mut Vec<Mistake>) -> Self {
        let mut compile = |value| Self::compile(value, names, mistakes);
        match value {
            _ if !has_jinja(value) => Self::Literal(value.clone()),
            Value::Array(items) => Self::List(items.iter().map(compile).collect()),
            Value::Object(fields) => Self::Map(fields.iter().map(|(key, it)| (key.clone(), compile(it))).collect()),
            _ => {
                let source = value.as_str().unwrap_or_default();
                let template = syntax::parse(source).ok();
                match template.as_ref().and_then(|template| syntax::sole_expression(source, template)) {
                    Some(Expr::Var(name)) if names.has(name.id) => Self::Name(name.id.into()),
                    _ => Self::jinja(&TEXT, source, true, names, mistakes),
                }
            }
        }
    }

    /// Compiles a URL, in which every value that is printed is percent-encoded.
    pub(super) fn compile_url(source: &str, names: &Names, mistakes: &mut Vec<Mistake>) -> Self {
        Self::jinja(&URL, source, false, names, mistakes)
    }

    fn jinja(
        environment: &'static Environment<'static>,
        source: &str,
        typed: bool,
        names: &Names,
        mistakes: &mut Vec<Mistake>,
    ) -> Self {
        let compiled = Program::compile(environment, source, typed);
        let (used, program) = match compiled.and_then(|program| Ok((program.free_names()?, program))) {
            Ok(compiled) => compiled,
            Err(error) => {
                let help = if syntax::stops_at_lookalike(source) {
                    "A tag holds a wide or no-break space, or a curly quote or wide sign. Type the plain one."
                } else {
                    "Templates are Jinja. To keep braces as text, put them inside {% raw %} and {% endraw %}."
                };
                mistakes.push(Mistake::new(source, None, format!("bad template: {}", describe(&error)), help));
                return Self::default();
            }
        };
        lint::check(source, &program, mistakes);
        let variables = check_names(source, &used, names, mistakes);
        let reads = program.instructions().filter_map(|instruction| match *instruction {
            Instruction::Lookup(name) if names.has(name) => Some(name.into()),
            _ => None,
        });
        let reads = reads.collect();
        Self::Jinja(Box::new(Jinja { program, reads, variables }))
    }

    pub fn render(&self, scope: &Scope) -> Result<Value> {
        match self {
            Self::Literal(value) => Ok(value.clone()),
            Self::List(items) => items.iter().map(|item| item.render(scope)).collect(),
            Self::Map(fields) => fields.iter().map(|(key, field)| Ok((key.clone(), field.render(scope)?))).collect(),
            Self::Name(name) => Ok(scope.get(name).clone()),
            Self::Jinja(jinja) => jinja
                .render(scope)
                .map_err(|error| Code::InvalidUpdate.error(format!("its template failed: {}.", describe(&error)))),
        }
    }

    /// The value as text: nothing for null, and JSON for anything else that is not text.
    pub fn text(&self, scope: &Scope) -> Result<String> {
        self.render(scope).map(into_text)
    }

    /// The values of the environment variables that it reads.
    pub(super) fn secrets(&self) -> Vec<&str> {
        match self {
            Self::Literal(_) | Self::Name(_) => Vec::new(),
            Self::List(items) => items.iter().flat_map(Self::secrets).collect(),
            Self::Map(fields) => fields.iter().flat_map(|(_, field)| field.secrets()).collect(),
            Self::Jinja(jinja) => jinja.variables.values().filter_map(Value::as_str).collect(),
        }
    }
}

pub(super) fn into_text(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

impl Jinja {
    fn render(&self, scope: &Scope) -> Result<Value, minijinja::Error> {
        let reads = self.reads.iter().map(|name| (name.as_str(), values::view(scope.shared(name))));
        let env = (!self.variables.is_empty()).then(|| (ENV, minijinja::value::Serde(&self.variables).into()));
        self.program.run(minijinja::Value::from_pairs(reads.chain(env)))
    }
}

/// Where the Jinja in `text` begins.
pub(super) fn first_tag(text: &str) -> Option<usize> {
    ["{{", "{%", "{#"].iter().filter_map(|opening| text.find(opening)).min()
}

fn has_jinja(value: &Value) -> bool {
    match value {
        Value::String(text) => first_tag(text).is_some(),
        Value::Array(items) => items.iter().any(has_jinja),
        Value::Object(fields) => fields.values().any(has_jinja),
        _ => false,
    }
}

fn describe(error: &minijinja::Error) -> String {
    match (error.kind(), error.detail()) {
        (minijinja::ErrorKind::OutOfFuel, _) => {
            "it does too much work. Loop over less, or build a smaller value".into()
        }
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    }
}

/// Reports the names in `used` that are unknown, and returns the environment variables among them.
fn check_names(source: &str, used: &BTreeSet<String>, names: &Names, mistakes: &mut Vec<Mistake>) -> Object {
    let mut variables = Object::new();
    for path in used {
        let mut segments = path.split('.');
        let (name, field) = (segments.next().unwrap_or_default(), segments.next());
        let unknown = |what, word, help| Mistake::new(source, Some(word), format!("unknown {what} `{word}`"), help);
        match (name, field, &names.args) {
            ("args", Some(field), Some(args)) if !args.contains(&field) => {
                mistakes.push(unknown("parameter", field, suggest(field, args.iter().copied())));
            }
            _ if names.has(name) || TEXT.globals().any(|(global, _)| global == name) => {}
            (ENV, Some(variable), _) if names.env => match std::env::var(variable) {
                Ok(value) => drop(variables.insert(variable.into(), value.trim().into())),
                Err(_) => mistakes.push(Mistake::unset(source, variable)),
            },
            (ENV, ..) => {
                mistakes.push(unknown("name", name, "Only `http` calls read the environment, as `env.NAME`.".into()));
            }
            _ => mistakes.push(unknown("name", name, suggest(name, names.all()))),
        }
    }
    variables
}
