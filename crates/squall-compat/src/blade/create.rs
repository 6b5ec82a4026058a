//! `create [SCOPE] TARGET ACTION`, as our own `create`.

use serde_json::{Map, Value, json};
use squall_core::units::Dur;
use squall_core::words::{flag_name, quote};

use super::actions::{ACTIONS, Action, Draft};
use super::record::Spelling;
use super::words::{Words, is_switch};
use super::{Creation, Machine, Refusal, Voice};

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
    "ignore-not-found",
    "local-port",
    "mark",
    "percent",
    "process",
    "process-cmd",
    "reserve",
    "retain-handle",
    "target",
    "channel",
];
/// A fault on the machine's own network must end by itself, in case it cuts off whoever would destroy it.
const LONGEST_ON_THE_NETWORK: &str = "24h";

pub(super) fn is_ours(name: &str) -> bool {
    let ours = ["agent-image", "async", "context", "dry-run", "output", "timeout", "uid", "untrusted", "yes"];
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
            voice == Voice::Blade || BLADE_ONLY_FLAGS.iter().any(|flag| given.has(flag))
        }
        (true, _) => false,
        (false, Some(_)) => true,
        (false, None) => {
            let is_scoped = ["docker", "k8s"].contains(target) && !rest.is_empty();
            let is_other = OTHER_TARGETS.contains(target) && *target != "cpu";
            voice == Voice::Blade || is_scoped || is_other || (*target, *action) == ("process", "load")
        }
    }
}

/// The command and subcommand, by their own names and not by an alias.
pub(super) fn canonical(words: &[String]) -> Vec<String> {
    let mut words = words.to_vec();
    if let [.., target, name] = words.as_mut_slice()
        && let Some(action) = find(target.rsplit('-').next().unwrap_or_default(), name)
    {
        action.names[0].clone_into(name);
    }
    words
}

