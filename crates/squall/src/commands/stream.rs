//! `squall stream`.

use crate::failure::{Failure, Outcome};
use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) async fn execute(_: Args, _: Output) -> Outcome {
    Err(Failure::error("`stream` is not built yet"))
}
