//! `squall status`: shows the state of faults, runs and prepared proxies. It changes nothing.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use squall_core::exit::Exit;
use squall_core::units::format_duration;
use squall_core::words::printable;
use squall_os::wait_until;
use squall_runner::store::{RunStatus, Store};
use squall_runner::{Failure, Invocation};

use crate::output::{self, CommandResult, Output};

/// How many ended records a table shows when no limit is given.
const RECENT: usize = 20;
/// A watchdog that is at work gets this long before its run is called stuck.
const WATCHDOG_WAIT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// One record, in full
    #[arg(conflicts_with_all = ["status", "kind", "run_type", "limit"])]
    id: Option<String>,
    /// Only those that stand so
    #[arg(long, value_delimiter = ',', value_parser = ["starting", "active", "undone", "failed", "stuck"], ignore_case = true)]
    status: Vec<String>,
    /// Only this kind, or area of kinds, as in cpu.hog or http
    #[arg(long)]
    kind: Option<String>,
    /// Only what this command began
    #[arg(long = "type", value_name = "TYPE", value_parser = ["create", "run", "prepare", "search"])]
    run_type: Option<String>,
    /// Only the newest N [default: all; in a table, the open ones and the last 20 others]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Args {
    fn selects(&self, record: &RunStatus) -> bool {
        let is_kind = |kind: &String| record.kind == *kind || record.kind.split('.').next() == Some(kind);
        (self.status.is_empty()
            || self.status.iter().any(|status| status.eq_ignore_ascii_case(&word(record.status))))
            && self.kind.as_ref().is_none_or(is_kind)
            && self.run_type.as_ref().is_none_or(|run_type| *run_type == word(record.run_type))
    }
}

pub(crate) async fn execute(args: &Args, invocation: &Invocation, output: Output) -> CommandResult {
    let store = Store::open(invocation)?;
    let mut statuses = Vec::new();
    let look = || {
        let runs = args.id.as_ref().map_or_else(
            || Ok(store.with(|journal| journal.runs())?),
            |id| store.find(id).map(|run| vec![run]),
        )?;
        statuses = runs.into_iter().map(|run| store.status(run)).collect::<CommandResult<_>>()?;
        Ok::<_, Failure>(!statuses.iter().any(|record| record.awaits_watchdog))
    };
    wait_until(WATCHDOG_WAIT, look).await?;
    if store.control.is_halted() {
        output::warning("Squall is halted, and refuses new faults until `squall resume`");
    }
    statuses.retain(|record| args.selects(record));
    statuses.truncate(args.limit.unwrap_or(usize::MAX));
    store.refresh_effects(&mut statuses).await?;
    show(&statuses, args.id.is_some(), args.limit, output);
    Ok(Exit::Success)
}

pub(crate) fn show(statuses: &[RunStatus], is_one: bool, limit: Option<usize>, output: Output) {
    match statuses.first().filter(|_| is_one) {
        Some(only) => output.data(&in_full(only), only),
        None => output.data(&listing(statuses, limit.unwrap_or(RECENT)), &statuses),
    }
}

/// The name of an enum variant, as it is serialised to JSON.
fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|word| word.as_str().map(str::to_owned)).unwrap_or_default()
}

pub(crate) fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// How far a moment is from now, in its largest unit.
pub(crate) fn distance(time: Timestamp) -> String {
    match (Timestamp::now().as_millisecond().abs_diff(time.as_millisecond()) + 500) / 1_000 {
        seconds @ ..600 => format_duration(Duration::from_secs(seconds)),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Shortens a note to fit the table. `status ID` shows the whole text.
fn shorten(note: &str) -> String {
    const LONGEST: usize = 44;
    match note.char_indices().nth(LONGEST) {
        Some((cut, _)) => format!("{}…", note[..cut].trim_end()),
        None => note.to_owned(),
    }
}

fn listing(statuses: &[RunStatus], most_ended: usize) -> String {
    let (open, ended): (Vec<_>, Vec<_>) = statuses.iter().partition(|record| record.is_open());
    let rows = open.iter().chain(ended.iter().take(most_ended)).map(|record| {
        let note = match (&record.error, record.deadline, record.verdict) {
            (Some(error), ..) => shorten(error.lines().next().unwrap_or_default()),
            (_, Some(deadline), _) if record.is_open() => format!("ends in {}", distance(deadline)),
            (.., Some(verdict)) => verdict.name().to_owned(),
            _ if record.is_open() => "no deadline".to_owned(),
            _ => String::new(),
        };
        let what = if record.name == record.kind {
            record.name.clone()
        } else {
            format!("{} {}", word(record.run_type), shorten(&record.name))
        };
        vec![record.id.clone(), word(record.status), what, distance(record.created_at), note]
    });
    let rows: Vec<_> = rows.collect();
    match statuses.len() - rows.len() {
        _ if rows.is_empty() => "no record matches".to_owned(),
        0 => squall_report::table(&["ID", "STATUS", "WHAT", "AGE", "NOTE"], &rows),
        more => {
            squall_report::table(&["ID", "STATUS", "WHAT", "AGE", "NOTE"], &rows)
                + &format!("and {more} older; see --limit")
        }
    }
}

fn in_full(record: &RunStatus) -> String {
    let caveat =
        if record.effect_is_stale { " (an earlier measurement: no new one came in time)" } else { "" };
    let fields = [
        ("id", Some(record.id.clone())),
        ("status", Some(word(record.status))),
        ("error", record.error.clone()),
        ("type", Some(word(record.run_type))),
        ("name", Some(record.name.clone()).filter(|name| *name != record.kind)),
        ("kind", Some(record.kind.clone())),
        ("params", Some(record.params.to_string())),
        ("effect", record.effect.as_ref().map(|effect| effect.detail.clone() + caveat)),
        ("verdict", record.verdict.map(|verdict| verdict.name().to_owned())),
        ("created", Some(time(record.created_at))),
        ("deadline", record.deadline.map(time)),
        ("ended", record.ended_at.map(time)),
        ("runner", record.pid.map(|pid| format!("process {pid}"))),
    ];
    let by_hand = record.left_behind.iter().map(|left| ("by hand", Some(left.by_hand.clone())));
    let lasting =
        record.effect.iter().flat_map(|effect| &effect.lasting).map(|what| ("lasting", Some(what.clone())));
    let lines = fields.into_iter().chain(lasting).chain(by_hand).filter_map(|(label, value)| {
        Some(format!(
            "{label:<10}{}\n",
            value?.lines().map(printable).collect::<Vec<_>>().join("\n          ")
        ))
    });
    lines.collect()
}
