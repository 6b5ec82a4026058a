//! Why a command could not do its job, and the exit code that it ends with.

use std::path::Path;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use squall_core::diagnostic::Invalid;
use squall_core::exit::Exit;
use squall_core::{Cause, Error};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub exit: Exit,
    pub error: Box<Error>,
    /// Further fields for `--output json`.
    pub details: Map<String, Value>,
}

impl Failure {
    pub fn new(exit: Exit, message: impl fmt::Display) -> Self {
        Self { exit, ..Error::failed(message).into() }
    }

    pub fn error(message: impl fmt::Display) -> Self {
        Error::failed(message).into()
    }

    /// Bad usage, or a refusal by policy.
    pub fn refused(message: impl fmt::Display) -> Self {
        Error::refused(message).into()
    }

    /// A failure of a file operation on `path`. `action` is a verb such as "read".
    pub fn io(action: &str, path: &Path, error: &io::Error) -> Self {
        Self::error(format!("cannot {action} {}: {}", path.display(), squall_os::error_text(error)))
    }

    pub fn help(self, help: impl fmt::Display) -> Self {
        Self { error: Box::new(self.error.with_help(help)), ..self }
    }

    pub fn because(self, cause: Cause) -> Self {
        Self { error: Box::new(self.error.because(cause)), ..self }
    }

    /// Puts `context` and a colon before the message.
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self { error: Box::new(self.error.context(context)), ..self }
    }

    /// Raises the exit code to `exit`, so that this failure cannot hide a graver result that came before it.
    pub fn at_least(self, exit: Exit) -> Self {
        Self { exit: self.exit.max(exit), ..self }
    }

    /// Adds a field to the JSON output.
    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.details.insert(key.to_owned(), serde_json::to_value(value).unwrap_or_default());
        self
    }

    pub fn to_json(&self) -> Value {
        let own =
            [("error".to_owned(), self.to_string().into()), ("exitCode".to_owned(), self.exit.code().into())];
        Value::Object(own.into_iter().chain(self.details.clone()).collect())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit = if error.is_refusal() { Exit::Refused } else { Exit::Error };
        Self { exit, error: Box::new(error), details: Map::new() }
    }
}

impl From<Invalid> for Failure {
    fn from(invalid: Invalid) -> Self {
        Error::from(invalid).into()
    }
}

impl From<squall_journal::Error> for Failure {
    fn from(error: squall_journal::Error) -> Self {
        Error::from(error).into()
    }
}
