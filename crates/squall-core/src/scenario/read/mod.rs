//! Turns a file's text into scenarios, and reports every problem that it can find on the way.

mod command;
mod conditions;
mod faults;
mod flows;
mod ledgers;
mod lint;
mod load;
mod numbers;
mod probes;
mod prometheus;
mod protocols;
mod ramp;
mod search;
mod setup;

use std::path::Path;
use std::time::Duration;

pub use self::load::DEFAULT_LOAD_TIMEOUT;
pub use self::probes::DEFAULT_PROBE_TIMEOUT;
use super::file::ScenarioFile;
use super::folders::Folder;
use super::{Override, Scenario, Typed, file_schema, strays};
use crate::address::HostPort;
use crate::diagnostic::{Diagnostic, Diagnostics, Origin, Severity, Source};
use crate::document::{self, Environment, Node, Strays, Value, check_keys, decode, expand_env};
use crate::fault::{About, Registry};
use crate::outline::Rules;
use crate::policy::Need;
use crate::secrets::{Text, mask_command, mask_text};
use crate::words::quote;

pub const API_VERSION: &str = "squall/v1";
const DEFAULT_BASELINE: Duration = Duration::from_secs(3);
const DEFAULT_RECOVER: Duration = Duration::from_secs(5);
/// The most entries in any one list of a scenario.
const MOST_ENTRIES: usize = 200;

/// One kind and its parameters. In some file formats, a single fault entry expands to several such parts.
pub struct Part {
    pub kind: String,
    pub params: Node,
}

/// How to read one file format. The default is `squall/v1`.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub rules: Rules,
    /// The severity of a harmless unknown key. A misspelt or misplaced key is always an error.
    pub unknown_keys: Severity,
    pub expands_env: bool,
    /// Rewrites a document of this format into `squall/v1` keys.
    pub translate: fn(&mut Node, &mut Diagnostics),
    /// Expands one fault entry into its parts, in the order in which they start. The entry's own kind must be among
    /// them.
    pub parts: fn(Part, Severity, &mut Diagnostics) -> Vec<Part>,
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            rules: Rules::default(),
            unknown_keys: Severity::Error,
            expands_env: true,
            translate: |_, _| {},
            parts: |part, _, _| vec![part],
        }
    }
}

/// Reads and checks scenarios, given the fault kinds, the environment variables and any overrides.
pub struct Reader<'a> {
    pub registry: &'a Registry,
    pub env: Environment<'a>,
    pub overrides: &'a [Override],
    pub typed: &'a Typed,
    /// Picks a document's dialect, or reports why it has none.
    pub dialect: fn(&Node, &Registry, &mut Diagnostics) -> Option<Dialect>,
}

/// The result of reading one file: its valid scenarios and all its diagnostics.
#[derive(Default)]
pub struct Reading {
    /// The documents that had no errors.
    pub scenarios: Vec<Scenario>,
    pub diagnostics: Vec<Diagnostic>,
    /// The indexes in `Reader::overrides` of the overrides that matched a fault or the load.
    pub applied: Vec<usize>,
}

