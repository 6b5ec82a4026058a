//! `create [SCOPE] TARGET ACTION`, as our own `create`.

use serde_json::Value;
use squall_core::units::Dur;
use squall_core::words::{flag_name, quote};

use super::actions::{ACTIONS, Action, Draft};
use super::network::Link;
use super::record::{Selection, Spelling};
use super::words::{Words, is_switch};
use super::{Creation, Machine, Refusal, Voice, Wording, places, refused, sources};

const OTHER_TARGETS: [&str; 12] = [
    "cplus", "cpu", "cri", "dubbo", "jvm", "kernel", "mem", "network", "script", "strace", "systemd", "time",
];
/// The flags that show that ChaosBlade's action is meant, where Squall has a kind of the same name.
const BLADE_ONLY_FLAGS: [&str; 15] = [
    "auto-create-dir",
    "enable-base64",
    "exclude-process",
    "filepath",
    "force",
    "function-name",
    "ignore-not-found",
    "local-port",
    "mark",
    "percent",
    "process",
    "process-cmd",
    "retain-handle",
    "target",
    "channel",
];
/// A fault on a machine's own network must end by itself, in case it cuts off whoever would destroy it.
const LONGEST_ON_THE_NETWORK: &str = "24h";

pub(super) fn is_ours(name: &str) -> bool {
    let ours = [
        "agent-image",
        "async",
        "context",
        "dry-run",
        "in-sudo",
        "output",
        "timeout",
        "uid",
        "untrusted",
        "yes",
    ];
    ours.contains(&name) || name.starts_with("allow-")
}

fn find(target: &str, name: &str) -> Option<&'static Action> {
    ACTIONS.iter().find(|action| action.target == target && action.names.contains(&name))
}

/// Whether `words`, which follow the command, are in ChaosBlade's spelling.
pub(super) fn is_theirs(given: &Words, voice: Voice, machine: &dyn Machine) -> bool {
    let words: Vec<&str> = given.words.iter().map(String::as_str).collect();
    let [target, action, rest @ ..] = words.as_slice() else {
        return words.first().is_some_and(|word| OTHER_TARGETS.contains(word) && *word != "cpu");
    };
    match (machine.has_kind(&format!("{target}.{action}")), find(target, action)) {
        (true, Some(same)) if same.kind == format!("{target}.{action}") => {
            voice == Voice::Blade || has_blade_only_flag(target, given)
        }
        (true, _) => false,
        (false, Some(_)) => true,
        (false, None) => {
            let is_scoped = ["docker", "k8s"].contains(target) && !rest.is_empty();
            let is_other = OTHER_TARGETS.contains(target) && *target != "cpu";
            voice == Voice::Blade || is_scoped || is_other
        }
    }
}

fn has_blade_only_flag(target: &str, given: &Words) -> bool {
    given.flags.iter().any(|(name, value)| match name.as_str() {
        // Squall's own `--reserve` has a unit.
        "reserve" => value.trim().parse::<u32>().is_ok(),
        "service" => target == "systemd",
        name => BLADE_ONLY_FLAGS.contains(&name) || places::DELIVERY_FLAGS.contains(&name),
    })
}

/// The command and subcommand, by their own names and not by an alias.
pub(super) fn canonical(words: &[String]) -> Vec<String> {
    let mut words = words.to_vec();
    if let [.., target, name] = words.as_mut_slice()
        && let Some(action) = find(target.rsplit('-').next().unwrap_or_default(), name)
    {
        action.names[0].clone_into(name);
    }
    if let [.., target, name] = words.as_mut_slice()
        && (target.as_str(), name.as_str()) == ("container", "rm")
    {
        "remove".clone_into(name);
    }
    words
}

