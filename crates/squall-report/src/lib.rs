//! What people and CI systems read about a run: live progress, a terminal summary, HTML and JUnit.
//!
//! Everything here is drawn from events or from a judged result, and decides nothing itself.
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod chart;
mod html;
mod junit;
mod progress;
mod terminal;
mod wording;

pub use html::html;
pub use junit::{JunitRun, junit};
pub use progress::Progress;
pub use terminal::{overview, summary, table};
