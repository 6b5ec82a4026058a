//! What `explore` found.

use squall_core::search::Exploration;
use squall_core::words::{count, printable};

use super::{BAD, STRONG, output_text, paint, table};
use crate::wording::{caveat, sets};

const MAX_NAMED: usize = 5;

pub fn exploration_text(result: &Exploration) -> String {
    let mut text = String::new();
    for finding in &result.findings {
        let faults = paint(BAD, &printable(&finding.faults.join(" + ")));
        let diagnosis =
            finding.diagnosis.as_ref().map(|diagnosis| format!(": it {diagnosis}")).unwrap_or_default();
        text += &format!("{faults} breaks {}{diagnosis}{}\n", printable(&finding.cause), caveat(finding));
        if !finding.alike.is_empty() {
            text += &format!("  as does {}\n", printable(&sets(&finding.alike)));
        }
        text += &output_text(&finding.output);
        text +=
            &format!("  squall run {}\n\n", printable(&squall_core::words::shell_word(&finding.scenario)));
    }
    if !result.dependencies.is_empty() {
        let rows = result
            .dependencies
            .iter()
            .map(|each| [&each.proxy, each.grade.name(), &each.meaning()].map(str::to_owned).into());
        text += &(table(&["PROXY", "GRADE", ""], &rows.collect::<Vec<_>>()) + "\n");
    }
    let untried = &result.untried[..result.untried.len().min(MAX_NAMED)];
    let notes = [
        (!result.unsettled.is_empty()).then(|| format!("no steady verdict: {}", sets(&result.unsettled))),
        result.stopped.as_ref().map(|why| format!("stopped: {why}")),
        (!untried.is_empty()).then(|| {
            format!(
                "not tried: {}, such as {}",
                count(result.untried_count as u64, "combination"),
                sets(untried)
            )
        }),
    ];
    text.extend(result.gaps.iter().map(|gap| format!("not tested: {}\n", printable(gap))));
    text.extend(notes.into_iter().flatten().map(|note| printable(&note) + "\n"));
    text + &paint(STRONG, &result.summary) + "\n"
}
