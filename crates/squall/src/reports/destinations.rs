//! The paths of a command's reports. Every path is checked before the first fault starts.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use squall_core::result::RunResult;
use squall_runner::{Failure, Trust};

use super::file::{check, check_untrusted, file_stem, head_of, identity, is_replaceable, is_run_page, write};
use super::{Logs, logs, recorded, stale};
use crate::output::CommandResult;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Reports")]
pub(crate) struct ReportFlags {
    /// The JSON report of a single scenario [default: report.json]
    #[arg(long, value_name = "PATH", conflicts_with = "out_dir")]
    pub(crate) out: Option<PathBuf>,
    /// The HTML report of a single scenario [default: beside the JSON report]
    #[arg(long, value_name = "PATH", conflicts_with = "out_dir")]
    pub(crate) html: Option<PathBuf>,
    /// Also write one JUnit XML file for all scenarios
    #[arg(long, value_name = "PATH")]
    pub(crate) junit: Option<PathBuf>,
    /// Also write one Markdown summary of all scenarios, for a pull request
    #[arg(long, value_name = "PATH")]
    pub(crate) markdown: Option<PathBuf>,
    /// The folder for NAME.json and NAME.html [default with several runs: reports]
    #[arg(long, value_name = "DIR")]
    pub(crate) out_dir: Option<PathBuf>,
}

pub(crate) struct Destination {
    pub(crate) json: PathBuf,
    pub(crate) html: PathBuf,
    trust: Trust,
}

impl Destination {
    pub(crate) fn write(&self, result: &RunResult) -> CommandResult<()> {
        self.check_trust()?;
        let json = serde_json::to_string_pretty(result).map_err(|error| Failure::error(error.to_string()))?;
        write(&self.json, &(json + "\n"))?;
        write(&self.html, &squall_report::html(result))
    }

    /// Writes the whole logs beside the reports, and returns a line that says where they are.
    pub(crate) fn write_logs(&self, logs: &Logs) -> Option<String> {
        logs::write([&self.json, &self.html], &logs.0)
    }

    /// Under `--untrusted`, a report replaces only another report.
    fn check_trust(&self) -> CommandResult<()> {
        check_untrusted(&self.json, "json", self.trust, || recorded::read(&self.json).is_ok())?;
        check_untrusted(&self.html, "html", self.trust, || is_run_page(&head_of(&self.html)))
    }
}

impl ReportFlags {
    /// Checks the paths, and returns `times` destinations for each scenario name, in the order of the runs.
    pub(crate) fn destinations(
        &self,
        names: &[&str],
        times: usize,
        inputs: &[&Path],
        trust: Trust,
    ) -> CommandResult<Vec<Destination>> {
        let destinations = self.paths(names, times, trust);
        if let Some(folder) = self.folder(names.len() * times) {
            if self.out.is_some() || self.html.is_some() {
                let message =
                    format!("--out and --html name one file, but there are {} runs", destinations.len());
                return Err(Failure::refused(message).help("use --out-dir"));
            }
            fs::create_dir_all(&folder)
                .map_err(|error| Failure::io("make the report folder", &folder, &error))?;
        }
        destinations.iter().try_for_each(Destination::check_trust)?;
        if let Some(junit) = &self.junit {
            check_untrusted(junit, "xml", trust, || head_of(junit).contains("<testsuite"))?;
        }
        self.markdown.iter().try_for_each(|markdown| check_untrusted(markdown, "md", trust, || false))?;
        let own = destinations.iter().flat_map(|each| [&each.json, &each.html]);
        check(own.chain(&self.junit).chain(&self.markdown), inputs)?;
        Ok(destinations)
    }

    /// The paths of the JUnit and Markdown reports, which cover all runs together.
    pub(crate) fn summaries(&self) -> impl Iterator<Item = &Path> {
        self.junit.iter().chain(&self.markdown).map(PathBuf::as_path)
    }

    /// Removes earlier reports from the paths that these runs will write. A file that is among the `inputs` stays.
    pub(crate) fn remove_stale(&self, names: &[String], times: usize, inputs: &[PathBuf], trust: Trust) {
        let mut destinations =
            self.paths(&names.iter().map(String::as_str).collect::<Vec<_>>(), times, trust);
        if self.out.is_some() || self.html.is_some() {
            destinations.extend(self.paths(&[], 1, trust));
        }
        destinations.iter().for_each(|each| logs::remove_stale([&each.json, &each.html]));
        let own = destinations.iter().flat_map(|each| [&each.json, &each.html]).map(PathBuf::as_path);
        let inputs: HashSet<PathBuf> = inputs.iter().map(|input| identity(input)).collect();
        stale::remove(own.chain(self.summaries()).filter(|path| !inputs.contains(&identity(path))), trust);
    }

    /// The folder for the reports. `None` for a single run without `--out-dir`, whose reports have paths of their own.
    fn folder(&self, runs: usize) -> Option<PathBuf> {
        self.out_dir.clone().or_else(|| (runs > 1).then(|| "reports".into()))
    }

    fn paths(&self, names: &[&str], times: usize, trust: Trust) -> Vec<Destination> {
        let Some(folder) = self.folder(names.len() * times) else {
            let json = self.out.clone().unwrap_or_else(|| "report.json".into());
            let beside =
                if is_replaceable(&json) { json.with_extension("html") } else { "report.html".into() };
            return vec![Destination { html: self.html.clone().unwrap_or(beside), json, trust }];
        };
        let mut stems: Vec<String> = Vec::new();
        for base in names.iter().map(|name| file_stem(name)) {
            let mut candidates =
                [base.clone()].into_iter().chain((2..).map(|number| format!("{base}-{number}")));
            stems.extend(candidates.find(|stem| !stems.iter().any(|taken| taken.eq_ignore_ascii_case(stem))));
        }
        if times > 1 {
            stems = stems
                .iter()
                .flat_map(|stem| (1..=times).map(move |run| format!("{stem}.run-{run}")))
                .collect();
        }
        let destination = |stem: &String| Destination {
            json: folder.join(format!("{stem}.json")),
            html: folder.join(format!("{stem}.html")),
            trust,
        };
        stems.iter().map(destination).collect()
    }
}
