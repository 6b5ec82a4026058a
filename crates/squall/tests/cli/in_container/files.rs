//! File faults, whose paths are the container's.

use super::Bench;

#[test]
#[ignore = "needs root and Docker"]
fn files_of_the_image_and_of_a_volume_come_back_even_after_a_stop_or_restart() {
    let bench = Bench::new();
    bench.here.sh("mkdir -p image/etc volume; cp /bin/busybox image; mount -t tmpfs -o size=4m tmpfs volume");
    bench.here.sh("for name in a b c d; do echo $name | tee image/etc/$name >volume/$name; done");
    bench.here.sh("echo f >image/etc/f; echo g >volume/g");
    bench.here.sh("chown 7:8 image/etc/*; tar -C image -c . | docker import - bare");
    let look = "sh -c '/busybox find /etc /data -name \".squall*\" -o -name new; for f in /etc/? /data/?; \
                do /busybox stat -c \"%n %a %u:%g\" $f; /busybox cat $f; done'";
    for ending in ["inspect", "stop", "restart"] {
        bench.start(ending, &format!("--stop-timeout 0 -v {}:/data", bench.here.path("volume").display()));
        let before = bench.inside(ending, look);
        let mut ids = Vec::new();
        for folder in ["/etc", "/data"] {
            for fault in [
                format!("file append --path {folder}/a --content more"),
                format!("file chmod --path {folder}/b --mode 000"),
                format!("file delete --path {folder}/c"),
                format!("file move --path {folder}/d --to {folder}/new --parents"),
                format!("file add --path {folder}/e --content e"),
            ] {
                ids.push(bench.create(ending, &fault));
            }
            assert_eq!(
                bench.inside(ending, &format!("cat {folder}/a {folder}/new/d {folder}/e")),
                "a\nmore\nd\ne"
            );
            assert_eq!(
                bench.inside(ending, &format!("find {folder} -name c -o -perm 000")),
                format!("{folder}/b")
            );
        }
        for fault in ["file move --path /etc/f --to /data", "file move --path /data/g --to /etc"] {
            ids.push(bench.create(ending, fault));
        }
        assert_eq!(bench.inside(ending, "cat /data/f /etc/g"), "f\ng");
        bench.here.sh(&format!("docker {ending} {ending}"));
        for id in ids {
            assert_eq!(bench.destroy(&id)["landed"], ending == "inspect");
        }
        bench.here.sh(&format!("docker start {ending}"));
        assert_eq!(bench.inside(ending, look), before, "after {ending}");
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn a_script_of_the_image_comes_back_even_after_a_stop_or_restart() {
    let bench = Bench::new();
    bench.here.write("image/job.sh", "go() { echo went; }\ngo\n");
    bench.here.sh("cp /bin/busybox image; chown 7:8 image/job.sh; tar -C image -c . | docker import - bare");
    let look = "sh -c '/busybox ls -A /; /busybox stat -c \"%a %u:%g\" /job.sh; /busybox cat /job.sh'";
    for ending in ["inspect", "stop", "restart"] {
        bench.start(ending, "--stop-timeout 0");
        let before = bench.inside(ending, look);
        let id = bench.create(ending, "script exit --path /job.sh --function go --code 0 --message no");
        assert_eq!(bench.here.sh(&format!("docker exec --user 9 {ending} /busybox sh /job.sh")), "no");
        bench.here.sh(&format!("docker {ending} {ending}"));
        assert_eq!(bench.destroy(&id)["landed"], ending == "inspect");
        bench.here.sh(&format!("docker start {ending}"));
        assert_eq!(bench.inside(ending, look), before, "after {ending}");
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn the_last_copy_of_a_moved_file_is_kept_even_after_a_stop_or_restart() {
    let bench = Bench::new();
    let here = &bench.here;
    here.sh("for name in one two; do mkdir $name; mount -t tmpfs -o size=4m tmpfs $name; done");
    let volumes = format!("-v {}:/one -v {}:/two", here.path("one").display(), here.path("two").display());
    for ending in ["stop", "restart"] {
        bench.start(ending, &format!("--stop-timeout 0 --tmpfs /scratch {volumes}"));
        here.sh("echo data | tee one/lost >one/safe");
        bench.inside(ending, "cp /one/safe /scratch/brief");
        let lost = bench.create(ending, &format!("file move --path /one/lost --to /two/{ending} --parents"));
        here.sh("rm one/.squall-*");
        let others = ["/one/safe", "/scratch/brief"]
            .map(|path| bench.create(ending, &format!("file move --path {path} --to /two")));
        here.sh(&format!("docker {ending} {ending}"));
        here.squall(&["destroy", &lost]).exits(5).says("its copy is kept");
        assert_eq!(here.sh(&format!("cat two/{ending}/lost")), "data");
        others.iter().for_each(|id| drop(bench.destroy(id)));
        assert_eq!(here.sh("ls -A one; find two -maxdepth 1 -type f"), "safe");
        here.sh(&format!("mv two/{ending}/lost one"));
        here.squall(&["destroy", &lost]).exits(0);
    }
}
