//! JUnit XML for CI systems. A run that was not held never gives a green file.

mod search;

use std::fmt::{self, Write};
use std::time::Duration;

use squall_core::event::RunEnd;
use squall_core::fault::Effect;
use squall_core::result::{HypothesisResult, RunResult, ServiceState, Verdict};

pub use self::search::{exploration_junit, search_junit};
use crate::ledger;
use crate::wording::{Tone, condition, remark};

#[derive(Clone, Copy, Debug)]
pub enum JunitRun<'a> {
    Judged(&'a RunResult),
    /// A scenario that gave no result.
    Errored {
        name: &'a str,
        message: &'a str,
    },
}

/// One `testsuite` for each run, under `testsuites` unless there is exactly one.
pub fn junit(runs: &[JunitRun]) -> String {
    document(&runs.iter().map(Suite::of).collect::<Vec<_>>())
}

fn document(suites: &[Suite]) -> String {
    let root = match suites {
        [only] => only.to_string(),
        all => {
            let body: String = all.iter().map(Suite::to_string).collect();
            format!("<testsuites name=\"squall\" {}>\n{body}</testsuites>\n", totals(all))
        }
    };
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{root}")
}

struct Suite<'a> {
    name: &'a str,
    time: Duration,
    cases: Vec<Case<'a>>,
    /// What services and failed commands wrote.
    output: String,
}

struct Case<'a> {
    /// The start of the `classname`. The scenario's name is added to it, because GitLab shows no suite names.
    class: &'static str,
    name: &'a str,
    problem: Option<Problem>,
    /// What there is to say besides a problem.
    output: Option<String>,
}

impl<'a> Case<'a> {
    fn new(class: &'static str, name: &'a str, problem: Option<Problem>) -> Self {
        Self { class, name, problem, output: None }
    }
}

struct Problem {
    element: &'static str,
    message: String,
    text: String,
}

const FAILURE: &str = "failure";
const ERROR: &str = "error";

fn problem(element: &'static str, message: impl Into<String>, text: impl Into<String>) -> Option<Problem> {
    Some(Problem { element, message: message.into(), text: text.into() })
}

impl<'a> Suite<'a> {
    fn of(run: &JunitRun<'a>) -> Self {
        match *run {
            JunitRun::Judged(result) => Self {
                name: &result.name,
                time: result.elapsed,
                cases: cases(result),
                output: excerpts(result),
            },
            JunitRun::Errored { name, message } => {
                let problem = problem(ERROR, message.lines().next().unwrap_or_default(), message);
                Self {
                    name,
                    time: Duration::ZERO,
                    cases: vec![Case::new("squall", name, problem)],
                    output: String::new(),
                }
            }
        }
    }
}

fn cases(result: &RunResult) -> Vec<Case<'_>> {
    let mut cases: Vec<Case> = (result.hypotheses.iter())
        .map(|hypothesis| Case {
            class: "squall.hypothesis",
            name: &hypothesis.name,
            problem: problem(
                if hypothesis.worst.inconclusive || result.hindered.is_some() { ERROR } else { FAILURE },
                condition(hypothesis),
                observation(hypothesis, result),
            )
            .filter(|_| !hypothesis.worst.passed),
            output: None,
        })
        .collect();
    cases.extend(result.closing_probes().map(|probe| {
        let problem =
            probe.end_error.as_ref().and_then(|error| problem(FAILURE, "the closing probe failed", error));
        Case::new("squall.probe", &probe.name, problem)
    }));
    cases.extend(result.ledgers.iter().map(|writes| Case {
        output: Some(ledger::account(writes).join("\n")),
        ..Case::new("squall.ledger", &writes.name, None)
    }));
    cases.extend(result.command.iter().map(|end| {
        let element = if result.verdict == Verdict::Violated { FAILURE } else { ERROR };
        let problem = problem(element, format!("the command {}", end.how), &result.reason);
        Case::new("squall.command", "command", problem.filter(|_| end.symptom.is_some()))
    }));
    cases.extend(result.services.iter().map(|service| {
        let story = format!("service {} {}", service.name, service.describe());
        let problem =
            problem(FAILURE, "the service died", &story).filter(|_| service.state == ServiceState::Dead);
        Case { output: Some(story), ..Case::new("squall.service", &service.name, problem) }
    }));
    for fault in &result.fault_log {
        let Effect { unrecovered, lasting, .. } = &fault.effect;
        if unrecovered.is_some() || !lasting.is_empty() {
            let problem =
                unrecovered.as_ref().and_then(|what| problem(FAILURE, "a workload did not come back", what));
            let output = (!lasting.is_empty()).then(|| format!("cannot be undone:\n{}", lasting.join("\n")));
            cases.push(Case { output, ..Case::new("squall.aftermath", &fault.name, problem) });
        }
    }
    cases.extend(other_problems(result));
    let verdict = match result.verdict {
        Verdict::Held => None,
        Verdict::Violated => problem(FAILURE, "violated", &result.reason),
        Verdict::Inconclusive => problem(ERROR, "inconclusive", &result.reason),
    };
    // The second half covers any ground for a verdict that has no case of its own.
    let looks_green = cases.iter().all(|case| case.problem.is_none());
    if result.hypotheses.is_empty() || (verdict.is_some() && looks_green) {
        cases.insert(0, Case::new("squall", &result.name, verdict));
    }
    // CI systems show the text of a case that failed, and many show nothing else.
    let first_problem = cases.iter_mut().find_map(|case| case.problem.as_mut());
    if let Some(problem) = first_problem.filter(|_| !result.output.is_empty()) {
        problem.text += &format!("\n\n{}", excerpts(result));
    }
    cases
}

