//! A plugin's kind with its parameters: how it is started, confirmed and watched.

use std::any::Any;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use squall_core::Error;
use squall_core::diagnostic::Diagnostics;
use squall_core::document::{Node, decode};
use squall_core::fault::{Active, Context, Declaration, Effect, Evidence, Fault, Plan, Site, Undo};
use squall_core::secrets::{MASK, Redactor, Text, is_secret_key, mask_text};
use squall_core::words::{printable, shell_word};
use squall_os::{Mark, Running, describe_exit, error_text};
use tokio::time::{Instant, sleep, timeout};

use super::action::{Action, RunMode};
use super::executor::{Destroy, END_GRACE, Executor, with_output};
use super::files::check_executor;
use super::response::Response;
use crate::commands;
use crate::io_error::io_failure;

/// How long a resident executor that says nothing must live before it is believed.
const SILENT_TRIAL: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(10);

struct PluginFault {
    action: &'static Action,
    /// The flags that the executor gets.
    values: Vec<(&'static str, Text)>,
}

pub(super) fn read(
    action: &'static Action,
    params: &Node,
    found: &mut Diagnostics,
) -> Option<Arc<dyn Fault>> {
    if !params.is_null() && params.entries().is_empty() {
        // Reports anything but a map.
        decode::<std::collections::BTreeMap<String, Text>>(params, found)?;
    }
    let mut values = Vec::new();
    let mut is_sound = true;
    for flag in &action.flags {
        let value = match params.get(&flag.name) {
            Some(node) if flag.no_args => {
                decode::<bool>(node, found).map(|is_on| is_on.to_string().as_str().into())
            }
            Some(node) => decode::<Text>(node, found),
            None if flag.must_be_given() => None,
            None => Some(flag.default_value().unwrap_or_default().into()),
        };
        let Some(value) = value else {
            is_sound = false;
            continue;
        };
        // The protocol leaves these out.
        let is_blank = matches!(value.expose(), "" | "false");
        if value.expose().contains('\0') || (is_blank && flag.required && !flag.no_args) {
            let message = format!("`{}` is empty, `false` or holds a NUL character", flag.name);
            found.error(
                params.origin_of(&flag.name),
                message,
                "give it a value that the executor can be passed",
            );
            is_sound = false;
        } else if !is_blank {
            values.push((flag.name.as_str(), value));
        }
    }
    is_sound.then(|| Arc::new(PluginFault { action, values }) as Arc<dyn Fault>)
}

impl PluginFault {
    /// The command as it may be shown, and pasted into a shell.
    fn shown(&self, verb: &str) -> String {
        let flags = self.values.iter().map(|(name, value)| {
            let value =
                if is_secret_key(name) { MASK.to_owned() } else { quoted(&mask_text(value.written())) };
            format!(" --{name}={value}")
        });
        let program = quoted(&self.action.program.to_string_lossy());
        let kind = self.action.about.name;
        format!("{program} {verb} {}{}", kind.replace('.', " "), flags.collect::<String>())
    }

    fn executor(&self, uid: &str, site: &Site) -> Executor {
        let words = self.action.about.name.split('.').map(str::to_owned).chain([format!("--uid={uid}")]);
        let flags = self.values.iter().map(|(name, value)| format!("--{name}={}", value.expose()));
        let secrets = self.values.iter().filter(|(name, value)| is_secret_key(name) || value.is_expanded());
        Executor {
            program: self.action.program.clone(),
            args: words.chain(flags).collect(),
            folder: site.folder.clone(),
            env: commands::environment(),
            limit: self.action.limit,
            secrets: secrets.map(|(_, value)| value.expose().to_owned()).collect(),
        }
    }
}

fn quoted(word: &str) -> String {
    shell_word(&printable(word))
}

#[async_trait]
impl Fault for PluginFault {
    fn declaration(&self) -> Declaration {
        Declaration {
            summary: format!("run the plugin's `{}`", self.action.about.name.replace('.', " ")),
            intensity: 100.0,
            commands: vec![self.shown("create").as_str().into()],
            ..Declaration::default()
        }
    }

    async fn resolve(&self, site: &Site) -> Result<Plan, Error> {
        let program = check_executor(&self.action.program)?;
        let target: Box<dyn Any + Send> = Box::new(());
        Ok(Plan::new(
            target,
            format!("whatever {} touches, from {}", program.display(), site.folder.display()),
        ))
    }

