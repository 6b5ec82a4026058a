//! Keeps secrets out of everything that is shown or stored.
//!
//! A value from the environment is always shown as the `${env:NAME}` that asked for it. A value
//! under a key such as `token` is shown as `***`.

mod command;
mod learned;
mod shell;
mod variables;
mod withheld;

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub use self::command::mask_command;
pub(crate) use self::command::{holds_secret, is_secret_flag, names_a_secret};
use self::learned::Learned;
pub use self::withheld::Withheld;
use crate::words::printable;

pub const MASK: &str = "***";
const SECRET_KEY_WORDS: [&str; 8] =
    ["token", "secret", "password", "passwd", "key", "authorization", "cookie", "credential"];
/// The shortest secret that is hidden in free text. Hiding shorter ones would garble numbers and words, and protect
/// nothing.
pub const SHORTEST_SECRET: usize = 4;
/// The shortest learned secret that is hidden in Squall's own messages. They quote no response, so a shorter one could
/// only be an ordinary word or number that happens to be the same.
const SHORTEST_IN_MESSAGES: usize = 12;
const QUOTED_LINES: usize = 20;

/// A string from a scenario in two forms: its value with `${env:…}` expanded, and the text as it was written.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Text {
    value: String,
    written: String,
}

impl Text {
    /// The name by which `Text` asks the document decoder for both spellings.
    pub(crate) const MARKER: &str = "$text";

    pub fn new(value: impl Into<String>, written: impl Into<String>) -> Self {
        Self { value: value.into(), written: written.into() }
    }

    /// The value with `${env:…}` expanded. It may be a secret, so never print it.
    pub fn expose(&self) -> &str {
        &self.value
    }

    /// The text as it was written, with `${env:…}` not expanded.
    pub fn written(&self) -> &str {
        &self.written
    }

    pub fn is_expanded(&self) -> bool {
        self.value != self.written
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self::new(text, text)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.written.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename = "$text")]
        struct Spellings(String, String);

        Spellings::deserialize(from).map(|Spellings(value, written)| Self { value, written })
    }
}

crate::schema_of!(Text, { "type": ["string", "number", "boolean"], "x-value": "text" });

pub fn is_secret_key(key: &str) -> bool {
    let key = telling_part(key);
    SECRET_KEY_WORDS.iter().any(|word| key.contains(word))
}

/// The part of a name that may mark it as a secret, in lower case. The ending `idempotency-key` is dropped, since such
/// a key only tells requests apart.
fn telling_part(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let stem = name.strip_suffix("key").map(|stem| stem.trim_end_matches(['-', '_']));
    stem.and_then(|stem| stem.strip_suffix("idempotency")).unwrap_or(&name).to_owned()
}

/// A URL as written, without its credentials, query and fragment. Other text is left alone.
pub fn public_url(text: &str) -> String {
    let Some((scheme, rest)) =
        text.split_once("://").filter(|(scheme, _)| !scheme.contains(char::is_whitespace))
    else {
        return text.to_owned();
    };
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let authority_end = rest.find('/').unwrap_or(rest.len());
    let host_start = rest[..authority_end].rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host_start..])
}

/// Whether a value is literal text. A variable or a command substitution is not a secret itself, and the reader must be
/// able to see it.
fn is_literal(value: &str) -> bool {
    !value.contains("${env:") && !value.contains("$(")
}

/// Replaces the secrets on a line of a file with asterisks. Every byte keeps its offset, so spans stay valid.
pub(crate) fn mask_source(line: &str) -> String {
    static SECRETS: LazyLock<Regex> = LazyLock::new(|| {
        let keys = SECRET_KEY_WORDS.join("|");
        let value = r#""[^"]*"|'[^']*'|(?:\$\{env:[^}]*\}|[^,{}\[])+"#;
        let pattern =
            format!(r#"(?i-u:{keys})[A-Za-z0-9_"'-]*: +({value})|://([^/ ]+)@|\?([^ "',}}=]+=[^ "',}}]*)"#);
        Regex::new(&pattern).expect("the pattern is constant")
    });
    let mut masked = line.to_owned();
    for captures in SECRETS.captures_iter(line) {
        for secret in captures.iter().skip(1).flatten().filter(|secret| is_literal(secret.as_str())) {
            masked.replace_range(secret.range(), &"*".repeat(secret.len()));
        }
    }
    for secret in command::secrets_in_command(line) {
        masked.replace_range(secret.clone(), &"*".repeat(secret.len()));
    }
    masked
}

/// Masks what looks like a credential in free text: in a URL, a flag, a variable or a header.
///
/// This may hide code too. Show a command that is about to run with [`mask_command`].
pub fn mask_text(text: &str) -> Cow<'_, str> {
    match mask_command(text) {
        masked if masked == text => mask_patterns(text),
        masked => mask_patterns(&masked).into_owned().into(),
    }
}

