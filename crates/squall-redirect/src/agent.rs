//! The agent's side: a redirect in its pod, and proxies that mirror those of the runner.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use squall_agent::{Inbox, VERSION, send};
use squall_core::map::route_of;
use squall_core::{Error, failed};
use squall_os::error_text;
use squall_proxy::{Mirror, Mirrors};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::lines::{GRACE, Key, Lines, Tally};
use crate::namespace::{Namespace, Redirect};
use crate::protocol::{Assignment, Status, Update};

/// How soon the runner hears of new traffic without asking.
const REPORT_EVERY: Duration = Duration::from_millis(50);
/// How long calls that are under way may still take once the runner is gone.
const GRACE_WITHOUT_A_RUNNER: Duration = Duration::from_millis(200);

struct Agent {
    lines: Arc<Lines>,
    mirrors: BTreeMap<Key, Mirror>,
    round: u64,
}

/// Runs the proxies that a runner assigns, until it says to stop, hangs up or falls silent.
pub async fn serve(input: impl AsyncRead + Unpin, mut output: impl AsyncWrite + Unpin) {
    squall_os::raise_descriptor_limit();
    let mut inbox = Inbox::from_runner(input);
    let (mut agent, redirect) = match start(&mut inbox).await {
        Ok(started) => started,
        Err(error) => {
            send(&mut output, &Status { error: Some(error), ..Status::default() }).await;
            return;
        }
    };
    // Reading goes on while a write waits, so that a runner which has gone is noticed at once.
    let (forward, updates) = mpsc::channel(16);
    let reading = async {
        while let Ok(update) = inbox.receive().await
            && forward.send(update).await.is_ok()
        {}
    };
    let was_told = tokio::select! {
        () = reading => false,
        was_told = agent.follow(updates, &redirect, &mut output) => was_told,
    };
    agent.mirrors.clear();
    redirect.stop_taking().await;
    agent.lines.shut_down(if was_told { GRACE } else { GRACE_WITHOUT_A_RUNNER }).await;
    redirect.end().await;
}

/// The faults that are on already are armed before the first connection is taken.
async fn start(inbox: &mut Inbox<impl AsyncRead + Unpin>) -> Result<(Agent, Redirect), Error> {
    let Assignment { version, routes, mut kubelet, checks_names } = inbox.receive().await?;
    if version != VERSION {
        let mismatch = failed!("the agent is Squall {VERSION}, not {version}");
        return Err(mismatch.with_help("give `--agent-image` an image of this version"));
    }
    let cannot_start = |error| failed!("cannot start a proxy: {}", error_text(&error));
    let lines = Lines::new(routes, Mirrors::new("pod"), false).map_err(cannot_start)?;
    let mut agent = Agent { lines: lines.clone(), mirrors: BTreeMap::new(), round: 0 };
    agent.obey(inbox.receive().await?);
    // On a bridge, the node reaches the pod from the address of the pod's gateway.
    let routes = procfs::net::route().unwrap_or_default();
    kubelet.node.extend(routes.iter().map(|route| IpAddr::from(route.gateway)));
    let namespace =
        Namespace { network: None, root: File::open("/").map_err(cannot_start)?, kubelet, checks_names };
    Ok((agent, Redirect::start(namespace, lines).await?))
}

impl Agent {
    fn mirror(&mut self, key: &Key) -> Option<&mut Mirror> {
        let proxy = self.lines.get(key)?.proxy.clone();
        let new = || Mirror::new(proxy, route_of, |call| call.spell(route_of));
        Some(self.mirrors.entry(key.clone()).or_insert_with(new))
    }

    fn obey(&mut self, Update { round, orders, servers, .. }: Update) {
        self.lines.note_servers(servers);
        for (key, orders) in orders {
            if let Some(mirror) = self.mirror(&key) {
                mirror.obey(orders);
            }
        }
        self.round = round;
    }

    fn status(&mut self) -> Status {
        let mut lines = Vec::new();
        for (key, line) in self.lines.all() {
            let (tally, report) = (line.take_tally(), self.mirror(&key).and_then(Mirror::report));
            lines.extend((tally != Tally::default() || report.is_some()).then_some((key, tally, report)));
        }
        Status {
            round: self.round,
            lines,
            gap: self.lines.mirrors.gap(),
            breakage: self.lines.mirrors.breakage(),
            ..Status::default()
        }
    }

    /// Returns whether it was the runner that said to stop.
    async fn follow(
        &mut self,
        mut updates: mpsc::Receiver<Update>,
        redirect: &Redirect,
        output: &mut (impl AsyncWrite + Unpin),
    ) -> bool {
        let (mut is_asked, mut is_over, mut reached) = (true, false, None);
        while !redirect.has_crashed() {
            let status = Status { reached: reached.take(), ..self.status() };
            let is_due = is_asked || !status.lines.is_empty();
            if (is_due && !send(output, &status).await) || is_over {
                break;
            }
            let update = timeout(REPORT_EVERY, updates.recv()).await.ok().flatten();
            is_asked = update.is_some();
            if let Some(mut update) = update {
                is_over = update.stop;
                if let Some(wanted) = update.wanted.take() {
                    reached = redirect.reach(wanted.clone()).await.map(|address| (wanted, address));
                }
                self.obey(update);
            }
        }
        is_over
    }
}
