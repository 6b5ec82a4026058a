//! Runs scenarios on their schedules, through the ordinary runner, journal and policy.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod catalog;
mod clock;
mod halts;
mod job;
mod last_runs;
mod log;
mod metrics;
mod overdue;
mod preview;
mod scheduler;
mod server;
mod webhook;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::json;
use squall_core::ErrorKind;
use squall_core::address::WebUrl;
use squall_core::exit::Exit;
use squall_core::policy::Grants;
use squall_core::words::quote;
use squall_k8s::Access;
use squall_runner::files::{LoadOptions, Loaded, check_policy, load};
use squall_runner::home::Home;
use squall_runner::{Admission, Failure, Invocation, Result, Runner};
use tokio::time::timeout;

use self::catalog::{Catalog, Stamps};
use self::job::Dispatcher;
pub use self::last_runs::ConfigMap;
use self::last_runs::LastRuns;
use self::log::Log;
use self::metrics::Metrics;
pub use self::preview::Upcoming;
use self::scheduler::Scheduler;
use self::webhook::Webhook;

/// The time limit for resolving targets at start-up, so that a cluster that does not answer cannot block the daemon.
/// Each run is checked again anyway.
const PLANNING_LIMIT: Duration = Duration::from_secs(10);

pub struct Options {
    /// The scenario files and folders, which are read again whenever they change.
    pub paths: Vec<PathBuf>,
    pub grants: Grants,
    /// Where to serve `/metrics` and `/healthz`.
    pub metrics_address: Option<String>,
    /// The URL that is notified of each run that did not hold.
    pub webhook: Option<String>,
    pub most_parallel: usize,
    /// A ConfigMap that also keeps the times of the last runs.
    pub last_runs: Option<ConfigMap>,
}

/// A daemon whose files have been read and checked.
pub struct Daemon {
    invocation: Invocation,
    options: Options,
    stamps: Stamps,
    scheduled: Vec<Loaded>,
    unscheduled: Vec<Loaded>,
    webhook: Option<WebUrl>,
}

impl Daemon {
    /// Reads the scenarios. Starts nothing.
    pub fn load(invocation: &Invocation, options: Options) -> Result<Self> {
        // The stamps are taken before reading, so that a change in between is noticed.
        let stamps = Stamps::take(&options.paths, &Stamps::default(), invocation);
        let (loaded, _) = load(invocation, &options.paths, LoadOptions::default())?;
        let (scheduled, unscheduled): (Vec<_>, Vec<_>) =
            loaded.into_iter().partition(|each| each.scenario.schedule.is_some());
        check_names(&scheduled)?;
        squall_runner::check_unused_flags(&scheduled, &options.grants)?;
        let webhook = options.webhook.as_deref().map(webhook::parse).transpose()?;
        Ok(Self { invocation: invocation.clone(), options, stamps, scheduled, unscheduled, webhook })
    }

    /// When each scenario would run, if the daemon started now.
    pub async fn preview(&self) -> Result<Vec<Upcoming>> {
        let last_runs = LastRuns::read(&self.invocation, &Home::locate()?, None, &self.options.grants).await;
        Ok(self.scheduled.iter().filter_map(|each| Upcoming::of(each, &last_runs)).collect())
    }

    pub fn check_policy(&self) -> Result<()> {
        check_policy(&self.invocation, &self.scheduled, &self.options.grants)
    }

    /// Runs the scenarios until a signal comes, and returns once every run has rolled back.
    pub async fn run(self) -> Result<Exit> {
        let Self { invocation, options, stamps, scheduled, unscheduled, webhook } = self;
        let grants = &options.grants;
        // Notices go to the caller while the daemon starts, and to the log once that has begun.
        let running_log = Arc::new(OnceLock::<Log>::new());
        let diversion = running_log.clone();
        let invocation = invocation.clone().with_listener(move |notice| match diversion.get() {
            Some(log) => log.notice(notice),
            None => invocation.pass_on(notice),
        });
        let runner = Runner::new(Admission::open_untidied(&invocation, grants.clone(), &scheduled)?)?;
        let listener = match &options.metrics_address {
            Some(address) => Some(server::listen(address).await?),
            None => None,
        };
        runner.admission.store.tidy().await?;
        let prepare = async {
            if scheduled.iter().any(|each| each.scenario.uses_cluster()) {
                // A login takes a person's time. If it fails, each run says so.
                let _ = Access::new(grants).log_in().await;
            }
            timeout(PLANNING_LIMIT, check_plans(&scheduled, grants)).await.unwrap_or(Ok(()))?;
            let home = runner.admission.store.home.path();
            Result::<_>::Ok(LastRuns::read(&invocation, home, options.last_runs, grants).await)
        };
        let last_runs = tokio::select! {
            prepared = prepare => prepared?,
            _ = runner.interrupted() => return Ok(Exit::Success),
        };

        let log = Log::start()?;
        let webhook = webhook.map(|url| Webhook::start(url, log.clone())).transpose()?;
        running_log.get_or_init(|| log.clone());
        let metrics = Arc::new(Metrics::new(&log));
        let address = listener.as_ref().and_then(|listener| listener.local_addr().ok());
        log.info("started", json!({ "version": env!("CARGO_PKG_VERSION"), "metricsAddr": address }));
        unscheduled.into_iter().for_each(|each| catalog::log_unscheduled(&log, &each));
        let catalog =
            Catalog::new(&invocation, options.paths, stamps, scheduled, grants.clone(), log.clone());
        tokio::spawn(overdue::keep_undoing(invocation.clone(), grants.clone()));
        let halts = halts::follow(invocation, grants).await;
        let dispatcher = Dispatcher { runner, last_runs, log: log.clone() };
        let mut scheduler =
            Scheduler::new(dispatcher, metrics.clone(), webhook, options.most_parallel, halts);
        scheduler.adopt(catalog.jobs());
        if let Some(listener) = listener {
            tokio::spawn(server::serve(listener, metrics));
        }
        let exit = scheduler.run(catalog.watch()).await;
        log.info("stopped", json!({ "exitCode": exit.code() }));
        log.flush().await;
        Ok(exit)
    }
}

fn check_names(scheduled: &[Loaded]) -> Result<()> {
    if scheduled.is_empty() {
        return Err(
            Failure::error("no scenario has a `schedule`").help("add one, such as `schedule: {every: 10m}`")
        );
    }
    let mut files = BTreeMap::new();
    for Loaded { scenario, source, .. } in scheduled {
        if let Some(first) = files.insert(&scenario.experiment.name, &source.name) {
            return Err(catalog::name_clash(&scenario.experiment.name, first, &source.name));
        }
    }
    Ok(())
}

/// Refuses a scenario whose resolved targets need a missing grant. A target that is missing now is tolerated, since it
/// may exist by the time of the run.
async fn check_plans(scheduled: &[Loaded], grants: &Grants) -> Result<()> {
    for each in scheduled {
        let checked = match squall_runner::plan(each, grants).await {
            Ok(faults) => faults.iter().try_for_each(|fault| grants.check(&fault.needs)),
            Err(error) if error.kind == ErrorKind::Refused => Err(error),
            Err(_) => Ok(()),
        };
        let label = format!("scenario {}", quote(&each.scenario.experiment.name));
        checked.map_err(|error| error.context(label).redacted(&each.scenario.redactor))?;
    }
    Ok(())
}
