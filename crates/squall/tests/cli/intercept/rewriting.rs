//! The way of intercepting that macOS, Windows and old kernels get, tried on Linux.

use std::os::unix::process::CommandExt;

use super::{dependency, one_fault, squall, with_caller};
use crate::support::{BINARY, Finished, Sandbox, Server, free_address};

/// Makes one system call fail with `errno` in the command and all that it starts.
pub(super) fn deny(command: &mut std::process::Command, call: libc::c_long, errno: i32) {
    let instruction = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let install = move || {
        rustix::thread::set_no_new_privs(true)?;
        let program = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
        // SAFETY: `program` points to four instructions, which the kernel copies.
        match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure only makes system calls and allocates nothing, as is required between fork and exec.
    unsafe { command.pre_exec(install) };
}

fn on_an_old_kernel(sandbox: &Sandbox, line: &str) -> Finished {
    let mut command = sandbox.command(BINARY);
    deny(&mut command, libc::SYS_seccomp, libc::EINVAL);
    sandbox.start_command(command.args(line.split(' '))).finish()
}

#[test]
fn addresses_in_the_environment_are_rewritten_and_the_map_says_that_it_may_be_incomplete() {
    let ([named, hidden], own) = ([(); 2].map(|()| Server::healthy()), free_address());
    let sandbox =
        with_caller().with_env("API_URL", &format!("http://{}", named.address)).with_env("LISTEN", &own);
    let line = format!("map --output json -- ./caller patient=$API_URL patient={}", hidden.address);
    let finished = on_an_old_kernel(&sandbox, &line).exits(0).says("older than Linux 5.19");
    let map = finished
        .says(&format!("in API_URL, {} becomes 127.0.0.1:", named.address))
        .never_says("in LISTEN")
        .json();
    assert_eq!((&map["interception"], &map["complete"]), (&"environment".into(), &false.into()));
    assert_eq!(dependency(&map, "address", &named.address)["requests"], 1);
    assert!(!map["dependencies"].to_string().contains(&hidden.address));

    let result = on_an_old_kernel(&sandbox, "explore --budget 2 --output json -- ./caller get=$API_URL")
        .exits(3)
        .json();
    assert_eq!(result["dependencies"][0]["grade"], "hard");
    sandbox.write("a.yaml", one_fault(&named.address, "tcp.refuse", ""));
    on_an_old_kernel(&sandbox, "run a.yaml -- ./caller get=$API_URL").exits(3);
    on_an_old_kernel(&sandbox, &format!("run a.yaml -- ./caller get={}", named.address)).exits(4);
}

#[test]
fn doctor_says_which_way_applies() {
    let way = |finished: Finished| {
        let checks = finished.json();
        let check = checks.as_array().unwrap().iter().find(|check| check["name"] == "interception").unwrap();
        format!("{} {}", check["level"].as_str().unwrap(), check["message"].as_str().unwrap())
    };
    let doctor = "doctor --output json";
    assert!(way(squall(&Sandbox::new(), doctor)).starts_with("ok seccomp"));
    assert!(way(on_an_old_kernel(&Sandbox::new(), doctor)).starts_with("warn addresses are rewritten"));
    assert!(
        way(squall(&Sandbox::new().with_env("SQUALL_INTERCEPT", "environment"), doctor))
            .ends_with("asks for that")
    );
    assert!(way(squall(&Sandbox::new().with_env("SQUALL_INTERCEPT", "off"), doctor)).starts_with("fail"));
}
