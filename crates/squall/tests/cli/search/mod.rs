//! `squall find` and `squall explore`, against services whose weaknesses are known.

mod accepted;
mod classes;
mod explore;
mod find;
mod gateway;
mod graphs;
mod stalls;
mod state;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::support::Reply;

/// Whether a GET gets a 200 in time.
pub(crate) fn answers(address: &str, patience: Duration) -> bool {
    let call = || {
        let mut stream = TcpStream::connect(address)?;
        let mut status = [0; 12];
        stream.set_read_timeout(Some(patience))?;
        stream.write_all(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")?;
        stream.read_exact(&mut status).map(|()| status.ends_with(b"200"))
    };
    call().unwrap_or(false)
}

pub(crate) fn reply(is_well: bool) -> Reply {
    Reply::Status(if is_well { 200 } else { 503 }, String::new())
}
