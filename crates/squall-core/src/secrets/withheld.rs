//! Takes the secrets out of what a person typed, so that it can be saved in a scenario.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::command::{secrets_in_command, secrets_in_sql};
use super::shell::{Role, is_name_character, roles};
use super::{Redactor, SHORTEST_SECRET, holds_secret};
use crate::words::shell_word;

/// A variable's value of this length is no accident inside a longer word, even if it is only small letters.
const UNMISTAKABLE: usize = 12;
/// Passwords that are also words of many commands. Replacing each such word would give the password away.
const EVERYDAY_PASSWORDS: [&str; 12] = [
    "admin", "example", "guest", "mariadb", "mysql", "password", "postgres", "redis", "root", "secret",
    "test", "user",
];
/// The characters at which the search for a secret stops, since a shell might take them for code.
const OPERATORS: &str = "$&;|()<>`\\";

/// Replaces each secret with a `${env:NAME}`, and remembers those that no variable holds yet.
#[derive(Clone, Default)]
pub struct Withheld {
    /// The variables that are set and hold a secret.
    known: Vec<(String, String)>,
    /// The secrets that no variable holds. Each is withheld wherever it stands, even where nothing marks it as one.
    seen: BTreeSet<String>,
    /// The variables that were made up, with their values. They must be set for the scenario to run.
    pub made_up: BTreeMap<String, String>,
}

impl Withheld {
    pub fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let is_secret = |(name, value): &(String, String)| {
            let mut redactor = Redactor::default();
            redactor.hide_variable(name, value);
            !redactor.secrets.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        Self { known: variables.into_iter().filter(is_secret).collect(), ..Self::default() }
    }

    /// Also withholds what a scenario's redactor hides. That includes the value of every variable that the scenario
    /// uses, which goes back into its variable unless it is a small number, such as a port.
    pub fn knowing(mut self, redactor: &Redactor) -> Self {
        for (secret, stand_in) in &redactor.secrets {
            match stand_in.strip_prefix("${env:").and_then(|rest| rest.strip_suffix('}')) {
                Some(_) if secret.parse::<u16>().is_ok() => {}
                Some(name) => self.known.push((name.to_owned(), secret.clone())),
                None => self.see(secret),
            }
        }
        self
    }

    fn see(&mut self, secret: &str) {
        if secret.len() >= SHORTEST_SECRET && !EVERYDAY_PASSWORDS.contains(&secret) {
            self.seen.insert(secret.to_owned());
        }
    }

    /// Notes the secrets of a typed command and of its URLs, so that each is also withheld from the others.
    pub fn learn(&mut self, command: &[String], urls: &[String]) {
        let lines = urls.iter().map(|url| vec!["curl".to_owned(), url.clone()]).chain([command.to_vec()]);
        for words in lines {
            for (word, secrets) in words.iter().zip(secrets_in_words(&words)) {
                secrets.into_iter().for_each(|secret| self.see(&word[secret]));
            }
        }
    }

    /// The words of a typed command as a shell script, in which each word stays as it was typed.
    pub fn in_command(&mut self, words: &[String]) -> String {
        self.learn(words, &[]);
        let secrets = secrets_in_words(words);
        let safe = words.iter().zip(secrets).enumerate().map(|(place, (word, mut secrets))| {
            let is_program = place == 0 && !word.contains('=');
            secrets.extend(self.known_in(word).filter(|_| !is_program));
            let is_quoted = shell_word(word) != *word;
            let quoted = |text: &str| text.replace('\'', r"'\''");
            // Two quotes inside a quoted word change nothing for the shell, and keep a scenario from expanding it.
            let safe = self.replace(word, secrets, quoted, |text| quoted(text).replace("${env:", "$''{env:"));
            if is_quoted { format!("'{safe}'") } else { safe }
        });
        safe.collect::<Vec<_>>().join(" ")
    }

    pub fn in_url(&mut self, url: &str) -> String {
        self.learn(&[], &[url.to_owned()]);
        let written = secrets_in_words(&["curl".to_owned(), url.to_owned()]).remove(1);
        let secrets = self.known_in(url).chain(written).collect();
        let safe = self.replace(url, secrets, str::to_owned, str::to_owned);
        if holds_secret(&safe) { self.variable_for(url) } else { safe }
    }

    /// Where the text has a secret that is known from elsewhere, other than by chance inside a longer word.
    fn known_in(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let values = self.known.iter().map(|(_, value)| value).chain(&self.seen);
        let found = values.flat_map(move |value| text.match_indices(value.as_str()));
        found.map(|(start, value)| start..start + value.len()).filter(|secret| {
            let is_inside_a_word = text[..secret.start].ends_with(char::is_alphanumeric)
                || text[secret.end..].starts_with(char::is_alphanumeric);
            !(is_ordinary(&text[secret.clone()]) && is_inside_a_word)
        })
    }

