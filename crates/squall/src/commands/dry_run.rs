//! `--dry-run`: what a run would do, and which grants it needs.

use serde::Serialize;
use squall_core::exit::Exit;
use squall_core::fault::{CANNOT_BE_UNDONE, Ramp, Reversal};
use squall_core::load::Route;
use squall_core::outline::Phase;
use squall_core::policy::{Grants, Need};
use squall_core::scenario::Scenario;
use squall_core::units::format_duration;
use squall_core::words::printable;
use squall_runner::Failure;
use squall_runner::files::Loaded;

use crate::output::{self, CommandResult, Output};

const NO_LIMIT: &str = "no limit";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    name: String,
    dry_run: bool,
    baseline: String,
    inject: String,
    recover: String,
    proxies: Vec<String>,
    commands: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    load: Option<String>,
    faults: Vec<PlannedFault>,
    probes: Vec<String>,
    hypotheses: Vec<String>,
    abort: Vec<String>,
    grants: Vec<Grant>,
}

#[derive(Serialize)]
struct PlannedFault {
    name: String,
    kind: String,
    summary: String,
    params: serde_json::Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    ramp: Option<Ramp>,
    start: String,
    duration: String,
    targets: Vec<String>,
    reversal: Reversal,
}

#[derive(PartialEq, Serialize)]
struct Grant {
    flag: String,
    purpose: String,
    granted: bool,
}

pub(crate) async fn execute(loaded: &[Loaded], grants: &Grants, output: Output) -> CommandResult {
    let mut plans = Vec::new();
    for each in loaded {
        plans.push(plan(each, grants).await?);
    }
    output.text(&plans.iter().map(describe).collect::<Vec<_>>().join("\n"));
    match plans.as_slice() {
        [only] => output.json(only),
        all => output.json(&all),
    }
    let missing: Vec<&Grant> =
        plans.iter().flat_map(|plan| &plan.grants).filter(|grant| !grant.granted).collect();
    for grant in &missing {
        let refusal = Failure::refused(format!("not allowed to {}", grant.purpose));
        let refusal = refusal.help(format!("to allow it, pass `{}`", grant.flag));
        if output.is_answered_for() {
            return Err(refusal);
        }
        output::error(&refusal.to_string());
    }
    Ok(if missing.is_empty() { Exit::Success } else { Exit::Refused })
}

async fn plan(loaded: &Loaded, given: &Grants) -> CommandResult<Plan> {
    let scenario = &loaded.scenario;
    let outline = &scenario.experiment.outline();
    let planned = squall_runner::plan(loaded, given).await?;
    let redirects = squall_runner::plan_redirects(loaded, given).await?;
    let needs = (scenario.needs.iter().map(|(need, _)| need))
        .chain(redirects.iter().flat_map(|redirect| &redirect.needs))
        .chain(planned.iter().flat_map(|fault| &fault.needs));
    let mut grants = Vec::new();
    // What needs no flag at all is not worth listing, nor is a process that has since been resolved.
    let is_resolved =
        planned.iter().any(|fault| fault.needs.iter().any(|need| matches!(need, Need::Process { .. })));
    let needs = needs.filter(|need| !(is_resolved && matches!(need, Need::SomeProcess(_))));
    for need in needs.filter(|need| {
        !Grants { untrusted: given.untrusted, typed: given.typed, ..Grants::default() }.allow(need)
    }) {
        let flag = scenario.redactor.redact(&need.flag());
        let purpose = scenario.redactor.redact(&need.purpose());
        let grant = Grant { flag, purpose, granted: given.allow(need) };
        if !grants.contains(&grant) {
            grants.push(grant);
        }
    }
    let endless =
        if outline.has_command || scenario.awaits_command { "as long as the command runs" } else { NO_LIMIT };
    let length = |duration: Option<_>| duration.map_or(endless.to_owned(), format_duration);
    let faults = outline.faults.iter().zip(planned).map(|(fault, planned)| PlannedFault {
        name: fault.name.clone(),
        kind: fault.kind.clone(),
        summary: fault.summary.clone(),
        params: fault.params.clone(),
        ramp: fault.ramp.clone(),
        start: format_duration(fault.start),
        duration: length(fault.duration),
        targets: planned.targets,
        reversal: fault.reversal,
    });
    let probes = outline.probes.iter().map(|probe| {
        let when = if probe.mode.repeats() {
            format!("every {}", format_duration(probe.interval))
        } else {
            "once".to_owned()
        };
        format!("{}: {}, {when}", probe.name, probe.target)
    });
    let probes = probes.chain(outline.ledgers.iter().map(|ledger| {
        format!(
            "{}: read back by {}, for {} after recovery",
            ledger.name,
            ledger.read_back,
            format_duration(ledger.within)
        )
    }));
    let proxies = scenario.environment.proxies.iter().flat_map(|proxy| {
        let head = match &proxy.listen {
            Some(listen) => format!("{listen} -> {}", proxy.upstream),
            None if proxy.intercepts() => format!("intercepted -> {}", proxy.upstream),
            None => format!("{} takes the connections {}", proxy.name, proxy.describe_connections()),
        };
        let own = redirects.iter().filter(|redirect| redirect.proxies.contains(&proxy.name));
        let targets = own.flat_map(|redirect| &redirect.targets).map(|line| format!("  {line}"));
        [head].into_iter().chain(targets)
    });
    Ok(Plan {
        name: outline.name.clone(),
        dry_run: true,
        baseline: format_duration(outline.baseline),
        inject: length(outline.inject()),
        recover: format_duration(outline.recover),
        proxies: proxies.collect(),
        commands: scenario.commands.iter().map(|(runner, command)| format!("{runner}: {command}")).collect(),
        load: describe_load(scenario, given),
        faults: faults.collect(),
        probes: probes.collect(),
        hypotheses: outline.hypotheses.iter().map(|hypothesis| hypothesis.name.clone()).collect(),
        abort: outline.abort.iter().map(|rule| rule.name.clone()).collect(),
        grants,
    })
}

