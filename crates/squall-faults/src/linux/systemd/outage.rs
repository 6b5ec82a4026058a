//! Finds all the units that go down with one, and refuses an outage that is unsafe.

use procfs::process::Process;
use squall_core::Error;
use squall_core::words::quote;
use squall_os::pids_on_port;

use super::{Systemctl, Unit};

/// The properties that list the units to stop with a unit: those that would start it again, and those that need it.
const STOPPED_WITH: [&str; 6] =
    ["TriggeredBy", "RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo"];
/// The properties that list the units that a unit keeps from being unneeded.
const NEEDS: [&str; 5] = ["Requires", "Requisite", "Wants", "BindsTo", "Upholds"];
/// The properties that list the units that stop with a unit although they do not need it.
const FOLLOWERS: [&str; 2] = ["ConsistsOf", "PropagatesStopTo"];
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

/// The usual names of the kubelet, of the container runtimes, and of the distributions that are both in one unit.
const NODE_LINK: [&str; 14] = [
    "kubelet",
    "containerd",
    "crio",
    "cri-o",
    "docker",
    "cri-docker",
    "k3s",
    "k3s-agent",
    "rke2-server",
    "rke2-agent",
    "k0scontroller",
    "k0sworker",
    "snap.microk8s.daemon-kubelite",
    "snap.microk8s.daemon-containerd",
];

pub(crate) struct Outage {
    /// The unit that was asked for, then the running units that stop with it.
    pub(crate) units: Vec<Unit>,
    /// The running units that systemd may then stop by itself: those that nothing needs any more, and those that stop
    /// with them.
    pub(crate) indirect: Vec<Unit>,
}

impl Outage {
    /// `link_port` is the kubelet's port, if this is an agent on a node.
    pub(crate) async fn of(
        first: Unit,
        systemctl: &Systemctl,
        link_port: Option<u16>,
    ) -> Result<Self, Error> {
        let mut outage = Self { units: vec![first], indirect: Vec::new() };
        let spared = Spared::find(link_port);
        let mut checked = 0;
        while let Some(unit) = outage.units.get(checked) {
            outage.refuse(unit, danger_of(unit, &spared))?;
            let found = outage.new_among(unit.listed(&STOPPED_WITH), systemctl).await?;
            outage.units.extend(found);
            checked += 1;
        }
        for index in 0.. {
            let Some(unit) = outage.all().nth(index) else { break };
            // `STOPPED_WITH` has found all of these for `units`. Whatever needs an unneeded unit is stopping already.
            let followers = if unit.stops_when_unneeded() { &FOLLOWERS[..] } else { &STOPPED_WITH[1..] };
            let (followers, needs) = (unit.listed(followers), unit.listed(&NEEDS));
            for follower in outage.new_among(followers, systemctl).await? {
                outage.refuse(&follower, danger_of(&follower, &spared))?;
                outage.indirect.push(follower);
            }
            for needed in
                outage.new_among(needs, systemctl).await?.into_iter().filter(Unit::stops_when_unneeded)
            {
                outage.refuse(&needed, spared.use_of(&needed))?;
                outage.indirect.push(needed);
            }
        }
        Ok(outage)
    }

    fn all(&self) -> impl Iterator<Item = &Unit> {
        self.units.iter().chain(&self.indirect)
    }

    /// Fails if there is a reason why the unit must not stop.
    fn refuse(&self, unit: &Unit, reason: Option<&str>) -> Result<(), Error> {
        let Some(why) = reason else { return Ok(()) };
        let first = self.units[0].name();
        let mut what = format!("it is unsafe to stop {}", quote(first));
        if unit.name() != first {
            what += &format!(", since {} would stop with it", quote(unit.name()));
        }
        Err(Error::refused(format!("{what}: {why}")).with_help("choose another unit"))
    }

