//! The engine's side of the fault contract, shown with scripted kinds on a paused clock.

#![allow(clippy::unwrap_used)]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use squall_core::Error;
use squall_core::diagnostic::Source;
use squall_core::event::{Event, RunEnd, Sink};
use squall_core::exit::Exit;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Holder, Impact, Injecting, Kind, Ledger, Leftover, Plan,
    Registry, Reversal, Site, Surface, Undo,
};
use squall_core::policy::{Grants, Need};
use squall_core::result::RunResult;
use squall_core::scenario::{Dialect, Reader, Scenario};
use squall_engine::{Purpose, RunContext};
use tokio::sync::watch;
use tokio::time::sleep;

/// A leased kind whose `does` parameter names how it goes wrong.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Scripted {
    does: String,
}

#[async_trait]
impl Kind for Scripted {
    const ABOUT: About = About {
        name: "scripted",
        summary: "",
        lands_when: "",
        impact: Impact::Varies,
        acts_on: Surface::Machine,
        only_disrupts: false,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[],
    };
    type Target = String;
    type Undo = ();

    fn declare(&self) -> Declaration {
        Declaration::default()
    }

    async fn plan(&self, site: &Site) -> Result<Plan<String>, Error> {
        let target = site.scope.container.clone().unwrap_or(self.does.clone());
        match self.does.as_str() {
            "no-match" => Err(Error::no_match("nothing matches `x`")),
            "needs-yes" => {
                Ok(Plan { needs: vec![Need::Consent("do it".into())], ..Plan::new(target.clone(), target) })
            }
            _ => Ok(Plan::new(target.clone(), target)),
        }
    }

    async fn start(&self, target: String, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let undo = Undo::new(&(), target, "by hand".into());
        let _injecting = cx.leases.take(undo).await?;
        match self.does.as_str() {
            "fails" => return Err(Error::failed("the worker died")),
            "panics" => panic!("a scripted panic"),
            "hangs" => std::future::pending().await,
            "slow" => sleep(Duration::from_secs(3)).await,
            _ => {}
        }
        Ok(Box::new(InPlace { is_lost: self.does == "lost" }))
    }
}

struct InPlace {
    is_lost: bool,
}

#[async_trait]
impl Active for InPlace {
    async fn observe(&mut self) -> Option<String> {
        self.is_lost.then(|| "its target exited".into())
    }

    fn effect(&self) -> Effect {
        Effect::measured(true, 1.0, 1.0, "", String::new())
    }
}

/// Each undo takes a second, and that of a change named `stuck` fails.
#[derive(Default)]
struct Memory {
    open: Mutex<Vec<(Holder, Undo)>>,
    undone: Mutex<Vec<String>>,
}

#[async_trait]
impl Ledger for Memory {
    async fn record(&self, holder: Holder, undo: Undo, _: Option<Duration>) -> Result<Injecting, Error> {
        self.open.lock().unwrap().push((holder, undo));
        Ok(Injecting::new(|_| {}))
    }

    async fn release(&self, holder: Holder) -> Vec<Leftover> {
        let Some((_, undo)) = self.open.lock().unwrap().extract_if(.., |(owner, _)| *owner == holder).next()
        else {
            return Vec::new();
        };
        sleep(Duration::from_secs(1)).await;
        self.undone.lock().unwrap().push(undo.change.clone());
        let leftover = Leftover { change: undo.change, error: "denied".into(), by_hand: undo.by_hand };
        Some(leftover).filter(|left| left.change == "stuck").into_iter().collect()
    }
}

struct Unwatched;

impl Sink for Unwatched {
    fn event(&mut self, _: &Event) {}
}

/// Each fault is its `does`, then more keys. It lasts 10s unless they say otherwise.
fn scenario(faults: &[(&str, &str)]) -> Scenario {
    let entries = faults.iter().map(|(does, keys)| {
        format!("{{<<: {{duration: 10s}}, name: {does}, kind: scripted, params: {{does: {does}}}, {keys}}}")
    });
    let text = format!(
        "metadata: {{name: t}}\nfaults: [{}]\nprobes: [{{type: tcp, address: 'localhost:1', interval: 1h}}]",
        entries.collect::<Vec<_>>().join(", ")
    );
    let registry = Registry::default().with::<Scripted>();
    let reader = Reader {
        registry: &registry,
        env: &|_| None,
        overrides: &[],
        typed: &Default::default(),
        dialect: |_, _, _| Some(Dialect::default()),
    };
    let reading = reader.read(&Source { name: "t".into(), text });
    reading.scenarios.into_iter().next().unwrap_or_else(|| panic!("{:?}", reading.diagnostics))
}

