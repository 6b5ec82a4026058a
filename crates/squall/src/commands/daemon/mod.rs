//! `squall daemon`: runs scenarios on their schedules, through the ordinary runner, journal and policy.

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
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use squall_compat::zookoo_metrics::{ADDRESS_VARIABLE, CONFIG_VARIABLE};
use squall_core::ErrorKind;
use squall_core::exit::Exit;
use squall_core::policy::Grants;
use squall_core::words::quote;
use squall_k8s::Access;
use tokio::time::timeout;

use self::catalog::{Catalog, Stamps};
use self::job::Workshop;
use self::last_runs::{ConfigMap, LastRuns};
use self::log::Log;
use self::metrics::Metrics;
use self::scheduler::Scheduler;
use self::webhook::Webhook;
use crate::failure::{CommandResult, Failure};
use crate::flags::{GrantFlags, ScenarioFlags};
use crate::home::{Home, variable};
use crate::load::{Loaded, check_policy, load};
use crate::output::Output;
use crate::runner::{self, Runner};
use crate::state::Store;

/// A cluster that does not answer must not keep the daemon from starting. Each run is checked again anyway.
const PLANNING_LIMIT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Scenario files, or folders of them, to keep reading [default: $CHAOS_CONFIG_DIR]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The same as PATH
    #[arg(long, short = 'C', value_name = "PATH")]
    config: Vec<PathBuf>,
    /// Print the next run times, and exit
    #[arg(long)]
    dry_run: bool,
    /// Serve /metrics and /healthz here; :9090 is every interface [default: $METRICS_ADDR]
    #[arg(long, value_name = "HOST:PORT")]
    metrics_addr: Option<String>,
    /// POST each verdict that did not hold to this URL [default: $SQUALL_WEBHOOK]
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
    /// How many scenarios may run at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=128))]
    max_parallel: u16,
    /// Also keep the times of the last runs in this ConfigMap, for a pod whose files do not last
    #[arg(long, value_name = "NAMESPACE/NAME")]
    last_runs_configmap: Option<ConfigMap>,
    #[command(flatten)]
    grants: GrantFlags,
}

impl Args {
    fn paths(&self) -> CommandResult<Vec<PathBuf>> {
        let mut paths = [self.paths.as_slice(), &self.config].concat();
        if paths.is_empty() {
            let none = || Failure::refused("no scenarios were named").help("run `squall daemon PATH`");
            paths.push(variable(CONFIG_VARIABLE).ok_or_else(none)?.into());
        }
        match paths.iter().find(|path| path.exists() && !path.is_file() && !path.is_dir()) {
            Some(odd) => Err(Failure::error(format!("{} cannot be read again", odd.display()))
                .help("give the daemon a file or a folder")),
            None => Ok(paths),
        }
    }
}

fn flag_or_variable(flag: Option<&String>, name: &str) -> Option<String> {
    flag.cloned().or_else(|| Some(variable(name)?.to_string_lossy().into_owned()))
}

pub(crate) async fn execute(args: &Args, output: Output) -> CommandResult {
    let paths = args.paths()?;
    let grants = args.grants.grants();
    // Taken before reading, so that a change in between is noticed.
    let stamps = Stamps::take(&paths, &Stamps::default());
    let (loaded, _) = load(&ScenarioFlags { paths: paths.clone(), ..ScenarioFlags::default() })?;
    let (scheduled, others): (Vec<_>, Vec<_>) =
        loaded.into_iter().partition(|each| each.scenario.schedule.is_some());
    check_names(&scheduled)?;
    crate::places::check(&scheduled, &grants)?;
    let webhook = flag_or_variable(args.webhook.as_ref(), "SQUALL_WEBHOOK");
    let webhook = webhook.as_deref().map(webhook::parse).transpose()?;
    if args.dry_run {
        preview::print(&scheduled, &LastRuns::read(&Home::locate()?, None, &grants).await, output);
        return Ok(check_policy(&scheduled, &grants).map_or_else(|refusal| refusal.exit, |()| Exit::Success));
    }
    check_policy(&scheduled, &grants)?;

    let store = Store::open()?;
    let runner = Runner::new(store.clone(), grants.clone())?;
    let listener = match flag_or_variable(args.metrics_addr.as_ref(), ADDRESS_VARIABLE) {
        Some(address) => Some(server::listen(&address).await?),
        None => None,
    };
    runner::tidy(&store).await?;
    let prepare = async {
        if scheduled.iter().any(|each| each.scenario.experiment.uses_cluster()) {
            // A login takes a person's time. If it fails, each run says so.
            let _ = Access::new(&grants).log_in().await;
        }
        timeout(PLANNING_LIMIT, check_plans(&scheduled, &grants)).await.unwrap_or(Ok(()))?;
        CommandResult::Ok(LastRuns::read(store.home.path(), args.last_runs_configmap.clone(), &grants).await)
    };
    let last_runs = tokio::select! {
        prepared = prepare => prepared?,
        _ = runner.interrupted() => return Ok(Exit::Success),
    };

    let log = Log::start()?;
    let webhook = webhook.map(|url| Webhook::start(url, log.clone())).transpose()?;
    log.take_over_notices();
    let metrics = Arc::new(Metrics::new(&log));
    let address = listener.as_ref().and_then(|listener| listener.local_addr().ok());
    log.info("started", json!({ "version": env!("CARGO_PKG_VERSION"), "metricsAddr": address }));
    others.into_iter().for_each(|each| catalog::log_unscheduled(&log, &each));
    let catalog = Catalog::new(paths, stamps, scheduled, grants.clone(), log.clone());
    tokio::spawn(overdue::keep_undoing(grants.clone()));
    let halts = halts::follow(&grants).await;
    let workshop = Workshop { store, runner, grants, last_runs, log: log.clone() };
    let mut scheduler = Scheduler::new(workshop, metrics.clone(), webhook, args.max_parallel.into(), halts);
    scheduler.adopt(catalog.jobs());
    if let Some(listener) = listener {
        tokio::spawn(server::serve(listener, metrics));
    }
    let exit = scheduler.run(catalog.watch()).await;
    log.info("stopped", json!({ "exitCode": exit.code() }));
    log.flush().await;
    Ok(exit)
}

fn check_names(scheduled: &[Loaded]) -> CommandResult<()> {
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

/// Refuses what only its targets show to need a grant. A target that is missing now may be there in time.
async fn check_plans(scheduled: &[Loaded], grants: &Grants) -> CommandResult<()> {
    for each in scheduled {
        let checked = match runner::plan(each, grants).await {
            Ok(faults) => faults.iter().try_for_each(|fault| grants.check(&fault.needs)),
            Err(error) if error.kind == ErrorKind::Refused => Err(error.to_string()),
            Err(_) => Ok(()),
        };
        checked.map_err(|why| {
            let message = format!("scenario {}: {why}", quote(&each.scenario.experiment.name));
            Failure::refused(each.scenario.redactor.redact(&message))
        })?;
    }
    Ok(())
}
