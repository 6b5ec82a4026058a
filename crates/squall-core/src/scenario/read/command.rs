//! Reads the command that runs once under the faults.

use super::Draft;
use crate::diagnostic::Origin;
use crate::scenario::Command;
use crate::scenario::command::intercepts;
use crate::secrets::Text;
use crate::units::Dur;

impl Draft<'_> {
    pub(super) fn read_command(&mut self, script: Option<Text>, timeout: Option<Dur>, silence: Option<Dur>) {
        self.scenario.awaits_command = script.is_none() && self.is_judged_by_a_command();
        if self.scenario.awaits_command && self.root.get("schedule").is_some() {
            self.found.error(
                self.root.origin_of("schedule"),
                "a proxy has no `listen`, and a scheduled run would have no command to run under its faults",
                "add `command`, or `services` and `probes`",
            );
        }
        let timeout = self.at_least_shortest(timeout, self.root, "commandTimeout");
        let silence = self.at_least_shortest(silence, self.root, "commandSilence");
        let Some((script, node)) = script.zip(self.root.get("command")) else { return };
        self.runs_command("command", "", &script, &node.origin);
        let folder = (!matches!(node.origin, Origin::Flag(_))).then(|| self.folder_of(node));
        self.scenario.experiment.command = Some(Command { script, folder, timeout, silence });
    }

    /// Whether the scenario has a command, or can run only once it is given one.
    pub(super) fn is_judged_by_a_command(&self) -> bool {
        let intercepts = self.root.items("proxies").iter().any(intercepts);
        let has_nothing_to_intercept = intercepts && self.root.items("services").is_empty();
        self.root.get("command").is_some()
            || has_nothing_to_intercept
            || (intercepts && !self.samples_repeatedly())
    }

    pub(super) fn samples_repeatedly(&self) -> bool {
        !self.root.items("probes").is_empty() || self.load_node().is_some()
    }
}
