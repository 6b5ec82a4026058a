//! Two proxies that mirror a third. The test carries their messages, and so decides when each arrives.

use std::sync::Arc;

use squall_proxy::{CallAction, CallName, Link, Mirror, Mirrors, Protocol, Proxy, RequestMatch, Tls};

use crate::support::{GET, OK, Peer, Rig, always, block_on, matching, post, respond, wait_for, wait_until};

struct Place {
    proxy: Arc<Proxy>,
    upstream: std::net::TcpListener,
    mirror: Mirror,
    link: Link,
}

fn naming(call: &CallName) -> String {
    call.spell(|path, _| path.to_owned())
}

fn mirrored() -> (Proxy, [Place; 2]) {
    let (original, mirrors) =
        (Proxy::without_port(Protocol::Http, Tls::default()).unwrap(), Mirrors::new("pod"));
    original.act_in(&mirrors);
    let place = |_| {
        let Rig { proxy, upstream } = Rig::http();
        let proxy = Arc::new(proxy);
        Place {
            mirror: Mirror::new(proxy.clone(), |path, _| path.to_owned(), naming),
            proxy,
            upstream,
            link: mirrors.link(),
        }
    };
    (original, [0, 1].map(place))
}

impl Place {
    /// Takes the present orders, and answers them.
    fn exchange(&mut self, original: &Proxy) {
        let round = self.link.round();
        self.mirror.obey(original.orders_for(&self.link));
        self.mirror.report().into_iter().for_each(|report| original.absorb(&self.link, report));
        self.link.confirm(round);
    }

    fn send(&self, request: &str) -> Peer {
        let client = Peer::connect(self.proxy.local_addr().unwrap());
        client.send(request);
        client
    }

    fn status(&self) -> u16 {
        self.send(GET).response().0
    }

    /// Sends a write, which the upstream carries out. Gives the client.
    fn write(&self) -> Peer {
        let client = self.send(&(post(2) + "42"));
        let server = Peer::new(wait_for("the write arrives", || self.upstream.accept().ok()).0);
        server.read_through("42");
        server.send(OK);
        client
    }
}

#[test]
fn the_original_has_the_sum_of_its_mirrors_and_its_rule_ends_in_them() {
    let (original, mut places) = mirrored();
    original.start_census(|path, _| path.to_owned());
    let (failing, _others) = (original.arm(respond(500)).unwrap(), original.arm(respond(200)).unwrap());
    places.iter_mut().for_each(|place| place.exchange(&original));
    assert_eq!([places[0].status(), places[1].status(), places[1].status()], [500; 3]);
    for _ in 0..2 {
        places.iter_mut().for_each(|place| place.exchange(&original));
        assert_eq!(
            (failing.stats().touched, failing.chosen_calls().len(), original.requests()),
            (3, 3, Some(3))
        );
        assert_eq!(original.activity().calls.values().map(|count| count.calls).collect::<Vec<_>>(), [3]);
    }
    failing.wind_down();
    places[0].exchange(&original);
    assert_eq!(places[0].status(), 200);
}

#[test]
fn calls_beyond_the_names_that_a_census_keeps_are_still_counted() {
    let (original, mut places) = mirrored();
    original.start_census(|path, _| path.to_owned());
    let _answering = original.arm(respond(200)).unwrap();
    for (number, place) in places.iter_mut().enumerate().take(2) {
        place.exchange(&original);
        for route in 0..205 {
            let request = format!("GET /{number}/{route} HTTP/1.1\r\nHost: a\r\n\r\n");
            place.send(&request).read_through("\r\n\r\n");
        }
        place.exchange(&original);
    }
    assert_eq!((original.activity().calls.len(), original.activity().all_calls()), (200, 410));
}

#[test]
fn times_counts_over_all_mirrors_and_follows_the_calls() {
    let (original, mut places) = mirrored();
    let twice = RequestMatch { times: Some(2), ..RequestMatch::default() };
    let (failing, _others) =
        (original.arm(matching(twice, respond(500))).unwrap(), original.arm(respond(200)).unwrap());
    places.iter_mut().for_each(|place| place.exchange(&original));
    assert_eq!([places[0].status(), places[1].status()], [500, 200]);
    wait_until("the other mirror gets the turn", || {
        places.iter_mut().for_each(|place| place.exchange(&original));
        places[1].status() == 500
    });
    for _ in 0..3 {
        places.iter_mut().for_each(|place| place.exchange(&original));
        assert_eq!([places[0].status(), places[1].status()], [200; 2]);
    }
    assert_eq!(failing.stats().touched, 2);
}

#[test]
fn a_write_that_is_repeated_at_another_mirror_counts_even_if_that_reports_first() {
    let (original, mut places) = mirrored();
    let watched = original.watch_writes(naming);
    let once = RequestMatch { times: Some(1), ..RequestMatch::default() };
    let _losing = original.arm(matching(once, always(CallAction::LoseResponse))).unwrap();
    places.iter_mut().for_each(|place| place.exchange(&original));
    assert_eq!(places[0].write().rest(), "");
    assert_eq!(places[1].write().response().0, 200);
    places.iter_mut().rev().for_each(|place| place.exchange(&original));
    let counts: Vec<_> =
        watched.counts().into_values().map(|count| (count.withheld, count.repeated)).collect();
    assert_eq!(counts, [(1, 1)]);
}

#[test]
fn a_mirror_that_does_not_answer_is_a_gap_and_one_that_has_gone_is_not() {
    block_on(async {
        tokio::time::pause();
        let mirrors = Mirrors::new("pod");
        drop(mirrors.link());
        mirrors.catch_up().await;
        assert_eq!(mirrors.gap(), None);
        let _silent = mirrors.link();
        mirrors.catch_up().await;
        assert_eq!(mirrors.breakage().unwrap(), "a pod did not answer within 5s");
    });
}

#[test]
fn two_servers_that_are_asked_for_at_once_each_get_their_own_address() {
    block_on(async {
        let mirrors = Mirrors::new("pod");
        let link = mirrors.link();
        let place = async {
            loop {
                let round = link.round();
                if let Some(wanted) = link.wanted() {
                    link.note_reached(&wanted, ([10, 0, 0, 1], wanted.1).into());
                }
                link.note_reached(&("earlier".to_owned(), 9), ([10, 0, 0, 1], 9).into());
                link.confirm(round);
                link.round_after(round).await;
            }
        };
        let both = async { tokio::join!(mirrors.reach("one", 1), mirrors.reach("other", 2)) };
        let (one, other) = tokio::select! { both = both => both, never = place => never };
        assert_eq!([one, other].map(|address| address.unwrap().port()), [1, 2]);
    });
}
