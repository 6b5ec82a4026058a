//! Kinds that plugins add at run time.
//!
//! `files` finds specs and executors, `spec` reads a spec, and `action` makes a kind of each of its
//! actions. `fault` is such a kind at work, `executor` runs and undoes it, and `response` reads its answers.

mod action;
mod executor;
mod fault;
mod files;
mod response;
mod spec;

use std::path::Path;

use squall_core::fault::{KindEntry, PodAgent, Registry};
use squall_core::words::quote;

use self::action::Action;
use self::files::SpecFile;

/// What a folder of plugins offers. Read it once: the texts of its kinds are never freed.
#[derive(Default)]
pub struct Plugins {
    actions: Vec<Action>,
    problems: Vec<String>,
}

impl Plugins {
    /// Skips what is broken, a kind that `built_in` has, and a flag that is `reserved`.
    pub fn read(folder: &Path, built_in: &Registry, reserved: &[&str]) -> Self {
        let mut plugins = Self::default();
        for file in files::specs(folder, &mut plugins.problems) {
            let mut problems = Vec::new();
            match spec::read(&file.path) {
                Ok(spec) => plugins.add(&file, &spec, (built_in, reserved), &mut problems),
                Err(why) => problems.push(format!("it is skipped: {why}")),
            }
            let placed = problems.iter().map(|problem| format!("plugin {}: {problem}", file.path.display()));
            plugins.problems.extend(placed);
        }
        plugins
    }

    fn add(
        &mut self,
        file: &SpecFile,
        spec: &spec::Spec,
        (built_in, reserved): (&Registry, &[&str]),
        problems: &mut Vec<String>,
    ) {
        for item in &spec.items {
            for written in &item.actions {
                let name = format!("{}.{}", item.target, written.action);
                let action = self
                    .check_free(&name, &item.target, built_in)
                    .and_then(|()| Action::new(file, item, written, reserved, problems));
                match action {
                    Ok(action) => self.actions.push(action),
                    Err(why) => problems.push(format!("{} is skipped: {why}", quote(&name))),
                }
            }
        }
    }

    fn check_free(&self, name: &str, target: &str, built_in: &Registry) -> Result<(), String> {
        // A kind of one word is a whole command, and can have no actions below it.
        if let Some(kind) = built_in.kinds().iter().find(|kind| [name, target].contains(&kind.about.name)) {
            return Err(format!("`{}` is a built-in kind\nhelp: choose another name", kind.about.name));
        }
        match self.actions.iter().find(|action| action.about.name == name) {
            Some(earlier) => {
                Err(format!("{} has it already\nhelp: rename or remove one of them", earlier.spec.display()))
            }
            None => Ok(()),
        }
    }

    /// What was skipped, and why.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Adds the undo even if there is no plugin, for the faults of one that has been removed.
    pub fn register(&'static self, registry: Registry) -> Registry {
        self.actions.iter().fold(registry.with_undo::<executor::Destroy>(), |registry, action| {
            let mut entry = KindEntry::new(
                action.about,
                || action.schema(),
                |params, found| fault::read(action, params, found),
            );
            entry.pod_agent = PodAgent::Impossible("a plugin's executor is only on this machine");
            entry.is_plugin = true;
            registry.with_entry(entry)
        })
    }
}
