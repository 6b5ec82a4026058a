//! A binary of its own, because it counts the descriptors and memory of its whole process.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod web;

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use squall_proxy::{Action, Config, ConnectionAction, Direction, Protocol, Proxy, Rule};

const ADDRESSES: usize = 10;
const BATCH: usize = 50;
const HANG: Duration = Duration::from_secs(60);
/// Less than three bytes a connection.
const HEAP_SLACK: usize = 256 << 10;
/// Resident memory also holds what the allocator keeps for later, so its bound is looser.
const RESIDENT_SLACK: usize = 16 << 20;

/// Counts live bytes exactly.
struct Counting;

static HEAP: AtomicUsize = AtomicUsize::new(0);

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises about `layout` hold for this call too.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the block came from `alloc` above, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Sockets, and all other descriptors.
fn descriptors() -> (usize, usize) {
    let links = std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fd.ok()?.path().read_link().ok());
    let (sockets, others): (Vec<_>, Vec<_>) =
        links.partition(|link| link.to_string_lossy().starts_with("socket:"));
    (sockets.len(), others.len())
}

fn resident() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    size.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < HANG, "{what}: {:?} descriptors, {HEAP:?} bytes", descriptors());
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn any_rule(random: &mut ChaCha8Rng) -> Rule {
    let time = Duration::from_micros([0, 200, 3_600_000_000][random.next_u32() as usize % 3]);
    let actions = [
        ConnectionAction::Delay { delay: time, early: time, late: time },
        ConnectionAction::Throttle { rate: 1_000 },
        ConnectionAction::Slice { size: 4_096, variation: 100, pause: time },
        ConnectionAction::Stall,
        ConnectionAction::SlowClose { delay: time },
        ConnectionAction::Reset { after: time },
        ConnectionAction::Limit { bytes: 10 },
        ConnectionAction::Discard { close_after: Some(time) },
    ];
    let direction =
        [Direction::Upstream, Direction::Downstream, Direction::Both][random.next_u32() as usize % 3];
    let action = actions[random.next_u32() as usize % actions.len()];
    Rule { percent: 60.0, seed: random.next_u64(), action: Action::Connection(direction, action) }
}

/// Opens a batch of connections, and ends each side in its own way while rules come and go.
fn churn(proxy: &Proxy, upstream: &TcpListener, random: &mut ChaCha8Rng) {
    let connect =
        |_| [TcpStream::connect(proxy.local_addr().unwrap()).unwrap(), upstream.accept().unwrap().0];
    let peers: Vec<_> = (0..BATCH).flat_map(connect).collect();
    let mut _armed = Vec::new();
    for (number, mut peer) in peers.into_iter().enumerate() {
        if number % 20 == 0 {
            _armed = (0..random.next_u32() % 3).map(|_| proxy.arm(any_rule(random)).unwrap()).collect();
        }
        // A rule or the other side may have ended the connection already.
        peer.set_nonblocking(true).unwrap();
        let _ = peer.write(&[7; 40_000][..[0, 5, 100, 40_000][random.next_u32() as usize % 4]]);
        end(peer, random);
    }
}

/// `peer` must not block.
fn end(mut peer: TcpStream, random: &mut ChaCha8Rng) {
    match random.next_u32() % 4 {
        0 => _ = socket2::SockRef::from(&peer).set_linger(Some(Duration::ZERO)),
        1 => _ = peer.shutdown(Shutdown::Write),
        2 => _ = peer.read(&mut [0; 1_024]),
        _ => {}
    }
}

#[test]
#[ignore = "opens 100,000 connections"]
fn descriptors_and_memory_come_back_after_a_hundred_thousand_connections() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let rigs: Vec<_> = (1..=ADDRESSES)
        .map(|host| {
            let listen = format!("127.77.0.{host}:0");
            let upstream = TcpListener::bind(&listen).unwrap();
            // On Linux this also limits `accept`.
            socket2::SockRef::from(&upstream).set_read_timeout(Some(HANG)).unwrap();
            let address = upstream.local_addr().unwrap().to_string();
            let config = Config { listen, upstream: address, protocol: Protocol::Tcp, ..Config::default() };
            let web = runtime.block_on(web::start(&config.listen));
            (runtime.block_on(Proxy::start(config)).unwrap(), upstream, web)
        })
        .collect();
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let (sockets, others) = descriptors();
    let mut run = |connections: usize| {
        for (batch, (proxy, upstream, web)) in rigs.iter().cycle().take(connections / BATCH).enumerate() {
            match batch / ADDRESSES % 20 {
                0 => web::churn(web, web::HTTP2, &mut random),
                1 | 2 => web::churn(web, web::HTTP1, &mut random),
                _ => churn(proxy, upstream, &mut random),
            }
        }
        wait_until("sockets are left open", || descriptors().0 == sockets);
    };

    // Each worker makes its buffer and its pipe on first use.
    run(5_000);
    let workers = std::thread::available_parallelism().unwrap().get().min(8);
    let heap = HEAP.load(Relaxed);
    let resident_before = resident();
    run(100_000);
    wait_until("memory is left in use", || HEAP.load(Relaxed) <= heap + HEAP_SLACK);
    let grown = resident().saturating_sub(resident_before);
    println!(
        "the heap grew by {} bytes, and resident memory by {grown}",
        HEAP.load(Relaxed).saturating_sub(heap)
    );
    assert!(grown <= RESIDENT_SLACK);
    assert!(descriptors().1 <= others + 2 * workers);
}