fn mask_patterns(text: &str) -> Cow<'_, str> {
    static SECRETS: LazyLock<Regex> = LazyLock::new(|| {
        let key = format!("(?i-u:{})[A-Za-z0-9_-]*", SECRET_KEY_WORDS.join("|"));
        let scheme = "(?:(?i-u:bearer|basic|token) +)?";
        let value = format!(r#"{scheme}("[^"]*"|'[^']*'|[^ \t\n"'`]+)"#);
        let quoted_header = format!(r#"["'][A-Za-z0-9_-]*{key}: *{scheme}([^\n"'`]+)"#);
        let before = format!(
            r#"(?:^|[ \t\n])-[A-Za-z0-9_-]*{key} +|{key}=|{key}["']: *|(?:-H|--header) +[A-Za-z0-9_-]*{key}:|(?i-u:authorization): +"#
        );
        // A password may hold a slash, but digits and a slash are a port and a path.
        let url = r#"://([^/ \t\n]+|[^/ \t\n:\[]*:[0-9]*[^0-9/ \t\n@][^ \t\n@]*)@|\?([^ \t\n"'`=?]+=[^ \t\n"'`)]*)"#;
        let user = r#" (?:-u|--user) +["']?([^ \t\n:]+:[^ \t\n"'`]+)"#;
        Regex::new(&format!("(?:^| )(?:-u|--user)=([^ ]+)|{user}|{url}|{quoted_header}|(?:{before}){value}"))
            .expect("the pattern is constant")
    });
    SECRETS.replace_all(text, |captures: &regex::Captures<'_>| {
        let whole = captures.get(0).map_or(0..0, |whole| whole.range());
        match captures.iter().skip(1).flatten().find(|secret| is_literal(secret.as_str())) {
            Some(secret) => {
                format!("{}{MASK}{}", &text[whole.start..secret.start()], &text[secret.end()..whole.end])
            }
            None => text[whole].to_owned(),
        }
    })
}

/// Masks credentials at any depth: under a key such as `token`, after an item such as `--token`, and in text.
pub fn mask_json(json: &mut Value) {
    match json {
        Value::String(text) => {
            if let Cow::Owned(masked) = mask_text(text) {
                *text = masked;
            }
        }
        Value::Array(items) => {
            let is_flag =
                |text: &str| text.starts_with('-') && !text.contains(['=', ' ']) && is_secret_key(text);
            let mut is_secret = false;
            for item in items {
                if std::mem::replace(&mut is_secret, item.as_str().is_some_and(is_flag)) {
                    *item = MASK.into();
                }
                mask_json(item);
            }
        }
        Value::Object(entries) => {
            for (key, value) in entries {
                if is_secret_key(key) { *value = MASK.into() } else { mask_json(value) }
            }
        }
        _ => {}
    }
}

/// A secret as it is, and as programs escape it when they print it as JSON or as a literal of their language.
fn printed_forms(secret: &str) -> Vec<String> {
    let with_codes = |text: &str, is_escaped: fn(char) -> bool, code: fn(u16) -> String| -> String {
        let escape = |character: char| match is_escaped(character) {
            true => character.encode_utf16(&mut [0; 2]).iter().copied().map(code).collect(),
            false => character.to_string(),
        };
        text.chars().map(escape).collect()
    };
    let (lower, upper) = (|unit| format!("\\u{unit:04x}"), |unit| format!("\\u{unit:04X}"));
    let literal = secret.replace('\\', r"\\");
    let json = literal.replace('"', "\\\"");
    let python_json = with_codes(&json, |character| !character.is_ascii(), lower);
    let php_json = python_json.replace('/', r"\/");
    let go_json = with_codes(&json, |character| "&<>".contains(character), lower);
    let dotnet_json =
        with_codes(&literal, |character| !character.is_ascii() || "\"&'+<>`".contains(character), upper);
    let bytes = secret.as_bytes().escape_ascii().to_string();
    let mut forms = vec![secret.to_owned(), literal.replace('\'', r"\'"), literal, json];
    forms.extend([python_json, php_json, go_json, dotnet_json]);
    forms.extend([bytes.replace("\\\"", "\""), bytes.replace(r"\'", "'"), bytes]);
    forms
}

/// Removes known secrets from text that Squall did not write, such as a service's output.
#[derive(Clone, Default)]
pub struct Redactor {
    /// Each secret with its stand-in, the longest first.
    secrets: Vec<(String, String)>,
    learned: Learned,
}

