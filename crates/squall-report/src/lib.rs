//! What people and CI systems read about a run: live progress, a terminal summary, HTML, JUnit,
//! Markdown, a diagnosis, and a comparison with another run.
//!
//! Everything here is drawn from events or from a judged result, and changes no verdict.
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod chart;
mod compare;
mod diagnose;
mod failures;
mod html;
mod junit;
mod ledger;
pub mod live;
mod markdown;
mod parameters;
mod picture;
mod progress;
mod recorded;
mod repeats;
mod terminal;
mod wording;

pub use compare::{Comparison, Row, Thresholds, compare};
pub use diagnose::diagnose;
pub use html::{
    Badge, CHART_SCRIPT, Compared, MAP_STYLE, Reproduction, STYLE, comparison_html, exploration_body,
    exploration_html, html, live_html, map_html, report_html, search_body, search_html,
};
pub use junit::{JunitRun, exploration_junit, junit, search_junit};
pub use markdown::{comparison_markdown, exploration_markdown, markdown, search_markdown};
pub use parameters::parameters;
pub use picture::{Watched, exploration_svg, map_svg};
pub use progress::Progress;
pub use recorded::Recorded;
pub use repeats::Repeats;
pub use terminal::{Health, exploration_text, health_entry, map_text, output_text, overview, summary, table};
