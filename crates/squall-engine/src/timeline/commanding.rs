//! Runs the scenario's command on a task of its own, once the first faults are in place.

use squall_core::Error;
use squall_core::event::EventKind;
use squall_core::scenario::Experiment;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::command::Launcher;
use crate::context::RunContext;
use crate::environment::RunningEnvironment;

pub(super) struct Commanding<'a> {
    /// The command, until it is started or abandoned.
    waiting: Option<Launcher>,
    context: &'a RunContext,
    running: JoinSet<Result<Vec<EventKind>, Error>>,
    stop: CancellationToken,
}

impl<'a> Commanding<'a> {
    pub(super) fn new(
        experiment: &Experiment,
        context: &'a RunContext,
        environment: &RunningEnvironment,
    ) -> Self {
        let waiting = experiment.command.as_ref().map(|command| Launcher::new(command, context, environment));
        Self { waiting, context, running: JoinSet::new(), stop: CancellationToken::new() }
    }

    /// Starts the command, and says whether this call did.
    pub(super) fn start(&mut self) -> bool {
        let Some(launcher) = self.waiting.take() else { return false };
        let stop = self.stop.clone();
        let echo = self.context.echo;
        self.running.spawn(async move {
            let mut command = launcher.launch(echo).await?;
            let end = stop.run_until_cancelled(command.wait()).await;
            let finished = command.finish().await;
            let has_failed = end.as_ref().is_some_and(|end| end.symptom.is_some());
            let excerpt = has_failed.then(|| finished.output.excerpt("")).flatten();
            let events =
                end.map(EventKind::CommandEnded).into_iter().chain(excerpt.map(EventKind::OutputCaptured));
            Ok(events.chain(finished.leftovers.into_iter().map(EventKind::LeftBehind)).collect())
        });
        true
    }

    /// Waits until the command and all that it started are gone, and gives the events that say how it went. This is
    /// cancel-safe.
    pub(super) async fn ended(&mut self) -> Result<Vec<EventKind>, Error> {
        let Some(ended) = self.running.join_next().await else { return std::future::pending().await };
        ended.map_err(|_| Error::failed("the command's supervisor stopped unexpectedly"))?
    }

    pub(super) fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Ends the command if it runs, and never starts it otherwise.
    pub(super) fn abandon(&mut self) {
        self.waiting = None;
        self.stop.cancel();
    }
}
