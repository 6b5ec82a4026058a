//! The network namespace that a fault acts in: a container's, or the one that Squall runs in.

use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use rustix::net::Protocol;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use squall_core::fault::Site;
use squall_core::policy::Need;
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_os::error_text;

use super::netlink::{Attributes, DUMP, Socket, attribute, message, word};
use crate::linux::container::Container;
use crate::params::packets::consent;

/// The length of the header before a link's attributes.
pub(crate) const LINK_HEADER: usize = 16;
/// The offsets of the index and the flags in `struct ifinfomsg`.
pub(crate) const LINK_INDEX: usize = 4;
const LINK_FLAGS: usize = 8;
const ADDRESS_HEADER: usize = 8;
const OWN: &str = "/proc/self/ns/net";

#[derive(Default)]
pub(crate) struct NetNamespace {
    pub(crate) container: Option<Container>,
    /// The open namespace. `None` means Squall's own, which a container may share.
    namespace: Option<File>,
    /// The peer containers to watch, since one that exits gives up its address, which another container may get.
    pub(crate) peers: Vec<Container>,
    /// The index of the one interface that was named.
    pub(crate) only_interface: Option<u32>,
}

#[derive(Clone)]
pub(crate) struct Interface {
    pub(crate) index: u32,
    pub(crate) name: String,
    pub(crate) is_loopback: bool,
    pub(crate) is_veth: bool,
    pub(crate) mtu: u32,
}

impl NetNamespace {
    /// The namespace in which a fault acts. A fault that has no end is refused the machine's own.
    pub(crate) async fn of(site: &Site) -> Result<Self, Error> {
        let netns = Self::around(Container::of(site).await?)?;
        if netns.is_the_machines() && site.duration.is_none() {
            let why = "a fault on this machine's own network must have an end";
            return Err(Error::refused(why).with_help("give it a `--timeout`"));
        }
        Ok(netns)
    }

    /// The namespace of a container, or else Squall's own.
    pub(crate) fn around(container: Option<Container>) -> Result<Self, Error> {
        let namespace = container.as_ref().map(|container| container.open("ns/net")).transpose();
        let identity = |file: io::Result<fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        let is_another = |namespace: &File| identity(namespace.metadata()) != identity(fs::metadata(OWN));
        let namespace = namespace?.filter(is_another);
        Ok(Self { container, namespace, ..Self::default() })
    }

    /// Runs `trial` in a new namespace, which ends with it.
    pub(crate) fn in_scratch_namespace<T: Send + 'static>(
        trial: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> io::Result<T> {
        let inside = move || {
            // SAFETY: it takes no pointer, and moves only this thread, which ends here.
            if unsafe { libc::unshare(libc::CLONE_NEWNET) } != 0 {
                return Err(io::Error::last_os_error());
            }
            // Its sockets open where the thread is.
            Ok(trial(&Self::default()))
        };
        std::thread::Builder::new().spawn(inside)?.join().unwrap_or(Err(io::ErrorKind::Other.into()))
    }

    pub(crate) fn is_the_machines(&self) -> bool {
        self.namespace.is_none() && !self.container.as_ref().is_some_and(|container| container.in_our_pod)
    }

    pub(crate) fn needs(&self) -> Vec<Need> {
        let containers =
            self.container.iter().flat_map(|container| [Some(container.need()), container.network_need()]);
        containers.chain([self.is_the_machines().then(consent)]).flatten().collect()
    }

    pub(crate) fn describe(&self) -> String {
        match &self.container {
            Some(container) if self.is_the_machines() => {
                format!("this machine, whose network {} shares", container.describe())
            }
            Some(container @ Container { network_owner: Some(owner), .. }) => {
                format!("container {}, whose network {} shares", quote(owner), container.describe())
            }
            Some(container) => container.describe(),
            None => "this machine".to_owned(),
        }
    }

    /// The reason why the fault no longer meets the packets that were meant, if that has happened.
    pub(crate) fn loss(&self) -> Option<String> {
        let is_gone = |index| self.interfaces().is_ok_and(|all| all.iter().all(|each| each.index != index));
        (self.container.iter().chain(&self.peers).find_map(Container::loss))
            .or_else(|| self.only_interface.is_some_and(is_gone).then(|| "its interface is gone".to_owned()))
    }

    pub(crate) fn socket(&self, protocol: Option<Protocol>) -> io::Result<Socket> {
        self.enter(|| Socket::open(protocol))
    }