impl Reader<'_> {
    /// Reads scenarios from text that is not in a file, and so cannot use `extends`.
    pub fn read(&self, source: &Source) -> Reading {
        let mut in_file = Diagnostics::default();
        let documents = document::parse(&source.text, &mut in_file);
        self.read_parsed(documents, source, in_file)
    }

    /// Reads the documents of `source`, which have been merged with their bases. `in_file` holds the problems so far.
    pub fn read_parsed(&self, documents: Vec<Node>, source: &Source, mut in_file: Diagnostics) -> Reading {
        if documents.is_empty() && !in_file.has_errors() {
            in_file.error(
                &Origin::Unknown,
                "the file is empty",
                "`squall new` writes a scenario to start from",
            );
        }
        let mut reading = Reading::default();
        for document in documents {
            let mut found = Diagnostics::default();
            let scenario = self.read_document(document, &mut reading, &mut found);
            let diagnostics = found.into_sorted();
            if let Some(mut scenario) = scenario {
                let warnings = diagnostics.iter().map(|warning| warning.locate(source).to_string());
                scenario.experiment.warnings = warnings.collect();
                reading.scenarios.push(scenario);
            }
            diagnostics.into_iter().for_each(|diagnostic| in_file.push(diagnostic));
            if in_file.is_full() && in_file.has_errors() {
                break;
            }
        }
        reading.diagnostics = in_file.into_sorted();
        reading
    }

    /// A scenario of one fault, with no probes and no other phases. Without a duration it lasts until it is ended.
    ///
    /// `root` holds its `params`, and may hold `ramp` and `in`.
    pub fn read_fault(
        &self,
        about: &About,
        root: Node,
        duration: Option<Duration>,
    ) -> Result<Scenario, Vec<Diagnostic>> {
        self.read_part(about.name, root, |draft| draft.read_lone_fault(about, duration))
    }

    /// A scenario with no fault, for watching a command. `root` holds its `command`, and may hold `probes`.
    pub fn read_survey(&self, name: &str, root: Node) -> Result<Scenario, Vec<Diagnostic>> {
        self.read_part(name, root, |draft| {
            let script = draft.root.get("command").and_then(Node::text).cloned();
            draft.read_command(script, None, None);
            draft.read_probes();
        })
    }

    /// Reads a tree that Squall has built from flags, and that has only the keys which `read` looks at.
    fn read_part(
        &self,
        name: &str,
        mut root: Node,
        read: impl FnOnce(&mut Draft<'_>),
    ) -> Result<Scenario, Vec<Diagnostic>> {
        let mut scenario = Scenario::default();
        let mut found = Diagnostics::default();
        expand_env(&mut root, self.env, &mut scenario.redactor, &mut found);
        root.collect_secrets(&mut scenario.redactor);
        scenario.experiment.name = name.to_owned();
        let mut draft = Draft {
            root: &root,
            registry: self.registry,
            dialect: Dialect::default(),
            scenario,
            found: &mut found,
        };
        read(&mut draft);
        draft.finish().ok_or_else(|| found.into_sorted())
    }

    fn read_document(
        &self,
        mut root: Node,
        reading: &mut Reading,
        found: &mut Diagnostics,
    ) -> Option<Scenario> {
        if !matches!(root.value, Value::Map(_)) {
            found.error(
                &root.origin,
                "this is not a scenario",
                "a scenario is a map with `metadata`, `faults` and `probes`",
            );
            return None;
        }
        if let Some(entry) = root.entry("extends") {
            found.error(
                &entry.key_origin,
                "`extends` cannot be followed here",
                "save the scenario as a file",
            );
            return None;
        }
        if let Some(entry) = root.entry("inherit") {
            found.error(&entry.key_origin, "there is nothing to inherit from", "add `extends: PATH`");
        }
        root.remove_extensions();
        let dialect = (self.dialect)(&root, self.registry, found)?;
        let mut scenario = Scenario::default();
        for (place, each) in self.overrides.iter().enumerate() {
            if each.apply(&mut root, found) {
                reading.applied.push(place);
            }
        }
        if !self.typed.command.is_empty() {
            root.remove("command");
        }
        if dialect.expands_env {
            expand_env(&mut root, self.env, &mut scenario.redactor, found);
        }
        root.collect_secrets(&mut scenario.redactor);
        (dialect.translate)(&mut root, found);
        self.typed.apply(&mut root);
        scenario.experiment.rules = dialect.rules;

        let mut draft = Draft { root: &root, registry: self.registry, dialect, scenario, found };
        draft.read();
        draft.finish()
    }
}

/// A scenario while it is being read. After an error its lists may lack entries.
struct Draft<'a> {
    root: &'a Node,
    registry: &'a Registry,
    dialect: Dialect,
    scenario: Scenario,
    found: &'a mut Diagnostics,
}

impl<'a> Draft<'a> {
    fn read(&mut self) {
        self.check_keys(self.root, file_schema(), ("", "a scenario", "key"));
        self.read_top_level();
        self.read_proxies();
        self.read_services();
        self.read_faults();
        self.read_load();
        self.read_probes();
        self.read_hypotheses();
        self.read_abort_rules();
        self.imply_ledger_hypotheses();
        self.imply_hypotheses();
        self.read_observability();
        self.lint();
    }

    fn check_keys(&mut self, node: &Node, schema: &serde_json::Value, names: (&str, &str, &str)) {
        let registry = self.registry;
        let misplaced = |parent: &str, entry: &_| strays::misplaced(parent, entry, registry);
        let strays = Strays { severity: self.dialect.unknown_keys, misplaced: &misplaced };
        check_keys(node, schema, names, strays, self.found);
    }

    fn finish(mut self) -> Option<Scenario> {
        // These may quote a command, and the outline is stored and shown.
        let experiment = &mut self.scenario.experiment;
        let faults = experiment.faults.iter_mut().map(|fault| &mut fault.outline.summary);
        let probes = experiment.probes.iter_mut().map(|probe| &mut probe.outline.target);
        let load = experiment.load.iter_mut().map(|load| &mut load.outline.summary);
        let read_backs = experiment.read_backs.iter_mut().map(|each| &mut each.outline.read_back);
        for text in faults.chain(probes).chain(load).chain(read_backs) {
            *text = mask_text(text).into_owned();
        }
        self.found.redact(&self.scenario.redactor);
        (!self.found.has_errors()).then_some(self.scenario)
    }

