//! The seccomp filter, which chooses the system calls that are trapped.
//!
//! A signal can interrupt any trapped call, so the filter traps as few as it can. It is no sandbox.

use std::io;
use std::mem::offset_of;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter,
};

use crate::TrapError;

/// The kernel's `AUDIT_ARCH` value for this build, and for the 32-bit programs that run beside it with the numbers
/// of their `connect` and `socketcall`.
const ARCHITECTURES: Option<(u32, u32, [u32; 2])> = if cfg!(target_arch = "x86_64") {
    Some((0xc000_003e, 0x4000_0003, [362, 102]))
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some((0xc000_00b7, 0x4000_0028, [283, 102]))
} else {
    None
};

const ALLOW: sock_filter = statement(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW);
const TRAP: sock_filter = statement(BPF_RET | BPF_K, libc::SECCOMP_RET_USER_NOTIF);
const UNKNOWN_CALL: sock_filter = statement(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);

pub(super) fn is_native(call: &seccomp_data) -> bool {
    ARCHITECTURES.is_some_and(|(native, ..)| call.arch == native)
}

/// Installs the filter on the calling thread, and gives the descriptor on which trapped calls arrive.
pub(super) fn install(traps_new_sockets: bool) -> Result<OwnedFd, TrapError> {
    let mut program = program(traps_new_sockets).ok_or(TrapError::Platform)?;
    let mut installed = load(&mut program);
    // Only a privileged thread may keep the right to gain privileges through a setuid program.
    if installed.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EACCES)) {
        rustix::thread::set_no_new_privs(true).map_err(io::Error::from)?;
        installed = load(&mut program);
    }
    installed.map_err(|error| match error.raw_os_error() {
        Some(libc::EINVAL | libc::ENOSYS) => TrapError::OldKernel,
        Some(libc::EBUSY) => TrapError::Occupied,
        Some(libc::EPERM | libc::EACCES) => TrapError::Denied(error),
        _ => TrapError::Io(error),
    })
}

fn load(program: &mut [sock_filter]) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // Without the second flag, a signal could interrupt a call that is being answered, which would then be made twice.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: `program` points to as many instructions as it says, and the kernel copies them.
    match unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: with `NEW_LISTENER` the call returns a new descriptor, which nothing else owns.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }),
    }
}

fn program(traps_new_sockets: bool) -> Option<Vec<sock_filter>> {
    let (native, foreign, foreign_calls) = ARCHITECTURES?;
    let number = read(offset_of!(seccomp_data, nr));
    let trap_each = |calls: &[u32]| calls.iter().flat_map(|call| when(*call, &[TRAP])).collect::<Vec<_>>();

    let always = [libc::SYS_connect, libc::SYS_bind, libc::SYS_listen, libc::SYS_getpeername];
    let mut own = [vec![number], trap_each(&always.map(|call| call as u32))].concat();
    // A program can connect through io_uring unseen. Without it, programs fall back on ordinary calls.
    own.extend(when(libc::SYS_io_uring_setup as u32, &[UNKNOWN_CALL]));
    // The last argument is the length of an address, which is zero on a connected socket.
    let unless_connected = [&[argument(5)], when(0, &[ALLOW]).as_slice(), &[TRAP]].concat();
    own.extend(when(libc::SYS_sendto as u32, &unless_connected));
    if traps_new_sockets {
        let without_flags = statement(BPF_ALU | BPF_AND | BPF_K, 0xf);
        let if_stream =
            [&[argument(1), without_flags], when(libc::SOCK_STREAM as u32, &[TRAP]).as_slice(), &[ALLOW]]
                .concat();
        let families = [libc::AF_INET, libc::AF_INET6].map(|family| when(family as u32, &if_stream)).concat();
        own.extend(when(libc::SYS_socket as u32, &[&[argument(0)], families.as_slice(), &[ALLOW]].concat()));
    }
    own.push(ALLOW);

    // These are trapped only so that the map can say that it misses them.
    let other = [vec![number], trap_each(&foreign_calls), vec![ALLOW]].concat();
    Some(
        [vec![read(offset_of!(seccomp_data, arch))], when(native, &own), when(foreign, &other), vec![ALLOW]]
            .concat(),
    )
}

const fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn read(offset: usize) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

/// Reads the lower half of an argument.
fn argument(index: usize) -> sock_filter {
    read(offset_of!(seccomp_data, args) + index * size_of::<u64>())
}

/// Runs `block`, which must end in a verdict, if the word that was last read equals `value`.
fn when(value: u32, block: &[sock_filter]) -> Vec<sock_filter> {
    [&[sock_filter { jf: block.len() as u8, ..statement(BPF_JMP | BPF_JEQ | BPF_K, value) }], block].concat()
}
