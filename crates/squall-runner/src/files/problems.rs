//! Reports the problems of scenario files as they are found, and keeps them for the JSON output.

use squall_core::Error;
use squall_core::diagnostic::{Diagnostic, Located, Severity, Source};
use squall_core::exit::Exit;
use squall_core::words::{count, printable};

use crate::failure::{Failure, Result};
use crate::invocation::Invocation;
use crate::notice::Notice;

pub struct Problems<'a> {
    invocation: &'a Invocation,
    /// Whether warnings count as errors.
    is_strict: bool,
    reported: Vec<Located>,
}

impl<'a> Problems<'a> {
    pub fn new(invocation: &'a Invocation) -> Self {
        Self { invocation, is_strict: false, reported: Vec::new() }
    }

    pub fn strict(self, is_strict: bool) -> Self {
        Self { is_strict, ..self }
    }

    pub fn report(&mut self, diagnostics: impl IntoIterator<Item = Diagnostic>, source: &Source) {
        for mut diagnostic in diagnostics {
            if self.is_strict {
                diagnostic.severity = Severity::Error;
            }
            self.invocation.notify(Notice::Problem { diagnostic: &diagnostic, source });
            self.reported.push(diagnostic.locate(source));
        }
    }

    /// Like `report`, but without quoting the lines, which hold secrets.
    pub fn report_unquoted(&mut self, diagnostics: Vec<Diagnostic>, source: &Source) {
        for located in diagnostics.iter().map(|diagnostic| diagnostic.locate(source)) {
            self.invocation.notify(Notice::Error(Error::failed(printable(&located.to_string()))));
            self.reported.push(located);
        }
    }

    fn errors(&self) -> impl Iterator<Item = &Located> {
        self.reported.iter().filter(|each| each.severity == Severity::Error)
    }

    /// Returns the warnings, unless there was an error.
    pub fn unless_errors(self, exit: Exit, conclusion: &str) -> Result<Vec<Located>> {
        if self.errors().next().is_none() { Ok(self.reported) } else { Err(self.failure(exit, conclusion)) }
    }

    pub fn failure(self, exit: Exit, conclusion: &str) -> Failure {
        let errors: Vec<String> = self.errors().map(Located::to_string).collect();
        let failure = Failure::new(exit, format!("{conclusion} ({})", count(errors.len() as u64, "problem")));
        // On stderr the problems are printed above the conclusion. The JSON output has to include them itself.
        failure.with("error", errors.join("\n")).with("valid", false).with("diagnostics", self.reported)
    }
}