    /// The text with a variable for each of `secrets`, which may overlap. `spell_secret` and `spell_rest` give the
    /// form that a secret and the text between them must have where the result stands.
    fn replace(
        &mut self,
        text: &str,
        mut secrets: Vec<Range<usize>>,
        spell_secret: impl Fn(&str) -> String,
        spell_rest: impl Fn(&str) -> String,
    ) -> String {
        secrets.sort_by_key(|secret| secret.start);
        secrets.dedup_by(|next, secret| {
            let touches = next.start <= secret.end;
            secret.end = if touches { secret.end.max(next.end) } else { secret.end };
            touches
        });
        let mut safe = String::new();
        let mut copied_to = 0;
        for secret in secrets {
            safe += &spell_rest(&text[copied_to..secret.start]);
            copied_to = secret.end;
            safe += &self.variable_for(&spell_secret(&text[secret]));
        }
        safe + &spell_rest(&text[copied_to..])
    }

    fn variable_for(&mut self, secret: &str) -> String {
        let mut variables = self.known.iter().map(|(name, value)| (name, value)).chain(&self.made_up);
        let known = variables.find(|(_, value)| *value == secret).map(|(name, _)| name.clone());
        let name = known.unwrap_or_else(|| {
            let name = format!("SQUALL_SECRET_{}", self.made_up.len() + 1);
            self.made_up.insert(name.clone(), secret.to_owned());
            name
        });
        format!("${{env:{name}}}")
    }
}

/// Whether a secret could be an everyday word.
fn is_ordinary(secret: &str) -> bool {
    secret.len() < UNMISTAKABLE && secret.chars().all(|c| c.is_ascii_lowercase())
}

/// The secrets in each of a command's words. The word after an option such as `-c` is a script of its own.
pub(super) fn secrets_in_words(words: &[String]) -> Vec<Vec<Range<usize>>> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("^(?:[A-Za-z0-9_.-]+=|-[A-Za-z])").expect("the pattern is constant"));
    let takes_script = |word: &str| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
    let is_script = |place: usize| place > 0 && takes_script(&words[place - 1]) && words[place].contains(' ');
    let mut line = String::new();
    // Where each byte of each word stands in the line.
    let mut places: Vec<Vec<usize>> = Vec::new();
    for (place, word) in words.iter().enumerate() {
        let shown = if is_script(place) { "script".to_owned() } else { word.replace('\'', "x") };
        // The name of a flag or a variable is recognised only outside quotes.
        let (name, value) = shown.split_at(NAME.find(&shown).map_or(0, |name| name.end()));
        let quote = if shell_word(&shown) == shown { "" } else { "'" };
        let shift = |at: usize| line.len() + at + if at < name.len() { 0 } else { quote.len() };
        places.push((0..shown.len()).map(shift).collect());
        line += &format!("{name}{quote}{value}{quote} ");
    }
    let found = whole_secrets_in(&line);
    let of_word = words.iter().zip(places).enumerate().map(|(place, (word, bytes))| {
        if is_script(place) {
            return [secrets_in_command(word), whole_secrets_in(word)].concat();
        }
        let in_word = |at: usize| bytes.partition_point(|byte| *byte < at);
        let value_start = NAME.find(word).map_or(0, |name| name.end());
        let secrets = found.iter().map(|secret| in_word(secret.start)..in_word(secret.end));
        // The value of a flag or of a variable runs to the end of its word, whatever it holds.
        let secrets = secrets
            .filter(|secret| !secret.is_empty())
            .map(|secret| if secret.start <= value_start { secret.start..word.len() } else { secret });
        secrets.chain(secrets_in_sql(word)).collect()
    });
    of_word.collect()
}

