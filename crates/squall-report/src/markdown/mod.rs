//! Short summaries for a pull request.

mod search;

use squall_core::output::Excerpt;
use squall_core::result::{RunResult, Verdict};
use squall_core::words::{count, number, printable};

pub use self::search::{exploration_markdown, search_markdown};
use crate::compare::{Comparison, Row};
use crate::junit::JunitRun;
use crate::ledger;
use crate::repeats::Repeats;
use crate::wording::{CLOSING_PROBE, Tone, closing_outcome, condition, share, shorten};

const LONGEST_TEXT: usize = 300;
/// The length at which a page is cut, because GitHub takes comments of up to 65,536 characters.
const LONGEST_PAGE: usize = 60_000;

/// Summarizes runs in Markdown. Of several runs, only those that did not hold are shown in detail.
pub fn markdown(runs: &[JunitRun], repeats: &[Repeats]) -> String {
    if let ([only], []) = (runs, repeats) {
        return bounded(section("##", only));
    }
    let has_held =
        |run: &&JunitRun| matches!(run, JunitRun::Judged(result) if result.verdict == Verdict::Held);
    let held = runs.iter().filter(has_held).count();
    let mut page = format!("## Squall: {held} of {} held\n\n", count(runs.len() as u64, "run"));
    if repeats.is_empty() {
        let rows = runs.iter().map(|run| [text(name(run)), verdict(run).to_owned()]);
        page += &table(["Scenario", "Verdict"], rows);
    } else {
        let rows = repeats.iter().map(|each| {
            [text(&each.name), each.tally(), if each.flaky { "⚠️ **flaky**" } else { "steady" }.to_owned()]
        });
        page += &table(["Scenario", "Runs", "Verdict"], rows);
    }
    page.extend(runs.iter().filter(|run| !has_held(run)).map(|run| section("###", run)));
    bounded(page)
}

pub fn comparison_markdown(comparison: &Comparison) -> String {
    let mark = match comparison.tone() {
        Tone::Good => "✅",
        Tone::Bad => "❌",
        Tone::Doubtful | Tone::Excused => "⚠️",
    };
    let mut page = format!("## {mark} {}\n\n", comparison.conclusion());
    page.extend(comparison.warnings.iter().map(|warning| format!("> ⚠️ {}\n\n", prose(warning))));
    let rows = |regressed: bool| {
        let rows = comparison.rows.iter().filter(|row| row.regressed == regressed).map(cells);
        table(["Phase", "Of", "Metric", "Baseline", "Candidate", "Result"], rows)
    };
    page += &rows(true);
    if comparison.regressions() < comparison.rows.len() {
        page += &format!("<details><summary>Checks that passed</summary>\n\n{}</details>\n", rows(false));
    }
    bounded(page)
}

fn cells(row: &Row) -> [String; 6] {
    let figure = |value: f64| match row.metric {
        _ if row.phase == "run" => String::new(),
        metric if metric.ends_with("_rate") => text(&share(value)),
        _ => number(value),
    };
    let of = row.probe.as_deref().map_or_else(|| if row.load { "the load" } else { "" }.to_owned(), text);
    let note = row.note.as_ref().map(|note| format!(" ({})", prose(note))).unwrap_or_default();
    let result = format!("{}{note}", if row.regressed { "**REGRESSED**" } else { "ok" });
    [row.phase.to_owned(), of, row.metric.to_owned(), figure(row.baseline), figure(row.candidate), result]
}

fn name<'a>(run: &JunitRun<'a>) -> &'a str {
    match *run {
        JunitRun::Judged(result) => &result.name,
        JunitRun::Errored { name, .. } => name,
    }
}

fn verdict(run: &JunitRun) -> &'static str {
    match run {
        JunitRun::Judged(result) => match result.verdict {
            Verdict::Held => "✅ held",
            Verdict::Violated => "❌ violated",
            Verdict::Inconclusive => "⚠️ inconclusive",
        },
        JunitRun::Errored { .. } => "❌ error",
    }
}

fn section(level: &str, run: &JunitRun) -> String {
    let body = match run {
        JunitRun::Judged(result) => grounds(result),
        JunitRun::Errored { message, .. } => {
            format!("Error: {}\n\n", prose(message.lines().next().unwrap_or_default()))
        }
    };
    format!("{level} {}: {}\n\n{body}", verdict(run), text(name(run)))
}

