//! Finds the secrets in a command and in its environment, which the command may repeat in its output.

use percent_encoding::percent_decode_str;

use super::command::secrets_in_command;
use super::withheld::{secrets_in_words, whole_secrets_in};
use super::{MASK, Redactor, is_secret_key, names_a_secret};

/// The values of switches such as `TOKENIZERS_PARALLELISM`. Hiding these words would garble a log and protect nothing.
const SWITCHES: [&str; 4] = ["true", "false", "none", "null"];

impl Redactor {
    /// Hides the secrets that are written into a shell command.
    pub fn hide_in_command(&mut self, script: &str) {
        for secret in secrets_in_command(script).into_iter().chain(whole_secrets_in(script)) {
            self.hide(&script[secret], MASK);
        }
    }

    /// Hides the secrets among the words of a command that was typed.
    pub fn hide_in_words(&mut self, words: &[String]) {
        for (word, secrets) in words.iter().zip(secrets_in_words(words)) {
            secrets.into_iter().for_each(|secret| self.hide(&word[secret], MASK));
        }
    }

    /// Hides a variable's value if its name marks it as a secret, and any password in a URL or a connection string.
    pub fn hide_variable(&mut self, name: &str, value: &str) {
        // `PWD` is the working folder, although other names that end so are passwords.
        let is_secret = name != "PWD" && (is_secret_key(name) || names_a_secret(name));
        if is_secret && !SWITCHES.iter().any(|switch| switch.eq_ignore_ascii_case(value)) {
            self.hide(value, MASK);
            // The last word is the secret in `Bearer abc`.
            if let [_, token] = value.split(' ').collect::<Vec<_>>()[..] {
                self.hide(token, MASK);
            }
        }
        let in_urls = value.split("://").skip(1).filter_map(|rest| {
            let authority = rest.split(['/', ' ']).next()?;
            Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
        });
        for password in in_urls.chain(secrets_in_command(value).into_iter().map(|secret| &value[secret])) {
            self.hide(password, MASK);
            self.hide(&percent_decode_str(password).decode_utf8_lossy(), MASK);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_where_a_program_prints_it_as_a_literal() {
        let mut redactor = Redactor::default();
        redactor.hide_variable("PGPASSWORD", r#"hu\sh"9f"#);
        assert_eq!(redactor.redact(r#"['hu\\sh"9f', "hu\\sh\"9f"]"#), r#"['***', "***"]"#);
        redactor.hide_variable("API_TOKEN", "wö/rd&😀");
        for printed in [
            r"w\u00f6/rd&\ud83d\ude00",
            r"w\u00f6\/rd&\ud83d\ude00",
            r"w\u00F6/rd\u0026\uD83D\uDE00",
            r"wö/rd\u0026😀",
            r"w\xc3\xb6/rd&\xf0\x9f\x98\x80",
        ] {
            assert_eq!(redactor.redact(printed), MASK);
        }
        assert_eq!(redactor.redact("{'password': 'other'}"), "{'password': ***}");
    }

    fn redacted(name: &str, value: &str, text: &str) -> String {
        let mut redactor = Redactor::default();
        redactor.hide_variable(name, value);
        redactor.redact(text)
    }

    #[test]
    fn a_secret_of_a_variable_is_hidden_where_it_stands_alone() {
        for (name, value, secret) in [
            ("GITHUB_TOKEN", "abcd1234", "abcd1234"),
            ("DB_PASS", "three short words", "three short words"),
            ("MYSQL_PWD", "abcd1234", "abcd1234"),
            ("AUTHORIZATION", "Bearer abcd1234", "abcd1234"),
            ("DATABASE_URL", "postgres://me:p%40ssw0rd@db/shop", "p@ssw0rd"),
            ("BROKERS", "redis://a:6379,redis://:abcd1234@b", "abcd1234"),
            ("DSN", "host=db password=abcd1234", "abcd1234"),
        ] {
            assert_eq!(redacted(name, value, &format!("saw {secret} here")), "saw *** here", "{name}");
        }
    }

    #[test]
    fn other_variables_stay_readable() {
        for (name, value) in [
            ("PWD", "/srv/shop"),
            ("OLDPWD", "/srv"),
            ("TOKENIZERS_PARALLELISM", "false"),
            ("API", "http://db:8080/a@b"),
        ] {
            assert_eq!(redacted(name, value, value), value);
        }
    }
}
