//! A user of this machine or of a container, and how a worker becomes that user.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use squall_core::words::quote;
use squall_core::{Error, failed};

use super::container::Container;
use super::file::location::Location;

/// The most bytes that are read of `/etc/passwd`.
const LONGEST_PASSWD: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) uid: u32,
    gid: u32,
}

impl User {
    /// Looks up a name or a number in the `/etc/passwd` of the container, or else of this machine.
    pub(crate) fn find(wanted: &str, container: Option<&Container>) -> Result<Self, Error> {
        if let Some(container) = container.filter(|container| maps_users(container)) {
            return Err(
                failed!("{} has user ids of its own", container.describe()).with_help("remove `user`")
            );
        }
        Self::among(&passwd(container).unwrap_or_default(), wanted).ok_or_else(|| {
            failed!("there is no user {} in /etc/passwd", quote(wanted))
                .with_help("correct `user`, or give the user's id as a number")
        })
    }

    /// A number that has no entry is a user too, whose group has the same number.
    fn among(passwd: &str, wanted: &str) -> Option<Self> {
        let listed = passwd.lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
            [name, _, uid, gid, ..] if name == wanted || uid == wanted => {
                Some(Self { uid: uid.parse().ok()?, gid: gid.parse().ok()? })
            }
            _ => None,
        });
        listed.or_else(|| wanted.parse().ok().map(|uid| Self { uid, gid: uid }))
    }

    /// Makes every thread of this process run as the user, for good.
    pub(crate) fn assume(self) -> io::Result<()> {
        // SAFETY: the list of groups is empty, so its pointer is not read. The other calls take plain integers.
        let has_changed = unsafe {
            libc::setgroups(0, std::ptr::null()) == 0
                && libc::setgid(self.gid) == 0
                && libc::setuid(self.uid) == 0
        };
        if has_changed { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

fn maps_users(container: &Container) -> bool {
    let map_of = |process: &str| fs::read_to_string(format!("/proc/{process}/uid_map")).ok();
    map_of(&container.init.pid.to_string()) != map_of("self")
}

fn passwd(container: Option<&Container>) -> io::Result<String> {
    let location = Location {
        container: container.cloned(),
        folder: PathBuf::from("/etc"),
        name: "passwd".to_owned(),
        storage: Vec::new(),
        ancestors: Vec::new(),
    };
    let file = match container {
        Some(_) => location.entry()?.ok_or(io::ErrorKind::NotFound)?.open(File::options().read(true))?,
        None => File::open(location.path())?,
    };
    let mut bytes = Vec::new();
    file.take(LONGEST_PASSWD).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
