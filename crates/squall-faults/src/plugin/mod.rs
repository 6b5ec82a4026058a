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
use squall_core::{Error, failed};

use self::action::Action;
use self::files::SpecFile;

/// The kinds that a folder of plugins offers. Read it only once, since the texts of its kinds are never freed.
#[derive(Default)]
pub struct Plugins {
    actions: Vec<Action>,
    problems: Vec<Error>,
}

impl Plugins {
    /// Reads a folder of plugins. It skips broken specs, kinds that `built_in` has, and flags that are `reserved`.
    pub fn read(folder: &Path, built_in: &Registry, reserved: &[&str]) -> Self {
        let mut plugins = Self::default();
        for file in files::specs(folder, &mut plugins.problems) {
            let mut problems = Vec::new();
            match spec::read(&file.path) {
                Ok(spec) => plugins.add(&file, &spec, (built_in, reserved), &mut problems),
                Err(why) => problems.push(why.context("it is skipped")),
            }
            let placed = problems
                .into_iter()
                .map(|problem| problem.context(format!("plugin {}", file.path.display())));
            plugins.problems.extend(placed);
        }
        plugins
    }

    fn add(
        &mut self,
        file: &SpecFile,
        spec: &spec::Spec,
        (built_in, reserved): (&Registry, &[&str]),
        problems: &mut Vec<Error>,
    ) {
        for item in &spec.items {
            for written in &item.actions {
                let name = format!("{}.{}", item.target, written.action);
                let action = self
                    .check_free(&name, &item.target, built_in)
                    .and_then(|()| Action::new(file, item, written, reserved, problems));
                match action {
                    Ok(action) => self.actions.push(action),
                    Err(why) => problems.push(why.context(format!("{} is skipped", quote(&name)))),
                }
            }
        }
    }

    fn check_free(&self, name: &str, target: &str, built_in: &Registry) -> Result<(), Error> {
        // A kind of one word is a whole command, and can have no actions below it.
        if let Some(kind) = built_in.kinds().iter().find(|kind| [name, target].contains(&kind.about.name)) {
            return Err(failed!("`{}` is a built-in kind", kind.about.name).with_help("choose another name"));
        }
        match self.actions.iter().find(|action| action.about.name == name) {
            Some(earlier) => Err(failed!("{} has it already", earlier.spec.display())
                .with_help("rename or remove one of them")),
            None => Ok(()),
        }
    }

    /// What was skipped, and why.
    pub fn problems(&self) -> &[Error] {
        &self.problems
    }

    /// Adds the plugins' kinds. The undo is added even with no plugin, for the faults of one that has been removed.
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
