use std::time::Duration;

use serde_json::json;
use squall_core::diagnostic::Diagnostics;
use squall_core::document::{Node, decode};
use squall_core::fault::{Holder, Injecting, Leases, Ledger, Leftover, Undo};

use super::*;

/// A fault in pods whose fate in each container is that container's name.
struct Scripted;

#[async_trait]
impl Fault for Scripted {
    fn declaration(&self) -> Declaration {
        Declaration::default()
    }

    async fn resolve(&self, _: &Site) -> Result<Plan, Error> {
        Ok(Plan::new(Box::new(()), String::new()))
    }

    async fn inject(&self, _: Box<dyn Any + Send>, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let effect = match cx.site.scope.container.as_deref().unwrap() {
            "hit" => Effect::measured(true, 1.0, 1.0, "processes", "saw it gone".to_owned()),
            "broken" => Effect { blocked: true, ..Effect::none("the agent fell silent") },
            "unreached" => Effect::none("new pods could not be looked for"),
            "empty" => return Err(Error::no_match("found no match").because(Cause::NoSuchProcess)),
            _ => return Err(failed!("no room")),
        };
        Ok(Box::new(Part(effect)))
    }
}

struct Part(Effect);

#[async_trait]
impl Active for Part {
    async fn refresh(&mut self) {
        self.0.touched = Some(1);
    }

    fn effect(&self) -> Effect {
        self.0.clone()
    }
}

#[async_trait]
impl Ledger for Scripted {
    async fn record(&self, _: Holder, _: Undo, _: Option<Duration>) -> Result<Injecting, Error> {
        Err(failed!("it takes no lease"))
    }

    async fn release(&self, _: Holder) -> Vec<Leftover> {
        Vec::new()
    }
}

async fn start(names: [&str; 2], allows_no_effect: bool) -> Result<Box<dyn Active>, Error> {
    let scope = Node::from_json(&json!({ "pods": { "namespace": "shop", "pod": "web" } }));
    let scope = decode(&scope, &mut Diagnostics::default()).unwrap();
    let site = Site { scope, allows_no_effect, ..Site::default() };
    let fault = in_each(Arc::new(Scripted), names.map(str::to_owned).to_vec());
    let plan = fault.resolve(&site).await?;
    let leases = Leases::new(Arc::new(Scripted), Holder::Fault(0), None);
    fault.inject(plan.target, &Context { site, seed: 0, leases, redactor: Default::default() }).await
}

#[tokio::test]
async fn trouble_in_one_part_keeps_the_whole_from_landing() {
    for (other, expected) in
        [("hit", (true, false)), ("broken", (false, true)), ("unreached", (false, false))]
    {
        let mut active = start(["hit", other], false).await.unwrap();
        active.refresh().await;
        let effect = active.effect();
        assert_eq!(((effect.landed, effect.blocked), effect.touched), (expected, Some(2)), "{other}");
    }
}

#[tokio::test]
async fn a_container_without_the_process_neither_cancels_nor_hides_the_others() {
    for names in [["empty", "hit"], ["hit", "empty"]] {
        let mut active = start(names, true).await.unwrap();
        active.complete(&|| ()).await.unwrap();
        let effect = active.effect();
        assert!(effect.landed);
        assert_eq!(
            effect.detail,
            "took effect in 1 of 2 containers; in `hit`: saw it gone; not in `empty`: found no match"
        );
    }
    assert_eq!(start(["empty", "empty"], true).await.err().unwrap().kind, ErrorKind::NoMatch);
}

#[tokio::test]
async fn a_failure_says_where_the_fault_had_already_acted() {
    for (other, allows_no_effect) in [("empty", false), ("full", true)] {
        let mut active = start(["hit", other], allows_no_effect).await.unwrap();
        let error = active.complete(&|| ()).await.unwrap_err();
        assert!(error.message.starts_with("after it had started in `hit`: in container"), "{error}");
        let effect = active.effect();
        assert!(!effect.landed && effect.blocked && effect.detail.contains("saw it gone"), "{effect:?}");
    }
}
