//! A spec as it is written. Keys that are not named here are passed over.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use squall_core::diagnostic::{Diagnostics, Severity, Source};
use squall_core::document::{MAX_FILE_BYTES, decode, parse};
use squall_core::units::Dur;
use squall_core::{Error, failed};
use squall_os::error_text;

use super::files::check_private;

#[derive(Deserialize)]
pub(super) struct Spec {
    pub(super) items: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Item {
    pub(super) target: String,
    pub(super) scope: Option<String>,
    pub(super) short_desc: Option<String>,
    #[serde(default)]
    pub(super) flags: Vec<Flag>,
    pub(super) actions: Vec<Action>,
    pub(super) prepare: Option<Prepare>,
}

#[derive(Deserialize)]
pub(super) struct Prepare {
    #[serde(default)]
    pub(super) required: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Action {
    pub(super) action: String,
    pub(super) short_desc: Option<String>,
    pub(super) example: Option<String>,
    #[serde(default)]
    pub(super) matchers: Vec<Flag>,
    #[serde(default)]
    pub(super) flags: Vec<Flag>,
    #[serde(default)]
    pub(super) programs: Vec<String>,
    #[serde(default)]
    pub(super) action_process_hang: bool,
    /// Whether the resident executor prints a response once its fault is in place. Squall adds this field to the
    /// protocol.
    #[serde(default)]
    pub(super) confirms: bool,
    /// A field that Squall adds to the plugin protocol.
    pub(super) command_timeout: Option<Dur>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Flag {
    pub(super) name: String,
    pub(super) desc: Option<String>,
    #[serde(default)]
    pub(super) no_args: bool,
    #[serde(default)]
    pub(super) required: bool,
    pub(super) default: Option<String>,
}

impl Flag {
    pub(super) fn default_value(&self) -> Option<&str> {
        self.default.as_deref().filter(|value| !value.is_empty())
    }

    pub(super) fn must_be_given(&self) -> bool {
        self.required && self.default_value().is_none()
    }
}

pub(super) fn read(path: &Path) -> Result<Spec, Error> {
    // Opening a pipe would wait for ever.
    if !check_private(path)?.is_file() {
        return Err(failed!("it is not a regular file"));
    }
    let mut source = Source::default();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_string(&mut source.text))
        .map_err(|error| failed!("cannot read it: {}", error_text(&error)))?;
    if source.text.len() > MAX_FILE_BYTES {
        return Err(failed!("it is larger than 1 MiB"));
    }
    let mut found = Diagnostics::default();
    let spec = match &parse(&source.text, &mut found)[..] {
        [document] => decode::<Spec>(document, &mut found),
        _ => None,
    };
    let Some(error) = found.into_sorted().into_iter().find(|each| each.severity == Severity::Error) else {
        return spec
            .filter(|spec| spec.items.iter().any(|item| !item.actions.is_empty()))
            .ok_or_else(|| failed!("it must be one YAML document, with `items` that have `actions`"));
    };
    let line = error.locate(&source).line.map(|line| format!("line {line}: ")).unwrap_or_default();
    Err(failed!("{line}{}", error.message).with_help(error.help))
}