/// Like `secrets_in_command`, but takes all that stands in single quotes for data. A command that is shown must hide
/// no code, whereas one that is stored must keep no part of a secret.
pub(super) fn whole_secrets_in(script: &str) -> Vec<Range<usize>> {
    let begins_a_parameter = |rest: &str| {
        rest.strip_prefix(['&', ';']).is_some_and(|rest| {
            rest.trim_start_matches(|c| is_name_character(c) || c == '-').starts_with('=')
        })
    };
    let harmless = roles(script).map(|(at, c, role)| {
        let is_data =
            role == Role::InSingleQuotes && OPERATORS.contains(c) && !begins_a_parameter(&script[at..]);
        if is_data { 'x' } else { c }
    });
    secrets_in_command(&harmless.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split('|').map(str::to_owned).collect()
    }

    #[test]
    fn no_part_of_a_secret_stays_whatever_its_characters() {
        for secret in ["Xy&9k(q;Z", "ab=c&d", "$ecret1", "<a>`b`\\c"] {
            for (typed, saved) in [
                ("app|--password|@@|-v", "app --password '@@' -v"),
                ("app|--password=@@", "app '--password=@@'"),
                ("env|PGPASSWORD=@@|psql", "env 'PGPASSWORD=@@' psql"),
                ("java|-Ddb.password=@@", "java '-Ddb.password=@@'"),
                ("mysql|-p@@", "mysql '-p@@'"),
                ("app|pg://me:@@@db/shop", "app 'pg://me:@@@db/shop'"),
                ("curl|http://h/?token=@@&page=2", "curl 'http://h/?token=@@&page=2'"),
                ("sh|-c|app --token '@@'; true", r"sh -c 'app --token '\''@@'\''; true'"),
            ] {
                let mut withheld = Withheld::default();
                let script = withheld.in_command(&words(&typed.replacen("@@", secret, 1)));
                assert_eq!(script, saved.replacen("@@", "${env:SQUALL_SECRET_1}", 1), "{secret}");
                assert_eq!(withheld.made_up["SQUALL_SECRET_1"], secret);
            }
        }
        for typed in [
            "app|--password|aaaa\"LEAK",
            "app|--token|bbbb&LEAK=x",
            "java|-Ddb.password=cccc LEAK",
            "mysql|-e|CREATE USER u IDENTIFIED BY 'LEAK'",
        ] {
            assert!(!Withheld::default().in_command(&words(typed)).contains("LEAK"), "{typed}");
            let mut redactor = Redactor::default();
            redactor.hide_in_words(&words(typed));
            assert!(redactor.secrets.iter().any(|(secret, _)| secret.contains("LEAK")), "{typed}");
        }
        let mut withheld = Withheld::default();
        let script = withheld.in_command(&words("app|--token|it's mine|${env:A}"));
        assert_eq!(script, "app --token '${env:SQUALL_SECRET_1}' '$''{env:A}'");
        assert_eq!(withheld.made_up["SQUALL_SECRET_1"], r"it'\''s mine");
    }

    #[test]
    fn a_secret_is_withheld_wherever_it_is_repeated() {
        let mut scenario = Redactor::default();
        scenario.hide("in-the-file-1", "***");
        let mut withheld = Withheld::default().knowing(&scenario);
        let command = words("app|scott/s3cret9@db|--password|s3cret9|in-the-file-1|t0ken77");
        withheld.learn(&command, &words("http://h/?token=t0ken77"));
        let [first, second, third] = [1, 2, 3].map(|number| format!("${{env:SQUALL_SECRET_{number}}}"));
        assert_eq!(
            withheld.in_command(&command),
            format!("app scott/{first}@db --password {first} {second} {third}")
        );
        assert_eq!(withheld.in_url("http://h/s3cret9"), format!("http://h/{first}"));
    }

    #[test]
    fn an_everyday_word_or_a_port_is_not_taken_for_a_secret_elsewhere() {
        let mut scenario = Redactor::default();
        scenario.hide("8080", "${env:PORT}");
        let script =
            Withheld::default().knowing(&scenario).in_command(&words("env|PGPASSWORD=test|npm|test|8080"));
        assert!(script.ends_with("${env:SQUALL_SECRET_1} npm test 8080"), "{script}");
        scenario.hide("t0ken-of-shop", "${env:SHOP}");
        let script = Withheld::default().knowing(&scenario).in_command(&words("app|t0ken-of-shop"));
        assert_eq!(script, "app ${env:SHOP}");
        let script = Withheld::default().in_command(&words("app|--password|xkqzvbnwp|root/xkqzvbnwp"));
        assert!(!script.contains("xkqzvbnwp"), "{script}");
        assert!(!Withheld::default().in_url("http://h/t0ken77?token=t0ken77").contains("t0ken77"));
    }

    #[test]
    fn a_word_that_only_contains_a_short_secret_stays() {
        let mut withheld = Withheld::new([("DB_PASSWORD".to_owned(), "hunter2".to_owned())]);
        assert_eq!(withheld.in_command(&words("tool|-Whunter2")), "tool -W${env:DB_PASSWORD}");
        let mut withheld = Withheld::new([("DB_PASSWORD".to_owned(), "test".to_owned())]);
        assert_eq!(
            withheld.in_command(&words("test|pytest|tests|-p=test")),
            "test pytest tests -p=${env:DB_PASSWORD}"
        );
    }

    #[test]
    fn a_secret_becomes_the_variable_that_holds_it_or_a_new_one() {
        let variables =
            [("API_TOKEN", "abcd1234"), ("DB", "postgres://me:hunter2@db/shop"), ("HOME", "/home/me")];
        let mut withheld = Withheld::new(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
        assert_eq!(
            withheld.in_command(&words(
                "./shop|abcd1234|postgres://me:hunter2@db/shop|/home/me|--password|s3cret"
            )),
            "./shop ${env:API_TOKEN} ${env:DB} /home/me --password ${env:SQUALL_SECRET_1}"
        );
        assert_eq!(withheld.in_url("http://127.0.0.1/a?item=3"), "http://127.0.0.1/a?item=3");
        assert_eq!(
            withheld.in_url("http://127.0.0.1/a?token=xyz12&b=1"),
            "http://127.0.0.1/a?token=${env:SQUALL_SECRET_2}&b=1"
        );
        assert_eq!(Vec::from_iter(withheld.made_up.values()), ["s3cret", "xyz12"]);
    }
}
