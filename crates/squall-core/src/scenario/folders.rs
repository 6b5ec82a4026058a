//! The folders of inherited entries, whose commands and relative paths start where their own file is.

use std::path::{Path, PathBuf};

use crate::document::Node;

/// A part of a scenario that may run a command or name a file. Each number is a place in the scenario's list.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Proxy(usize),
    Service(usize),
    Fault(usize),
    Probe(usize),
    Load,
    Observability,
}

/// Holds only the entries whose folder is not the scenario's.
#[derive(Clone, Default)]
pub struct Folders(Vec<(Owner, PathBuf)>);

impl Folders {
    /// A `workdir` is the folder of every entry, wherever that was written.
    pub(super) fn of_document(document: &Node) -> Self {
        let entries = entries(document).filter(|_| document.get("workdir").is_none());
        Self(entries.filter_map(|(owner, node)| Some((owner, node.origin.folder()?.to_owned()))).collect())
    }

    /// `usual` is the scenario's folder.
    pub fn of(&self, owner: Owner, usual: &Path) -> PathBuf {
        self.0.iter().find(|(each, _)| *each == owner).map_or(usual, |(_, folder)| folder).to_owned()
    }
}

/// Every part of the document that has a folder.
pub fn entries(document: &Node) -> impl Iterator<Item = (Owner, &Node)> {
    let probes = document.items("steadyState").iter().chain(document.items("probes"));
    ((0..).map(Owner::Proxy).zip(document.items("proxies")))
        .chain((0..).map(Owner::Service).zip(document.items("services")))
        .chain((0..).map(Owner::Fault).zip(document.items("faults")))
        .chain((0..).map(Owner::Probe).zip(probes))
        .chain(document.get("load").map(|load| (Owner::Load, load)))
        .chain(document.get("observability").map(|server| (Owner::Observability, server)))
}