    /// The units among `names` that run and are not yet part of the outage.
    async fn new_among(&self, mut names: Vec<String>, systemctl: &Systemctl) -> Result<Vec<Unit>, Error> {
        names.sort();
        names.dedup();
        names.retain(|name| !self.all().any(|unit| unit.name() == name));
        let found = systemctl.show_all(&names.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        Ok(found.into_iter().filter(Unit::is_up).collect())
    }

    /// All the units, each behind those that it is ordered after. The late ones come last, each behind those that need it.
    pub(crate) fn in_start_order(&self) -> Vec<&Unit> {
        let (late, early) = self.all().partition(|unit| self.is_late(unit));
        let mut all = ordered(early, |unit, other| unit.lists(&["After"], other));
        all.extend(ordered(late, |unit, other| other.lists(&NEEDS, unit)));
        all
    }

    /// Whether systemd might stop the unit again at once, if it were started before those that need it.
    fn is_late(&self, unit: &Unit) -> bool {
        unit.stops_when_unneeded() || self.indirect.iter().any(|other| other.name() == unit.name())
    }

    /// Whether the unit must start after one of the late ones, which only an ordinary start brings about.
    pub(crate) fn waits_for_late(&self, unit: &Unit) -> bool {
        self.all().any(|other| self.is_late(other) && unit.lists(&["After"], other))
    }
}

/// Puts each unit behind those that it waits for. A cycle is broken at its first unit.
fn ordered(mut left: Vec<&Unit>, waits_for: impl Fn(&Unit, &Unit) -> bool) -> Vec<&Unit> {
    let mut ordered = Vec::new();
    while !left.is_empty() {
        let next = left.iter().position(|unit| !left.iter().any(|other| waits_for(unit, other)));
        ordered.push(left.remove(next.unwrap_or(0)));
    }
    ordered
}

/// The units that Squall itself depends on, as the names in cgroup paths. A unit's cgroup has the unit's name.
struct Spared {
    /// Those of this process and of its ancestors.
    above_squall: Vec<String>,
    /// On a node, those of the processes that listen on the kubelet's port.
    node_link: Option<Vec<String>>,
}

impl Spared {
    fn find(link_port: Option<u16>) -> Self {
        let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
        let listeners = |port| {
            let pids = pids_on_port(port, None).unwrap_or_default();
            cgroup_names(pids.into_iter().filter_map(|pid| Process::new(pid).ok()))
        };
        Self {
            above_squall: cgroup_names(std::iter::successors(Process::myself().ok(), parent)),
            node_link: link_port.map(listeners),
        }
    }

    /// What people or Squall need the unit for, if anything.
    fn use_of(&self, unit: &Unit) -> Option<&'static str> {
        let names = unit.listed(&["Names"]);
        let stems: Vec<&str> =
            names.iter().filter_map(|name| name.rsplit_once('.')?.0.split('@').next()).collect();
        let is_among = |usual: &[&str]| stems.iter().any(|stem| usual.contains(stem));
        let holds = |cgroups: &[String]| cgroups.iter().any(|name| name == unit.name());
        if self.node_link.as_ref().is_some_and(|cgroups| holds(cgroups) || is_among(&NODE_LINK)) {
            return Some(
                "Squall reaches this node through it, and so would lose the fault; use `in: {ssh: HOST}`",
            );
        }
        let vital = VITAL.iter().find(|(usual, _)| is_among(usual)).map(|(_, why)| *why);
        vital.or(holds(&self.above_squall).then_some("Squall or the program that started it runs in it"))
    }
}

/// The reason why the unit must not be stopped, if there is one.
fn danger_of(unit: &Unit, spared: &Spared) -> Option<&'static str> {
    let has_action =
        ["SuccessAction", "FailureAction"].iter().any(|key| !["", "none"].contains(&unit.get(key)));
    let is_restartable = unit.name().rsplit_once('.').is_some_and(|(_, sort)| RESTARTABLE.contains(&sort));
    match spared.use_of(unit) {
        Some(why) => Some(why),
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

/// The names in the cgroup paths of these processes.
fn cgroup_names(processes: impl Iterator<Item = Process>) -> Vec<String> {
    let groups = processes.filter_map(|process| process.cgroups().ok());
    let paths: Vec<String> = groups.flat_map(|groups| groups.0).map(|group| group.pathname).collect();
    // systemd puts a `_` before a name that could be taken for a file of the cgroup.
    paths
        .iter()
        .flat_map(|path| path.split('/'))
        .flat_map(|name| [name, name.trim_start_matches('_')])
        .map(str::to_owned)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kubelet_and_the_runtime_are_refused_only_on_a_node() {
        let is_refused = |name: &str, spared: &Spared| {
            let shown = format!("Id={name}\nNames={name}\nLoadState=loaded\nCanStart=yes");
            danger_of(&Unit::parse_all(&shown)[0], spared)
                .is_some_and(|why| why.contains("reaches this node"))
        };
        let node = Spared { above_squall: Vec::new(), node_link: Some(vec!["listener.service".to_owned()]) };
        let host = Spared::find(None);
        for name in ["kubelet.service", "containerd.service", "docker.socket", "listener.service"] {
            assert!(is_refused(name, &node) && !is_refused(name, &host), "{name}");
        }
        assert!(!is_refused("redis.service", &node));
    }
}
