//! Changes a network namespace through netlink, with no need for `nft` or `tc`.

pub(crate) mod delaying;
pub(crate) mod diversion;
pub(crate) mod dns;
mod draw;
pub(crate) mod dropping;
pub(crate) mod filter;
mod headers;
mod kubelet;
pub(crate) mod namespace;
mod netlink;
pub(crate) mod nft;
mod peers;
mod queue;
pub(crate) mod session;
pub(crate) mod shaping;
pub(crate) mod sockets;
pub(crate) mod support;
pub(crate) mod target;
mod uapi;
