//! Why a command could not do its job.

use std::io;
use std::path::Path;

use serde_json::{Map, Value};
use squall_core::Error;
use squall_core::exit::Exit;

pub(crate) type CommandResult<T = Exit> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) exit: Exit,
    /// The first line says what went wrong. A line that begins `help:` says what to do.
    pub(crate) message: String,
    /// More fields for `--output json`.
    pub(crate) details: Map<String, Value>,
}

impl Failure {
    pub(crate) fn new(exit: Exit, message: impl Into<String>) -> Self {
        Self { exit, message: message.into(), details: Map::new() }
    }

    pub(crate) fn error(message: impl Into<String>) -> Self {
        Self::new(Exit::Error, message)
    }

    /// Bad usage, or a refusal by policy.
    pub(crate) fn refused(message: impl Into<String>) -> Self {
        Self::new(Exit::Refused, message)
    }

    /// `action` is such as "read".
    pub(crate) fn io(action: &str, path: &Path, error: &io::Error) -> Self {
        Self::error(format!("cannot {action} {}: {}", path.display(), squall_os::error_text(error)))
    }

    pub(crate) fn help(mut self, help: &str) -> Self {
        self.message = format!("{}\nhelp: {help}", self.message);
        self
    }

    pub(crate) fn with(mut self, key: &str, value: impl serde::Serialize) -> Self {
        self.details.insert(key.to_owned(), serde_json::to_value(value).unwrap_or_default());
        self
    }

    pub(crate) fn to_json(&self) -> Value {
        let own = [
            ("error".to_owned(), self.message.clone().into()),
            ("exitCode".to_owned(), self.exit.code().into()),
        ];
        Value::Object(own.into_iter().chain(self.details.clone()).collect())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(if error.is_refusal() { Exit::Refused } else { Exit::Error }, error.to_string())
    }
}

impl From<squall_core::diagnostic::Invalid> for Failure {
    fn from(invalid: squall_core::diagnostic::Invalid) -> Self {
        Self::error(invalid.message).help(&invalid.help)
    }
}
