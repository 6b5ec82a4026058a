//! The shell commands that repeat a `find` and its breaking point. They hold no secret.

use std::path::Path;
use std::time::Duration;

use squall_core::document::{Node, parse_flag_value};
use squall_core::event::Symptom;
use squall_core::result::Verdict;
use squall_core::scenario::Override;
use squall_core::search::{Search, Trial};
use squall_core::secrets::Withheld;
use squall_core::units::{Dur, format_duration};
use squall_core::words::shell_word;
use squall_report::Reproduction;

use super::findings::secrets_to_set;
use crate::commands::find::{Args, USUAL_PRECISION};
use crate::flags::SearchFlags;

/// How a scenario refers to a variable, which is how `Withheld` marks the place of a secret.
const VARIABLE: &str = "${env:";

pub(crate) fn of(args: &Args, result: &Search, withheld: Withheld) -> Reproduction {
    let flags = &args.search;
    let typed = Typed::of(flags, withheld);
    let vary = &args.vary;
    let [gentle, harsh] = [vary.range.gentle, vary.range.harsh].map(|end| vary.scale.write(end));
    let find = |from: &str, to: &str, more: Vec<String>| {
        let range = option("--vary", &format!("{}={from}..{to}", vary.parameter));
        let seed = option("--seed", &result.seed.to_string());
        typed.line("find", [vec![range], typed.search_only.clone(), more, vec![seed]].concat())
    };

    let breaking_point = result.breaks_at.as_ref().map(|value| {
        let mut broken = result.trials.iter().filter(|trial| trial.verdict == Verdict::Violated);
        match broken.rfind(|trial| trial.value.as_ref() == Some(value)) {
            Some(trial) if is_an_ordinary_run(flags, result, trial) => {
                let set = option("--set", &format!("{}={value}", vary.parameter));
                typed.line("run", vec![set, option("--seed", &trial.seed.to_string())])
            }
            _ => {
                // Its reports must not replace the page that gives the command.
                let folder = path_option("--out-dir", &flags.out_dir.join("breaking-point"));
                let from = result.holds_at.as_ref().unwrap_or(&gentle);
                find(
                    from,
                    if from == value { &harsh } else { value },
                    vec![option("--require", value), folder],
                )
            }
        }
    });
    let given = [
        (args.precision != USUAL_PRECISION).then(|| option("--precision", &format!("{}%", args.precision.0))),
        args.require.as_ref().map(|value| option("--require", value)),
        (flags.out_dir != Path::new("reports")).then(|| path_option("--out-dir", &flags.out_dir)),
        flags.junit.as_ref().map(|path| path_option("--junit", path)),
        flags.markdown.as_ref().map(|path| path_option("--markdown", path)),
    ];
    let search = find(&gentle, &harsh, given.into_iter().flatten().collect());
    Reproduction { breaking_point, search, needs: typed.needs }
}

/// Whether `squall run` would judge the trial as the search did. It would not without a file, nor where the search set a
/// limit of its own, allowed a load to fail in the baseline, or saw the failure only after the trial.
fn is_an_ordinary_run(flags: &SearchFlags, result: &Search, trial: &Trial) -> bool {
    let command_hung = !flags.command.command.is_empty() && trial.symptom == Some(Symptom::Hangs);
    flags.file.is_some()
        && flags.timeout.is_none()
        && !command_hung
        && result.fault.is_some()
        && result.outlived.is_none()
}

/// What was typed, as shell words.
struct Typed {
    /// The file and the flags that `run` takes too.
    shared: Vec<String>,
    search_only: Vec<String>,
    /// The grants, and the command after `--`.
    last: Vec<String>,
    needs: Vec<String>,
}

