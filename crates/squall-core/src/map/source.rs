//! Where the calls to a dependency come from.

use serde::{Deserialize, Serialize};

/// The processes of one program that call a dependency, and that are all the same server or are all no server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// In a running stack, this is the name of the Compose service or of the workload.
    pub program: String,
    /// The name of the dependency that these very processes serve.
    pub serves: Option<String>,
    /// Whether its first call to the dependency came during a trial of a search.
    pub first_under_fault: bool,
}

impl Source {
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.program == other.program && self.serves == other.serves
    }
}
