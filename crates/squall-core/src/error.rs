//! The error of everything that acts: its kind for code to match on, and its words for a person.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::diagnostic::Invalid;
use crate::secrets::Redactor;

/// Separates the message from the help where an error is shown or stored as one text.
const HELP: &str = "\nhelp: ";

/// Why something could not be done, and what to do about it.
///
/// Code decides by `kind` and `cause` alone, so that rewording a message never changes behaviour.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    /// The cause, if it is one that some caller tells apart from the others.
    pub cause: Option<Cause>,
    /// What went wrong, starting in lower case.
    pub message: String,
    /// What the reader can do about it.
    pub help: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A selector matched nothing, which `allowNoEffect` accepts.
    NoMatch,
    /// The target is already in use, perhaps because another run holds this claim on it.
    Occupied { claim: String },
    /// Policy does not allow the action, or the command line is wrong.
    Refused,
    /// In the target's present state, the action would do harm that was not asked for. No flag allows that.
    Unsafe,
    /// Any other failure.
    Failed,
}

/// The causes that code acts on, and that other tools' protocols have codes for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    NoSuchProcess,
    NoSuchContainer,
    NoSuchPod,
    NoSuchFile,
    /// A network fault's peer matches nothing, which `allowNoEffect` does not excuse.
    NoSuchPeer,
    NoSuchRun,
    IdInUse,
    NeedsRoot,
}

/// Makes an [`Error`] of the kind `Failed`, with the arguments of `format!`.
#[macro_export]
macro_rules! failed {
    ($($format:tt)*) => { $crate::Error::failed(format!($($format)*)) };
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, cause: None, message: message.to_string(), help: None }
    }

    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn refused(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub fn no_match(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::NoMatch, message)
    }

    pub fn unsafe_now(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsafe, message)
    }

    pub fn occupied(claim: String, message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Occupied { claim }, message)
    }

    /// Adds help, after any that the error already has.
    pub fn with_help(self, help: impl fmt::Display) -> Self {
        let earlier = self.help.map(|earlier| earlier + HELP).unwrap_or_default();
        Self { help: Some(format!("{earlier}{help}")), ..self }
    }

    pub fn because(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Puts `context` and a colon before the message, and keeps the kind and the help.
    pub fn context(self, context: impl fmt::Display) -> Self {
        self.map_message(|message| format!("{context}: {message}"))
    }

    /// Rewrites the message, and keeps the kind and the help.
    pub fn map_message(self, rewrite: impl FnOnce(String) -> String) -> Self {
        Self { message: rewrite(self.message), ..self }
    }

    /// Rewrites both the message and the help.
    pub fn map_text(self, rewrite: impl Fn(&str) -> String) -> Self {
        Self { message: rewrite(&self.message), help: self.help.as_deref().map(&rewrite), ..self }
    }

    /// Masks the redactor's secrets in the message and the help.
    pub fn redacted(self, redactor: &Redactor) -> Self {
        self.map_text(|text| redactor.redact(text))
    }

    /// Whether Squall declined to act, as opposed to trying and failing.
    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, ErrorKind::Refused | ErrorKind::Unsafe)
    }

    /// The first line of the message, without the output of a program that may follow it.
    pub fn headline(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    /// The message and the help as one sentence, for a table cell or a log line.
    pub fn one_line(&self) -> String {
        match &self.help {
            Some(help) => format!("{}; {}", self.message, help.replace(HELP, "; ")),
            None => self.message.clone(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "{HELP}{help}"))
    }
}

impl std::error::Error for Error {}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::failed(invalid.message).with_help(invalid.help)
    }
}

/// Reports, the journal and the pipes between Squall's processes hold an error as the text that it shows.
impl Serialize for Error {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

/// The stored text has no kind, so an error is read back as `Failed`.
impl<'de> Deserialize<'de> for Error {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        Ok(match text.split_once(HELP) {
            Some((message, help)) => Self::failed(message).with_help(help),
            None => Self::failed(text),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_kind_and_the_help() {
        let error = Error::no_match("no pod matches").with_help("check the labels").context("fault `kill`");
        assert_eq!(error.kind, ErrorKind::NoMatch);
        assert_eq!(error.to_string(), "fault `kill`: no pod matches\nhelp: check the labels");
        assert_eq!(error.one_line(), "fault `kill`: no pod matches; check the labels");
    }

    #[test]
    fn an_error_is_stored_as_its_text_and_read_back_with_its_help_apart() {
        let error = failed!("port {} is taken", 80).with_help("choose another");
        let stored = serde_json::to_string(&error).unwrap();
        assert_eq!(stored, r#""port 80 is taken\nhelp: choose another""#);
        assert_eq!(serde_json::from_str::<Error>(&stored).unwrap(), error);
    }
}
