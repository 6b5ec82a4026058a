//! Decides, without I/O, whether a proxy may open another socket.
//!
//! A proxy may hold only a multiple of what is still free. So a busy proxy always leaves some for the
//! others, which its own requests may have to pass through before they can end.

/// While a proxy holds this many times what is free, it opens no more sockets.
const MOST_PER_FREE: usize = 16;
/// The same bound for a [`Purpose::Client`]. It is lower, so that admitted clients find room for their upstreams.
const MOST_PER_FREE_FOR_CLIENTS: usize = 4;
/// The rest of the process keeps an eighth of the descriptors, and no fewer than this.
const LEAST_KEPT: usize = 64;

/// What descriptors are wanted for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    /// A client whose protocol opens upstream connections on demand.
    Client,
    /// One of those upstream connections.
    Upstream,
    /// A client together with the one upstream connection that it always needs.
    Pair,
}

/// Descriptors in use, by one proxy or by all.
#[derive(Clone, Copy, Debug)]
pub(super) struct Usage {
    /// The descriptors that stay open for as long as their client does.
    pub(super) clients: usize,
    upstreams: usize,
}

impl Usage {
    pub(super) const NONE: Self = Self { clients: 0, upstreams: 0 };

    pub(super) fn add(&mut self, purpose: Purpose) {
        let (count, size) = self.count_for(purpose);
        *count += size;
    }

    pub(super) fn remove(&mut self, purpose: Purpose) {
        let (count, size) = self.count_for(purpose);
        *count -= size;
    }

    fn count_for(&mut self, purpose: Purpose) -> (&mut usize, usize) {
        match purpose {
            Purpose::Client => (&mut self.clients, 1),
            Purpose::Pair => (&mut self.clients, 2),
            Purpose::Upstream => (&mut self.upstreams, 1),
        }
    }

    fn total(self) -> usize {
        self.clients + self.upstreams
    }
}

/// How many descriptors all proxies together may hold, given the limit of the process.
pub(super) fn size(limit: Option<u64>) -> usize {
    let limit = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
    limit - (limit / 8).max(LEAST_KEPT).min(limit / 2)
}

/// A proxy always gets its first client and its first upstream connection, so that none stands still.
pub(super) fn allows(size: usize, all: Usage, own: Usage, purpose: Purpose) -> bool {
    let (of_this_use, most_per_free) = match purpose {
        Purpose::Client => (own.clients, MOST_PER_FREE_FOR_CLIENTS),
        Purpose::Pair => (own.clients, MOST_PER_FREE),
        Purpose::Upstream => (own.upstreams, MOST_PER_FREE),
    };
    of_this_use == 0 || own.total() < size.saturating_sub(all.total()).saturating_mul(most_per_free)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_stop_while_there_is_still_room_for_their_upstreams() {
        let mut usage = Usage::NONE;
        while allows(100, usage, usage, Purpose::Client) {
            usage.add(Purpose::Client);
        }
        assert_eq!(usage.clients, 80);
        usage.add(Purpose::Upstream);
        assert!(allows(100, usage, usage, Purpose::Upstream));
    }

    #[test]
    fn a_proxy_gets_its_first_client_even_when_others_hold_everything() {
        let all = Usage { clients: 100, upstreams: 0 };
        assert!(allows(100, all, Usage::NONE, Purpose::Pair));
        assert!(!allows(100, all, Usage { clients: 2, upstreams: 0 }, Purpose::Pair));
    }
}
