//! A container as the engine showed it at one moment.

use std::fs;
use std::time::Duration;

use serde_json::Value;
use squall_core::words::quote;

const DEFAULT_GRACE: u64 = 10;
pub(super) const LONGEST_GRACE: u64 = 300;

pub(crate) struct Snapshot(pub(crate) Value);

impl Snapshot {
    pub(super) fn id(&self) -> &str {
        self.0["Id"].as_str().unwrap_or_default()
    }

    pub(super) fn name(&self) -> &str {
        self.0["Name"].as_str().unwrap_or_default().trim_start_matches('/')
    }

    pub(super) fn describe(&self) -> String {
        format!("container {}", quote(self.name()))
    }

    pub(super) fn claim(&self) -> String {
        format!("container:{}", self.id())
    }

    /// The start time, which tells one run of a container from the next.
    pub(super) fn started_at(&self) -> &str {
        self.0["State"]["StartedAt"].as_str().unwrap_or_default()
    }

    pub(super) fn lowest_address(&self) -> Option<std::net::Ipv4Addr> {
        let networks = self.0["NetworkSettings"]["Networks"].as_object()?.values();
        networks.filter_map(|network| network["IPAddress"].as_str()?.parse().ok()).min()
    }

    /// Whether the container runs or is paused. One that waits to be restarted does not run.
    pub(crate) fn is_running(&self) -> bool {
        self.0["State"]["Running"] == true && !self.is_restarting()
    }

    pub(crate) fn is_restarting(&self) -> bool {
        self.0["State"]["Restarting"] == true
    }

    pub(super) fn has_failed(&self) -> bool {
        self.0["State"]["ExitCode"] != 0
    }

    /// Whether its restart policy starts it again after it has exited by itself, with a failure or without.
    pub(super) fn restarts_after(&self, has_failed: bool) -> bool {
        let policy = &self.0["HostConfig"]["RestartPolicy"];
        let most = policy["MaximumRetryCount"].as_u64().filter(|most| *most > 0);
        match policy["Name"].as_str() {
            Some("always" | "unless-stopped") => true,
            Some("on-failure") => {
                has_failed && most.is_none_or(|most| self.0["RestartCount"].as_u64() < Some(most))
            }
            _ => false,
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.0["State"]["Paused"] == true
    }

    pub(super) fn label(&self, key: &str) -> &str {
        self.0["Config"]["Labels"][key].as_str().unwrap_or_default()
    }

    /// How long the container has to exit before Docker sends SIGKILL. A negative setting means no limit, and is
    /// capped.
    pub(super) fn grace(&self) -> Duration {
        let own = self.0["Config"]["StopTimeout"].as_i64();
        let seconds = own.map_or(DEFAULT_GRACE, |seconds| seconds.try_into().unwrap_or(LONGEST_GRACE));
        Duration::from_secs(seconds.min(LONGEST_GRACE))
    }

    /// Whether this process runs in it, or borrows its network.
    ///
    /// A cgroup namespace hides the id, but the mounts still show it, or the container's top layer.
    pub(crate) fn holds_squall(&self) -> bool {
        let read = |file| fs::read_to_string(format!("/proc/self/{file}")).unwrap_or_default();
        let layer = self.0["GraphDriver"]["Data"]["UpperDir"].as_str().filter(|layer| !layer.is_empty());
        read("cgroup").contains(self.id())
            || read("mountinfo").lines().any(|mount| match mount.split(' ').nth(4) {
                Some("/etc/hostname") => mount.contains(self.id()),
                Some("/") => layer.is_some_and(|layer| mount.contains(layer)),
                _ => false,
            })
    }
}
