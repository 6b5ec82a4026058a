//! Saves a finding of `explore` as a scenario that holds no secret. It extends the original file, if there is one.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::json;
use squall_core::diagnostic::Origin;
use squall_core::document::{Node, Value};
use squall_core::secrets::Withheld;
use squall_core::words::{printable, shell_word};
use squall_runner::files::{ScenarioFile, folder_of, relative_path};
use squall_runner::{Failure, Invocation};

use super::file;
use crate::flags::SearchFlags;
use crate::output;
use crate::output::CommandResult;

const HEADING: &str = "# Found by `squall explore`. `squall run` reproduces it.\n";
/// What a finding extends if its original came through a pipe.
const STAND_IN: &str = "original.chaos.yaml";

/// Saves the findings of one search.
pub(crate) struct Findings<'a> {
    pub(crate) flags: &'a SearchFlags,
    pub(crate) invocation: &'a Invocation,
    /// The variables that stand for secrets on the command line.
    pub(crate) unset_secrets: Vec<String>,
    /// What keeps secrets out of a typed command.
    pub(crate) withheld: Withheld,
    pub(crate) saved: Vec<PathBuf>,
}

impl Findings<'_> {
    /// Saves a finding, and returns its path. `document` is the scenario that was run. The file is named after
    /// `name`, and one that `explore` did not write is never replaced.
    pub(crate) fn save(&mut self, document: &Node, faults: &[String], name: &str) -> CommandResult<String> {
        let out_dir = &self.flags.out_dir;
        let folder = out_dir.canonicalize().map_err(|error| Failure::io("find", out_dir, &error))?;
        let file = self.flags.file.as_deref().filter(|file| file.is_file() && !file.starts_with("/dev"));
        let original =
            file.map(|file| folder_of(file).map(|own| own.join(file.file_name().unwrap_or_default())));
        let original = original.transpose()?;
        let path = self.free_path(name, original.as_deref());

        let (mut finding, mut needs) = match (&self.flags.file, &original) {
            (None, _) => (on_its_own(document, faults, &folder)?, secrets_to_set(&self.unset_secrets)),
            (_, Some(original)) => {
                (extending(document, faults, &relative_path(&folder, original)), Vec::new())
            }
            (_, None) => (
                extending(document, faults, STAND_IN.as_ref()),
                vec![format!("the original came through a pipe, so save it beside this file as {STAND_IN}")],
            ),
        };
        needs.extend(withhold_secrets(&mut finding));
        if self.flags.file.is_some() {
            needs.extend(self.add_typed_command(&mut finding, document, &folder)?);
        }
        let comments: String =
            needs.iter().map(|need| format!("# To run it: {}\n", printable(need))).collect();
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(out_dir)?;
            write!(draft, "{HEADING}{comments}{}", finding.to_yaml())?;
            let permissions =
                file.and_then(|file| file.metadata().ok()).map(|original| original.permissions());
            permissions.map(|permissions| draft.as_file().set_permissions(permissions)).transpose()?;
            draft.persist(&path).map_err(|failed| failed.error)
        };
        write().map_err(|error| Failure::io("write", &path, &error))?;
        needs.iter().for_each(|need| output::warning(&format!("to run {}: {need}", path.display())));
        Ok(self.saved.push_mut(path).display().to_string())
    }

    fn free_path(&self, name: &str, original: Option<&Path>) -> PathBuf {
        // An earlier finding may be the original, or one of its bases.
        let opened = original.and_then(|original| ScenarioFile::open(self.invocation, original).ok());
        let bases = opened.iter().flat_map(ScenarioFile::real_bases);
        let inputs: Vec<PathBuf> =
            original.and_then(|original| original.canonicalize().ok()).into_iter().chain(bases).collect();
        let stem = file::file_stem(name);
        // The name of a fault on a route has spaces and brackets, each of which has become a dash.
        let stem = stem.split('-').filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        let numbered =
            (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") });
        let is_free = |path: &PathBuf| {
            !self.saved.contains(path)
                && !path.canonicalize().is_ok_and(|path| inputs.contains(&path))
                && (path.symlink_metadata().is_err()
                    || (!path.is_symlink() && file::head_of(path).starts_with(HEADING)))
        };
        numbered
            .map(|stem| self.flags.out_dir.join(format!("{stem}.chaos.yaml")))
            .find(is_free)
            .unwrap_or_default()
    }

    /// Gives a file's finding the command that was typed, and the limits that the search chose for it.
    fn add_typed_command(
        &self,
        finding: &mut Node,
        document: &Node,
        folder: &Path,
    ) -> CommandResult<Vec<String>> {
        for key in ["commandTimeout", "commandSilence"] {
            document
                .get(key)
                .filter(|limit| limit.origin == Origin::Unknown)
                .inspect(|limit| finding.set(key, (*limit).clone()));
        }
        let typed = &self.invocation.typed;
        let mut needs = Vec::from_iter(typed.decrypts.then(|| "pass `--decrypt` again".to_owned()));
        if typed.command.is_empty() {
            return Ok(needs);
        }
        let mut withheld = self.withheld.clone();
        let script = withheld.in_command(&typed.command);
        // With a `workdir`, every command of the scenario starts there, and that need not be where this one was typed.
        if document.get("workdir").is_some() {
            needs.push(format!("put the command after `--` again: {script}"));
            return Ok(needs);
        }
        let script = format!("cd {} && {script}", shell_word(&way_back(folder)?));
        finding.set("command", Node::from_json(&script.into()));
        needs.extend(secrets_to_set(&Vec::from_iter(withheld.made_up.into_keys())));
        Ok(needs)
    }
}

