//! Which other machines are meant: hosts that SSH reaches, and the nodes of a cluster.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::diagnostic::{Invalid, Problem};
use crate::document::OneOrMany;
use crate::pods::{Labels, ObjectName};
use crate::policy::Need;
use crate::words::quote;

/// A host as `[USER@]HOST[:PORT]`, where HOST may be an alias from the user's SSH config.
///
/// No part begins with `-` or has a character that a shell would read, since `ssh` may put it into a `ProxyCommand`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SshHost {
    pub user: Option<String>,
    pub name: String,
    pub port: Option<u16>,
}

crate::parsed_from_text!(SshHost, { "type": "string", "x-value": "host" });

impl FromStr for SshHost {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse(text.trim()).ok_or_else(|| {
            // What stands before an `@` may hold a password.
            let shown = text.rsplit_once('@').map_or(text.to_owned(), |(_, host)| format!("…@{host}"));
            let help = "write `HOST`, `USER@HOST` or `USER@HOST:PORT`, and several hosts as a list";
            Invalid::new(format!("{} is not a host for SSH", quote(&shown)), help)
        })
    }
}

impl SshHost {
    fn parse(text: &str) -> Option<Self> {
        let is_plain = |part: &str, others: &str| {
            !part.is_empty()
                && !part.starts_with('-')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        let is_v6 = |name: &str| name.parse::<Ipv6Addr>().is_ok();
        let (user, address) = text.rsplit_once('@').map_or((None, text), |(user, rest)| (Some(user), rest));
        let (name, port) = match address.rsplit_once(':') {
            Some((name, port)) if !is_v6(address) && !address.ends_with(']') => {
                (name, Some(port.parse().ok().filter(|port| *port > 0)?))
            }
            _ => (address, None),
        };
        let bracketed = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
        let name = bracketed.filter(|name| is_v6(name)).unwrap_or(name);
        let is_valid =
            (is_v6(name) || is_plain(name, "._-")) && user.is_none_or(|user| is_plain(user, "._-@"));
        is_valid.then(|| Self { user: user.map(str::to_owned), name: name.to_owned(), port })
    }
}

impl fmt::Display for SshHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, name, port } = self;
        user.iter().try_for_each(|user| write!(f, "{user}@"))?;
        match port {
            Some(port) if name.contains(':') => write!(f, "[{name}]:{port}"),
            Some(port) => write!(f, "{name}:{port}"),
            None => name.fmt(f),
        }
    }
}

impl Serialize for SshHost {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

/// Nodes of a Kubernetes cluster. A node must fit every key that is given.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct NodeSelector {
    /// Only the node of this name, or the nodes of these names.
    pub node: Option<OneOrMany<ObjectName>>,
    /// Only nodes that have all of these labels.
    pub labels: Option<Labels>,
    /// The namespace for Squall's own pod on each node, which must admit privileged pods. Default: default.
    pub namespace: Option<ObjectName>,
}

impl NodeSelector {
    pub fn names(&self) -> &[ObjectName] {
        self.node.as_ref().map_or(&[], |names| &names.0)
    }

    pub fn check(&self) -> Vec<Problem> {
        match &self.labels {
            Some(labels) => labels.check("labels").into_iter().collect(),
            None if self.node.is_some() => Vec::new(),
            None => vec![Problem::new("node", "no node is chosen", "add `node` or `labels`")],
        }
    }

    /// The grants that the selector's text calls for. A node that is found by its labels needs one too.
    pub fn needs(&self) -> Vec<Need> {
        let nodes = self.names().iter().map(|name| Need::Node(name.to_string()));
        nodes.chain(self.namespace.iter().map(|name| Need::Namespace(name.to_string()))).collect()
    }
}

/// Such as "node `a`", or "the nodes with labels `pool=web`".
impl fmt::Display for NodeSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.names() {
            [] => "the nodes".fmt(f)?,
            names => named("node", names).fmt(f)?,
        }
        self.labels.iter().try_for_each(|labels| write!(f, " with labels {}", quote(&labels.to_string())))
    }
}

/// Such as "host `a`", or "the hosts `a`, `b`".
pub(crate) fn named(noun: &str, names: &[impl ToString]) -> String {
    let quoted: Vec<String> = names.iter().map(|name| quote(&name.to_string())).collect();
    match quoted.as_slice() {
        [only] => format!("{noun} {only}"),
        several => format!("the {noun}s {}", several.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_read_into_its_parts_and_written_back() {
        for (text, user, name, port) in [
            ("web-1", None, "web-1", None),
            ("deploy@10.0.0.2:2222", Some("deploy"), "10.0.0.2", Some(2222)),
            ("ann@corp.test@db", Some("ann@corp.test"), "db", None),
            ("fd00::2", None, "fd00::2", None),
            ("root@[fd00::2]:22", Some("root"), "fd00::2", Some(22)),
        ] {
            let host: SshHost = text.parse().unwrap();
            assert_eq!((host.user.as_deref(), host.name.as_str(), host.port), (user, name, port));
            assert_eq!(host.to_string(), text);
        }
    }

    #[test]
    fn nothing_that_ssh_or_a_shell_would_interpret_is_a_host() {
        for text in
            ["", "-oProxyCommand=x", "-l@a", "a b", "a;b", "$(a)", "`a`@b", "a,b", "a:0", "a:x", "[a]", "@a"]
        {
            assert!(text.parse::<SshHost>().is_err(), "{text}");
        }
        assert!(!"ann:hunter2@db".parse::<SshHost>().unwrap_err().message.contains("hunter2"));
    }
}
