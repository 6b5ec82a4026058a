//! Saves a finding of `explore` as a scenario that extends the original, and so holds none of its secrets.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::json;
use squall_core::diagnostic::Origin;
use squall_core::document::{Node, Value};
use squall_core::words::printable;
use squall_runner::files::{ScenarioFile, relative_path};
use squall_runner::{Failure, Invocation};

use super::file;
use crate::flags::SearchFlags;
use crate::output;
use crate::output::CommandResult;

const HEADING: &str = "# Found by `squall explore`. `squall run` reproduces it.\n";
/// What a finding extends if its original came through a pipe.
const STAND_IN: &str = "original.chaos.yaml";

/// Saves a finding, and returns its path. `document` is the scenario that was run. A file that `explore` did not write
/// is never replaced.
pub(crate) fn save(
    document: &Node,
    faults: &[String],
    flags: &SearchFlags,
    invocation: &Invocation,
    taken: &[PathBuf],
) -> CommandResult<PathBuf> {
    let out_dir = &flags.out_dir;
    let folder = out_dir.canonicalize().map_err(|error| Failure::io("find", out_dir, &error))?;
    let is_file = flags.file.is_file() && !flags.file.starts_with("/dev");
    let original =
        squall_runner::files::folder_of(&flags.file)?.join(flags.file.file_name().unwrap_or_default());
    // An earlier finding may be the original, or one of its bases.
    let mut inputs = Vec::from_iter(original.canonicalize());
    inputs.extend(
        is_file
            .then(|| ScenarioFile::open(invocation, &original).ok())
            .flatten()
            .iter()
            .flat_map(ScenarioFile::real_bases),
    );

    let stem = file::file_stem(&faults.join("-and-"));
    let numbered = (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") });
    let is_free = |path: &PathBuf| {
        !taken.contains(path)
            && !path.canonicalize().is_ok_and(|path| inputs.contains(&path))
            && (path.symlink_metadata().is_err()
                || (!path.is_symlink() && file::head_of(path).starts_with(HEADING)))
    };
    let path =
        numbered.map(|stem| out_dir.join(format!("{stem}.chaos.yaml"))).find(is_free).unwrap_or_default();

    let base = if is_file { relative_path(&folder, &original) } else { STAND_IN.into() };
    let (finding, mut needs) = finding(document, faults, &base);
    if !is_file {
        needs.push(format!("the original came through a pipe, so save it beside this file as {STAND_IN}"));
    }
    let comments: String = needs.iter().map(|need| format!("# To run it: {}\n", printable(need))).collect();
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(out_dir)?;
        write!(draft, "{HEADING}{comments}{}", finding.to_yaml())?;
        if let Some(original) = flags.file.metadata().ok().filter(|_| is_file) {
            draft.as_file().set_permissions(original.permissions())?;
        }
        draft.persist(&path).map_err(|failed| failed.error)
    };
    write().map_err(|error| Failure::io("write", &path, &error))?;
    needs.iter().for_each(|need| output::warning(&format!("to run {}: {need}", path.display())));
    Ok(path)
}

/// The finding's document, and what a person must do before it can run.
fn finding(document: &Node, faults: &[String], base: &Path) -> (Node, Vec<String>) {
    let scenario = document.get("metadata").and_then(|metadata| metadata.get_str("name")).unwrap_or_default();
    let are_made_up = document.origin_of("faults") == &Origin::Unknown;
    let mut finding = Node::from_json(&json!({
        "apiVersion": document.get_str("apiVersion"),
        "extends": base.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"),
        // A daemon that is given the folder must not break the system on a schedule.
        "inherit": { "faults": if are_made_up { json!(false) } else { json!(faults) }, "schedule": false },
        "metadata": { "name": format!("{scenario}-{}", faults.join("-and-")) },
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
    if let Some(load) = document.get("load").and_then(|load| overrides.take(load, "load")) {
        finding.set("load", load);
    }
    for path in &overrides.replaced_maps {
        finding.set_path(&["inherit", path], Node::from_json(&false.into()));
    }
    let needs = withhold_secrets(&mut finding);
    (finding, needs)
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
