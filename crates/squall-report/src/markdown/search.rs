//! Summaries of `find` and `explore` for a pull request.

use squall_core::result::Verdict;
use squall_core::search::{Exploration, Finding, Search};
use squall_core::words::printable;

use super::{bounded, excerpt, prose, table, text};
use crate::wording::{caveat, open_questions, sets};

fn heading(verdict: Verdict, name: &str, summary: &str) -> String {
    let mark = match verdict {
        Verdict::Held => "✅",
        Verdict::Violated => "❌",
        Verdict::Inconclusive => "⚠️",
    };
    format!("## {mark} {}: {}\n\n", text(name), prose(summary))
}

/// A titled list, or nothing if there are no items.
fn list(title: &str, items: &[String]) -> String {
    let lines: String = items.iter().map(|item| format!("- {}\n", prose(item))).collect();
    if lines.is_empty() { lines } else { format!("**{title}**\n\n{lines}\n") }
}

fn finding(finding: &Finding) -> String {
    let faults = text(&finding.faults.join(" + "));
    let mut part = format!("### {}: {faults}{}\n\n", finding.class.title(), caveat(finding));
    part += &format!("{} {}\n\n", prose(&finding.evidence), finding.remedy);
    if !finding.alike.is_empty() {
        part += &format!("The same happens under {}.\n\n", text(&sets(&finding.alike)));
    }
    part += &format!(
        "To reproduce <code>{}</code>:\n\n    {}\n\n",
        text(&finding.id.to_string()),
        printable(&finding.command)
    );
    part.extend(finding.output.iter().map(excerpt));
    part
}

pub fn exploration_markdown(result: &Exploration) -> String {
    let mut page = heading(result.verdict, &result.name, &result.summary);
    let (accepted, new): (Vec<&Finding>, Vec<&Finding>) =
        result.findings.iter().partition(|each| each.accepted);
    // What the search could not test comes first, since a long page is cut at its end.
    page += &list("Not tested", &open_questions(result));
    page.extend(new.into_iter().map(finding));
    page += &table(
        ["Accepted finding", "Evidence"],
        accepted.iter().map(|each| [text(&each.id.to_string()), prose(&each.evidence)]),
    );
    page += &list(
        "Accepted, but no longer found",
        &result.no_longer_found.iter().map(ToString::to_string).collect::<Vec<_>>(),
    );
    let grades = result
        .dependencies
        .iter()
        .map(|each| [text(&each.proxy), each.grade.name().to_owned(), prose(&each.meaning())]);
    page += &table(["Dependency", "Grade", "Meaning"], grades);
    bounded(page + &list("Covered", &result.covered) + &list("Not covered", &result.not_covered))
}

pub fn search_markdown(result: &Search) -> String {
    let mut page = heading(result.verdict, &result.name, &result.summary);
    let value = |value: &Option<String>| text(value.as_deref().unwrap_or(crate::wording::NO_FIGURE));
    let required =
        result.required.as_ref().map(|required| format!("{}: {}", required.value, required.verdict.name()));
    let row = [
        text(&result.parameter),
        value(&result.holds_at),
        value(&result.breaks_at),
        value(&required),
        value(&result.client_timeout),
    ];
    page += &table(
        ["Parameter", "Holds at", "Breaks at", "Required", "The caller gives up after"],
        [row].into_iter(),
    );
    page += &list("Notes", &result.notes);
    page.extend(result.output.iter().map(excerpt));
    bounded(page)
}
