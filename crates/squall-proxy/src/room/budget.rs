//! Decides, without I/O, whether a proxy may open another socket.
//!
//! A proxy may hold only a multiple of what is still free. So a busy proxy always leaves some for the
//! others, which its own requests may have to pass through before they can end.

/// While a proxy holds this many times what is free, it opens no more sockets.
const MOST_PER_FREE: usize = 16;
/// HTTP clients stop sooner, so that those which were let in find room for their upstream connections.
const MOST_PER_FREE_FOR_CLIENTS: usize = 4;
/// The rest of the process keeps an eighth of the descriptors, and no fewer than this.
const LEAST_KEPT: usize = 64;

/// What descriptors are wanted for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Use {
    HttpClient,
    HttpUpstream,
    /// Both sockets of a TCP connection, which is of no use with one.
    TcpPair,
}

/// Descriptors in use, by one proxy or by all.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held {
    /// Those that stay open for as long as their client does.
    pub(super) clients: usize,
    upstreams: usize,
}

impl Held {
    pub(super) const NONE: Self = Self { clients: 0, upstreams: 0 };

    pub(super) fn add(&mut self, purpose: Use) {
        let (count, size) = self.count_for(purpose);
        *count += size;
    }

    pub(super) fn remove(&mut self, purpose: Use) {
        let (count, size) = self.count_for(purpose);
        *count -= size;
    }

    fn count_for(&mut self, purpose: Use) -> (&mut usize, usize) {
        match purpose {
            Use::HttpClient => (&mut self.clients, 1),
            Use::TcpPair => (&mut self.clients, 2),
            Use::HttpUpstream => (&mut self.upstreams, 1),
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
pub(super) fn allows(size: usize, all: Held, own: Held, purpose: Use) -> bool {
    let (of_this_use, most_per_free) = match purpose {
        Use::HttpClient => (own.clients, MOST_PER_FREE_FOR_CLIENTS),
        Use::TcpPair => (own.clients, MOST_PER_FREE),
        Use::HttpUpstream => (own.upstreams, MOST_PER_FREE),
    };
    of_this_use == 0 || own.total() < size.saturating_sub(all.total()).saturating_mul(most_per_free)
}
