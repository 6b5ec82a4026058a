//! What some of Linux's kinds need of the machine, as `squall doctor` checks it.

use rustix::fs::{Access, access};
use rustix::thread::{CapabilitySet, capabilities};
use squall_core::failed;
use squall_core::fault::{Finding, Requirement};

use super::net::support;
use super::systemd::Systemctl;

pub(crate) const FIREWALL: Requirement =
    Requirement { name: "nftables", check: || Box::pin(async { support::firewall() }) };
pub(crate) const NETEM: Requirement =
    Requirement { name: "netem", check: || Box::pin(async { support::qdisc("netem") }) };
pub(crate) const TBF: Requirement =
    Requirement { name: "tbf", check: || Box::pin(async { support::qdisc("tbf") }) };
pub(crate) const DELAY: Requirement =
    Requirement { name: "packet delays", check: || Box::pin(async { support::delay() }) };
pub(crate) const HOSTS_FILE: Requirement =
    Requirement { name: "the hosts file", check: || Box::pin(async { hosts_file() }) };
pub(crate) const SYSTEMD: Requirement = Requirement {
    name: "systemd",
    check: || Box::pin(async { Systemctl::find().map(|_| "works".to_owned()) }),
};
/// What `in: {container: NAME}` takes, whatever the kind.
pub const ENTERING_CONTAINERS: Requirement =
    Requirement { name: "entering containers", check: || Box::pin(entering()) };

pub(crate) fn has_capabilities(wanted: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|ours| ours.effective.contains(wanted))
}

async fn entering() -> Finding {
    crate::container::check_runtime().await?;
    if !has_capabilities(CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_PTRACE) {
        return Err(failed!("needs root, on the machine where the engine runs"));
    }
    Ok("works for containers whose processes can be seen from here; `--dry-run` checks one".to_owned())
}

fn hosts_file() -> Finding {
    access("/etc/hosts", Access::WRITE_OK)
        .map(|()| "works".to_owned())
        .map_err(|_| failed!("needs the right to write /etc/hosts"))
}
