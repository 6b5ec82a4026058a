use std::any::Any;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use squall_core::fault::{Declaration, Injecting, Leases, Undo};
use squall_core::secrets::Redactor;

use super::*;

#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    None,
    Refused,
    StartHangs,
    Panics,
    TargetGoes,
    StopHangs,
}

/// A fault, its ledger and its supervisor, which write what they see in one log.
#[derive(Clone)]
struct Script {
    trouble: Trouble,
    log: Arc<Mutex<Vec<String>>>,
}

impl Script {
    fn note(&self, what: impl ToString) {
        self.log.lock().unwrap().push(what.to_string());
    }

    async fn hang_on(&self, trouble: Trouble) {
        if self.trouble == trouble {
            std::future::pending().await
        }
    }
}

#[async_trait]
impl Fault for Script {
    fn declaration(&self) -> Declaration {
        Declaration::default()
    }

    async fn resolve(&self, _: &Site) -> Result<Plan, Error> {
        Ok(Plan::new(Box::new(()), "the target".to_owned()))
    }

    async fn inject(&self, _: Box<dyn Any + Send>, _: &Context) -> Result<Box<dyn Active>, Error> {
        self.note("inject");
        self.hang_on(Trouble::StartHangs).await;
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Active for Script {
    async fn observe(&mut self) -> Option<String> {
        assert!(self.trouble != Trouble::Panics);
        (self.trouble == Trouble::TargetGoes).then(|| "it is gone".to_owned())
    }

    async fn adjust(&mut self, value: Quantity) -> Result<(), Error> {
        self.note(format!("adjust({})", value.amount));
        Ok(())
    }

    async fn stop(&mut self) {
        self.note("stop");
        self.hang_on(Trouble::StopHangs).await;
    }

    fn effect(&self) -> Effect {
        Effect::default()
    }
}

#[async_trait]
impl Ledger for Script {
    async fn record(&self, _: Holder, _: Undo, _: Option<Duration>) -> Result<Injecting, Error> {
        Ok(Injecting::new(drop))
    }

    async fn release(&self, _: Holder) -> Vec<Leftover> {
        self.note("release");
        Vec::new()
    }
}

impl Supervisor for Script {
    async fn admit(&self, _: &[Need]) -> Result<(), Error> {
        if self.trouble == Trouble::Refused { Err(Error::refused("no")) } else { Ok(()) }
    }

    /// One value from the first second on, and another from the second.
    fn ramp_value(&self, elapsed: Duration) -> Option<Quantity> {
        let amount = elapsed.as_secs().min(2) as f64;
        (amount > 0.0).then_some(Quantity { amount, unit: squall_core::units::Unit::Percent })
    }

    async fn report(&self, step: Step) {
        if !matches!(step, Step::Measured(_)) {
            self.note(format!("{step:?}").split(['(', ' ']).next().unwrap());
        }
    }
}

/// What happens to a fault that is told to stop after `seconds`.
async fn run(trouble: Trouble, seconds: u64) -> String {
    let script = Script { trouble, log: Arc::default() };
    let holder = Holder::Fault(0);
    let leases = Leases::new(Arc::new(script.clone()), holder, None);
    let cx = Context { site: Site::default(), seed: 0, leases, redactor: Redactor::default() };
    let stop = CancellationToken::new();
    let lifecycle = Lifecycle {
        supervisor: &script,
        fault: &script,
        cx: &cx,
        ledger: &script,
        holder,
        stop: &stop,
        stop_limit: Duration::from_secs(5),
    };
    let timer = async {
        sleep(Duration::from_secs(seconds)).await;
        script.note("|");
        stop.cancel();
    };
    tokio::join!(lifecycle.run(), timer);
    script.log.lock().unwrap().join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_fault_gets_each_value_of_its_ramp_once_and_is_stopped_before_its_undo() {
    assert_eq!(
        run(Trouble::None, 9).await,
        "Acting inject InPlace adjust(1) adjust(2) | stop release Undone"
    );
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_policy_refuses_never_acts() {
    assert_eq!(run(Trouble::Refused, 9).await, "CannotStart | release Undone");
}

#[tokio::test(start_paused = true)]
async fn a_lost_fault_is_undone_only_when_its_supervisor_says_so() {
    assert_eq!(run(Trouble::TargetGoes, 9).await, "Acting inject InPlace Lost | stop release Undone");
}

#[tokio::test(start_paused = true)]
async fn leases_are_released_although_the_fault_hangs_or_panics() {
    assert_eq!(run(Trouble::StartHangs, 9).await, "Acting inject | release Undone");
    assert_eq!(run(Trouble::StartHangs, 601).await, "Acting inject CannotStart | release Undone");
    assert_eq!(run(Trouble::Panics, 9).await, "Acting inject InPlace Crashed release Undone |");
    assert!(run(Trouble::StopHangs, 9).await.ends_with("| stop release Undone"));
}
