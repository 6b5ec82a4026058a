//! The reports of `find` and `explore`.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Serialize;
use squall_core::output::Capture;
use squall_report::JunitRun;
use squall_runner::{Failure, Trust};

use super::file::{self, check_untrusted, head_of, is_picture};
use super::{logs, stale};
use crate::flags::SearchFlags;
use crate::output::{CommandResult, Output};

pub(crate) struct SearchReports<'a> {
    flags: &'a SearchFlags,
    command: &'static str,
    trust: Trust,
    json: PathBuf,
    html: PathBuf,
    /// Where the picture of the map goes, for a search that draws one.
    svg: Option<PathBuf>,
    began: Instant,
}

/// A search's result in each form besides JSON.
pub(crate) struct Renderings<'a> {
    pub(crate) text: String,
    pub(crate) html: String,
    pub(crate) svg: Option<String>,
    pub(crate) junit: String,
    pub(crate) markdown: String,
    pub(crate) logs: &'a [Capture],
}

impl<'a> SearchReports<'a> {
    /// Removes the reports of an earlier search, so that a search that fails leaves no old result there.
    pub(crate) fn replace_earlier(flags: &'a SearchFlags, command: &'static str, trust: Trust) -> Self {
        let [json, html] = ["json", "html"].map(|ending| flags.out_dir.join(format!("{command}.{ending}")));
        stale::remove(
            [&json, &html].into_iter().chain(&flags.junit).chain(&flags.markdown).map(PathBuf::as_path),
            trust,
        );
        logs::remove_stale([&json, &html]);
        Self { flags, command, trust, json, html, svg: None, began: Instant::now() }
    }

    /// Adds the picture of the map to the reports, and removes that of an earlier search.
    pub(crate) fn with_picture(self) -> Self {
        let svg = self.html.with_extension("svg");
        stale::remove([svg.as_path()], self.trust);
        Self { svg: Some(svg), ..self }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// Checks that the reports can be written, since the search may take long.
    pub(crate) fn check(&self) -> CommandResult<()> {
        let Self { flags, command, trust, json, html, .. } = self;
        check_untrusted(json, "json", *trust, || {
            let report =
                fs::read(json).ok().and_then(|text| serde_json::from_slice::<serde_json::Value>(&text).ok());
            report.is_some_and(|report| report["trials"].is_array() && report["summary"].is_string())
        })?;
        check_untrusted(html, "html", *trust, || {
            head_of(html).contains(&format!("<title>Squall {command}: "))
        })?;
        if let Some(svg) = &self.svg {
            check_untrusted(svg, "svg", *trust, || is_picture(&head_of(svg)))?;
        }
        if let Some(junit) = &flags.junit {
            check_untrusted(junit, "xml", *trust, || head_of(junit).contains("<testsuite"))?;
        }
        flags.markdown.iter().try_for_each(|markdown| check_untrusted(markdown, "md", *trust, || false))?;
        fs::create_dir_all(&flags.out_dir)
            .map_err(|error| Failure::io("make the report folder", &flags.out_dir, &error))?;
        file::check(
            [json, html].into_iter().chain(&self.svg).chain(&flags.junit).chain(&flags.markdown),
            flags.file.as_deref().as_slice(),
        )
    }

    /// Writes the reports and prints the result. Its text is printed even if the files cannot be written.
    pub(crate) fn deliver(
        &self,
        result: &impl Serialize,
        renderings: &Renderings,
        output: Output,
    ) -> CommandResult<()> {
        let Renderings { text, html, svg, junit, markdown, logs } = renderings;
        let json = serde_json::to_string_pretty(result).map_err(|error| Failure::error(error.to_string()))?;
        let written = file::write(&self.json, &(json + "\n"))
            .and_then(|()| file::write(&self.html, html))
            .and_then(|()| self.svg.iter().zip(svg).try_for_each(|(path, svg)| file::write(path, svg)))
            .and_then(|()| self.write_summaries(junit, markdown));
        if written.is_ok() {
            let svg = self.svg.as_ref().map(|path| format!(" svg={}", path.display())).unwrap_or_default();
            output.text(&format!("\nreport={} html={}{svg}", self.json.display(), self.html.display()));
            logs::write([&self.json, &self.html], logs).inspect(|line| output.text(line));
            output.json(result);
        }
        output.text(&format!("\n{text}"));
        written
    }

    /// Tells a CI system why the search gave no result, if the files for that can be written.
    pub(crate) fn tell_of(&self, failure: &Failure) {
        if (self.flags.junit.is_some() || self.flags.markdown.is_some()) && self.check().is_ok() {
            let errored = [JunitRun::Errored { name: self.command, message: &failure.to_string() }];
            // The failure of the search is the one to report.
            let _ = self
                .write_summaries(&squall_report::junit(&errored), &squall_report::markdown(&errored, &[]));
        }
    }

    fn write_summaries(&self, junit: &str, markdown: &str) -> CommandResult<()> {
        self.flags.junit.iter().try_for_each(|path| file::write(path, junit))?;
        self.flags.markdown.iter().try_for_each(|path| file::write(path, markdown))
    }
}
