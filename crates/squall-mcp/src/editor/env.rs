//! `--env NAME=VALUE`. The files that it goes into are often committed, so secrets are refused.

use std::path::Path;

use squall_core::secrets::{is_secret_key, mask_text};
use squall_runner::{Failure, Result};

/// The variables whose values are made absolute, because an editor starts the server in a folder of its own choosing.
const FOLDERS: [&str; 2] = ["SQUALL_HOME", "SQUALL_CONFIG_DIR"];

pub(crate) struct Variable {
    pub(crate) name: String,
    /// The variable's value. `None` removes the variable.
    pub(crate) value: Option<String>,
}

impl Variable {
    /// Parses `NAME=VALUE`. An error never quotes the value.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let (name, value) = text.split_once('=').filter(|(name, _)| is_name(name)).ok_or_else(|| {
            Failure::refused("--env takes NAME=VALUE, with letters, digits and `_` in the name")
                .help("as in --env SQUALL_MCP_ALLOW=allow-commands")
        })?;
        let name = name.to_owned();
        if value.is_empty() {
            return Ok(Self { name, value: None });
        }
        if is_secret_key(&name) || mask_text(value) != value {
            return Err(Failure::refused(format!("--env {name} looks like a secret, and was not written"))
                .help("these files are often committed; set it in the environment that starts the editor"));
        }
        let is_folder = FOLDERS
            .iter()
            .any(|ours| name == *ours || squall_compat::fallback_variable(ours).as_ref() == Some(&name));
        // The editor fills in its own variables, such as `${workspaceFolder}`.
        let value = if is_folder && !value.starts_with("${") {
            let absolute = std::path::absolute(value);
            absolute.map_err(|error| Failure::io("find", Path::new(value), &error))?.display().to_string()
        } else {
            value.to_owned()
        };
        Ok(Self { name, value: Some(value) })
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
