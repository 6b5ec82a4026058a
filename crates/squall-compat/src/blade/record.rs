//! Faults as ChaosBlade's records, the filters on them, and its responses.

use std::fmt;

use jiff::Timestamp;
use serde_json::{Value, json};
use squall_core::Cause;
use squall_core::secrets::{MASK, is_secret_key, mask_text};

use super::network::Link;
use super::words::Words;
use super::{Code, Machine, Refusal, Voice, create};

const SPACE: &str = "@@##";

/// What was typed after `create`. As text, it is the name of the fault's run.
#[derive(Default)]
pub(super) struct Spelling {
    pub(super) words: Vec<String>,
    pub(super) flags: Vec<(String, String)>,
}

impl Spelling {
    pub(super) fn new(words: Vec<String>, flags: &[(String, String)]) -> Self {
        let shown = |(name, value): &(String, String)| {
            let value = if is_secret_key(name) { MASK.into() } else { mask_text(value) };
            (name.clone(), value.replace(' ', SPACE))
        };
        Self { words, flags: flags.iter().map(shown).collect() }
    }

    fn flag_text(&self) -> String {
        self.flags.iter().map(|(name, value)| format!(" --{name}={value}")).collect()
    }

    fn command(&self) -> (&str, String) {
        self.words.split_first().map_or(("", String::new()), |(first, rest)| (first, rest.join(" ")))
    }
}

impl fmt::Display for Spelling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.words.join(" "), self.flag_text())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Created,
    Success,
    Error,
    Destroyed,
}

impl State {
    pub(super) const ALL: [Self; 4] = [Self::Created, Self::Success, Self::Error, Self::Destroyed];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Created => "Created",
            Self::Success => "Success",
            Self::Error => "Error",
            Self::Destroyed => "Destroyed",
        }
    }
}

pub struct Record<'a> {
    pub id: &'a str,
    /// The fault's command in ChaosBlade's spelling, or its kind if it was created in Squall's.
    pub name: &'a str,
    pub state: State,
    pub error: &'a str,
    pub created: Timestamp,
    pub updated: Timestamp,
}

impl Record<'_> {
    fn spelling(&self) -> Spelling {
        let (words, flags) = self.name.split_once(" --").unwrap_or((self.name, ""));
        let flags = flags.split(" --").filter_map(|flag| flag.split_once('='));
        Spelling {
            words: words.split([' ', '.']).map(str::to_owned).collect(),
            flags: flags.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        }
    }

    /// The record's error, in the words of the command that made the record.
    fn reworded_error(&self, machine: &dyn Machine) -> String {
        if self.error.is_empty() {
            return String::new();
        }
        let Spelling { words, flags } = self.spelling();
        let creation = create::translate(Words { words, flags }, Voice::Blade, machine);
        creation.map_or_else(|_| self.error.to_owned(), |creation| creation.wording.text(self.error))
    }

    pub fn to_json(&self, machine: &dyn Machine) -> Value {
        let spelling = self.spelling();
        let (command, subcommand) = spelling.command();
        json!({
            "Uid": self.id, "Command": command, "SubCommand": subcommand, "Flag": spelling.flag_text(),
            "Status": self.state.name(), "Error": self.reworded_error(machine),
            "CreateTime": self.created, "UpdateTime": self.updated,
        })
    }

    /// What `destroy` answers, given how the fault stood before.
    pub fn destroyed(&self) -> Value {
        let spelling = self.spelling();
        if self.state == State::Destroyed {
            return format!("command: {spelling}, destroy time: {}", self.updated).into();
        }
        let (target, action) = spelling.command();
        let flags: Value =
            spelling.flags.iter().map(|(name, value)| (name.as_str(), value.replace(SPACE, " "))).collect();
        json!({ "target": target, "action": action, "flags": flags, "ActionProcessHang": false })
    }
}

/// A filter on records. The default selects all of them.
#[derive(Default)]
pub struct Selection {
    pub id: Option<String>,
    pub is_oldest_first: bool,
    pub skip: usize,
    pub most: Option<usize>,
    pub(super) target: Option<String>,
    pub(super) action: Option<String>,
    pub(super) state: Option<State>,
    pub(super) flags: Vec<(String, String)>,
    pub(super) text_in_flags: String,
    pub(super) link: Option<Link>,
}

impl Selection {
    pub fn takes(&self, record: &Record) -> bool {
        let spelling = record.spelling();
        let (command, subcommand) = spelling.command();
        self.target.as_ref().is_none_or(|target| target == command)
            && self.action.as_ref().is_none_or(|action| *action == subcommand)
            && self.state.is_none_or(|state| state == record.state)
            && self.flags.iter().all(|flag| spelling.flags.contains(flag))
            && spelling.flag_text().contains(&self.text_in_flags)
            && (self.link.is_none() || self.link == Link::of(&spelling))
    }
}

pub fn success(result: &Value) -> Value {
    json!({ "code": 200, "success": true, "result": result })
}

impl Refusal {
    /// Gives one of Squall's errors the nearest of ChaosBlade's codes.
    pub fn from_error(message: String, cause: Option<Cause>, was_refused: bool) -> Self {
        let code = match cause {
            Some(Cause::IdInUse) => Code::Database,
            Some(Cause::NoSuchRun) => Code::NoRecord,
            Some(Cause::NeedsRoot) => Code::NeedsRoot,
            Some(Cause::NoSuchContainer) => Code::NoContainer,
            Some(Cause::NoSuchPod) => Code::NoPod,
            Some(Cause::NoSuchProcess) => Code::NoProcess,
            Some(Cause::NoSuchFile) => Code::NoFile,
            None if was_refused => Code::Unusable,
            Some(Cause::NoSuchPeer) | None => Code::Failed,
        };
        Self { code, message }
    }

    pub fn to_json(&self) -> Value {
        json!({ "code": self.code as u32, "success": false, "error": self.message })
    }
}
