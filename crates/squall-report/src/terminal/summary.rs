//! The verdict block after a run, and the list after several.

use anstyle::Style;
use console::measure_text_width;
use squall_core::fault::{Evidence, Leftover};
use squall_core::result::{FaultResult, PhaseResult, RunResult, ServiceResult, Verdict};
use squall_core::words::{count, printable};
use squall_core::writes::LedgerResult;

use super::table::{Cell, align};
use super::{BAD, FAINT, GOOD, NOTABLE, PLAIN, STRONG, output_text, paint};
use crate::failures::FailureReasons;
use crate::ledger;
use crate::wording::{
    CLOSING_PROBE, FIGURE_NAMES, LOAD_FIGURE_NAMES, Tone, callers, closing_outcome, condition, figures,
    remark, seconds, shorten,
};

const PROSE_WIDTH: usize = 80;
const NAME_WIDTH: usize = 30;
const PROBE_WIDTH: usize = 16;
const MAX_REASONS: usize = 3;
const INDENT: &str = "  ";
/// The indent of a note, which lines it up with the text after a mark.
const NOTE: &str = "     ";

/// The verdict and its grounds, with ANSI styles. Warnings are left to the caller.
pub fn summary(result: &RunResult) -> String {
    let (style, word) = verdict_word(Some(result.verdict));
    let name = paint(STRONG, &printable(&result.name));
    let blocks = [
        format!("{}  {name}\n{}", paint(style, &word), wrap("", "", &result.reason)),
        checks(result),
        result.ledgers.iter().map(writes).collect(),
        result.fault_log.iter().map(fault).chain(result.services.iter().map(service)).collect(),
        phases("phase", FIGURE_NAMES, &result.phases),
        result.load.iter().map(|load| phases("load", LOAD_FIGURE_NAMES, &load.phases)).collect(),
        failures(result),
        if result.verdict == Verdict::Held { String::new() } else { output_text(&result.output) },
        result.left_behind.iter().map(leftover).collect(),
    ];
    blocks.into_iter().filter(|block| !block.is_empty()).collect::<Vec<_>>().join("\n")
}

/// A line for each scenario and a total, with ANSI styles. `None` is a scenario that gave no verdict.
pub fn overview(rows: &[(String, Option<Verdict>)]) -> String {
    let lines = rows.iter().map(|(name, verdict)| {
        let (style, word) = verdict_word(*verdict);
        vec![Cell::new(style, &word), Cell::new(PLAIN, name)]
    });
    let kinds = [Some(Verdict::Held), Some(Verdict::Violated), Some(Verdict::Inconclusive), None];
    let tallies = kinds.into_iter().filter_map(|kind| {
        match (rows.iter().filter(|(_, verdict)| *verdict == kind).count(), kind) {
            (0, _) => None,
            (number, Some(verdict)) => Some(format!("{number} {}", verdict.name())),
            (number, None) => Some(count(number as u64, "error")),
        }
    });
    let mut total = count(rows.len() as u64, "scenario");
    if !rows.is_empty() {
        total = format!("{total}: {}", tallies.collect::<Vec<_>>().join(", "));
    }
    format!("{}{}\n", align("", &lines.collect::<Vec<_>>()), paint(STRONG, &total))
}

/// How one thing that `doctor` checked stands.
#[derive(Clone, Copy)]
pub enum Health {
    Good,
    Lacking,
    Bad,
}

/// What was checked, and under it what was found, with ANSI styles.
pub fn health_entry(health: Health, subject: &str, finding: &str) -> String {
    let (style, word) = match health {
        Health::Good => (GOOD, "ok  "),
        Health::Lacking => (NOTABLE, "warn"),
        Health::Bad => (BAD, "fail"),
    };
    const UNDER: &str = "      ";
    wrap(&format!("{}  ", paint(style, word)), UNDER, subject) + &paint(FAINT, &wrap(UNDER, UNDER, finding))
}

fn verdict_word(verdict: Option<Verdict>) -> (Style, String) {
    let style = match verdict {
        Some(Verdict::Held) => GOOD,
        Some(Verdict::Inconclusive) => NOTABLE,
        Some(Verdict::Violated) | None => BAD,
    };
    (style, verdict.map_or("error", Verdict::name).to_uppercase())
}

fn style_of(tone: Tone) -> Style {
    match tone {
        Tone::Good => GOOD,
        Tone::Bad => BAD,
        Tone::Doubtful => NOTABLE,
        Tone::Excused => FAINT,
    }
}

