//! The kinds on Podman, which runs in the Docker lab's namespaces.

use super::words;
use crate::support::{BINARY, DockerLab, wait_until};

const SETTINGS: &str = "[engine]\ncgroup_manager = 'cgroupfs'\nevents_logger = 'file'\nruntime = 'runc'\n\
    [containers]\ndefault_ulimits = []\n[network]\nnetwork_backend = 'netavark'\nnetwork_config_dir = '/run/networks'\n";

#[test]
#[ignore = "needs root, Docker and Podman"]
fn each_kind_works_on_podman() {
    let engine = DockerLab::up();
    let lab = engine.sandbox();
    lab.write("containers.conf", SETTINGS);
    lab.sh("docker save -o image.tar lab/busybox");
    let settings = lab.path("containers.conf");
    let lab = lab.with_env("CONTAINERS_CONF", settings.to_str().unwrap()).with_env("STORAGE_DRIVER", "vfs");
    let create = |kind| {
        lab.sh(&format!("DOCKER_HOST=unix:///run/podman.sock {BINARY} create docker {kind} --name db"))
    };
    lab.sh("podman load -i image.tar; podman network create --disable-dns back
            podman run -d --name db --restart always --network back --stop-timeout 1 lab/busybox");
    let _service =
        lab.start_command(lab.command("podman").args(words("system service -t 0 unix:///run/podman.sock")));
    wait_until("Podman listens", || lab.shell("test -S /run/podman.sock").code == Some(0));
    let shown = |format: &str| lab.sh(&format!("podman inspect --format '{format}' db"));
    let state =
        || shown("{{.State.Status}} {{range $name, $_ := .NetworkSettings.Networks}}{{$name}}{{end}}");
    for (kind, during) in [("pause", "paused back"), ("stop", "exited back"), ("disconnect", "running")] {
        let id = create(kind);
        assert_eq!(state(), during);
        lab.squall(&["destroy", &id]).exits(0);
        assert_eq!(state(), "running back", "{kind}");
    }
    for kind in ["restart", "kill"] {
        let started = shown("{{.State.StartedAt}}");
        create(kind);
        wait_until("it runs anew", || lab.processes("\0hold\0").is_empty() && state() == "running back");
        assert_ne!(shown("{{.State.StartedAt}}"), started, "{kind}");
    }
}
