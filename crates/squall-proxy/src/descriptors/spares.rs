//! A few descriptors that are held back for upstream connections.
//!
//! The rest of the process may use more than the budget leaves it. Clients that were already accepted
//! could then hold every other descriptor, and none could reach its upstream and finish.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use socket2::{Domain, Socket, Type};

use crate::{Shortage, limits};

fn lock() -> MutexGuard<'static, Vec<Socket>> {
    static HELD: Mutex<Vec<Socket>> = Mutex::new(Vec::new());
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

fn open() -> io::Result<Socket> {
    Socket::new(Domain::IPV4, Type::STREAM, None)
}

/// Takes back the spares that were spent. The error is the shortage that prevents it.
pub(super) fn refill() -> Result<(), Shortage> {
    let mut held = lock();
    let missing = limits::SPARE_DESCRIPTORS - held.len();
    if missing > 0 {
        // All or none, or the spares would be taken back from under a connection that needs them.
        match (0..missing).map(|_| open()).collect::<io::Result<Vec<_>>>() {
            Ok(opened) => held.extend(opened),
            Err(error) => return Shortage::of(&error).map_or(Ok(()), Err),
        }
    }
    Ok(())
}

/// Frees the spares, and says whether there were any.
pub(super) fn spend() -> bool {
    !std::mem::take(&mut *lock()).is_empty()
}
