//! Starts a scenario's services and command so that their connections reach its proxies, with no change to them.

mod decryption;
mod listed;
mod rewriting;
mod switchboard;

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use squall_core::address::HostPort;
use squall_core::event::EventKind;
use squall_core::map::{Atlas, Blind, Dependency, Map, Method};
use squall_core::scenario::Environment;
use squall_core::{Error, failed};
use squall_intercept::{Trap, TrapError};
use squall_os::{Held, Shell};
use squall_proxy::ProxySet;

use self::decryption::Decryption;
use self::rewriting::Rewriting;
use self::switchboard::Switchboard;
use crate::context::RunContext;
use crate::log::Log;

const CHOICE: &str = "SQUALL_INTERCEPT";

/// A handle on the interception of one environment. The default intercepts nothing.
#[derive(Clone, Default)]
pub(crate) struct Interception(Option<Arc<Active>>);

struct Active {
    switchboard: Arc<Switchboard>,
    way: Way,
    /// The variables that make a program trust the CA of this run.
    trust: Vec<(String, OsString)>,
}

enum Way {
    Trap(Trap),
    Rewriting(Rewriting),
}

/// Says why addresses would be rewritten here, or gives `None` if connections would be trapped.
pub fn why_rewriting() -> Result<Option<String>, Error> {
    match squall_os::variable(CHOICE).as_deref() {
        Some("environment") => Ok(Some(format!("{CHOICE} asks for that"))),
        None | Some("seccomp") => match Trap::check() {
            Ok(()) => Ok(None),
            Err(error @ TrapError::Io(_)) => Err(cannot_intercept(&error)),
            Err(why) => Ok(Some(why.to_string())),
        },
        Some(_) => {
            Err(failed!("{CHOICE} has an unknown value").with_help("write `seccomp` or `environment`"))
        }
    }
}

fn cannot_intercept(why: &TrapError) -> Error {
    failed!("cannot intercept connections: {why}")
}

impl Interception {
    /// Starts the proxies that have no `listen`, and adds them to `proxies`.
    pub(crate) async fn start(
        environment: &Environment,
        proxies: &Arc<ProxySet>,
        context: &RunContext,
        log: &mut Log<'_>,
    ) -> Result<Self, Error> {
        if !environment.intercepts() {
            return Ok(Self(None));
        }
        let (decryption, trust) = Decryption::prepare(environment, context).await?.unzip();
        let switchboard = Arc::new(Switchboard::start(environment, decryption, proxies, context).await?);
        let is_told_to_rewrite = environment.discovery.is_some_and(|discovery| discovery.rewrites);
        let why = why_rewriting()?;
        if let Some(why) = &why {
            (context.announce)(&format!(
                "addresses are rewritten in the environment, because {why}; connections to any other address are not seen"
            ));
        }
        let way = if is_told_to_rewrite || why.is_some() {
            Way::Rewriting(Rewriting::new(switchboard.clone(), context.announce.clone()))
        } else {
            Way::Trap(Trap::start(switchboard.clone()).map_err(|why| cannot_intercept(&why))?)
        };
        for proxy in environment.proxies.iter().filter(|proxy| proxy.intercepts()) {
            log.emit(EventKind::ProxyIntercepting {
                name: proxy.name.clone(),
                upstream: proxy.upstream.to_string(),
            });
        }
        Ok(Self(Some(Arc::new(Active { switchboard, way, trust: trust.unwrap_or_default() }))))
    }

    /// Makes a program's process with `hold`. `own_address` is where that program itself listens.
    pub(crate) async fn hold(
        &self,
        shell: &Shell,
        own_address: Option<&HostPort>,
        hold: impl FnOnce(&Shell) -> io::Result<Held> + Send + 'static,
    ) -> io::Result<Held> {
        let Some(active) = &self.0 else { return hold(shell) };
        let mut shell = shell.clone();
        decryption::add_trust(&mut shell, &active.trust);
        match &active.way {
            Way::Trap(trap) => trap.spawn(move || hold(&shell)).await,
            Way::Rewriting(rewriting) => {
                rewriting.apply(&mut shell, own_address).await?;
                hold(&shell)
            }
        }
    }

    /// A number that grows with each attempt to connect that Squall takes.
    pub(crate) fn attempts(&self) -> u64 {
        self.0.as_ref().map_or(0, |active| active.switchboard.attempts())
    }

    /// Reads what has been seen so far. Without interception, that is nothing.
    pub(crate) fn with_atlas<T: Default>(&self, read: impl FnOnce(&Atlas) -> T) -> T {
        self.0.as_ref().map(|active| active.switchboard.with_atlas(|atlas| read(atlas))).unwrap_or_default()
    }

    /// From now on, a dependency counts as reached only if it is called again.
    pub(crate) fn begin_probing(&self) {
        self.0.iter().for_each(|active| active.switchboard.mark_activity());
    }

    pub(crate) fn set_under_fault(&self, is_under_fault: bool) {
        if let Some(active) = &self.0 {
            active.switchboard.with_atlas(|atlas| atlas.set_under_fault(is_under_fault));
        }
    }

    /// How many trapped calls a signal has interrupted so far.
    pub(crate) async fn interrupted_calls(&self) -> u64 {
        match self.0.as_deref() {
            Some(Active { way: Way::Trap(trap), .. }) => trap.interrupted_calls().await,
            _ => 0,
        }
    }

    /// Logs what interception has missed, and what may explain a fault that did not land.
    pub(crate) async fn report(&self, interrupted_earlier: u64, log: &mut Log<'_>) {
        let Some(Active { switchboard, way, .. }) = self.0.as_deref() else { return };
        let interrupted = self.interrupted_calls().await - interrupted_earlier;
        let bypass = switchboard.bypass();
        if interrupted > 0 || bypass.is_some() {
            log.emit(EventKind::InterceptionFellShort { interrupted, bypass });
        }
        let rewritten = matches!(way, Way::Rewriting(_)).then(|| {
            "only the addresses in the environment were intercepted, so other connections met no fault"
                .to_owned()
        });
        for message in rewritten.into_iter().chain(switchboard.warnings()) {
            log.emit(EventKind::Warning { message });
        }
    }

    /// Ends interception, and tells of a process that has outlived the services and the command.
    pub(crate) async fn close(&self, context: &RunContext) {
        if let Some(Active { way: Way::Trap(trap), .. }) = self.0.as_deref()
            && trap.close().await
        {
            (context.announce)(
                "a process that was started under Squall is still running; it left its group and dropped SQUALL_MARK, \
                 so Squall cannot find it, and you must end it yourself",
            );
        }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.0.as_ref().map(|active| active.switchboard.warnings()).unwrap_or_default()
    }

    /// The programs that have called each of the scenario's intercepting proxies, and what they spoke.
    pub(crate) fn listed_dependencies(&self) -> Vec<Dependency> {
        self.0.as_deref().map(|active| active.switchboard.listed_dependencies()).unwrap_or_default()
    }

    pub(crate) async fn map(&self) -> Option<Map> {
        let Active { switchboard, way, .. } =
            self.0.as_deref().filter(|active| active.switchboard.discovers())?;
        let mut map =
            switchboard.draw(if matches!(way, Way::Trap(_)) { Method::Seccomp } else { Method::Environment });
        if let interrupted @ 1.. = self.interrupted_calls().await {
            map.interrupted_calls = interrupted;
            map.unseen.push(Blind::Interrupted(interrupted).describe(""));
            map.complete = false;
        }
        Some(map)
    }
}
