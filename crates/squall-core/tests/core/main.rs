#![allow(clippy::unwrap_used)]

mod confidence;
mod explore;
mod histories;
mod judge;
mod ledger;
mod parsers;
mod released;
mod search;
