#![allow(clippy::unwrap_used)]

mod judge;
mod parsers;
