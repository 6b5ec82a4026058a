//! ChaosBlade's command line. Its defaults take the whole machine, so the table is only translated and planned.

mod messages;
mod processes;

use serde_json::{Value, json};
use squall_compat::blade::{Machine, Record, Request, State, Voice, translate};

use crate::support::{BINARY, Finished, Sandbox, Victim, repository, transcript};

struct Small;

impl Machine for Small {
    fn has_kind(&self, name: &str) -> bool {
        [
            "disk.fill",
            "script.exit",
            "systemd.stop",
            "process.kill",
            "k8s.pod-kill",
            "docker.pause",
            "mysql.delay",
        ]
        .contains(&name)
    }
    fn parameters(&self, _: &str) -> Vec<String> {
        Vec::new()
    }
    fn cpus(&self) -> u32 {
        4
    }
    fn current_context(&self, _: &str) -> Option<String> {
        Some("lab".into())
    }
}

fn translated(line: &str, voice: Voice) -> Result<Vec<String>, Value> {
    match translate(&line.split(' ').map(str::to_owned).collect::<Vec<_>>(), voice, &Small).0 {
        Ok(Request::Create(creation)) => Ok(creation.args),
        Ok(_) => Ok(Vec::new()),
        Err(refusal) => Err(refusal.to_json()),
    }
}

/// The native command that a call of `squall` stands for, if the call uses one of ChaosBlade's spellings.
pub(crate) fn as_native(call: &[String]) -> Option<Vec<String>> {
    translated(&call.join(" "), Voice::Squall).ok().filter(|native| !native.is_empty())
}

