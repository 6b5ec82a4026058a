//! Splits a shell script into commands and words, far enough to tell a value from code.
//!
//! This is not a full parser. After anything that it cannot follow, such as a substitution or a here-document, it marks
//! every word as not certain, and callers must then assume that any punctuation is code.

use std::ops::Range;

/// How many levels of quotes are searched for scripts, as in `ssh host "sh -c '…'"`.
const DEEPEST: usize = 3;
const KEYWORDS: [&str; 9] = ["if", "then", "elif", "else", "while", "until", "do", "!", "{"];

pub(super) struct Word<'a> {
    /// The word's byte offset in the script.
    pub(super) start: usize,
    /// The word's text, including its quotes.
    pub(super) text: &'a str,
    /// Whether the shell is known to see the same word with the same quotes.
    pub(super) is_certain: bool,
}

impl<'a> Word<'a> {
    /// The word without the quotes around it.
    pub(super) fn bare(&self) -> &'a str {
        self.text.trim_matches(['\'', '"'])
    }

    /// The word as a program name, without quotes or directory.
    pub(super) fn file_name(&self) -> &'a str {
        self.bare().rsplit('/').next().unwrap_or_default()
    }

    /// Whether the word names one of `programs`, a space-separated list.
    pub(super) fn is_one_of(&self, programs: &str) -> bool {
        programs.split(' ').any(|program| program == self.file_name())
    }

    pub(super) fn is_assignment(&self) -> bool {
        self.text.split_once('=').is_some_and(|(name, _)| {
            name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_name_character)
        })
    }
}

pub(super) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// One simple command, without its redirections.
#[derive(Default)]
pub(super) struct Command<'a> {
    pub(super) words: Vec<Word<'a>>,
    pub(super) follows_a_pipe: bool,
}

impl Command<'_> {
    /// The index of the word that names the program, or the number of words if there is none.
    pub(super) fn program(&self) -> usize {
        self.words.iter().take_while(|word| word.is_assignment() || KEYWORDS.contains(&word.text)).count()
    }
}

/// What a character is to the shell.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Bare,
    /// A quote that opens or closes.
    Quote,
    InSingleQuotes,
    InDoubleQuotes,
    /// A backslash, or the character that it protects.
    Escaped,
}

pub(super) fn roles(text: &str) -> impl Iterator<Item = (usize, char, Role)> {
    let mut within = Role::Bare;
    let mut is_escaped = false;
    text.char_indices().map(move |(at, c)| {
        let role = match (within, c) {
            _ if std::mem::take(&mut is_escaped) => Role::Escaped,
            (Role::Bare | Role::InDoubleQuotes, '\\') => {
                is_escaped = true;
                Role::Escaped
            }
            (Role::InSingleQuotes, '\'') | (Role::InDoubleQuotes, '"') => {
                within = Role::Bare;
                Role::Quote
            }
            (Role::Bare, '\'' | '"') => {
                within = if c == '"' { Role::InDoubleQuotes } else { Role::InSingleQuotes };
                Role::Quote
            }
            _ => within,
        };
        (at, c, role)
    })
}

/// The script's commands, and those of any quoted text in it that could be a script too.
pub(super) fn commands(script: &str) -> Vec<Command<'_>> {
    let mut found = Vec::new();
    split(script, 0, 0, &mut found);
    found
}

fn split<'a>(text: &'a str, offset: usize, depth: usize, found: &mut Vec<Command<'a>>) {
    // Windows runs commands with `cmd`, for which a single quote protects nothing.
    let mut is_certain = depth == 0 && !cfg!(windows);
    let mut command = Command::default();
    let mut start = None;
    let mut is_redirected = false;
    let mut opened = None;
    let mut quoted = Vec::<Range<usize>>::new();
    for (at, c, role) in roles(text).chain([(text.len(), '\n', Role::Bare)]) {
        let (before, rest) = text.split_at(at);
        is_certain &= !is_hard_to_follow(rest, role, start.is_none());
        if role == Role::Quote || rest.is_empty() {
            match opened.take() {
                Some(from) => quoted.push(from..at),
                None => opened = Some(at + 1),
            }
        }
        let joins_lines = role == Role::Escaped && start.is_none() && (c == '\n' || rest.starts_with("\\\n"));
        if joins_lines {
            continue;
        }
        if role != Role::Bare || !" \t\n;&|()`<>".contains(c) {
            start.get_or_insert(at);
            continue;
        }
        if let Some(from) = start.take()
            && !std::mem::take(&mut is_redirected)
        {
            command.words.push(Word { start: offset + from, text: &text[from..at], is_certain });
        }
        match c {
            ' ' | '\t' => {}
            '<' | '>' => is_redirected = true,
            '&' | '|' if before.ends_with(['<', '>']) || rest.starts_with("&>") => {}
            _ => {
                let follows_a_pipe = c == '|' && !before.ends_with('|') && !rest.starts_with("||");
                let next = Command { words: Vec::new(), follows_a_pipe };
                found.push(std::mem::replace(&mut command, next));
                is_redirected = false;
            }
        }
    }
    for inner in quoted.into_iter().filter(|_| depth < DEEPEST) {
        if text[inner.clone()].contains([' ', '\t', '\n', ';', '|', '(']) {
            split(&text[inner.clone()], offset + inner.start, depth + 1, found);
        }
    }
}

/// Whether `rest` begins with something inside which quotes follow other rules.
fn is_hard_to_follow(rest: &str, role: Role, starts_a_word: bool) -> bool {
    // Squall replaces `${env:…}` wherever it stands, and quotes in its default come or go with it.
    let is_plain_variable = |inside: &str| {
        inside.find(['}', '\'', '"', '\\', '$']).is_some_and(|end| inside[end..].starts_with('}'))
    };
    if rest.strip_prefix("${").is_some_and(|inside| !is_plain_variable(inside)) {
        return true;
    }
    let is_plain_comment =
        || rest[1..].find(['\n', '#', '\'', '"', '\\']).is_none_or(|end| rest[end + 1..].starts_with('\n'));
    let begins = |openers: &[&str]| openers.iter().any(|opener| rest.starts_with(opener));
    match role {
        Role::Bare => {
            begins(&["(", "`", "<<", "$'", "$["]) || (starts_a_word && begins(&["#"]) && !is_plain_comment())
        }
        Role::InDoubleQuotes => begins(&["$(", "`", "$["]),
        _ => false,
    }
}
