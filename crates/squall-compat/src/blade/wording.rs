//! Rewrites Squall's messages about a translated command, so that they speak of the flags that were typed.

use squall_core::words::flag_name;

const HELP: &str = "help: ";
/// What separates the alternatives of a message, any of which can be left out.
const SEPARATORS: [&str; 2] = ["; ", ", or "];

/// The default changes no text.
#[derive(Clone, Default)]
pub struct Wording {
    /// The flags as they were typed, with their values.
    pub(super) typed: Vec<(String, String)>,
    /// Each flag or variable of Squall's that a message may name, with the typed flags that its value came from.
    pub(super) sources: Vec<(String, Vec<String>)>,
}

impl Wording {
    /// Rewrites a whole text, whose lines of help start with `help: `.
    pub fn text(&self, text: &str) -> String {
        let reword = |line: &str| match line.strip_prefix(HELP) {
            Some(help) => self.help(help).map(|help| format!("{HELP}{help}")),
            None => Some(self.message(line)),
        };
        text.split('\n').filter_map(reword).collect::<Vec<_>>().join("\n")
    }

    pub fn message(&self, message: &str) -> String {
        // A problem with a flag's value starts with that flag.
        let about = message.strip_prefix("--").and_then(|rest| rest.split_once(": "));
        match about.and_then(|(name, rest)| Some((self.sources_of(name)?, rest))) {
            Some(([], rest)) => self.clauses(rest, true),
            Some((typed, rest)) => format!("--{}: {}", typed.join(", --"), self.clauses(rest, true)),
            None => self.clauses(message, true),
        }
    }

    /// Rewrites advice. `None` if all of it is about flags that were not typed.
    pub fn help(&self, help: &str) -> Option<String> {
        Some(self.clauses(help, false)).filter(|help| !help.is_empty())
    }

    /// Rewrites each clause, and leaves out those that name a flag which was not typed.
    fn clauses(&self, mut rest: &str, mut must_keep: bool) -> String {
        let (mut kept, mut separator) = (String::new(), "");
        loop {
            let next = SEPARATORS.iter().filter_map(|each| Some((rest.find(each)?, *each))).min();
            let (end, next) = next.unwrap_or((rest.len(), ""));
            let (clause, names_untyped) = self.clause(&rest[..end]);
            if must_keep || !names_untyped {
                kept += if kept.is_empty() { "" } else { separator };
                kept += &clause;
            }
            if next.is_empty() {
                return kept;
            }
            (rest, separator, must_keep) = (&rest[end + next.len()..], next, false);
        }
    }

    /// Replaces each of Squall's flags and parameters, and says whether one of them came from no typed flag.
    fn clause(&self, clause: &str) -> (String, bool) {
        let mut names_untyped = false;
        let mut replace = |name: &str, show: &dyn Fn(&String) -> String| {
            Some(match self.sources_of(name)? {
                [] => {
                    names_untyped = true;
                    format!("its {}", flag_name(name).replace('-', " "))
                }
                typed => typed.iter().map(show).collect::<Vec<_>>().join(" or "),
            })
        };
        let mut text = String::new();
        let parts: Vec<&str> = clause.split('`').collect();
        for (place, part) in parts.iter().enumerate() {
            let is_quoted = place % 2 == 1;
            if is_quoted && place + 1 == parts.len() {
                text += &format!("`{part}");
            } else if is_quoted {
                let (name, value) = match part.strip_prefix("--") {
                    Some(flag) => flag.split_once(' ').unwrap_or((flag, "")),
                    None => part.split_once(": ").unwrap_or((part, "")),
                };
                let show = |typed: &String| format!("`{}`", format!("--{typed} {value}").trim_end());
                let replaced = if self.is_a_value(part) { None } else { replace(name, &show) };
                text += &replaced.unwrap_or_else(|| format!("`{part}`"));
            } else {
                let mut rest = *part;
                while let Some((before, flag)) = rest.split_once("--") {
                    let end =
                        flag.find(|c: char| !c.is_ascii_alphanumeric() && c != '-').unwrap_or(flag.len());
                    let name;
                    (name, rest) = flag.split_at(end);
                    // With `=`, it is a part of the name of another run.
                    let is_flag =
                        (before.is_empty() || before.ends_with([' ', '\'', '('])) && !rest.starts_with('=');
                    let replaced = if is_flag { replace(name, &|typed| format!("--{typed}")) } else { None };
                    text += before;
                    text += &replaced.unwrap_or_else(|| format!("--{name}"));
                }
                text += rest;
            }
        }
        (text, names_untyped)
    }

    /// Whether the text is the user's own, such as a process that happens to be called `port`.
    fn is_a_value(&self, text: &str) -> bool {
        self.typed.iter().any(|(_, value)| value == text || value.split(',').any(|item| item == text))
    }

    /// The typed flags behind one of Squall's flags or parameters. `None` if the word is neither.
    fn sources_of(&self, word: &str) -> Option<&[String]> {
        let flag = flag_name(word);
        self.sources.iter().find(|(name, _)| name == word || *name == flag).map(|(_, typed)| typed.as_slice())
    }
}
