//! Builds trees from YAML text, within fixed limits. The only place that knows the YAML parser.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, Span};

use super::{Entry, Node, Value};
use crate::diagnostic::{Base, Diagnostic, Diagnostics, Invalid, Origin, pasted};
use crate::words::quote;

pub const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;
/// The limits on nodes and text apply after aliases are expanded, since aliases let a small file exhaust memory.
const MAX_NODES: usize = 100_000;
const MAX_TEXT_BYTES: usize = 4 << 20;

/// The documents of a file, without the empty ones. After a syntax error or a broken limit there are none.
pub fn parse(text: &str, found: &mut Diagnostics) -> Vec<Node> {
    parse_at(text, &Origin::File, found)
}

/// As `parse`, for a file that is extended.
pub fn parse_base(base: &Arc<Base>, found: &mut Diagnostics) -> Vec<Node> {
    parse_at(&base.source.text, &|span| Origin::Base(base.clone(), span), found)
}

/// Makes the origin of a range of bytes in the text.
type Place<'a> = &'a dyn Fn(Range<usize>) -> Origin;

fn parse_at(text: &str, place: Place, found: &mut Diagnostics) -> Vec<Node> {
    if text.len() > MAX_FILE_BYTES {
        found.error(&Origin::Unknown, "the file is larger than 1 MiB", "split it into several files");
        return Vec::new();
    }
    let mut builder =
        Builder { text, place, found, open: Vec::new(), anchors: HashMap::new(), used: TreeSize::default() };
    builder.documents().unwrap_or_else(|fatal| {
        builder.found.push(fatal);
        Vec::new()
    })
}

/// The value of a command-line flag: a YAML list, map or quoted string if it is written as one, and otherwise plain text.
pub fn parse_flag_value(text: &str, origin: &Origin) -> Node {
    let mut found = Diagnostics::default();
    let parsed = if text.starts_with(['{', '[', '\'', '"']) { parse(text, &mut found).pop() } else { None };
    match parsed.filter(|_| !found.has_errors()) {
        Some(mut node) => {
            relocate(&mut node, origin);
            node
        }
        None => Node::scalar(text, origin),
    }
}

fn relocate(node: &mut Node, origin: &Origin) {
    node.origin = origin.clone();
    match &mut node.value {
        Value::List(items) => items.iter_mut().for_each(|item| relocate(item, origin)),
        Value::Map(entries) => entries.iter_mut().for_each(|entry| {
            entry.key_origin = origin.clone();
            relocate(&mut entry.node, origin);
        }),
        Value::Null | Value::Scalar { .. } => {}
    }
}

/// How large a tree is.
#[derive(Clone, Copy, Default)]
pub struct TreeSize {
    pub nodes: usize,
    pub bytes: usize,
    depth: usize,
}

impl TreeSize {
    pub fn of(node: &Node) -> Self {
        let own = Self { nodes: 1, bytes: node.text().map_or(0, |text| text.expose().len()), depth: 0 };
        let add = |sum: Self, (key, child): (usize, &Node)| {
            let child = Self::of(child);
            Self {
                nodes: sum.nodes + child.nodes,
                bytes: sum.bytes + key + child.bytes,
                depth: sum.depth.max(child.depth + 1),
            }
        };
        match &node.value {
            Value::List(items) => items.iter().map(|item| (0, item)).fold(own, add),
            _ => node.entries().iter().map(|entry| (entry.key.len(), &entry.node)).fold(own, add),
        }
    }
}

/// A list or map whose end has not come yet. A map's children are keys and values in turn.
struct Open {
    is_map: bool,
    anchor: usize,
    origin: Origin,
    children: Vec<Node>,
}

struct Builder<'a> {
    text: &'a str,
    place: Place<'a>,
    found: &'a mut Diagnostics,
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    used: TreeSize,
}

