//! The names of objects. In plans and results no name is cut short or left out, since it may be the one that matters.

use squall_core::Error;
use squall_core::diagnostic::Invalid;
use squall_core::pods::ObjectName;
use squall_core::words::printable;

/// Checks a name from a flag before it goes into a URL.
pub(crate) fn object_name(text: &str) -> Result<ObjectName, Error> {
    text.parse().map_err(|Invalid { message, help }| Error::refused(message).with_help(help))
}

pub(crate) fn named(name: &str) -> String {
    format!("`{}`", printable(name))
}

pub(crate) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(named).collect::<Vec<_>>().join(", ")
}
