//! What `squall run` writes and prints about all its runs together.

use std::borrow::Cow;

use serde_json::json;
use squall_core::exit::Exit;
use squall_core::result::{RunResult, Verdict};
use squall_core::words::printable;
use squall_report::{JunitRun, Repeats};
use squall_runner::Failure;

use super::{ReportFlags, file};
use crate::output::{self, CommandResult, Output};

/// One scenario that was run, or tried.
pub(crate) struct Ran {
    pub(crate) name: String,
    pub(crate) result: CommandResult<RunResult>,
}

impl Ran {
    pub(crate) fn exit(&self) -> Exit {
        self.result.as_ref().map_or_else(|failure| failure.exit, RunResult::exit)
    }

    pub(crate) fn to_json(&self) -> serde_json::Value {
        self.result
            .as_ref()
            .map_or_else(Failure::to_json, |result| serde_json::to_value(result).unwrap_or_default())
    }
}

pub(crate) struct Summary<'a> {
    /// The runs in order, with the repeats of a scenario together.
    ran: &'a [Ran],
    /// How often each scenario was to run.
    times: usize,
    /// The tally of each scenario that began. It is empty without `--repeat`.
    repeats: Vec<Repeats>,
}

/// A run as the JUnit and Markdown files name it.
#[expect(clippy::large_enum_variant, reason = "nearly every run is judged")]
enum NamedRun<'a> {
    Judged(Cow<'a, RunResult>),
    Errored { name: String, message: String },
}

impl NamedRun<'_> {
    fn as_junit(&self) -> JunitRun<'_> {
        match self {
            Self::Judged(result) => JunitRun::Judged(result),
            Self::Errored { name, message } => JunitRun::Errored { name, message },
        }
    }
}

fn verdict(ran: &Ran) -> Option<Verdict> {
    ran.result.as_ref().ok().map(|result| result.verdict)
}

impl<'a> Summary<'a> {
    pub(crate) fn new(ran: &'a [Ran], times: usize) -> Self {
        let tally = |runs: &[Ran]| {
            // An interrupt says nothing about the scenario.
            let ended = runs.iter().filter(|each| each.exit() != Exit::Interrupted);
            Repeats::new(&runs[0].name, times, &ended.map(verdict).collect::<Vec<_>>())
        };
        Self { ran, times, repeats: ran.chunks(times).filter(|_| times > 1).map(tally).collect() }
    }

    /// Writes the JUnit and Markdown files. Gives the exit code of any that could not be written.
    pub(crate) fn write(&self, flags: &ReportFlags) -> Exit {
        let is_interrupted = self.ran.iter().any(|each| each.exit() == Exit::Interrupted);
        if is_interrupted || (flags.junit.is_none() && flags.markdown.is_none()) {
            return Exit::Success;
        }
        let named: Vec<_> = (0..self.ran.len()).map(|place| self.named(place)).collect();
        let runs: Vec<JunitRun> = named.iter().map(NamedRun::as_junit).collect();
        let flaky: Vec<_> = (self.repeats.iter().filter(|each| each.flaky))
            .map(|each| {
                (format!("{} (flaky)", each.name), format!("the verdict is flaky in {}", each.tally()))
            })
            .collect();
        let flags_of_flaky = flaky.iter().map(|(name, message)| JunitRun::Errored { name, message });
        let suites: Vec<JunitRun> = runs.iter().copied().chain(flags_of_flaky).collect();
        let written = [
            flags.junit.as_ref().map(|path| file::write(path, &squall_report::junit(&suites))),
            (flags.markdown.as_ref())
                .map(|path| file::write(path, &squall_report::markdown(&runs, &self.repeats))),
        ];
        let failures = written.into_iter().flatten().filter_map(Result::err);
        let exits =
            failures.inspect(|failure| output::error(&failure.to_string())).map(|failure| failure.exit);
        exits.max().unwrap_or(Exit::Success)
    }

    /// A run under a name that tells it from its repeats, which CI systems would otherwise merge.
    fn named(&self, place: usize) -> NamedRun<'a> {
        let Ran { name, result } = &self.ran[place];
        let name =
            if self.times == 1 { name.clone() } else { format!("{name} (run {})", place % self.times + 1) };
        match result {
            Ok(result) if self.times == 1 => NamedRun::Judged(Cow::Borrowed(result)),
            Ok(result) => NamedRun::Judged(Cow::Owned(RunResult { name, ..result.clone() })),
            Err(failure) => NamedRun::Errored { name, message: failure.to_string() },
        }
    }

    pub(crate) fn print(&self, output: Output) {
        if self.repeats.is_empty() {
            let rows: Vec<_> = self.ran.iter().map(|each| (each.name.clone(), verdict(each))).collect();
            output.text(&squall_report::overview(&rows));
        } else {
            output.text("");
        }
        for each in &self.repeats {
            let flag = if each.flaky { "  FLAKY: the runs did not all end alike" } else { "" };
            output.text(&format!("{}  {}{flag}", printable(&each.name), each.tally()));
        }
        let reports = self.ran.iter().enumerate().map(|(place, ran)| {
            let mut report = ran.to_json();
            if let Some(repeats) = self.repeats.get(place / self.times) {
                report["repeat"] = json!(repeats);
                report["repeat"]["run"] = json!(place % self.times + 1);
            }
            report
        });
        if output.is_json() {
            output.json(&reports.collect::<Vec<_>>());
        }
    }
}