const TABLE: &str = r#"
cpu fullload => cpu hog --up-to=100
cpu load --cpu-percent 60 --climb-time 3 --cgroup-root /sys/fs/cgroup -d => cpu hog --up-to=60 --ramp-from=0 --ramp-over=3s
cpu fl --cpu-count 9 => cpu hog --workers=4 --percent=100
cpu fl --cpu-count=2 --cpu-percent=30 -a => cpu hog --workers=2 --percent=30 --async
cpu load --cpu-list 0-1 --cpu-count 1 => cpu hog --cpus=0-1 --up-to=100
mem load => memory hog --up-to=100 --rate=100MB/s
mem load --mode ram --mem-percent 80 --reserve 5 --rate 20 => memory hog --up-to=80 --rate=20MB/s
mem load --reserve 200 => memory hog --reserve=200MB --rate=100MB/s
mem load --mode cache --mem-percent 70 --include-buffer-cache => memory hog --up-to=70 --mode=cache --include-cache --rate=100MB/s
cri mem load --container-id a --reserve 5 => memory hog --in-container=a --reserve=5MB --rate=100MB/s
cri cpu load --container-id a --cpu-count 1 --cpu-percent 50 => cpu hog --in-container=a --workers=1 --percent=50
process load --count 3 --user nobody => process hog --count=3 --user=nobody
process l --count 0 => process hog
script delay --file a.sh --function-name go --time 1500 => script delay --path=a.sh --function=go --delay=1500ms
script exit --file a.sh --function-name go --exit-code 3 --exit-message no => script exit --path=a.sh --function=go --code=3 --message=no
systemd s --service no-such-one => systemd stop --unit=no-such-one
disk fill --size 10 --retain-handle => disk fill --path=/ --size=10MB
disk fill --path /tmp --reserve 100 --size 1 => disk fill --path=/tmp --reserve=100MB
disk fill --percent 80 --reserve 100 => disk fill --path=/ --up-to=80
disk burn --write --size 4 => disk burn --write --path=/ --block-size=4MB --size=400MB
disk burn --read => disk burn --read --path=/
disk burn --read --write --path /tmp => disk burn --read --write --path=/tmp
network delay --time 300 --offset 100 --interface eth0 --local-port 80,9000-9010 --remote-port 81 => net delay --delay=200ms --jitter=200ms --interface=eth0 --direction=out --source-ports=80,9000-9010 --destination-ports=81 --either-port
network loss --percent 5 --interface eth0 --destination-ip 10.0.0.0/8 --exclude-port 22 --exclude-ip 10.0.0.1 --ignore-peer-port => net loss --percent=5 --interface=eth0 --direction=out --peers=10.0.0.0/8 --exclude=22 --exclude=10.0.0.1
network duplicate --percent 5 --interface eth0 --protocol udp --local-port 53, --force => net duplicate --percent=5 --interface=eth0 --direction=out --protocol=udp --source-ports=53
network corrupt --percent 5 --interface eth0 => net corrupt --percent=5 --interface=eth0 --direction=out
network reorder --percent 5 --gap 0 --interface eth0 => net reorder --delay=10ms --percent=5 --interface=eth0 --direction=out
network reorder --percent 5 --correlation 30 --gap 3 --time 20 --interface eth0 => net reorder --gap=3 --correlation=30 --delay=20ms --percent=5 --interface=eth0 --direction=out
network drop --source-ip 10.0.0.1 --destination-port 80 => net partition --sources=10.0.0.1 --destination-ports=80 --protocol=tcp,udp --direction=both
network drop --destination-ip 10.0.0.1 --network-traffic out => net partition --destinations=10.0.0.1 --protocol=tcp,udp --direction=out
network drop --source-port 80:90,99 --string-pattern a,b => net partition --source-ports=80-90,99 --contains=a,b --protocol=tcp,udp --direction=both
network dns --domain a.test,b.test --ip 10.0.0.1 => dns override --domains=a.test,b.test --address=10.0.0.1
network dns_down --allow_domain a.test => dns block --except=a.test
network occupy --port 8080 => port occupy --port=8080
network occupy --port 1 --force => port occupy --port=1 --force
process kill --process no-such-one --signal 9 => process kill --match=no-such-one --count=all --signal=9
process k --process-cmd no-such-one --count 2 --pid 5 => process kill --command=no-such-one --count=2
process stop --local-port 1 => process pause --port=1 --count=all
process f --pid 4000000 => process pause --pid=4000000
process stop --pid 4000000,4000002-4000009 --count 3 => process pause --pid=4000000,4000002-4000009 --count=3
process kill --local-port 1,3-5 --exclude-process a,,b --ignore-not-found => process kill --port=1,3-5 --count=all --exclude=a,b --allow-no-effect
process kill --pid 4000000 --signal 1 => process signal --pid=4000000 --signal=1
process kill --pid 4000000 --signal SIGSTOP => process pause --pid=4000000
file add --filepath a/b --directory --auto-create-dir => file add --path=a/b --directory --parents
file add --filepath a --content aGk= --enable-base64 => file add --path=a --content=hi\n
file append --filepath a --content x\ty --escape --count 2 --interval 3 --enable-backup => file append --path=a --content=x\ty --count=2 --template --create --interval=3s
file chmod --filepath a --mark 444 => file chmod --path=a --mode=444
file delete --filepath a --force => file delete --path=a --permanent
file delete --filepath a --force=false => file delete --path=a
file delete --filepath a --target b --force => file move --path=a --to=b --replace
file move --filepath a --target b --force --auto-create-dir => file move --path=a --to=b --replace --parents
docker cpu load --container-id 0123456789ab --container-name x --cpu-count 9 => cpu hog --in-container=0123456789ab --workers=9 --percent=100
cri network loss --container-name db --container-runtime docker --percent 5 --interface eth0 => net loss --in-container=db --percent=5 --interface=eth0 --direction=out
cri file chmod --filepath /a --mark 444 --container-name a,b --chaosblade-override --chaosblade-release r.tgz --image-repo r => file chmod --in-container=a,b --path=/a --mode=444
cri process stop --pid 1 --container-label-selector a=b,c=d => process pause --in-container=a=b&c=d --pid=1
cri process stop --pid 1 --container-runtime containerd --container-id a => process pause --in-container=containerd://k8s.io/a --pid=1
cri container rm --container-runtime containerd --container-namespace n --container-id a,b --force => container remove --name=containerd://n/a,containerd://n/b --force
k8s pod-pod delete --namespace shop --names a,b --waiting-time 30s => k8s pod-kill --namespace=shop --any-of=[{"pod":"a"},{"pod":"b"}] --count=all --strategy=delete
k8s pod-file delete --namespace shop --labels a=b --evict-count 1 --filepath /a => file delete --in-pods={"namespace":"shop","labels":{"a":"b"}} --in-count=1 --path=/a
k8s container-file add --namespace shop --names a --container-ids containerd://0123456789ab --filepath /a => file add --in-pods={"namespace":"shop","pod":"a"} --in-container=id:0123456789ab --path=/a
k8s container-network loss --namespace shop --names a --container-names x,y --percent 5 --interface eth0 => net loss --in-pods={"namespace":"shop","pod":"a"} --in-container=x --percent=5 --interface=eth0 --direction=out
k8s pod-pod delete --namespace shop --names a --kubeconfig k => k8s pod-kill --context=lab --namespace=shop --pod=a --count=all --strategy=delete
k8s pod-pod delete --namespace shop --labels a=b,c=d --evict-count 2 => k8s pod-kill --namespace=shop --labels={"a":"b","c":"d"} --count=2 --strategy=delete
k8s pod-pod delete --namespace shop --labels a=b --evict-percent 50 => k8s pod-kill --namespace=shop --labels={"a":"b"} --count=50% --strategy=delete
k8s node-cpu load --names a,b --evict-count 1 => cpu hog --in-nodes={"node":["a","b"]} --in-count=1 --up-to=100
k8s pod-cpu load --namespace shop --labels a=b => cpu hog --in-pods={"namespace":"shop","labels":{"a":"b"}} --up-to=100
k8s container-process stop --namespace shop --names a --container-names app --pid 1 => process pause --in-pods={"namespace":"shop","pod":"a"} --in-container=app --pid=1
"#;

