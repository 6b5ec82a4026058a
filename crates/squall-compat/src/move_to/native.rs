//! Any dialect as `squall/v1`. The result is read back, to see that it plans the same run.

use squall_core::condition::Metric;
use squall_core::diagnostic::{Diagnostic, Diagnostics, Origin, Severity, Source};
use squall_core::document::{self, Node, Value};
use squall_core::fault::Reversal;
use squall_core::outline::{Outline, Rules};
use squall_core::scenario::{API_VERSION, Reader, Reading, Scenario};
use squall_core::{Error, failed};

use crate::chaos_mesh;

pub(super) fn rewrite(
    mut document: Node,
    original: &Scenario,
    reader: &Reader,
    notes: &mut Vec<String>,
) -> Result<Node, Error> {
    let found = &mut Diagnostics::default();
    let dialect = crate::dialect(&document, reader.registry, found)
        .ok_or_else(|| failed!("its format is not known"))?;
    let read = |document: &Node| reader.read(&Source { name: String::new(), text: document.to_yaml() });
    if !dialect.expands_env && document.to_yaml().contains("${env:") {
        notes.push("`${env:…}` was plain text, and is now replaced from the environment".to_owned());
    }
    let tolerated = read(&document).diagnostics;
    let is_chaos_mesh = chaos_mesh::claims(&document);
    (dialect.translate)(&mut document, found);
    // Only the translation shows what a base64 body holds, and `squall/v1` has no escape for `${env:…}`.
    if is_chaos_mesh && chaos_mesh::first_variable(&document).is_some() {
        let help = "take it out of the object, where it may be in a base64 `body`, or run the file as it is";
        return Err(Error::failed(chaos_mesh::TEXT_WOULD_EXPAND).with_help(help));
    }
    document.remove("apiVersion");
    let mut ours = Node::default();
    ours.set("apiVersion", Node::scalar(API_VERSION, &Origin::Unknown));
    document.entries().iter().for_each(|entry| ours.set(&entry.key, entry.node.clone()));
    if original.experiment.probes.is_empty() && original.experiment.load.is_none() {
        ours.set("probes", Node { origin: Origin::Unknown, value: Value::List(Vec::new()) });
    }

    // What was a warning there is an error here. Reading the text back gives each key the place that an error names.
    let Reading { scenarios, diagnostics, .. } = loop {
        ours = document::parse(&ours.to_yaml(), found).pop().unwrap_or_default();
        let reading = read(&ours);
        let was_tolerated =
            |error: &&Diagnostic| tolerated.iter().any(|warning| warning.message == error.message);
        let errors = reading.diagnostics.iter().filter(|each| each.severity == Severity::Error);
        if errors.filter(was_tolerated).filter(|error| remove_key_at(&mut ours, &error.origin)).count() == 0 {
            break reading;
        }
    };
    if !tolerated.is_empty() && dialect.rules != Rules::default() {
        notes.push("the keys that were ignored, as the warnings say, are left out".to_owned());
    }
    let Some(rewritten) = scenarios.first() else {
        let error = diagnostics.iter().find(|each| each.severity == Severity::Error);
        return Err(error.map_or_else(
            || failed!("it holds no scenario"),
            |error| Error::failed(&error.message).with_help(&error.help),
        ));
    };
    notes.extend(changed_rules(&original.experiment.outline()));
    let plan = |outline: &Outline| {
        let mut plan = Outline { rules: Rules::default(), warnings: Vec::new(), ..outline.clone() };
        // They are as written, with any key that was ignored.
        plan.faults.iter_mut().for_each(|fault| fault.params = serde_json::Value::Null);
        plan
    };
    if plan(&rewritten.experiment.outline()) != plan(&original.experiment.outline()) {
        notes.push(
            "it plans another run than the original; compare them with `squall run --dry-run`".to_owned(),
        );
    }
    Ok(ours)
}

fn remove_key_at(node: &mut Node, origin: &Origin) -> bool {
    match &mut node.value {
        Value::List(items) => items.iter_mut().any(|item| remove_key_at(item, origin)),
        Value::Map(entries) => match entries.iter().position(|entry| entry.key_origin == *origin) {
            Some(place) => {
                entries.remove(place);
                true
            }
            None => entries.iter_mut().any(|entry| remove_key_at(&mut entry.node, origin)),
        },
        _ => false,
    }
}

/// The rules of judging that `squall/v1` lacks, where they matter to this scenario.
fn changed_rules(outline: &Outline) -> impl Iterator<Item = String> {
    let rules = outline.rules;
    let conditions = outline.hypotheses.iter().map(|each| &each.condition);
    let judges = |wanted: fn(Metric) -> bool| conditions.clone().any(|condition| wanted(condition.metric));
    let acts_once = outline.faults.iter().all(|fault| fault.reversal == Reversal::Irreversible);
    let changes = [
        (
            rules.rps_counts_failures && judges(|metric| metric == Metric::Rps),
            "`rps` now counts only healthy samples",
        ),
        (
            rules.recovery_from_inject_end && acts_once && judges(|metric| metric == Metric::Recovery),
            "`recovery` now counts from the moment of the fault",
        ),
        (
            rules.needs_no_measurement && outline.hypotheses.is_empty(),
            "it has no hypotheses, which is now a warning, and an error under --strict",
        ),
    ];
    changes.into_iter().filter(|(applies, _)| *applies).map(|(_, change)| change.to_owned())
}
