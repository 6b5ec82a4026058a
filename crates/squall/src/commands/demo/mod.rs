//! `squall demo`: an experiment, run against a build of the shop that fails it and then one that passes it.

mod payments;
mod searches;
mod server;
mod shop;

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anstyle::Style;
use squall_core::exit::Exit;
use squall_runner::{Failure, Invocation};

use self::shop::Build;
use super::run;
use crate::flags::ScenarioFlags;
use crate::output::{self, CommandResult, Output};
use crate::reports::{self, ReportFlags};

/// The example scenario. It is a copy of the one in `examples`, which a package of this crate would not include.
const EXAMPLE: &str = include_str!("checkout.chaos.yaml");
const EXAMPLE_PORTS: RangeInclusive<u16> = 18080..=18085;

/// One scenario, and two builds of the shop to run it against.
struct Demo {
    /// The scenario, which starts the build that passes.
    scenario: &'static str,
    /// The name and the behaviour of the build that fails, and then of the one that passes.
    builds: [(&'static str, &'static str); 2],
    moral: &'static str,
    next: &'static str,
}

const SLOW_PAYMENTS: Demo = Demo {
    scenario: EXAMPLE,
    builds: [
        ("naive", "waits for payments however long it takes"),
        ("resilient", "waits 250ms, then queues the charge"),
    ],
    moral: "The same fault broke the naive shop, and the resilient one held.",
    next: "`squall demo double-charge`, `squall demo find`, `squall demo explore`, or your own scenario with `squall new`",
};

const DOUBLE_CHARGE: Demo = Demo {
    scenario: include_str!("double-charge.chaos.yaml"),
    builds: [
        ("retrying", "repeats a charge whose answer was lost"),
        ("idempotent", "repeats it too, with an idempotency key"),
    ],
    moral: "The retrying shop charged its customers twice. With an idempotency key, the same run held.",
    next: "add `readBack` to a probe of your own, as this scenario does",
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder for the scenarios and their reports
    #[arg(long, global = true, value_name = "DIR", default_value = "squall-demo")]
    out_dir: PathBuf,
    #[command(subcommand)]
    service: Option<Service>,
}

#[derive(clap::Subcommand)]
enum Service {
    /// See a lost answer make the shop charge twice
    #[command(after_help = "Example:\n  squall demo double-charge")]
    DoubleCharge,
    /// Find how slow payments may be before the shop breaks
    #[command(after_help = "Example:\n  squall demo find")]
    Find,
    /// Find which of its dependencies can take the shop down
    #[command(after_help = "Example:\n  squall demo explore")]
    Explore,
    /// Serve the demo's shop, whose /checkout calls payments
    #[command(
        after_help = "Example:\n  squall demo shop --listen 127.0.0.1:8080 --payments 127.0.0.1:9000 --build naive"
    )]
    Shop {
        #[arg(long, value_name = "HOST:PORT")]
        listen: SocketAddr,
        #[arg(long, value_name = "HOST:PORT")]
        payments: SocketAddr,
        /// Where it looks up a price, in this order, until one answers
        #[arg(long, value_name = "ADDRESS,..", value_delimiter = ',')]
        prices: Vec<SocketAddr>,
        #[arg(long, value_enum)]
        build: Build,
    },
    /// Serve the demo's payments service
    #[command(after_help = "Example:\n  squall demo payments --listen 127.0.0.1:9000")]
    Payments {
        #[arg(long, value_name = "HOST:PORT")]
        listen: SocketAddr,
    },
}

pub(crate) async fn execute(args: Args, invocation: &Invocation, output: Output) -> CommandResult {
    match args.service {
        Some(Service::DoubleCharge) => show(&DOUBLE_CHARGE, &args.out_dir, invocation, output).await,
        Some(Service::Find) => searches::find(&args.out_dir, invocation, output).await,
        Some(Service::Explore) => searches::explore(&args.out_dir, invocation, output).await,
        Some(Service::Shop { listen, payments, prices, build }) => {
            shop::serve_shop(listen, payments, prices, build).await
        }
        Some(Service::Payments { listen }) => payments::serve_payments(listen).await,
        None => show(&SLOW_PAYMENTS, &args.out_dir, invocation, output).await,
    }
}

async fn show(demo: &Demo, folder: &Path, invocation: &Invocation, output: Output) -> CommandResult {
    let [(failing, _), (passing, _)] = demo.builds;
    let acts = demo.builds.into_iter().zip([Exit::Violated, Exit::Success]);
    let bold = Style::new().bold();
    let mut results = serde_json::Map::new();
    for (place, ((build, behaviour), expected)) in acts.enumerate() {
        output::notice(&format!("\n{bold}{} of 2: the {build} shop {behaviour}.{bold:#}\n", place + 1));
        let scenario = demo.scenario.replace(&format!("--build {passing}"), &format!("--build {build}"));
        let file = write_scenario(folder, build, scenario)?;
        let args = run::Args {
            scenarios: ScenarioFlags { paths: vec![file], ..ScenarioFlags::default() },
            reports: ReportFlags {
                out: Some(folder.join(format!("{build}.json"))),
                ..ReportFlags::default()
            },
            ..run::Args::default()
        };
        for ran in run::run_all(&args, invocation, output).await?.0 {
            if ran.exit() != expected {
                let message = format!(
                    "the demo stopped: the {build} shop's run gave exit {}, not {}",
                    ran.exit().code(),
                    expected.code()
                );
                return Err(Failure::new(ran.exit().max(Exit::Error), message));
            }
            results.insert(build.to_owned(), ran.to_json());
        }
    }
    output.json(&results);
    output::notice(&format!(
        "\n{bold}{}{bold:#}\nOpen {} to see how.\nNext: {}.",
        demo.moral,
        folder.join(format!("{failing}.html")).display(),
        demo.next
    ));
    Ok(Exit::Success)
}

/// Writes a scenario with its ports replaced by free ones, and returns its path.
fn write_scenario(folder: &Path, name: &str, mut text: String) -> CommandResult<PathBuf> {
    fs::create_dir_all(folder)
        .map_err(|error| Failure::io("make", folder, &error).help("choose a folder with --out-dir"))?;
    let no_port =
        |error| Failure::error(format!("cannot find a free port: {}", squall_os::error_text(&error)));
    // Each port is held until the last is chosen, so that they all differ.
    let mut held = Vec::new();
    for port in EXAMPLE_PORTS {
        let listener = held.push_mut(TcpListener::bind("127.0.0.1:0").map_err(no_port)?);
        text =
            text.replace(&format!("127.0.0.1:{port}"), &listener.local_addr().map_err(no_port)?.to_string());
    }
    let file = folder.join(format!("{name}.chaos.yaml"));
    reports::write(&file, &text).map(|()| file)
}
