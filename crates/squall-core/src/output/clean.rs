//! Makes one line of a command's output safe to show and to store.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::secrets::Redactor;
use crate::words::printable;

/// The longest line that is kept. A longer one is left out whole, because a cut could fall inside a secret.
pub(super) const LONGEST_LINE: usize = 32 << 10;
pub(super) const LEFT_OUT: &str = "[a line of over 32 KiB is left out]";
/// Ends a line that its writer never finished. This byte does not occur in UTF-8.
pub(super) const UNFINISHED: u8 = 0xff;

/// The text without the escape sequences that colour it, move the cursor or make links.
pub(crate) fn without_ansi(text: &[u8]) -> Cow<'_, [u8]> {
    static SEQUENCE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-B]|[78=>])")
            .expect("the pattern is constant")
    });
    SEQUENCE.replace_all(text, &b""[..])
}

/// The line masked and escaped. Colours go first, since they may stand in the middle of a secret.
pub(super) fn clean(line: &[u8], redactor: &Redactor) -> String {
    let unfinished = line.strip_suffix(&[UNFINISHED]);
    let line = unfinished.unwrap_or(line);
    if line.len() > LONGEST_LINE {
        return LEFT_OUT.to_owned();
    }
    let line = without_ansi(line);
    let line = String::from_utf8_lossy(&line);
    let masked =
        if unfinished.is_some() { redactor.redact_unfinished(&line) } else { redactor.redact(&line) };
    printable(&redactor.without_learned(&masked).trim_end().replace('\t', "    "))
}