/// The path from `folder` to the working folder.
pub(crate) fn way_back(folder: &Path) -> CommandResult<String> {
    let path = relative_path(folder, &folder_of(".".as_ref())?);
    Ok(Some(path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"))
        .filter(|path| !path.is_empty())
        .unwrap_or(".".into()))
}

/// What a person must do about the variables that stand for secrets on the command line.
pub(crate) fn secrets_to_set(variables: &[String]) -> Vec<String> {
    variables
        .iter()
        .map(|name| format!("set {name} to the secret that it stands for, which is not saved"))
        .collect()
}

/// A finding of a mapped command, which has no file to extend.
fn on_its_own(document: &Node, faults: &[String], folder: &Path) -> CommandResult<Node> {
    let mut finding = document.clone();
    finding.set_path(&["metadata", "name"], Node::from_json(&name_of(document, faults).into()));
    finding.set("workdir", Node::from_json(&way_back(folder)?.into()));
    Ok(finding)
}

fn name_of(document: &Node, faults: &[String]) -> String {
    let scenario = document.get("metadata").and_then(|metadata| metadata.get_str("name")).unwrap_or_default();
    format!("{scenario}-{}", faults.join("-and-"))
}

/// A finding that extends the file at `base`.
fn extending(document: &Node, faults: &[String], base: &Path) -> Node {
    let are_made_up = document.origin_of("faults") == &Origin::Unknown;
    let mut finding = Node::from_json(&json!({
        "apiVersion": document.get_str("apiVersion"),
        "extends": base.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"),
        // A daemon that is given the folder must not break the system on a schedule.
        "inherit": { "faults": if are_made_up { json!(false) } else { json!(faults) }, "schedule": false },
        "metadata": { "name": name_of(document, faults) },
    }));
    let mut overrides = Overrides::default();
    let own: Vec<Node> = (document.items("faults").iter().zip(faults))
        .filter_map(|(fault, name)| {
            if are_made_up {
                return Some(fault.clone());
            }
            let changes = overrides.take(fault, &format!("faults.{name}"))?;
            let mut own = Node::from_json(&json!({ "name": name }));
            changes.entries().iter().for_each(|entry| own.set(&entry.key, entry.node.clone()));
            Some(own)
        })
        .collect();
    if !own.is_empty() {
        finding.set("faults", Node { origin: Origin::Unknown, value: Value::List(own) });
    }
    // A harm that the original's hypotheses let pass gets one of its own.
    let added: Vec<Node> =
        document.items("hypotheses").iter().filter(|each| each.origin == Origin::Unknown).cloned().collect();
    if !added.is_empty() {
        finding.set("hypotheses", Node { origin: Origin::Unknown, value: Value::List(added) });
    }
    for key in ["baseline", "recover"] {
        let lengthened = document.get(key).filter(|time| time.origin == Origin::Unknown);
        lengthened.inspect(|time| finding.set(key, (*time).clone()));
    }
    if let Some(load) = document.get("load").and_then(|load| overrides.take(load, "load")) {
        finding.set("load", load);
    }
    for path in &overrides.replaced_maps {
        finding.set_path(&["inherit", path], Node::from_json(&false.into()));
    }
    finding
}

#[derive(Default)]
struct Overrides {
    /// The maps that `--set` replaced whole, where `extends` would merge them.
    replaced_maps: Vec<String>,
}

impl Overrides {
    /// The part of the map at `path` that `--set` gave, if there is any.
    fn take(&mut self, map: &Node, path: &str) -> Option<Node> {
        let mut given = Node::default();
        for entry in map.entries() {
            let path = format!("{path}.{}", entry.key);
            if matches!(entry.node.origin, Origin::Flag(_)) {
                if matches!(entry.node.value, Value::Map(_)) && !matches!(entry.key_origin, Origin::Flag(_)) {
                    self.replaced_maps.push(path);
                }
                given.set(&entry.key, entry.node.clone());
            } else if let Some(inner) = self.take(&entry.node, &path) {
                given.set(&entry.key, inner);
            }
        }
        Some(given).filter(|given| !given.is_null())
    }
}

/// Puts an unset variable in place of each `--set` that held a secret, and says which flags must be given again.
fn withhold_secrets(finding: &mut Node) -> Vec<String> {
    fn replace(node: &mut Node, flag: &Origin) {
        match &mut node.value {
            Value::Scalar { .. } if node.origin == *flag => {
                *node = Node::scalar("${env:SECRET_FROM_SET}", flag)
            }
            Value::List(items) => items.iter_mut().for_each(|item| replace(item, flag)),
            Value::Map(entries) => entries.iter_mut().for_each(|entry| replace(&mut entry.node, flag)),
            _ => {}
        }
    }
    let mut origins: Vec<Origin> = finding.written_secrets().into_iter().cloned().collect();
    origins.dedup();
    let needs = origins.iter().filter_map(|origin| {
        let Origin::Flag(flag) = origin else { return None };
        replace(finding, origin);
        Some(format!("pass `{flag}=VALUE` again, since its value is a secret and is not saved"))
    });
    needs.collect()
}
