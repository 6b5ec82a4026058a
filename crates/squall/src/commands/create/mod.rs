//! `squall create`: a run with one fault and no probes, which goes on in the background.

mod flags;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_core::diagnostic::Source;
use squall_core::exit::Exit;
use squall_core::fault::{Handle, Resources, Reversal, Scope};
use squall_core::policy::Grants;
use squall_core::units::{Dur, format_duration};
use squall_core::{Cause, Error, failed};
use squall_journal::{Journal, Status};
use squall_k8s::Logins;
use squall_os::{Callers, ProcessId};
use squall_runner::files::{Loaded, Problems};
use squall_runner::home::Home;
use squall_runner::store::Store;
use squall_runner::{Admission, Failure, Handover, Invocation, Runner, Trust, by_hand, detached};

pub(crate) use self::flags::flags_for;
use self::flags::{EntryFlags, TypedFault};
use super::{dry_run, status};
use crate::flags::GrantFlags;
use crate::output::{self, CommandResult, Output};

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
    /// Succeed even if the fault finds nothing to act on, such as no process; it has then not landed
    #[arg(long, global = true)]
    allow_no_effect: bool,
    /// Resolve the target and print the plan, but change nothing
    #[arg(long, global = true)]
    dry_run: bool,
    #[command(flatten)]
    grants: GrantFlags,
}

#[derive(Clone, Copy)]
struct Timeout(Option<Duration>);