impl Redactor {
    /// Registers a secret, to be replaced with `stand_in`. Each line is registered separately, so that the secret stays
    /// hidden in output that was cut or indented.
    pub fn hide(&mut self, secret: &str, stand_in: &str) {
        for line in secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_SECRET) {
            for form in printed_forms(line) {
                if !self.secrets.iter().any(|(known, _)| *known == form) {
                    let place = self.secrets.partition_point(|(known, _)| known.len() >= form.len());
                    self.secrets.insert(place, (form, stand_in.to_owned()));
                }
            }
        }
    }

    /// Registers a secret that became known during a run, with this redactor and all its clones.
    pub fn learn(&self, secret: &str) {
        for line in secret.lines().map(str::trim) {
            // A load may learn a token with every request, and most have nothing to escape.
            if line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.=%".contains(&byte)) {
                self.learned.add(line);
            } else {
                printed_forms(line).iter().for_each(|form| self.learned.add(form));
            }
        }
    }

    /// Masks even the short ones of the learned secrets, as a command's output needs.
    pub(crate) fn without_learned<'a>(&self, output: &'a str) -> Cow<'a, str> {
        self.learned.mask(output, SHORTEST_SECRET)
    }

    /// The last lines of a command's output, redacted and formatted to follow a message. Empty if there was no output.
    pub fn quote_output(&self, output: &str) -> String {
        let output = self.redact(output);
        let output = self.without_learned(&output);
        let lines: Vec<&str> = output.lines().filter(|line| !line.trim().is_empty()).collect();
        let last = lines[lines.len().saturating_sub(QUOTED_LINES)..].iter();
        match last.map(|line| format!("\n  | {}", printable(&line.replace('\t', "    ")))).collect::<String>()
        {
            quoted if quoted.is_empty() => quoted,
            quoted => format!("\nits last output:{quoted}"),
        }
    }

    /// Replaces the registered secrets in the text, and masks anything else that looks like a credential.
    pub fn redact(&self, text: &str) -> String {
        mask_text(&self.learned.mask(&self.replace_known(text), SHORTEST_IN_MESSAGES)).into_owned()
    }

    /// Like `redact`, for a route or a statement, where even a short value that a flow captured may stand.
    pub fn redact_call(&self, call: &str) -> String {
        mask_text(&self.without_learned(&self.replace_known(call))).into_owned()
    }

    /// Like `redact`, for a line that breaks off, and so may end in the first part of a secret.
    pub(crate) fn redact_unfinished(&self, line: &str) -> String {
        static URL_PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(://[^/ :@\[]*:)[0-9]*[A-Za-z%][^/ @]*$").expect("the pattern is constant")
        });
        let is_begun = |start: &usize| {
            let rest = &line[*start..];
            rest.len() >= SHORTEST_SECRET
                && self
                    .secrets
                    .iter()
                    .any(|(secret, _)| secret.len() > rest.len() && secret.starts_with(rest))
        };
        let line = match line.char_indices().map(|(start, _)| start).find(is_begun) {
            Some(start) => {
                // The cut must not halve a whole secret that happens to end as another begins.
                let whole = self.secrets.iter().flat_map(|(secret, _)| line.match_indices(secret.as_str()));
                let overlapping = whole.filter(|(at, secret)| at + secret.len() > start);
                format!("{}{MASK}", &line[..overlapping.map(|(at, _)| at).fold(start, usize::min)])
            }
            None => line.to_owned(),
        };
        let line = URL_PASSWORD.replace(&line, format!("${{1}}{MASK}"));
        // A quoted value is recognised only with its closing quote.
        match ['"', '\''].into_iter().find(|quote| line.matches(*quote).count() % 2 == 1) {
            Some(quote) => {
                let closed = self.redact(&format!("{line}{quote}"));
                closed.strip_suffix(quote).unwrap_or(&closed).to_owned()
            }
            None => self.redact(&line),
        }
    }

    fn replace_known(&self, text: &str) -> String {
        if !self.secrets.iter().any(|(secret, _)| text.contains(secret)) {
            return text.to_owned();
        }
        // One pass, so that a stand-in is never taken for a secret.
        let mut redacted = String::new();
        let mut rest = text;
        while let Some(next) = rest.chars().next() {
            let (shown, taken) = match self.secrets.iter().find(|(secret, _)| rest.starts_with(secret)) {
                Some((secret, stand_in)) => (stand_in.as_str(), secret.len()),
                None => (&rest[..next.len_utf8()], next.len_utf8()),
            };
            redacted.push_str(shown);
            rest = &rest[taken..];
        }
        redacted
    }
}
