#![allow(clippy::unwrap_used)]

mod confidence;
mod judge;
mod parsers;
mod search;
