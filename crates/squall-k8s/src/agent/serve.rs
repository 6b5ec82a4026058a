//! One fault's life inside the pod. It ends when told to, when the runner is gone or silent, and at its deadline.

use std::sync::Arc;
use std::time::Duration;

use squall_core::Error;
use squall_core::diagnostic::Diagnostics;
use squall_core::fault::{
    Active, Context, Holder, Leases, Neighbour, PodAgent, Ramp, Registry, Resources, Scope, Site,
};
use squall_core::policy::Need;
use squall_core::secrets::Redactor;
use tokio::io::{BufReader, Stdin, stdin, stdout};
use tokio::sync::watch::{Receiver, Sender, channel};
use tokio::time::{Instant, sleep, timeout};

use super::records::Records;
use super::wire::{self, Confirmation, End, HEARTBEAT, LONGEST_SILENCE, Order, Report, Steering, VERSION};

const STOP_LIMIT: Duration = Duration::from_secs(5);
const MEASURE_EVERY: Duration = Duration::from_millis(400);

pub(super) async fn fault(registry: Arc<Registry>) -> Result<(), String> {
    let (report, reports) = channel(Report::default());
    // On a task of its own, so that a runner which does not read cannot delay the undo.
    let reporter = tokio::spawn(keep_reporting(reports));
    let end = live(registry, &report).await.unwrap_or_else(End::from);
    report.send_modify(|report| report.end = Some(end));
    let _ = timeout(LONGEST_SILENCE, reporter).await;
    Ok(())
}

/// Answers once nothing of the fault is left, whatever became of its process.
pub(super) async fn end(id: &str, registry: Arc<Registry>) -> Result<(), String> {
    let undo = async {
        let records = Records::open(id, registry)?;
        records.mark_ended()?;
        let _lock = records.lock().await?;
        records.undo_all().await
    };
    let confirmation: Confirmation = undo.await;
    wire::send(&mut stdout(), &confirmation).await;
    Ok(())
}

async fn keep_reporting(mut reports: Receiver<Report>) {
    let mut out = stdout();
    loop {
        let report = reports.borrow_and_update().clone();
        if !wire::send(&mut out, &report).await || report.end.is_some() {
            return;
        }
        if let Ok(Err(_)) = timeout(HEARTBEAT, reports.changed()).await {
            return;
        }
    }
}

async fn live(registry: Arc<Registry>, report: &Sender<Report>) -> Result<End, Error> {
    let mut input = BufReader::new(stdin());
    let order: Order = wire::receive(&mut input, LONGEST_SILENCE)
        .await
        .map_err(|what| Error::failed(format!("the runner {what}")))?;
    if order.version != VERSION {
        return Err(Error::failed(format!(
            "the agent is Squall {VERSION}, not {}\nhelp: give `--agent-image` an image of this version",
            order.version
        )));
    }
    let records = Records::open(&order.id, registry.clone()).map_err(Error::failed)?;
    let _lock = records.lock().await.map_err(Error::failed)?;
    if records.is_ended() {
        return Ok(End::Stopped);
    }
    let (steer, steering) = channel(Steering::default());
    let mut active = None;
    let act = async {
        let active = active.insert(start(&order, &registry, &records).await?);
        Ok::<_, Error>(keep(active.as_mut(), order.term, steering, report).await)
    };
    let undone = async {
        while !records.is_ended() {
            sleep(Ramp::STEP).await;
        }
    };
    // The inner error is a reason to end that the kind knows nothing of.
    let ending = tokio::select! {
        ending = act => ending,
        heard = listen(&mut input, steer) => Ok(heard),
        () = undone => Ok(Err("it was undone from outside".to_owned())),
    };
    if let Some(active) = &mut active {
        let _ = timeout(STOP_LIMIT, active.stop()).await;
    }
    // What fails here stays on record, and the runner learns of it when it asks for confirmation.
    let _ = records.undo_all().await;
    let ending = ending?;
    let effect = active.map(|active| active.effect().unless_lost(ending.as_ref().err().map(String::as_str)));
    report.send_modify(|report| report.effect = effect);
    Ok(ending.unwrap_or_else(End::Lost))
}

async fn listen(input: &mut BufReader<Stdin>, steer: Sender<Steering>) -> Result<End, String> {
    loop {
        let steering: Steering =
            wire::receive(input, LONGEST_SILENCE).await.map_err(|what| format!("the runner {what}"))?;
        if steering.stop {
            return Ok(End::Stopped);
        }
        steer.send_replace(steering);
    }
}

async fn start(order: &Order, registry: &Registry, records: &Records) -> Result<Box<dyn Active>, Error> {
    let unknown = || Error::failed("the agent cannot read the fault; give `--agent-image` this very build");
    let kind = registry.find(&order.kind).ok().filter(|kind| kind.about.in_container).ok_or_else(unknown)?;
    let fault = kind.read(&order.params.to_node(), &mut Diagnostics::default()).ok_or_else(unknown)?;
    let mut resources = Resources::default();
    let joins_cgroups = kind.pod_agent == PodAgent::Privileged;
    resources.insert(Arc::new(Neighbour { id: order.container_id.clone(), joins_cgroups }));
    let site = Site {
        scope: Scope { container: Some(order.container.clone()), pods: None },
        folder: "/".into(),
        duration: order.term,
        ramp: order.ramp.clone(),
        allowed_pids: Vec::new(),
        resources,
    };
    let plan = fault.resolve(&site).await?;
    // The namespace's grant covers the container.
    let needs = plan.needs.iter().filter(|need| !matches!(need, Need::Container(_)));
    order.grants.check(needs).map_err(Error::refused)?;
    let leases = Leases::new(Arc::new(records.clone()), Holder::Fault(0), order.term);
    fault
        .inject(plan.target, &Context { site, seed: order.seed, leases, redactor: Redactor::default() })
        .await
}

async fn keep(
    active: &mut dyn Active,
    term: Option<Duration>,
    steering: Receiver<Steering>,
    report: &Sender<Report>,
) -> Result<End, String> {
    let began = Instant::now();
    let mut told = None::<Instant>;
    let mut value = None;
    while term.is_none_or(|term| began.elapsed() < term) {
        if told.is_none_or(|told| told.elapsed() >= MEASURE_EVERY) {
            told = Some(Instant::now());
            report.send_modify(|report| report.effect = Some(active.effect()));
        }
        sleep(Ramp::STEP).await;
        let wanted = steering.borrow().value;
        if let Some(wanted) = wanted.filter(|_| wanted != value) {
            value = Some(wanted);
            active.adjust(wanted).await.map_err(|error| error.to_string())?;
        }
        if let Some(why) = active.observe().await {
            return Ok(End::Lost(why));
        }
    }
    Err("the agent's own deadline passed".to_owned())
}