/// The result, and the changes in the order in which they were undone.
async fn run(faults: &[(&str, &str)], interrupt_after: Option<u64>) -> (RunResult, Vec<String>) {
    let ledger = Arc::new(Memory::default());
    let (tell, stop) = watch::channel(None);
    let context = RunContext {
        queries: Default::default(),
        redirector: None,
        run_id: "id".into(),
        purpose: Purpose::Verdict,
        seed: 1,
        redactor: Default::default(),
        term: None,
        folder: ".".into(),
        grants: Grants::default(),
        ledger: ledger.clone(),
        env: Vec::new(),
        resources: Default::default(),
        echo: Default::default(),
        announce: Arc::new(|_| {}),
        stop,
    };
    if let Some(seconds) = interrupt_after {
        tokio::spawn(async move {
            sleep(Duration::from_secs(seconds)).await;
            tell.send_replace(Some(RunEnd::Interrupted { reason: "a test".into() }));
        });
    }
    let events = squall_engine::run(&scenario(faults), &context, &mut Unwatched).await;
    assert!(ledger.open.lock().unwrap().is_empty(), "a lease was never released");
    (squall_core::judge::judge(&events).unwrap(), ledger.undone.lock().unwrap().clone())
}

fn windows(result: &RunResult) -> Vec<(f64, f64)> {
    result
        .fault_log
        .iter()
        .map(|fault| (fault.start_s.unwrap().round(), fault.end_s.unwrap().round()))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_faults_time_counts_from_when_it_is_confirmed_and_inject_lasts_until_the_last_is_undone() {
    let (result, _) = run(&[("a", "duration: 2s"), ("slow", "start: 1s")], None).await;
    assert_eq!(windows(&result), [(3.0, 6.0), (4.0, 18.0)]);
    let phases: Vec<_> = result.phases.iter().map(|phase| phase.to_s.round()).collect();
    assert_eq!((phases, result.exit()), (vec![3.0, 18.0, 23.0], Exit::Inconclusive));
    // The two were meant to share a second, and `a` was over before `slow` was in place.
    assert!(result.reason.contains("one was slow to start"), "{}", result.reason);
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_follows_another_waits_until_that_is_undone() {
    let (result, _) = run(&[("a", ""), ("b", "start: 10s")], None).await;
    assert_eq!(windows(&result), [(3.0, 14.0), (14.0, 25.0)]);
}

#[tokio::test(start_paused = true)]
async fn undo_goes_newest_first_and_past_one_that_fails() {
    let (result, undone) =
        run(&[("a", ""), ("c", "start: 2s"), ("stuck", "start: 1s"), ("never", "start: 9s")], Some(8)).await;
    assert_eq!(undone, ["c", "stuck", "a"]);
    assert_eq!(
        (result.exit(), result.fault_log[2].rollback.as_str()),
        (Exit::LeftBehind, "fail: stuck: denied")
    );
    assert!(result.fault_log[3].start.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_failed_undo_is_never_a_pass() {
    let (result, _) = run(&[("stuck", "")], None).await;
    assert_eq!((result.passed, result.exit()), (false, Exit::LeftBehind));
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_cannot_start_is_an_error_and_everything_is_undone() {
    for (does, reason) in
        [("fails", "could not start: the worker died"), ("panics", "crashed"), ("hangs", "within 10 minutes")]
    {
        let (result, mut undone) = run(&[("a", ""), (does, "start: 1s")], None).await;
        undone.sort();
        assert_eq!((result.exit(), undone), (Exit::Error, vec!["a".to_owned(), does.to_owned()]));
        assert!(result.reason.contains(reason), "{}", result.reason);
    }
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_does_not_wait_for_a_fault_that_is_still_starting() {
    let (result, undone) = run(&[("hangs", "")], Some(5)).await;
    assert_eq!(
        (result.exit(), undone, result.elapsed.as_secs()),
        (Exit::Interrupted, vec!["hangs".to_owned()], 6)
    );
}

#[tokio::test(start_paused = true)]
async fn a_selector_that_matches_nothing_fails_unless_that_is_allowed() {
    let (result, _) = run(&[("no-match", "")], None).await;
    assert!(result.exit() == Exit::Error && result.reason.contains("nothing matches `x`"));
    assert_eq!(run(&[("no-match", "allowNoEffect: true")], None).await.0.exit(), Exit::Success);
}

#[tokio::test(start_paused = true)]
async fn policy_is_checked_again_at_the_moment_of_acting() {
    let (result, undone) = run(&[("needs-yes", "")], None).await;
    assert!(
        matches!(&result.outcome, RunEnd::Refused { reason } if reason.contains("--yes"))
            && undone.is_empty()
    );
}

#[tokio::test(start_paused = true)]
async fn a_target_that_goes_away_is_put_on_record() {
    let (result, _) = run(&[("lost", "")], None).await;
    assert!(result.warnings.iter().any(|warning| warning.contains("`lost` ended early: its target exited")));
}

#[tokio::test(start_paused = true)]
async fn a_container_needs_its_grant_and_reaches_the_kind() {
    let faults = [("a", "in: {container: db}")];
    assert!(scenario(&faults).refusals(&Grants::default())[0].help.contains("--allow-container db"));
    assert!(
        scenario(&faults).refusals(&Grants { containers: vec!["db".into()], ..Grants::default() }).is_empty()
    );
    assert_eq!(run(&faults, None).await.0.fault_log[0].targets, ["db"]);
}
