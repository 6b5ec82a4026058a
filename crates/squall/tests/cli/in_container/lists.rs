//! Docker's containers by list and by label, and their removal.

use super::Bench;
use crate::blade::blade;
use crate::support::Sandbox;

#[test]
#[ignore = "needs root and Docker"]
fn containers_are_chosen_by_list_or_labels_and_removed_only_with_consent() {
    let bench = Bench::new();
    let here = &bench.here;
    for name in ["aa", "bb", "cc"] {
        bench.start(name, &format!("--label app=web --label slot={name}"));
    }
    let marked = || ["aa", "bb", "cc"].map(|name| bench.inside(name, "ls /").contains("mark"));
    for (choice, expected) in [
        ("--container-name aa,cc,aa", [true, false, true]),
        ("--container-label-selector app=web,slot=bb", [false, true, false]),
    ] {
        blade(here, &format!("create cri file add --filepath /mark {choice}")).exits(0);
        assert_eq!(marked(), expected, "{choice}");
        blade(here, &format!("destroy cri file add {choice}")).exits(0);
        assert_eq!(marked(), [false; 3]);
    }
    let add = "create cri file add --filepath /mark";
    blade(here, &format!("{add} --container-label-selector app=web")).exits(1).says("3 containers match");
    blade(here, &format!("{add} --container-name aa,nobody")).exits(1).says("47010");
    let untrusted = "--timeout 9 --untrusted --yes --allow-container aa";
    blade(here, &format!("{add} --container-name aa,bb {untrusted}")).exits(1).says("--allow-container bb");
    assert_eq!(marked(), [false; 3]);

    let kill = "create cri process kill --process sleep --ignore-not-found --container-name";
    blade(here, &format!("{kill} nobody")).exits(1).says("47010");
    here.sh("docker exec -d bb /busybox sleep 600");
    crate::support::wait_until("it sleeps", || bench.inside("bb", "ps").contains("sleep"));
    blade(here, &format!("{kill} aa,bb")).exits(0);
    assert!(!bench.inside("bb", "ps").contains("sleep"));

    let remove = "create cri container remove --container-name";
    blade(here, &format!("{remove} aa --force")).exits(1).says("pass `--yes`");
    blade(here, &format!("{remove} aa --force --dry-run")).exits(1).says("pass `--yes`");
    blade(here, &format!("{remove} aa --yes")).exits(1).says("is running");
    blade(here, &format!("{remove} aa --yes --force --dry-run")).exits(0);
    here.sh("docker kill bb");
    assert_eq!(here.sh("docker ps -aq").lines().count(), 3);
    blade(here, &format!("{remove} bb --yes")).exits(0);
    let outside = Sandbox::new().with_env("DOCKER_HOST", "unix:///nonexistent");
    blade(&outside, &format!("{remove} aa --yes --force --cri-endpoint {}", bench.lab.host())).exits(0);
    assert_eq!(here.sh("docker ps -a --format '{{.Names}}'"), "cc");
}
