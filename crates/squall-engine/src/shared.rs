//! An environment that stays up across the trials of a search, and the check of its health between two trials.

use std::time::Duration;

use futures_util::future::try_join_all;
use squall_core::event::{Event, EventKind, Sink};
use squall_core::fault::{Holder, Leftover, Resources};
use squall_core::map::Map;
use squall_core::outline::Mode;
use squall_core::output::Capture;
use squall_core::scenario::{Check, CommandCheck, Experiment, Reset, Scenario};
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_proxy::ProxySet;
use std::sync::Arc;
use tokio::time::{Instant, sleep};

use crate::context::RunContext;
use crate::environment::RunningEnvironment;
use crate::log::Log;
use crate::outputs::quote_all;
use crate::probe::Probes;
use crate::stall::time_lost_during;
use crate::traffic::{add_probe, renew_connections, with_traffic};
use crate::writes::Ledgers;

/// The time between two rounds of samples in a check of health.
const PAUSE: Duration = Duration::from_millis(50);
const RESET_TIMEOUT: Duration = Duration::from_secs(300);

pub struct SharedEnvironment {
    pub(crate) environment: RunningEnvironment,
    /// The experiment whose probes tell whether the system is healthy.
    pub(crate) experiment: Experiment,
    pub(crate) context: RunContext,
    /// The indexes of the probes that stand for the traffic of a trial: its sampling probes, and the load's requests.
    pub(crate) traffic: Vec<usize>,
    /// The index of the probe that runs the scenario's `reset`.
    reset: Option<usize>,
    probes: Option<Probes>,
    leftovers: Leftovers,
}

/// A sink that keeps only what could not be undone.
#[derive(Default)]
struct Leftovers(Vec<Leftover>);

impl Sink for Leftovers {
    fn event(&mut self, event: &Event) {
        if let EventKind::LeftBehind(leftover) = &event.kind {
            self.0.push(leftover.clone());
        }
    }
}

impl SharedEnvironment {
    /// Creates the environment without starting it. A search has no planned length, so the leases of its services have
    /// no deadline.
    pub fn new(scenario: &Scenario, context: RunContext) -> Self {
        let (mut experiment, traffic) = with_traffic(&scenario.experiment);
        let reset = scenario.reset.as_ref().map(|Reset { command, folder }| {
            let check = CommandCheck {
                command: command.clone(),
                contains: None,
                yields_a_number: false,
                expected: None,
            };
            add_probe(&mut experiment, "reset", Check::Command(check), RESET_TIMEOUT, folder)
        });
        Self {
            environment: RunningEnvironment::new(scenario.environment.clone(), &context),
            experiment,
            traffic,
            reset,
            context: RunContext { term: None, ..context },
            probes: None,
            leftovers: Leftovers::default(),
        }
    }

    /// Starts the proxies and the services.
    ///
    /// This and every other method may be cancelled, since `tear_down` stops whatever was started.
    pub async fn set_up(&mut self) -> Result<(), Error> {
        let Self { environment, experiment, context, probes, leftovers, .. } = self;
        let work = async {
            let tls = environment.load_tls(context)?;
            // The checks of health belong to no trial, so their writes are in no ledger.
            probes
                .insert(Probes::new(experiment, context, &environment.outputs, &Ledgers::default())?)
                .take_lease(context)
                .await?;
            environment.set_up(tls, context, &mut Log::new(&context.redactor, leftovers)).await?;
            renew_connections(experiment, context, environment.take_resets()).await;
            Ok::<_, Error>(())
        };
        work.await.map_err(|error| error.redacted(&context.redactor))
    }

    /// The running proxies and services, for a trial's faults to act on.
    pub fn resources(&self) -> Resources {
        self.environment.resources()
    }

    pub fn proxies(&self) -> Arc<ProxySet> {
        self.environment.proxies.clone()
    }

    pub fn has_services(&self) -> bool {
        self.environment.monitor.has_services()
    }

    /// The text without the scenario's secrets.
    pub fn redact(&self, text: &str) -> String {
        self.environment.outputs.redactor().redact(text)
    }

    /// Takes one sample of a probe, outside any trial. Gives the reason if it fails.
    pub async fn sample(&self, probe: usize) -> Result<Option<String>, Error> {
        let Some(probes) = &self.probes else { return Ok(None) };
        let sample = probes.sample(probe, None, Duration::ZERO).await;
        Ok(sample.map_err(|error| error.redacted(&self.context.redactor))?.error.map(|why| self.redact(&why)))
    }

    /// Sends each request of the probes and of the built-in load once, whatever its answer.
    pub async fn send_traffic(&self) -> Result<(), Error> {
        try_join_all(self.traffic.iter().map(|probe| self.sample(*probe))).await.map(drop)
    }

    /// Returns once the proxies that have moved into containers or pods have counted all the calls so far.
    pub async fn catch_up(&self) {
        self.environment.catch_up().await;
    }

    /// Runs the scenario's `reset`. Returns false if it has none.
    pub async fn reset(&self) -> Result<bool, Error> {
        let Some(reset) = self.reset else { return Ok(false) };
        match self.sample(reset).await? {
            None => Ok(true),
            Some(why) => Err(failed!("the `reset` command failed: {why}{}", self.output_of_failed_probes())),
        }
    }

