//! `squall faults`: the reference of the kinds, made from the registry.

use serde_json::{Value, json};
use squall_core::exit::Exit;
use squall_core::fault::{KindEntry, PodAgent};
use squall_core::words::alternatives;
use squall_hub::example;
use squall_report::table;
use squall_runner::Invocation;

use crate::output::{CommandResult, Output};
use crate::params::{self, Param};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The kind to describe, such as http.latency
    kind: Option<String>,
    /// Print the whole reference as Markdown
    #[arg(long, conflicts_with = "kind", hide = true)]
    markdown: bool,
}

pub(crate) fn execute(args: &Args, invocation: &Invocation, output: Output) -> CommandResult {
    let registry = &invocation.registry;
    let kinds = registry.kinds();
    match &args.kind {
        Some(name) => {
            let kind = registry.find(name)?;
            output.data(&describe(kind), &to_json(kind));
        }
        None if args.markdown => output.text(&markdown(kinds)),
        None => {
            let rows: Vec<_> = kinds
                .iter()
                .map(|kind| vec![kind.about.name.to_owned(), kind.about.summary.to_owned()])
                .collect();
            let text =
                table(&["KIND", "WHAT IT DOES"], &rows) + "\n`squall faults KIND` lists a kind's parameters.";
            output.data(&text, &kinds.iter().map(to_json).collect::<Vec<_>>());
        }
    }
    Ok(Exit::Success)
}

fn to_json(kind: &KindEntry) -> Value {
    json!({
        "kind": kind.about.name,
        "summary": kind.about.summary,
        "landsWhen": kind.about.lands_when,
        "impact": kind.about.impact,
        "reversal": kind.about.reversal,
        "inContainer": kind.about.in_container,
        "inPods": kind.about.in_container && !matches!(kind.pod_agent, PodAgent::Impossible(_)),
        "onOtherMachines": kind.acts_on_other_machines(),
        "plugin": kind.is_plugin,
        "ramps": kind.ramps,
        "params": params::of(kind),
        "schema": kind.schema(),
    })
}

fn facts(kind: &KindEntry) -> String {
    let ramp = match kind.ramps {
        [] => String::new(),
        [only] => format!(" A `ramp` moves `{only}`."),
        [first @ .., last] => {
            format!(" A `ramp` moves {} if given, or else `{last}`.", alternatives(first.iter().copied()))
        }
    };
    let inside = match kind.pod_agent {
        _ if !kind.about.in_container => "",
        PodAgent::Confined | PodAgent::Files => {
            " It takes `in: {container: NAME}` and `in: {pods: SELECTOR}`."
        }
        PodAgent::Privileged => {
            " It takes `in: {container: NAME}`, and `in: {pods: SELECTOR}` with a privileged agent."
        }
        PodAgent::Impossible(_) => " It takes `in: {container: NAME}`.",
    };
    let elsewhere = match kind.acts_on_other_machines() {
        true => " It acts on other machines with `in: {ssh: HOST}` or `in: {nodes: SELECTOR}`.",
        false => "",
    };
    format!(
        "It has landed when {}. It {}.{ramp}{inside}{elsewhere}",
        kind.about.lands_when,
        kind.about.reversal.describe()
    )
}

fn value_of(param: &Param) -> String {
    if param.required { format!("{}; required", param.value) } else { param.value.clone() }
}

fn describe(kind: &KindEntry) -> String {
    let params = params::of(kind)
        .into_iter()
        .map(|param| format!("  {} ({})\n      {}\n", param.name, value_of(&param), param.description));
    let about = &kind.about;
    let params = params.collect::<String>();
    format!(
        "{}: {}\n\n{}\n\nParameters:\n{params}\nExample:\n{}",
        about.name,
        about.summary,
        facts(kind),
        example(kind, "  ")
    )
}

fn markdown(kinds: &[KindEntry]) -> String {
    let kinds: Vec<_> = kinds.iter().filter(|kind| !kind.is_plugin).collect();
    let mut page =
        "# Fault kinds\n\n<!-- Written by `squall faults --markdown`. Edit the kinds, not this page. -->\n\n"
            .to_owned();
    page += "`squall faults KIND` prints the same reference.\n\n| Kind | What it does |\n|---|---|\n";
    for about in kinds.iter().map(|kind| &kind.about) {
        page += &format!("| [`{}`](#{}) | {} |\n", about.name, about.name.replace('.', ""), about.summary);
    }
    for kind in kinds {
        page += &format!("\n## {}\n\n{}. {}\n\n", kind.about.name, kind.about.summary, facts(kind));
        page += "| Parameter | Value | Meaning |\n|---|---|---|\n";
        for param in params::of(kind) {
            page += &format!("| `{}` | {} | {} |\n", param.name, value_of(&param), param.description);
        }
        page += &format!("\n```yaml\n{}```\n", example(kind, ""));
    }
    page
}
