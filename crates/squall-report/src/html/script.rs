//! The one script of a saved page, and the hash by which the page's Content-Security-Policy allows no other.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, digest};

/// The script that shows the readings of charts. It is a module, and expects the page to have a `main` element.
pub const CHART_SCRIPT: &str = include_str!("../../assets/charts.js");

/// The content of the `script` element. The CDATA markers keep the page well-formed as XML.
pub(crate) fn inline() -> String {
    // A browser drops the carriage returns of a Windows checkout before it takes the hash.
    format!("//<![CDATA[\n{}//]]>", CHART_SCRIPT.replace('\r', ""))
}

pub(crate) fn hash() -> String {
    format!("sha256-{}", BASE64_STANDARD.encode(digest(&SHA256, inline().as_bytes())))
}
