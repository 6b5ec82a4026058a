//! Takes the secrets out of what a person typed, so that it can be saved in a scenario.

use std::collections::BTreeMap;

use super::command::secrets_in_command;
use super::{Redactor, holds_secret};

/// Replaces each secret with a `${env:NAME}`, and remembers those that no variable holds yet.
#[derive(Clone, Default)]
pub struct Withheld {
    /// The variables that are set and hold a secret, the longest value first.
    known: Vec<(String, String)>,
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
        let mut known: Vec<_> = variables.into_iter().filter(is_secret).collect();
        known.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        Self { known, made_up: BTreeMap::new() }
    }

    pub fn in_script(&mut self, script: &str) -> String {
        let script = with_variables(script, &self.known);
        let mut safe = String::new();
        let mut copied_to = 0;
        for secret in secrets_in_command(&script) {
            safe += &script[copied_to..secret.start];
            copied_to = secret.end;
            safe += &self.make_up(&script[secret]);
        }
        safe + &script[copied_to..]
    }

    pub fn in_url(&mut self, url: &str) -> String {
        let safe = with_variables(url, &self.known);
        if holds_secret(&safe) { self.make_up(url) } else { safe }
    }

    fn make_up(&mut self, secret: &str) -> String {
        let name = format!("SQUALL_SECRET_{}", self.made_up.len() + 1);
        self.made_up.insert(name.clone(), secret.to_owned());
        format!("${{env:{name}}}")
    }
}

/// The text with each of these variables in place of its value. What has been put in is not searched again.
fn with_variables(text: &str, variables: &[(String, String)]) -> String {
    let Some(first) = variables.iter().position(|(_, value)| text.contains(value)) else {
        return text.to_owned();
    };
    let (name, value) = &variables[first];
    let parts = text.split(value).map(|part| with_variables(part, &variables[first + 1..]));
    parts.collect::<Vec<_>>().join(&format!("${{env:{name}}}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_becomes_the_variable_that_holds_it_or_a_new_one() {
        let variables =
            [("API_TOKEN", "abcd1234"), ("DB", "postgres://me:hunter2@db/shop"), ("HOME", "/home/me")];
        let mut withheld = Withheld::new(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
        assert_eq!(
            withheld.in_script("./shop abcd1234 postgres://me:hunter2@db/shop /home/me --password s3cret"),
            "./shop ${env:API_TOKEN} ${env:DB} /home/me --password ${env:SQUALL_SECRET_1}"
        );
        assert_eq!(withheld.in_url("http://127.0.0.1/a?item=3"), "http://127.0.0.1/a?item=3");
        assert_eq!(withheld.in_url("http://127.0.0.1/a?token=xyz12"), "${env:SQUALL_SECRET_2}");
        assert_eq!(Vec::from_iter(withheld.made_up.values()), ["s3cret", "http://127.0.0.1/a?token=xyz12"]);
    }
}
