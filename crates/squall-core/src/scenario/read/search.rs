//! Reads the keys that only `find` and `explore` act on.

use super::Draft;
use crate::scenario::Reset;
use crate::search::FindingId;
use crate::secrets::Text;

impl Draft<'_> {
    pub(super) fn read_search_keys(&mut self, reset: Option<Text>, accepted: Vec<Text>) {
        if let Some((command, node)) = reset.zip(self.root.get("reset")) {
            self.runs_command("reset", "", &command, &node.origin);
            self.scenario.reset = Some(Reset { command, folder: self.folder_of(node) });
        }
        for (id, node) in accepted.iter().zip(self.root.items("accepted")) {
            self.scenario.accepted.extend(self.found.value(&node.origin, id.written().parse::<FindingId>()));
        }
    }
}
