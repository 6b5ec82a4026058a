//! The working folders of inherited entries. Their commands and relative paths start from the folder of the file in
//! which they were written.

use std::path::{Path, PathBuf};

use crate::document::Node;

/// The folder of an entry that was inherited from a file in another folder. The default is the scenario's folder.
#[derive(Clone, Debug, Default)]
pub struct Folder(Option<PathBuf>);

impl Folder {
    /// The folder of one entry. If the document has a `workdir`, that applies to every entry, wherever it was written.
    pub(super) fn of(entry: &Node, document: &Node) -> Self {
        Self(entry.origin.folder().filter(|_| document.get("workdir").is_none()).map(Path::to_owned))
    }

    pub fn or(&self, scenario_folder: &Path) -> PathBuf {
        self.0.as_deref().unwrap_or(scenario_folder).to_owned()
    }
}

/// Every entry of the document that may run a command or name a file.
pub fn entries(document: &Node) -> impl Iterator<Item = &Node> {
    let lists = ["proxies", "services", "faults", "steadyState", "probes"];
    let listed = lists.into_iter().flat_map(|key| document.items(key));
    listed.chain(document.get("load")).chain(document.get("observability"))
}
