//! Runs the scenario's command with no fault, and finds out whether it ends or serves.

use std::net::SocketAddr;
use std::time::Duration;

use squall_core::address::Upstream;
use squall_core::event::CommandEnd;
use squall_core::map::{Atlas, place_of};
use squall_core::output::Excerpt;
use squall_core::scenario::Check;
use squall_core::units::format_duration;
use squall_core::{Error, failed};
use squall_os::Group;
use tokio::time::{Instant, sleep};
use url::Url;

use crate::command::{Launcher, RunningCommand};
use crate::context::Echo;
use crate::interception::Interception;
use crate::probe::{answers, sampling_client};
use crate::shared::SharedEnvironment;

/// How long a server may take to answer at all, and then to answer without an error of its own.
const START_UP: Duration = Duration::from_secs(60);
const WARM_UP: Duration = Duration::from_secs(5);
const REQUEST: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(25);
/// How often each page is asked for, and how long its last calls may trail its answer.
const ROUNDS: usize = 3;
const TRAIL: Duration = Duration::from_millis(200);
/// How long a command that listens must be idle to count as a server. A test suite may start a server and call it,
/// so the time is longer once that has happened.
const IDLE: Duration = Duration::from_secs(2);
const IDLE_AFTER_TESTS: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A command that uses less CPU than this between two looks is idle.
const BUSY: Duration = Duration::from_millis(100);

/// How a command went with no fault.
pub struct CleanRun {
    pub nature: Nature,
    /// Its last lines.
    pub output: Option<Excerpt>,
}

pub enum Nature {
    Ends {
        end: CommandEnd,
        /// The longest that it went without output and without a new connection.
        longest_silence: Duration,
    },
    Serves(Vec<Page>),
    /// It was still running when the watch was over, and no page of it is known.
    KeepsRunning,
}

/// A page of a server, and how it answered.
pub struct Page {
    /// The address that it was found at, or `None` for the probe of the same index.
    pub found_at: Option<SocketAddr>,
    pub status: u16,
    pub slowest: Duration,
}

impl SharedEnvironment {
    /// From now on, a dependency in a stack counts as reached only if it is called again. The rates on the stack's
    /// map count from the first such mark.
    pub async fn mark_stack_activity(&self) {
        self.catch_up().await;
        self.environment.redirects.iter().for_each(|redirects| redirects.mark_activity());
    }

    /// Asks for the page of each probe a few times, from a system that is already running.
    pub async fn probe_pages(&self) -> Result<Vec<Page>, Error> {
        self.await_health(ROUNDS, WARM_UP).await.map_err(|error| {
            error.context("with no fault").with_help("pass `--url` with a page that works for a GET")
        })?;
        self.mark_stack_activity().await;
        let mut pages = Vec::new();
        for probe in self.traffic.iter().copied() {
            // The probe has passed, so its status is one of success.
            let mut page = Page { found_at: None, status: 200, slowest: Duration::ZERO };
            for _ in 0..ROUNDS {
                let asked = Instant::now();
                self.sample(probe).await?;
                page.slowest = page.slowest.max(asked.elapsed());
            }
            pages.push(page);
        }
        sleep(TRAIL).await;
        Ok(pages)
    }

    /// Runs the command to its end. With `looks_for_pages`, one that turns out to be a server is probed and then
    /// stopped: at the experiment's probes, or else at `/`. The watch also ends when `until` completes.
    pub async fn run_clean(
        &self,
        echo: Echo,
        looks_for_pages: bool,
        until: impl Future<Output = ()>,
    ) -> Result<CleanRun, Error> {
        let command = self.experiment.command.as_ref().ok_or(Error::failed("there is no command"))?;
        let checks = self.experiment.probes.iter().filter_map(|probe| match &probe.check {
            Check::Http(check) if looks_for_pages => Some(&check.url),
            Check::Flow(flow) if looks_for_pages => flow.steps.last().map(|step| &step.check.url),
            _ => None,
        });
        let urls: Vec<_> = checks.collect();
        for url in &urls {
            if answers(&Upstream::Address(url.address().clone())).await.is_ok() {
                return Err(failed!(
                    "the command was not started, because something already answers at {url}"
                )
                .with_help(
                    "stop that first, since Squall sees only the calls of a program that it starts itself",
                ));
            }
        }
        let mut running = Launcher::new(command, &self.context, &self.environment).launch(echo).await?;
        let prober = Prober::new(&self.environment.interception)?;
        let group = running.group.clone();
        let pages = async {
            match urls.as_slice() {
                _ if !looks_for_pages => std::future::pending().await,
                [] => prober.find_pages(&group).await,
                urls => {
                    let pages = urls.iter().map(|url| (url.expose().clone(), url.to_string(), None));
                    prober.probe(pages.collect()).await
                }
            }
        };
        let nature = tokio::select! {
            biased;
            () = until => Ok(Nature::KeepsRunning),
            end = await_end(&mut running, !urls.is_empty()) => {
                Ok(Nature::Ends { end, longest_silence: running.longest_silence })
            }
            pages = pages => pages.map(Nature::Serves),
        };
        let finished = running.finish().await;
        let output = finished.output.excerpt("");
        let quoted = output
            .as_ref()
            .map(|output| format!("\nits last output:{}", output.quoted()))
            .unwrap_or_default();
        match nature {
            Ok(Nature::Ends { end, .. }) if !urls.is_empty() => {
                Err(failed!("the command {} before {} had been probed{quoted}", end.how, urls[0]))
            }
            Ok(nature) => Ok(CleanRun { nature, output }),
            Err(error) => Err(error.map_message(|why| format!("{why}{quoted}"))),
        }
    }
}

