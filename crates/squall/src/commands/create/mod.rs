//! `squall create`: a run with one fault and no probes, which goes on in the background.

mod flags;

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_core::diagnostic::Source;
use squall_core::event::{Event, EventKind, RunEnd, Sink};
use squall_core::exit::Exit;
use squall_core::fault::{ProxyUse, Resources, Reversal};
use squall_core::policy::Grants;
use squall_core::scenario::Protocol;
use squall_core::units::{Dur, format_duration};
use squall_core::words::quote;
use squall_journal::{Journal, RunType, Status};
use squall_k8s::Logins;
use squall_os::Callers;
use squall_proxy::RuleError;

pub(crate) use self::flags::flags_for;
use self::flags::{EntryFlags, TypedFault};
use super::{dry_run, prepare, status};
use crate::detached;
use crate::failure::{CommandResult, Failure};
use crate::flags::{Caller, GrantFlags, is_untrusted};
use crate::home::Home;
use crate::load::{Loaded, Shown, check_policy, reader};
use crate::output::{self, Output};
use crate::runner::{self, Runner};
use crate::state::{Session, Store};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    fault: TypedFault,
    /// Undo it after this long, or `none`
    #[arg(long, global = true, value_name = "DURATION", default_value = "10m", value_parser = parse_timeout)]
    timeout: Timeout,
    #[command(flatten)]
    entry: EntryFlags,
    /// Use this id in place of a random one
    #[arg(long, global = true, value_name = "ID", value_parser = parse_id)]
    uid: Option<String>,
    /// The run's name: how the fault was spelt, if that was another tool's way
    #[arg(long, global = true, hide = true)]
    spelt: Option<String>,
    /// Return once it is on record, without waiting until it is active
    #[arg(long = "async", global = true)]
    is_async: bool,
    /// Resolve the target and print the plan, but change nothing
    #[arg(long, global = true)]
    dry_run: bool,
    #[command(flatten)]
    grants: GrantFlags,
}

#[derive(Clone, Copy)]
struct Timeout(Option<Duration>);

fn parse_timeout(text: &str) -> Result<Timeout, String> {
    match text.parse::<Dur>() {
        _ if text.eq_ignore_ascii_case("none") => Ok(Timeout(None)),
        Ok(Dur(Duration::ZERO)) => Err("it would last no time; write `none` for no limit".to_owned()),
        Ok(Dur(timeout)) => Ok(Timeout(Some(timeout))),
        Err(invalid) => Err(format!("{}; {}", invalid.message, invalid.help)),
    }
}

fn parse_id(text: &str) -> Result<String, &'static str> {
    let is_plain =
        text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) && !text.starts_with('-');
    if is_plain && (1..=64).contains(&text.len()) {
        Ok(text.to_owned())
    } else {
        Err("use 1 to 64 letters, digits, `.`, `_` and `-`")
    }
}

/// All that the background process needs to know.
#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    id: String,
    name: Option<String>,
    fault: TypedFault,
    entry: EntryFlags,
    timeout: Option<Duration>,
    is_async: bool,
    grants: Grants,
    folder: PathBuf,
    callers: Callers,
    caller: Caller,
    /// So that a person who has just logged in to a cluster is not asked again.
    logins: Logins,
}

impl Job {
    fn load(&self) -> CommandResult<Loaded> {
        let registry = crate::kinds::registry();
        let reader = reader(&registry, &[]);
        let kind = registry.find(&self.fault.kind)?;
        let source = Rc::new(Source::default());
        let mut scenario = reader
            .read_fault(&kind.about, self.entry.entry(self.fault.params(kind)), self.timeout)
            .map_err(|diagnostics| {
                let mut shown = Shown::default();
                diagnostics.iter().for_each(|diagnostic| shown.show(diagnostic, &source));
                shown.failure(Exit::Refused, "nothing was created")
            })?;
        scenario.experiment.name = self.name.clone().unwrap_or(scenario.experiment.name);
        scenario.has_no_verdict = true;
        let mut resources = Resources::default();
        resources.insert(Arc::new(self.callers.clone()));
        Ok(Loaded { scenario, source, bases: Vec::new(), folder: self.folder.clone(), resources })
    }
}

