//! Squall's own lack of resources is told from other errors, recorded, and waited out.

use crate::http2::{Client, run};
use crate::support::{FOREVER, Rig, delay, wait_until};

#[cfg(unix)]
#[test]
fn errors_are_classified_even_when_wrapped() {
    use std::io;

    use rustix::io::Errno;
    use squall_proxy::Shortage;

    let clause = |error: io::Error| Shortage::of(&error).map(|shortage| shortage.to_string());
    assert!(clause(Errno::MFILE.into()).unwrap().starts_with("ran out of file descriptors (the limit is "));
    assert!(clause(io::Error::other(io::Error::from(Errno::NFILE))).unwrap().contains("the machine's"));
    assert!(clause(Errno::NOBUFS.into()).unwrap().contains("memory"));
    for other in [Errno::CONNREFUSED, Errno::CONNRESET, Errno::TIMEDOUT] {
        assert_eq!(clause(other.into()), None);
    }
}

#[test]
fn a_connection_at_its_limit_of_streams_is_a_shortage() {
    let rig = Rig::http();
    let rule = rig.arm(delay(FOREVER));
    run(async {
        let client = Client::new(&rig).await;
        let mut held = Vec::new();
        for _ in 0..1023 {
            held.push(client.get("/").await);
        }
        wait_until("they are held", || rule.stats().waiting == 1023);
        assert_eq!(rig.proxy.shortage(), None);
        held.push(client.get("/").await);
        wait_until("the limit is named", || {
            rig.proxy.shortage().is_some_and(|shortage| shortage.to_string().contains("the limit is 1024"))
        });
    });
}

/// The rest of the process takes every descriptor, while two accepted clients still need an upstream.
#[cfg(target_os = "linux")]
#[test]
fn accepted_clients_get_through_when_the_process_has_no_descriptor_left() {
    use crate::support::{GET, OK, has_few_descriptors};
    if !has_few_descriptors("shortages::accepted_clients_get_through_when_the_process_has_no_descriptor_left")
    {
        return;
    }
    let rig = Rig::http();
    let rule = rig.arm(delay(FOREVER));
    let clients = [rig.request(GET), rig.request(GET)];
    wait_until("both are accepted", || rule.stats().waiting == 2);
    let _hoard: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
    drop(rule);
    wait_until("the shortage is recorded", || rig.proxy.shortage().is_some());
    let servers = [rig.accept(), rig.accept()];
    for server in &servers {
        server.expect(GET);
        server.send(OK);
    }
    clients.iter().for_each(|client| client.expect(OK));
    assert!(rig.proxy.shortage().unwrap().to_string().contains("(the limit is 128); raise `ulimit -n`"));
}
