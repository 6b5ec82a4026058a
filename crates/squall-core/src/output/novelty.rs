//! Picks the lines that a service did not write while it was healthy.
//!
//! The last lines of a busy service are mostly its access log. What it says of a fault is found by comparing shapes,
//! which works for any language and any format of log.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

/// How many kinds of line are kept from the beginning, and how many from the end, where a traceback has its cause.
const FIRST: usize = 8;
const LAST: usize = 12;

/// The first line of each shape that is among `lines` but not among `usual`, with how many lines have that shape.
pub(super) fn new_lines<'a>(
    usual: impl Iterator<Item = &'a [u8]>,
    lines: impl Iterator<Item = &'a [u8]>,
) -> Vec<(&'a [u8], u64)> {
    let usual: HashSet<u64> = usual.map(shape).collect();
    let mut places = HashMap::new();
    let mut found = Vec::new();
    for line in lines.filter(|line| !line.trim_ascii().is_empty()) {
        let shape = shape(line);
        if !usual.contains(&shape) {
            let place = *places.entry(shape).or_insert_with(|| {
                found.push((line, 0));
                found.len() - 1
            });
            found[place].1 += 1;
        }
    }
    if found.len() > FIRST + LAST {
        found.drain(FIRST..found.len() - LAST);
    }
    found
}

/// A hash of a line without the words that have a digit, such as times and ids. An HTTP status of 5xx stays.
fn shape(line: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    let words = line.split(|byte| byte.is_ascii_whitespace() || b"\",=|".contains(byte));
    for word in words.filter(|word| !word.is_empty()) {
        // JSON without spaces has the value as `:503` or `:503}`.
        let value = word.strip_prefix(b":").map_or(word, |value| value.strip_suffix(b"}").unwrap_or(value));
        if matches!(value, [b'5', b'0', b'0' | b'2'..=b'4']) || !word.iter().any(u8::is_ascii_digit) {
            word.hash(&mut hasher);
        }
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new(usual: &str, lines: &str) -> Vec<(String, u64)> {
        let found = new_lines(usual.lines().map(str::as_bytes), lines.lines().map(str::as_bytes));
        found.into_iter().map(|(line, times)| (String::from_utf8_lossy(line).into_owned(), times)).collect()
    }

    #[test]
    fn times_and_ids_make_no_line_new_but_a_status_or_a_word_does() {
        let usual = "10:00:01 GET /orders/7f3a 200 3ms\n{\"status\":200,\"ms\":3}";
        let lines = "10:00:05 GET /orders/9b 200 812ms\n10:00:06 GET /orders/1 503 2ms\n\n\
                     pool exhausted after 30s\n{\"status\":200,\"ms\":9}\n{\"status\":502,\"ms\":9}\n\
                     10:00:07 GET /orders/2 503 9ms";
        let expected = [
            ("10:00:06 GET /orders/1 503 2ms", 2),
            ("pool exhausted after 30s", 1),
            ("{\"status\":502,\"ms\":9}", 1),
        ];
        assert_eq!(new(usual, lines), expected.map(|(line, times)| (line.to_owned(), times)));
    }

    #[test]
    fn a_long_traceback_keeps_its_beginning_and_its_cause() {
        let frames: String = (1..60).map(|depth| format!("  in {}\n", "f".repeat(depth))).collect();
        let found = new("", &format!("Traceback:\n{frames}TimeoutError\n").repeat(3));
        assert_eq!(found.len(), FIRST + LAST);
        assert_eq!(found[0], ("Traceback:".to_owned(), 3));
        assert_eq!(found[FIRST + LAST - 1], ("TimeoutError".to_owned(), 3));
    }
}
