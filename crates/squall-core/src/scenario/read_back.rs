//! `readBack`: its keys in a file, and how the ids that the system holds are listed.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::body_rules::JsonPath;
use super::folders::Folder;
use crate::address::WebUrl;
use crate::secrets::Text;
use crate::units::Dur;
use crate::web::Headers;
use crate::writes::LedgerOutline;
use crate::{Error, failed};

/// How to read back the writes of one probe, or of one entry of the load.
#[derive(Clone)]
pub struct ReadBack {
    pub outline: LedgerOutline,
    pub listing: Listing,
    /// How long one listing may take.
    pub timeout: Duration,
    pub folder: Folder,
    pub(super) json: Option<JsonPath>,
}

/// What lists the ids.
#[derive(Clone)]
pub enum Listing {
    Command(Text),
    Url { url: Box<WebUrl>, headers: Headers, ca_file: Option<Text> },
}

impl ReadBack {
    /// How long a listing must stay the same before it is believed, since a second copy may follow the first.
    pub const QUIET: Duration = Duration::from_secs(1);
    /// How long after `within` a listing that still changes is watched.
    pub const OVERTIME: Duration = Duration::from_secs(10);

    /// The longest that reading back can take.
    pub(super) fn longest(&self) -> Duration {
        let listings = self.timeout.saturating_mul(2);
        self.outline.within.saturating_add(Self::OVERTIME + Self::QUIET).saturating_add(listings)
    }

    /// The part of a listing in which ids are counted. The error never quotes the listing.
    pub fn select(&self, listing: Vec<u8>) -> Result<Vec<u8>, Error> {
        let Some(path) = &self.json else { return Ok(listing) };
        let json = serde_json::from_slice(&listing).map_err(|_| failed!("its listing is not JSON"))?;
        Ok(path.select(&json).into_iter().flat_map(|value| format!("{value}\n").into_bytes()).collect())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ReadBackEntry {
    /// A shell command that prints the id of every stored write. It runs in the scenario's folder.
    pub(super) command: Option<Text>,
    /// In place of `command`: a URL whose answer lists them.
    pub(super) url: Option<WebUrl>,
    /// With `url`: request headers.
    pub(super) headers: Option<Headers>,
    /// With `url`: a PEM file of certificates to trust as well, relative to the scenario's folder.
    pub(super) ca_file: Option<Text>,
    /// A JSONPath that selects the ids, such as `$[*].ref`. Default: they are looked for in the whole text.
    pub(super) json: Option<JsonPath>,
    /// How long after recovery a write, or a second copy of it, may still arrive. Default: 10s.
    pub(super) within: Option<Dur>,
    /// How long one listing may take. Default: 30s.
    pub(super) timeout: Option<Dur>,
}
