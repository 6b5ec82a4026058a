//! Proxies and services that stay up across the trials of a search, and the check of their health between two.

use std::time::Duration;

use futures_util::future::try_join_all;
use squall_core::event::{Event, EventKind, Sink};
use squall_core::fault::{Holder, Leftover, Resources};
use squall_core::outline::Mode;
use squall_core::scenario::Scenario;
use squall_core::words::quote;
use tokio::time::{Instant, sleep};

use crate::Setting;
use crate::log::Log;
use crate::probe::Probes;
use crate::stage::{self, Stage};
use crate::stall::time_lost_during;

/// As many healthy rounds in a row as show a recovery.
const STREAK: usize = 3;
const PAUSE: Duration = Duration::from_millis(50);

pub struct Bench {
    scenario: Scenario,
    setting: Setting,
    stage: Stage,
    probes: Option<Probes>,
    leftovers: Vec<Leftover>,
}

/// Keeps what could not be undone.
impl Sink for Leftovers<'_> {
    fn event(&mut self, event: &Event) {
        if let EventKind::LeftBehind(leftover) = &event.kind {
            self.0.push(leftover.clone());
        }
    }
}

struct Leftovers<'a>(&'a mut Vec<Leftover>);

impl Bench {
    pub fn new(mut scenario: Scenario, setting: Setting) -> Self {
        // Its leases have no term.
        scenario.outline.faults.iter_mut().for_each(|fault| fault.duration = None);
        Self { stage: Stage::new(&setting), scenario, setting, probes: None, leftovers: Vec::new() }
    }

    /// May be cancelled, as may all that follows: `strike` takes down whatever was put up.
    pub async fn set_up(&mut self) -> Result<(), String> {
        let Self { scenario, setting, stage, probes, leftovers } = self;
        let mut sink = Leftovers(leftovers);
        let work = async {
            let tls = stage::load_tls(scenario, setting)?;
            probes.insert(Probes::new(scenario, setting)?).take_lease(scenario, setting).await?;
            stage.set(scenario, tls, setting, &mut Log::new(&scenario.redactor, &mut sink)).await
        };
        work.await.map_err(|why| scenario.redactor.redact(&why))
    }

    /// What a trial's faults act on.
    pub fn resources(&self) -> Resources {
        self.stage.resources.clone()
    }

    /// What the services have had to report since the last call.
    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.stage.board().take_news().into_iter().filter_map(|what| match what {
            EventKind::Warning { message } => Some(self.scenario.redactor.redact(&message)),
            _ => None,
        });
        warnings.collect()
    }

    /// The error says how the system was last seen to be unhealthy.
    pub async fn await_health(&self, patience: Duration) -> Result<(), String> {
        let (Some(probes), scenario) = (&self.probes, &self.scenario) else { return Ok(()) };
        let watched = scenario.outline.probes.iter().zip(&scenario.probes).enumerate();
        let watched =
            watched.filter(|(_, (outline, probe))| probe.is_gate || outline.mode == Mode::Continuous);
        let mut deadline = Instant::now() + patience;
        let mut streak = 0;
        while streak < STREAK {
            if let Some(casualty) = self.stage.board().casualty() {
                return Err(scenario.redactor.redact(casualty.lines().next().unwrap_or_default()));
            }
            let round = watched.clone().map(|(index, _)| probes.sample(index, None, Duration::ZERO));
            let (samples, lost) = time_lost_during(try_join_all(round)).await;
            // The proxies stood still too, so the system could not use that time.
            deadline += lost;
            let failure = samples?.into_iter().find_map(|sample| Some((sample.probe, sample.error?)));
            match failure {
                None => streak += 1,
                Some(_) if Instant::now() < deadline => streak = 0,
                Some((probe, error)) => {
                    let why = format!("probe {} fails: {error}", quote(&scenario.outline.probes[probe].name));
                    return Err(scenario.redactor.redact(&why));
                }
            }
            deadline += time_lost_during(sleep(PAUSE)).await.1;
        }
        Ok(())
    }

    /// False if there are none.
    pub async fn restart_services(&mut self) -> Result<bool, String> {
        let Self { scenario, setting, stage, leftovers, .. } = self;
        let mut sink = Leftovers(leftovers);
        let log = &mut Log::new(&scenario.redactor, &mut sink);
        stage.restart_services(scenario, setting, log).await.map_err(|why| scenario.redactor.redact(&why))?;
        Ok(!scenario.services.is_empty())
    }

    /// Gives what could not be undone.
    pub async fn strike(self) -> Vec<Leftover> {
        let Self { scenario, setting, stage, mut leftovers, .. } = self;
        let mut sink = Leftovers(&mut leftovers);
        let log = &mut Log::new(&scenario.redactor, &mut sink);
        setting
            .ledger
            .release(Holder::Probes)
            .await
            .into_iter()
            .for_each(|left| log.emit(EventKind::LeftBehind(left)));
        stage.strike(log).await;
        leftovers
    }
}
