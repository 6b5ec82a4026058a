//! The reports of `find` and `explore`.

use std::fs;
use std::path::PathBuf;

use serde::Serialize;
use squall_core::output::Capture;
use squall_runner::{Failure, Trust};

use super::file::{self, check_untrusted, head_of};
use super::{logs, stale};
use crate::flags::SearchFlags;
use crate::output::{CommandResult, Output};

pub(crate) struct SearchReports<'a> {
    flags: &'a SearchFlags,
    command: &'static str,
    trust: Trust,
    json: PathBuf,
    html: PathBuf,
}

impl<'a> SearchReports<'a> {
    /// Removes the reports of an earlier search, so that a search that fails leaves no old result there.
    pub(crate) fn replace_earlier(flags: &'a SearchFlags, command: &'static str, trust: Trust) -> Self {
        let [json, html] = ["json", "html"].map(|ending| flags.out_dir.join(format!("{command}.{ending}")));
        stale::remove([json.as_path(), &html], trust);
        logs::remove_stale([&json, &html]);
        Self { flags, command, trust, json, html }
    }

    /// Checks that the reports can be written, since the search may take long.
    pub(crate) fn check(&self) -> CommandResult<()> {
        let Self { flags, command, trust, json, html } = self;
        check_untrusted(json, "json", *trust, || {
            let report =
                fs::read(json).ok().and_then(|text| serde_json::from_slice::<serde_json::Value>(&text).ok());
            report.is_some_and(|report| report["trials"].is_array() && report["summary"].is_string())
        })?;
        check_untrusted(html, "html", *trust, || {
            head_of(html).contains(&format!("<title>Squall {command}: "))
        })?;
        fs::create_dir_all(&flags.out_dir)
            .map_err(|error| Failure::io("make the report folder", &flags.out_dir, &error))?;
        file::check([json, html], flags.file.as_deref().as_slice())
    }

    /// Writes the reports and prints the result. `text` is printed even if the files cannot be written.
    pub(crate) fn deliver(
        &self,
        result: &impl Serialize,
        html: &str,
        text: &str,
        logs: &[Capture],
        output: Output,
    ) -> CommandResult<()> {
        let json = serde_json::to_string_pretty(result).map_err(|error| Failure::error(error.to_string()))?;
        let written = file::write(&self.json, &(json + "\n")).and_then(|()| file::write(&self.html, html));
        if written.is_ok() {
            output.text(&format!("\nreport={} html={}", self.json.display(), self.html.display()));
            logs::write([&self.json, &self.html], logs).inspect(|line| output.text(line));
            output.json(result);
        }
        output.text(&format!("\n{text}"));
        written
    }
}
