//! What the commands that serve streams share: their token, and running until stopped.

use serde::Serialize;
use squall_core::Error;
use squall_core::exit::Exit;
use squall_runner::{home, signals};
use squall_web::{Access, Listener, Site};

use crate::output::{self, CommandResult, Output};

/// What `--output json` prints once a server is up.
#[derive(Serialize)]
struct Started {
    url: String,
}

/// The value of `SQUALL_STREAM_TOKEN`. The token has no flag, because other users can read a command line.
pub(crate) fn token() -> Option<String> {
    home::variable("SQUALL_STREAM_TOKEN").map(|value| value.to_string_lossy().into_owned())
}

/// Binds `address` for a server that asks for the token in the environment, if there is one.
pub(crate) async fn listen(address: &str, cors_origin: Option<&str>) -> Result<Listener, Error> {
    Listener::bind(address, Access::new(token().as_deref(), cors_origin)?).await
}

pub(crate) async fn until_stopped(listener: Listener, site: Site, output: Output) -> CommandResult {
    let mut signal = signals::listen()?;
    let url = listener.url();
    let _server = listener.serve(site);
    output::notice(&format!("serving on {url}; Ctrl-C stops it"));
    output.json(&Started { url });
    let _ = signal.wait_for(Option::is_some).await;
    Ok(Exit::Success)
}
