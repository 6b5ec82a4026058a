//! Reads a fault's `ramp`, and checks its `from` against the rules and the policy of the ramped parameter.

use std::time::Duration;

use super::Draft;
use super::faults::params_of;
use crate::document::{Node, decode};
use crate::fault::{About, Fault, KindEntry, MainParameter, Ramp};
use crate::scenario::file::RampEntry;
use crate::units::{ByteRate, Dur, Percent, Quantity, Size, Unit};
use crate::words::alternatives;

impl Draft<'_> {
    /// Reads the ramp of the fault entry `node`, if it has one.
    pub(super) fn read_ramp(
        &mut self,
        about: &About,
        fault: &dyn Fault,
        duration: Option<Duration>,
        node: &Node,
    ) -> Option<Ramp> {
        let written = node.entry("ramp")?;
        let kind = self.registry.find(about.name).ok()?;
        let Some(main) = fault.ramps() else {
            let (message, help) = match kind.ramps {
                [] => (format!("`{}` has no parameter that can ramp", about.name), "remove the ramp"),
                keys => (
                    format!("there is no value of {} to ramp to", alternatives(keys.iter().copied())),
                    "give that parameter, or remove the ramp",
                ),
            };
            self.found.error(&written.key_origin, message, help);
            return None;
        };
        if written.node.is_null() {
            self.found.error(&written.key_origin, "`ramp` has no value", "write `ramp: {from: VALUE}`");
            return None;
        }
        let entry = decode::<RampEntry>(&written.node, self.found)?;
        let over = self.read_over(entry.over, duration, &written.node);
        let from = self.read_from(kind, main, written.node.get("from")?, params_of(node));
        Some(Ramp { parameter: main.key.to_owned(), from: from?, to: main.value, over: over? })
    }

    fn read_over(&mut self, over: Option<Dur>, duration: Option<Duration>, ramp: &Node) -> Option<Duration> {
        let (message, help) = match (over, duration.map(Dur)) {
            (Some(Dur(Duration::ZERO)), _) => {
                ("the ramp would take no time".to_owned(), "write a duration such as `10s`")
            }
            (Some(over), Some(duration)) if over > duration => (
                format!("the ramp takes {over}, and the fault lasts only {duration}"),
                "shorten the ramp, or let the fault last longer",
            ),
            (Some(Dur(over)), _) => return Some(over),
            // By default the ramp ends after three quarters of the fault, so that traffic meets the full value.
            (None, Some(Dur(duration))) => return Some(duration * 3 / 4),
            (None, None) => {
                ("the fault has no end for its ramp to run to".to_owned(), "give `--ramp-over`, or a timeout")
            }
        };
        self.found.error(ramp.origin_of("over"), message, help);
        None
    }

    fn read_from(
        &mut self,
        kind: &KindEntry,
        main: MainParameter,
        written: &Node,
        mut params: Node,
    ) -> Option<Quantity> {
        let from: Quantity = match main.value.unit {
            Unit::Milliseconds => decode::<Dur>(written, self.found)?.into(),
            Unit::Bytes if written.text().is_some_and(|text| text.expose().trim() == "0") => Size(0).into(),
            Unit::Bytes => decode::<Size>(written, self.found)?.into(),
            Unit::BytesPerSecond => decode::<ByteRate>(written, self.found)?.into(),
            Unit::Percent => decode::<Percent>(written, self.found)?.into(),
        };
        // A ramp may begin at zero, even where zero would be an invalid value for the fault itself.
        if from.amount > 0.0 {
            params.set(main.key, written.clone());
            let at_first = kind.read(&params, self.found)?.declaration();
            self.needs(at_first.needs, &written.origin);
        }
        Some(from)
    }
}