pub(super) fn translate(mut given: Words, voice: Voice, machine: &dyn Machine) -> Result<Creation, Refusal> {
    let is_foreign = is_theirs(&given, voice, machine);
    let id = given.take("uid");
    let timeout = given.take("timeout");
    let is_dry_run = given.switch("dry-run")?;
    let ours: Vec<_> = given.flags.extract_if(.., |(name, _)| is_ours(name)).collect();
    let spelling = Spelling::new(canonical(&given.words), &given.flags);
    let words = std::mem::take(&mut given.words);
    let mut draft = Draft { given: &mut given, native: Vec::new(), machine: Some(machine) };
    let mut kubeconfig = None;
    let kind = if is_foreign {
        kubeconfig = if words[0] == "k8s" { draft.given.take("kubeconfig") } else { None };
        if let Some(path) = kubeconfig.as_deref().filter(|_| !ours.iter().any(|(name, _)| name == "context"))
        {
            let wanted = "a kubeconfig with a `current-context`";
            draft.put(
                "context",
                machine
                    .current_context(path)
                    .ok_or_else(|| Refusal::malformed("kubeconfig", path, wanted))?,
            );
        }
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
    let is_on_the_network = draft.machine.is_some() && (kind.starts_with("net.") || kind.starts_with("dns."));
    let timeout = match (voice, timeout) {
        (Voice::Squall, timeout) => timeout,
        (Voice::Blade, timeout) => {
            let endless = if is_on_the_network { LONGEST_ON_THE_NETWORK } else { "none" };
            Some(seconds(timeout.as_deref().unwrap_or("0"))?.unwrap_or_else(|| endless.to_owned()))
        }
    };
    let mut args: Vec<String> = ["create"].into_iter().chain(kind.split('.')).map(str::to_owned).collect();
    args.extend(draft.native);
    args.extend(timeout.map(|timeout| format!("--timeout={timeout}")));
    let is_on = |(name, value): &(String, String)| is_switch(name) && value == "true";
    args.extend(
        ours.iter().map(|flag| {
            if is_on(flag) { format!("--{}", flag.0) } else { format!("--{}={}", flag.0, flag.1) }
        }),
    );
    given.finish()?;
    Ok(Creation { args, id, is_dry_run, spelling: spelling.to_string(), kubeconfig })
}

/// Translates a `--timeout` to a duration, or to `None` for no limit.
fn seconds(timeout: &str) -> Result<Option<String>, Refusal> {
    let with_unit = if timeout.bytes().all(|byte| byte.is_ascii_digit()) {
        format!("{timeout}s")
    } else {
        timeout.to_owned()
    };
    let time: Dur =
        with_unit.parse().map_err(|_| Refusal::malformed("timeout", timeout, "seconds, or a duration"))?;
    Ok((!time.0.is_zero()).then_some(with_unit))
}

/// Translates the action and the place where it acts, and gives the name of Squall's kind.
fn in_scope(words: &[&str], draft: &mut Draft) -> Result<&'static str, Refusal> {
    let unsupported =
        || Refusal::unsupported(&quote(&words.join(" ")), "`squall faults` lists what there is");
    let (target, name) = match *words {
        ["docker" | "cri", target, name] => {
            draft.given.only("container-runtime", "docker")?;
            let id = draft.given.take("container-id");
            let name_of_it = draft.given.take("container-name");
            match id.or(name_of_it) {
                Some(container) => _ = draft.put("in-container", container),
                // It is refused by name, as a flag that nobody takes.
                None if draft.given.has("container-label-selector") || find(target, name).is_none() => {}
                None => return Err(Refusal::missing("container-id|container-name")),
            }
            draft.machine = None;
            (target, name)
        }
        ["k8s", "pod-pod", "delete"] => {
            for (key, value) in pods(draft)? {
                draft.put(&key, value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            }
            let share = draft.given.number("evict-percent")?.map(|share| format!("{share}%"));
            let count = draft.given.number("evict-count")?.map(|count| count.to_string());
            if count.is_some() && share.is_some() {
                return Err(Refusal::unsupported(
                    "`--evict-count` with `--evict-percent`",
                    "give one of them",
                ));
            }
            draft.put("count", count.or(share).as_deref().unwrap_or("all")).put("strategy", "delete");
            return Ok("k8s.pod-kill");
        }
        ["k8s", scoped, name] => {
            let (scope, target) = scoped.split_once('-').ok_or_else(unsupported)?;
            if !["pod", "container"].contains(&scope) || target == "file" || find(target, name).is_none() {
                return Err(unsupported());
            }
            let pods = Value::Object(pods(draft)?);
            let container = draft.given.single("container-names")?;
            draft.put("in-pods", pods).native.extend(container.map(|name| format!("--in-container={name}")));
            draft.machine = None;
            (target, name)
        }
        [target, name] => (target, name),
        _ => return Err(unsupported()),
    };
    let action = find(target, name).ok_or_else(unsupported)?;
    draft.given.only("cgroup-root", "/sys/fs/cgroup")?;
    (action.translate)(draft)?;
    Ok(action.kind)
}

/// Translates the flags that choose pods to a Squall pod selector.
fn pods(draft: &mut Draft) -> Result<Map<String, Value>, Refusal> {
    let mut selector = Map::from_iter([("namespace".to_owned(), json!(draft.given.needed("namespace")?))]);
    let name = draft.given.single("names")?;
    let labels = draft.given.take("labels");
    if name.is_none() && labels.is_none() {
        return Err(Refusal::missing("names|labels"));
    }
    selector.extend(name.map(|name| ("pod".to_owned(), json!(name))));
    if let Some(labels) = labels {
        let pairs =
            labels.split(',').map(|pair| pair.split_once('=').map(|(key, value)| (key.trim(), value.trim())));
        let pairs: Option<Value> = pairs.collect();
        let pairs = pairs.ok_or_else(|| Refusal::malformed("labels", &labels, "KEY=VALUE"))?;
        selector.insert("labels".to_owned(), pairs);
    }
    Ok(selector)
}
