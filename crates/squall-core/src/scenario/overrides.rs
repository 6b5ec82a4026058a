//! `--set FAULT.PARAM=VALUE`, applied to the document before it is checked.

use std::str::FromStr;

use crate::diagnostic::{Diagnostics, Origin};
use crate::document::{Node, parse_flag_value};
use crate::words::quote;

/// Keys of the fault itself that can be set like parameters.
const FAULT_KEYS: [&str; 5] = ["start", "duration", "ramp", "ramp.from", "ramp.over"];

#[derive(Clone, Debug)]
pub struct Override {
    /// The parameter to set, as `FAULT.PARAM`.
    pub path: String,
    pub value: String,
    /// The flag that the override came from, for error messages.
    pub flag: &'static str,
}

impl FromStr for Override {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('=') {
            Some((path, value)) if path.contains('.') => {
                Ok(Self { path: path.into(), value: value.into(), flag: "--set" })
            }
            _ => Err("write FAULT.PARAM=VALUE, as in slow.delay=300ms"),
        }
    }
}

impl Override {
    pub fn origin(&self) -> Origin {
        Origin::Flag(format!("{} {}", self.flag, self.path).into())
    }

    /// Applies the override, and returns whether the document has the fault or the load that it names.
    pub fn apply(&self, document: &mut Node, found: &mut Diagnostics) -> bool {
        // A fault's name may itself contain dots, so the longest that fits is meant.
        let rest_after = |fault: &Node| self.path.strip_prefix(fault.get_str("name")?)?.strip_prefix('.');
        let Some(key) = document.items("faults").iter().filter_map(rest_after).min_by_key(|rest| rest.len())
        else {
            return self.apply_to_load(document);
        };
        let mut named =
            document.items_mut("faults").iter_mut().filter(|fault| rest_after(fault) == Some(key));
        let path: Vec<&str> = if FAULT_KEYS.contains(&key) {
            key.split('.').collect()
        } else {
            ["params"].into_iter().chain(key.splitn(8, '.')).collect()
        };
        match (named.next(), named.next()) {
            (Some(fault), None) => fault.set_path(&path, parse_flag_value(&self.value, &self.origin())),
            _ => {
                let message = format!("several faults fit {}", quote(&self.path));
                found.error(&self.origin(), message, "give each fault its own name");
            }
        }
        true
    }

    fn apply_to_load(&self, document: &mut Node) -> bool {
        let (Some(key), Some(load)) = (self.path.strip_prefix("load."), document.get_mut("load")) else {
            return false;
        };
        load.set(key, parse_flag_value(&self.value, &self.origin()));
        true
    }
}
