//! Keeps an agent with a redirect in each pod of a place, and adds up what their proxies see.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::try_join_all;
use squall_agent::{HEARTBEAT, Inbox, MAX_TARGETS, Pipes, VERSION, send};
use squall_core::fault::Context;
use squall_core::map::Server;
use squall_core::words::printable;
use squall_core::{Error, ErrorKind, failed};
use squall_k8s::{KubeletProbes, ProxyPod, ProxyPods};
use squall_proxy::Link;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::lines::{Lines, lock};
use crate::protocol::{Assignment, Status, Update};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How many looks in a row may fail before new pods count as having gone without the proxy.
const TOLERATED_FAILED_LOOKS: u32 = 3;
/// How long a pod's status may lag behind the end of its container.
const STATUS_LAG: Duration = Duration::from_secs(3);
/// How long the agents have to end. After that they are hung up on, which ends them too.
const STOP_LIMIT: Duration = Duration::from_secs(5);

/// What all sessions of one place share.
struct Shared {
    pods: ProxyPods,
    lines: Arc<Lines>,
    servers: watch::Sender<Vec<Server>>,
    /// The UIDs of the pods in which the redirect is in place.
    entered: Mutex<HashSet<String>>,
}

struct Follower {
    shared: Arc<Shared>,
    /// What ends the session in each pod, by the pod's UID.
    stops: HashMap<String, CancellationToken>,
    /// Each gives its pod's UID, and whether the pod may get another session.
    sessions: JoinSet<(String, bool)>,
    stop: CancellationToken,
}

/// Is told once the redirect is in place in a pod that the run waits for, or why it cannot be.
type Waiter = Option<oneshot::Sender<Result<(), Error>>>;

/// Returns once every Ready pod has its redirect. The task keeps them until `stop` is cancelled.
pub(crate) async fn start(
    pods: ProxyPods,
    servers: Vec<Server>,
    lines: Arc<Lines>,
    cx: &Context,
    stop: CancellationToken,
) -> Result<JoinHandle<()>, Error> {
    pods.check_image(cx).await?;
    let ready: Vec<ProxyPod> = pods.current().await?.into_iter().filter(ProxyPod::is_ready).collect();
    let shared =
        Arc::new(Shared { pods, lines, servers: watch::Sender::new(servers), entered: Mutex::default() });
    let mut follower = Follower { shared, stops: HashMap::new(), sessions: JoinSet::new(), stop };
    let started = ready.into_iter().map(|pod| {
        let (waiter, started) = oneshot::channel();
        follower.open_session(pod, Some(waiter));
        // With no answer, the pod has gone away.
        async { started.await.unwrap_or(Ok(())) }
    });
    try_join_all(started.collect::<Vec<_>>()).await?;
    Ok(tokio::spawn(async move {
        follower.stop.clone().run_until_cancelled(follower.follow()).await;
        let _ = timeout(STOP_LIMIT, follower.sessions.join_all()).await;
    }))
}

impl Follower {
    fn open_session(&mut self, pod: ProxyPod, waiter: Waiter) {
        let (shared, stop) = (self.shared.clone(), self.stop.child_token());
        self.stops.insert(pod.uid().to_owned(), stop.clone());
        self.sessions.spawn(async move {
            let mut session = Session { shared: &shared, pod: &pod, stop, waiter };
            let ended = session
                .run()
                .await
                .map_err(|error| error.context(format!("in pod `{}`", printable(pod.name()))));
            lock(&shared.entered).remove(pod.uid());
            let may_return = ended.is_ok();
            match (ended, session.waiter) {
                (Ok(()), _) => {}
                (Err(error), Some(waiter)) => drop(waiter.send(Err(error))),
                (Err(error), None) => shared.lines.mirrors.note_gap(error.headline().to_owned()),
            }
            (pod.uid().to_owned(), may_return)
        });
    }

    async fn follow(&mut self) {
        let mut failures = 0;
        loop {
            let looked = Instant::now();
            sleep(LOOK_EVERY).await;
            while let Some(Ok((uid, may_return))) = self.sessions.try_join_next() {
                self.stops.retain(|other, _| !may_return || *other != uid);
            }
            match self.look(looked).await {
                Err(error) if error.kind != ErrorKind::NoMatch && failures >= TOLERATED_FAILED_LOOKS => {
                    self.shared
                        .lines
                        .mirrors
                        .note_gap(format!("new pods may have no proxy: {}", error.one_line()));
                }
                Err(_) => failures += 1,
                Ok(()) => failures = 0,
            }
        }
    }

