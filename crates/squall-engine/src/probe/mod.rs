//! Takes one sample of one probe. A probe reports what it saw and never judges a run.

mod api_watch;
pub(crate) mod cluster;
mod command;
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
use squall_core::fault::Holder;
use squall_core::outline::Phase;
use squall_core::output::{Capture, Excerpt, Source};
use squall_core::scenario::{Check, Experiment, HttpCheck, Probe, ReadyCheck, ServicePort};
use squall_core::units::format_duration;
use squall_core::words::quote;
use squall_core::writes::Writer;
use squall_os::{Mark, error_text};
use squall_proxy::Shortage;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use self::api_watch::ApiWatch;
use self::command::CommandProbe;
use self::grpc::GrpcProbe;
use self::http::HttpProbe;
use self::prometheus::{Api, PrometheusProbe};
use crate::commands::EndCommands;
use crate::context::RunContext;
use crate::flow::FlowRunner;
use crate::outputs::Outputs;
use crate::writes::{Book, Ledgers, Ticket};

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
    Flow(Box<FlowRunner>),
    Command(Box<CommandProbe>),
    Tcp(HostPort),
    Grpc(Box<GrpcProbe>),
    Prometheus(Box<PrometheusProbe>),
    Ready(Arc<dyn ClusterView>, Box<ReadyCheck>, OnceLock<u64>),
    Service(Arc<dyn ClusterView>, ServicePort, Box<HttpCheck>),
}

/// What an attempt has seen so far. It outlives an attempt that times out.
#[derive(Default)]
struct Seen {
    status: Option<u16>,
    value: Option<f64>,
    output: Option<Capture>,
}

struct Ready {
    name: String,
    timeout: Duration,
    prober: Prober,
    book: Arc<Book>,
}

/// A scenario's probes, ready to sample.
pub(crate) struct Probes {
    ready: Vec<Arc<Ready>>,
    /// The environment marker that identifies the processes of probe commands. `None` if no probe runs a command.
    mark: Option<Mark>,
    api: ApiWatch,
}

impl Probes {
    pub(crate) fn new(
        experiment: &Experiment,
        context: &RunContext,
        outputs: &Outputs,
        ledgers: &Ledgers,
    ) -> Result<Self, Error> {
        let runs_commands = experiment.probes.iter().any(|probe| matches!(probe.check, Check::Command(_)));
        let mark =
            runs_commands.then(Mark::new).transpose().map_err(|error| Error::failed(error_text(&error)))?;
        let probes =
            experiment.probes.iter().enumerate().map(|(index, Probe { outline, check, folder, .. })| {
                let log = outputs.capture(Source::Probe, &outline.name);
                let prober = Prober::new(check, &context.in_folder(folder), mark.as_ref(), log, outputs)
                    .map_err(|error| cannot_run(&outline.name, error))?;
                let book = ledgers.book(Writer::Probe(index))?;
                Ok(Arc::new(Ready { name: outline.name.clone(), timeout: outline.timeout, prober, book }))
            });
        Ok(Self { ready: probes.collect::<Result<_, Error>>()?, mark, api: ApiWatch::default() })
    }

    /// Records the undo that ends whatever the probes' commands leave running.
    pub(crate) async fn take_lease(&self, context: &RunContext) -> Result<(), Error> {
        let Some(mark) = &self.mark else { return Ok(()) };
        let undo = EndCommands::of_marked(mark, "a probe's command is running");
        context.leases(Holder::Probes).take(undo).await?.finish();
        Ok(())
    }

    /// The last lines of a failed sample, for each `cmd` probe that had one with any output.
    pub(crate) fn excerpts(&self) -> Vec<Excerpt> {
        let excerpts = self.ready.iter().filter_map(|ready| match &ready.prober {
            Prober::Command(probe) => probe.excerpt(),
            _ => None,
        });
        excerpts.collect()
    }

    /// The start of a stall of the API server that a sample has waited out since this was last asked.
    pub(crate) fn take_stall(&self) -> Option<Instant> {
        self.api.take_stall()
    }

    /// Takes one sample. An unhealthy sample is returned as `Ok`; an error means that the probe cannot run at all.
    pub(crate) fn sample(
        &self,
        probe: usize,
        phase: Option<Phase>,
        started: Duration,
    ) -> impl Future<Output = Result<Sample, Error>> + Send + use<> {
        let ready = Arc::clone(&self.ready[probe]);
        // Only the timeline logs stalls, so one outside its phases is not kept.
        let api = phase.map(|_| self.api.clone()).unwrap_or_default();
        async move {
            let mut seen = Seen::default();
            let (result, latency) = ready.attempt(&api, &mut seen).await;
            let timed_out = result.is_none();
            let error = match result {
                Some(Ok(())) => None,
                Some(Err(SampleError::Unhealthy(why))) => Some(why),
                Some(Err(own)) => return Err(cannot_run(&ready.name, Error::failed(own))),
                None => Some(format!("timed out after {}", format_duration(ready.timeout))),
            };
            let Seen { status, value, output } = seen;
            let sample = Sample {
                probe,
                phase,
                started,
                latency,
                status,
                value,
                error,
                timed_out,
                skipped_ticks: Vec::new(),
            };
            if let (Prober::Command(command), Some(output)) = (&ready.prober, output) {
                command.keep(&sample, &output);
            }
            Ok(sample)
        }
    }
}

