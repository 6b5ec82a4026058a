//! Problems in what a person wrote: where, what, and how to fix it.

pub(crate) mod pasted;

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::Serialize;

use crate::secrets::{Redactor, mask_source};
use crate::words::printable;

/// The most diagnostics that are kept. Further problems are only counted.
const MOST_DIAGNOSTICS: usize = 100;

/// Why a value is invalid and how to fix it, without a position in the file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}\n{help}")]
pub struct Invalid {
    pub message: String,
    pub help: String,
}

impl Invalid {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into() }
    }
}

/// A problem with a map as a whole, although each value is valid. The error points at `key` if the map has it.
#[derive(Clone, Debug)]
pub struct Problem {
    pub key: &'static str,
    pub invalid: Invalid,
}

impl Problem {
    pub fn new(key: &'static str, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { key, invalid: Invalid::new(message, help) }
    }
}

/// Where a value came from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// A range of bytes in the file.
    File(Range<usize>),
    /// A range of bytes in a file that is extended.
    Base(Arc<Base>, Range<usize>),
    /// A command-line flag, without its value.
    Flag(Arc<str>),
    #[default]
    Unknown,
}

impl Origin {
    /// The folder of the extended file that the value came from. `None` for any other origin, or if that folder is the
    /// same as that of the file being read.
    pub fn folder(&self) -> Option<&Path> {
        match self {
            Self::Base(base, _) => base.folder.as_deref(),
            _ => None,
        }
    }

    pub(crate) fn is_concealed(&self) -> bool {
        matches!(self, Self::Base(base, _) if base.is_concealed)
    }
}

/// A file that another one names under `extends`.
#[derive(PartialEq, Eq)]
pub struct Base {
    pub source: Source,
    /// Its folder as an absolute path. `None` if that is also the folder of the file that is being read.
    pub folder: Option<PathBuf>,
    /// Whether an untrusted scenario named this file, in which case no error may quote its contents.
    pub is_concealed: bool,
}

impl fmt::Debug for Base {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.name.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    #[default]
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub origin: Origin,
    pub message: String,
    pub help: String,
}

/// A file's name and text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    pub text: String,
}

/// A diagnostic with its place worked out, for programs to read.
#[derive(Clone, Debug, Serialize)]
pub struct Located {
    pub severity: Severity,
    pub file: String,
    pub line: Option<usize>,
    pub column: Option<usize>,
    pub message: String,
    pub help: String,
}

impl fmt::Display for Located {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.line, self.column) {
            (Some(line), Some(column)) => write!(f, "{}:{line}:{column}: ", self.file)?,
            _ if self.file.is_empty() => {}
            _ => write!(f, "{}: ", self.file)?,
        }
        write!(f, "{} ({})", self.message, self.help)
    }
}

impl Diagnostic {
    pub fn error(origin: &Origin, invalid: Invalid) -> Self {
        Self {
            severity: Severity::Error,
            origin: origin.clone(),
            message: invalid.message,
            help: invalid.help,
        }
    }

    /// Works out the file, line and column. `source` is the file being read; a problem in a file that it extends is
    /// located in that file.
    pub fn locate(&self, source: &Source) -> Located {
        let (source, span) = self.place(source);
        let before = span.clone().map(|span| &source.text[..span.start]);
        let mut located = Located {
            severity: self.severity,
            file: source.name.clone(),
            line: before.map(|before| before.matches('\n').count() + 1),
            column: before.map(|before| before.chars().rev().take_while(|c| *c != '\n').count() + 1),
            message: match &self.origin {
                Origin::Flag(flag) => format!("{flag}: {}", self.message),
                _ => self.message.clone(),
            },
            help: self.help.clone(),
        };
        // Pasted characters may be invisible to the reader, so the help names them.
        let marked = span.map_or("", |span| &source.text[span]);
        let pasted = pasted::fence(marked, |_, _| !self.origin.is_concealed())
            .or_else(|| [marked, &self.message, &self.help].into_iter().find_map(pasted::invisible_space));
        if let Some(pasted) = pasted.filter(|pasted| !self.message.contains(&pasted.what)) {
            located.help =
                format!("the cause may be {}: {}. Otherwise, {}", pasted.what, pasted.help, self.help);
        }
        located
    }

