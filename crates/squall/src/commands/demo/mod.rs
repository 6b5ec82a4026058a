//! `squall demo`: the shipped example, run against a naive build of the shop and then a resilient one.

mod shop;

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use anstyle::Style;
use squall_core::exit::Exit;

use self::shop::Build;
use super::run;
use crate::failure::{Failure, Outcome};
use crate::flags::ScenarioFlags;
use crate::output::{self, Output};
use crate::reports::{self, ReportFlags};

const EXAMPLE: &str = include_str!("../../../../../examples/checkout.chaos.yaml");
const EXAMPLE_ADDRESSES: [&str; 3] = ["127.0.0.1:18080", "127.0.0.1:18081", "127.0.0.1:18082"];

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    /// The folder for the two scenarios and their reports
    #[arg(long, value_name = "DIR", default_value = "squall-demo")]
    out_dir: PathBuf,
    #[command(subcommand)]
    service: Option<Service>,
}

#[derive(clap::Subcommand)]
enum Service {
    /// Serve the demo's shop, whose /checkout calls payments
    Shop {
        #[arg(long, value_name = "ADDRESS")]
        listen: SocketAddr,
        #[arg(long, value_name = "ADDRESS")]
        payments: SocketAddr,
        #[arg(long, value_enum)]
        build: Build,
    },
    /// Serve the demo's payments service
    Payments {
        #[arg(long, value_name = "ADDRESS")]
        listen: SocketAddr,
    },
}

pub(crate) async fn execute(args: Args, output: Output) -> Outcome {
    match args.service {
        Some(Service::Shop { listen, payments, build }) => shop::serve_shop(listen, payments, build).await,
        Some(Service::Payments { listen }) => shop::serve_payments(listen).await,
        None => show(&args.out_dir, output).await,
    }
}

async fn show(folder: &Path, output: Output) -> Outcome {
    fs::create_dir_all(folder)
        .map_err(|error| Failure::io("make", folder, &error).help("choose a folder with --out-dir"))?;
    let acts = [
        ("naive", "waits for payments however long it takes", Exit::Violated),
        ("resilient", "waits 250ms, then queues the charge", Exit::Success),
    ];
    let (bold, mut results) = (Style::new().bold(), serde_json::Map::new());
    for (place, (build, behaviour, expected)) in acts.into_iter().enumerate() {
        output::notice(&format!("\n{bold}{} of 2: the {build} shop {behaviour}.{bold:#}\n", place + 1));
        let file = folder.join(format!("{build}.chaos.yaml"));
        reports::write(&file, &scenario(build)?)?;
        let args = run::Args {
            scenarios: ScenarioFlags { paths: vec![file], ..ScenarioFlags::default() },
            reports: ReportFlags {
                out: Some(folder.join(format!("{build}.json"))),
                ..ReportFlags::default()
            },
            ..run::Args::default()
        };
        for ran in run::run_all(&args, output).await?.0 {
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
        "\n{bold}The same fault broke the naive shop, and the resilient one held.{bold:#}\n\
         Open {} to see how.\nWrite your own scenario with `squall new`.",
        folder.join("naive.html").display()
    ));
    Ok(Exit::Success)
}

/// The example for one build, on ports that are free, and without its opening comment.
fn scenario(build: &str) -> Outcome<String> {
    let no_port = |error| Failure::error(format!("cannot find a free port: {}", squall_os::plain(&error)));
    let body: String =
        EXAMPLE.lines().skip_while(|line| line.starts_with('#')).map(|line| format!("{line}\n")).collect();
    let mut text = body.replace("--build resilient", &format!("--build {build}"));
    // All are held until the last is chosen, so that they differ.
    let mut held = Vec::new();
    for address in EXAMPLE_ADDRESSES {
        let listener = held.push_mut(TcpListener::bind("127.0.0.1:0").map_err(no_port)?);
        text = text.replace(address, &listener.local_addr().map_err(no_port)?.to_string());
    }
    Ok(text)
}
