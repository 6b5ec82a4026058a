//! The facts that a kind declares about itself, so that no other code has to guess them from its name.

use serde::{Deserialize, Serialize};

/// What a fault does to the callers of its target. Reports record it, and `diagnose` chooses remedies by it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Impact {
    /// Calls take long, or never end.
    Slows,
    /// The target cannot be reached, so calls either hang or fail.
    CutsOff,
    /// Calls get an error, or no connection.
    Rejects,
    /// Open connections are lost, and new ones work.
    DropsConnections,
    /// A call may have been carried out although its answer never came.
    LosesAnswers,
    /// Answers arrive damaged.
    Corrupts,
    /// An instance of the target is ended.
    Kills,
    /// CPU, memory or disk bandwidth runs short.
    Starves,
    /// Writes fail for lack of space.
    FillsDisk,
    /// The impact depends on the parameters or on the target, as for a command or a deleted file.
    Varies,
    /// The record does not say: it is from a plugin, another tool or another version of Squall.
    #[default]
    #[serde(other)]
    Undeclared,
}

impl Impact {
    pub fn is_undeclared(&self) -> bool {
        *self == Self::Undeclared
    }
}

/// What a kind acts on. It decides where the kind can run, and what a scenario must set up around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Surface {
    /// HTTP requests that pass through a proxy.
    HttpRequests,
    /// gRPC calls that pass through a proxy.
    GrpcCalls,
    /// The statements of a database that pass through a proxy.
    Statements,
    /// TCP connections that pass through a proxy.
    TcpConnections,
    /// Attempts to connect, which only a proxy with no `listen` sees.
    ConnectAttempts,
    /// A service, through a control endpoint of its own.
    Service,
    /// Kubernetes objects, through the cluster's API.
    Cluster,
    /// Containers, through Docker's API.
    Containers,
    /// The CPU, memory or disk of the place where the fault runs, which takes no privilege.
    Resources,
    /// The processes, files, ports or network of a machine.
    Machine,
    /// Whatever the scenario's own shell commands act on.
    Commands,
}

impl Surface {
    pub fn is_behind_a_proxy(self) -> bool {
        use Surface::{ConnectAttempts, GrpcCalls, HttpRequests, Statements, TcpConnections};
        matches!(self, HttpRequests | GrpcCalls | Statements | TcpConnections | ConnectAttempts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impact_from_a_newer_version_is_read_as_undeclared() {
        let read = |text| serde_json::from_str::<Impact>(text).unwrap();
        assert_eq!(read(r#""cutsOff""#), Impact::CutsOff);
        assert_eq!(read(r#""skewsClocks""#), Impact::Undeclared);
    }
}