fn named_proxy(loaded: &Loaded) -> Option<String> {
    match loaded.scenario.experiment.faults.first()?.fault.declaration().proxy? {
        ProxyUse::Named(name) => Some(name),
        ProxyUse::Inline { .. } => None,
    }
}

fn no_such_proxy(name: &str) -> Failure {
    Failure::error(format!("there is no prepared proxy {}", quote(name)))
        .help("start one with `squall prepare proxy`, or give --listen and --upstream")
}

/// Gives the fault the prepared proxy that it names, if it names one.
fn connect(loaded: &mut Loaded, store: &Store) -> CommandResult<()> {
    if let Some(name) = named_proxy(loaded) {
        let proxy = prepare::named(store, &name)?.ok_or_else(|| no_such_proxy(&name))?;
        let needs_calls = loaded.scenario.experiment.faults[0].fault.declaration().protocol != Some(Protocol::Tcp);
        if needs_calls && proxy.params["protocol"] == "tcp" {
            return Err(Failure::error(format!("the proxy {}: {}", quote(&name), RuleError::NotHttp))
                .help("choose its protocol with `squall prepare proxy --protocol`"));
        }
        loaded.resources.insert(Arc::new(squall_proxy::ControlSocket(store.control.socket(proxy.key))));
    }
    Ok(())
}

pub(crate) async fn execute(args: Args, output: Output) -> CommandResult {
    if args.timeout.0.is_none() && is_untrusted() {
        return Err(Failure::refused("under --untrusted a fault needs a deadline")
            .help("give --timeout a duration, such as 30s"));
    }
    let unknown = |what: &str, error: std::io::Error| {
        Failure::error(format!("cannot tell {what}: {}", squall_os::error_text(&error)))
    };
    let mut job = Job {
        id: args.uid.map_or_else(runner::new_id, Ok)?,
        name: args.spelt,
        fault: args.fault,
        entry: args.entry,
        timeout: args.timeout.0,
        is_async: args.is_async,
        grants: Grants { typed: true, ..args.grants.grants() },
        folder: std::env::current_dir().map_err(|error| unknown("the working folder", error))?,
        callers: Callers::of_this_process().map_err(|error| unknown("who called", error))?,
        caller: Caller::current(),
        logins: Logins::current(),
    };
    let mut loaded = job.load()?;
    crate::places::check(std::slice::from_ref(&loaded), &job.grants)?;
    if args.dry_run {
        if let Some(name) = named_proxy(&loaded) {
            // A dry run makes no journal.
            let store = Journal::exists(&Home::locate()?).then(Store::open).transpose()?;
            connect(&mut loaded, store.as_deref().ok_or_else(|| no_such_proxy(&name))?)?;
        }
        return dry_run::execute(&[loaded], &job.grants, output).await;
    }
    check_policy(std::slice::from_ref(&loaded), &job.grants)?;
    let store = Store::open()?;
    runner::tidy(&store).await?;
    connect(&mut loaded, &store)?;
    runner::admit(&store, &loaded, &job.grants).await?;
    let id = job.id.clone();
    job.logins = Logins::current();
    let lasting = detached::start(&detached::Job::Create(Box::new(job)), &store.home).await?;

    let standing = store.standing_of(&id)?;
    output.data(&id, &standing);
    let fault = &loaded.scenario.outline.faults[0];
    let end = match (standing.deadline, fault.duration) {
        (Some(deadline), Some(timeout)) => {
            format!("It will be undone in {}, at {}", format_duration(timeout), status::time(deadline))
        }
        (None, Some(timeout)) => {
            format!("It will be undone {} after it becomes active", format_duration(timeout))
        }
        (_, None) => "It has no timeout".to_owned(),
    };
    let state = if standing.status == Status::Starting { "starting" } else { "active" };
    output::notice(&squall_core::words::printable(&match (fault.reversal, &standing.effect) {
        (Reversal::Irreversible, Some(effect)) => {
            format!("{}: {}. This cannot be undone.", fault.kind, effect.detail)
        }
        (Reversal::Irreversible, None) => {
            format!("{} is {state}: {}. This cannot be undone.", fault.kind, fault.summary)
        }
        _ => format!("{} is {state}: {}.", fault.kind, fault.summary),
    }));
    for lasting in lasting {
        output::warning(&format!("this cannot be undone: {lasting}"));
    }
    if fault.reversal != Reversal::Irreversible {
        output::notice(&format!("{end}. To undo it now: squall destroy {id}"));
    }
    Ok(Exit::Success)
}