fn describe_load(scenario: &Scenario, grants: &Grants) -> Option<String> {
    let load = scenario.experiment.load.as_ref()?;
    let outline = &load.outline;
    let route =
        load.via_cluster().map(|traffic| match (Route::of(traffic, grants), traffic.services().first()) {
            (Ok(Route::Pod), Some(service)) => {
                format!(
                    "; it is sent from a pod of Squall's own in `{}`, which is deleted again",
                    service.namespace
                )
            }
            _ => "; it is sent through the API server".to_owned(),
        });
    let start = if outline.start == Phase::Steady { "the baseline" } else { "inject" };
    let length =
        outline.duration.map_or("to the end".to_owned(), |time| format!("for {}", format_duration(time)));
    Some(format!("{}, from {start} {length}: {}{}", outline.tool, outline.summary, route.unwrap_or_default()))
}

fn describe(plan: &Plan) -> String {
    let faults = plan.faults.iter().flat_map(|fault| {
        let time = match fault.reversal {
            Reversal::Irreversible => format!("at {}", fault.start),
            _ if fault.duration == NO_LIMIT => format!("from {} with {NO_LIMIT}", fault.start),
            _ => format!("from {} for {}", fault.start, fault.duration),
        };
        let head = format!("{} ({}), {time}: {}", fault.name, fault.kind, fault.summary);
        let targets = fault.targets.iter().map(|line| {
            if line.starts_with(CANNOT_BE_UNDONE) { format!("  {line}") } else { format!("  target: {line}") }
        });
        [head].into_iter().chain(targets).chain([format!("  it {}", fault.reversal.describe())])
    });
    let grants = plan.grants.iter().map(|grant| {
        format!("{} ({}): to {}", grant.flag, if grant.granted { "given" } else { "missing" }, grant.purpose)
    });
    let phases = format!("baseline {}, inject {}, recover {}", plan.baseline, plan.inject, plan.recover);
    let sections: [(&str, Vec<String>); 9] = [
        ("phases", (!plan.probes.is_empty()).then_some(phases).into_iter().collect()),
        ("proxies", plan.proxies.clone()),
        ("commands", plan.commands.clone()),
        ("load", plan.load.iter().cloned().collect()),
        ("faults", faults.collect()),
        ("probes", plan.probes.clone()),
        ("hypotheses", plan.hypotheses.clone()),
        ("abort", plan.abort.clone()),
        ("grants", if plan.grants.is_empty() { vec!["none needed".to_owned()] } else { grants.collect() }),
    ];
    let mut text = format!("Plan for {} (a dry run: nothing was changed)\n", printable(&plan.name));
    for (title, lines) in sections {
        for (place, line) in lines.iter().enumerate() {
            text += &format!("  {:<12}{}\n", if place == 0 { title } else { "" }, printable(line));
        }
    }
    text
}
