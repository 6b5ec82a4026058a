//! Takes one sample of one probe. A probe reports what it saw and never judges a run.

pub(crate) mod cluster;
mod grpc;
mod http;
pub(crate) mod prometheus;

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use squall_core::Error;
use squall_core::address::{HostPort, Upstream};
use squall_core::cluster::ClusterView;
use squall_core::event::Sample;
use squall_core::fault::{Holder, Undo};
use squall_core::outline::Phase;
use squall_core::scenario::{Check, CommandCheck, Experiment, HttpCheck, Probe, ReadyCheck, ServicePort};
use squall_core::units::format_duration;
use squall_core::words::quote;
use squall_os::{Group, Keep, MARK_VARIABLE, Mark, Shell, describe_exit, error_text};
use squall_proxy::Shortage;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use self::grpc::GrpcProbe;
use self::http::HttpProbe;
use self::prometheus::{Api, PrometheusProbe};
use crate::commands::EndCommands;
use crate::context::RunContext;

/// How much of a body, or of a command's output, assertions look at.
const INSPECTED_BYTES: usize = 1 << 20;
const READY_ATTEMPT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub(crate) enum SampleError {
    /// The system under test did not answer as it should.
    #[error("{0}")]
    Unhealthy(String),
    /// Squall could not run the probe, which says nothing about the system under test.
    #[error("{0}")]
    CannotRun(String),
    #[error("Squall itself {0}")]
    Shortage(Shortage),
}

impl SampleError {
    /// Classifies an error by its innermost cause only, because the outer ones quote the URL.
    fn from_error(error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
        match cause.downcast_ref::<io::Error>() {
            Some(error) => {
                Shortage::of(error).map_or_else(|| Self::Unhealthy(error_text(error)), Self::Shortage)
            }
            None => Self::Unhealthy(cause.to_string()),
        }
    }
}

/// An error of the core's checks, such as an unexpected status, says that the system is unhealthy.
impl From<Error> for SampleError {
    fn from(error: Error) -> Self {
        Self::Unhealthy(error.to_string())
    }
}

impl From<reqwest::Error> for SampleError {
    fn from(error: reqwest::Error) -> Self {
        Self::from_error(&error.without_url())
    }
}

enum Prober {
    Http(Box<HttpProbe>),
    Command { shell: Shell, check: CommandCheck, mark: Mark },
    Tcp(HostPort),
    Grpc(Box<GrpcProbe>),
    Prometheus(Box<PrometheusProbe>),
    Ready(Arc<dyn ClusterView>, Box<ReadyCheck>, OnceLock<u64>),
    Service(Arc<dyn ClusterView>, ServicePort, Box<HttpCheck>),
}

struct Ready {
    name: String,
    timeout: Duration,
    prober: Prober,
}

/// A scenario's probes, ready to sample.
pub(crate) struct Probes {
    ready: Vec<Arc<Ready>>,
    /// The environment marker that identifies the processes of probe commands. `None` if no probe runs a command.
    mark: Option<Mark>,
}

impl Probes {
    pub(crate) fn new(experiment: &Experiment, context: &RunContext) -> Result<Self, Error> {
        let runs_commands = experiment.probes.iter().any(|probe| matches!(probe.check, Check::Command(_)));
        let mark =
            runs_commands.then(Mark::new).transpose().map_err(|error| Error::failed(error_text(&error)))?;
        let probes = experiment.probes.iter().map(|Probe { outline, check, folder, .. }| {
            let prober = Prober::new(check, &context.in_folder(folder), mark.as_ref())
                .map_err(|error| cannot_run(&outline.name, error))?;
            Ok(Arc::new(Ready { name: outline.name.clone(), timeout: outline.timeout, prober }))
        });
        Ok(Self { ready: probes.collect::<Result<_, Error>>()?, mark })
    }

    /// Records the undo that ends whatever the probes' commands leave running.
    pub(crate) async fn take_lease(&self, context: &RunContext) -> Result<(), Error> {
        let Some(mark) = self.mark.clone() else { return Ok(()) };
        let change = "a probe's command is running".to_owned();
        let by_hand = format!("end the processes that have {MARK_VARIABLE}={}", mark.value());
        let undo =
            Undo::new(&EndCommands { group: Group::marked(mark), grace: Duration::ZERO }, change, by_hand);
        context.leases(Holder::Probes).take(undo).await?.finish();
        Ok(())
    }

