//! Columns aligned by display width.

use anstyle::Style;
use console::measure_text_width;
use squall_core::words::printable;

use super::{PLAIN, paint};

const GUTTER: usize = 2;

pub(super) struct Cell {
    text: String,
    style: Style,
    flush_right: bool,
}

impl Cell {
    pub(super) fn new(style: Style, text: &str) -> Self {
        Self { text: printable(text), style, flush_right: false }
    }

    pub(super) fn figure(style: Style, text: &str) -> Self {
        Self { flush_right: true, ..Self::new(style, text) }
    }
}

/// An aligned table without styles. An empty header takes no line, and rows may differ in length.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    let header = (!header.is_empty()).then(|| header.iter().map(|text| Cell::new(PLAIN, text)).collect());
    let rows = rows.iter().map(|row| row.iter().map(|text| Cell::new(PLAIN, text)).collect());
    align("", &header.into_iter().chain(rows).collect::<Vec<_>>())
}

pub(super) fn align(indent: &str, rows: &[Vec<Cell>]) -> String {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = measure_text_width(&cell.text).max(*width);
        }
    }
    let mut text = String::new();
    for row in rows {
        text.push_str(indent);
        // Spaces are owed until text follows them, so that no line ends in any.
        let mut owed = 0;
        for (cell, width) in row.iter().zip(&widths) {
            let slack = width - measure_text_width(&cell.text);
            let (before, after) = if cell.flush_right { (slack, 0) } else { (0, slack) };
            owed += before;
            if !cell.text.is_empty() {
                text.push_str(&" ".repeat(std::mem::take(&mut owed)));
                text.push_str(&paint(cell.style, &cell.text));
            }
            owed += after + GUTTER;
        }
        text.push('\n');
    }
    text
}
