//! Merges a team's item with the files that it `extends`, so that the imported file stands alone.

use squall_core::diagnostic::{Diagnostics, Source};
use squall_core::document::{Node, Value, parse};
use squall_core::scenario::extends::{self, Link, MOST_BASES};
use squall_core::words::quote;
use squall_runner::files::{as_base, mark_as_ours};
use squall_runner::{Failure, Result};

use super::git::Commit;
use super::lock::inside;

/// How many bases the documents of one item may read together. Each read starts git.
const MOST_READS: usize = 32;

/// Merges an item with the files that it extends. `item` is named by its path in the repository, and `hub` is the
/// catalog's folder. An item that extends nothing is returned as it was written.
pub(crate) async fn merged(item: Source, hub: &str, commit: &Commit) -> Result<String> {
    let documents = parse(&item.text, &mut Diagnostics::default());
    if documents.iter().all(|document| document.entry("extends").is_none()) {
        return Ok(item.text);
    }
    let mut written = Vec::new();
    let mut reads = 0;
    for mut document in checked(&item)? {
        let mut heirs = Vec::<(Node, Source)>::new();
        let mut file = item.clone();
        while let Some(Link { path, .. }) =
            extends::link(&document).map_err(|problem| Failure::error(problem.locate(&file).to_string()))?
        {
            let cannot =
                |why: &str| Failure::error(format!("{} cannot extend {}: {why}", file.name, quote(&path)));
            let name =
                beside(&file.name, &path, hub).ok_or_else(|| cannot("it is outside the hub's folder"))?;
            reads += 1;
            if name == file.name || heirs.iter().any(|(_, heir)| heir.name == name) {
                return Err(cannot("the files extend each other in a cycle"));
            } else if heirs.len() == MOST_BASES || reads > MOST_READS {
                return Err(cannot(&format!(
                    "the limits are {MOST_BASES} bases in a chain, and {MOST_READS} in all"
                )));
            }
            let base = Source { text: commit.read(&name).await?, name };
            let Ok([only @ Node { value: Value::Map(_), .. }]) = <[Node; 1]>::try_from(checked(&base)?)
            else {
                return Err(cannot("it must hold one scenario, or a part of one"));
            };
            let mut found = Diagnostics::default();
            let only = as_base(only, &mut found).unwrap_or_default();
            first_problem(found, &base)?;
            heirs.push((std::mem::replace(&mut document, only), std::mem::replace(&mut file, base)));
        }
        let has_bases = !heirs.is_empty();
        for (own, file) in heirs.into_iter().rev() {
            let mut found = Diagnostics::default();
            document = extends::merge(document, own, &mut found);
            first_problem(found, &file)?;
        }
        if has_bases {
            mark_as_ours(&mut document);
        }
        written.push(document.to_yaml());
    }
    Ok(written.join("---\n"))
}

fn checked(source: &Source) -> Result<Vec<Node>> {
    let mut found = Diagnostics::default();
    let documents = parse(&source.text, &mut found);
    first_problem(found, source).map(|()| documents)
}

fn first_problem(found: Diagnostics, source: &Source) -> Result<()> {
    found
        .into_sorted()
        .first()
        .map_or(Ok(()), |problem| Err(Failure::error(problem.locate(source).to_string())))
}

/// Resolves `path` relative to `file` in the repository. `None` if the result is outside the folder `hub`.
fn beside(file: &str, path: &str, hub: &str) -> Option<String> {
    let mut parts: Vec<&str> = file.split('/').collect();
    parts.pop();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." {
            parts.pop()?;
        } else {
            parts.push(part);
        }
    }
    let hub: Vec<&str> = hub.split_terminator('/').collect();
    inside("", &parts.join("/")).ok().filter(|_| !path.starts_with('/') && parts.starts_with(&hub))
}
