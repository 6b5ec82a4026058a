//! The items in the binary: recipes, which are written by hand, and a template for every kind.

use serde_json::json;
use squall_core::fault::Registry;
use squall_runner::Result;

use crate::item::Item;
use crate::template::template;

struct Recipe {
    /// The recipe's id, which is also its `metadata.name`.
    id: &'static str,
    kind: &'static str,
    title: &'static str,
    summary: &'static str,
    yaml: &'static str,
}

const RECIPES: [Recipe; 5] = [
    Recipe {
        id: "slow-database",
        kind: "tcp.latency",
        title: "The database is slow",
        summary: "Do only the pages that query PostgreSQL or MySQL get slower, or does a pool fill up?",
        yaml: include_str!("../recipes/slow-database.chaos.yaml"),
    },
    Recipe {
        id: "cache-down",
        kind: "tcp.blackhole",
        title: "The cache is down",
        summary: "Does the service answer without Redis or Memcached, whether it is silent or dead?",
        yaml: include_str!("../recipes/cache-down.chaos.yaml"),
    },
    Recipe {
        id: "double-charge",
        kind: "http.lost-response",
        title: "A retry charges twice",
        summary: "When the answer to a payment is lost, is the retry idempotent?",
        yaml: include_str!("../recipes/double-charge.chaos.yaml"),
    },
    Recipe {
        id: "rolling-restart",
        kind: "k8s.rollout",
        title: "A rolling restart drops requests",
        summary: "Does a Kubernetes Deployment answer every request during a deploy?",
        yaml: include_str!("../recipes/rolling-restart.chaos.yaml"),
    },
    Recipe {
        id: "hung-dependency",
        kind: "http.timeout",
        title: "A dependency stops answering",
        summary: "Does the caller have a timeout, and do its other pages go on working?",
        yaml: include_str!("../recipes/hung-dependency.chaos.yaml"),
    },
];

pub(crate) fn items(registry: &Registry) -> Vec<Item> {
    let item = |id: &str, kind: &str, title: &str, summary: String| Item {
        id: id.to_owned(),
        title: title.to_owned(),
        kind: kind.to_owned(),
        os: vec![std::env::consts::OS.to_owned()],
        summary,
        source: "embedded",
    };
    let recipes = RECIPES.iter().map(|each| item(each.id, each.kind, each.title, each.summary.to_owned()));
    let templates = registry.kinds().iter().map(|kind| &kind.about).map(|about| {
        let summary = format!("{}. It {}.", about.summary, about.reversal.describe());
        item(about.name, about.name, about.summary, summary)
    });
    recipes.chain(templates).collect()
}

pub(crate) fn scenario(registry: &Registry, id: &str, name: &str) -> Result<String> {
    Ok(match RECIPES.iter().find(|recipe| recipe.id == id) {
        Some(recipe) => {
            recipe.yaml.replacen(&format!("\n  name: {id}\n"), &format!("\n  name: {}\n", json!(name)), 1)
        }
        None => template(name, registry.find(id)?),
    })
}
