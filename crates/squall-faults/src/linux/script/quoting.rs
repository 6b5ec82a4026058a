//! Tells the lines of a shell script that are code from those that are in a here-document or in quotes.
//!
//! It follows only what nests or quotes. It does not check the script, which may end in bytes that are no shell at all.

/// The words after which a command may begin.
const BEFORE_COMMAND: [&[u8]; 9] = [b"!", b"{", b"do", b"elif", b"else", b"if", b"then", b"until", b"while"];

/// Something that has been opened and not yet closed.
#[derive(Clone, Copy, PartialEq)]
enum Open {
    /// `( … )`
    Subshell,
    /// `$( … )`
    Substitution,
    /// `case … esac`, in which the `)` of a pattern closes nothing.
    Case,
    /// `" … "`
    DoubleQuotes,
    /// `${ … }`
    Parameter,
    /// A parenthesis of `(( … ))` or `$(( … ))`, in which `<<` is a shift.
    Arithmetic,
}

struct HereDocument {
    delimiter: Vec<u8>,
    strips_tabs: bool,
    /// Whether a backslash at the end of a line joins it to the next, as it does unless the delimiter is quoted.
    joins_lines: bool,
}

struct Scanner<'a> {
    rest: &'a [u8],
    open: Vec<Open>,
    /// The here-documents that begin on the next line.
    announced: Vec<HereDocument>,
    is_in_word: bool,
    expects_command: bool,
}

/// The offset of each line that begins outside all quotes and here-documents, in ascending order.
pub(super) fn lines_of_code(script: &[u8]) -> Vec<usize> {
    let mut scanner = Scanner {
        rest: script,
        open: Vec::new(),
        announced: Vec::new(),
        is_in_word: false,
        expects_command: true,
    };
    let mut lines = vec![0];
    while let Some(&byte) = scanner.rest.first() {
        match scanner.open.last().copied() {
            Some(open @ (Open::DoubleQuotes | Open::Parameter | Open::Arithmetic)) => {
                scanner.text(open, byte)
            }
            _ => {
                scanner.code(byte);
                if byte == b'\n' {
                    lines.push(script.len() - scanner.rest.len());
                }
            }
        }
    }
    lines
}

fn ends_word(byte: &u8) -> bool {
    b" \t\n;&|()<>".contains(byte)
}

impl<'a> Scanner<'a> {
    fn code(&mut self, byte: u8) {
        if self.eat(b"\\\n") {
            return;
        }
        if ends_word(&byte) {
            self.is_in_word = false;
            self.expects_command |= b"\n;&|()".contains(&byte);
            return self.operator(byte);
        }
        if !self.is_in_word && byte == b'#' {
            self.take(self.line_length());
            return;
        }
        if !self.is_in_word && self.expects_command {
            let word = &self.rest[..self.rest.iter().position(ends_word).unwrap_or(self.rest.len())];
            match word {
                b"case" => self.open.push(Open::Case),
                b"esac" => _ = self.open.pop_if(|open| *open == Open::Case),
                _ => {}
            }
            self.expects_command = BEFORE_COMMAND.contains(&word);
        }
        self.is_in_word = true;
        self.part_of_word(true);
    }

    fn operator(&mut self, byte: u8) {
        if self.eat(b"((") {
            self.open.extend([Open::Arithmetic; 2]);
        } else if self.eat(b"<<") {
            // `<<<` takes a word, and no lines.
            if !self.eat(b"<") {
                self.announce_here_document();
            }
        } else {
            self.take(1);
            match byte {
                b'\n' => self.skip_here_documents(),
                b'(' => self.open.push(Open::Subshell),
                b')' if self.open.pop_if(|open| *open != Open::Case) == Some(Open::Substitution) => {
                    (self.is_in_word, self.expects_command) = (true, false);
                }
                _ => {}
            }
        }
    }

    /// Takes a step inside something that holds no commands.
    fn text(&mut self, open: Open, byte: u8) {
        match (open, byte) {
            (Open::DoubleQuotes, b'"') | (Open::Parameter, b'}') | (Open::Arithmetic, b')') => {
                self.open.pop();
            }
            (Open::Arithmetic, b'(') => self.open.push(Open::Arithmetic),
            // Shells disagree about a lone apostrophe in `"${name:-it's}"`. One that pairs up on its line is a quote.
            (Open::Parameter, b'\'') => {
                let is_paired = self.rest[1..self.line_length()].contains(&b'\'');
                return self.part_of_word(is_paired || !self.open.contains(&Open::DoubleQuotes));
            }
            _ => return self.part_of_word(open != Open::DoubleQuotes),
        }
        self.take(1);
    }

