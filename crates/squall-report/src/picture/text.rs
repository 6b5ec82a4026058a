//! Measures and wraps text without a font at hand.
//!
//! The widths are those of DejaVu Sans, the widest font that browsers commonly choose, so text fits in the others too.

use squall_core::words::printable;

/// A kind of text. Its class in `picture.css` has the same size and weight.
#[derive(Clone, Copy)]
pub(super) struct Font {
    pub(super) class: &'static str,
    size: f64,
    is_bold: bool,
}

pub(super) const TITLE: Font = Font { class: "caption", size: 22.0, is_bold: true };
pub(super) const NAME: Font = Font { class: "name", size: 14.0, is_bold: true };
pub(super) const LABEL: Font = Font { class: "label", size: 12.0, is_bold: true };
pub(super) const PLAIN: Font = Font { class: "plain", size: 12.0, is_bold: false };
pub(super) const FAINT: Font = Font { class: "faint", ..PLAIN };

impl Font {
    pub(super) const fn with_class(self, class: &'static str) -> Self {
        Self { class, ..self }
    }

    pub(super) fn line_height(self) -> f64 {
        (self.size * 1.4).round()
    }

    /// How far the baseline lies below the middle of a line.
    pub(super) fn drop(self) -> f64 {
        (self.size * 0.35).round()
    }

    pub(super) fn width(self, text: &str) -> f64 {
        legible(text).chars().map(|c| self.advance(c)).sum::<f64>().ceil()
    }

    fn advance(self, c: char) -> f64 {
        let (regular, bold) = match c {
            'i' | 'j' | 'l' | '\'' => (0.28, 0.35),
            ' ' | '.' | ',' | '·' => (0.32, 0.38),
            'I' | 'J' | ':' | ';' | '|' | '/' | '\\' | '-' => (0.36, 0.42),
            'f' | 't' | 'r' | '(' | ')' | '[' | ']' | '!' => (0.41, 0.49),
            'c' | 's' | 'z' | '_' => (0.55, 0.6),
            'm' | 'M' | 'W' | '@' | '%' => (1.0, 1.11),
            'w' | '<' | '>' | '=' | '+' | '#' | '&' | '^' | '~' => (0.84, 0.93),
            'A'..='Z' => (0.79, 0.85),
            _ if c.is_ascii() => (0.64, 0.71),
            _ => (1.25, 1.35),
        };
        self.size * if self.is_bold { bold } else { regular }
    }

    /// Breaks text into lines that fit: at a space, or else after punctuation, or else anywhere. Nothing is left out.
    pub(super) fn wrap(self, text: &str, width: f64) -> Vec<String> {
        let text = legible(text);
        let (mut lines, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let mut used = 0.0;
            let overflow = rest.char_indices().find(|(place, c)| {
                used += self.advance(*c);
                used > width && *place > 0
            });
            let end = overflow.map_or(rest.len(), |(end, next)| {
                let after = |marks: &[char]| rest[..end].rfind(marks).map(|place| place + 1);
                let at_space = if next == ' ' { Some(end) } else { after(&[' ']) };
                at_space.or_else(|| after(&['-', '.', '_', '/', ':'])).unwrap_or(end)
            });
            lines.push(rest[..end].trim_end().to_owned());
            rest = rest[end..].trim_start();
        }
        lines
    }
}

/// The text without the characters that XML forbids, or that would turn the text after them around.
pub(super) fn legible(text: &str) -> String {
    let is_unfit =
        |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
    printable(text).replace(is_unfit, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_breaks_at_spaces_then_at_punctuation_then_anywhere() {
        assert_eq!(PLAIN.wrap("only when cache-1 fails", 110.0), ["only when", "cache-1 fails"]);
        assert_eq!(PLAIN.wrap("orders.internal.example:443", 110.0), ["orders.internal.", "example:443"]);
        assert_eq!(PLAIN.wrap("WWWWW", 25.0), ["WW", "WW", "W"]);
        assert_eq!(PLAIN.wrap("日本", 1.0), ["日", "本"]);
    }

    #[test]
    fn characters_that_would_spoil_the_file_are_replaced() {
        assert_eq!(legible("a\u{1}\u{ffff}\u{202e}"), "a\\u{1}\u{fffd}\u{fffd}");
    }
}
