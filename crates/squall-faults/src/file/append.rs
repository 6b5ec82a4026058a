//! `file.append`: lines that turn up in a file, such as errors in a log.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, PodAgent, Reversal, Surface};
use squall_core::secrets::Text;
use squall_core::units::Dur;
use squall_core::words::{count, quote};

use super::template::Template;
use super::{LONGEST_CONTENT, check_path, declaration};
use crate::linux_kind::LinuxKind;

/// The shortest `interval`, since the engine observes a fault only a few times a second.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Append {
    /// The file to append to.
    path: Text,
    /// The text of the line to append. A newline is added.
    content: Text,
    /// How many times the line is written, up to 1MB in all. Default: 1.
    count: Option<u32>,
    /// Repeat the append at this interval, which must be at least 500ms. Default: append only once.
    interval: Option<Dur>,
    /// Replace `@{DATE:+FORMAT}` in `content` with the time, and `@{RANDOM:A-B}` with a number that is at least A and below B. A backslash before `@` escapes it.
    #[serde(default)]
    template: bool,
    /// Create the file if it is missing. The undo removes it again, unless someone else has written to it.
    #[serde(default)]
    create: bool,
}

impl Append {
    fn line(&self) -> Result<Template, Error> {
        let text = self.content.expose();
        if self.template { Template::parse(text) } else { Ok(Template::literal(text)) }
    }

    fn lines(&self) -> usize {
        self.count.unwrap_or(1) as usize
    }
}

