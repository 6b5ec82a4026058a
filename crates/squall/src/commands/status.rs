//! `squall status`: how faults, runs and prepared proxies stand. It changes nothing.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use squall_core::exit::Exit;
use squall_core::units::format_duration;
use squall_core::words::printable;
use squall_os::wait_until;

use crate::failure::{CommandResult, Failure};
use crate::output::{self, Output};
use crate::state::{Standing, Store};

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
    fn selects(&self, standing: &Standing) -> bool {
        let is_kind = |kind: &String| standing.kind == *kind || standing.kind.split('.').next() == Some(kind);
        (self.status.is_empty()
            || self.status.iter().any(|status| status.eq_ignore_ascii_case(&word(standing.status))))
            && self.kind.as_ref().is_none_or(is_kind)
            && self.run_type.as_ref().is_none_or(|run_type| *run_type == word(standing.run_type))
    }
}

pub(crate) async fn execute(args: &Args, output: Output) -> CommandResult {
    let store = Store::open()?;
    let mut standings = Vec::new();
    let look = || {
        let runs = args.id.as_ref().map_or_else(
            || Ok(store.with(|journal| journal.runs())?),
            |id| store.find(id).map(|run| vec![run]),
        )?;
        standings = runs.into_iter().map(|run| store.standing(run)).collect::<CommandResult<_>>()?;
        Ok::<_, Failure>(!standings.iter().any(|standing| standing.awaits_watchdog))
    };
    wait_until(WATCHDOG_WAIT, look).await?;
    if store.control.is_halted() {
        output::warning("Squall is halted, and refuses new faults until `squall resume`");
    }
    standings.retain(|standing| args.selects(standing));
    standings.truncate(args.limit.unwrap_or(usize::MAX));
    show(&standings, args.id.is_some(), args.limit, output);
    Ok(Exit::Success)
}

pub(crate) fn show(standings: &[Standing], is_one: bool, limit: Option<usize>, output: Output) {
    match standings.first().filter(|_| is_one) {
        Some(only) => output.data(&in_full(only), only),
        None => output.data(&listing(standings, limit.unwrap_or(RECENT)), &standings),
    }
}

/// An enum as the word by which JSON knows it.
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

/// `status ID` has the whole text.
fn shorten(note: &str) -> String {
    const LONGEST: usize = 44;
    match note.char_indices().nth(LONGEST) {
        Some((cut, _)) => format!("{}…", note[..cut].trim_end()),
        None => note.to_owned(),
    }
}

fn listing(standings: &[Standing], most_ended: usize) -> String {
    let (open, ended): (Vec<_>, Vec<_>) = standings.iter().partition(|standing| standing.is_open());
    let rows = open.iter().chain(ended.iter().take(most_ended)).map(|standing| {
        let note = match (&standing.error, standing.deadline, standing.verdict) {
            (Some(error), ..) => shorten(error.lines().next().unwrap_or_default()),
            (_, Some(deadline), _) if standing.is_open() => format!("ends in {}", distance(deadline)),
            (.., Some(verdict)) => verdict.name().to_owned(),
            _ if standing.is_open() => "no deadline".to_owned(),
            _ => String::new(),
        };
        let what = if standing.name == standing.kind {
            standing.name.clone()
        } else {
            format!("{} {}", word(standing.run_type), shorten(&standing.name))
        };
        vec![standing.id.clone(), word(standing.status), what, distance(standing.created_at), note]
    });
    let rows: Vec<_> = rows.collect();
    match standings.len() - rows.len() {
        _ if rows.is_empty() => "no record matches".to_owned(),
        0 => squall_report::table(&["ID", "STATUS", "WHAT", "AGE", "NOTE"], &rows),
        more => {
            squall_report::table(&["ID", "STATUS", "WHAT", "AGE", "NOTE"], &rows)
                + &format!("and {more} older; see --limit")
        }
    }
}

fn in_full(standing: &Standing) -> String {
    let fields = [
        ("id", Some(standing.id.clone())),
        ("status", Some(word(standing.status))),
        ("error", standing.error.clone()),
        ("type", Some(word(standing.run_type))),
        ("name", Some(standing.name.clone()).filter(|name| *name != standing.kind)),
        ("kind", Some(standing.kind.clone())),
        ("params", Some(standing.params.to_string())),
        ("effect", standing.effect.as_ref().map(|effect| effect.detail.clone())),
        ("verdict", standing.verdict.map(|verdict| verdict.name().to_owned())),
        ("created", Some(time(standing.created_at))),
        ("deadline", standing.deadline.map(time)),
        ("ended", standing.ended_at.map(time)),
        ("runner", standing.pid.map(|pid| format!("process {pid}"))),
    ];
    let by_hand = standing.left_behind.iter().map(|left| ("by hand", Some(left.by_hand.clone())));
    let lasting =
        standing.effect.iter().flat_map(|effect| &effect.lasting).map(|what| ("lasting", Some(what.clone())));
    let lines = fields.into_iter().chain(lasting).chain(by_hand).filter_map(|(label, value)| {
        Some(format!(
            "{label:<10}{}\n",
            value?.lines().map(printable).collect::<Vec<_>>().join("\n          ")
        ))
    });
    lines.collect()
}