    /// Takes one sample. An unhealthy sample is returned as `Ok`; an error means that the probe cannot run at all.
    pub(crate) fn sample(
        &self,
        probe: usize,
        phase: Option<Phase>,
        started: Duration,
    ) -> impl Future<Output = Result<Sample, Error>> + Send + use<> {
        let ready = Arc::clone(&self.ready[probe]);
        async move {
            let began = Instant::now();
            let mut status = None;
            let result = timeout(ready.timeout, ready.prober.attempt(&mut status)).await;
            let latency = began.elapsed();
            let timed_out = result.is_err();
            let error = match result {
                Ok(Ok(())) => None,
                Ok(Err(SampleError::Unhealthy(why))) => Some(why),
                Ok(Err(own)) => return Err(cannot_run(&ready.name, Error::failed(own))),
                Err(_) => Some(format!("timed out after {}", format_duration(ready.timeout))),
            };
            Ok(Sample { probe, phase, started, latency, status, error, timed_out, skipped_ticks: Vec::new() })
        }
    }
}

/// An HTTP client that opens a new connection for each request.
///
/// A server may close an idle connection just as it is reused, and that looks the same as a real reset. A probe that
/// reused connections would either blame the service for the close, or hide real resets behind a retry.
pub(crate) fn sampling_client(builder: reqwest::ClientBuilder) -> Result<reqwest::Client, Error> {
    builder.pool_max_idle_per_host(0).build().map_err(Error::failed)
}

fn cannot_run(name: &str, error: Error) -> Error {
    error.context(format!("probe {} cannot run", quote(name)))
}

impl Prober {
    fn new(check: &Check, context: &RunContext, mark: Option<&Mark>) -> Result<Self, Error> {
        Ok(match check {
            Check::Http(check) => Self::Http(Box::new(HttpProbe::new(check, context)?)),
            Check::Grpc(check) => Self::Grpc(Box::new(GrpcProbe::new(check, context)?)),
            Check::Prometheus(check) => Self::Prometheus(Box::new(PrometheusProbe {
                api: Api::new(&check.server, context)?,
                check: (**check).clone(),
            })),
            Check::Ready(check) => {
                Self::Ready(cluster::view(&context.resources)?, check.clone(), OnceLock::new())
            }
            Check::Service(service, check) => {
                Self::Service(cluster::view(&context.resources)?, service.clone(), check.clone())
            }
            Check::Tcp(address) => Self::Tcp(address.clone()),
            Check::Command(check) => Self::Command {
                shell: Shell {
                    command: check.command.expose().to_owned(),
                    folder: Some(context.folder.clone()),
                    env: context.env.clone(),
                    inherits_env: true,
                    keep: Keep::First(INSPECTED_BYTES),
                },
                check: check.clone(),
                mark: mark.cloned().ok_or(Error::failed("it has no mark"))?,
            },
        })
    }

    async fn attempt(&self, status: &mut Option<u16>) -> Result<(), SampleError> {
        match self {
            Self::Http(probe) => probe.attempt(status).await,
            Self::Command { shell, check, mark } => run_command(shell, check, mark).await,
            Self::Grpc(probe) => probe.attempt().await,
            Self::Prometheus(probe) => probe.attempt(status).await,
            Self::Ready(view, check, wanted) => cluster::count_ready(view.as_ref(), check, wanted).await,
            Self::Service(view, service, check) => {
                cluster::call_service(view.as_ref(), service, check, status).await
            }
            Self::Tcp(address) => connect(address).await,
        }
    }
}

async fn connect(address: &HostPort) -> Result<(), SampleError> {
    TcpStream::connect(address.authority()).await.map(drop).map_err(|error| SampleError::from_error(&error))
}

/// Runs a probe's command once. An error quotes neither the command nor its output, since either may hold a secret.
async fn run_command(shell: &Shell, check: &CommandCheck, mark: &Mark) -> Result<(), SampleError> {
    let cannot_run = |error: io::Error| {
        Shortage::of(&error).map_or_else(|| SampleError::CannotRun(error_text(&error)), SampleError::Shortage)
    };
    let mut running = shell.start(mark).map_err(cannot_run)?;
    let status = running.wait().await.map_err(cannot_run)?;
    running.kill_group();
    if !status.success() {
        return Err(SampleError::Unhealthy(format!("the command {}", describe_exit(status))));
    }
    match &check.contains {
        Some(text) if !running.output().await.contains(text.expose()) => {
            Err(SampleError::Unhealthy(format!("the output does not contain {}", quote(text.written()))))
        }
        _ => Ok(()),
    }
}

/// Whether a service answers at its `ready` address, and if not, why.
pub(crate) async fn answers(ready: &Upstream) -> Result<(), Error> {
    let attempt = async {
        match ready {
            Upstream::Address(address) => connect(address).await,
            Upstream::Url(url) => http::answers(url).await,
        }
    };
    match timeout(READY_ATTEMPT, attempt).await {
        Ok(result) => result.map_err(Error::failed),
        Err(_) => Err(Error::failed("no answer")),
    }
}
