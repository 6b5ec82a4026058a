//! Data goes to stdout; progress, warnings and notices go to stderr.
//!
//! A write that fails never stops a command, which may have a rollback to finish. But if data was lost the command
//! exits with an error, unless the reader closed the pipe, as `head` does.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use squall_core::Error;
use squall_core::diagnostic::Severity;
use squall_core::exit::Exit;
use squall_core::words::printable;
use squall_runner::{Failure, Level, Notice};

/// The result of a command: by default its exit code, or else the reason why it could not do its job.
pub(crate) type CommandResult<T = Exit> = Result<T, Failure>;

static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();
static IS_MUTED: AtomicBool = AtomicBool::new(false);
static REWORD: Mutex<Option<Reword>> = Mutex::new(None);

type Reword = Arc<dyn Fn(&str) -> String + Send + Sync>;

/// Runs `command`, and passes each notice, warning and error that it prints through `reword`.
pub(crate) fn reworded<T>(
    reword: impl Fn(&str) -> String + Send + Sync + 'static,
    command: impl FnOnce() -> T,
) -> T {
    let set = |reword: Option<Reword>| *REWORD.lock().unwrap_or_else(PoisonError::into_inner) = reword;
    set(Some(Arc::new(reword)));
    let outcome = command();
    set(None);
    outcome
}

fn rewording() -> Option<Reword> {
    REWORD.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

fn in_users_words(text: &str) -> String {
    rewording().map_or_else(|| text.to_owned(), |reword| reword(text))
}

/// Turns the printing of notices, warnings and errors off or on.
pub(crate) fn mute(is_muted: bool) {
    IS_MUTED.store(is_muted, Ordering::Relaxed);
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    /// Text goes to stderr, because stdout is for something that will be saved as it is.
    #[value(skip)]
    Aside,
    /// For a command that another one runs, and answers for.
    #[value(skip)]
    Nothing,
}

#[derive(Clone, Copy)]
pub(crate) struct Output {
    format: Format,
}

impl Output {
    pub(crate) fn new(format: Format) -> Self {
        Self { format }
    }

    pub(crate) fn is_json(self) -> bool {
        self.format == Format::Json
    }

    /// Whether another command answers for this one, and sees only its result.
    pub(crate) fn is_answered_for(self) -> bool {
        self.format == Format::Nothing
    }

    /// The same output, but with its text on stderr.
    pub(crate) fn aside(self) -> Self {
        if self.format == Format::Text { Self::new(Format::Aside) } else { self }
    }

    /// Prints a command's whole result, in the form that was asked for.
    pub(crate) fn data(self, text: &str, json: &impl Serialize) {
        self.text(text);
        self.json(json);
    }

    /// Prints `text`, but only with `--output text`.
    pub(crate) fn text(self, text: &str) {
        match self.format {
            Format::Text => line(text.trim_end_matches('\n')),
            Format::Aside => notice(text.trim_end_matches('\n')),
            Format::Json | Format::Nothing => {}
        }
    }

    /// Prints `json`, but only with `--output json`.
    pub(crate) fn json(self, json: &impl Serialize) {
        if self.format == Format::Json {
            print_json(json);
        }
    }

    pub(crate) fn failure(self, failure: &Failure) -> Exit {
        error(&failure.to_string());
        self.json(&failure.to_json());
        failure.exit
    }
}

/// Prints a line on stdout, whatever the format.
pub(crate) fn line(text: &str) {
    note_failure(writeln!(anstream::stdout(), "{text}"));
}

/// Remembers a failed write to stdout for `conclude`. A closed pipe does not count.
pub(crate) fn note_failure(written: io::Result<()>) {
    if let Some(error) = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        let _ = STDOUT_ERROR.set(error);
    }
}

/// The final exit code of a command: `exit`, raised to an error if some of its output could not be written.
pub(crate) fn conclude(exit: Exit) -> Exit {
    let Some(failure) = STDOUT_ERROR.get() else { return exit };
    error(&format!("cannot write to stdout: {}", squall_os::error_text(failure)));
    exit.max(Exit::Error)
}

/// Prints a notice of the runner on stderr.
pub(crate) fn tell(event: &Notice<'_>) {
    // A problem is reworded as plain text, before it is given any style.
    if let Notice::Problem { diagnostic, source } = event
        && rewording().is_some()
    {
        let problem = diagnostic.locate(source);
        let text = Error::failed(&problem.message).with_help(&problem.help).to_string();
        return if problem.severity == Severity::Error { error(&text) } else { warning(&text) };
    }
    let text = event.to_string();
    match event.level() {
        Level::Info => notice(&text),
        Level::Warning => warning(&text),
        Level::Error => error(&text),
    }
}

pub(crate) fn print_json(json: &impl Serialize) {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let written = serde_json::to_writer_pretty(&mut stdout, json).map_err(io::Error::from);
    note_failure(written.and_then(|()| writeln!(stdout)).and_then(|()| stdout.flush()));
}

/// Prints Squall's own text, which may be styled, on stderr.
pub(crate) fn notice(text: &str) {
    print_on_stderr(&in_users_words(text));
}

fn print_on_stderr(text: &str) {
    if !IS_MUTED.load(Ordering::Relaxed) {
        let _ = writeln!(anstream::stderr(), "{text}");
    }
}

pub(crate) fn error(message: &str) {
    labelled("error", AnsiColor::Red, message);
}

pub(crate) fn warning(message: &str) {
    labelled("warning", AnsiColor::Yellow, message);
}

fn labelled(label: &str, colour: AnsiColor, message: &str) {
    let style = Style::new().bold().fg_color(Some(colour.into()));
    let lines: Vec<String> = in_users_words(message).lines().map(printable).collect();
    print_on_stderr(&format!("{style}{label}{style:#}: {}", lines.join("\n")));
}
