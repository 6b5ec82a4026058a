//! Both sides together, over a transport whose agents are tasks and whose pipes are in memory.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use squall_core::diagnostic::Diagnostics;
use squall_core::fault::{
    About, Active, Addresses, Context, Declaration, Effect, Holder, Impact, Injection, Kind, Leases, Plan,
    Registry, Reversal, Site, Surface, Undo, UndoAction,
};
use squall_core::policy::{Grants, Need};
use squall_core::secrets::Redactor;
use squall_core::units::{Quantity, Unit};
use squall_core::{Error, ErrorKind, document, failed};
use squall_os::json_lines::{self, Reader};
use tempfile::TempDir;
use tokio::io::{DuplexStream, duplex, empty};
use tokio::sync::watch::channel;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::*;
use crate::copying::CopyingLedger;
use crate::ledger::FileLedger;
use crate::protocol::{Control, ExitReason, Request, Status, VERSION};

/// A kind that keeps a file, which is named after its container and holds the ramp's value.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Touch {
    path: PathBuf,
}

#[async_trait]
impl Kind for Touch {
    const ABOUT: About = About {
        name: "test.touch",
        summary: "",
        lands_when: "",
        reversal: Reversal::Leased,
        impact: Impact::Varies,
        acts_on: Surface::Machine,
        only_disrupts: true,
        in_container: true,
        example: &[],
    };
    type Target = Self;
    type Undo = Self;

    fn declare(&self) -> Declaration {
        Declaration::default()
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Self>, Error> {
        let name = site.scope.container.as_deref().unwrap_or("machine");
        let plan = Plan::new(Self { path: self.path.join(name) }, String::new());
        match name {
            "empty" => Err(Error::no_match("nothing matches")
                .with_help("look again")
                .because(squall_core::Cause::NoSuchFile)),
            "guarded" => Ok(Plan { needs: vec![Need::Node("n1".to_owned())], ..plan }),
            _ => Ok(plan),
        }
    }

    async fn start(&self, file: Self, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let undo = Undo::new(&file, "the file is there".to_owned(), String::new());
        let injecting = cx.leases.take(undo.claiming(file.path.display().to_string())).await?;
        fs::write(&file.path, "").unwrap();
        injecting.finish();
        Ok(Box::new(file))
    }
}

impl Touch {
    fn loss(&self) -> Option<&'static str> {
        self.path.with_extension("lost").exists().then_some("someone took it away")
    }
}

#[async_trait]
impl Active for Touch {
    async fn adjust(&mut self, value: Quantity) -> Result<(), Error> {
        fs::write(&self.path, value.amount.to_string()).map_err(Error::failed)
    }

    async fn observe(&mut self) -> Option<String> {
        self.loss().map(str::to_owned)
    }

    fn effect(&self) -> Effect {
        Effect::measured(true, 1.0, 1.0, "files", "touched".to_owned()).unless_lost(self.loss())
    }
}

#[async_trait]
impl UndoAction for Touch {
    const NAME: &'static str = "test.remove/1";

    async fn carry_out(&self, _: Injection) -> Result<(), Error> {
        if self.path.with_file_name("undo is slow").exists() {
            sleep(Duration::from_secs(100)).await;
        }
        let _ = fs::remove_file(&self.path);
        Ok(())
    }
}

impl Target for &'static str {
    const NOUN: &'static str = "box";

    fn name(&self) -> &str {
        self
    }

    fn id(&self) -> &str {
        self
    }
}

#[derive(Clone)]
struct InMemory {
    folder: Arc<TempDir>,
    targets: Arc<Mutex<Vec<&'static str>>>,
    /// The agents' tasks, and the ids of their faults, both in the order in which they started.
    agents: Arc<Mutex<Vec<AbortHandle>>>,
    ids: Arc<Mutex<Vec<String>>>,
    peers: Arc<Mutex<Result<Option<Addresses>, Error>>>,
}

#[async_trait]
impl Transport for InMemory {
    type Target = &'static str;
    type Endpoint = &'static str;