fn grounds(result: &RunResult) -> String {
    let hypotheses = result.hypotheses.iter().map(|hypothesis| {
        let worst = &hypothesis.worst;
        let mark = match (worst.passed, worst.inconclusive) {
            (true, _) => "✅",
            (false, true) => "⚠️",
            (false, false) => "❌",
        };
        let interval = worst.interval.map(|open| format!(" ({})", open.describe(hypothesis.metric)));
        let window =
            worst.window.as_ref().filter(|_| !worst.passed).map(|window| format!(" during {window}"));
        let observed =
            format!("{}{}{}", worst.observed, interval.unwrap_or_default(), window.unwrap_or_default());
        let probe = worst.probe.as_deref().unwrap_or_default();
        [text(mark), text(&hypothesis.name), text(&condition(hypothesis)), prose(&observed), text(probe)]
    });
    let closing_probes = result.closing_probes().map(|probe| {
        let mark = if probe.end_error.is_some() { "❌" } else { "✅" };
        let why = probe.end_error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        let observed = prose(&format!("{}{why}", closing_outcome(probe)));
        [text(mark), text(&probe.name), text(CLOSING_PROBE), observed, text(&probe.name)]
    });
    let faults = result.fault_log.iter().map(|fault| {
        let landed = if fault.effect.landed { "yes" } else { "**no**" };
        let calls = fault.amplification.map(|times| format!("; {}x calls per request", number(times)));
        let effect = prose(&fault.effect.detail) + &calls.unwrap_or_default();
        [text(&fault.name), text(&fault.kind), landed.to_owned(), effect]
    });
    let mut body = format!("{}\n\n", prose(&result.reason));
    for left in &result.left_behind {
        body += &format!("**Left behind:** {}. To undo it: {}\n\n", prose(&left.change), text(&left.by_hand));
    }
    for lasting in result.fault_log.iter().flat_map(|fault| &fault.effect.lasting) {
        body += &format!("**Cannot be undone:** {}.\n\n", prose(lasting));
    }
    body += &table(["", "Hypothesis", "Limit", "Observed", "Probe"], hypotheses.chain(closing_probes));
    for paragraph in result.ledgers.iter().flat_map(ledger::account) {
        // Each sentence is escaped on its own, since a whole story may be longer than one text may be.
        body.extend(paragraph.split_inclusive(". ").map(prose));
        body += "\n\n";
    }
    body += &table(["Fault", "Kind", "Landed", "Effect"], faults);
    for service in &result.services {
        body += &format!("Service <code>{}</code> {}.\n\n", text(&service.name), text(&service.describe()));
    }
    if let Some(load) = &result.load {
        body += &format!("Load: {}, of which {} failed.\n\n", count(load.requests, "request"), load.failed);
    }
    body.extend(result.output.iter().map(excerpt));
    body + &format!("Run {}, seed {}.\n\n", text(&result.run_id), result.seed)
}

/// An excerpt as a code block. It is indented and not fenced, so that no line and no cut of the page can end it early.
fn excerpt(excerpt: &Excerpt) -> String {
    let lines: String = excerpt.lines.iter().map(|line| format!("    {}\n", printable(line))).collect();
    format!("The {}:\n\n{lines}\n", prose(&excerpt.title()))
}

/// A Markdown table, or nothing if there are no rows.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let body: String = rows.map(|row| format!("| {} |\n", row.join(" | "))).collect();
    if body.is_empty() {
        body
    } else {
        format!("| {} |\n|{}\n{body}\n", header.join(" | "), "---|".repeat(N))
    }
}

fn bounded(mut page: String) -> String {
    if page.len() > LONGEST_PAGE {
        page.truncate(page[..page.floor_char_boundary(LONGEST_PAGE)].rfind('\n').unwrap_or(0));
        page += "\n\nThe rest is left out; see the full reports.";
    }
    format!("{}\n", page.trim_end())
}

/// Escapes a sentence, and shows the names that stand in backticks as code.
fn prose(sentence: &str) -> String {
    let sentence = shorten(sentence, LONGEST_TEXT);
    let mut rest = sentence.as_str();
    let mut shown = String::new();
    while let Some((before, quoted)) = rest.split_once('`')
        && let Some((code, after)) = quoted.split_once('`')
    {
        shown += &format!("{}<code>{}</code>", text(before), text(code));
        rest = after;
    }
    shown + &text(rest)
}

/// Escapes a user's text so that it stays on one line, and makes no markup, link, table cell or mention.
fn text(raw: &str) -> String {
    let mut shown = String::new();
    for c in shorten(raw, LONGEST_TEXT).chars() {
        match c {
            // GitHub finds mentions and issue numbers after it has unescaped, so a word joiner follows.
            '@' | '#' => shown += &format!("\\{c}&#8288;"),
            '<' | '>' | '&' | '|' | '\\' => shown += &format!("&#{};", u32::from(c)),
            '`' | '*' | '_' | '[' | ']' | '~' | '$' => shown.extend(['\\', c]),
            '/' if shown.ends_with(':') => shown += "&#8288;/",
            '.' if shown.ends_with("www") => shown += "&#8288;.",
            _ => shown.push(c),
        }
    }
    shown
}