/// Waits for the command's end. A command that starts a server may exit with 0 and leave it in the background.
async fn await_end(running: &mut RunningCommand, is_server: bool) -> CommandEnd {
    let end = running.wait().await;
    while is_server && end.symptom.is_none() && running.group.members().is_ok_and(|left| !left.is_empty()) {
        sleep(LOOK_EVERY).await;
    }
    end
}

struct Prober<'a> {
    client: reqwest::Client,
    interception: &'a Interception,
}

impl<'a> Prober<'a> {
    fn new(interception: &'a Interception) -> Result<Self, Error> {
        Ok(Self { client: sampling_client(squall_http::client(None)?.timeout(REQUEST))?, interception })
    }

    /// The status of a page, or `None` if it gives no HTTP answer.
    async fn status_of(&self, url: &Url) -> Option<u16> {
        let mut response = self.client.get(url.clone()).send().await.ok()?;
        while response.chunk().await.ok()?.is_some() {}
        Some(response.status().as_u16())
    }

    /// Waits for each page and asks for it a few times. Each comes with its name in messages and its `found_at`.
    async fn probe(&self, pages: Vec<(Url, String, Option<SocketAddr>)>) -> Result<Vec<Page>, Error> {
        let began = Instant::now();
        let silent =
            |shown: &str| failed!("{shown} gave no HTTP answer within {}", format_duration(START_UP));
        for (url, shown, _) in &pages {
            let mut first_answer = None;
            loop {
                match self.status_of(url).await {
                    Some(500..) if first_answer.get_or_insert_with(Instant::now).elapsed() < WARM_UP => {}
                    Some(_) => break,
                    None if began.elapsed() >= START_UP => return Err(silent(shown)),
                    None => {}
                }
                sleep(POLL).await;
            }
        }
        self.interception.begin_probing();
        let mut probed = Vec::new();
        for (url, shown, found_at) in &pages {
            let mut page = Page { found_at: *found_at, status: 0, slowest: Duration::ZERO };
            for _ in 0..ROUNDS {
                let asked = Instant::now();
                let status =
                    self.status_of(url).await.ok_or_else(|| failed!("{shown} has stopped answering"))?;
                (page.status, page.slowest) = (status, page.slowest.max(asked.elapsed()));
            }
            probed.push(page);
        }
        sleep(TRAIL).await;
        Ok(probed)
    }

    /// Waits until the command idles while it listens, and probes `/` of its servers that speak HTTP.
    async fn find_pages(&self, group: &Group) -> Result<Vec<Page>, Error> {
        let mut tried = Vec::new();
        loop {
            self.await_idle_server(group).await;
            let mut found = Vec::new();
            for front in self
                .interception
                .with_atlas(Atlas::fronts)
                .into_iter()
                .filter(|front| !tried.contains(front))
                .collect::<Vec<_>>()
            {
                let address =
                    if front.address.ip().is_unspecified() { place_of(front.address) } else { front.address };
                let url =
                    Url::parse(&format!("http://{address}/")).ok().filter(|_| address.ip().is_loopback());
                if let Some(url) = url
                    && self.status_of(&url).await.is_some()
                {
                    found.push((front.clone(), url, address));
                }
                tried.push(front);
            }
            // Those first requests may have shown that one server is a dependency of another.
            let fronts = self.interception.with_atlas(Atlas::fronts);
            found.retain(|(front, ..)| fronts.contains(front));
            if !found.is_empty() {
                let pages =
                    found.into_iter().map(|(_, url, address)| (url.clone(), url.to_string(), Some(address)));
                return self.probe(pages.collect()).await;
            }
        }
    }

    async fn await_idle_server(&self, group: &Group) {
        let mut idle_since = Instant::now();
        let (mut fronts, mut calls, mut cpu) = (Vec::new(), 0, Duration::ZERO);
        loop {
            sleep(LOOK_EVERY).await;
            let fronts_now = self.interception.with_atlas(Atlas::fronts);
            let calls_now = self.interception.with_atlas(Atlas::calls_from_tests);
            // This reads the table of all processes, which is worth it only for a command that listens.
            let cpu_now = if fronts_now.is_empty() { cpu } else { group.cpu_time().unwrap_or_default() };
            if fronts_now.is_empty()
                || fronts_now != fronts
                || calls_now != calls
                || cpu_now.abs_diff(cpu) >= BUSY
            {
                idle_since = Instant::now();
            }
            (fronts, calls, cpu) = (fronts_now, calls_now, cpu_now);
            if idle_since.elapsed() >= if calls == 0 { IDLE } else { IDLE_AFTER_TESTS } {
                return;
            }
        }
    }
}
