//! The `edges` of a graph file.

use serde_json::Value;

use super::{
    compile::Compiler,
    spec::{EdgeSpec, Field, item_name, node_names},
};
use crate::{
    event::{Code, Result, json::describe},
    graph::Builder,
    nodes::check_choices,
};

impl Compiler<'_> {
    /// Adds exactly one edge, so that the builder's indices are the file's.
    pub(super) fn edge(&mut self, builder: Builder, edge: &EdgeSpec) -> Builder {
        let (from, to, names) = (self.ends(&edge.from), self.ends(&edge.to), self.state_names());
        if let (Some(item), None) = (&edge.item, &edge.each) {
            self.report.mistake(item, "`as` needs `each`", "Add `each`, with the list to go over.");
        }
        match (&edge.route, &edge.each, &from[..], &to[..]) {
            (None, None, ..) => {}
            (Some(route), None, [source], _) => {
                let mut mistakes = Vec::new();
                check_choices(route.value.as_str().unwrap_or_default(), &to, &mut mistakes);
                self.report.in_templates(route.into(), mistakes);
                let route = self.template(route, &names);
                return builder.route(source, to, move |scope| choices(route.render(scope)?));
            }
            (None, Some(each), [source], [target]) => {
                let each = self.template(each, &names);
                return builder.each(source, target, item_name(edge), move |scope| items(each.render(scope)?));
            }
            (Some(_), Some(each), ..) => {
                self.report.mistake(each, "an edge takes `route` or `each`, not both", "Make two edges.");
            }
            (None, Some(_), [_], _) => {
                self.report.mistake(&edge.to, "`each` leads to one node", "Make an edge for each.")
            }
            _ => {
                let help = "Join the nodes at another node first, and go on from that one.";
                self.report.mistake(&edge.from, "an edge with `route` or `each` comes from one node", help);
            }
        }
        builder.join(from, to)
    }

    fn ends(&mut self, field: &Field) -> Vec<String> {
        node_names(&field.value).unwrap_or_else(|| {
            let help = "Put a name in quotes if it looks like a number or a boolean.";
            self.report.mistake(field, "expected a node's name, or a list of names", help);
            Vec::new()
        })
    }
}

fn choices(value: Value) -> Result<Vec<String>> {
    let names = node_names(&value).ok_or_else(|| {
        Code::InvalidUpdate.error(format!("`route` gave {}, not a node's name or a list of names.", describe(&value)))
    })?;
    // A template of `{% if %}` blocks leaves line ends around the name.
    Ok(names.iter().map(|name| name.trim().into()).collect())
}

fn items(value: Value) -> Result<Vec<Value>> {
    match value {
        Value::Array(items) => Ok(items),
        Value::Null => Ok(Vec::new()),
        other => Err(Code::InvalidUpdate.error(format!("`each` gave {}, not a list.", describe(&other)))),
    }
}
