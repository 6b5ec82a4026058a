//! Frees a port by means of `process.kill`, so that the same processes are spared and the same grants are needed.

use std::collections::HashSet;
use std::net::IpAddr;

use procfs::net::TcpState;
use procfs::process::{FDTarget, Process, all_processes};
use serde_json::json;
use squall_core::diagnostic::Diagnostics;
use squall_core::document::{Node, decode};
use squall_core::fault::{Context, Plan, Site};
use squall_core::policy::Need;
use squall_core::{Error, ErrorKind, failed};

use crate::linux::container::Container;
use crate::linux::process::Targets;
use crate::linux_kind::Mechanism;
use crate::process::kill::Kill;

/// The processes whose listeners keep us from holding a port.
pub(crate) struct Holders {
    kill: Kill,
    targets: Targets,
    names: Vec<String>,
}

/// Whether two listeners on one port exclude each other. One on `::` usually takes IPv4 too.
fn clash(one: IpAddr, other: IpAddr) -> bool {
    let covers = |wide: IpAddr, narrow: IpAddr| wide.is_unspecified() && (wide.is_ipv6() || narrow.is_ipv4());
    one == other || covers(one, other) || covers(other, one)
}

/// The inodes of the TCP listeners that are in the way.
fn listeners(port: u16, addresses: &[IpAddr], container: Option<&Container>) -> HashSet<u64> {
    let viewer = container.map_or_else(Process::myself, |container| Process::new(container.init.pid));
    // A kernel without IPv6 lacks one of the tables.
    let sockets = viewer.into_iter().flat_map(|viewer| [viewer.tcp(), viewer.tcp6()]).flatten().flatten();
    sockets
        .filter(|socket| socket.state == TcpState::Listen && socket.local_address.port() == port)
        .filter(|socket| addresses.iter().any(|ours| clash(*ours, socket.local_address.ip().to_canonical())))
        .map(|socket| socket.inode)
        .collect()
}

/// Those of the sockets that a process has open.
fn held_by(pid: i32, inodes: &HashSet<u64>) -> HashSet<u64> {
    let files = Process::new(pid).and_then(|process| process.fd()).into_iter().flatten().flatten();
    let sockets =
        files.filter_map(|file| if let FDTarget::Socket(inode) = file.target { Some(inode) } else { None });
    sockets.filter(|inode| inodes.contains(inode)).collect()
}

impl Holders {
    /// Finds the processes. `None` if killing could not free the port, and binding it then says why.
    pub(super) async fn plan(
        port: u16,
        addresses: &[IpAddr],
        container: Option<&Container>,
        site: &Site,
    ) -> Result<Option<Plan<Self>>, Error> {
        let inodes = listeners(port, addresses, container);
        if inodes.is_empty() {
            return Ok(None);
        }
        let params = Node::from_json(&json!({ "port": port, "count": "all", "signal": "KILL" }));
        let kill: Kill = decode(&params, &mut Diagnostics::default())
            .ok_or_else(|| failed!("cannot choose the processes on port {port}"))?;
        let Plan { target: mut targets, targets: names, mut needs, .. } = match kill.plan(site).await {
            Err(error) if matches!(error.kind, ErrorKind::NoMatch) => return Ok(None),
            plan => plan?,
        };
        // A process that has the port for UDP, or on another address, is not in the way.
        let found = std::mem::take(&mut targets.processes).into_iter().zip(names);
        let (processes, names): (Vec<_>, Vec<_>) =
            found.filter(|(process, _)| !held_by(process.pid, &inodes).is_empty()).unzip();
        let freed: HashSet<u64> =
            processes.iter().flat_map(|process| held_by(process.pid, &inodes)).collect();
        // With socket activation, the service shares its listener with a process that is spared.
        let everyone = all_processes().into_iter().flatten().flatten();
        let mut others = everyone.filter(|other| processes.iter().all(|each| each.pid != other.pid));
        if freed != inodes || others.any(|other| !held_by(other.pid, &inodes).is_empty()) {
            return Ok(None);
        }
        needs.retain(
            |need| matches!(need, Need::Process { pid, .. } if processes.iter().any(|each| each.pid == *pid)),
        );
        let targets = Targets { processes, description: names.join(" and "), ..targets };
        Ok(Some(Plan {
            needs,
            claims: targets.claims(),
            targets: names.iter().map(|name| format!("{name} is killed")).collect(),
            target: Self { kill, targets, names },
        }))
    }

    /// Kills the processes, and returns their names once they are gone. There are none if all had exited already.
    pub(super) async fn kill(self, cx: &Context) -> Result<Vec<String>, Error> {
        match self.kill.start(self.targets, cx).await {
            Err(error) if matches!(error.kind, ErrorKind::NoMatch) => Ok(Vec::new()),
            killed => killed.map(|_| self.names),
        }
    }
}
