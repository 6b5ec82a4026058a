//! Disk faults, whose paths are the container's.

use super::Bench;
use crate::support::wait_until;

fn percent_used(bench: &Bench, name: &str) -> u32 {
    let table = bench.inside(name, "df /data");
    table.split_whitespace().rev().nth(1).unwrap().trim_end_matches('%').parse().unwrap()
}

#[test]
#[ignore = "needs root and Docker"]
fn a_fill_and_a_burn_use_the_containers_filesystem() {
    let bench = Bench::new();
    bench.start("one", "--tmpfs /data:size=16m");
    bench.start("two", "--tmpfs /data:size=16m");
    let id = bench.create("one", "disk fill --up-to 75 --path /data");
    assert_eq!([percent_used(&bench, "one"), percent_used(&bench, "two")], [75, 0]);
    bench.destroy(&id);

    let id = bench.create("one", "disk burn --size 4MB --path /data");
    wait_until("its file is written", || percent_used(&bench, "one") == 25);
    assert_eq!(bench.destroy(&id)["landed"], true);

    let ids = ["one", "two"].map(|name| bench.create(name, "disk fill --size 4MB --path /data/big"));
    bench.attempt("one", "disk fill --size 1MB --path /data/big").says(&ids[0]);
    assert_eq!(bench.inside("one", "ls /data"), "big");
    bench.destroy(&ids[0]);
    assert_eq!([percent_used(&bench, "one"), percent_used(&bench, "two")], [0, 25]);
    bench.destroy(&ids[1]);
    bench.attempt("one", "disk fill --path data --dry-run").exits(1).says("is relative");
    bench.attempt("one", "disk fill --path /var/log/x --dry-run").exits(1).says("no folder `/var/log`");
}

#[test]
#[ignore = "needs root and Docker"]
fn symlinks_and_dots_never_lead_to_a_file_of_the_host() {
    let bench = Bench::new();
    // The same path exists on both sides.
    let twin = bench.here.path("twin").display().to_string();
    bench.here.sh(&format!("mkdir {twin}; mount -t tmpfs -o size=4m tmpfs {twin}"));
    bench.start("app", &format!("--tmpfs {twin}:size=8m --tmpfs /data:size=8m"));
    bench.inside("app", &format!("ln -s {twin} /data/link"));
    for path in ["/data/link/big".to_owned(), format!("/data/../../../../../../..{twin}/big")] {
        let id = bench.create("app", &format!("disk fill --size 1MB --path {path}"));
        assert_eq!([bench.inside("app", &format!("ls {twin}")), bench.here.sh("ls twin")], ["big", ""]);
        bench.destroy(&id);
        assert_eq!(bench.inside("app", &format!("ls -A {twin}")), "");
    }

    // A copy on the host bears the mark too, and the folder becomes a link to its path before the undo.
    bench.inside("app", "mkdir /data/sub");
    let id = bench.create("app", "disk fill --size 1MB --path /data/sub/big");
    bench.here.sh("docker exec app /busybox cat /data/sub/big >twin/big");
    bench.inside("app", "mv /data/sub /data/moved");
    bench.inside("app", &format!("ln -s {twin} /data/sub"));
    bench.destroy(&id);
    assert_eq!(bench.here.sh("ls twin"), "big");
}

#[test]
#[ignore = "needs root and Docker"]
fn a_named_file_is_removed_from_a_container_that_has_stopped_or_restarted() {
    let bench = Bench::new();
    bench.here.sh("mkdir volume; mount -t tmpfs -o size=4m tmpfs volume");
    bench.start("app", &format!("-v {}:/data", bench.here.path("volume").display()));
    for ending in ["stop", "restart"] {
        let ids = ["/data/big", "/big"]
            .map(|path| bench.create("app", &format!("disk fill --size 4KB --path {path}")));
        assert_eq!(bench.here.sh("ls volume"), "big");
        bench.here.sh(&format!("docker {ending} -t 0 app"));
        for id in ids {
            assert_eq!(bench.ended(&id)["effect"]["landed"], false);
        }
        bench.here.sh("docker start app");
        assert_eq!(bench.here.sh("ls -A volume; docker diff app | grep big || true"), "");
    }
}
