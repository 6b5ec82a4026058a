//! Reads `steps`, and checks the placeholders of every request.

use super::Draft;
use crate::diagnostic::{Diagnostic, Invalid};
use crate::document::{Node, Value, decode, schema_for};
use crate::scenario::flow::{Capture, CaptureEntry, StepEntry};
use crate::scenario::placeholder::{Piece, is_variable_name, pieces};
use crate::scenario::{Flow, HttpCheck, Step};
use crate::secrets::Text;
use crate::web::{Redirects, StatusPattern};
use crate::words::{quote, suggest};

const MOST_STEPS: usize = 50;
/// The keys of a single request, which a flow has in its steps.
const REQUEST_KEYS: [&str; 7] = ["url", "method", "headers", "body", "followRedirects", "expect", "via"];

impl Draft<'_> {
    /// Reads the `steps` of `owner`, which is a probe or an entry of the load.
    pub(super) fn flow(
        &mut self,
        entries: Vec<StepEntry>,
        owner: &Node,
        ca_file: Option<&Text>,
    ) -> Option<Flow> {
        for entry in REQUEST_KEYS.iter().filter_map(|key| owner.entry(key)) {
            let help = if entry.key == "via" { "remove one of them" } else { "move it into a step" };
            self.found.error(&entry.key_origin, format!("`{}` cannot stand beside `steps`", entry.key), help);
        }
        if entries.len() > MOST_STEPS {
            let help = format!("the limit is {MOST_STEPS}; split the flow");
            self.found.error(owner.origin_of("steps"), "there are too many steps", help);
            return None;
        }
        let mut flow = Flow { login: Vec::new(), steps: Vec::new() };
        for (place, (entry, node)) in entries.into_iter().zip(owner.items("steps")).enumerate() {
            if entry.once && !flow.steps.is_empty() {
                let help = "move it up, since it runs before the samples' own steps";
                self.found.error(
                    node.origin_of("once"),
                    "a step with `once: true` follows one without",
                    help,
                );
            }
            if entry.acknowledges && (entry.once || flow.steps.iter().any(|step| step.acknowledges)) {
                let help = "mark just one step, and not one with `once: true`";
                self.found.error(
                    node.origin_of("acknowledges"),
                    "this step cannot acknowledge the write",
                    help,
                );
            }
            let list = if entry.once { &mut flow.login } else { &mut flow.steps };
            list.push(self.step(entry, node, place, ca_file));
        }
        if flow.steps.is_empty() {
            let help = "add a step without `once: true`";
            self.found.error(owner.origin_of("steps"), "the samples have no step to take", help);
            return None;
        }
        let is_unclear = flow.steps.iter().filter(|step| step.writes).count() > 1
            && !flow.steps.iter().any(|step| step.acknowledges);
        if is_unclear && owner.get("readBack").is_some() {
            self.found.error(
                owner.origin_of("steps"),
                "several steps write the id, and none is marked as the one that acknowledges it",
                "add `acknowledges: true` to the first step after which the system must keep the write",
            );
        }
        mark_the_write(&mut flow.steps);
        Some(flow)
    }

    fn step(&mut self, entry: StepEntry, node: &Node, place: usize, ca_file: Option<&Text>) -> Step {
        self.uses_address(entry.url.address(), node.origin_of("url"));
        let expect = entry.expect.unwrap_or_default();
        let statuses = expect.status.map_or(vec![StatusPattern::Class(2)], |statuses| statuses.0);
        let captures =
            node.get("capture").map(Node::entries).unwrap_or_default().iter().filter_map(|entry| {
                if !is_variable_name(&entry.key) {
                    let message = format!("{} cannot name a captured value", quote(&entry.key));
                    self.found.error(&entry.key_origin, message, "use letters, digits, `_` and `-`");
                }
                Some(Capture { name: entry.key.clone(), from: self.capture(&entry.node)? })
            });
        let mut step = Step {
            captures: captures.collect(),
            label: match entry.name {
                Some(name) => format!("step {}", quote(name.written())),
                None => format!("step {}", place + 1),
            },
            acknowledges: entry.acknowledges,
            writes: false,
            check: HttpCheck {
                url: entry.url,
                method: entry.method.unwrap_or_default(),
                headers: entry.headers.unwrap_or_default(),
                body: entry.body,
                ca_file: ca_file.cloned(),
                redirects: Redirects::new(entry.follow_redirects, &statuses),
                statuses,
                body_rules: expect.body.unwrap_or_default(),
                json_rules: expect.json.unwrap_or_default().0,
            },
        };
        step.writes = step.check.sends_the_id() && !step.check.method.0.is_safe();
        step
    }

    fn capture(&mut self, node: &Node) -> Option<CaptureEntry> {
        if node.text().is_some() {
            return Some(CaptureEntry { json: Some(decode(node, self.found)?), ..CaptureEntry::default() });
        }
        self.check_keys(node, &schema_for::<CaptureEntry>(), ("capture", "a capture", "key"));
        let entry: CaptureEntry = decode(node, self.found)?;
        let sources = [entry.json.is_some(), entry.header.is_some(), entry.cookie.is_some()];
        let sources = sources.into_iter().filter(|is_given| *is_given).count();
        if sources > 1 || (sources == 0 && entry.regex.is_none()) {
            let help = "write one of `json`, `header` and `cookie`, or a `regex` for the body";
            self.found.error(&node.origin, "a capture needs one place to take its value from", help);
        }
        Some(entry)
    }

    /// Checks every placeholder of a probe or of an entry of the load. Returns false if one is wrong.
    pub(super) fn check_placeholders(&mut self, owner: &Node, is_http: bool) -> bool {
        let mut problems = Vec::new();
        let mut scope = Scope { captured: Vec::new(), is_once: false, problems: &mut problems };
        for entry in owner.entries().iter().filter(|entry| entry.key != "steps") {
            scope.check_key(&entry.key, &entry.node, is_http);
        }
        for step in owner.items("steps") {
            scope.is_once = step.get_str("once").is_some_and(|once| once.eq_ignore_ascii_case("true"));
            step.entries().iter().for_each(|entry| scope.check_key(&entry.key, &entry.node, true));
            let captures = step.get("capture").map(Node::entries).unwrap_or_default();
            scope.captured.extend(captures.iter().map(|entry| entry.key.as_str()));
        }
        let is_sound = problems.is_empty();
        problems.into_iter().for_each(|problem| self.found.push(problem));
        is_sound
    }
}