    async fn look(&mut self, last: Instant) -> Result<(), Error> {
        let shared = self.shared.clone();
        let pods = shared.pods.current().await?;
        if pods.iter().any(|pod| pod.is_ready() && !lock(&shared.entered).contains(pod.uid())) {
            shared.lines.note_lapse(last);
        }
        for pod in pods {
            if self.stops.contains_key(pod.uid()) {
                continue;
            }
            if self.sessions.len() >= MAX_TARGETS {
                return Err(failed!("there are more than {MAX_TARGETS}"));
            }
            self.open_session(pod, None);
        }
        self.stops.iter().filter(|(uid, _)| shared.pods.is_surplus(uid)).for_each(|(_, stop)| stop.cancel());
        if shared.lines.routes.has_outgoing() {
            let servers = shared.pods.servers().await?;
            if *shared.servers.borrow() != servers {
                shared.lines.note_servers(servers.clone());
                shared.servers.send_replace(servers);
                shared.lines.mirrors.begin_round();
            }
        }
        Ok(())
    }
}

struct Session<'a> {
    shared: &'a Shared,
    pod: &'a ProxyPod,
    stop: CancellationToken,
    waiter: Waiter,
}

impl Session<'_> {
    /// An error means that the pod serves calls without the proxy.
    async fn run(&mut self) -> Result<(), Error> {
        let Shared { pods, lines, .. } = self.shared;
        let (agent, Pipes { input, output, connection: _connection }, kubelet) =
            match self.stop.run_until_cancelled(pods.connect(self.pod)).await {
                Some(Ok(Some(connected))) => connected,
                Some(Err(error)) if pods.is_serving(self.pod).await => return Err(error),
                _ => return Ok(()),
            };
        // The link stays until the cause of a break is known, so that no fault ends before that.
        let link = lines.mirrors.link();
        let (stop, checks_names) = (self.stop.clone(), self.waiter.is_some());
        let error = tokio::select! {
            error = listen(output, self.shared, self.pod, &link, &mut self.waiter) => error,
            never = send_updates(input, self.shared, &link, (kubelet, checks_names), &stop) => match never {},
        };
        let began = Instant::now();
        while !stop.is_cancelled() && !pods.has_ended_with_its_target(&agent).await {
            if began.elapsed() >= STATUS_LAG || self.waiter.is_some() {
                lines.mirrors.note_breakage(format!(
                    "in pod `{}`: {}",
                    printable(self.pod.name()),
                    error.headline()
                ));
                return Err(error);
            }
            sleep(STATUS_LAG / 12).await;
        }
        Ok(())
    }
}

/// Takes in the agent's reports until it ends, and says how it ended.
async fn listen(
    output: impl AsyncRead + Unpin,
    Shared { lines, entered, .. }: &Shared,
    pod: &ProxyPod,
    link: &Link,
    waiter: &mut Waiter,
) -> Error {
    let mut inbox = Inbox::from_agent(output);
    loop {
        let status: Status = match inbox.receive().await {
            Ok(Status { error: Some(error), .. }) => return error,
            Err(error) if waiter.is_some() => return error.with_help("give `--agent-image` this very build"),
            Err(error) => return error,
            Ok(status) => status,
        };
        for (key, tally, report) in status.lines {
            let Some(line) = lines.get(&key) else { continue };
            line.add(tally);
            report.into_iter().for_each(|report| line.proxy.absorb(link, report));
        }
        status.reached.into_iter().for_each(|(server, address)| link.note_reached(&server, address));
        status.breakage.into_iter().for_each(|why| lines.mirrors.note_breakage(why));
        status.gap.into_iter().for_each(|why| lines.mirrors.note_gap(why));
        lock(entered).insert(pod.uid().to_owned());
        link.confirm(status.round);
        waiter.take().map(|waiter| waiter.send(Ok(())));
    }
}

/// A write that fails is not reported here: an agent that hears nothing ends, and that is noticed.
async fn send_updates(
    mut input: impl AsyncWrite + Unpin,
    Shared { lines, servers, .. }: &Shared,
    link: &Link,
    (kubelet, checks_names): (KubeletProbes, bool),
    stop: &CancellationToken,
) -> Infallible {
    let assignment =
        Assignment { version: VERSION.to_owned(), routes: lines.routes.clone(), kubelet, checks_names };
    let mut is_heard = send(&mut input, &assignment).await;
    let mut servers = servers.subscribe();
    servers.mark_changed();
    while is_heard {
        let round = link.round();
        let update = Update {
            round,
            orders: lines.all().into_iter().map(|(key, line)| (key, line.proxy.orders_for(link))).collect(),
            servers: Some(servers.borrow_and_update())
                .filter(|all| all.has_changed())
                .map(|all| all.clone())
                .unwrap_or_default(),
            wanted: link.wanted(),
            stop: stop.is_cancelled(),
        };
        is_heard = send(&mut input, &update).await && !update.stop;
        let _ = timeout(HEARTBEAT, stop.run_until_cancelled(link.round_after(round))).await;
    }
    std::future::pending().await
}
