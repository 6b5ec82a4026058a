//! Fetches the series of `observability`, to be drawn beside the probes'.

use squall_core::scenario::Scenario;

use crate::Setting;
use crate::log::Log;

/// Trouble is a warning, and never changes the verdict.
pub(crate) async fn fetch(_: &Scenario, _: &Setting, _: &mut Log<'_>) {}