impl Builder<'_> {
    fn documents(&mut self) -> Result<Vec<Node>, Diagnostic> {
        let mut documents = Vec::new();
        for event in Parser::new_from_str(self.text) {
            let (event, span) = event.map_err(|error| syntax_error(self.text, self.place, &error))?;
            self.check_pasted(&event, &span)?;
            let Some(node) = self.take(event, &span)? else { continue };
            match self.open.last_mut() {
                Some(parent) => parent.children.push(node),
                None if node.is_null() => {}
                None => documents.push(node),
            }
        }
        Ok(documents)
    }

    /// An invisible space where YAML needs a real one often leaves valid YAML with another meaning.
    fn check_pasted(&self, event: &Event, span: &Span) -> Result<(), Diagnostic> {
        let (Event::Scalar { style: ScalarStyle::Plain { .. }, .. }, Some(range)) =
            (event, span.byte_range())
        else {
            return Ok(());
        };
        let text = self.text.get(range.clone()).unwrap_or_default();
        let is_key = self.open.last().is_some_and(|open| open.is_map && open.children.len() % 2 == 0);
        let misread = text.char_indices().find(|(at, c)| {
            let before = &text[..*at];
            let after = &text[at + c.len_utf8()..];
            pasted::is_invisible(*c)
                && (is_key || before.is_empty() || before == "-" || after.starts_with('#'))
        });
        let (from, found) = match misread {
            Some((at, _)) => (range.start + at, pasted::invisible_space(&text[at..])),
            None => (range.start, pasted::fence(text, |_, _| true)),
        };
        let Some(found) = found else { return Ok(()) };
        Err(Diagnostic::error(&(self.place)(from + found.span.start..from + found.span.end), found.invalid()))
    }

    /// The node that the event completes, if any.
    fn take(&mut self, event: Event, span: &Span) -> Result<Option<Node>, Diagnostic> {
        let origin = span.byte_range().map_or(Origin::Unknown, self.place);
        let tag = event.tag();
        if let Some(tag) = tag.filter(|tag| tag.core_suffix().is_none_or(|suffix| suffix == "binary")) {
            let message = format!("the YAML tag {} is not supported", quote(&tag.original()));
            self.found.error(&origin, message, "remove it, or put the value in quotes if it begins with `!`");
        }
        let is_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
        let (anchor, node) = match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                let quoted = is_text || !matches!(style, ScalarStyle::Plain { .. });
                let is_null = !quoted && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let value =
                    if is_null { Value::Null } else { Value::Scalar { text: (&*value).into(), quoted } };
                let node = Node { origin, value };
                self.spend(TreeSize::of(&node), &node.origin)?;
                (anchor_id, node)
            }
            Event::Alias { anchor_id, .. } => {
                let Some(node) = self.anchors.get(&anchor_id) else {
                    let invalid =
                        Invalid::new("this alias is inside its own anchor", "a value cannot contain itself");
                    return Err(Diagnostic::error(&origin, invalid));
                };
                self.spend(TreeSize::of(node), &origin)?;
                return Ok(self.anchors.get(&anchor_id).cloned());
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                self.spend(TreeSize { nodes: 1, bytes: 0, depth: 1 }, &origin)?;
                let is_map = matches!(event, Event::MappingStart { .. });
                self.open.push(Open { is_map, anchor: anchor_id, origin, children: Vec::new() });
                return Ok(None);
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Open { is_map, anchor, origin, children }) = self.open.pop() else {
                    return Ok(None);
                };
                // A block's own span is empty, so its first child stands for it.
                let origin = children.first().map_or(origin, |first| first.origin.clone());
                let value = if is_map { Value::Map(self.entries(children)) } else { Value::List(children) };
                (anchor, Node { origin, value })
            }
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.spend(TreeSize { depth: 0, ..TreeSize::of(&node) }, &node.origin)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn spend(&mut self, weight: TreeSize, origin: &Origin) -> Result<(), Diagnostic> {
        self.used.nodes += weight.nodes;
        self.used.bytes += weight.bytes;
        let invalid = if self.open.len() + weight.depth > MAX_DEPTH {
            too_deep()
        } else if self.used.nodes > MAX_NODES || self.used.bytes > MAX_TEXT_BYTES {
            let help = format!("the limits are {MAX_NODES} values and 4 MiB of text");
            Invalid::new("the file is too large once its aliases are expanded", help)
        } else {
            return Ok(());
        };
        Err(Diagnostic::error(origin, invalid))
    }

    fn entries(&mut self, children: Vec<Node>) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut seen = HashSet::new();
        let mut children = children.into_iter();
        while let (Some(key), Some(mut node)) = (children.next(), children.next()) {
            let Value::Scalar { text, quoted } = &key.value else {
                self.found.error(&key.origin, "a key must be text", "write `key: value`");
                continue;
            };
            if node.text().is_none() {
                node.origin = key.origin.clone();
            }
            let name = text.expose().to_owned();
            if name == "<<" && !quoted {
                self.merge(node, &mut merged);
            } else if seen.insert(name.clone()) {
                entries.push(Entry { key: name, key_origin: key.origin, node });
            } else {
                let message = format!("duplicate key {}", quote(&name));
                self.found.error(&key.origin, message, "it is already set in this map; keep one of the two");
            }
        }
        entries.extend(merged.into_iter().filter(|entry: &Entry| seen.insert(entry.key.clone())));
        entries
    }

    fn merge(&mut self, from: Node, into: &mut Vec<Entry>) {
        match from.value {
            Value::Map(entries) => into.extend(entries),
            Value::List(maps) => maps.into_iter().for_each(|map| self.merge(map, into)),
            _ => self.found.error(&from.origin, "only a map can be merged", "write `<<: *anchor`"),
        }
    }
}

fn too_deep() -> Invalid {
    Invalid::new("the nesting is too deep", format!("the limit is {MAX_DEPTH} levels"))
}

/// The line of the first syntax error, from zero.
fn line_of_error(text: &str) -> Option<usize> {
    let error = Parser::new_from_str(text).find_map(Result::err)?;
    Some(text.get(..error.marker().byte_offset()?)?.matches('\n').count())
}

fn syntax_error(text: &str, place: Place, error: &ScanError) -> Diagnostic {
    let info = error.info();
    let at = error.marker().byte_offset().filter(|at| text.is_char_boundary(*at)).unwrap_or(0);
    if let Some(cause) = pasted::cause_of_error(text, at, line_of_error) {
        return Diagnostic::error(&place(cause.span.clone()), cause.invalid());
    }
    // A tab in the indentation is blamed on the value before it.
    let at = at + text[at..].find('\t').filter(|_| info.contains("found a tab")).unwrap_or(0);
    let line =
        text[text[..at].rfind('\n').map_or(0, |newline| newline + 1)..].lines().next().unwrap_or_default();
    let help = if line[..line.len() - line.trim_start().len()].contains('\t') {
        "indent with spaces, not tabs"
    } else if line.contains(": >") {
        "a value that begins with `>` needs quotes"
    } else if line.contains("${env:") {
        "inside `{…}` or `[…]`, a value with `${env:…}` needs quotes"
    } else {
        "check the indentation, quotes and brackets here and on the line before"
    };
    let is_nesting = info.contains("recursion limit") || info.contains("nesting");
    let invalid =
        if is_nesting { too_deep() } else { Invalid::new(format!("this is not valid YAML: {info}"), help) };
    Diagnostic::error(&place(at..at), invalid)
}
