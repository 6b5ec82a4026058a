//! Looks names up as a container does: in its own hosts file, and then at its own name servers.
//!
//! The C library cannot do this, since it reads this machine's files, and in the container's root it would load the
//! container's code.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rand::TryRng;
use rand::rngs::SysRng;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, TYPE};
use socket2::SockRef;
use squall_faults::Diversion;
use tokio::net::UdpSocket;
use tokio::time::timeout;

use crate::lines::lock;

const LARGEST_FILE: u64 = 1 << 20;
const QUERY_LIMIT: Duration = Duration::from_millis(700);
/// An attempt to connect waits while a name is looked up.
const LOOKUP_LIMIT: Duration = Duration::from_secs(2);
/// How long an answer about an address causes no further lookup.
const ANSWER_LIFETIME: Duration = Duration::from_secs(1);

pub(super) struct Resolver {
    root: File,
    known: Mutex<HashMap<String, Known>>,
}

#[derive(Default)]
struct Known {
    /// Every address that the name has had, since a program may keep using an old one, and when it last had it.
    addresses: HashMap<IpAddr, Instant>,
    misses: HashMap<IpAddr, Instant>,
    is_unsteady: bool,
}

impl Resolver {
    pub(super) fn new(root: File) -> Self {
        Self { root, known: Mutex::default() }
    }

    /// Whether the name has this address. It is enough that it has had it, unless another server is known to be there.
    pub(super) async fn has(&self, host: &str, address: IpAddr, is_of_another: bool) -> bool {
        let was_known = {
            let mut all = lock(&self.known);
            let Known { addresses, misses, .. } = all.entry(host.to_owned()).or_default();
            misses.retain(|_, at| at.elapsed() < ANSWER_LIFETIME);
            let is_known =
                addresses.get(&address).is_some_and(|at| !is_of_another || at.elapsed() < ANSWER_LIFETIME);
            if is_known || misses.contains_key(&address) {
                return is_known;
            }
            addresses.contains_key(&address)
        };
        // A lookup that fails does not show that the name has moved, and a client may go on with the address that it has.
        let found = self.look_up(host).await;
        let is_found = found.contains(&address) || (was_known && found.is_empty());
        let miss = (!is_found).then(|| (address, Instant::now()));
        lock(&self.known).entry(host.to_owned()).or_default().misses.extend(miss);
        is_found
    }

    /// Whether lookups of the name have differed, so that the container may have got an address that none of them gave.
    pub(super) fn is_unsteady(&self, host: &str) -> bool {
        lock(&self.known).get(host).is_some_and(|known| known.is_unsteady)
    }

    /// The addresses of a name, of which there are none if the lookup fails or takes too long.
    pub(super) async fn look_up(&self, host: &str) -> Vec<IpAddr> {
        let mut found = in_hosts_file(&self.read("etc/hosts"), host);
        if found.is_empty() {
            found = timeout(LOOKUP_LIMIT, self.ask_name_servers(host)).await.unwrap_or_default();
        }
        let mut all = lock(&self.known);
        let Known { addresses, is_unsteady, .. } = all.entry(host.to_owned()).or_default();
        let is_as_before =
            found.len() >= addresses.len() && found.iter().all(|each| addresses.contains_key(each));
        *is_unsteady |= !addresses.is_empty() && !found.is_empty() && !is_as_before;
        addresses.extend(found.iter().map(|address| (*address, Instant::now())));
        found
    }

    /// The text of a file in the container, which is empty if it cannot be read. No link leads out of the container.
    fn read(&self, path: &str) -> String {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let opened = openat2(&self.root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT).map(File::from);
        let mut bytes = Vec::new();
        let _ = opened.map(|file| file.take(LARGEST_FILE).read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    async fn ask_name_servers(&self, host: &str) -> Vec<IpAddr> {
        let (config, _) = resolv_conf::Config::parse_with_errors(self.read("etc/resolv.conf").as_bytes());
        for name in full_names(host, &config) {
            for server in config.get_nameservers_or_local() {
                let server = SocketAddr::new(server.into(), 53);
                match tokio::join!(ask(server, &name, TYPE::A), ask(server, &name, TYPE::AAAA)) {
                    (None, None) => {}
                    (v4, v6) => match [v4, v6].into_iter().flatten().flatten().collect::<Vec<_>>() {
                        found if found.is_empty() => break,
                        found => return found,
                    },
                }
            }
        }
        Vec::new()
    }
}

fn in_hosts_file(text: &str, host: &str) -> Vec<IpAddr> {
    let of_line = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse().ok()?;
        words.any(|name| name.eq_ignore_ascii_case(host.trim_end_matches('.'))).then_some(address)
    };
    text.lines().filter_map(of_line).collect()
}

/// The names to ask for, in order. One with fewer dots than `ndots` is first tried in each search domain.
fn full_names(host: &str, config: &resolv_conf::Config) -> Vec<String> {
    if let Some(absolute) = host.strip_suffix('.') {
        return vec![absolute.to_owned()];
    }
    let domains = config.get_last_search_or_domain().filter(|domain| *domain != ".");
    let mut names: Vec<String> =
        domains.map(|domain| format!("{host}.{}", domain.trim_end_matches('.'))).collect();
    let is_tried_first = host.matches('.').count() >= config.ndots as usize;
    names.insert(if is_tried_first { 0 } else { names.len() }, host.to_owned());
    names
}

/// `None` if the server gives no answer.
async fn ask(server: SocketAddr, name: &str, kind: TYPE) -> Option<Vec<IpAddr>> {
    let mut query = Packet::new_query(SysRng.try_next_u32().ok()? as u16);
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(Name::new(name).ok()?, kind.into(), CLASS::IN.into(), false));
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await.ok()?;
    SockRef::from(&socket).set_mark(Diversion::OWN_MARK).ok()?;
    socket.connect(server).await.ok()?;
    socket.send(&query.build_bytes_vec().ok()?).await.ok()?;
    let mut datagram = [0; 4096];
    let length = timeout(QUERY_LIMIT, socket.recv(&mut datagram)).await.ok()?.ok()?;
    let answer = Packet::parse(&datagram[..length]).ok().filter(|answer| answer.id() == query.id())?;
    let addresses = answer.answers.iter().filter_map(|record| match &record.rdata {
        RData::A(record) => Some(Ipv4Addr::from(record.address).into()),
        RData::AAAA(record) => Some(Ipv6Addr::from(record.address).into()),
        _ => None,
    });
    Some(addresses.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_is_tried_in_the_search_domains_first() {
        let config =
            resolv_conf::Config::parse("search shop.svc.local svc.local.\noptions ndots:2\n").unwrap();
        assert_eq!(full_names("db", &config), ["db.shop.svc.local", "db.svc.local", "db"]);
        assert_eq!(full_names("a.b.c", &config)[0], "a.b.c");
        assert_eq!(full_names("pay.", &config), ["pay"]);
    }

    #[test]
    fn the_hosts_file_gives_every_address_of_a_name_and_none_from_a_comment() {
        let found = in_hosts_file("10.0.0.1 web DB\n# 10.0.0.2 db\nfd00::3\tdb # old\n10.0.0.4 dbx\n", "db");
        assert_eq!(found.iter().map(IpAddr::to_string).collect::<Vec<_>>(), ["10.0.0.1", "fd00::3"]);
    }
}
