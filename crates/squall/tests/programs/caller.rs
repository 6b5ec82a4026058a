//! A program for the tests of interception to run unchanged. It uses only the standard library.
//!
//! `caller STEP…` carries out its steps, and exits with 1 if one fails. `caller serve ADDRESS STEP…` carries them out
//! for each request to `/work`, and `serve-404` for every request, which it then turns away.
//!
//! A step is `VERB=ADDRESS`, and `$NAME` is the address in that variable. Addresses
//! with `,` between them are tried in turn until one works.

#![allow(clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::process::ExitCode;
use std::time::Duration;

/// How long a call with a timeout waits. The fault that it meets lasts far longer, or does not make it wait at all.
const TIMEOUT: Duration = Duration::from_secs(2);

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if let [verb, address, steps @ ..] = args.as_slice()
        && verb == "serve"
    {
        for client in TcpListener::bind(address).unwrap().incoming().flatten() {
            let steps = steps.to_vec();
            std::thread::spawn(move || answer(&client, &steps));
        }
    }
    if let [verb, address, steps @ ..] = args.as_slice()
        && verb == "serve-404"
    {
        for mut client in TcpListener::bind(address).unwrap().incoming().flatten() {
            head_of(&client);
            carry_out(steps);
            let _ = client.write_all(b"HTTP/1.1 404 X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
    }
    if carry_out(&args) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn head_of(client: &TcpStream) -> Vec<String> {
    BufReader::new(client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}

fn answer(mut client: &TcpStream, steps: &[String]) -> io::Result<()> {
    let is_fine = head_of(client).first().is_none_or(|line| !line.contains("/work")) || carry_out(steps);
    write!(
        client,
        "HTTP/1.1 {} X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
        if is_fine { 200 } else { 500 }
    )
}

fn carry_out(steps: &[String]) -> bool {
    steps.iter().filter_map(|step| step.split_once('=')).all(|(verb, addresses)| {
        let is_done = addresses.split(',').any(|address| {
            let address =
                address.strip_prefix('$').map_or(address.to_owned(), |name| std::env::var(name).unwrap());
            step(verb, &address).inspect_err(|error| eprintln!("FAILED {verb}: {:?}", error.kind())).is_ok()
        });
        match verb {
            "fragile" if !is_done => std::process::abort(),
            _ => is_done || verb == "optional",
        }
    })
}

fn step(verb: &str, address: &str) -> io::Result<()> {
    match verb {
        "patient" => get(TcpStream::connect(address.trim_start_matches("http://"))?),
        "get" | "optional" | "fragile" => get(connect(address)?),
        "redis" => connect(address)?.write_all(b"*1\r\n$4\r\nPING\r\n"),
        "peer" => TcpStream::connect(address)?.peer_addr().map(|peer| println!("peer {peer}")),
        "udp" => UdpSocket::bind("127.0.0.1:0")?.send_to(b"x", address).map(drop),
        #[cfg(unix)]
        "unix" => std::os::unix::net::UnixStream::connect(address).map(drop),
        "await" => {
            while !std::fs::exists(address)? {
                std::thread::sleep(Duration::from_millis(5));
            }
            Ok(())
        }
        "pid" => std::fs::write(address, format!("{}\n", std::process::id())),
        _ => Ok(()),
    }
}

fn connect(address: &str) -> io::Result<TcpStream> {
    let first = address.trim_start_matches("http://").to_socket_addrs()?.next().unwrap();
    let stream = TcpStream::connect_timeout(&first, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT)).map(|()| stream)
}

fn get(mut stream: TcpStream) -> io::Result<()> {
    stream.write_all(
        b"GET /orders/17?token=hush1234 HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n",
    )?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    if status.ends_with(b"200") { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
}