/// What a hypothesis saw. One on lost or duplicated writes comes with its ledger's counts and stories.
fn observation(hypothesis: &HypothesisResult, result: &RunResult) -> String {
    let worst = &hypothesis.worst;
    let remark = remark(hypothesis, worst).map(|remark| format!(" ({remark})")).unwrap_or_default();
    let ledgers = result.ledgers.iter().filter(|_| hypothesis.metric.counts_writes());
    let account = ledgers.filter(|writes| writes.counts_towards(worst)).flat_map(ledger::account);
    account.fold(format!("observed {}{remark}", worst.observed), |text, line| format!("{text}\n{line}"))
}

fn excerpts(result: &RunResult) -> String {
    let blocks = result.output.iter().map(|excerpt| format!("{}:{}", excerpt.title(), excerpt.quoted()));
    blocks.collect::<Vec<_>>().join("\n\n")
}

/// A case for each thing that went wrong apart from the hypotheses.
fn other_problems(result: &RunResult) -> Vec<Case<'_>> {
    let mut cases = Vec::new();
    let mut add = |class, name, problem| cases.push(Case::new(class, name, problem));
    for fault in result.fault_log.iter().filter(|fault| Tone::of_fault(fault) == Tone::Doubtful) {
        let message = if fault.effect.is_partial() {
            "the fault landed only in part"
        } else {
            "the fault did not land"
        };
        add("squall.fault", fault.name.as_str(), problem(ERROR, message, &fault.effect.detail));
    }
    if let Some(error) = result.load.as_ref().and_then(|load| load.error.as_ref()) {
        add("squall.load", "load", problem(ERROR, "the load did not run as planned", error));
    }
    if let Some(abort) = &result.aborted {
        add("squall.abort", "abort", problem(FAILURE, "an abort condition fired", &abort.reason));
    }
    if let Some(limit) = &result.hindered {
        add(
            "squall.run",
            "limits",
            problem(ERROR, "Squall ran into a limit of its own", format!("it {limit}")),
        );
    }
    for left in &result.left_behind {
        let text = format!("{}\nto undo it by hand: {}", left.error, left.by_hand);
        add("squall.rollback", &left.change, problem(ERROR, "a change could not be undone", text));
    }
    let unfinished = match &result.outcome {
        RunEnd::Completed => None,
        RunEnd::Interrupted { reason } => problem(ERROR, "the run was interrupted", reason),
        RunEnd::Refused { reason } => problem(ERROR, "the run was refused", reason),
        RunEnd::Failed { reason, .. } => problem(ERROR, "the run failed", reason),
    };
    if unfinished.is_some() {
        add("squall.run", &result.name, unfinished);
    }
    cases
}

fn totals(suites: &[Suite]) -> String {
    let cases = || suites.iter().flat_map(|suite| &suite.cases);
    let with =
        |element| cases().flat_map(|case| &case.problem).filter(|each| each.element == element).count();
    let time: f64 = suites.iter().fold(0.0, |sum, suite| sum + suite.time.as_secs_f64());
    format!(
        r#"tests="{}" failures="{}" errors="{}" time="{time:.3}""#,
        cases().count(),
        with(FAILURE),
        with(ERROR)
    )
}

impl fmt::Display for Suite<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, r#"<testsuite name="{}" {}>"#, Xml(self.name), totals(std::slice::from_ref(self)))?;
        for case in &self.cases {
            write!(
                f,
                r#"  <testcase classname="{}.{}" name="{}""#,
                case.class,
                Xml(self.name),
                Xml(case.name)
            )?;
            if case.problem.is_none() && case.output.is_none() {
                writeln!(f, "/>")?;
                continue;
            }
            writeln!(f, ">")?;
            if let Some(Problem { element, message, text }) = &case.problem {
                writeln!(f, "    <{element} message=\"{}\">{}</{element}>", Xml(message), Xml(text))?;
            }
            if let Some(output) = &case.output {
                writeln!(f, "    <system-out>{}</system-out>", Xml(output))?;
            }
            writeln!(f, "  </testcase>")?;
        }
        if !self.output.is_empty() {
            writeln!(f, "  <system-out>{}</system-out>", Xml(&self.output))?;
        }
        writeln!(f, "</testsuite>")
    }
}

/// Text that is safe in an element or a double-quoted attribute.
struct Xml<'a>(&'a str);

impl fmt::Display for Xml<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            // In an attribute, a parser would turn these into spaces.
            '\t' | '\n' | '\r' => write!(f, "&#{};", u32::from(c)),
            // XML 1.0 cannot hold most of these, even as references.
            _ if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') => {
                write!(f, "{}", c.escape_unicode())
            }
            _ => f.write_char(c),
        })
    }
}
