//! Opens a web page for the person at this machine.

use std::process::{Command, Stdio};

use crate::platform::in_own_group;

/// Opens `url` in the desktop's browser, if there is one. It neither waits nor fails, so also print the URL.
pub fn open_browser(url: &str) {
    let program = match std::env::consts::OS {
        "macos" => Some("open"),
        "windows" => Some("explorer"),
        _ => ["DISPLAY", "WAYLAND_DISPLAY"].iter().find_map(std::env::var_os).map(|_| "xdg-open"),
    };
    if let Some(program) = program {
        let mut opener = Command::new(program);
        opener.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // Ctrl-C is meant for the run, and not for a browser that this has started.
        in_own_group(&mut opener);
        std::thread::spawn(move || opener.status());
    }
}