/// In the background process: keeps the fault until its time is up or it is destroyed.
///
/// Gives what the fault has done that cannot be undone.
pub(crate) async fn hold(job: Job) -> CommandResult<Vec<String>> {
    job.caller.clone().adopt()?;
    let store = Store::open()?;
    let mut loaded = job.load()?;
    connect(&mut loaded, &store)?;
    job.logins.adopt();
    let runner = Runner::new(store, job.grants)?;
    let session = runner.begin(job.id, RunType::Create, &loaded.scenario)?;
    if job.is_async {
        detached::confirm(Vec::new());
    }
    let acts_once = loaded.scenario.outline.faults[0].reversal == Reversal::Irreversible;
    let mut keeper = Keeper {
        session: session.clone(),
        timeout: job.timeout,
        acts_once,
        is_awaited: !job.is_async,
        has_started: false,
        lasting: Vec::new(),
    };
    let result = runner.perform(&session, &loaded, None, &mut keeper).await?;
    let mut message = match &result.outcome {
        RunEnd::Failed { reason, .. } | RunEnd::Refused { reason } => reason.clone(),
        _ if keeper.has_started && result.left_behind.is_empty() => return Ok(keeper.lasting),
        RunEnd::Interrupted { reason } => format!("the fault was interrupted ({reason})"),
        RunEnd::Completed => "the fault was ended".to_owned(),
    };
    for left in &result.left_behind {
        message += &format!("\n{}", output::describe_leftover(&session.id, left));
    }
    Err(Failure::new(
        if result.exit() == Exit::Success || result.exit() == Exit::Inconclusive {
            Exit::Interrupted
        } else {
            result.exit()
        },
        message,
    ))
}

/// Follows the run: answers the command once the fault is active, and ends the run when there is no fault left to keep.
struct Keeper {
    session: Arc<Session>,
    timeout: Option<Duration>,
    acts_once: bool,
    is_awaited: bool,
    has_started: bool,
    lasting: Vec<String>,
}

impl Sink for Keeper {
    fn event(&mut self, event: &Event) {
        self.has_started |= matches!(event.kind, EventKind::FaultStarted { .. });
        match &event.kind {
            EventKind::FaultStarted { .. } if self.acts_once => self.session.stop(RunEnd::Completed),
            EventKind::FaultStarted { .. } => {
                let session = self.session.clone();
                let timeout = self.timeout;
                let is_awaited = self.is_awaited;
                let lasting = self.lasting.clone();
                tokio::spawn(async move {
                    match session.mark_active(timeout) {
                        Err(failure) => session.stop(RunEnd::failed(failure.message)),
                        // Nobody would know its id.
                        Ok(()) if is_awaited && !detached::confirm(lasting) => {
                            session.stop(RunEnd::Interrupted {
                                reason: "`create` was ended before it could print the id".to_owned(),
                            });
                        }
                        Ok(()) => {}
                    }
                });
            }
            EventKind::FaultMeasured { effect, .. } => self.lasting.clone_from(&effect.lasting),
            EventKind::FaultLost { reason, .. } => {
                self.session.stop(RunEnd::failed(reason))
            }
            _ => {}
        }
    }
}