pub(super) fn translate(given: Words, voice: Voice, machine: &dyn Machine) -> Result<Creation, Refusal> {
    let creation = translate_flags(given.clone(), voice, machine)?;
    if !is_theirs(&given, voice, machine) {
        return Ok(creation);
    }
    let kind: Vec<&str> =
        creation.args[1..].iter().map(String::as_str).take_while(|word| !word.starts_with('-')).collect();
    let wording = sources::wording(&given, &machine.parameters(&kind.join(".")), |given| {
        let Creation { args, env, .. } = translate_flags(given, voice, machine).ok()?;
        let flags = args.iter().filter_map(|arg| arg.strip_prefix("--"));
        let flags = flags.map(|flag| flag.split_once('=').unwrap_or((flag, "")));
        let settings = flags.chain(env.iter().map(|(name, value)| (*name, value.as_str())));
        Some(settings.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    });
    Ok(Creation { wording, ..creation })
}

/// Everything of a translation but its wording, which is found by calling this several times.
fn translate_flags(mut given: Words, voice: Voice, machine: &dyn Machine) -> Result<Creation, Refusal> {
    let is_foreign = is_theirs(&given, voice, machine);
    let id = given.take("uid");
    let timeout = given.take("timeout");
    let is_dry_run = given.switch("dry-run")?;
    let ours: Vec<_> = given.flags.extract_if(.., |(name, _)| is_ours(name)).collect();
    let mut spelt = given.flags.clone();
    // The cluster is a part of the place, by which `--force` and `destroy` find a fault again.
    spelt.extend(ours.iter().rfind(|(name, _)| name == "context").cloned());
    let words = std::mem::take(&mut given.words);
    let mut draft = Draft {
        given: &mut given,
        native: Vec::new(),
        machine: Some(machine),
        other_kind: None,
        env: Vec::new(),
    };
    let kind = if is_foreign {
        let kubeconfig = if words[0] == "k8s" { draft.given.take("kubeconfig") } else { None };
        if let Some(path) = kubeconfig.as_deref().filter(|_| !ours.iter().any(|(name, _)| name == "context"))
        {
            let wanted = "a kubeconfig with a `current-context`";
            let context = machine
                .current_context(path)
                .ok_or_else(|| Refusal::malformed("kubeconfig", path, wanted))?;
            draft.put("context", &context);
            spelt.push(("context".to_owned(), context));
        }
        draft.env.extend(kubeconfig.map(|path| ("KUBECONFIG", path)));
        in_scope(&words.iter().map(String::as_str).collect::<Vec<_>>(), &mut draft)?.to_owned()
    } else {
        draft.native = draft
            .given
            .flags
            .drain(..)
            .map(|(name, value)| format!("--{}={value}", flag_name(&name)))
            .collect();
        words.join(".")
    };
    let is_elsewhere = |flag: &String| flag.starts_with("--in-ssh=") || flag.starts_with("--in-nodes=");
    let is_on_a_machine = draft.machine.is_some() || draft.native.iter().any(is_elsewhere);
    let is_on_the_network = is_on_a_machine && (kind.starts_with("net.") || kind.starts_with("dns."));
    let timeout = match (voice, timeout) {
        (Voice::Squall, timeout) => timeout,
        (Voice::Blade, timeout) => {
            let endless = if is_on_the_network { LONGEST_ON_THE_NETWORK } else { "none" };
            Some(seconds("timeout", timeout.as_deref().unwrap_or("0"))?.unwrap_or_else(|| endless.to_owned()))
        }
    };
    let mut args: Vec<String> = ["create"].into_iter().chain(kind.split('.')).map(str::to_owned).collect();
    let Draft { native, env, .. } = draft;
    args.extend(native);
    args.extend(timeout.map(|timeout| format!("--timeout={timeout}")));
    let is_on = |(name, value): &(String, String)| is_switch(name) && value == "true";
    args.extend(
        ours.iter().map(|flag| {
            if is_on(flag) { format!("--{}", flag.0) } else { format!("--{}={}", flag.0, flag.1) }
        }),
    );
    given.finish()?;
    let spelling = Spelling::new(canonical(&words), &spelt);
    let replaces =
        Link::forced_by(&spelling).map(|link| Selection { link: Some(link), ..Selection::default() });
    let (spelling, wording) = (spelling.to_string(), Wording::default());
    Ok(Creation { args, id, is_dry_run, spelling, env, wording, replaces })
}

/// Translates the value of a flag such as `--timeout` to a duration, or to `None` for no limit.
fn seconds(flag: &str, timeout: &str) -> Result<Option<String>, Refusal> {
    let with_unit = if timeout.bytes().all(|byte| byte.is_ascii_digit()) {
        format!("{timeout}s")
    } else {
        timeout.to_owned()
    };
    let time: Dur =
        with_unit.parse().map_err(|_| Refusal::malformed(flag, timeout, "seconds, or a duration"))?;
    Ok((!time.0.is_zero()).then_some(with_unit))
}

/// Translates the action and the place where it acts, and gives the name of Squall's kind.
fn in_scope(words: &[&str], draft: &mut Draft) -> Result<&'static str, Refusal> {
    let action_of = |target: &str, name: &str| {
        let command = words.join(" ");
        find(target, name).ok_or_else(|| {
            refused::by_target(target, &command).unwrap_or_else(|| {
                Refusal::unsupported(&quote(&command), "`squall faults` lists what there is")
            })
        })
    };
    draft.given.flags.retain(|(name, _)| !places::DELIVERY_FLAGS.contains(&name.as_str()));
    // The command always waits until the fault is active, or has failed.
    if let Some(time) = draft.given.take("waiting-time") {
        seconds("waiting-time", &time)?;
    }
    let action = match *words {
        ["docker" | "cri", "container", "remove" | "rm"] => {
            let containers = places::containers(draft)?;
            draft.put("name", containers).switch("force", "force")?;
            return Ok("container.remove");
        }
        ["docker" | "cri", target, name] => {
            let action = action_of(target, name)?;
            let containers = places::containers(draft)?;
            draft.put("in-container", containers).machine = None;
            action
        }
        ["k8s", "pod-pod", "delete"] => {
            for (key, value) in places::pods(draft)? {
                draft.put(&flag_name(&key), value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            }
            let count = places::count(draft)?;
            draft.put("count", count.as_deref().unwrap_or("all")).put("strategy", "delete");
            return Ok("k8s.pod-kill");
        }
        ["k8s", scoped, name] if let Some(target) = scoped.strip_prefix("node-") => {
            let action = action_of(target, name)?;
            let nodes = places::nodes(draft)?;
            draft.put("in-nodes", nodes).machine = None;
            if let Some(count) = places::count(draft)? {
                draft.put("in-count", count);
            }
            action
        }
        ["k8s", scoped, name] => {
            let target = scoped.strip_prefix("pod-").or(scoped.strip_prefix("container-"));
            let action = action_of(target.unwrap_or_default(), name)?;
            let pods = Value::Object(places::pods(draft)?);
            draft.put("in-pods", pods).machine = None;
            let mut containers = places::pod_containers(draft)?;
            if let Some(count) = places::count(draft)? {
                places::refuse_draw_among_ids(&containers, &count)?;
                draft.put("in-count", count);
            }
            // A pod's containers share one network, which must get the fault only once. Ids may be of several pods.
            if action.target == "network" && !containers.iter().any(|each| each.starts_with("id:")) {
                containers.truncate(1);
            }
            if !containers.is_empty() {
                draft.put("in-container", containers.join(","));
            }
            action
        }
        [target, name] => {
            let action = action_of(target, name)?;
            places::channel(draft)?;
            action
        }
        _ => action_of(words.first().unwrap_or(&""), "")?,
    };
    draft.given.only("cgroup-root", "/sys/fs/cgroup")?;
    (action.translate)(draft)?;
    Ok(draft.other_kind.unwrap_or(action.kind))
}