/// A sandbox in which no command can reach a container or a cluster.
fn without_runtimes() -> Sandbox {
    Sandbox::new()
        .with_env("DOCKER_HOST", "unix:///nonexistent")
        .with_env("CONTAINERD_ADDRESS", "/nonexistent")
        .with_env("KUBECONFIG", "/nonexistent")
}

#[test]
fn every_action_and_flag_becomes_a_command_that_squall_takes() {
    let sandbox = without_runtimes();
    for (theirs, ours) in TABLE.trim().lines().map(|row| row.split_once(" => ").unwrap()) {
        let mut native = translated(&format!("create {theirs} --timeout 9"), Voice::Blade).unwrap();
        native.retain(|flag| flag != "--timeout=9s");
        assert_eq!(native.join(" "), format!("create {ours}").replace("\\n", "\n").replace("\\t", "\t"));
        // Its target need not be there, but its flags and their values must be sound.
        native.push("--dry-run".to_owned());
        let plan = sandbox.squall(&native.iter().map(String::as_str).collect::<Vec<_>>());
        plan.never_says("Usage:").never_says("For more information").never_says("nothing was created");
    }
}

#[test]
fn force_and_destroy_keep_to_the_cluster_that_is_named() {
    let request = |verb: &str, flags: &str| {
        let fault = "k8s pod-network loss --namespace shop --names a --interface eth0 --percent 5";
        let words: Vec<_> = format!("{verb} {fault} {flags}").split(' ').map(str::to_owned).collect();
        translate(&words, Voice::Blade, &Small).0.ok().unwrap()
    };
    // The kubeconfig's current context is `lab`.
    for earlier in ["--context lab", "--kubeconfig k"] {
        let Request::Create(earlier) = request("create", earlier) else { panic!() };
        let (name, created, updated) = (&earlier.spelling, Default::default(), Default::default());
        let record = Record { id: "a", name, state: State::Success, error: "", created, updated };
        for (context, is_taken) in [("lab", true), ("other", false)] {
            let Request::Destroy { selection, .. } = request("destroy", &format!("--context {context}"))
            else {
                panic!()
            };
            assert_eq!(selection.takes(&record), is_taken, "{name}, {context}");
            let kubeconfig = if name.contains("kubeconfig") { " --kubeconfig k" } else { "" };
            let Request::Create(later) =
                request("create", &format!("--force --context {context}{kubeconfig}"))
            else {
                panic!()
            };
            assert_eq!(later.replaces.unwrap().takes(&record), is_taken, "{name}, {context}");
        }
    }
}

