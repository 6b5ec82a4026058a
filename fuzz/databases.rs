//! Fuzzes the parsers of PostgreSQL, MySQL and Redis. `fuzz/run` starts it.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| squall_proxy::converse(input));