    /// Runs `open` in the namespace. The sockets that it opens stay there.
    pub(crate) fn enter<T: Send>(&self, open: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let Some(namespace) = &self.namespace else { return open() };
        // On a thread that ends here, so that nothing else of ours ever runs in there.
        let open_inside = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            open()
        };
        std::thread::scope(|scope| {
            std::thread::Builder::new()
                .spawn_scoped(scope, open_inside)?
                .join()
                .unwrap_or(Err(io::ErrorKind::Other.into()))
        })
    }

    pub(crate) fn interfaces(&self) -> io::Result<Vec<Interface>> {
        let request = message(libc::RTM_GETLINK, DUMP, &[0; LINK_HEADER], &Attributes::default());
        let read = |link: &Vec<u8>| {
            let [index, flags] = [LINK_INDEX, LINK_FLAGS].map(|at| word(link, at));
            let name = attribute(link.get(LINK_HEADER..)?, libc::IFLA_IFNAME)?.strip_suffix(b"\0")?;
            let is_loopback = flags? & libc::IFF_LOOPBACK as u32 != 0;
            let details = link.get(LINK_HEADER..)?;
            let kind = attribute(details, libc::IFLA_LINKINFO)
                .and_then(|info| attribute(info, libc::IFLA_INFO_KIND));
            let is_veth = kind == Some(b"veth\0");
            let mtu = word(attribute(details, libc::IFLA_MTU)?, 0)?;
            let name = String::from_utf8_lossy(name).into_owned();
            (!is_our_device(&name)).then_some(Interface { index: index?, name, is_loopback, is_veth, mtu })
        };
        Ok(self.socket(None)?.ask(&request)?.iter().filter_map(read).collect())
    }

    /// The namespace's own IPv4 and IPv6 addresses.
    pub(crate) fn addresses(&self) -> io::Result<Vec<IpAddr>> {
        let request = message(libc::RTM_GETADDR, DUMP, &[0; ADDRESS_HEADER], &Attributes::default());
        let read = |entry: &Vec<u8>| {
            let details = entry.get(ADDRESS_HEADER..)?;
            let bytes = attribute(details, libc::IFA_LOCAL).or(attribute(details, libc::IFA_ADDRESS))?;
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
        };
        Ok(self.socket(None)?.ask(&request)?.iter().filter_map(read).collect())
    }

    /// The inode by which `find` finds the namespace. The inode of one that is gone may be reused.
    pub(crate) fn inode(&self) -> io::Result<u64> {
        Ok(self.namespace.as_ref().map_or_else(|| fs::metadata(OWN), File::metadata)?.ino())
    }

    /// Finds a namespace by its inode. `None` if no process is in it and no name keeps it.
    pub(crate) fn find(inode: u64) -> io::Result<Option<Self>> {
        if Self::default().inode()? == inode {
            return Ok(Some(Self::default()));
        }
        let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let of_processes = entries("/proc").map(|path| path.join("ns/net"));
        let mut denial = None;
        for path in of_processes.chain(entries("/run/netns")) {
            match File::open(path) {
                Ok(file) if file.metadata()?.ino() == inode => {
                    return Ok(Some(Self { namespace: Some(file), ..Self::default() }));
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => denial = Some(error),
                _ => {}
            }
        }
        denial.filter(|_| !rustix::process::geteuid().is_root()).map_or(Ok(None), Err)
    }

    /// The error for a request that the kernel refused. `feature` is what the kernel was asked for.
    pub(crate) fn explain(&self, feature: &str, error: &io::Error) -> Error {
        let help = match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) if self.is_the_machines() => {
                "it takes root, or CAP_NET_ADMIN".to_owned()
            }
            Some(libc::EPERM | libc::EACCES) => {
                "it takes root, or CAP_NET_ADMIN and CAP_SYS_ADMIN".to_owned()
            }
            _ => format!("it takes a kernel with {feature}"),
        };
        let cause =
            (error.kind() == io::ErrorKind::PermissionDenied).then_some(squall_core::Cause::NeedsRoot);
        let explained = failed!("cannot change the network of {}: {}", self.describe(), error_text(error))
            .with_help(help);
        Error { cause, ..explained }
    }
}

pub(crate) const DEVICE_PREFIX: &str = "squall";

pub(crate) fn is_our_device(name: &str) -> bool {
    name.strip_prefix(DEVICE_PREFIX)
        .is_some_and(|rest| rest.len() == 9 && rest.bytes().all(|c| c.is_ascii_hexdigit()))
}