impl Typed {
    fn of(flags: &SearchFlags, mut withheld: Withheld) -> Self {
        withheld.learn(&flags.command.command, &flags.urls);
        let mut needs = Vec::new();
        let mut shared = Vec::new();
        if let Some(file) = &flags.file {
            let name = file.to_string_lossy();
            shared.push(shell_word(&if name.starts_with('-') {
                format!("./{name}")
            } else {
                name.into_owned()
            }));
            if !file.is_file() || file.starts_with("/dev") {
                needs.push("the scenario came through a pipe, so give it again".to_owned());
            }
        }
        for (place, each) in flags.overrides.iter().enumerate() {
            let word = if holds_secret(each) {
                let variable = format!("SQUALL_SET_{}", place + 1);
                needs.push(format!(
                    "set {variable} to the value of `{}`, which is a secret and is not saved",
                    each.path
                ));
                format!("{}\"${variable}\"", shell_word(&format!("{}=", each.path)))
            } else {
                with_shell_variables(
                    &withheld.in_command(&["--set".to_owned(), format!("{}={}", each.path, each.value)]),
                )
                .split_off("--set ".len())
            };
            shared.push(format!("--set{}{word}", if each.path.starts_with('-') { '=' } else { ' ' }));
        }
        shared.extend(flags.strict.then(|| "--strict".to_owned()));

        let urls = flags.urls.iter().map(|url| {
            let quoted = format!("'{}'", withheld.in_url(url).replace('\'', r"'\''"));
            format!("--url {}", with_shell_variables(&quoted))
        });
        let times = [("--timeout", flags.timeout), ("--settle", flags.settle)];
        let times = times.into_iter().filter_map(|(flag, time)| Some(option(flag, &exactly(time?.0))));
        let stack = flags.stack.words().into_iter().map(|word| shell_word(&word));
        let search_only = stack.chain(urls).chain(times).collect();

        let mut last: Vec<String> = flags.grants.words().iter().map(|word| shell_word(word)).collect();
        last.extend(flags.command.decrypt.then(|| "--decrypt".to_owned()));
        if !flags.command.command.is_empty() {
            last.push(format!("-- {}", with_shell_variables(&withheld.in_command(&flags.command.command))));
        }
        needs.extend(secrets_to_set(&Vec::from_iter(withheld.made_up.into_keys())));
        Self { shared, search_only, last, needs }
    }

    fn line(&self, subcommand: &str, own: Vec<String>) -> String {
        [vec![format!("squall {subcommand}")], self.shared.clone(), own, self.last.clone()].concat().join(" ")
    }
}

fn holds_secret(given: &Override) -> bool {
    let mut document = Node::empty_map(&given.origin());
    let keys: Vec<&str> = given.path.split('.').skip(1).collect();
    document.set_path(&keys, parse_flag_value(&given.value, &given.origin()));
    !document.written_secrets().is_empty()
}

fn option(flag: &str, value: &str) -> String {
    format!("{flag}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell_word(value))
}

fn path_option(flag: &str, path: &Path) -> String {
    option(flag, &path.to_string_lossy())
}

/// A duration that reads back as the same.
fn exactly(time: Duration) -> String {
    let short = format_duration(time);
    if short.parse().is_ok_and(|Dur(read)| read == time) {
        short
    } else {
        format!("{}ms", time.as_nanos() as f64 / 1e6)
    }
}

/// Turns each `${env:NAME}` in a script whose words have only single quotes into the shell's own `"$NAME"`.
fn with_shell_variables(script: &str) -> String {
    let mut parts = script.split(VARIABLE);
    let mut shell = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match part.split_once('}').filter(|(name, _)| is_name(name)) {
            Some((name, rest)) => {
                let quote = if ends_inside_quotes(&shell) { "'" } else { "" };
                shell += &format!("{quote}\"${name}\"{quote}{rest}");
            }
            None => shell += &format!("{VARIABLE}{part}"),
        }
    }
    shell
}

fn ends_inside_quotes(script: &str) -> bool {
    let mut is_inside = false;
    let mut characters = script.chars();
    while let Some(character) = characters.next() {
        match character {
            '\'' => is_inside = !is_inside,
            '\\' if !is_inside => _ = characters.next(),
            _ => {}
        }
    }
    is_inside
}
