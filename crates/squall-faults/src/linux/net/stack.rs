//! The network namespace that a fault acts in: a container's, or the one that Squall runs in.

use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use rustix::net::Protocol;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use squall_core::Error;
use squall_core::fault::Site;
use squall_core::policy::Need;
use squall_core::words::quote;
use squall_os::error_text;

use super::netlink::{Attributes, DUMP, Socket, attribute, message, word};
use super::shaping::is_our_device;
use crate::linux::container::Container;

/// The length of the header before a link's attributes.
pub(super) const LINK_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;
const OWN: &str = "/proc/self/ns/net";

#[derive(Default)]
pub(crate) struct Stack {
    pub(super) container: Option<Container>,
    /// `None` for our own, which a container may share.
    namespace: Option<File>,
    /// A peer that exits gives up its address, which another container may get.
    pub(super) peers: Vec<Container>,
    /// The index of the one interface that was named.
    pub(super) only_interface: Option<u32>,
}

#[derive(Clone)]
pub(super) struct Interface {
    pub(super) index: u32,
    pub(super) name: String,
    pub(super) is_loopback: bool,
    pub(super) is_veth: bool,
    pub(super) mtu: u32,
}

/// What it takes to act on the network of the machine itself.
pub(super) fn consent() -> Need {
    Need::Consent("change this machine's network".to_owned())
}

impl Stack {
    /// Refuses the machine's own network to a fault that has no end.
    pub(super) async fn of(site: &Site) -> Result<Self, Error> {
        let container = Container::of(site).await?;
        let namespace = container.as_ref().map(|container| container.open("ns/net")).transpose();
        let identity = |file: io::Result<fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        let is_another = |namespace: &File| identity(namespace.metadata()) != identity(fs::metadata(OWN));
        let namespace = namespace.map_err(Error::failed)?.filter(is_another);
        let stack = Self { container, namespace, ..Self::default() };
        if stack.is_the_machines() && site.duration.is_none() {
            let why = "a fault on this machine's own network must have an end\nhelp: give it a `--timeout`";
            return Err(Error::refused(why.to_owned()));
        }
        Ok(stack)
    }

    /// Runs `trial` in a new namespace, which ends with it.
    pub(super) fn in_a_throwaway<T: Send + 'static>(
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

    pub(super) fn is_the_machines(&self) -> bool {
        self.namespace.is_none() && !self.container.as_ref().is_some_and(|container| container.in_our_pod)
    }

    pub(super) fn needs(&self) -> Vec<Need> {
        let containers =
            self.container.iter().flat_map(|container| [Some(container.need()), container.network_need()]);
        containers.chain([self.is_the_machines().then(consent)]).flatten().collect()
    }

    pub(super) fn describe(&self) -> String {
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

    /// Says so once the fault would no longer meet the packets that were meant.
    pub(super) fn loss(&self) -> Option<String> {
        let is_gone = |index| self.interfaces().is_ok_and(|all| all.iter().all(|each| each.index != index));
        (self.container.iter().chain(&self.peers).find_map(Container::loss))
            .or_else(|| self.only_interface.is_some_and(is_gone).then(|| "its interface is gone".to_owned()))
    }

    pub(super) fn socket(&self, protocol: Option<Protocol>) -> io::Result<Socket> {
        let Some(namespace) = &self.namespace else { return Socket::open(protocol) };
        // On a thread that ends here, so that nothing else of ours ever runs in there.
        let open_inside = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            Socket::open(protocol)
        };
        std::thread::scope(|scope| {
            std::thread::Builder::new()
                .spawn_scoped(scope, open_inside)?
                .join()
                .unwrap_or(Err(io::ErrorKind::Other.into()))
        })
    }

    pub(super) fn interfaces(&self) -> io::Result<Vec<Interface>> {
        let request = message(libc::RTM_GETLINK, DUMP, &[0; LINK_HEADER], &Attributes::default());
        let read = |link: &Vec<u8>| {
            let [index, flags] = [4, 8].map(|at| Some(u32::from_ne_bytes(*link.get(at..)?.first_chunk()?)));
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

    /// Its own addresses, of both versions.
    pub(super) fn addresses(&self) -> io::Result<Vec<IpAddr>> {
        let request = message(libc::RTM_GETADDR, DUMP, &[0; ADDRESS_HEADER], &Attributes::default());
        let read = |entry: &Vec<u8>| {
            let details = entry.get(ADDRESS_HEADER..)?;
            let bytes = attribute(details, libc::IFA_LOCAL).or(attribute(details, libc::IFA_ADDRESS))?;
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
        };
        Ok(self.socket(None)?.ask(&request)?.iter().filter_map(read).collect())
    }

    /// The number by which `find` finds its namespace. One that is gone may pass it on to another.
    pub(super) fn inode(&self) -> io::Result<u64> {
        Ok(self.namespace.as_ref().map_or_else(|| fs::metadata(OWN), File::metadata)?.ino())
    }

    /// `None` if no process is in that namespace and no name keeps it.
    pub(super) fn find(inode: u64) -> io::Result<Option<Self>> {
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

    /// Says what is missing. `feature` is what the kernel was asked for.
    pub(super) fn explain(&self, feature: &str, error: &io::Error) -> Error {
        let help = match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) if self.is_the_machines() => {
                "it takes root, or CAP_NET_ADMIN".to_owned()
            }
            Some(libc::EPERM | libc::EACCES) => {
                "it takes root, or CAP_NET_ADMIN and CAP_SYS_ADMIN".to_owned()
            }
            _ => format!("it takes a kernel with {feature}"),
        };
        Error::failed(format!(
            "cannot change the network of {}: {}\nhelp: {help}",
            self.describe(),
            error_text(error)
        ))
    }
}
