//! Data goes to stdout; progress, warnings and notices go to stderr.
//!
//! A write that fails never stops a command, which may have a rollback to finish. Lost data makes its exit an error,
//! unless the reader closed the pipe, as `head` does.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use squall_core::exit::Exit;
use squall_core::fault::Leftover;
use squall_core::words::printable;

use crate::failure::Failure;

/// Takes a level and a message.
type Diversion = Box<dyn Fn(&str, &str) + Send + Sync>;

static DIVERSION: OnceLock<Diversion> = OnceLock::new();
static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();
static IS_MUTED: AtomicBool = AtomicBool::new(false);

/// Drops notices, warnings and errors, or stops doing so.
pub(crate) fn mute(is_muted: bool) {
    IS_MUTED.store(is_muted, Ordering::Relaxed);
}

/// Sends notices, warnings and errors there instead of to stderr, for the rest of this process.
pub(crate) fn divert(to: impl Fn(&str, &str) + Send + Sync + 'static) {
    let _ = DIVERSION.set(Box::new(to));
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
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

    /// Prints a command's whole result, in the form that was asked for.
    pub(crate) fn data(self, text: &str, json: &impl Serialize) {
        self.text(text);
        self.json(json);
    }

    /// Printed only with `--output text`.
    pub(crate) fn text(self, text: &str) {
        if self.format == Format::Text {
            line(text.trim_end_matches('\n'));
        }
    }

    /// Printed only with `--output json`.
    pub(crate) fn json(self, json: &impl Serialize) {
        if self.format == Format::Json {
            print_json(json);
        }
    }

    pub(crate) fn failure(self, failure: &Failure) -> Exit {
        error(&failure.message);
        self.json(&failure.to_json());
        failure.exit
    }
}

/// On stdout, whatever the format.
pub(crate) fn line(text: &str) {
    note_failure(writeln!(anstream::stdout(), "{text}"));
}

/// Takes the outcome of a write to stdout.
pub(crate) fn note_failure(written: io::Result<()>) {
    if let Some(error) = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        let _ = STDOUT_ERROR.set(error);
    }
}

/// The exit of a command that has ended with `exit`, given whether all its output was written.
pub(crate) fn conclude(exit: Exit) -> Exit {
    let Some(failure) = STDOUT_ERROR.get() else { return exit };
    error(&format!("cannot write to stdout: {}", squall_os::error_text(failure)));
    exit.max(Exit::Error)
}

pub(crate) fn describe_leftover(id: &str, left: &Leftover) -> String {
    format!(
        "{}: {}\nhelp: it stays on record, and `squall recover` tries again. To undo it by hand: {}\n\
         help: after that, `squall destroy --forget {id}` drops the record",
        left.change, left.error, left.by_hand
    )
}

pub(crate) fn left_behind(id: &str, left: &Leftover) {
    error(&describe_leftover(id, left));
}

pub(crate) fn print_json(json: &impl Serialize) {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let written = serde_json::to_writer_pretty(&mut stdout, json).map_err(io::Error::from);
    note_failure(written.and_then(|()| writeln!(stdout)).and_then(|()| stdout.flush()));
}

/// Our own text, which may be styled.
pub(crate) fn notice(text: &str) {
    match DIVERSION.get() {
        Some(divert) => divert("info", text),
        None if IS_MUTED.load(Ordering::Relaxed) => {}
        None => _ = writeln!(anstream::stderr(), "{text}"),
    }
}

pub(crate) fn error(message: &str) {
    labelled("error", AnsiColor::Red, message);
}

pub(crate) fn warning(message: &str) {
    labelled("warning", AnsiColor::Yellow, message);
}

fn labelled(label: &str, colour: AnsiColor, message: &str) {
    if let Some(divert) = DIVERSION.get() {
        return divert(label, message);
    }
    let style = Style::new().bold().fg_color(Some(colour.into()));
    let lines: Vec<String> = message.lines().map(printable).collect();
    notice(&format!("{style}{label}{style:#}: {}", lines.join("\n")));
}
