//! `systemd.stop`, against a real systemd of the test's own.

use crate::support::{BINARY, Sandbox, SystemdLab, wait_until};

struct Machine {
    here: Sandbox,
    _lab: SystemdLab,
}

impl Machine {
    /// Starts a systemd with a service for each name, whose `[Unit]` section has the given lines.
    fn with(services: &[(&str, &str)]) -> Self {
        let lab = SystemdLab::up();
        let here = lab.sandbox();
        for (name, lines) in services {
            here.write(
                &format!("{name}.service"),
                format!("[Unit]\n{lines}\n[Service]\nExecStart=/bin/sleep 900\n"),
            );
        }
        here.sh("cp *.service /run/units; systemctl daemon-reload");
        Self { here, _lab: lab }
    }

    fn running(&self) -> String {
        self.here.sh("systemctl list-units --plain --no-legend --state active --type service,socket | cut -d' ' -f1 | sort | xargs")
    }

    fn stop(&self, unit: &str) -> String {
        self.here.create(&["systemd", "stop", "--unit", unit])
    }

    fn landed_when_destroyed(&self, id: &str) -> bool {
        self.here.squall(&["destroy", id]).exits(0);
        self.here.status(id)["effect"]["landed"] == true
    }
}

#[test]
#[ignore = "needs root and systemd"]
fn a_unit_stops_with_its_socket_and_dependents_and_only_those_come_back() {
    let machine = Machine::with(&[
        ("db", "Wants=extra.service helper.service"),
        ("extra", ""),
        ("helper", "StopWhenUnneeded=yes"),
        ("web", "Requires=db.service\nAfter=db.service"),
        ("part", "PartOf=web.service"),
        ("idle", "Requires=db.service"),
        ("other", "Wants=db.service"),
    ]);
    let here = &machine.here;
    here.sh("printf '[Socket]\nListenStream=/run/db.sock\n' >/run/units/db.socket; systemctl daemon-reload");
    here.sh("systemctl start db.socket; systemctl start web part other; systemctl stop extra");
    let before = machine.running();
    assert_eq!(before, "db.service db.socket helper.service other.service part.service web.service");

    here.squall(&["create", "systemd", "stop", "--service", "db", "--dry-run"])
        .exits(0)
        .says("`part.service`, which stops");
    assert_eq!(machine.running(), before);
    let id = machine.stop("db");
    wait_until("only the bystander runs", || machine.running() == "other.service");
    here.squall(&["create", "systemd", "stop", "--unit", "web"]).says(&id);
    assert!(machine.landed_when_destroyed(&id));
    assert_eq!(machine.running(), before);

    // More often than systemd's limit of five starts in ten seconds allows.
    for _ in 0..6 {
        let id = machine.stop("db");
        here.sh(&format!("kill -9 {}", here.runner_of(&id)));
        wait_until("the watchdog has started them", || machine.running() == before);
        here.squall(&["recover"]).exits(0);
    }

    let id = machine.stop("part");
    here.sh("systemctl start part");
    assert!(!machine.landed_when_destroyed(&id));
}

#[test]
#[ignore = "needs root and systemd"]
fn units_that_stop_because_they_are_unneeded_come_back_at_any_depth() {
    let machine = Machine::with(&[
        ("db", "Wants=h1.service\nStopWhenUnneeded=yes"),
        ("web", "Requires=db.service"),
        ("h1", "StopWhenUnneeded=yes\nWants=h2.service"),
        ("h2", "StopWhenUnneeded=yes"),
        ("part", "PartOf=h2.service\nWants=h3.service"),
        ("h3", "StopWhenUnneeded=yes"),
    ]);
    machine.here.sh("systemctl start web part");
    let before = "db.service h1.service h2.service h3.service part.service web.service";
    wait_until("all of them run", || machine.running() == before);
    let id = machine.stop("db");
    wait_until("all of them have stopped", || machine.running().is_empty());
    assert!(machine.landed_when_destroyed(&id));
    assert_eq!(machine.running(), before);
}

#[test]
#[ignore = "needs root and systemd"]
fn only_a_start_after_the_stop_is_someone_elses() {
    // systemd remembers the last start of a stopped unit only while another refers to it.
    let machine = Machine::with(&[("db", ""), ("other", "Wants=db.service")]);
    let here = &machine.here;
    here.sh("systemctl start db other");
    here.write(
        "bin/systemctl",
        "#!/bin/sh\nPATH=/usr/bin:/bin\ncase $* in *' stop '*) systemctl restart db;; esac\nexec systemctl \"$@\"\n",
    );
    let id = here.sh(&format!("chmod +x bin/*; PATH=$PWD/bin:$PATH {BINARY} create systemd stop --unit db"));
    assert!(machine.landed_when_destroyed(&id));
    assert_eq!(machine.running(), "db.service other.service");

    let id = machine.stop("db");
    here.sh("systemctl start db; systemctl stop db");
    assert!(!machine.landed_when_destroyed(&id));
    assert_eq!(machine.running(), "other.service");
}

#[test]
#[ignore = "needs root and systemd"]
fn what_would_lock_people_out_or_could_not_be_started_again_is_refused() {
    let machine = Machine::with(&[
        ("ssh", "Requires=keys.service"),
        ("keys", ""),
        ("dbus", ""),
        ("once", "RefuseManualStart=yes"),
        ("starter", "Wants=once.service"),
        ("ci", ""),
        ("idle", ""),
    ]);
    let here = &machine.here;
    here.sh("systemctl start ssh dbus starter ci; systemd-run --unit passing sleep 900");
    let before = machine.running();
    for (unit, exit, reason) in [
        ("ssh", 2, "unsafe to stop `ssh.service`: people log in through it"),
        ("keys", 2, "since `ssh.service` would stop with it"),
        ("dbus", 2, "the undo may need it"),
        ("once", 2, "would refuse to start it again"),
        ("passing", 2, "it is transient"),
        ("idle", 1, "is not running"),
        ("absent", 1, "there is no unit `absent.service`"),
    ] {
        here.squall(&["create", "systemd", "stop", "--unit", unit]).exits(exit).says(reason);
    }
    let from_inside = format!(
        "echo $$ >/sys/fs/cgroup/system.slice/ci.service/cgroup.procs; {BINARY} create systemd stop --unit ci"
    );
    here.shell(&from_inside).exits(2).says("runs in it");
    assert_eq!(machine.running(), before);
}
