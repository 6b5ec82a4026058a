//! Finds out from which of the typed flags each flag of a translation came.
//!
//! A translation has no side effects, so it is repeated with one typed flag changed, and whatever changes in the result
//! came from that flag. No action has to say where its flags come from, and so none can forget to.

use squall_core::words::flag_name;

use super::create::is_ours;
use super::wording::Wording;
use super::words::{Words, is_switch};

/// The flags of `squall create` that are not parameters of a kind, and that no ChaosBlade command has.
const ENTRY_FLAGS: [&str; 9] = [
    "in-compose-service",
    "in-container",
    "in-count",
    "in-nodes",
    "in-pods",
    "in-ssh",
    "in-ssh-key",
    "ramp-from",
    "ramp-over",
];

/// The flags and the environment variables of a Squall command, with their values.
pub(super) type Settings = Vec<(String, String)>;

/// `parameters` are those of the kind that `given` becomes. `translate` gives `None` for a command that it refuses.
pub(super) fn wording(
    given: &Words,
    parameters: &[String],
    translate: impl Fn(Words) -> Option<Settings>,
) -> Wording {
    let settings = translate(given.clone()).unwrap_or_default();
    let typed: Vec<_> = given.flags.iter().filter(|(name, _)| !is_ours(name)).cloned().collect();
    let changed_by = |change: fn(&mut Words, &str)| -> Vec<(&String, &String)> {
        let mut pairs = Vec::new();
        for (theirs, _) in &typed {
            let mut other = given.clone();
            change(&mut other, theirs);
            let Some(other) = translate(other) else { continue };
            pairs
                .extend(settings.iter().filter(|each| !other.contains(each)).map(|(ours, _)| (ours, theirs)));
        }
        pairs
    };
    let same_name = typed.iter().map(|(name, _)| (name, name)).collect();
    // Leaving a flag out can change more than its own counterpart, so that counts only if another value shows nothing.
    let evidence = [changed_by(vary), changed_by(|words, name| _ = words.take(name)), same_name];
    let names = (settings.iter().map(|(name, _)| name.clone()))
        .chain(parameters.iter().map(|parameter| flag_name(parameter)))
        .chain(ENTRY_FLAGS.map(str::to_owned));
    let with_sources = |name: String| {
        let from = |pairs: &Vec<(&String, &String)>| -> Vec<String> {
            pairs.iter().filter(|(ours, _)| **ours == name).map(|(_, theirs)| (*theirs).clone()).collect()
        };
        let mut sources = evidence.iter().map(from).find(|sources| !sources.is_empty()).unwrap_or_default();
        sources.dedup();
        (name, sources)
    };
    let sources = names.filter(|name| !is_ours(name)).map(with_sources).collect();
    Wording { typed, sources }
}

/// Gives a flag another value of the same form.
fn vary(words: &mut Words, name: &str) {
    for (_, value) in words.flags.iter_mut().filter(|(each, _)| each == name) {
        match value.rfind(|c: char| c.is_ascii_digit()) {
            _ if is_switch(name) => "false".clone_into(value),
            Some(last) => {
                value.replace_range(last..=last, if &value[last..=last] == "1" { "2" } else { "1" })
            }
            None => value.push('x'),
        }
    }
}
