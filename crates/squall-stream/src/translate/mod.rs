//! Makes a run's stream, either from the engine's events as they happen or afterwards from a report.

mod live;
mod scenario;
mod sequencer;
mod synthetic;
mod truncate;

pub use live::Translator;
pub use sequencer::StreamOptions;
pub use synthetic::{foreign_points, from_report};
