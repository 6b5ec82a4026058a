//! `squall hub`: ready-made scenarios, built in or from a team's git repository.

use std::path::PathBuf;

use serde_json::json;
use squall_core::diagnostic::{Severity, Source};
use squall_core::exit::Exit;
use squall_core::fault::Surface;
use squall_core::policy::{Grants, Need};
use squall_core::words::{printable, quote};
use squall_hub::{Hub, Item};
use squall_runner::Invocation;

use super::new::{NEXT_STEP, save, scenario_name};
use crate::output::{self, CommandResult, Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List every item: its id, kind, title and source
    #[command(after_help = "Example:\n  squall hub list")]
    List,
    /// Print the ids of the items that mention some text
    #[command(after_help = "Example:\n  squall hub search database")]
    Search {
        /// Sought in ids, titles, kinds and summaries, in any letter case
        query: String,
    },
    /// Print an item's scenario, and the grants that it needs
    #[command(after_help = "Example:\n  squall hub show double-charge")]
    Show {
        /// An id from `squall hub list`
        id: String,
    },
    /// Save an item as a scenario file
    #[command(after_help = "Example:\n  squall hub import slow-database --beside chaos")]
    Import {
        /// An id from `squall hub list`
        id: String,
        /// The folder to write it in
        #[arg(long, value_name = "DIR", default_value = ".")]
        beside: PathBuf,
        /// The file's name [default: the id, with dashes]
        #[arg(long)]
        name: Option<String>,
    },
}

pub(crate) async fn execute(args: Args, invocation: &Invocation, output: Output) -> CommandResult {
    let hub = Hub(invocation);
    match args.action {
        Action::List => {
            let items = hub.items().await?;
            for item in &items {
                output.text(&[&item.id, &item.kind, &item.title, item.source].map(printable).join("\t"));
            }
            output.json(&items);
        }
        Action::Search { query } => {
            let mut items = hub.items().await?;
            let sought = query.to_lowercase();
            items.retain(|Item { id, title, kind, summary, .. }| {
                format!("{id} {title} {kind} {summary}").to_lowercase().contains(&sought)
            });
            items.iter().for_each(|item| output.text(&item.id));
            output.json(&items);
            if items.is_empty() {
                output::notice(&format!("Nothing mentions {}. `squall hub list` shows all.", quote(&query)));
            }
        }
        Action::Show { id } => {
            let (item, yaml) = hub.find(&id, &id.replace('.', "-")).await?;
            let lines = [id.as_str(), &item.summary, ""].into_iter().chain(yaml.lines());
            output.text(&lines.map(printable).collect::<Vec<_>>().join("\n"));
            let mut json = json!(item);
            json["grants"] = json!(announce_grants(invocation, &id, &yaml));
            json["yaml"] = yaml.into();
            output.json(&json);
        }
        Action::Import { id, beside, name } => {
            let name = scenario_name(name.as_deref(), &id)?;
            let (_, yaml) = hub.find(&id, &name).await?;
            let path = save(&beside, &name, &yaml)?.display().to_string();
            output.text(&path);
            output::notice(NEXT_STEP);
            output.json(&json!({ "path": path, "grants": announce_grants(invocation, &path, &yaml) }));
        }
    }
    Ok(Exit::Success)
}

/// Shows and returns the grant flags that a run of the scenario needs, as far as its text shows. `None` if it is not a
/// valid scenario.
fn announce_grants(invocation: &Invocation, name: &str, yaml: &str) -> Option<Vec<String>> {
    let source = Source { name: name.to_owned(), text: yaml.to_owned() };
    let reading = invocation.reader(&[]).read(&source);
    if let Some(problem) = reading.diagnostics.iter().find(|each| each.severity == Severity::Error) {
        output::warning(&format!("it is not valid as it stands: {}", problem.locate(&source)));
        return None;
    }
    let given = Grants { untrusted: invocation.trust.is_untrusted(), ..Grants::default() };
    let mut flags = Vec::new();
    for scenario in &reading.scenarios {
        squall_runner::files::announce_commands(invocation, scenario);
        for (need, _) in scenario.needs.iter().filter(|(need, _)| !given.allow(need)) {
            flags.push(printable(&scenario.redactor.redact(&need.flag())));
            if matches!(need, Need::Namespace(_) | Need::Node(_)) {
                flags.push("--context NAME".to_owned());
            }
        }
        // Unless a container is named, its need shows only once it has been found.
        let uses_docker = scenario.experiment.faults.iter().any(|fault| fault.acts_on == Surface::Containers);
        if uses_docker && !scenario.needs.iter().any(|(need, _)| matches!(need, Need::Container(_))) {
            flags.push(Need::Container("NAME".to_owned()).flag());
        }
    }
    flags.sort();
    flags.dedup();
    output::notice(&match flags.as_slice() {
        [] => "As written, it needs no grants.".to_owned(),
        flags => format!("As written, it needs these grants: {}", flags.join(" ")),
    });
    Some(flags)
}
