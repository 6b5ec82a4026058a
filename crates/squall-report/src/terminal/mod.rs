//! Text for a terminal. Every line ends in a newline, and users' text has its control characters escaped.

mod exploration;
mod map;
mod output;
mod summary;
mod table;

use anstyle::{AnsiColor, Style};
pub use exploration::exploration_text;
pub use map::map_text;
pub use output::output_text;
pub use summary::{Health, health_entry, overview, summary};
pub use table::table;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const NOTABLE: Style = AnsiColor::Yellow.on_default().bold();

pub(crate) fn paint(style: Style, text: &str) -> String {
    format!("{style}{text}{style:#}")
}
