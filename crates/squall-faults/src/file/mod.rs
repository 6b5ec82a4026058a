//! The `file.*` kinds.
//!
//! Each is a series of small steps with a lease of their own, so undoing them newest first is right
//! wherever the series broke off.

pub(crate) mod add;
pub(crate) mod append;
pub(crate) mod chmod;
mod date;
pub(crate) mod delete;
pub(crate) mod relocate;
mod template;

use squall_core::diagnostic::Problem;
use squall_core::fault::Declaration;
use squall_core::policy::Need;
use squall_core::secrets::Text;

/// The most bytes that are written at once, since they are also stored in a lease.
const LONGEST_CONTENT: usize = 1 << 20;

pub(crate) fn check_path(key: &'static str, path: &Text) -> Option<Problem> {
    crate::params::path::check(Some(path)).map(|_| {
        Problem::new(
            key,
            format!("`{key}` is not a usable path"),
            "write one such as `/var/lib/app/data` or `~/data`",
        )
    })
}

pub(crate) fn declaration(summary: String) -> Declaration {
    Declaration {
        needs: vec![Need::Consent(summary.clone())],
        summary,
        intensity: 1.0,
        ..Declaration::default()
    }
}