    async fn discover(&self) -> Result<Vec<&'static str>, Error> {
        Ok(self.targets.lock().unwrap().clone())
    }

    async fn peer_addresses(&self) -> Result<Option<Addresses>, Error> {
        self.peers.lock().unwrap().clone()
    }

    async fn prepare(&self, target: &&'static str) -> Result<Option<&'static str>, Error> {
        Ok((!self.is_gone(target).await).then_some(target))
    }

    fn container(&self, endpoint: &&'static str) -> Option<Container> {
        let container =
            Container { name: (*endpoint).to_owned(), id: String::new(), probing: Default::default() };
        (!endpoint.ends_with("machine")).then_some(container)
    }

    fn lease(&self, endpoint: &&'static str, _: &str, id: &str) -> Undo {
        self.ids.lock().unwrap().push(id.to_owned());
        Undo::new(&(), (*endpoint).to_owned(), String::new())
    }

    async fn connect(&self, endpoint: &&'static str, _: &str) -> Result<Pipes, Error> {
        if *endpoint == "unreachable" {
            return Err(failed!("no route"));
        }
        let (input, mut output) = self.spawn_agent();
        if endpoint.starts_with("cut off") {
            // The link carries the agent's lines for two seconds, and then nothing, without closing.
            let (mut link, far_end) = duplex(1 << 16);
            let mut lines = std::mem::replace(&mut output, far_end);
            tokio::spawn(async move {
                let _ = timeout(Duration::from_secs(2), tokio::io::copy(&mut lines, &mut link)).await;
                std::future::pending::<()>().await;
            });
        }
        Ok(Pipes { input: Box::new(input), output: Box::new(output), connection: Box::new(()) })
    }

    async fn is_gone(&self, target: &&'static str) -> bool {
        !self.targets.lock().unwrap().contains(target)
    }

    async fn has_stopped(&self, endpoint: &&'static str) -> bool {
        self.path(format!("{endpoint} has stopped")).exists()
    }
}

