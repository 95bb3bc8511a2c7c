//! From a parsed file to a graph. It goes on after a mistake, so that one report has them all.

use std::{collections::HashMap, path::Path, sync::Arc};

use indexmap::IndexMap;

use super::{
    report::{Report, Span},
    spec::{Field, GraphSpec, Name, item_names},
    yaml,
};
use crate::{
    event::suggest,
    graph::{Graph, Place, Problem},
    model::Models,
    nodes::{Names, Schema, Target, Template, Tool},
};

pub(super) struct Compiler<'a> {
    pub spec: &'a GraphSpec,
    pub models: &'a Models,
    pub report: &'a mut Report,
    /// `None` for a tool that has a mistake.
    pub tools: IndexMap<&'a str, Option<Arc<Tool>>>,
}

/// The graph, which is fit to run only if `report` stays empty.
pub(super) fn graph(report: &mut Report, models: &Models) -> Option<Graph> {
    let spec = yaml::parse(report)?;
    let file_stem = Path::new(&report.file_name).file_stem().unwrap_or_default().to_string_lossy();
    let mut builder = Graph::builder(spec.name.as_ref().map_or(&*file_stem, |name| name.value.trim()));
    for (key, reducer) in &spec.state {
        builder = builder.key(key, *reducer);
    }
    if let Some(keys) = &spec.input {
        builder = builder.input(&keys.value);
    }
    if let Some(keys) = &spec.output {
        builder = builder.output(&keys.value);
    }
    let mut compiler = Compiler { spec: &spec, models, report, tools: IndexMap::new() };
    for (name, tool) in &spec.tools {
        let tool = compiler.tool(name, tool);
        compiler.tools.insert(&name.value, tool.map(Arc::new));
    }
    let items = item_names(&spec.edges.value);
    for (name, node) in &spec.nodes {
        let mut names = compiler.state_names();
        names.items.extend(items.get(&name.value).into_iter().flatten());
        builder = compiler.node(builder, name, node, &names);
        if compiler.report.is_full() {
            return None;
        }
    }
    for edge in &spec.edges.value {
        builder = compiler.edge(builder, edge);
        if compiler.report.is_full() {
            return None;
        }
    }
    builder.build().map_err(|error| compiler.place(error.0)).ok()
}

impl<'a> Compiler<'a> {
    pub fn state_names(&self) -> Names<'a> {
        Names { state: &self.spec.state, items: Vec::new(), env: false, args: None }
    }

    pub fn template(&mut self, field: &Field, names: &Names) -> Template {
        let mut mistakes = Vec::new();
        let template = Template::compile(&field.value, names, &mut mistakes);
        self.report.in_templates(field.into(), mistakes);
        template
    }

    /// The state key that `name` names, with its reducer.
    pub fn key(&mut self, name: &Name) -> Option<Target> {
        let (key, state) = (&name.value, &self.spec.state);
        if !state.contains_key(key) {
            let help = suggest(key, state.keys().map(String::as_str));
            self.report.mistake(name, format!("unknown state key `{key}`"), help);
        }
        Some(Target { key: key.clone(), reducer: *state.get(key)? })
    }

    pub fn schema(&mut self, field: &Field) -> Option<Schema> {
        let schema = Schema::new(field.value.clone());
        schema.map_err(|why| self.report.mistake(field, format!("bad JSON Schema: {why}"), "")).ok()
    }

    fn place(&mut self, problems: Vec<Problem>) {
        let (spec, report) = (self.spec, &mut *self.report);
        let nodes: HashMap<_, _> = spec.nodes.keys().map(|name| (&name.value, Span::from(name))).collect();
        for Problem { place, message, help } in problems {
            let span = match &place {
                Place::Name => spec.name.as_ref().map(Span::from),
                Place::Edges => Some(Span::from(&spec.edges)),
                Place::Node(name) => nodes.get(name).copied(),
                Place::Source(edge, name) => Some(report.find(&spec.edges.value[*edge].from, name)),
                Place::Target(edge, name) => Some(report.find(&spec.edges.value[*edge].to, name)),
                Place::Input(key) => spec.input.as_ref().map(|list| report.find(list, key)),
                Place::Output(key) => spec.output.as_ref().map(|list| report.find(list, key)),
            };
            report.mistake(span.unwrap_or_default(), message, help);
        }
    }
}
