//! Places of a test's own in which faults may be real: a Docker engine, a systemd, and network namespaces.

use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{Finished, Owned, Sandbox, repository, wait_until};

impl Sandbox {
    /// Runs a script with `sh -e`, in the sandbox's lab if it has one.
    pub(crate) fn shell(&self, script: &str) -> Finished {
        self.start_command(self.command("sh").args(["-ec", script])).finish()
    }

    /// Runs a script that must succeed, and returns its stdout.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        self.shell(script).exits(0).stdout.trim_end().to_owned()
    }
}

/// A lab that one of the scripts in `tests/lab` has started. Dropping this stops the lab.
pub(super) struct Lab {
    kind: &'static str,
    folder: TempDir,
}

impl Lab {
    pub(super) fn up(kind: &'static str) -> Self {
        // The path goes into those of sockets, so it must be short.
        let lab = Self { kind, folder: tempfile::Builder::new().prefix("lab").tempdir_in("/tmp").unwrap() };
        assert!(
            lab.script("up").stdout(Stdio::null()).status().unwrap().success(),
            "the {kind} lab did not start"
        );
        lab
    }

    pub(super) fn script(&self, action: &str) -> Command {
        let mut command = Command::new(repository().join("tests/lab").join(self.kind));
        command.arg(action).arg(self.folder.path());
        command
    }

    pub(super) fn sandbox(&self) -> Sandbox {
        Sandbox::new().within(&self.script("exec"))
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = self.script("down").status();
    }
}

/// A real engine with the image `lab/busybox`, which serves its host name on port 8080.
pub(crate) struct DockerLab(Lab);

impl DockerLab {
    pub(crate) fn up() -> Self {
        Self(Lab::up("docker"))
    }

    /// A sandbox whose commands run beside the engine, where containers' PIDs and addresses are valid.
    pub(crate) fn sandbox(&self) -> Sandbox {
        self.0.sandbox()
    }

    /// A `DOCKER_HOST` that reaches the engine from outside the lab too.
    pub(crate) fn host(&self) -> String {
        format!("unix://{}/docker-state/docker.sock", self.0.folder.path().display())
    }
}

/// A real systemd, which has none of the machine's units and reads those in its own `/run/units`.
pub(crate) struct SystemdLab(Lab);

impl SystemdLab {
    pub(crate) fn up() -> Self {
        Self(Lab::up("systemd"))
    }

    pub(crate) fn sandbox(&self) -> Sandbox {
        self.0.sandbox()
    }
}

/// A network namespace with loopback up, and a mount namespace. Dropping this ends both.
pub(crate) struct Netns {
    holder: Owned,
}

impl Netns {
    pub(crate) fn new() -> Self {
        let holder = Owned::spawn(Command::new("unshare").args(["--net", "--mount", "sleep", "900"]));
        let comm = format!("/proc/{}/comm", holder.pid());
        wait_until("the namespace is made", || std::fs::read_to_string(&comm).unwrap() == "sleep\n");
        let made = Self { holder };
        made.sandbox().sh("ip link set lo up");
        made
    }

    /// Two namespaces, joined by `eth0`. The first has 10.0.0.1 and fd00::1, and the second 10.0.0.2, 10.0.0.3 and
    /// fd00::2.
    pub(crate) fn pair() -> (Self, Self) {
        let near = Self::new();
        let far = Self::new();
        near.sandbox().sh(&format!("ip link add eth0 type veth peer name eth0 netns {}", far.holder.pid()));
        let set_up = |host| {
            format!(
                "ip addr add 10.0.0.{host}/24 dev eth0; ip addr add fd00::{host}/64 dev eth0 nodad; ip link set eth0 up"
            )
        };
        near.sandbox().sh(&set_up(1));
        far.sandbox().sh(&format!("{}; ip addr add 10.0.0.3/24 dev eth0", set_up(2)));
        wait_until("the two reach each other", || {
            near.sandbox().shell("ping -c1 -W1 10.0.0.2; ping -c1 -W1 fd00::2").code == Some(0)
        });
        (near, far)
    }

    /// A sandbox whose commands run in these namespaces.
    pub(crate) fn sandbox(&self) -> Sandbox {
        Sandbox::new().within(Command::new("nsenter").args([
            "--net",
            "--mount",
            "--target",
            &self.holder.pid().to_string(),
        ]))
    }
}