impl InMemory {
    fn new(targets: &[&'static str]) -> Self {
        let folder = Arc::new(TempDir::new().unwrap());
        Self {
            folder,
            targets: Arc::new(Mutex::new(targets.to_vec())),
            agents: Arc::default(),
            ids: Arc::default(),
            peers: Arc::new(Mutex::new(Ok(None))),
        }
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    fn agent(&self) -> Agent {
        Agent {
            registry: Arc::new(Registry::default().with::<Touch>()),
            ledger_root: self.path("agent"),
            help: InstallHelp { other_version: "install this version", other_build: "install this build" },
            machine: None,
        }
    }

    /// The stdin and the stdout of a new agent that waits for a fault.
    fn spawn_agent(&self) -> (DuplexStream, DuplexStream) {
        let (input, agent_input) = duplex(1 << 16);
        let (output, agent_output) = duplex(1 << 16);
        let agent = self.agent();
        let task = tokio::spawn(async move { agent.run(Task::Fault, agent_input, agent_output).await });
        self.agents.lock().unwrap().push(task.abort_handle());
        (input, output)
    }

    fn params(&self) -> Params {
        let yaml = serde_json::to_string(&Touch { path: self.path("") }).unwrap();
        Params::of(&document::parse(&yaml, &mut Diagnostics::default())[0])
    }

    async fn start(&self, targets: &[&'static str]) -> Result<FanOut<Self>, Error> {
        self.start_at(Site::default(), targets).await
    }

    async fn start_at(&self, site: Site, targets: &[&'static str]) -> Result<FanOut<Self>, Error> {
        let fault = RemoteFault {
            kind: Touch::ABOUT.name,
            params: self.params(),
            acts_once: false,
            joins_cgroups: false,
            grants: Grants::default(),
        };
        let ledger = FileLedger::open(&self.path("runner"), "0", Arc::default()).unwrap();
        let leases = Leases::new(Arc::new(ledger), Holder::Fault(0), None);
        let cx = Context { site, seed: 1, leases, redactor: Redactor::default() };
        FanOut::start(self.clone(), fault, targets.to_vec(), &cx).await
    }

    async fn end(&self, id: &str) -> Confirmation {
        let (output, agent_output) = duplex(1 << 16);
        self.agent().run(Task::End { id }, empty(), agent_output).await.unwrap();
        read_confirmation(output).await.unwrap()
    }

    fn request(&self) -> Request {
        Request {
            version: VERSION.to_owned(),
            id: "0a".to_owned(),
            kind: Touch::ABOUT.name.to_owned(),
            params: self.params(),
            container: None,
            seed: 0,
            term: None,
            ramp: None,
            grants: Grants::default(),
            peers: Addresses::new(),
            link_port: None,
            allows_no_effect: false,
        }
    }

    /// Plays the runner, which sends a request and so many heartbeats. Returns the agent's last line.
    async fn last_status(&self, request: &Request, heartbeats: usize) -> Status {
        let (mut input, output) = self.spawn_agent();
        json_lines::send(&mut input, request).await.unwrap();
        for _ in 0..heartbeats {
            sleep(Duration::from_secs(1)).await;
            let _ = json_lines::send(&mut input, &Control::default()).await;
        }
        let mut output = Reader::new(output, 1 << 16);
        loop {
            let status: Status = output.receive().await.unwrap();
            if status.end.is_some() {
                return status;
            }
        }
    }
}

/// Does what the engine does while a fault is on.
async fn observe_for(fault: &mut impl Active, seconds: u32) {
    for _ in 0..seconds * 10 {
        sleep(Duration::from_millis(100)).await;
        assert_eq!(fault.observe().await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_reaches_every_target_and_new_ones_follows_its_ramp_and_is_undone() {
    let world = InMemory::new(&["a", "b"]);
    let mut fault = world.start(&["a", "b"]).await.unwrap();
    assert!(world.path("a").exists() && world.path("b").exists());

    fault.adjust(Quantity { amount: 40.0, unit: Unit::Percent }).await.unwrap();
    world.targets.lock().unwrap().push("c");
    // This is longer than an agent waits for a heartbeat.
    observe_for(&mut fault, 15).await;
    for name in ["a", "b", "c"] {
        assert_eq!(fs::read_to_string(world.path(name)).unwrap(), "40");
    }

    fault.stop().await;
    assert!(["a", "b", "c"].iter().all(|name| !world.path(name).exists()));
    let effect = fault.effect();
    assert!(effect.landed && effect.detail.starts_with("took effect in 3 of 3"), "{effect:?}");
}

#[tokio::test(start_paused = true)]
async fn a_refresh_waits_for_every_agent_and_not_for_their_next_tick() {
    let world = InMemory::new(&["a", "b"]);
    let mut fault = world.start(&["a", "b"]).await.unwrap();
    let began = tokio::time::Instant::now();
    for amount in [40.0, 50.0] {
        // An agent takes a new value just before it measures, so its file shows that it has been round.
        fault.adjust(Quantity { amount, unit: Unit::Percent }).await.unwrap();
        fault.refresh().await;
        for name in ["a", "b"] {
            assert_eq!(fs::read_to_string(world.path(name)).unwrap(), amount.to_string());
        }
    }
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn an_error_at_the_start_keeps_its_kind_and_names_the_target() {
    for (target, kind, text) in [
        ("empty", ErrorKind::NoMatch, "in box `empty`: nothing matches; look again"),
        ("guarded", ErrorKind::Refused, "--allow-node"),
        ("unreachable", ErrorKind::Failed, "in box `unreachable`: no route"),
    ] {
        let world = InMemory::new(&[target]);
        let error = world.start(&[target]).await.err().unwrap();
        assert!(error.kind == kind && error.one_line().contains(text), "{error:?}");
        assert_eq!(error.cause.is_some(), target == "empty", "{error:?}");
        assert!(!world.path(target).exists());
    }
}

#[tokio::test(start_paused = true)]
async fn targets_that_have_gone_are_no_failure_but_no_match_if_they_all_have() {
    let world = InMemory::new(&["a"]);
    let effect = world.start(&["a", "b"]).await.unwrap().effect();
    assert!(effect.landed && effect.detail.contains("not in `b`: it went away"), "{effect:?}");
    assert_eq!(world.start(&["b"]).await.err().unwrap().kind, ErrorKind::NoMatch);
}

#[tokio::test(start_paused = true)]
async fn a_fault_whose_agent_was_silent_for_long_enough_to_give_up_has_not_landed() {
    for (target, seconds, has_landed) in
        [("cut off", 5, true), ("cut off", 15, false), ("cut off machine", 5, false)]
    {
        let world = InMemory::new(&[target]);
        let mut fault = world.start(&[target]).await.unwrap();
        observe_for(&mut fault, seconds).await;
        fault.stop().await;
        assert_eq!(fault.effect().landed, has_landed, "{:?}", fault.effect());
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_undo_on_a_machine_neither_spoils_the_effect_nor_outlasts_its_confirmation() {
    let world = InMemory::new(&["machine"]);
    let mut fault = world.start(&["machine"]).await.unwrap();
    fs::write(world.path("undo is slow"), "").unwrap();
    fault.stop().await;
    assert!(fault.effect().landed && world.path("machine").exists(), "{:?}", fault.effect());

    let id = world.ids.lock().unwrap()[0].clone();
    let (output, agent_output) = duplex(1 << 16);
    let agent = Agent { machine: Some(Machine::Host), ..world.agent() };
    let (_, answer) =
        tokio::join!(agent.run(Task::End { id: &id }, empty(), agent_output), read_confirmation(output));
    assert!(answer.unwrap().is_ok() && !world.path("machine").exists());
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_is_lost_in_one_target_has_landed_only_if_that_target_has_stopped() {
    for has_stopped in [false, true] {
        let world = InMemory::new(&["a", "b"]);
        let mut fault = world.start(&["a", "b"]).await.unwrap();
        fs::write(world.path("b.lost"), "").unwrap();
        if has_stopped {
            fs::write(world.path("b has stopped"), "").unwrap();
        }
        observe_for(&mut fault, 8).await;
        fault.stop().await;
        assert_eq!(fault.effect().landed, has_stopped, "{:?}", fault.effect());
    }
}

#[tokio::test(start_paused = true)]
async fn a_miss_that_is_allowed_leaves_the_fault_on_in_the_other_targets() {
    let site = Site { allows_no_effect: true, ..Site::default() };
    let world = InMemory::new(&["empty", "a"]);
    let mut fault = world.start_at(site.clone(), &["empty", "a"]).await.unwrap();
    observe_for(&mut fault, 2).await;
    let effect = fault.effect();
    assert!(
        world.path("a").exists() && effect.landed && effect.detail.contains("nothing matches"),
        "{effect:?}"
    );
    assert_eq!(world.start_at(site, &["empty"]).await.err().unwrap().kind, ErrorKind::NoMatch);
}

#[tokio::test(start_paused = true)]
async fn an_agent_undoes_its_fault_when_the_runner_dies() {
    let world = InMemory::new(&["a"]);
    drop(world.start(&["a"]).await.unwrap());
    assert!(world.path("a").exists());
    sleep(Duration::from_millis(10)).await;
    assert!(!world.path("a").exists());
}

#[tokio::test(start_paused = true)]
async fn an_agent_undoes_its_fault_when_the_runner_is_silent_and_at_its_own_deadline() {
    for (term, why) in [(60, "the runner said nothing for 10s"), (3, "the agent's own deadline passed")] {
        let world = InMemory::new(&[]);
        let request = Request { term: Some(Duration::from_secs(term)), ..world.request() };
        let Status { effect, end, .. } = world.last_status(&request, 5).await;
        assert!(matches!(end, Some(ExitReason::Interrupted(said)) if said == why));
        assert_eq!(
            effect.map(|effect| (effect.landed, effect.detail)),
            Some((false, format!("touched; then {why}")))
        );
        assert!(!world.path("machine").exists());
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_killed_agent_left_is_undone_by_the_lease_or_by_the_idle_agent() {
    let world = InMemory::new(&["a"]);
    for (index, is_by_lease) in [true, false].into_iter().enumerate() {
        let mut fault = world.start(&["a"]).await.unwrap();
        world.agents.lock().unwrap()[index].abort();
        observe_for(&mut fault, 1).await;
        let effect = fault.effect();
        assert!(!effect.landed && effect.detail.contains("the agent hung up"), "{effect:?}");
        assert!(world.path("a").exists());
        if is_by_lease {
            let id = world.ids.lock().unwrap()[index].clone();
            world.end(&id).await.unwrap();
        } else {
            let agent = world.agent();
            let idle = agent.run(Task::Idle, empty(), tokio::io::sink());
            tokio::time::timeout(Duration::from_secs(2), idle).await.unwrap_err();
        }
        assert!(!world.path("a").exists());
    }
}

#[tokio::test(start_paused = true)]
async fn the_lease_ends_a_fault_that_is_on_and_one_whose_request_comes_later() {
    let world = InMemory::new(&["a"]);
    let mut fault = world.start(&["a"]).await.unwrap();
    let id = world.ids.lock().unwrap()[0].clone();
    world.end(&id).await.unwrap();
    assert!(!world.path("a").exists());
    observe_for(&mut fault, 1).await;
    assert!(fault.effect().detail.ends_with("then it was undone from outside"));

    let late = world.last_status(&Request { id, ..world.request() }, 0).await;
    assert!(matches!(late, Status { effect: None, end: Some(ExitReason::Stopped), .. }));
    assert!(world.end("../elsewhere").await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_second_fault_cannot_take_a_target_that_the_first_has_claimed() {
    let world = InMemory::new(&["a"]);
    let _first = world.start(&["a"]).await.unwrap();
    let error = world.start(&["a"]).await.err().unwrap();
    assert_eq!(error.message, "in box `a`: another fault holds its target: the file is there");
    assert!(world.path("a").exists());
}

#[tokio::test(start_paused = true)]
async fn an_agent_of_another_version_or_build_says_what_to_install() {
    let world = InMemory::new(&[]);
    for (request, help) in [
        (Request { version: "0.0.0".to_owned(), ..world.request() }, "install this version"),
        (Request { kind: "test.newer".to_owned(), ..world.request() }, "install this build"),
    ] {
        let end = world.last_status(&request, 0).await.end;
        assert!(matches!(end, Some(ExitReason::Failed(error)) if error.one_line().ends_with(help)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_whose_peers_could_not_be_looked_up_for_long_has_not_landed() {
    for (seconds, has_landed) in [(5, true), (15, false)] {
        let world = InMemory::new(&["a"]);
        let answer = |answer| *world.peers.lock().unwrap() = answer;
        answer(Ok(Some(Addresses::new())));
        let mut fault = world.start(&["a"]).await.unwrap();
        answer(Err(failed!("the cluster is down")));
        observe_for(&mut fault, seconds).await;
        answer(Ok(Some(Addresses::new())));
        observe_for(&mut fault, 15).await;
        let effect = fault.effect();
        assert_eq!((effect.landed, effect.detail.contains("the cluster is down")), (has_landed, !has_landed));
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_can_outlive_its_agent_waits_until_the_runner_has_copied_its_lease() {
    let world = InMemory::new(&[]);
    let own = FileLedger::open(&world.path("agent"), "0a", Arc::default()).unwrap();
    let (status, statuses) = channel(Status::default());
    let (control, told) = channel(Control::default());
    let leases = Leases::new(Arc::new(CopyingLedger::new(own, status, told)), Holder::Fault(0), None);
    for number in 0..2 {
        let undo = Undo::new(&(), format!("change {number}"), String::new());
        let mut taking = std::pin::pin!(leases.take(undo.clone()));
        assert!(tokio::time::timeout(Duration::from_secs(60), &mut taking).await.is_err());
        assert!(statuses.borrow().to_copy == Some((number, undo)));
        control.send_modify(|control| control.copied = Some(number));
        taking.await.unwrap().finish();
    }
}

#[tokio::test(start_paused = true)]
async fn one_lost_agent_keeps_the_fault_from_landing_unless_its_target_ended_too() {
    for (cause, has_landed) in [("killed", false), ("ended", false), ("stopped", true), ("deleted", true)] {
        let world = InMemory::new(&["a", "b"]);
        let mut fault = world.start(&["a", "b"]).await.unwrap();
        let id = world.ids.lock().unwrap()[0].clone();
        match cause {
            "ended" => world.end(&id).await.unwrap(),
            _ => world.agents.lock().unwrap().iter().take(1).for_each(AbortHandle::abort),
        }
        // A target's status lags behind its end.
        observe_for(&mut fault, 2).await;
        match cause {
            "stopped" => ["a", "b"]
                .iter()
                .for_each(|name| fs::write(world.path(format!("{name} has stopped")), "").unwrap()),
            "deleted" => world.targets.lock().unwrap().clear(),
            _ => {}
        }
        fault.stop().await;
        let effect = fault.effect();
        assert!(effect.detail.starts_with("took effect in 1 of 2"), "{cause}: {effect:?}");
        assert_eq!((effect.landed, effect.blocked), (has_landed, !has_landed), "{cause}: {effect:?}");
    }
}
