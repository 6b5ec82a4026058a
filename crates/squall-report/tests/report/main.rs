//! The reports, drawn from synthetic runs and read back as their readers would.
#![allow(clippy::unwrap_used)]

mod charts;
mod fixes;
mod html;
mod junit;
mod markdown;
mod progress;
mod readings;
mod runs;
mod terminal;
