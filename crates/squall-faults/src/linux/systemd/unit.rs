//! What `systemctl show` says of a unit.

use std::collections::HashMap;

pub(super) const PROPERTIES: &str = "Id,Names,LoadState,ActiveState,Job,InactiveExitTimestampMonotonic,Transient,\
    CanStart,SuccessAction,FailureAction,StopWhenUnneeded,After,Requires,Requisite,Wants,BindsTo,Upholds,\
    TriggeredBy,RequiredBy,RequisiteOf,BoundBy,ConsistsOf,PropagatesStopTo";

pub(crate) struct Unit(HashMap<String, String>);

impl Unit {
    pub(super) fn parse_all(shown: &str) -> Vec<Self> {
        let parse = |block: &str| {
            let pairs = block.lines().filter_map(|line| line.split_once('='));
            Self(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
        };
        shown.split("\n\n").map(parse).filter(|unit| !unit.name().is_empty()).collect()
    }

    /// A property's value. It is empty if this version of systemd has no such property.
    pub(crate) fn get(&self, property: &str) -> &str {
        self.0.get(property).map_or("", String::as_str)
    }

    /// The units that these properties list. systemd puts a name in quotes, and doubles its backslashes, if it has any.
    pub(super) fn listed(&self, properties: &[&str]) -> Vec<String> {
        let unquote = |word: &str| match word.strip_prefix('"').and_then(|word| word.strip_suffix('"')) {
            Some(quoted) => quoted.replace(r"\\", r"\"),
            None => word.to_owned(),
        };
        properties.iter().flat_map(|property| self.get(property).split_whitespace()).map(unquote).collect()
    }

    pub(crate) fn name(&self) -> &str {
        self.get("Id")
    }

    pub(super) fn lists(&self, properties: &[&str], other: &Self) -> bool {
        self.listed(properties).iter().any(|name| name == other.name())
    }

    pub(super) fn stops_when_unneeded(&self) -> bool {
        self.get("StopWhenUnneeded") == "yes"
    }

    pub(crate) fn is_down(&self) -> bool {
        matches!(self.get("ActiveState"), "inactive" | "failed")
    }

    /// Whether the unit runs or is starting, and so would notice a stop.
    pub(crate) fn is_up(&self) -> bool {
        !self.is_down() && self.get("ActiveState") != "deactivating"
    }

    /// When the unit was last started, by the monotonic clock. systemd forgets that of a stopped unit that nothing
    /// refers to.
    pub(crate) fn started_at(&self) -> Option<u64> {
        self.get("InactiveExitTimestampMonotonic").parse().ok().filter(|time| *time > 0)
    }

    pub(crate) fn was_started_since(&self, earlier_start: Option<u64>) -> bool {
        self.started_at().is_some() && self.started_at() != earlier_start
    }
}