impl LinuxKind for Append {
    const ABOUT: About = About {
        name: "file.append",
        summary: "Add lines to the end of a file",
        lands_when: "every line was read back",
        impact: Impact::Varies,
        acts_on: Surface::Machine,
        only_disrupts: false,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("path", "app.log"), ("content", "ERROR")],
    };
    const POD_AGENT: PodAgent = PodAgent::Files;

    fn check(&self) -> Vec<Problem> {
        let mut problems: Vec<_> = check_path("path", &self.path).into_iter().collect();
        match self.line() {
            Err(why) => problems.push(Problem::new(
                "content",
                format!("`content` {why}"),
                "write `@{DATE:+%H:%M}` or `@{RANDOM:5-50}`, or put a backslash before `@`",
            )),
            Ok(line) if line.longest().saturating_mul(self.lines()) > LONGEST_CONTENT => {
                problems.push(Problem::new(
                    "content",
                    "the lines can be over 1MB",
                    "shorten `content`, or lower `count`",
                ));
            }
            Ok(_) => {}
        }
        if self.count == Some(0) {
            problems.push(Problem::new("count", "`count` is 0", "write 1 or more"));
        }
        if self.interval.as_ref().is_some_and(|interval| interval.0 < SHORTEST_INTERVAL) {
            problems.push(Problem::new(
                "interval",
                "`interval` is below 500ms",
                "raise it, and `count` with it",
            ));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        let lines = count(self.lines() as u64, "line");
        let again = self.interval.as_ref().map_or("", |_| ", repeatedly");
        let summary = format!("append {lines} to {}{again}", quote(self.path.written()));
        Declaration { intensity: self.lines() as f64, ..declaration(summary) }
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use async_trait::async_trait;
    use squall_core::failed;
    use squall_core::fault::{Active, Context, Effect, Leases, Plan, Site};
    use tokio::time::Instant;

    use super::*;
    use crate::linux::container::Container;
    use crate::linux::file::find::FileTarget;
    use crate::linux::file::lines::Lines;
    use crate::linux::file::location::Location;
    use crate::linux::file::steps;
    use crate::linux::file::undo::{Change, Restore};
    use crate::linux_kind::Mechanism;

    /// The most rounds of one fault, since each round takes a lease that stores its lines.
    const MOST_ROUNDS: usize = 10_000;
    const MOST_BYTES: usize = 64 << 20;

    #[async_trait]
    impl Mechanism for Append {
        type Target = FileTarget;
        type Undo = Restore;

        async fn plan(&self, site: &Site) -> Result<Plan<FileTarget>, Error> {
            let found = FileTarget::at(&self.path, site).await?;
            found.refuse_symlink()?;
            found.require_folder("make it, or correct `path`")?;
            match &found.metadata {
                None if !self.create => Err(found
                    .wrong_state("does not exist", "correct `path`, or set `create`")
                    .because(squall_core::Cause::NoSuchFile)),
                Some(metadata) if metadata.is_dir() => {
                    Err(found.wrong_state("is a folder", "set `path` to a file"))
                }
                _ => Ok(found.plan("append to")),
            }
        }

        async fn start(
            &self,
            FileTarget { location, metadata, .. }: FileTarget,
            cx: &Context,
        ) -> Result<Box<dyn Active>, Error> {
            let line = self.line().map_err(|why| failed!("`content` {why}"))?;
            if metadata.is_none() {
                steps::make(&cx.leases, &location, Some(String::new()), Vec::new()).await?;
            }
            let claims = vec![location.claim()];
            let mut appender = Appender {
                location,
                line,
                count: self.lines(),
                interval: self.interval.as_ref().map(|interval| interval.0),
                leases: cx.leases.clone(),
                seed: cx.seed,
                last: Instant::now(),
                written: 0,
                read_back: 0,
                bytes: 0,
                loss: None,
            };
            appender.round(claims).await?;
            Ok(Box::new(appender))
        }
    }

    struct Appender {
        location: Location,
        line: Template,
        count: usize,
        interval: Option<Duration>,
        leases: Leases,
        seed: u64,
        /// When the last round was due.
        last: Instant,
        written: usize,
        read_back: usize,
        bytes: usize,
        loss: Option<String>,
    }

    impl Appender {
        async fn round(&mut self, claims: Vec<String>) -> Result<(), Error> {
            if self.written / self.count >= MOST_ROUNDS || self.bytes >= MOST_BYTES {
                return Err(failed!("it reached its limit of {MOST_ROUNDS} rounds or 64MB"));
            }
            let numbers = self.written..self.written + self.count;
            let text: String =
                numbers.map(|number| self.line.line(Context::derive_seed(self.seed, number))).collect();
            // Found anew each time, so that it follows a log that is rotated.
            let entry = steps::stable_entry(&self.location).await?;
            self.bytes += text.len();
            let lines = Lines { identity: entry.identity(), from: entry.metadata.len(), text };
            let restore =
                Restore { location: self.location.clone(), change: Change::Appended(lines.clone()) };
            let writing = lines.clone();
            let start =
                steps::apply(&self.leases, restore, claims, "append to", move |_| writing.append(&entry))
                    .await?;
            // Someone else wrote between our look and our write, so the record must say where ours really are.
            if let Some(from) = start.filter(|start| *start != lines.from) {
                let restore = Restore {
                    location: self.location.clone(),
                    change: Change::Appended(Lines { from, ..lines }),
                };
                steps::apply(&self.leases, restore, Vec::new(), "append to", |_| Ok(())).await?;
            }
            self.written += self.count;
            self.read_back += if start.is_some() { self.count } else { 0 };
            Ok(())
        }
    }

    #[async_trait]
    impl Active for Appender {
        async fn observe(&mut self) -> Option<String> {
            self.stop().await;
            if let Some(interval) =
                self.interval.filter(|interval| self.loss.is_none() && self.last.elapsed() >= *interval)
            {
                // Rounds that were missed are not made up for.
                self.last =
                    if self.last.elapsed() / 2 < interval { self.last + interval } else { Instant::now() };
                self.loss = self.round(Vec::new()).await.err().map(|error| error.to_string());
            }
            self.loss.clone()
        }

        async fn stop(&mut self) {
            self.loss =
                self.loss.take().or_else(|| self.location.container.as_ref().and_then(Container::loss));
        }

        fn effect(&self) -> Effect {
            let written = self.written;
            let seen = self.read_back;
            let detail = format!(
                "appended {} to {}, and read {seen} back",
                count(written as u64, "line"),
                self.location
            );
            Effect::measured(seen == written, written as f64, seen as f64, "lines", detail)
                .unless_lost(self.loss.as_deref())
        }
    }
}