    async fn inject(&self, _: Box<dyn Any + Send>, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let new_mark = || Mark::new().map_err(io_failure);
        let kind = self.action.about.name;
        let mark = new_mark()?;
        // Not from the seed: two runs with one seed must not undo each other's faults.
        let uid = format!("{:016x}", RandomState::new().hash_one(mark.value()));
        let executor = self.executor(&uid, &cx.site);
        let held = executor.hold("create", new_mark()?)?;
        let undo = Destroy { executor, create: held.group.clone(), mark };
        let by_hand = format!("in {}, run: {} --uid={uid}", cx.site.folder.display(), self.shown("destroy"));
        let injecting = cx
            .leases
            .take(Undo::new(&undo, format!("the plugin fault `{kind}` is in place"), by_hand))
            .await?;

        let executor = &undo.executor;
        let redactor = undo.executor.redactor(cx.redactor.clone());
        let mut running = held.release().await.map_err(|error| executor.cannot_run(&error))?;
        let answer = match self.action.mode {
            RunMode::OneShot => executor.answer(&mut running, &redactor).await.map(Some),
            RunMode::Resident { must_confirm } => {
                first_answer(executor, &mut running, must_confirm, &redactor).await
            }
        };
        let response = answer.map_err(|problem| executor.error_of("create", problem))?;
        if let Some(refusal) = response.as_ref().filter(|response| !response.success) {
            // It says that it made no fault, so `destroy` could only take away what was there before.
            if undo.create.end(END_GRACE).await.is_ok() {
                injecting.withdraw();
            }
            return Err(executor.error_of("create", refusal.failure(&redactor)));
        }
        injecting.finish();
        let word =
            if response.is_some() { "its executor reported success" } else { "its executor kept running" };
        let effect = response.and_then(|response| response.effect(&redactor)).unwrap_or_else(|| Effect {
            evidence: Evidence::Confirmed,
            ..Effect::measured(true, 1.0, 1.0, "commands", word.to_owned())
        });
        let resident = (self.action.mode != RunMode::OneShot).then_some(running);
        Ok(Box::new(InPlace { resident, effect, loss: None, redactor }))
    }
}

/// A resident executor's newest response. Its exit is an error, unless it has said why.
async fn look(running: &mut Running, redactor: &Redactor) -> Result<Option<Response>, Error> {
    let exit = timeout(Duration::ZERO, running.wait()).await.ok();
    let problem = match (Response::last_in(&running.stdout().await).transpose(), exit) {
        (Ok(Some(response)), _) if !response.success => return Ok(Some(response)),
        (Ok(response), None) => return Ok(response),
        (Err(malformed), _) => malformed.message,
        (Ok(_), Some(exit)) => {
            let how = exit.map_or_else(|error| format!("was lost: {}", error_text(&error)), describe_exit);
            format!("{how}, but must run for as long as its fault")
        }
    };
    Err(with_output(&problem, running, redactor).await)
}

/// Waits for a resident executor's first response. `None` if it need not confirm its fault, and has stayed alive.
async fn first_answer(
    executor: &Executor,
    running: &mut Running,
    must_confirm: bool,
    redactor: &Redactor,
) -> Result<Option<Response>, Error> {
    let deadline = Instant::now() + if must_confirm { executor.limit } else { SILENT_TRIAL };
    while Instant::now() < deadline {
        sleep(LOOK_EVERY).await;
        if let Some(response) = look(running, redactor).await? {
            return Ok(Some(response));
        }
    }
    if must_confirm { Err(with_output(&executor.too_slow(), running, redactor).await) } else { Ok(None) }
}

struct InPlace {
    resident: Option<Running>,
    effect: Effect,
    loss: Option<String>,
    redactor: Redactor,
}

#[async_trait]
impl Active for InPlace {
    async fn observe(&mut self) -> Option<String> {
        let running = self.resident.as_mut().filter(|_| self.loss.is_none())?;
        let problem = match look(running, &self.redactor).await {
            Ok(Some(response)) if !response.success => response.failure(&self.redactor),
            Ok(response) => {
                if let Some(effect) = response.and_then(|response| response.effect(&self.redactor)) {
                    self.effect = effect;
                }
                return None;
            }
            Err(problem) => problem.message,
        };
        self.loss = Some(format!("its executor {problem}"));
        self.loss.clone()
    }

    async fn stop(&mut self) {
        self.observe().await;
    }

    fn effect(&self) -> Effect {
        self.effect.clone().unless_lost(self.loss.as_deref().and_then(|loss| loss.lines().next()))
    }
}
