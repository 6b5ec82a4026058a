//! One fault's changes to a hosts file. Each bears its mark, so they can be taken out whatever else has changed.
//!
//! Its lines go first. That is not enough to win, because resolvers gather every line that has a name,
//! so the name is also given a suffix wherever it stood before.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::files;
use crate::params::names;

const PREFIX: &str = "squall-";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Mark(String);

fn lines(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    content.split_inclusive(|byte| *byte == b'\n')
}

fn find(content: &[u8], text: &str) -> Option<usize> {
    content.windows(text.len()).position(|window| window == text.as_bytes())
}

/// The first of `names` that a line of any fault has, with that line's mark.
pub(crate) fn taken(content: &[u8], names: &[String]) -> Option<(String, String)> {
    lines(content).find_map(|line| {
        match str::from_utf8(line).ok()?.split_whitespace().collect::<Vec<_>>()[..] {
            [_, name, "#", mark] if mark.starts_with(PREFIX) && names.iter().any(|ours| ours == name) => {
                Some((name.to_owned(), mark.to_owned()))
            }
            _ => None,
        }
    })
}

impl Mark {
    pub(crate) fn new() -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        Self(format!("{PREFIX}{:x}{now:x}", std::process::id()))
    }

    pub(crate) fn comment(&self) -> String {
        format!(" # {}", self.0)
    }

    pub(crate) fn suffix(&self) -> String {
        format!(".{}.invalid", self.0)
    }

    /// The start of the padding that `rewrite` leaves if it is cut short. It is shorter than any change.
    fn filler(&self) -> String {
        format!("#{}~", self.0)
    }

    fn line(&self, name: &str, address: IpAddr) -> String {
        format!("{address} {name}{}\n", self.comment())
    }

    pub(crate) fn is_in(&self, content: &[u8]) -> bool {
        find(content, &self.0).is_some()
    }

    /// How many of the names have their line.
    pub(crate) fn count(&self, content: &[u8], names: &[String], address: IpAddr) -> usize {
        let wanted = names.iter().map(|name| self.line(name, address));
        wanted.filter(|wanted| lines(content).any(|line| line == wanted.as_bytes())).count()
    }

    pub(crate) fn added(&self, content: &[u8], names: &[String], address: IpAddr) -> Vec<u8> {
        let mut changed: Vec<u8> =
            names.iter().flat_map(|name| self.line(name, address).into_bytes()).collect();
        for line in lines(content) {
            let (entry, comment) = line.split_at(find(line, "#").unwrap_or(line.len()));
            for piece in entry.split_inclusive(u8::is_ascii_whitespace) {
                let name = names::normal(&String::from_utf8_lossy(piece.trim_ascii_end()));
                if names.contains(&name) {
                    let (name, rest) = piece.split_at(name.len());
                    changed.extend([name, self.suffix().as_bytes(), rest].concat());
                } else {
                    changed.extend(piece);
                }
            }
            changed.extend(comment);
        }
        changed
    }

    pub(crate) fn removed(&self, content: &[u8]) -> Vec<u8> {
        let comment = self.comment();
        let suffix = self.suffix();
        let filler = self.filler();
        let mut kept = Vec::new();
        for mut line in lines(content).filter(|line| find(line, &comment).is_none()) {
            while let Some(at) = find(line, &suffix) {
                kept.extend(&line[..at]);
                line = &line[at + suffix.len()..];
            }
            if let Some(at) = find(line, &filler) {
                kept.extend(&line[..at]);
                line = &line[at + filler.len()..];
                line = &line[line.iter().take_while(|byte| **byte == b'~').count()..];
            }
            kept.extend(line);
        }
        kept
    }

    /// Rewrites the file in place, since it may be a mount. After each step the file is valid, and `removed` can
    /// restore it.
    pub(crate) fn rewrite(&self, file: &File, old: &[u8], new: &[u8]) -> io::Result<()> {
        files::check_size(new)?;
        let mut filling = self.filler().into_bytes();
        filling.resize(old.len().abs_diff(new.len()), b'~');
        if new.len() < old.len() {
            file.write_all_at(&[new, &filling].concat(), 0)?;
            file.set_len(new.len() as u64)?;
        } else {
            // Room first, so that a full disk cannot cut the file off halfway.
            if let Err(error) = file.write_all_at(&filling, old.len() as u64) {
                return file.set_len(old.len() as u64).and(Err(error));
            }
            file.write_all_at(new, 0)?;
        }
        file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewrite_that_was_cut_short_is_taken_out() {
        let mark = Mark::new();
        for (before, after) in [("::1 a", ""), ("::1 a\n", "::2 theirs\n"), ("", "")] {
            let left = format!("{before}{}~~~{after}", mark.filler());
            assert_eq!(mark.removed(left.as_bytes()), format!("{before}{after}").as_bytes());
        }
    }
}