    fn read_top_level(&mut self) {
        let Some(file) = decode::<ScenarioFile>(self.root, self.found) else { return };
        let metadata = self.root.get("metadata").unwrap_or(self.root);
        self.scenario.experiment.name = self.name(&file.metadata.name, metadata);
        self.read_command(file.command, file.command_timeout, file.command_silence);
        let has_samples = !self.is_judged_by_a_command() || self.samples_repeatedly();
        let [baseline, recover] =
            if has_samples { [DEFAULT_BASELINE, DEFAULT_RECOVER] } else { [Duration::ZERO; 2] };
        self.scenario.experiment.baseline = file.baseline.map_or(baseline, |baseline| baseline.0);
        self.scenario.experiment.recover = file.recover.map_or(recover, |recover| recover.0);
        let labels = file.metadata.labels.into_iter().flatten();
        self.scenario.labels = labels.map(|(key, value)| (key, value.written().to_owned())).collect();
        self.read_search_keys(file.reset, file.accepted.unwrap_or_default());
        self.scenario.dry_run = file.dry_run;
        self.check_dry_run();
        self.read_folders(file.workdir);
        self.ask_for_client_keys();
        match file.schedule.map(|entry| entry.check()).transpose() {
            Ok(schedule) => self.scenario.schedule = schedule,
            Err(problem) => {
                let origin = self.root.get("schedule").unwrap_or(self.root).origin_of(problem.key);
                self.found.push(Diagnostic::error(origin, problem.invalid));
            }
        }
        if let Some(base) = file.target.and_then(|target| target.base_url) {
            self.uses_address(
                base.address(),
                self.root.get("target").unwrap_or(self.root).origin_of("baseUrl"),
            );
        }
        if self.root.items("faults").is_empty() {
            self.found.error(
                self.root.origin_of("faults"),
                "there are no faults",
                "add one; `squall faults` lists the kinds, and `squall explore` makes its own for `proxies`",
            );
        }
    }

    /// Whoever reaches a proxy acts as the owner of its client key, and that may be any key on the machine.
    fn ask_for_client_keys(&mut self) {
        for proxy in self.root.items("proxies") {
            if let Some(key) = proxy.get("clientKeyFile").filter(|key| !key.is_null()) {
                self.needs([Need::Consent("act as the owner of `clientKeyFile`".to_owned())], &key.origin);
            }
        }
    }

    fn read_folders(&mut self, workdir: Option<String>) {
        // A generated CA may be written only inside the scenario's folder, so moving that folder needs consent.
        for proxy in self.root.items("proxies") {
            let Some(ca) = proxy.get("generateCa") else { continue };
            let folder = proxy.origin.folder();
            if workdir.is_some() {
                self.needs(
                    [Need::Consent("write a CA under `workdir`".to_owned())],
                    self.root.origin_of("workdir"),
                );
            } else if folder.is_some() && (ca.origin.folder() != folder || ca.origin.is_concealed()) {
                self.needs(
                    [Need::Consent("write a CA in the folder of another file".to_owned())],
                    &ca.origin,
                );
            }
        }
        let start = self.root.origin_of("workdir").folder().unwrap_or(Path::new(""));
        self.scenario.workdir = workdir.map(|workdir| start.join(workdir));
    }

    /// A `dryRun` that is blank would inject for real, so it is an error in every dialect.
    fn check_dry_run(&mut self) {
        if let Some(entry) = self.root.entry("dryRun").filter(|entry| entry.node.is_null()) {
            self.found.error(&entry.key_origin, "`dryRun` has no value", "write `true` or `false`");
        }
    }

    fn folder_of(&self, entry: &Node) -> Folder {
        Folder::of(entry, self.root)
    }

    fn load_node(&self) -> Option<&'a Node> {
        self.root.get("load").filter(|load| !load.is_null())
    }

    /// The entries of a top-level list, of which there may not be too many.
    fn list(&mut self, key: &str) -> &'a [Node] {
        let items = self.root.items(key);
        if items.len() <= MOST_ENTRIES {
            return items;
        }
        let help = format!("the limit is {MOST_ENTRIES}; split the scenario");
        self.found.error(self.root.origin_of(key), format!("`{key}` has too many entries"), help);
        &[]
    }

    /// Checks that the name of the map `owner` is not blank, and returns it as it was written.
    fn name(&mut self, name: &Text, owner: &Node) -> String {
        if name.written().trim().is_empty() {
            self.found.error(owner.origin_of("name"), "the name is blank", "write a name");
        }
        name.written().to_owned()
    }

    fn needs(&mut self, needs: impl IntoIterator<Item = Need>, origin: &Origin) {
        self.scenario.needs.extend(needs.into_iter().map(|need| (need, origin.clone())));
    }

    fn uses_address(&mut self, address: &HostPort, origin: &Origin) {
        self.needs(Need::for_address(address), origin);
    }

    /// Checks a command, and records that the scenario runs it. `runner` is what runs it, such as "probe", and `name`
    /// is that entry's name.
    fn runs_command(&mut self, runner: &str, name: &str, command: &Text, origin: &Origin) {
        if command.expose().trim().is_empty() || command.expose().contains('\0') {
            self.found.error(
                origin,
                "the command is blank or holds a NUL character",
                "write a shell command",
            );
        }
        let shown = Text::new(command.expose(), mask_command(command.written()));
        let owner = if name.is_empty() { runner.to_owned() } else { format!("{runner} {}", quote(name)) };
        self.scenario.commands.push((owner, shown));
        self.needs([Need::Commands], origin);
    }

    /// The names in a list as they are written, so that a broken entry still counts as being there.
    fn names_in(&self, key: &str) -> Vec<&'a str> {
        self.root.items(key).iter().filter_map(|item| item.get_str("name")).collect()
    }
}
