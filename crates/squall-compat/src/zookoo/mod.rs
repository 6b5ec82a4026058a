//! chaos_zookoo's documents. Each becomes a scenario of one fault, whose values keep their places in the file.

mod fault;
mod keys;
mod load;
mod schedule;
mod testing;

use std::time::Duration;

use squall_core::diagnostic::{Diagnostics, Severity};
use squall_core::document::{Node, Value};
use squall_core::outline::Rules;
use squall_core::scenario::Dialect;
use squall_core::units::format_duration;
use squall_core::words::{nearest, quote, suggest};

use self::keys::Map;
use crate::fields::Fields;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Killing,
    GorillaKill,
    Rollout,
    NodeDrain,
}

const KINDS: [(&str, Kind); 4] = [
    ("Killing", Kind::Killing),
    ("GorillaKill", Kind::GorillaKill),
    ("Rollout", Kind::Rollout),
    ("NodeDrain", Kind::NodeDrain),
];

impl Kind {
    fn of(document: &Node) -> Option<Self> {
        KINDS.iter().find(|(name, _)| document.get_str("kind") == Some(name)).map(|(_, kind)| *kind)
    }

    /// The keys that this kind takes under `scenario`.
    fn keys(self) -> Vec<&'static str> {
        let own: &[&str] = match self {
            Self::Killing => &["matchers", "minAvailable", "strategy"],
            Self::GorillaKill => &["when", "matchers"],
            Self::Rollout => &["matchers"],
            Self::NodeDrain => &["when", "specs", "guard"],
        };
        [own, &["interval", "cron", "wait", "dryRun"]].concat()
    }
}

/// Whether the document is meant for chaos_zookoo, even if its `kind` is wrong.
pub(crate) fn claims(document: &Node) -> bool {
    let is_near = |kind| nearest(kind, KINDS.map(|(name, _)| name)).is_some();
    document.entry("faults").is_none()
        && (document.entry("scenario").is_some() || document.get_str("kind").is_some_and(is_near))
}

/// The document's dialect, or `None` after reporting what is wrong with its top-level keys.
pub(crate) fn dialect(document: &Node, found: &mut Diagnostics) -> Option<Dialect> {
    // A trial, because the reader would word the same problems again, in keys that the file does not have.
    let mut trial = Diagnostics::default();
    if rewrite(document, &mut trial).is_none() || trial.has_errors() {
        trial.into_sorted().into_iter().for_each(|diagnostic| found.push(diagnostic));
        return None;
    }
    Some(Dialect {
        rules: Rules { needs_no_measurement: true, ..Rules::default() },
        // The file's unknown keys are dropped. One of ours that was not understood must not be.
        unknown_keys: Severity::Error,
        expands_env: false,
        translate: |document, found| *document = rewrite(document, found).unwrap_or_default(),
        ..Dialect::default()
    })
}

fn rewrite(document: &Node, found: &mut Diagnostics) -> Option<Node> {
    let Some(kind) = Kind::of(document) else {
        let given = document.get_str("kind");
        let message =
            given.map_or("`kind` is missing".to_owned(), |kind| format!("unknown `kind` {}", quote(kind)));
        let help = suggest(given.unwrap_or_default(), KINDS.map(|(name, _)| name));
        found.error(document.origin_of("kind"), message, help);
        return None;
    };
    let known = ["kind", "name", "metadata", "scenario", "load", "testing"];
    let top = Map::new(document, "the document", &known, found)?;
    let metadata = top.needed_map("metadata", &["name", "namespace"], found);
    let scenario = top.needed_map("scenario", &kind.keys(), found);
    let metadata = metadata?;
    let scenario = scenario?;
    let name = metadata.get("name").or(top.get("name")).or_else(|| metadata.needed("name", found));
    let namespace = metadata.needed("namespace", found);
    let (schedule, interval) = schedule::translate(kind, scenario, found);
    let (load, burst) = load::translate(top, interval, found).unzip();
    let (probes, wait) = testing::translate(top, interval, found).unzip();
    let fault = fault::translate(kind, top, scenario, namespace?, found)?;

    if let Some(interval) =
        interval.filter(|interval| wait.is_some_and(|wait| wait + fault::WINDOW >= *interval))
    {
        let message = format!(
            "a run lasts until its checks are made, so runs cannot start every {}",
            format_duration(interval)
        );
        found.warn(
            scenario.origin_of("interval"),
            message,
            "lengthen `interval`, or shorten each `wait` under `testing`",
        );
    }
    let recover = wait.max(burst.map(|burst| burst.saturating_sub(fault::WINDOW))).unwrap_or_default();
    let at = &document.origin;
    let labels = Fields::at(at).copy("kind", top.get("kind")).copy("namespace", namespace);
    let translated = Fields::at(at)
        .put("metadata", Fields::at(&metadata.node.origin).copy("name", name).put("labels", labels))
        .copy("dryRun", schedule::dry_run(scenario, found).as_ref())
        .put("schedule", schedule)
        .duration("baseline", Duration::ZERO)
        .duration("recover", recover)
        .put("faults", Node { origin: at.clone(), value: Value::List(vec![fault]) })
        .copy("load", load.as_ref())
        .copy("probes", probes.as_ref());
    Some(translated.into())
}
