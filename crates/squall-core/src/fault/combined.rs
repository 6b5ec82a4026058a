//! Several kinds acting as one fault, for formats in which one entry does several things.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Active, Context, Declaration, Effect, Fault, Plan, Site, own_target};
use crate::Error;

type Targets = Vec<Box<dyn Any + Send>>;

pub(crate) struct Combined {
    /// In the order in which they start.
    pub(crate) parts: Vec<Arc<dyn Fault>>,
    /// The index of the part that gives the fault its kind, its intensity and its effect.
    pub(crate) main: usize,
}

#[async_trait]
impl Fault for Combined {
    fn declaration(&self) -> Declaration {
        let parts: Vec<_> = self.parts.iter().map(|part| part.declaration()).collect();
        Declaration {
            summary: parts.iter().map(|part| part.summary.as_str()).collect::<Vec<_>>().join(", then "),
            needs: parts.iter().flat_map(|part| part.needs.clone()).collect(),
            commands: parts.iter().flat_map(|part| part.commands.clone()).collect(),
            ..parts[self.main].clone()
        }
    }

    async fn resolve(&self, site: &Site) -> Result<Plan, Error> {
        let mut resolved = Targets::new();
        let mut targets = Vec::new();
        let mut needs = Vec::new();
        let mut claims = Vec::new();
        for part in &self.parts {
            let plan = part.resolve(site).await?;
            resolved.push(plan.target);
            targets.extend(plan.targets);
            needs.extend(plan.needs);
            claims.extend(plan.claims);
        }
        targets.dedup();
        Ok(Plan { target: Box::new(resolved), targets, needs, claims })
    }

    async fn inject(&self, target: Box<dyn Any + Send>, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let mut parts = Vec::new();
        for (stream, (part, target)) in self.parts.iter().zip(own_target::<Targets>(target)?).enumerate() {
            let cx = Context { seed: Context::derive_seed(cx.seed, stream), ..cx.clone() };
            parts.push(part.inject(target, &cx).await?);
        }
        parts.swap(0, self.main);
        Ok(Box::new(ActiveParts(parts)))
    }
}

/// The running parts of a combined fault, with the main part first.
struct ActiveParts(Vec<Box<dyn Active>>);

#[async_trait]
impl Active for ActiveParts {
    async fn observe(&mut self) -> Option<String> {
        let mut lost = None;
        for part in &mut self.0 {
            lost = lost.or(part.observe().await);
        }
        lost
    }

    async fn refresh(&mut self) {
        for part in &mut self.0 {
            part.refresh().await;
        }
    }

    async fn stop(&mut self) {
        for part in &mut self.0 {
            part.stop().await;
        }
    }

    fn effect(&self) -> Effect {
        let effects: Vec<_> = self.0.iter().map(|part| part.effect()).collect();
        let mut details: Vec<_> = effects.iter().map(|effect| effect.detail.as_str()).collect();
        details.dedup();
        // The others count only if the main part was asked to do nothing.
        let stand_in = effects.iter().find(|effect| effect.landed).filter(|_| effects[0].requested == 0.0);
        let deciding = stand_in.unwrap_or(&effects[0]);
        let whole = Effect::mean_of(&effects);
        Effect {
            landed: deciding.landed && !whole.blocked,
            blocked: whole.blocked,
            side_effect: whole.side_effect,
            detail: details.join("; "),
            ..deciding.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Part(Effect);

    impl Active for Part {
        fn effect(&self) -> Effect {
            self.0.clone()
        }
    }

    #[test]
    fn a_blocked_part_keeps_the_whole_from_landing() {
        let main = Part(Effect::measured(true, 1.0, 1.0, "ms", "delayed".to_owned()));
        let other = Part(Effect { blocked: true, ..Effect::none("the agent fell silent") });
        let effect = ActiveParts(vec![Box::new(main), Box::new(other)]).effect();
        assert_eq!((effect.landed, effect.blocked), (false, true));
    }
}
