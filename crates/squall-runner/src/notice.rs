//! The notices shown to the user while a command works. The terminal and the daemon's log both show them.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use squall_core::diagnostic::{Diagnostic, Source};
use squall_core::fault::Leftover;
use squall_core::result::Verdict;
use squall_core::scenario::Scenario;
use squall_core::search::Trial;
use squall_core::units::format_duration;
use squall_core::words::{printable, quote};
use squall_core::{Error, failed};
use squall_k8s::HALT_CONFIG_MAP;

pub enum Notice<'a> {
    /// An error or a warning in a scenario file.
    Problem {
        diagnostic: &'a Diagnostic,
        source: &'a Source,
    },
    /// One of the given files is only a base for others, and is not run.
    OnlyABase {
        file: &'a Path,
    },
    /// A scenario asked for an environment variable that the caller may not read.
    VariableHidden {
        name: &'a str,
    },
    /// The scenario runs shell commands, which the person should see first.
    RunsCommands(&'a Scenario),
    /// A change of an earlier run has just been undone.
    Undone {
        run: &'a str,
        change: &'a str,
    },
    /// An undo has just failed, and its lease stays in the journal.
    LeftBehind {
        run: &'a str,
        leftover: &'a Leftover,
    },
    /// The sweep before a run found a change that an earlier run has left, and could not undo it either.
    StillLeftBehind {
        run: &'a str,
        leftover: &'a Leftover,
    },
    /// A change that is marked in a cluster, and is in no journal here, could not be undone.
    MarkLeftBehind(&'a Leftover),
    WaitingForKilledRunner {
        run: &'a str,
    },
    /// This process's container stops when the process does, so the watchdog cannot outlive it.
    WatchdogCannotOutlive,
    /// This process may not read whether the namespace is halted.
    HaltHidden {
        namespace: &'a str,
    },
    /// Something that Squall is doing which the person might not expect.
    Note(&'a str),
    SearchStarted {
        name: &'a str,
        seed: u64,
    },
    /// A trial has ended. `label` names its faults or value. `time_left` is an estimate, and `None` after the last
    /// trial.
    TrialEnded {
        number: usize,
        label: &'a str,
        trial: &'a Trial,
        time_left: Option<Duration>,
    },
    /// Any other trouble that does not stop the command.
    Warning(Error),
    /// Any other trouble that makes the command fail, once it has done the rest of its work.
    Error(Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Info,
    Warning,
    Error,
}

impl Notice<'_> {
    pub fn level(&self) -> Level {
        match self {
            // The text of a problem begins with its own severity.
            Self::Problem { .. }
            | Self::OnlyABase { .. }
            | Self::RunsCommands(_)
            | Self::Undone { .. }
            | Self::WaitingForKilledRunner { .. }
            | Self::Note(_)
            | Self::SearchStarted { .. }
            | Self::TrialEnded { .. } => Level::Info,
            Self::VariableHidden { .. }
            | Self::StillLeftBehind { .. }
            | Self::WatchdogCannotOutlive
            | Self::HaltHidden { .. }
            | Self::Warning(_) => Level::Warning,
            Self::LeftBehind { .. } | Self::MarkLeftBehind(_) | Self::Error(_) => Level::Error,
        }
    }
}

/// The text of an `Info` notice is safe to print as it is. That of the other levels may hold control characters.
impl fmt::Display for Notice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Problem { diagnostic, source } => writeln!(f, "{}", diagnostic.render(source)),
            Self::OnlyABase { file } => {
                let name = printable(&file.display().to_string());
                write!(f, "note: {name} is no whole scenario, so it is used only as a base")
            }
            Self::Note(text) => write!(f, "note: {}", printable(text)),
            Self::VariableHidden { name } => {
                write!(f, "`{name}` counts as unset: --untrusted hides it without --allow-commands")
            }
            Self::RunsCommands(scenario) => {
                write!(f, "{} runs these commands:", printable(&scenario.experiment.name))?;
                scenario.commands.iter().try_for_each(|(owner, command)| {
                    let lines: Vec<String> = command.written().lines().map(printable).collect();
                    write!(f, "\n  {owner}: {}", lines.join("\n    "))
                })
            }
            Self::Undone { run, change } => {
                f.write_str(&printable(&format!("undid a change that {run} had left ({change})")))
            }
            Self::LeftBehind { run, leftover } => left_behind(run, leftover).fmt(f),
            Self::StillLeftBehind { run, leftover } => {
                left_behind(run, leftover).context(format!("run {run} left something behind")).fmt(f)
            }
            Self::MarkLeftBehind(Leftover { change, error, by_hand }) => {
                failed!("{change}: {}", printable(error))
                    .with_help(format!("to undo it by hand: {by_hand}"))
                    .fmt(f)
            }
            Self::WaitingForKilledRunner { run } => {
                write!(f, "waiting for the killed runner of {run} to exit")
            }
            Self::WatchdogCannotOutlive => failed!(
                "the watchdog cannot outlive this process, whose container ends with it \
                 (it is PID 1, or that one's only job)"
            )
            .with_help("keep SQUALL_HOME on a volume, and run `squall recover` if the container is killed")
            .fmt(f),
            Self::HaltHidden { namespace } => failed!(
                "`squall halt --context` cannot stop this Squall in namespace {}, \
                 because it may not read the halt there",
                quote(namespace)
            )
            .with_help(format!("let it `get` the ConfigMap `{HALT_CONFIG_MAP}` in that namespace"))
            .fmt(f),
            Self::SearchStarted { name, seed } => write!(f, "{} (seed {seed})", printable(name)),
            Self::TrialEnded { number, label, trial, time_left } => {
                let again = if trial.confirmation { " again" } else { "" };
                let left = time_left.map(|left| format!(" (about {} left)", format_duration(left)));
                let line = format!(
                    "{number:>4}  {label}{again}: {}{}",
                    trial_result(trial),
                    left.unwrap_or_default()
                );
                f.write_str(&printable(&line))
            }
            Self::Warning(ref error) | Self::Error(ref error) => error.fmt(f),
        }
    }
}

/// The error for a change that a run left behind, with help on how to undo it or drop its record.
fn left_behind(run: &str, Leftover { change, error, by_hand }: &Leftover) -> Error {
    failed!("{change}: {error}")
        .with_help(format!(
            "it stays on record, and `squall recover` tries again. To undo it by hand: {by_hand}"
        ))
        .with_help(format!("after that, `squall destroy --forget {run}` drops the record"))
}

fn trial_result(trial: &Trial) -> String {
    match (trial.verdict, &trial.cause) {
        (Verdict::Violated, Some(cause)) => format!("broke: {cause}"),
        (Verdict::Held, _) => "held".to_owned(),
        _ if trial.landed.is_empty() => "touched nothing".to_owned(),
        _ if trial.landed.len() < trial.faults.len() => format!("only {} landed", trial.landed.join(" + ")),
        _ => format!("inconclusive: {}", trial.reason),
    }
}
