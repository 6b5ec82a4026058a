//! The part of an environment that concerns the proxies which move into containers and pods.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use squall_core::event::EventKind;
use squall_core::fault::{Context, Holder, Site};
use squall_core::{Error, failed};
use squall_intercept::Redirects;

use super::RunningEnvironment;
use crate::context::RunContext;
use crate::log::Log;

impl RunningEnvironment {
    pub(super) async fn move_in(&mut self, context: &RunContext, log: &mut Log<'_>) -> Result<(), Error> {
        let Some(environment) = self.owned.as_ref().filter(|owned| owned.places().next().is_some()) else {
            return Ok(());
        };
        let redirector = context.redirector.as_ref().ok_or(failed!("no proxy can move in here"))?;
        let cx = Context {
            site: Site { resources: context.resources.clone(), ..Site::default() },
            seed: context.seed,
            leases: context.leases(Holder::Interception),
            redactor: context.redactor.clone(),
        };
        let redirects = redirector.start(environment, &self.proxies, &context.grants, &cx).await?;
        for proxy in environment.proxies.iter().filter(|proxy| proxy.place().is_some()) {
            log.emit(EventKind::ProxyMovedIn {
                name: proxy.name.clone(),
                connections: proxy.describe_connections(),
                reset: redirects.resets(Some(&proxy.name)),
            });
        }
        self.redirects = Some(redirects);
        Ok(())
    }

    /// How many open connections the proxies that have moved in have reset.
    pub(crate) fn resets(&self) -> u64 {
        self.redirects.as_ref().map_or(0, |redirects| redirects.resets(None))
    }

    /// How many of those are new since the last call.
    pub(crate) fn take_resets(&self) -> u64 {
        let all = self.resets();
        all - self.renewed.swap(all, Ordering::Relaxed)
    }

    /// Logs what the proxies that have moved in have missed or disturbed.
    pub(crate) async fn report_redirects(&self, log: &mut Log<'_>) {
        let Some(redirects) = &self.redirects else { return };
        redirects.catch_up().await;
        if let Some(why) = redirects.breakage() {
            log.note_hindrance(&format!("lost a proxy ({why})"));
        }
        if let Some(bypass) = redirects.gap() {
            log.emit(EventKind::InterceptionFellShort { interrupted: 0, bypass: Some(bypass) });
        }
        let count = self.resets() - self.renewed.load(Ordering::Relaxed);
        if count > 0 {
            log.emit(EventKind::ConnectionsReset { count });
        }
        let mut lapses = redirects.take_lapses();
        lapses.retain(|lapse| !log.offset(lapse.end).is_zero());
        lapses.sort_by_key(|lapse| lapse.end);
        for lapse in &lapses {
            log.emit(EventKind::ProxyLapsed { since: log.offset(lapse.start), until: log.offset(lapse.end) });
        }
        if !lapses.is_empty() {
            let message = "a new container or pod was at work before its proxy had moved in, so its first calls met no fault";
            log.emit(EventKind::Warning { message: message.to_owned() });
        }
    }

    fn own_redirects(&self) -> Option<&Arc<dyn Redirects>> {
        self.redirects.as_ref().filter(|_| self.owned.is_some())
    }

    /// Returns once the proxies that have moved in have counted all the calls so far.
    pub(crate) async fn catch_up(&self) {
        if let Some(redirects) = &self.redirects {
            redirects.catch_up().await;
        }
    }

    /// Takes the proxies that this value has moved in out again. Returns false if there are none.
    pub(crate) async fn move_out(&self) -> bool {
        let Some(redirects) = self.own_redirects() else { return false };
        redirects.close().await;
        true
    }
}
