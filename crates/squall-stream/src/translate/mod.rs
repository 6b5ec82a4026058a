//! Makes a run's stream, either from the engine's events as they happen or afterwards from a report.

mod live;
mod samples;
mod scenario;
mod sequencer;
mod synthetic;
mod truncate;

pub use live::Translator;
pub(crate) use samples::SampleGroup;
pub use sequencer::StreamOptions;
pub use synthetic::{foreign_points, from_report};