impl Ready {
    /// Makes one attempt, and says how long it took. `None` means that the system under test let it time out.
    async fn attempt(&self, api: &ApiWatch, seen: &mut Seen) -> (Option<Result<(), SampleError>>, Duration) {
        let (began, over) = (Instant::now(), CancellationToken::new());
        let attempt = async {
            let result = timeout(self.timeout, self.prober.attempt(self.book.open(), seen)).await.ok();
            over.cancel();
            (result, began.elapsed())
        };
        let watch = async {
            match &self.prober {
                Prober::Service(view, ..) => api.keep(view.as_ref(), self.timeout, &over).await,
                _ => Ok(()),
            }
        };
        let ((result, latency), watched) = tokio::join!(attempt, watch);
        let trouble = match (&self.prober, &result) {
            // This probe waits for nothing but the API server.
            (Prober::Ready(..), None) => Some(Error::failed(format!(
                "it gave no answer within the probe's `timeout` of {}",
                format_duration(self.timeout)
            ))),
            (Prober::Service(..), Some(Ok(()))) => {
                api.note_answer(latency);
                watched.err()
            }
            _ => watched.err(),
        };
        (trouble.map(|error| Err(cluster::api_failure(&error))).or(result), latency)
    }
}

/// An HTTP client that opens a new connection for each request.
///
/// A server may close an idle connection just as it is reused, and that looks the same as a real reset. A probe that
/// reused connections would either blame the service for the close, or hide real resets behind a retry.
pub(crate) fn sampling_client(builder: reqwest::ClientBuilder) -> Result<reqwest::Client, Error> {
    builder.pool_max_idle_per_host(0).build().map_err(Error::failed)
}

/// Reads a whole body, and keeps the part that assertions look at.
pub(crate) async fn inspected_body(mut response: reqwest::Response) -> Result<Vec<u8>, SampleError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk[..chunk.len().min(INSPECTED_BYTES - body.len())]);
    }
    Ok(body)
}

fn cannot_run(name: &str, error: Error) -> Error {
    error.context(format!("probe {} cannot run", quote(name)))
}

impl Prober {
    fn new(
        check: &Check,
        context: &RunContext,
        mark: Option<&Mark>,
        log: Capture,
        outputs: &Outputs,
    ) -> Result<Self, Error> {
        Ok(match check {
            Check::Http(check) => Self::Http(Box::new(HttpProbe::new(check, context)?)),
            Check::Flow(flow) => Self::Flow(Box::new(FlowRunner::new(flow, context, outputs)?)),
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
            Check::Command(check) => {
                let mark = mark.cloned().ok_or(Error::failed("it has no mark"))?;
                Self::Command(Box::new(CommandProbe::new(check, context, mark, log)))
            }
        })
    }

    async fn attempt(&self, ticket: Ticket<'_>, seen: &mut Seen) -> Result<(), SampleError> {
        // A flow knows which of its steps send and acknowledge the write.
        if !matches!(self, Self::Flow(_)) {
            ticket.note_sent();
        }
        let status = &mut seen.status;
        let id = ticket.id();
        let outcome = match self {
            Self::Http(probe) => probe.attempt(&ticket, status).await,
            Self::Flow(flow) => return flow.attempt(&ticket, status).await,
            Self::Command(probe) => probe.attempt(id, seen).await,
            Self::Grpc(probe) => probe.attempt().await,
            Self::Prometheus(probe) => probe.attempt(status).await,
            Self::Ready(view, check, wanted) => cluster::count_ready(view.as_ref(), check, wanted).await,
            Self::Service(view, service, check) => {
                cluster::call_service(view.as_ref(), service, check, id, status).await
            }
            Self::Tcp(address) => connect(address).await,
        };
        outcome.inspect(|()| match (self, seen.status) {
            (Self::Http(_) | Self::Service(..), Some(status)) => ticket.note_passed(status),
            _ => ticket.acknowledge(),
        })
    }
}

async fn connect(address: &HostPort) -> Result<(), SampleError> {
    TcpStream::connect(address.authority()).await.map(drop).map_err(|error| SampleError::from_error(&error))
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