/// A row for each hypothesis and each closing probe.
fn checks(result: &RunResult) -> String {
    let hypotheses = &result.hypotheses;
    if hypotheses.is_empty() && result.closing_probes().next().is_none() {
        return String::new();
    }
    let several_probes = hypotheses.iter().any(|hypothesis| hypothesis.findings.len() > 1);
    let header = ["", "hypothesis", "limit", "observed", if several_probes { "probe" } else { "" }];
    let mut rows = vec![Vec::from(header.map(|name| Cell::new(FAINT, name)))];
    for hypothesis in hypotheses {
        let worst = &hypothesis.worst;
        let tone = Tone::of_finding(worst);
        let limit = match worst.baseline.and(worst.threshold) {
            Some(threshold) => format!("{} ({})", condition(hypothesis), hypothesis.metric.format(threshold)),
            None => condition(hypothesis),
        };
        let probe = worst.probe.as_deref().filter(|_| several_probes).unwrap_or_default();
        rows.push(vec![
            Cell::new(style_of(tone), tone.mark()),
            Cell::new(PLAIN, &shorten(&hypothesis.name, NAME_WIDTH)),
            Cell::new(PLAIN, &limit),
            Cell::new(if worst.passed { PLAIN } else { style_of(tone) }, &worst.observed),
            Cell::new(PLAIN, &shorten(probe, PROBE_WIDTH)),
        ]);
    }
    for probe in result.closing_probes() {
        let tone = Tone::of_closing_probe(probe);
        rows.push(vec![
            Cell::new(style_of(tone), tone.mark()),
            Cell::new(PLAIN, &shorten(&probe.name, NAME_WIDTH)),
            Cell::new(PLAIN, CLOSING_PROBE),
            Cell::new(if tone == Tone::Good { PLAIN } else { BAD }, closing_outcome(probe)),
        ]);
    }
    let table = align(INDENT, &rows);
    let remarks = hypotheses.iter().map(|each| remark(each, &each.worst));
    let remarks = remarks.chain(result.closing_probes().map(|probe| probe.end_error.clone()));
    let lines = table.split_inclusive('\n').zip([None].into_iter().chain(remarks));
    lines
        .map(|(line, note)| line.to_owned() + &note.map(|note| wrap(NOTE, NOTE, &note)).unwrap_or_default())
        .collect()
}

fn writes(writes: &LedgerResult) -> String {
    let tone = ledger::tone(writes);
    let lead = format!("{INDENT}{}  ", paint(style_of(tone), tone.mark()));
    let stories: String = ledger::stories(writes).iter().map(|story| wrap(NOTE, NOTE, story)).collect();
    wrap(&lead, NOTE, &format!("ledger of {}: {}", writes.name, ledger::counts(writes))) + &stories
}

fn fault(fault: &FaultResult) -> String {
    let tone = Tone::of_fault(fault);
    let state = match tone {
        Tone::Good if fault.effect.evidence == Evidence::Confirmed => "was confirmed, not measured",
        Tone::Good => "landed",
        Tone::Excused => "did not land, as allowed",
        _ if fault.effect.is_partial() => "landed only in part",
        Tone::Bad | Tone::Doubtful => "did not land",
    };
    let lead = format!("{INDENT}{}  ", paint(style_of(tone), tone.mark()));
    let said =
        wrap(&lead, NOTE, &format!("fault {} ({}) {state}: {}", fault.name, fault.kind, fault.effect.detail));
    let cross = format!("{INDENT}{}  ", paint(style_of(Tone::Bad), Tone::Bad.mark()));
    let unrecovered = fault.effect.unrecovered.as_ref().map(|shortfall| wrap(&cross, NOTE, shortfall));
    said + &unrecovered.unwrap_or_default()
        + &callers(fault).map(|callers| wrap(NOTE, NOTE, &format!("callers: {callers}"))).unwrap_or_default()
}

fn service(service: &ServiceResult) -> String {
    let tone = Tone::of_service(service);
    let lead = format!("{INDENT}{}  ", paint(style_of(tone), tone.mark()));
    wrap(&lead, NOTE, &format!("service {} {}", service.name, service.describe()))
}

fn phases(title: &str, names: [&str; 7], phases: &[PhaseResult]) -> String {
    if phases.iter().all(|phase| phase.figures.samples == 0) {
        return String::new();
    }
    let mut header = vec![Cell::new(FAINT, title), Cell::figure(FAINT, "length")];
    header.extend(names.map(|name| Cell::figure(FAINT, name)));
    let mut rows = vec![header];
    for phase in phases {
        let length = seconds(phase.to_s - phase.from_s);
        let mut row = vec![Cell::new(PLAIN, phase.name.label()), Cell::figure(PLAIN, &length)];
        row.extend(figures(&phase.figures).map(|figure| Cell::figure(PLAIN, &figure)));
        rows.push(row);
    }
    align(INDENT, &rows)
}

/// The commonest reasons for which samples failed, or nothing for a run that held.
fn failures(result: &RunResult) -> String {
    if result.verdict == Verdict::Held {
        return String::new();
    }
    let lines = FailureReasons::of(result).listed.into_iter().take(MAX_REASONS).map(|reason| {
        let samples = count(reason.samples, "sample");
        wrap(INDENT, NOTE, &format!("{samples} of {} failed: {}", reason.probe, reason.text))
    });
    lines.collect()
}

fn leftover(left: &Leftover) -> String {
    let lead = format!("{}  ", paint(BAD, "LEFT BEHIND"));
    // The remedy is not wrapped, so that it can be copied as it is.
    format!(
        "{}{}{INDENT}to undo it by hand: {}\n",
        wrap(&lead, INDENT, &left.change),
        wrap(INDENT, INDENT, &left.error),
        paint(STRONG, &printable(&left.by_hand))
    )
}

/// Breaks text at spaces. `lead` begins the first line and `indent` the others.
fn wrap(lead: &str, indent: &str, text: &str) -> String {
    let mut wrapped = lead.to_owned();
    let mut column = measure_text_width(lead);
    for (place, word) in printable(text).split(' ').enumerate() {
        let width = measure_text_width(word);
        if place > 0 && column + 1 + width > PROSE_WIDTH {
            wrapped.push('\n');
            wrapped.push_str(indent);
            column = indent.len();
        } else if place > 0 {
            wrapped.push(' ');
            column += 1;
        }
        wrapped.push_str(word);
        column += width;
    }
    wrapped + "\n"
}