    /// The compiler-style text, in ANSI colours. Secrets on the quoted line are masked.
    pub fn render(&self, source: &Source) -> String {
        let located = self.locate(source);
        let (source, span) = self.place(source);
        let level = if self.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        let name = printable(&source.name);
        let help = printable(&located.help);
        let title = Group::with_title(level.primary_title(printable(&located.message)));
        let group = match span {
            Some(_) if self.origin.is_concealed() => {
                let place = annotate_snippets::Origin::path(name).line(located.line.unwrap_or(1));
                title.element(place).element(Level::HELP.message(help))
            }
            Some(span) => {
                let from = source.text[..span.start].rfind('\n').map_or(0, |newline| newline + 1);
                let line = source.text[from..].lines().next().unwrap_or_default();
                let marked = (span.start - from).min(line.len())..(span.end - from).min(line.len());
                let snippet =
                    Snippet::source(mask_source(line)).line_start(located.line.unwrap_or(1)).path(name);
                title.element(snippet.annotation(AnnotationKind::Primary.span(marked).label(help)))
            }
            None if name.is_empty() => title.element(Level::HELP.message(help)),
            None => title.element(annotate_snippets::Origin::path(name)).element(Level::HELP.message(help)),
        };
        Renderer::styled().render(&[group])
    }

    fn place<'a>(&'a self, source: &'a Source) -> (&'a Source, Option<Range<usize>>) {
        let (source, span) = match &self.origin {
            Origin::File(span) => (source, span),
            Origin::Base(base, span) => (&base.source, span),
            Origin::Flag(_) | Origin::Unknown => return (source, None),
        };
        (source, source.text.get(span.clone()).map(|_| span.clone()))
    }
}

/// Collects problems, so that all of them can be reported at once.
#[derive(Debug, Default)]
pub struct Diagnostics {
    list: Vec<Diagnostic>,
    errors: usize,
    dropped: usize,
}

impl Diagnostics {
    pub fn push(&mut self, mut diagnostic: Diagnostic) {
        if diagnostic.origin.is_concealed() {
            diagnostic.message = "there is a problem here, in a file that is extended".to_owned();
            diagnostic.help =
                "--untrusted does not quote such a file; validate without it to see more".to_owned();
        }
        self.errors += usize::from(diagnostic.severity == Severity::Error);
        // An anchor that is used twice would otherwise be reported twice.
        if self.list.contains(&diagnostic) {
            return;
        }
        if self.is_full() {
            self.dropped += 1;
        } else {
            self.list.push(diagnostic);
        }
    }

    pub fn error(&mut self, origin: &Origin, message: impl Into<String>, help: impl Into<String>) {
        self.push(Diagnostic::error(origin, Invalid::new(message, help)));
    }

    pub fn warn(&mut self, origin: &Origin, message: impl Into<String>, help: impl Into<String>) {
        self.report(Severity::Warning, origin, Invalid::new(message, help));
    }

    pub fn report(&mut self, severity: Severity, origin: &Origin, invalid: Invalid) {
        self.push(Diagnostic { severity, ..Diagnostic::error(origin, invalid) });
    }

    /// The value, or `None` after reporting why there is none.
    pub fn value<T>(&mut self, origin: &Origin, value: Result<T, Invalid>) -> Option<T> {
        value.map_err(|invalid| self.push(Diagnostic::error(origin, invalid))).ok()
    }

    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    /// Whether further problems would only be counted.
    pub fn is_full(&self) -> bool {
        self.list.len() >= MOST_DIAGNOSTICS
    }

    pub(crate) fn redact(&mut self, redactor: &Redactor) {
        for diagnostic in &mut self.list {
            diagnostic.message = redactor.redact(&diagnostic.message);
            diagnostic.help = redactor.redact(&diagnostic.help);
        }
    }

    /// The diagnostics sorted by position: first those in the file itself, then those in each file that it extends.
    pub fn into_sorted(mut self) -> Vec<Diagnostic> {
        self.list.sort_by_cached_key(|diagnostic| match &diagnostic.origin {
            Origin::File(span) => (0, String::new(), span.start),
            Origin::Base(base, span) => (1, base.source.name.clone(), span.start),
            Origin::Flag(_) | Origin::Unknown => (2, String::new(), 0),
        });
        if self.dropped > 0 {
            self.list.push(Diagnostic {
                severity: if self.has_errors() { Severity::Error } else { Severity::Warning },
                origin: Origin::Unknown,
                message: format!("there are more than {MOST_DIAGNOSTICS} problems"),
                help: "mend those above and try again".to_owned(),
            });
        }
        self.list
    }
}
