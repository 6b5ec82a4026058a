//! What `find` and `explore` share: one scenario to vary, trials of it on a standing bench, and their reports.

mod lab;
mod subject;
mod trial;

use std::fs;
use std::path::PathBuf;

pub(crate) use lab::{Lab, Stop};
use serde::Serialize;
use squall_core::scenario::Override;
use squall_core::units::Dur;
pub(crate) use subject::Subject;

use crate::failure::{CommandResult, Failure};
use crate::flags::GrantFlags;
use crate::output::Output;
use crate::reports;

#[derive(Default, clap::Args)]
pub(crate) struct SearchFlags {
    /// A scenario file
    pub(crate) file: PathBuf,
    /// Override a parameter in every trial, as in slow.duration=3s
    #[arg(long = "set", value_name = "FAULT.PARAM=VALUE")]
    pub(crate) overrides: Vec<Override>,
    /// Treat warnings about the file as errors
    #[arg(long)]
    pub(crate) strict: bool,
    /// Repeat the random draws of an earlier search
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u64>,
    /// How long the system may take to be healthy again after a trial [default: `recover`, at least 5s]
    #[arg(long, value_name = "DURATION")]
    pub(crate) settle: Option<Dur>,
    /// The folder for the reports, and for the scenarios that reproduce findings
    #[arg(long, value_name = "DIR", default_value = "reports")]
    pub(crate) out_dir: PathBuf,
    #[command(flatten)]
    pub(crate) grants: GrantFlags,
}

pub(crate) struct Reports {
    json: PathBuf,
    html: PathBuf,
}

impl Reports {
    fn paths(flags: &SearchFlags, command: &str) -> [PathBuf; 2] {
        ["json", "html"].map(|ending| flags.out_dir.join(format!("{command}.{ending}")))
    }

    pub(crate) fn remove_stale(flags: &SearchFlags, command: &str) {
        crate::stale::remove(Self::paths(flags, command).iter().map(PathBuf::as_path));
    }

    /// Checked before the search, which may take long.
    pub(crate) fn prepare(flags: &SearchFlags, command: &str) -> CommandResult<Self> {
        let [json, html] = Self::paths(flags, command);
        reports::check_untrusted(&json, "json", || {
            let report =
                fs::read(&json).ok().and_then(|text| serde_json::from_slice::<serde_json::Value>(&text).ok());
            report.is_some_and(|report| report["trials"].is_array() && report["summary"].is_string())
        })?;
        reports::check_untrusted(&html, "html", || {
            reports::head_of(&html).contains(&format!("<title>Squall {command}: "))
        })?;
        fs::create_dir_all(&flags.out_dir)
            .map_err(|error| Failure::io("make the report folder", &flags.out_dir, &error))?;
        reports::check([&json, &html], &[&flags.file])?;
        Ok(Self { json, html })
    }

    /// `text` is printed even if the files cannot be written.
    pub(crate) fn deliver(
        &self,
        result: &impl Serialize,
        html: &str,
        text: &str,
        output: Output,
    ) -> CommandResult<()> {
        let json = serde_json::to_string_pretty(result).map_err(|error| Failure::error(error.to_string()))?;
        let written =
            reports::write(&self.json, &(json + "\n")).and_then(|()| reports::write(&self.html, html));
        if written.is_ok() {
            output.text(&format!("\nreport={} html={}", self.json.display(), self.html.display()));
            output.json(result);
        }
        output.text(&format!("\n{text}"));
        written
    }
}
