//! Adds commands to the start of a shell function, and counts how often they run.

mod code;
pub(crate) mod patch;
mod quoting;
mod source;

use async_trait::async_trait;
use squall_core::fault::{Active, Context, Effect, Plan, Site};
use squall_core::words::{count, quote};
use squall_core::{Error, failed};

pub(crate) use self::code::Addition;
use self::patch::{Patch, Script, Tally};
use super::container::Container;
use super::file::find::FileTarget;
use super::file::location::Location;
use super::file::steps;
use super::file::undo::{Change, Restore};
use crate::io_error::{blocking, cannot};
use crate::script::Function;

impl Function {
    pub(crate) async fn plan(&self, site: &Site) -> Result<Plan<FileTarget>, Error> {
        let found = FileTarget::at(&self.path, site).await?;
        found.existing()?;
        found.refuse_symlink()?;
        self.locate(&found.location).await?;
        Ok(found.plan(&format!("add code to the function {} of", quote(&self.name))))
    }

    /// Reads the script, and finds the offset at which the function's body begins.
    async fn locate(&self, location: &Location) -> Result<(Script, usize), Error> {
        let (location, name) = (location.clone(), self.name.clone());
        blocking(move || {
            let script = Script::to_patch(&location).map_err(cannot(format!("read {location}")))?;
            match source::bodies_of(&name, &script.text)[..] {
                [body] => Ok((script, body)),
                [] => Err(Error::no_match(format!("{location} defines no function {}", quote(&name)))
                    .with_help("name one that begins a line, as in `start() {`, and is not in quotes or a here-document")),
                _ => Err(failed!("{location} defines {} more than once", quote(&name))
                    .with_help("name a function that has only one definition")),
            }
        })
        .await
    }

    /// Makes each call of the function run `addition` first. `verb` says what it does to a call, as in `delayed`.
    pub(crate) async fn prepend(
        &self,
        FileTarget { location, .. }: FileTarget,
        addition: Addition,
        verb: &'static str,
        cx: &Context,
    ) -> Result<Box<dyn Active>, Error> {
        let (script, body) = self.locate(&location).await?;
        let patch = Patch::new(&location, &addition).map_err(cannot("choose a hidden name"))?;
        let restore = Restore { location: location.clone(), change: Change::Patched(patch.clone()) };
        let added = patch.clone();
        let act =
            move |location: &Location| added.put_in(location, &script, body, addition.message.as_deref());
        steps::apply(&cx.leases, restore, vec![location.claim()], "change", act).await?;
        let function = self.name.clone();
        let mut patched = Patched { location, patch, function, verb, tally: Tally::default(), loss: None };
        match patched.observe().await {
            Some(loss) => Err(failed!("the change could not be read back: {loss}")),
            None => Ok(Box::new(patched)),
        }
    }
}

struct Patched {
    location: Location,
    patch: Patch,
    function: String,
    verb: &'static str,
    tally: Tally,
    loss: Option<String>,
}

#[async_trait]
impl Active for Patched {
    async fn observe(&mut self) -> Option<String> {
        if self.loss.is_none() {
            let (location, patch) = (self.location.clone(), self.patch.clone());
            let seen = blocking(move || {
                let tally = patch.tally(&location).map_err(cannot(format!("look at {location}")))?;
                tally.ok_or_else(|| failed!("{location} was changed by someone else"))
            });
            let problem = seen.await.map(|tally| self.tally = tally).err().map(|error| error.to_string());
            self.loss = self.location.container.as_ref().and_then(Container::loss).or(problem);
        }
        self.loss.clone()
    }

    async fn stop(&mut self) {
        self.observe().await;
    }

    fn effect(&self) -> Effect {
        let Tally { calls, failures } = self.tally;
        let touched = calls.saturating_sub(failures);
        let function = format!("{} in {}", quote(&self.function), self.location);
        let mut detail = match calls {
            0 => format!("no shell that read the changed script has called {function}"),
            _ => format!("{} {} of {function}", self.verb, count(touched, "call")),
        };
        if failures > 0 {
            detail += &format!("; the added command failed in {}", count(failures, "call"));
        }
        // It asks for no number of calls, only for all that there are.
        Effect {
            touched: Some(touched),
            ..Effect::measured(touched > 0, 0.0, touched as f64, "calls", detail)
        }
        .unless_lost(self.loss.as_deref())
    }
}
