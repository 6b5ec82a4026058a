//! Each kind on a real engine, seen through the `docker` command.

use super::{containers, crash, with_fault, words};
use crate::support::{BINARY, DockerLab, Sandbox, wait_until};

fn create(lab: &Sandbox, fault: &str) -> String {
    lab.create(&words(&format!("docker {fault}")))
}

fn state(lab: &Sandbox, name: &str) -> String {
    lab.sh(&format!("docker inspect --format '{{{{.State.Status}}}}' {name}"))
}

fn answers(lab: &Sandbox, host: &str) -> bool {
    lab.shell(&format!("docker exec app timeout 2 wget -qO- http://{host}:8080/")).code == Some(0)
}

#[test]
#[ignore = "needs root and Docker"]
fn what_can_be_undone_is_as_before_however_the_fault_ends() {
    let engine = DockerLab::up();
    let lab = engine.sandbox();
    lab.sh("docker network create --subnet 10.9.0.0/24 --ipv6 --subnet fd09::/64 back; docker network create front
            docker run -d --name app --network back lab/busybox
            docker run -d --name db --network front --network-alias www lab/busybox
            docker network connect --alias pg --ip 10.9.0.50 --ip6 fd09::50 --link app:caller --driver-opt a=b back db
            docker network connect bridge db");
    let before = containers(&lab);
    for kind in ["pause", "stop", "disconnect"] {
        for ending in ["destroy", "watchdog", "recover"] {
            wait_until("the database answers to its alias", || answers(&lab, "pg"));
            let id = create(&lab, &format!("{kind} --name db --timeout 5m"));
            assert_ne!(containers(&lab), before, "{kind}");
            match ending {
                "destroy" => {
                    assert!(!answers(&lab, "10.9.0.50"), "{kind}");
                    let reason = if kind == "stop" { "is not running" } else { &id };
                    lab.squall(&words("create docker kill --name db")).says(reason);
                    lab.squall(&["destroy", &id]).exits(0);
                    assert_eq!(lab.status(&id)["effect"]["landed"], true, "{kind}");
                }
                "watchdog" => {
                    crash(&lab, "hold", true);
                    wait_until("the watchdog is done", || lab.watchdogs().is_empty());
                }
                _ => {
                    crash(&lab, "hold", false);
                    assert_ne!(containers(&lab), before, "{kind}");
                    lab.shell(&format!("DOCKER_HOST=unix://$PWD/other.sock {BINARY} recover")).exits(0);
                }
            }
            assert_eq!(containers(&lab), before, "{kind}, ended by {ending}");
            wait_until("no watchdog is left", || lab.watchdogs().is_empty());
        }
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn a_dynamic_address_comes_back_unless_it_was_taken() {
    let engine = DockerLab::up();
    let lab = engine.sandbox();
    lab.sh("docker network create --subnet 10.9.0.0/24 back
            for name in first db app; do docker run -d --name $name --network back lab/busybox; done
            docker network connect bridge db; docker rm -f first");
    lab.squall(&words("create docker disconnect --name db --network bak"))
        .exits(1)
        .says("did you mean `back`");
    let id = create(&lab, "disconnect --name db --network back --timeout 5m");
    assert!(containers(&lab).contains("/db running bridge"));
    lab.squall(&["destroy", &id]).exits(0);
    assert!(containers(&lab).contains("/db running back 10.9.0.3 "), "{}", containers(&lab));

    let id = create(&lab, "disconnect --name app --timeout 5m");
    lab.sh("docker run -d --name newcomer --network back --ip 10.9.0.4 lab/busybox");
    lab.squall(&["destroy", &id]).exits(0);
    assert!(containers(&lab).contains("/app running back 10.9.0.2 ") && answers(&lab, "db"));

    // A static address has no stand-in.
    let id = create(&lab, "disconnect --name newcomer --timeout 5m");
    lab.sh("docker run -d --name squatter --network back --ip 10.9.0.4 lab/busybox");
    lab.squall(&["destroy", &id]).exits(5).says("--ip 10.9.0.4 back newcomer");
    lab.squall(&["recover"]).exits(5);
    lab.sh("docker rm -f squatter");
    lab.squall(&["recover"]).exits(0);
    assert!(answers(&lab, "10.9.0.4"));
}

#[test]
#[ignore = "needs root and Docker"]
fn a_kill_ends_a_container_and_a_restart_starts_it_anew() {
    let engine = DockerLab::up();
    let lab = engine.sandbox();
    lab.sh(
        "docker run -d --name db --stop-timeout 1 lab/busybox; docker run -d --rm -v /data --name brief lab/busybox",
    );
    let shown = |field: &str| lab.sh(&format!("docker inspect --format '{{{{.State.{field}}}}}' db"));
    let started = shown("StartedAt");
    // The claim is let go a moment after `create` returns.
    let once = |fault: &str| {
        create(&lab, fault);
        wait_until("its run is over", || lab.processes("\0hold\0").is_empty());
    };
    once("restart --name db");
    assert!(state(&lab, "db") == "running" && shown("StartedAt") != started);
    lab.squall(&words("create docker kill --name db --signal USR1")).exits(1).says("still runs");
    for (flags, code) in [("--signal TERM", "0"), ("", "137")] {
        lab.sh("docker start db; until docker exec db wget -qO- http://127.0.0.1:8080/; do :; done");
        once(&format!("kill --name db {flags}"));
        assert_eq!([state(&lab, "db"), shown("ExitCode")], ["exited", code]);
    }
    lab.squall(&words("create docker stop --name db")).exits(1).says("is not running");
    lab.squall(&words("create docker stop --name brief")).exits(2).says("could not be undone");
    assert_eq!([state(&lab, "db"), state(&lab, "brief")], ["exited", "running"]);
    lab.squall(&words("create docker kill --name brief --dry-run"))
        .says("removes it, with its volume at `/data`");
    // Where the engine's PIDs mean nothing, as with a remote one.
    create(&Sandbox::new().with_env("DOCKER_HOST", &engine.host()), "kill --name brief");
    wait_until("it is gone", || !lab.sh("docker ps -a").contains("brief"));
}

#[test]
#[ignore = "needs root and Docker"]
fn what_someone_else_does_is_reported_and_left_alone() {
    let engine = DockerLab::up();
    let lab = engine.sandbox();
    lab.sh("docker run -d --name db lab/busybox; docker pause db");
    for kind in ["pause", "stop", "restart", "kill"] {
        lab.squall(&["create", "docker", kind, "--name", "db"]).exits(1).says("already paused");
        assert_eq!(state(&lab, "db"), "paused");
    }
    lab.sh("docker unpause db");
    for (kind, meddling, reason, after) in [
        ("pause", "docker unpause db", "was resumed by someone else", "running"),
        ("pause", "docker kill db", "has exited", "exited"),
        ("stop", "docker start db; docker kill db", "was started by someone else", "exited"),
        ("disconnect", "docker kill db", "has exited", "exited"),
        ("stop", "docker rm db; docker create --name db lab/busybox", "was removed", "created"),
    ] {
        lab.sh("docker start db");
        let yaml = with_fault(&format!("kind: docker.{kind}, duration: 4s, params: {{name: db}}"));
        let before = containers(&lab);
        let run = lab.start_run(&yaml, &["--allow-container=db"]);
        wait_until("the fault is in place", || {
            lab.statuses(&[]).iter().any(|run| run.to_string().contains("Docker showed"))
                && containers(&lab) != before
        });
        lab.sh(meddling);
        run.finish().exits(4).says(reason);
        assert_eq!(state(&lab, "db"), after, "{kind}: {meddling}");
        assert!(containers(&lab).contains("bridge"));
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn selectors_choose_what_was_meant_and_granted() {
    let engine = DockerLab::up();
    let lab = engine.sandbox();
    lab.sh("run() { docker run -d --name $1-db-$2 -l com.docker.compose.project=$1 -l com.docker.compose.service=db $3 lab/busybox; }
            run shop 1; run shop 2; run shop run '-l com.docker.compose.oneoff=True'; run blog 1 '-l a.b=c'");
    let id = lab.sh("docker inspect --format '{{.Id}}' blog-db-1");
    let paused = || lab.sh("docker ps --filter status=paused --format '{{.Names}}' | sort | xargs");
    for (selector, chosen) in [
        ("--compose-service shop/db --count all", "shop-db-1 shop-db-2"),
        ("--labels a.b=c --labels com.docker.compose.service=db", "blog-db-1"),
        (&format!("--id {}", &id[..8]), "blog-db-1"),
    ] {
        let fault = create(&lab, &format!("pause --timeout 5m {selector}"));
        assert_eq!(paused(), chosen);
        lab.squall(&["destroy", &fault]).exits(0);
    }
    for (selector, message) in [
        ("--compose-service db --count all", "`blog/db` or `shop/db`"),
        ("--compose-service shop/db", "found 2 matches"),
        ("--labels a.b=d", "no running match"),
        (&format!("--name {}", &id[..4]), "there is no container"),
    ] {
        lab.squall(&words(&format!("create docker pause {selector}"))).exits(1).says(message);
    }
    let yaml = with_fault("kind: docker.pause, duration: 1s, params: {composeService: blog/db}");
    lab.run(&yaml, &["--allow-container=shop-*"]).exits(2).says("--allow-container blog-db-1");
    for params in ["name: blog-db-1, id: ffffffffffff", "id: blog-db-1"] {
        let litmus = with_fault(&format!("kind: docker.pause, duration: 500ms, params: {{{params}}}"));
        let litmus = litmus.replace("squall/v1", "litmus-lite.io/v1");
        lab.run(&litmus, &["-allow-container", "blog-*"]).exits(0).says("`blog-db-1` paused");
    }
    assert_eq!(paused(), "");

    let mounts = "$(for path in /lib /lib64 /usr; do [ ! -e $path ] || echo -v $path:$path:ro; done)";
    let inside = format!(
        "docker run --rm --name own --cgroupns private {mounts} -v {BINARY}:/squall:ro -v ${{DOCKER_HOST#unix://}}:/lab.sock \
         -e DOCKER_HOST=unix:///lab.sock lab/busybox /squall create docker pause --name own --dry-run"
    );
    lab.shell(&inside).exits(2).says("Squall's own");
}

#[test]
#[ignore = "needs root and Docker"]
fn a_kill_is_a_crash_to_the_restart_policy_from_near_and_from_afar() {
    let engine = DockerLab::up();
    let lab = engine.sandbox();
    let afar = Sandbox::new().with_env("DOCKER_HOST", &engine.host());
    for (place, name) in [(&lab, "near"), (&afar, "far")] {
        for (policy, signal, after) in [
            ("always", "KILL", "running"),
            ("on-failure", "KILL", "running"),
            ("on-failure", "TERM", "exited"),
            ("no", "KILL", "exited"),
        ] {
            let name = format!("{name}-{policy}-{signal}");
            lab.sh(&format!(
                "docker run -d --name {name} --restart {policy} lab/busybox; until docker exec {name} wget -qO- http://127.0.0.1:8080/; do :; done"
            ));
            let started = || lab.sh(&format!("docker inspect --format '{{{{.State.StartedAt}}}}' {name}"));
            let before = started();
            let yaml = with_fault(&format!(
                "kind: docker.kill, duration: 100ms, params: {{name: {name}, signal: {signal}}}"
            ));
            place.run(&yaml, &["--allow-container=*", "--yes"]).exits(0);
            wait_until("its policy has had its way", || state(&lab, &name) == after);
            assert_eq!(started() != before, after == "running", "{name}");
            assert_eq!(place.read("report.json").contains("stays stopped"), after == "exited", "{name}");
        }
    }
    assert_eq!(lab.sh("docker inspect --format '{{.RestartCount}}' near-always-KILL"), "1");
    // After a signal for a reload, the engine itself would no longer restart it.
    lab.sh("docker kill -s USR1 near-always-KILL");
    create(&lab, "kill --name near-always-KILL");
    wait_until("it runs again", || state(&lab, "near-always-KILL") == "running");
}

#[test]
#[ignore = "needs root and Docker"]
fn a_disconnect_keeps_a_chosen_mac_address_and_fixed_ports_and_refuses_dynamic_ones() {
    let engine = DockerLab::up();
    let lab = engine.sandbox();
    // A new `docker` command cannot give an old engine a MAC address.
    lab.write(
        "fixed.json",
        r#"{"Image": "lab/busybox", "MacAddress": "02:42:00:00:00:07", "ExposedPorts": {"8080/tcp": {}},
            "HostConfig": {"NetworkMode": "back", "PortBindings": {"8080/tcp": [{"HostIp": "127.0.0.1", "HostPort": "18080"}]}}}"#,
    );
    lab.sh("docker network create back
            curl -fsS --noproxy '*' --unix-socket ${DOCKER_HOST#unix://} --json @fixed.json 'http://docker/containers/create?name=fixed'
            docker start fixed; docker run -d --name dynamic --network back -p 127.0.0.1::8080 lab/busybox");
    let identities = || containers(&lab) + &lab.sh("docker port fixed; docker port dynamic");
    let before = identities();
    lab.squall(&words("create docker disconnect --name dynamic --yes")).exits(2).says("would choose others");
    let created = lab.squall(&words("create docker disconnect --name fixed"));
    if created.code == Some(0) {
        lab.squall(&["destroy", created.stdout.trim()]).exits(0);
    } else {
        // Docker 25 to 29.2.
        created.exits(2).says("could not set the MAC address");
    }
    assert_eq!(identities(), before);
}
