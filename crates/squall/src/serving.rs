//! What the commands that serve streams share: their address, their token, and running until stopped.

use std::net::SocketAddr;

use hyper::header::HeaderValue;
use serde_json::json;
use squall_core::exit::Exit;
use squall_core::words::quote;
use squall_stream::server::{Access, Listener, Site, Unfit};

use crate::failure::{CommandResult, Failure};
use crate::output::{self, Output};
use crate::{signals, streaming};

/// A refusal (exit 2) is about the address itself. An error (exit 1) may pass, as a busy port does.
pub(crate) async fn listen(address: &str, cors_origin: Option<&str>) -> CommandResult<Listener> {
    let cors_origin = cors_origin.map(|origin| {
        let is_origin = origin == "*" || origin.starts_with("http://") || origin.starts_with("https://");
        HeaderValue::from_str(origin.trim_end_matches('/')).ok().filter(|_| is_origin).ok_or_else(|| {
            Failure::refused(format!("{} is not an origin", quote(origin)))
                .help("write it as in `http://localhost:3000`")
        })
    });
    let token = streaming::token().map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
    let access = Access { token, cors_origin: cors_origin.transpose()? };
    Listener::bind(address, access).await.map_err(|unfit| match unfit {
        Unfit::NeedsToken => {
            Failure::refused(format!("{} is not loopback, so it needs a token", quote(address)))
                .help("set SQUALL_STREAM_TOKEN to a long random text, here and wherever runs are sent from")
        }
        Unfit::Io(error) => {
            let is_usage = error.kind() == std::io::ErrorKind::InvalidInput;
            let message = format!("cannot listen on {}: {}", quote(address), squall_os::error_text(&error));
            Failure::new(if is_usage { Exit::Refused } else { Exit::Error }, message)
                .help("give a free HOST:PORT; port 0 picks one")
        }
    })
}

/// By which this machine reaches it.
pub(crate) fn url(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        format!("http://localhost:{}", address.port())
    } else {
        format!("http://{address}")
    }
}

pub(crate) async fn until_stopped(listener: Listener, site: Site, output: Output) -> CommandResult {
    let mut signal = signals::listen()?;
    let url = url(listener.address());
    let _serving = listener.serve(site);
    output::notice(&format!("serving on {url}; Ctrl-C stops it"));
    output.json(&json!({ "url": url }));
    let _ = signal.wait_for(Option::is_some).await;
    Ok(Exit::Success)
}