    /// The whole output of the services and of the probes' failed samples, over all trials. It goes on growing.
    pub fn logs(&self) -> Vec<Capture> {
        self.environment.outputs.all()
    }

    /// What the probes wrote when they failed a check of health, formatted to follow a message.
    pub fn output_of_failed_probes(&self) -> String {
        quote_all(&self.probes.as_ref().map(Probes::excerpts).unwrap_or_default())
    }

    /// What the services and the command have called so far, if the environment discovers dependencies. From now on,
    /// faults can refer to each dependency's proxy by its name on this map.
    pub async fn map(&self) -> Option<Map> {
        self.catch_up().await;
        let mut map = match self.environment.redirects.as_ref().and_then(|redirects| redirects.map()) {
            Some(map) => map,
            None => self.environment.interception.map().await?,
        };
        let texts = map.dependencies.iter_mut().flat_map(|each| {
            let paths = each.routes.iter_mut().map(|route| &mut route.path);
            paths
                .chain(each.statements.iter_mut().map(|each| &mut each.shape))
                .chain(&mut each.callers)
                .chain(each.sources.iter_mut().map(|source| &mut source.program))
                .chain(&mut each.served_by)
        });
        for text in texts.chain(map.unseen.iter_mut().map(|unseen| &mut unseen.detail)) {
            *text = self.context.redactor.redact(text);
        }
        Some(map)
    }

    /// Says whether the callers that show up from now on do so in a trial with faults.
    pub fn set_under_fault(&self, is_under_fault: bool) {
        self.environment.interception.set_under_fault(is_under_fault);
    }

    /// Who has called the scenario's intercepting proxies so far. One proxy may come several times. The names of the
    /// callers are not redacted.
    pub fn listed_dependencies(&self) -> Vec<squall_core::map::Dependency> {
        self.environment.interception.listed_dependencies()
    }

    /// What has gone wrong with decryption so far.
    pub fn interception_warnings(&self) -> Vec<String> {
        self.environment
            .interception
            .warnings()
            .iter()
            .map(|warning| self.context.redactor.redact(warning))
            .collect()
    }

    /// Whether a service has exited although no fault killed it, and has not been restarted since.
    pub fn has_dead_service(&self) -> bool {
        self.environment.monitor.dead_service().is_some()
    }

    /// The warnings that the services have given since the last call.
    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.environment.monitor.take_events().into_iter().filter_map(|kind| match kind {
            EventKind::Warning { message } => Some(self.context.redactor.redact(&message)),
            _ => None,
        });
        warnings.collect()
    }

    /// Waits until the probes pass `rounds` times in a row. The error says how the system was last seen to be unhealthy.
    pub async fn await_health(&self, rounds: usize, patience: Duration) -> Result<(), Error> {
        let Some(probes) = &self.probes else { return Ok(()) };
        renew_connections(&self.experiment, &self.context, self.environment.take_resets()).await;
        let all = self.experiment.probes.iter().enumerate();
        let watched = all.filter(|(_, probe)| probe.is_gate || probe.outline.mode == Mode::Continuous);
        let mut deadline = Instant::now() + patience;
        let mut streak = 0;
        loop {
            if let Some(dead_service) = self.environment.monitor.dead_service() {
                return Err(Error::failed(dead_service.lines().next().unwrap_or_default())
                    .redacted(&self.context.redactor));
            }
            let round = watched.clone().map(|(index, _)| probes.sample(index, None, Duration::ZERO));
            let (samples, lost) = time_lost_during(try_join_all(round)).await;
            // The proxies were stalled too, so that time does not count against the system.
            deadline += lost;
            let failure = samples?.into_iter().find_map(|sample| Some((sample.probe, sample.error?)));
            match failure {
                None if streak + 1 >= rounds => return Ok(()),
                None => streak += 1,
                Some(_) if Instant::now() < deadline => streak = 0,
                Some((probe, error)) => {
                    let name = quote(&self.experiment.probes[probe].outline.name);
                    return Err(failed!("probe {name} fails: {error}").redacted(&self.context.redactor));
                }
            }
            deadline += time_lost_during(sleep(PAUSE)).await.1;
        }
    }

    /// Restarts the services. Returns false if there are none.
    pub async fn restart_services(&mut self) -> Result<bool, Error> {
        let redactor = &self.context.redactor;
        let log = &mut Log::new(redactor, &mut self.leftovers);
        self.environment.restart_services(&self.context, log).await.map_err(|error| error.redacted(redactor))
    }

    /// Stops everything, and returns what could not be undone.
    pub async fn tear_down(mut self) -> Vec<Leftover> {
        if self.environment.move_out().await {
            renew_connections(&self.experiment, &self.context, self.environment.resets().max(1)).await;
        }
        let log = &mut Log::new(&self.context.redactor, &mut self.leftovers);
        for holder in [Holder::Command, Holder::Probes] {
            log.left_behind(self.context.ledger.release(holder).await);
        }
        self.environment.tear_down(&self.context, log).await;
        self.leftovers.0
    }
}
