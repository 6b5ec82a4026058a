//! An order service with three hooks. `examples/failpoint.chaos.yaml` starts it and arms them.
//!
//! ```text
//! SQUALL_FAILPOINT='*' SQUALL_FAILPOINT_TOKEN=example-token \
//!     cargo run -p squall-failpoint --example orders -- 127.0.0.1:18090 127.0.0.1:18091
//! ```

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;
use std::{env, thread};

use squall_failpoint::{Injected, global};

const WORKERS: usize = 16;
const TIME_LIMIT: Duration = Duration::from_secs(2);

fn main() -> io::Result<()> {
    let (Some(address), Some(control)) = (env::args().nth(1), env::args().nth(2)) else {
        return Err(io::Error::other("usage: orders ADDRESS CONTROL_ADDRESS"));
    };
    // Opens no port unless SQUALL_FAILPOINT lists a hook.
    global().listen(control)?;

    let listener = TcpListener::bind(address)?;
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| listener.incoming().flatten().for_each(|stream| drop(serve(&stream))));
        }
    });
    Ok(())
}

/// Copes with a failed write by queueing the order, and with a panic by sending no receipt.
fn take_order() -> String {
    let stored = if write_to_database().is_ok() { "database" } else { "queue" };
    let receipt = std::panic::catch_unwind(send_receipt).is_ok();
    format!(r#"{{"order":"accepted","stored":"{stored}","receipt":{receipt}}}"#)
}

fn write_to_database() -> Result<(), Injected> {
    global().blocking_delay("db-slow", Duration::from_millis(200));
    global().fail("db-write")
}

fn send_receipt() {
    global().panic("receipt");
}

/// Takes any request for an order.
fn serve(mut stream: &TcpStream) -> io::Result<()> {
    stream.set_read_timeout(Some(TIME_LIMIT))?;
    stream.set_write_timeout(Some(TIME_LIMIT))?;
    for line in BufReader::new(stream.take(8 << 10)).lines() {
        if line?.is_empty() {
            break;
        }
    }
    let body = take_order();
    let length = body.len();
    let response = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}");
    stream.write_all(response.as_bytes())
}
