//! Environment variables, of which an empty one counts as unset. CI systems set them so for a value that is missing.

use std::ffi::OsString;

/// The value of a variable, exactly as it is set.
pub fn os_variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// The value of a variable as text, without white space around it. One that is not Unicode counts as unset.
pub fn variable(name: &str) -> Option<String> {
    Some(os_variable(name)?.to_str()?.trim().to_owned()).filter(|value| !value.is_empty())
}
