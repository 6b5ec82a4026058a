//! `squall daemon`: runs scenarios on their schedules.

use std::path::PathBuf;

use squall_compat::zookoo_metrics::{ADDRESS_VARIABLE, CONFIG_VARIABLE};
use squall_core::exit::Exit;
use squall_core::words::printable;
use squall_daemon::{ConfigMap, Daemon, Options, Upcoming};
use squall_runner::home::variable;
use squall_runner::{Failure, Invocation};

use crate::flags::GrantFlags;
use crate::output::{CommandResult, Output};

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

pub(crate) async fn execute(args: &Args, invocation: &Invocation, output: Output) -> CommandResult {
    let options = Options {
        paths: args.paths()?,
        grants: args.grants.grants(),
        metrics_address: flag_or_variable(args.metrics_addr.as_ref(), ADDRESS_VARIABLE),
        webhook: flag_or_variable(args.webhook.as_ref(), "SQUALL_WEBHOOK"),
        most_parallel: args.max_parallel.into(),
        last_runs: args.last_runs_configmap.clone(),
    };
    let daemon = Daemon::load(invocation, options)?;
    if !args.dry_run {
        return daemon.run().await;
    }
    let upcoming = daemon.preview().await?;
    output.data(&upcoming.iter().map(describe).collect::<String>(), &upcoming);
    Ok(daemon.check_policy().map_or_else(|refusal| refusal.exit, |()| Exit::Success))
}

fn describe(Upcoming { name, schedule, dry_run, next, .. }: &Upcoming) -> String {
    let note = if *dry_run { " (`dryRun`: only planned)" } else { "" };
    format!("{}: {schedule}{note}\n  {}\n", printable(name), next.join("\n  "))
}