#[test]
fn what_has_no_native_form_is_refused_by_name() {
    for (line, code, name) in [
        ("create jvm delay", 44000, "`jvm delay` is refused as unsafe: it loads an agent"),
        ("create cri jvm delay --container-id a", 44000, "running JVM"),
        ("create cplus delay", 44000, "debugger"),
        ("create time travel --offset 1h", 44000, "the clock of the whole machine"),
        ("create script exit --function-name go", 45000, "file"),
        ("create strace error", 44000, "tracer"),
        ("create k8s node-cpu load", 45000, "names|labels"),
        ("create k8s pod-pod fail", 44000, "pod-pod fail"),
        ("create cri container remove", 45000, "container-id"),
        ("create cri cpu load --container-label-selector a=b,c", 46000, "--container-label-selector"),
        ("create cri cpu load --container-id a --container-runtime rkt", 46000, "containerd"),
        ("create k8s pod-pod delete --namespace a --names b --waiting-time soon", 46000, "--waiting-time"),
        (
            "create k8s pod-cpu load --namespace a --names b --container-ids c,d --evict-count 1",
            44000,
            "`--evict-count`",
        ),
        ("create cpu load --channel ssh", 45000, "ssh-host"),
        ("create cpu load --ssh-host a", 45000, "channel"),
        ("create cpu load --cpu-persent 5", 44000, "--cpu-persent"),
        ("create mem load --mode swap", 46000, "--mode"),
        ("create mem load --avoid-being-killed", 44000, "`--avoid-being-killed` is unsafe"),
        ("destroy file add --dry-run", 44000, "--dry-run"),
        ("create cpu load --kubeconfig k", 44000, "--kubeconfig"),
        ("create file append --filepath a --content --dry-run", 45000, "content"),
        ("prepare cplus", 44000, "prepare cplus"),
        ("create cri cpu load", 45000, "container-id"),
        ("create network drop", 45000, "source-ip"),
        ("create cpu load --cpu-percent lots", 46000, "--cpu-percent"),
    ] {
        for voice in [Voice::Blade, Voice::Squall] {
            let refusal = translated(line, voice).unwrap_err();
            assert!(
                refusal["code"] == code && refusal["error"].as_str().unwrap().contains(name),
                "{line}: {refusal}"
            );
        }
    }
    assert_eq!(translated("server start", Voice::Blade).unwrap_err()["code"], 44000);
}

#[test]
fn our_own_spellings_come_first_unless_the_program_is_blade() {
    let as_squall = |line| translated(line, Voice::Squall).unwrap().join(" ");
    let as_blade = |line| translated(line, Voice::Blade).unwrap().join(" ");
    for native in [
        "create disk fill --size 5",
        "create disk fill --reserve 5MB",
        "create systemd stop --unit a",
        "create k8s pod-kill",
        "create docker pause",
        "create cpu hgo",
        "status x",
    ] {
        assert_eq!(as_squall(native), "");
    }
    assert_eq!(
        as_squall("c disk fill --percent 5 --timeout 60"),
        "create disk fill --path=/ --up-to=5 --timeout=60"
    );
    assert_eq!(as_squall("c disk fill --reserve 5"), "create disk fill --path=/ --reserve=5MB");
    assert_eq!(as_squall("c systemd stop --service a"), "create systemd stop --unit=a");
    assert_eq!(as_blade("c disk fill --size 5"), "create disk fill --path=/ --size=5MB --timeout=none");
    assert_eq!(as_blade("c mysql delay --time 5 --timeout 0"), "create mysql delay --time=5 --timeout=none");
    assert_eq!(
        as_blade("c mysql delay --maxAge 1 --read 4 --all"),
        "create mysql delay --max-age=1 --read=4 --all=true --timeout=none"
    );
    assert_eq!(as_blade("c network dns_down"), "create dns block --timeout=24h");
}

pub(crate) fn blade(sandbox: &Sandbox, line: &str) -> Finished {
    let link = sandbox.path("blade");
    let _ = std::os::unix::fs::symlink(BINARY, &link);
    sandbox.start_command(sandbox.command(link.to_str().unwrap()).args(line.split(' '))).finish()
}