fn parse_timeout(text: &str) -> Result<Timeout, Error> {
    match text.parse::<Dur>() {
        _ if text.eq_ignore_ascii_case("none") => Ok(Timeout(None)),
        Ok(Dur(Duration::ZERO)) => Err(failed!("it would last no time; write `none` for no limit")),
        Ok(Dur(timeout)) => Ok(Timeout(Some(timeout))),
        Err(invalid) => Err(failed!("{}; {}", invalid.message, invalid.help)),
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

/// A fault as it was asked for. The command and the background process each read it into a scenario.
#[derive(Serialize, Deserialize)]
struct Request {
    name: Option<String>,
    fault: TypedFault,
    entry: EntryFlags,
    timeout: Option<Duration>,
    allows_no_effect: bool,
    folder: PathBuf,
    callers: Callers,
}

/// All that the background process needs to know.
#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    id: String,
    request: Request,
    handover: Handover,
    is_async: bool,
    trust: Trust,
    ends_with: Option<ProcessId>,
    /// The logins to clusters, so that a person who has just logged in is not asked again.
    logins: Logins,
}

impl Request {
    fn load(&self, invocation: &Invocation) -> CommandResult<Loaded> {
        let kind = invocation.registry.find(&self.fault.kind)?;
        let source = Arc::new(Source::default());
        let entry = self.entry.entry(self.fault.params(kind));
        let mut scenario =
            invocation.reader(&[]).read_fault(&kind.about, entry, self.timeout).map_err(|diagnostics| {
                let mut problems = Problems::new(invocation);
                problems.report(diagnostics, &source);
                problems.failure(Exit::Refused, "nothing was created")
            })?;
        scenario.experiment.name = self.name.clone().unwrap_or(scenario.experiment.name);
        scenario.experiment.faults[0].outline.allow_no_effect = self.allows_no_effect;
        let resources =
            Resources { callers: Handle::new(Arc::new(self.callers.clone())), ..Resources::default() };
        Ok(Loaded { scenario, source, bases: Vec::new(), folder: self.folder.clone(), resources })
    }
}

pub(crate) async fn execute(
    args: Args,
    ends_with: Option<ProcessId>,
    invocation: &Invocation,
    output: Output,
) -> CommandResult {
    if args.timeout.0.is_none() && invocation.trust.is_untrusted() {
        return Err(Failure::refused("under --untrusted a fault needs a deadline")
            .help("give --timeout a duration, such as 30s"));
    }
    let unknown = |what: &str, error: std::io::Error| {
        Failure::error(format!("cannot tell {what}: {}", squall_os::error_text(&error)))
    };
    let id = args.uid.map_or_else(squall_runner::new_id, Ok)?;
    let grants = Grants { typed: true, ..args.grants.grants() };
    let mut request = Request {
        name: args.spelt,
        fault: args.fault,
        entry: args.entry,
        timeout: args.timeout.0,
        allows_no_effect: false,
        folder: std::env::current_dir().map_err(|error| unknown("the working folder", error))?,
        callers: Callers::of_this_process().map_err(|error| unknown("who called", error))?,
    };
    let mut loaded = request.load(invocation)?;
    if args.allow_no_effect {
        require_place(&loaded, &grants).await?;
        request.allows_no_effect = true;
        loaded.scenario.experiment.faults[0].outline.allow_no_effect = true;
    }
    if args.dry_run {
        squall_runner::check_unused_flags(std::slice::from_ref(&loaded), &grants)?;
        // A dry run makes no journal.
        let has_journal = by_hand::named_proxy(&loaded).is_some() && Journal::exists(&Home::locate()?);
        by_hand::connect(&mut loaded, has_journal.then(|| Store::open(invocation)).transpose()?.as_deref())?;
        return dry_run::execute(&[loaded], &grants, output).await;
    }
    let admission = Admission::open(invocation, grants, std::slice::from_ref(&loaded)).await?;
    let store = &admission.store;
    by_hand::connect(&mut loaded, Some(store))?;
    let handover = admission.hand_over(admission.admit(&loaded).await?);
    let job = Job {
        id: id.clone(),
        request,
        handover,
        is_async: args.is_async,
        trust: invocation.trust,
        ends_with,
        logins: Logins::current(),
    };
    let lasting = detached::start("create", &job, &store.home).await?;

    let record = store.status_of(&id)?;
    output.data(&id, &record);
    let fault = &loaded.scenario.experiment.faults[0].outline;
    if let Some(effect) = record.effect.as_ref().filter(|effect| !effect.landed && !record.is_open()) {
        output::warning(&format!("{} has not landed: {}", fault.kind, effect.detail));
        return Ok(Exit::Success);
    }
    let (will, how) =
        if fault.reversal == Reversal::Repeated { ("end", "end") } else { ("be undone", "undo") };
    let end = match (record.deadline, fault.duration) {
        (Some(deadline), Some(timeout)) => {
            format!("It will {will} in {}, at {}", format_duration(timeout), status::time(deadline))
        }
        (None, Some(timeout)) => {
            format!("It will {will} {} after it becomes active", format_duration(timeout))
        }
        (_, None) => "It has no timeout".to_owned(),
    };
    let state = if record.status == Status::Starting { "starting" } else { "active" };
    output::notice(&squall_core::words::printable(&match (fault.reversal, &record.effect) {
        (Reversal::Irreversible, Some(effect)) => {
            format!("{}: {}. This cannot be undone.", fault.kind, effect.detail)
        }
        (Reversal::Irreversible, None) | (Reversal::Repeated, _) => {
            format!("{} is {state}: {}. This cannot be undone.", fault.kind, fault.summary)
        }
        _ => format!("{} is {state}: {}.", fault.kind, fault.summary),
    }));
    for lasting in lasting {
        output::warning(&format!("this cannot be undone: {lasting}"));
    }
    if fault.reversal != Reversal::Irreversible {
        output::notice(&format!("{end}. To {how} it now: squall destroy {id}"));
    }
    Ok(Exit::Success)
}

/// Fails if the container or the pods of the fault's `in` are missing, which `--allow-no-effect` does not excuse.
async fn require_place(loaded: &Loaded, grants: &Grants) -> CommandResult<()> {
    if loaded.scenario.experiment.faults[0].scope == Scope::default() {
        return Ok(());
    }
    match squall_runner::plan(loaded, grants).await {
        Err(error) if matches!(error.cause, Some(Cause::NoSuchContainer | Cause::NoSuchPod)) => {
            Err(error.into())
        }
        _ => Ok(()),
    }
}

/// In the background process: keeps the fault until its time is up or it is destroyed.
///
/// Returns what the fault has done that cannot be undone.
pub(crate) async fn hold(invocation: &Invocation, job: Job) -> CommandResult<Vec<String>> {
    let invocation = &invocation.trusting(job.trust);
    job.ends_with.map(squall_runner::signals::end_with).transpose()?;
    let store = Store::open(invocation)?;
    let mut loaded = job.request.load(invocation)?;
    by_hand::connect(&mut loaded, Some(&store))?;
    job.logins.adopt();
    let (admission, admitted) = job.handover.take_up(store, &loaded);
    by_hand::hold(&Runner::new(admission)?, job.id, admitted, job.is_async).await
}
