//! A rule that stands on a proxy, ours or a prepared one, as the engine sees it.

use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use squall_core::fault::{Active, Effect};
use squall_proxy::RemoteRule;

/// A rule on a proxy in this process.
pub(crate) trait LocalRule: Send + 'static {
    type Stats: Copy + Default + DeserializeOwned + Send;

    fn read(&self) -> Self::Stats;

    /// Touches nothing new.
    fn end(&self);
}

pub(crate) enum Placed<R: LocalRule> {
    Here(R),
    Prepared(Box<RemoteRule<R::Stats>>),
}

impl<R: LocalRule> Placed<R> {
    /// `effect` reads the fault's effect from the rule's counters.
    pub(crate) fn measured_by(self, effect: impl Fn(R::Stats) -> Effect + Send + 'static) -> Box<dyn Active> {
        Box::new(ArmedRule { placed: self, effect: Box::new(effect) })
    }
}

struct ArmedRule<R: LocalRule> {
    placed: Placed<R>,
    effect: Box<dyn Fn(R::Stats) -> Effect + Send>,
}

#[async_trait]
impl<R: LocalRule> Active for ArmedRule<R> {
    async fn observe(&mut self) -> Option<String> {
        let Placed::Prepared(rule) = &mut self.placed else { return None };
        rule.refresh().await.err().map(|_| "its proxy is gone".to_owned())
    }

    async fn stop(&mut self) {
        match &mut self.placed {
            Placed::Here(rule) => rule.end(),
            // If it does not answer, closing the connection disarms it.
            Placed::Prepared(rule) => _ = rule.disarm().await,
        }
    }

    fn effect(&self) -> Effect {
        (self.effect)(match &self.placed {
            Placed::Here(rule) => rule.read(),
            Placed::Prepared(rule) => rule.stats(),
        })
    }
}

/// The unit in which waits are reported.
pub(crate) fn milliseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}
