//! A team's own hub: the `catalog.yaml` of a pinned commit.

use squall_core::diagnostic::Source;
use squall_core::document::Node;
use squall_core::words::quote;
use squall_runner::{Failure, Invocation, Notice, Result};

use super::git::Commit;
use super::lock::{Lock, document, inside};
use crate::item::Item;

const LONGEST_ID: usize = 100;

pub(crate) struct Team {
    commit: Commit,
    /// The catalog's folder in the repository.
    folder: String,
    entries: Vec<(Item, Body)>,
}

enum Body {
    Inline(String),
    /// The path of the scenario's file, from the root of the repository.
    File(String),
}

impl Team {
    /// Opens the team's hub, or returns `None` if the project names none. An invalid item is left out, with a warning.
    pub(crate) async fn open(invocation: &Invocation) -> Result<Option<Self>> {
        let Some(lock) = Lock::find()? else { return Ok(None) };
        let commit = Commit::open(&lock, !invocation.trust.is_untrusted()).await?;
        let name = inside(&lock.folder, "catalog.yaml")?;
        let catalog = document(&Source { text: commit.read(&name).await?, name: name.clone() })?;
        if catalog.items("items").is_empty() {
            return Err(Failure::error(format!("{name} has no list of `items`")));
        }
        let mut entries = Vec::new();
        for (node, number) in catalog.items("items").iter().zip(1..) {
            match entry(node, &lock.folder) {
                Ok(entry) => entries.push(entry),
                Err(why) => invocation.notify(Notice::Warning(
                    why.error.context(format!("item {number} of {name} is left out")),
                )),
            }
        }
        Ok(Some(Self { commit, folder: lock.folder, entries }))
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = &Item> {
        self.entries.iter().map(|(item, _)| item)
    }

    /// An item, and its scenario as the team wrote it, merged with any files that it extends.
    pub(crate) async fn find(&self, id: &str) -> Result<Option<(Item, String)>> {
        let Some((item, body)) = self.entries.iter().find(|(item, _)| item.id == id) else { return Ok(None) };
        let source = match body {
            Body::Inline(yaml) => Source { name: inside(&self.folder, "catalog.yaml")?, text: yaml.clone() },
            Body::File(path) => Source { name: path.clone(), text: self.commit.read(path).await? },
        };
        Ok(Some((item.clone(), super::bases::merged(source, &self.folder, &self.commit).await?)))
    }
}

fn entry(node: &Node, folder: &str) -> Result<(Item, Body)> {
    let field = |key| node.get_str(key).unwrap_or_default().trim().to_owned();
    let id = field("id");
    let is_plain = id.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if !is_plain || id.len() > LONGEST_ID || !id.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err(Failure::error(format!("{} cannot be an `id`", quote(&id)))
            .help("use up to 100 letters, digits, `.`, `_` and `-`, with a letter or digit first"));
    }
    let body = match (field("file").as_str(), node.get_str("template")) {
        ("", Some(yaml)) => Body::Inline(yaml.to_owned()),
        ("", None) => return Err(Failure::error(format!("{} has no `file` or `template`", quote(&id)))),
        (file, _) => Body::File(inside(folder, file)?),
    };
    let os = node.items("os").iter().filter_map(Node::text).map(|os| os.written().to_owned()).collect();
    let title = field("title");
    let kind = field("kind");
    let summary = field("summary");
    Ok((Item { id, title, kind, os, summary, source: "git" }, body))
}
