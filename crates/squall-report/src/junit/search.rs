//! JUnit XML for `find` and `explore`. A search that did not pass never gives a green file.

use std::time::Duration;

use squall_core::output::Excerpt;
use squall_core::result::Verdict;
use squall_core::search::{Exploration, Search};

use super::{Case, ERROR, FAILURE, Suite, document, problem};
use crate::wording::{open_questions, sets};

fn quoted(excerpts: &[Excerpt]) -> String {
    excerpts.iter().map(|excerpt| format!("\n{}:{}", excerpt.title(), excerpt.quoted())).collect()
}

/// One case for each finding and each dependency, and one for whether the search was complete.
pub fn exploration_junit(result: &Exploration, time: Duration) -> String {
    let ids: Vec<String> = result.findings.iter().map(|finding| finding.id.to_string()).collect();
    let findings = result.findings.iter().zip(&ids).map(|(finding, id)| {
        let faults = sets(&[std::slice::from_ref(&finding.faults), &finding.alike].concat());
        let text = format!(
            "{}\nFaults: {faults}\n{}\n{}{}",
            finding.evidence,
            finding.remedy,
            finding.command,
            quoted(&finding.output)
        );
        match finding.accepted {
            true => {
                Case { output: Some(format!("Accepted: {text}")), ..Case::new("squall.finding", id, None) }
            }
            false => Case::new(
                "squall.finding",
                id,
                problem(FAILURE, format!("{}: {}", finding.class.title(), finding.evidence), text),
            ),
        }
    });
    let dependencies = result.dependencies.iter().map(|each| Case {
        output: Some(format!("{}: {}", each.grade.name(), each.meaning())),
        ..Case::new("squall.dependency", &each.proxy, None)
    });
    let open = open_questions(result);
    let is_incomplete = !open.is_empty() || result.verdict == Verdict::Inconclusive;
    let gone = result.no_longer_found.iter().map(|id| format!("accepted, but no longer found: {id}"));
    let covered = result.covered.iter().map(|what| format!("covered: {what}"));
    let omitted = result.not_covered.iter().map(|what| format!("not covered: {what}"));
    let whole = Case {
        output: Some(
            gone.chain(covered).chain(omitted).chain([result.summary.clone()]).collect::<Vec<_>>().join("\n"),
        ),
        ..Case::new(
            "squall.search",
            "the search is complete",
            problem(ERROR, "the search is not complete", open.join("\n")).filter(|_| is_incomplete),
        )
    };
    let cases = findings.chain(dependencies).chain([whole]).collect();
    document(&[Suite { name: &result.name, time, cases, output: String::new() }])
}

/// One case, which fails as the command does.
pub fn search_junit(result: &Search, time: Duration) -> String {
    let name = match &result.required {
        Some(required) => format!("{} holds at {}", result.parameter, required.value),
        None => result.parameter.clone(),
    };
    let text = std::iter::once(&result.summary).chain(&result.notes).cloned().collect::<Vec<_>>().join("\n");
    let element = if result.verdict == Verdict::Violated { FAILURE } else { ERROR };
    let failure = problem(element, &result.summary, &text).filter(|_| result.verdict != Verdict::Held);
    let case = Case { output: Some(text), ..Case::new("squall.search", &name, failure) };
    document(&[Suite {
        name: &result.name,
        time,
        cases: vec![case],
        output: quoted(&result.output).trim_start().to_owned(),
    }])
}
