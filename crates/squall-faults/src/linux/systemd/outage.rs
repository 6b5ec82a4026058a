//! Finds all the units that go down with one, and refuses an outage that is unsafe.

use procfs::process::Process;
use squall_core::Error;
use squall_core::words::quote;

use super::{Systemctl, Unit};

/// The properties that list the units to stop with a unit: those that would start it again, and those that need it.
const STOPPED_WITH: [&str; 6] =
    ["TriggeredBy", "RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo"];
/// The types of unit that a start puts back as they were.
const RESTARTABLE: [&str; 5] = ["service", "socket", "timer", "path", "target"];

/// The units that are never stopped, by their names without an instance or a type, and what each group is needed for.
const VITAL: [(&[&str], &str); 4] = [
    (
        &[
            "ssh",
            "sshd",
            "dropbear",
            "getty",
            "serial-getty",
            "console-getty",
            "display-manager",
            "systemd-logind",
            "systemd-user-sessions",
            "user",
        ],
        "people log in through it",
    ),
    (&["dbus", "dbus-broker", "polkit", "systemd-journald"], "the undo may need it to start units"),
    (
        &[
            "network",
            "networking",
            "NetworkManager",
            "systemd-networkd",
            "dhcpcd",
            "ifup",
            "wpa_supplicant",
            "iwd",
        ],
        "the machine's network depends on it",
    ),
    (&["sysinit", "basic", "multi-user", "graphical", "default"], "it stands for the whole running system"),
];

pub(crate) struct Outage {
    /// The unit that was asked for, then the running units that stop with it.
    pub(crate) units: Vec<Unit>,
    /// The running units that systemd stops by itself once nothing needs them.
    pub(crate) unneeded: Vec<Unit>,
}

impl Outage {
    pub(crate) async fn of(first: Unit, systemctl: &Systemctl) -> Result<Self, Error> {
        let mut outage = Self { units: vec![first], unneeded: Vec::new() };
        let ours = cgroups_above_squall();
        let mut checked = 0;
        while let Some(unit) = outage.units.get(checked) {
            if let Some(why) = danger_of(unit, &ours) {
                let first = quote(outage.units[0].name());
                let what = match checked {
                    0 => format!("it is unsafe to stop {first}"),
                    _ => format!(
                        "it is unsafe to stop {first}, since {} would stop with it",
                        quote(unit.name())
                    ),
                };
                return Err(Error::refused(format!("{what}: {why}")).with_help("choose another unit"));
            }
            let found = outage.new_among(unit.listed(&STOPPED_WITH), systemctl).await?;
            outage.units.extend(found);
            checked += 1;
        }
        let needed = outage.units.iter().flat_map(|unit| unit.listed(&["Requires", "Wants", "BindsTo"]));
        outage.unneeded = outage.new_among(needed.collect(), systemctl).await?;
        outage.unneeded.retain(|unit| unit.get("StopWhenUnneeded") == "yes");
        Ok(outage)
    }

    /// The units among `names` that run and are not yet part of the outage.
    async fn new_among(&self, mut names: Vec<String>, systemctl: &Systemctl) -> Result<Vec<Unit>, Error> {
        names.sort();
        names.dedup();
        names.retain(|name| !self.units.iter().any(|unit| unit.name() == name));
        let found = systemctl.show_all(&names.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        Ok(found.into_iter().filter(Unit::is_up).collect())
    }

    /// All the units, each behind those that it is ordered after. The unneeded ones come last, since systemd would
    /// otherwise stop them again at once.
    pub(crate) fn in_start_order(&self) -> Vec<&Unit> {
        let mut left: Vec<&Unit> = self.units.iter().collect();
        let mut ordered = Vec::new();
        while !left.is_empty() {
            let waits = |unit: &Unit| {
                unit.listed(&["After"]).iter().any(|name| left.iter().any(|other| other.name() == name))
            };
            let next = left.iter().position(|unit| !waits(unit)).unwrap_or(0);
            ordered.push(left.remove(next));
        }
        ordered.extend(&self.unneeded);
        ordered
    }

    /// Whether the unit must start after one of the unneeded ones, which only an ordinary start brings about.
    pub(crate) fn waits_for_unneeded(&self, unit: &Unit) -> bool {
        unit.listed(&["After"]).iter().any(|name| self.unneeded.iter().any(|other| other.name() == name))
    }
}

/// The reason why the unit must not be stopped, if there is one.
fn danger_of(unit: &Unit, cgroups_above_squall: &[String]) -> Option<&'static str> {
    let names = unit.listed(&["Names"]);
    let stems: Vec<&str> =
        names.iter().filter_map(|name| name.rsplit_once('.')?.0.split('@').next()).collect();
    let vital = VITAL.iter().find(|(vital, _)| stems.iter().any(|stem| vital.contains(stem)));
    let has_action =
        ["SuccessAction", "FailureAction"].iter().any(|key| !["", "none"].contains(&unit.get(key)));
    let is_restartable = unit.name().rsplit_once('.').is_some_and(|(_, sort)| RESTARTABLE.contains(&sort));
    match vital {
        Some((_, why)) => Some(why),
        None if cgroups_above_squall.iter().any(|name| name == unit.name()) => {
            Some("Squall or the program that started it runs in it")
        }
        None if !is_restartable => {
            Some("only a service, socket, timer, path or target can be started again as it was")
        }
        None if unit.get("Transient") == "yes" => {
            Some("it is transient, so systemd forgets it once it stops")
        }
        None if unit.get("LoadState") != "loaded" || unit.get("CanStart") != "yes" => {
            Some("systemd would refuse to start it again")
        }
        None if has_action => {
            Some("it has a `SuccessAction` or `FailureAction`, which could shut the machine down")
        }
        None => None,
    }
}

/// The names in the cgroup paths of this process and of its ancestors. A unit's cgroup has the unit's name.
fn cgroups_above_squall() -> Vec<String> {
    let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    let groups =
        std::iter::successors(Process::myself().ok(), parent).filter_map(|process| process.cgroups().ok());
    let paths: Vec<String> = groups.flat_map(|groups| groups.0).map(|group| group.pathname).collect();
    // systemd puts a `_` before a name that could be taken for a file of the cgroup.
    paths
        .iter()
        .flat_map(|path| path.split('/'))
        .flat_map(|name| [name, name.trim_start_matches('_')])
        .map(str::to_owned)
        .collect()
}