fn code_of(failed: Finished) -> Value {
    let failed = failed.exits(1);
    assert_eq!(failed.stdout, "");
    serde_json::from_str::<Value>(&failed.stderr).unwrap()["code"].clone()
}

#[test]
fn through_the_link_it_answers_as_blade_does() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    let stop = format!("create process stop --pid {}", victim.pid);
    let planned = blade(&sandbox, &format!("{stop} --dry-run")).exits(0).json();
    assert_eq!(planned["result"], format!("squall create process pause --pid={} --timeout=none", victim.pid));
    assert!(!victim.is_stopped());

    let created = blade(&sandbox, &format!("{stop} --uid mine")).exits(0);
    assert_eq!(
        (created.stdout.as_str(), created.stderr.as_str()),
        ("{\"code\":200,\"success\":true,\"result\":\"mine\"}\n", "")
    );
    assert!(victim.is_stopped() && sandbox.status("mine")["deadline"].is_null());
    let record = blade(&sandbox, "status mine").exits(0).json()["result"].take();
    let fields = ["Uid", "Command", "SubCommand", "Flag", "Status"].map(|key| record[key].as_str().unwrap());
    assert_eq!(fields, ["mine", "process", "stop", &format!(" --pid={}", victim.pid), "Success"]);
    assert_eq!(code_of(blade(&sandbox, "create file add --filepath x --uid mine")), 67001);

    blade(&sandbox, "create file add --filepath x --content hi").exits(0);
    assert_eq!(sandbox.read("x"), "hi\n");
    let listed =
        |filter: &str| blade(&sandbox, &format!("s --type c {filter}")).exits(0).json()["result"].take();
    for filter in
        ["--target process", "--action stop", "--flag-filter pid=", "--limit 1,5", "--asc --limit 1"]
    {
        assert_eq!(listed(filter), json!([record]), "{filter}");
    }
    assert_eq!(code_of(blade(&sandbox, "destroy process stop --pid 1")), 67002);
    let destroyed = blade(&sandbox, &format!("d process f --pid {}", victim.pid)).exits(0).json();
    assert_eq!(destroyed["result"]["flags"], json!({ "pid": victim.pid }));
    assert!(!victim.is_stopped() && sandbox.has("x"));
    assert!(
        blade(&sandbox, "destroy mine").exits(0).json()["result"].as_str().unwrap().contains("destroy time")
    );
    assert_eq!(listed("--status destroyed")[0]["Uid"], "mine");
    sandbox.squall(&["status", "--target", "file", "--status", "Success"]).exits(0).says("create file add");
    sandbox.squall(&["destroy", "file", "add"]).exits(0).record(&transcript);
    assert!(!sandbox.has("x"));

    for (line, code) in [
        ("status nope", 67002),
        ("status", 45000),
        ("create disk burn", 45000),
        ("create process stop --process-cmd no-such-one", 47001),
        ("create file chmod --filepath gone --mark 444", 63041),
        ("create cpu load --cpu-percent 101 --dry-run", 47000),
        ("create file add --filepath y --timeout 5 --untrusted", 47000),
    ] {
        assert_eq!(code_of(blade(&sandbox, line)), code, "{line}");
    }
}

#[test]
fn as_squall_it_shows_the_native_command_and_wants_units() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let load = ["create", "cpu", "load", "--cpu-percent", "60", "--dry-run"];
    sandbox.squall(&load).exits(0).says("squall create cpu hog --up-to=60").says("for 10m");
    sandbox.squall(&[&load[..], &["--timeout", "60"]].concat()).exits(2).record(&transcript);
    sandbox.squall(&["create", "jvm", "delay"]).exits(2).record(&transcript);
}

#[test]
#[ignore = "needs jq"]
fn a_script_written_for_blade_passes() {
    let sandbox = Sandbox::new();
    blade(&sandbox, "version").exits(0);
    let mut script = sandbox.command("sh");
    script.env("PATH", format!("{}:{}", sandbox.path("").display(), std::env::var("PATH").unwrap()));
    script.arg(repository().join("crates/squall/tests/cli/blade.sh"));
    sandbox.start_command(&mut script).finish().exits(0).says("finished");
}
