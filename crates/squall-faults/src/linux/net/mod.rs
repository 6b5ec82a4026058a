//! The `net.*` and `dns.*` kinds. They speak netlink themselves, and need neither `nft` nor `tc`.

mod address;
pub(crate) mod bandwidth;
pub(crate) mod corrupt;
pub(crate) mod delay;
pub(crate) mod dns;
mod dropping;
pub(crate) mod duplicate;
mod filter;
pub(crate) mod loss;
mod netlink;
mod nft;
mod packets;
pub(crate) mod partition;
mod queue;
pub(crate) mod reorder;
pub(crate) mod shaping;
mod stack;
pub(crate) mod support;
