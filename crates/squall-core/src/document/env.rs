//! Replaces `${env:NAME}` and `${env:NAME:-default}` in every string of a document.

use super::{Node, Value};
use crate::diagnostic::{Diagnostics, Invalid};
use crate::secrets::{Redactor, Text};

const OPENER: &str = "${env:";
const MAX_EXPANDED_BYTES: usize = 4 << 20;

/// Looks up an environment variable. This crate does not read the real environment itself.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Every value that is taken from the environment is also given to the redactor.
pub fn expand_env(node: &mut Node, env: Environment, redactor: &mut Redactor, found: &mut Diagnostics) {
    Expander { env, redactor, found, bytes: 0 }.visit(node);
}

struct Expander<'a> {
    env: Environment<'a>,
    redactor: &'a mut Redactor,
    found: &'a mut Diagnostics,
    bytes: usize,
}

impl Expander<'_> {
    fn visit(&mut self, node: &mut Node) {
        match &mut node.value {
            Value::Scalar { text, .. } if text.written().contains(OPENER) => {
                let expanded = self.expand(text.written());
                if let Some(value) = self.found.value(&node.origin, expanded) {
                    *text = Text::new(value, text.written());
                }
            }
            Value::List(items) => items.iter_mut().for_each(|item| self.visit(item)),
            Value::Map(entries) => entries.iter_mut().for_each(|entry| self.visit(&mut entry.node)),
            Value::Null | Value::Scalar { .. } => {}
        }
    }

    fn expand(&mut self, mut rest: &str) -> Result<String, Invalid> {
        let malformed =
            || Invalid::new("this `${env:…}` is malformed", "write `${env:NAME}` or `${env:NAME:-default}`");
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once(OPENER) {
            let (inside, after) = after.split_once('}').ok_or_else(malformed)?;
            let (name, default) =
                inside.split_once(":-").map_or((inside, None), |(name, rest)| (name, Some(rest)));
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(malformed());
            }
            expanded.push_str(before);
            expanded.push_str(&self.look_up(name, default)?);
            rest = after;
        }
        Ok(expanded + rest)
    }

    fn look_up(&mut self, name: &str, default: Option<&str>) -> Result<String, Invalid> {
        // As in the shell, a default also stands in for an empty value.
        let Some(value) = (self.env)(name).filter(|value| !value.is_empty() || default.is_none()) else {
            return default.map(str::to_owned).ok_or_else(|| {
                let help = format!("export it, or give a default: `${{env:{name}:-VALUE}}`");
                Invalid::new(format!("the environment variable `{name}` is not set"), help)
            });
        };
        self.bytes += value.len();
        if self.bytes > MAX_EXPANDED_BYTES {
            return Err(Invalid::new(
                "the values from the environment are too large",
                "the limit is 4 MiB in all",
            ));
        }
        self.redactor.hide(value.trim(), &format!("${{env:{name}}}"));
        Ok(value)
    }
}

/// Whether the text still holds a `${env:…}`, because it could not be replaced.
pub(super) fn is_unresolved(text: &Text) -> bool {
    !text.is_expanded() && text.written().contains(OPENER)
}