    /// Takes one byte, an escape, a simple quotation, or the start of something that nests.
    fn part_of_word(&mut self, has_single_quotes: bool) {
        if self.eat(b"$((") {
            self.open.extend([Open::Arithmetic; 2]);
        } else if self.eat(b"$(") {
            self.open.push(Open::Substitution);
            (self.is_in_word, self.expects_command) = (false, true);
        } else if self.eat(b"${") {
            self.open.push(Open::Parameter);
        } else if has_single_quotes && self.eat(b"$'") {
            self.quoted(b'\'', true);
        } else if !self.eat(b"$$") {
            match self.take(1) {
                b"\\" => _ = self.take(1),
                b"`" => _ = self.quoted(b'`', true),
                b"'" if has_single_quotes => _ = self.quoted(b'\'', false),
                b"\"" => self.open.push(Open::DoubleQuotes),
                _ => {}
            }
        }
    }

    fn announce_here_document(&mut self) {
        let strips_tabs = self.eat(b"-");
        while self.eat(b" ") || self.eat(b"\t") {}
        let (mut delimiter, mut joins_lines) = (Vec::new(), true);
        while let Some(&byte) = self.rest.first().filter(|byte| !ends_word(byte)) {
            let plain = self.take(1);
            joins_lines &= !b"\\'\"".contains(&byte);
            delimiter.extend(match byte {
                b'\\' => self.take(1),
                b'\'' | b'"' => self.quoted(byte, false),
                _ => plain,
            });
        }
        self.announced.push(HereDocument { delimiter, strips_tabs, joins_lines });
    }

    fn skip_here_documents(&mut self) {
        for document in std::mem::take(&mut self.announced) {
            let mut is_joined = false;
            while !self.rest.is_empty() {
                while document.strips_tabs && self.eat(b"\t") {}
                let line = self.take(self.line_length());
                self.take(1);
                if !is_joined && line == document.delimiter {
                    break;
                }
                let backslashes = line.iter().rev().take_while(|byte| **byte == b'\\').count();
                is_joined = document.joins_lines && backslashes % 2 == 1;
            }
        }
    }

    /// Takes the rest of a quotation, and returns it without the closing quote.
    fn quoted(&mut self, quote: u8, has_escapes: bool) -> &'a [u8] {
        let mut length = 0;
        while let Some(&byte) = self.rest.get(length).filter(|byte| **byte != quote) {
            length += if has_escapes && byte == b'\\' { 2 } else { 1 };
        }
        let text = self.take(length);
        self.take(1);
        text
    }

    fn line_length(&self) -> usize {
        self.rest.iter().position(|byte| *byte == b'\n').unwrap_or(self.rest.len())
    }

    /// Takes this many bytes, or all that are left.
    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(length.min(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Takes `start` if it comes next.
    fn eat(&mut self, start: &[u8]) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lines_outside_quotes_and_here_documents_are_code() {
        for construct in [
            "cat <<EOF\ntext\nEOF",
            "cat <<EOF >out # it's\n EOF\ntext it's\\\nEOF\ntext\nEOF",
            "cat <<-'E F'\ntext\\\n\tE F",
            "cat <<\\A << \"B\"\ntext\nA\ntext\nB",
            "x=\"$(cat <<EOF\ntext \"\nEOF\n)\"",
            "sh -c '\ntext \\'",
            "sh -c \"\\\"\ntext $(echo \")\") '\ntext\"",
            "echo $'\\'\ntext' `\ntext` ${x:-\ntext} \\\ntext",
            "echo a#'\ntext' $(:)#'\ntext' $#'\ntext' ${#x} # it's",
            "echo $((1 << (2))) <<<x; ((x <<= 1)); echo \\' \\\" case",
            "echo \"${x:-it's}\"\necho \"${x//'\"'/}\"",
            "echo \"$(if :; then case $x in a) echo '\"';; (b) :;; esac; fi)\ntext\"",
            "case $x in\na) x=$(\ncode\n);;\nesac",
        ] {
            let script = format!("code\n{construct}\ncode");
            let starts = |word| script.match_indices(word).map(|(at, _)| at + 1).collect::<Vec<_>>();
            let lines = lines_of_code(script.as_bytes());
            assert!(starts("\ncode").iter().all(|start| lines.contains(start)), "{construct}");
            assert!(!starts("\ntext").iter().any(|start| lines.contains(start)), "{construct}");
            for cut in 0..script.len() {
                assert!(lines_of_code(&script.as_bytes()[..cut]).iter().all(|start| *start <= cut));
            }
        }
    }
}
