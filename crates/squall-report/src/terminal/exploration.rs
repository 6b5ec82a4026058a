//! What `explore` found.

use squall_core::search::{Exploration, Finding};
use squall_core::words::printable;

use super::{BAD, FAINT, NOTABLE, STRONG, output_text, paint, table};
use crate::wording::{caveat, open_questions, sets};

pub fn exploration_text(result: &Exploration) -> String {
    let (accepted, new): (Vec<&Finding>, Vec<&Finding>) =
        result.findings.iter().partition(|each| each.accepted);
    let mut text: String = new.into_iter().map(finding_text).collect();
    for finding in &accepted {
        let line = format!("accepted: {}: {}", finding.id, finding.evidence);
        text += &(paint(FAINT, &printable(&line)) + "\n");
    }
    for id in &result.no_longer_found {
        let line = format!("accepted, but no longer found: {id}; remove it from `accepted`");
        text += &(paint(NOTABLE, &printable(&line)) + "\n");
    }
    if !(accepted.is_empty() && result.no_longer_found.is_empty()) {
        text.push('\n');
    }
    if !result.dependencies.is_empty() {
        let rows = result
            .dependencies
            .iter()
            .map(|each| [&each.proxy, each.grade.name(), &each.meaning()].map(str::to_owned).into());
        text += &(table(&["PROXY", "GRADE", ""], &rows.collect::<Vec<_>>()) + "\n");
    }
    let covered = result.covered.iter().map(|what| format!("covered: {what}"));
    let omitted = result.not_covered.iter().map(|what| format!("not covered: {what}"));
    text.extend(covered.chain(omitted).chain(open_questions(result)).map(|line| printable(&line) + "\n"));
    text + &paint(STRONG, &result.summary) + "\n"
}

fn finding_text(finding: &Finding) -> String {
    let heading = format!("{}: {}", finding.class.title(), finding.faults.join(" + "));
    let mut text = format!("{}{}\n", paint(BAD, &printable(&heading)), caveat(finding));
    let diagnosis =
        finding.diagnosis.as_ref().map(|diagnosis| format!(" It {diagnosis}.")).unwrap_or_default();
    text += &format!("  {}{diagnosis}\n", printable(&finding.evidence));
    if !finding.alike.is_empty() {
        text += &format!("  The same happens under {}.\n", printable(&sets(&finding.alike)));
    }
    text += &output_text(&finding.output);
    text + &format!("  Remedy: {}\n  {}\n\n", finding.remedy, printable(&finding.command))
}
