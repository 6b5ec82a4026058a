//! Removes the earlier reports of a `run` whose command line could not be parsed, as when a variable in it was empty.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use squall_runner::Trust;

use super::destinations::ReportFlags;
use super::stale::{guess_names, remove};

pub(crate) fn remove_reports(args: &[OsString], grammar: clap::Command) {
    let Some(line) =
        RunLine::read(args, grammar).filter(|line| !line.has("dry-run") && !line.has("untrusted"))
    else {
        return;
    };
    let path = |name: &str| line.value(name).map(PathBuf::from);
    let flags = ReportFlags {
        out: path("out"),
        html: path("html"),
        junit: path("junit"),
        markdown: path("markdown"),
        out_dir: path("out-dir"),
    };
    let times = line
        .value("repeat")
        .and_then(|times| times.parse::<u16>().ok())
        .map_or(1, |times| times.clamp(1, 1000));
    // An unknown or empty flag may have been meant to move the reports, so those at the default paths stay.
    let is_unclear = line.has_unknown_flag
        || ["out", "html", "out-dir", "repeat"]
            .iter()
            .any(|name| line.has(name) && line.value(name).is_none());
    if is_unclear && flags.out_dir.is_none() {
        remove(flags.summaries().chain(flags.out.as_deref()).chain(flags.html.as_deref()), Trust::Person);
    } else {
        flags.remove_stale(&guess_names(&line.inputs), times.into(), &line.inputs, Trust::Person);
    }
}

/// The parts that can be recovered from a `run` command line that failed to parse.
#[derive(Default)]
struct RunLine {
    /// The known flags by name, each with its value if it has one that is not empty.
    flags: HashMap<String, Option<String>>,
    has_unknown_flag: bool,
    inputs: Vec<PathBuf>,
}

impl RunLine {
    fn read(args: &[OsString], mut grammar: clap::Command) -> Option<Self> {
        grammar.build();
        let run = grammar.find_subcommand("run").filter(|_| args.get(1).is_some_and(|word| word == "run"))?;
        let mut line = Self::default();
        let mut words = args[2..].iter().map(|word| word.to_string_lossy()).peekable();
        while let Some(word) = words.next() {
            // What follows is a command with flags of its own, unless it is the scenarios.
            if word == "--" {
                let are_scenarios = line.inputs.is_empty();
                line.inputs.extend(words.filter(|_| are_scenarios).map(|path| path.as_ref().into()));
                break;
            }
            if !word.starts_with('-') {
                line.inputs.push(word.as_ref().into());
                continue;
            }
            let word = word.trim_start_matches('-');
            let (name, value) =
                word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value.to_owned())));
            let Some(flag) = run.get_arguments().find(|flag| flag.get_long() == Some(name)) else {
                line.has_unknown_flag = true;
                // The next word may be the unknown flag's value, and not a scenario.
                words.next_if(|next| {
                    value.is_none() && !next.starts_with('-') && !Path::new(next.as_ref()).exists()
                });
                continue;
            };
            let next = || {
                words
                    .next_if(|next| flag.get_action().takes_values() && !next.starts_with('-'))
                    .map(Into::into)
            };
            line.flags.insert(name.to_owned(), value.or_else(next).filter(|value| !value.is_empty()));
        }
        Some(line)
    }

    fn has(&self, name: &str) -> bool {
        self.flags.contains_key(name)
    }

    fn value(&self, name: &str) -> Option<&str> {
        self.flags.get(name)?.as_deref()
    }
}
