//! What services and failed commands wrote.

use squall_core::output::Excerpt;
use squall_core::words::printable;

use super::{FAINT, paint};

/// Each excerpt under its title, with ANSI styles. Lines are not wrapped, so that a traceback keeps its shape.
pub fn output_text(excerpts: &[Excerpt]) -> String {
    let bar = paint(FAINT, "|");
    let block = |excerpt: &Excerpt| {
        let lines: String =
            excerpt.lines.iter().map(|line| format!("  {bar} {}\n", printable(line))).collect();
        format!("  {}:\n{lines}", printable(&excerpt.title()))
    };
    excerpts.iter().map(block).collect()
}
