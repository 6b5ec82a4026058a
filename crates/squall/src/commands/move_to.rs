//! Not built.

use crate::failure::{Failure, Outcome};
use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) fn execute(_: &Args, _: Output) -> Outcome {
    Err(Failure::error("not built yet"))
}
