//! Recognises what pasting from a web page, a chat or a word processor leaves in YAML, which an editor does not show.

use std::ops::Range;

use crate::diagnostic::Invalid;

/// Something that was pasted by mistake, and where it is in the text.
pub(crate) struct Pasted {
    pub(crate) span: Range<usize>,
    /// Such as "a no-break space (U+00A0)".
    pub(crate) what: String,
    pub(crate) help: &'static str,
}

impl Pasted {
    pub(crate) fn invalid(&self) -> Invalid {
        Invalid::new(format!("this is not valid YAML: there is {} here", self.what), self.help)
    }
}

fn is_no_break(c: char) -> bool {
    matches!(c, '\u{a0}' | '\u{2007}' | '\u{202f}')
}

fn has_no_width(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{feff}')
}

pub(crate) fn is_invisible(c: char) -> bool {
    has_no_width(c) || (c.is_whitespace() && !c.is_ascii())
}

/// Finds the first Unicode space or zero-width character that YAML does not treat as white space.
pub(crate) fn invisible_space(text: &str) -> Option<Pasted> {
    let (at, c) = text.char_indices().find(|(_, c)| is_invisible(*c))?;
    let (name, help) = match c {
        _ if has_no_width(c) => {
            ("an invisible zero-width space or mark", "delete it, or type the line again")
        }
        _ if is_no_break(c) => ("a no-break space", "replace it, and any others, with an ordinary space"),
        _ => ("an unusual Unicode space", "replace it, and any others, with an ordinary space"),
    };
    Some(Pasted { span: at..at + c.len_utf8(), what: format!("{name} (U+{:04X})", u32::from(c)), help })
}

/// The first line that opens or closes a block of code in Markdown, of those whose span `is_suspect` accepts.
pub(crate) fn fence(text: &str, is_suspect: impl Fn(&str, Range<usize>) -> bool) -> Option<Pasted> {
    let (_, span) = lines(text).find(|(line, span)| {
        ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence))
            && is_suspect(line, span.clone())
    })?;
    let help = "remove the fence lines, and any text outside them; the file holds only the YAML";
    Some(Pasted { span, what: "a Markdown code fence".to_owned(), help })
}

/// What may have caused a syntax error at byte `at`. `error_in` gives the line of the syntax error in another text.
pub(crate) fn cause_of_error(text: &str, at: usize, error_in: fn(&str) -> Option<usize>) -> Option<Pasted> {
    // An indented fence elsewhere may be part of a block of text.
    let is_suspect = |line: &str, span: Range<usize>| !line.starts_with(' ') || span.contains(&at);
    if let Some(fence) = fence(text, is_suspect) {
        return Some(fence);
    }
    invisible_space(text)?;
    // A zero-width character may have replaced a space or been inserted, so both repairs are tried.
    let cleaned = ["", " "].map(|gap| text.replace(has_no_width, gap).replace(is_invisible, " "));
    let line = text[..at].matches('\n').count();
    if cleaned.iter().all(|cleaned| error_in(cleaned).is_some_and(|other| other <= line)) {
        return None;
    }
    // The parser notices at the culprit's line or soon after it. One in a comment does no harm.
    let suspects = lines(text).filter_map(|(line, span)| {
        let pasted = invisible_space(line).filter(|pasted| !line[..pasted.span.start].contains('#'))?;
        Some(Pasted { span: span.start + pasted.span.start..span.start + pasted.span.end, ..pasted })
    });
    let end_of_line = text[at..].find('\n').map_or(text.len(), |end| at + end);
    let (before, after): (Vec<_>, Vec<_>) = suspects.partition(|pasted| pasted.span.start < end_of_line);
    before.into_iter().next_back().or(after.into_iter().next())
}

fn lines(text: &str) -> impl Iterator<Item = (&str, Range<usize>)> {
    text.split_inclusive('\n').scan(0, |start, line| {
        let span = *start..*start + line.trim_end().len();
        *start += line.len();
        Some((line, span))
    })
}