/// Marks the step whose success is the system's promise to keep the write, unless the file has marked one. If no step
/// sends the id with a method such as POST, the first that sends it at all is taken for the write.
///
/// A later step that fails must not take that promise back, or a write that is lost would count as one that failed.
fn mark_the_write(steps: &mut [Step]) {
    let marked = steps.iter().position(|step| step.acknowledges);
    let write = (steps.iter().position(|step| step.writes))
        .or_else(|| marked.filter(|marked| steps[*marked].check.sends_the_id()))
        .or_else(|| steps.iter().position(|step| step.check.sends_the_id()));
    if let Some(write) = write {
        steps[write].writes = true;
        steps[marked.unwrap_or(write)].acknowledges = true;
    }
}

/// What the placeholders of one request may refer to.
struct Scope<'a> {
    captured: Vec<&'a str>,
    is_once: bool,
    problems: &'a mut Vec<Diagnostic>,
}

impl Scope<'_> {
    fn check_key(&mut self, key: &str, node: &Node, is_http: bool) {
        let misplaced = |help: &str| Some(Invalid::new("a placeholder is not filled in here", help));
        let moves_the_request = || {
            let help =
                "a placeholder may stand only in the path and the query, so that policy knows the host";
            Some(Invalid::new("a placeholder cannot choose where a request goes", help))
        };
        match key {
            "url" if is_http => {
                let url = node.text().map(Text::expose).unwrap_or_default();
                let after_scheme = url.split_once("://").map_or(0, |(scheme, _)| scheme.len() + 3);
                let path = url[after_scheme..].find(['/', '?']).map_or(url.len(), |at| after_scheme + at);
                let is_early = pieces(&url[..path]).any(|piece| piece.is_placeholder());
                self.check(node, &if is_early { moves_the_request() } else { None });
            }
            "headers" if is_http => {
                for header in node.entries() {
                    let is_host = header.key.eq_ignore_ascii_case("host");
                    self.check(&header.node, &if is_host { moves_the_request() } else { None });
                }
            }
            "body" if is_http => self.check(node, &None),
            "command" => self.check_command(node),
            "readBack" => {
                node.entries().iter().for_each(|entry| self.check_key(&entry.key, &entry.node, false));
            }
            _ => self
                .check(node, &misplaced("it may stand in the `url`, `headers` or `body` of an HTTP request")),
        }
    }

    /// Refuses only the id in a command, since text such as `${var:-x}` is the shell's own syntax.
    fn check_command(&mut self, node: &Node) {
        if node.text().is_some_and(|command| command.expose().contains("${sample:id}")) {
            let help = "a command finds the id in `$SQUALL_SAMPLE_ID`";
            let problem = Invalid::new("a placeholder is not filled in here", help);
            self.problems.push(Diagnostic::error(&node.origin, problem));
        }
    }

    /// Checks the text in a node. `refusal` is the problem with having any placeholder there.
    fn check(&mut self, node: &Node, refusal: &Option<Invalid>) {
        match &node.value {
            Value::Null => {}
            Value::List(items) => items.iter().for_each(|item| self.check(item, refusal)),
            Value::Map(entries) => entries.iter().for_each(|entry| self.check(&entry.node, refusal)),
            Value::Scalar { text, .. } => {
                let mut placeholders = pieces(text.expose()).filter(Piece::is_placeholder);
                let problem =
                    placeholders.find_map(|piece| refusal.clone().or_else(|| self.problem_of(piece)));
                self.problems.extend(problem.map(|problem| Diagnostic::error(&node.origin, problem)));
            }
        }
    }

    fn problem_of(&self, piece: Piece) -> Option<Invalid> {
        match piece {
            Piece::Malformed(_) => Some(Piece::malformed()),
            Piece::SampleId if self.is_once => Some(Invalid::new(
                "a step with `once: true` belongs to no sample, and so has no id",
                "remove `once`, or the placeholder",
            )),
            Piece::Variable(name) if !self.captured.contains(&name) => {
                let help = match self.captured.as_slice() {
                    [] => "add it under `capture` in an earlier entry of `steps`".to_owned(),
                    captured => suggest(name, captured.iter().copied()),
                };
                Some(Invalid::new(format!("no earlier step captures {}", quote(name)), help))
            }
            _ => None,
        }
    }
}
