//! One action of a spec, checked, as a kind.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value, json};
use squall_core::fault::{About, Impact, Reversal, Surface};
use squall_core::secrets::is_secret_key;
use squall_core::words::{flag_name, printable, quote};
use squall_core::{Error, failed};

use super::files::SpecFile;
use super::spec;
use super::spec::Flag;

const DEFAULT_LIMIT: Duration = Duration::from_secs(30);
/// The longest `commandTimeout`. An undo may wait for it three times, and must end within 10 minutes.
const LONGEST_LIMIT: Duration = Duration::from_secs(180);
const LONGEST_NAME: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RunMode {
    /// `create` answers and exits.
    OneShot,
    /// `create` goes on for as long as the fault does.
    Resident { must_confirm: bool },
}

pub(super) struct Action {
    pub(super) about: About,
    pub(super) spec: PathBuf,
    pub(super) program: PathBuf,
    pub(super) flags: Vec<Flag>,
    pub(super) mode: RunMode,
    pub(super) limit: Duration,
}

impl Action {
    /// Checks an action of a spec. Each flag that has to be left out is reported in `problems`.
    pub(super) fn new(
        file: &SpecFile,
        item: &spec::Item,
        written: &spec::Action,
        reserved: &[&str],
        problems: &mut Vec<Error>,
    ) -> Result<Self, Error> {
        for word in [&item.target, &written.action] {
            check_name(word)?;
            if word == "help" {
                return Err(failed!("`help` is a word of the command line").with_help("choose another name"));
            }
        }
        if let Some(scope) = item.scope.as_deref().filter(|scope| !matches!(*scope, "" | "host")) {
            return Err(failed!("its scope is {}, and a plugin can only act on the `host`", quote(scope)));
        }
        if item.prepare.as_ref().is_some_and(|prepare| prepare.required) {
            return Err(failed!("it requires `prepare`, which a plugin cannot have"));
        }
        let limit = written.command_timeout.map_or(DEFAULT_LIMIT, |limit| limit.0);
        if limit.is_zero() || limit > LONGEST_LIMIT {
            return Err(failed!("`commandTimeout` is out of range")
                .with_help("write a duration above zero, up to `3m`"));
        }
        let name = format!("{}.{}", item.target, written.action);
        let program = file.executor(&written.programs, &item.target)?;
        let all = written.matchers.iter().chain(&written.flags).chain(&item.flags);
        let flags = usable_flags(&name, all, reserved, problems)?;
        let (mode, lands_when) = match (written.action_process_hang, written.confirms) {
            (false, _) => (RunMode::OneShot, "its executor reports success"),
            (true, true) => {
                (RunMode::Resident { must_confirm: true }, "its executor reports success and keeps running")
            }
            (true, false) => (RunMode::Resident { must_confirm: false }, "its executor keeps running"),
        };
        let summary =
            [&written.short_desc, &item.short_desc].into_iter().flatten().map(|text| one_line(text));
        let summary = summary.into_iter().find(|text| !text.is_empty());
        let example = (flags.iter().filter(|flag| flag.must_be_given()))
            .map(|flag| (leak(flag.name.clone()), leak(example_value(flag, written.example.as_deref()))));
        let about = About {
            name: leak(name),
            summary: leak(summary.as_deref().unwrap_or("A plugin's fault").trim_end_matches('.').to_owned()),
            lands_when,
            impact: Impact::Undeclared,
            acts_on: Surface::Machine,
            only_disrupts: false,
            reversal: Reversal::Leased,
            in_container: false,
            example: example.collect::<Vec<_>>().leak(),
        };
        Ok(Self { about, spec: file.path.clone(), program, flags, mode, limit })
    }

    pub(super) fn schema(&self) -> Value {
        let property = |flag: &Flag| {
            let mut description = one_line(flag.desc.as_deref().unwrap_or_default());
            if let Some(default) = flag.default_value().filter(|_| !is_secret_key(&flag.name)) {
                description += &format!(" Default: {}.", one_line(default));
            }
            let description = description.trim_start();
            let schema = if flag.no_args {
                json!({ "description": description, "type": "boolean" })
            } else {
                json!({ "description": description, "type": ["string", "number", "boolean"], "x-value": "text" })
            };
            (flag.name.clone(), schema)
        };
        let properties: Map<String, Value> = self.flags.iter().map(property).collect();
        let required: Vec<_> =
            self.flags.iter().filter(|flag| flag.must_be_given()).map(|flag| &flag.name).collect();
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
    }
}

fn usable_flags<'a>(
    kind: &str,
    all: impl Iterator<Item = &'a Flag>,
    reserved: &[&str],
    problems: &mut Vec<Error>,
) -> Result<Vec<Flag>, Error> {
    let mut flags: Vec<Flag> = Vec::new();
    for flag in all {
        check_name(&flag.name)?;
        let typed = flag_name(&flag.name);
        if reserved.contains(&typed.as_str()) {
            let clash =
                failed!("`--{typed}` belongs to `squall create`").with_help("rename the flag, or remove it");
            if flag.required {
                return Err(clash);
            }
            problems.push(clash.context(format!("the flag `{}` of `{kind}` is skipped", flag.name)));
            continue;
        }
        match flags.iter().find(|earlier| flag_name(&earlier.name) == typed) {
            None => flags.push(flag.clone()),
            // An action may repeat a flag of its target.
            Some(earlier) if earlier.name == flag.name => {}
            Some(earlier) => {
                return Err(failed!("`{}` and `{}` are both `--{typed}`", earlier.name, flag.name));
            }
        }
    }
    Ok(flags)
}

fn check_name(name: &str) -> Result<(), Error> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_plain && name.starts_with(|c: char| c.is_ascii_lowercase()) && name.len() <= LONGEST_NAME {
        return Ok(());
    }
    Err(failed!("{} cannot be a name", quote(name)).with_help(format!(
        "begin with a small letter, and use up to {LONGEST_NAME} letters, digits, `-` and `_`"
    )))
}

/// The value that the spec's example gives the flag, if YAML and a shell both read it literally.
fn example_value(flag: &Flag, example: Option<&str>) -> String {
    if flag.no_args {
        return "true".to_owned();
    }
    let typed = format!("--{}", flag.name);
    let mut words = example.unwrap_or_default().split([' ', '\n', '=']).skip_while(|word| *word != typed);
    let is_plain = |word: &&str| {
        !word.is_empty()
            && !word.starts_with('-')
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "./_-".contains(c))
    };
    words.nth(1).filter(is_plain).unwrap_or("VALUE").to_owned()
}

fn one_line(text: &str) -> String {
    printable(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn leak(text: String) -> &'static str {
    text.leak()
}
