//! The `net.*` and `dns.*` kinds. They speak netlink themselves, and need neither `nft` nor `tc`.

mod address;
pub(crate) mod dns;
mod dropping;
mod filter;
pub(crate) mod loss;
mod netlink;
mod nft;
mod packets;
pub(crate) mod partition;
mod stack;
