//! What cannot work in a Job: its pod is unprivileged, and holds only Squall and the scenario file.

use squall_core::address::HostPort;
use squall_core::diagnostic::{Diagnostics, Origin};
use squall_core::document::{Node, Value};
use squall_core::exit::Exit;
use squall_core::fault::{Scope, Surface};
use squall_core::policy::Need;
use squall_core::scenario::Scenario;
use squall_core::words::quote;
use squall_runner::Invocation;
use squall_runner::files::{Loaded, LoadedFile, Problems};

use crate::output::CommandResult;

const FILE_KEYS: [&str; 6] =
    ["caFile", "clientCertFile", "clientKeyFile", "certFile", "keyFile", "generateCa"];
const ENV_HELP: &str = "put the variable in a Secret, and pass `--env-from SECRET`";
const SECRET_HELP: &str = "in a `squall/v1` file, write `${env:NAME}` with no default in its place; \
    put NAME in a Secret, and pass `--env-from SECRET`";

pub(super) fn check(
    invocation: &Invocation,
    LoadedFile { loaded, source, documents, .. }: &LoadedFile,
    has_env: bool,
) -> CommandResult<()> {
    let mut found = Diagnostics::default();
    let mut problems = Problems::new(invocation);
    let mut secrets = Diagnostics::default();
    for document in documents {
        in_text(document, has_env, &mut found);
        for origin in document.written_secrets() {
            secrets.error(origin, "a secret is written out here, and a ConfigMap would show it", SECRET_HELP);
        }
    }
    if secrets.has_errors() {
        problems.report_unquoted(secrets.into_sorted(), source);
        return Err(problems.failure(Exit::Error, "this cannot run as a Job"));
    }
    for Loaded { scenario, .. } in loaded {
        in_faults(scenario, &mut found);
        in_addresses(scenario, &mut found);
        if scenario.awaits_command {
            let message =
                "a proxy has no `listen`, and the Job would have no command to run under its faults";
            found.error(&Origin::Unknown, message, "add `command`, or `services` and `probes`");
        }
        // Another tool's file may use variables that it does not mention.
        let mut targets = scenario.experiment.probes.iter().map(|probe| &probe.outline.target);
        if let Some(target) =
            targets.find(|target| lacks_default(target)).filter(|_| !has_env && !found.has_errors())
        {
            found.error(&Origin::Unknown, format!("the Job would lack the variable in {target}"), ENV_HELP);
        }
    }
    if !found.has_errors() {
        return Ok(());
    }
    problems.report(found.into_sorted(), source);
    Err(problems.failure(Exit::Error, "this cannot run as a Job"))
}

fn lacks_default(text: &str) -> bool {
    text.split("${env:").skip(1).any(|rest| !rest.split('}').next().unwrap_or_default().contains(":-"))
}

fn in_text(node: &Node, has_env: bool, found: &mut Diagnostics) {
    match &node.value {
        Value::Scalar { text, .. } if !has_env && lacks_default(text.written()) => {
            found.error(&node.origin, "the Job would lack this variable", ENV_HELP);
        }
        Value::List(items) => items.iter().for_each(|item| in_text(item, has_env, found)),
        Value::Map(entries) => {
            for entry in entries {
                if FILE_KEYS.contains(&entry.key.as_str()) {
                    let message = format!("a Job has no file for `{}`", entry.key);
                    found.error(&entry.key_origin, message, "only the scenario file goes with it, read-only");
                }
                in_text(&entry.node, has_env, found);
            }
        }
        Value::Null | Value::Scalar { .. } => {}
    }
}

fn in_faults(scenario: &Scenario, found: &mut Diagnostics) {
    for (_, origin) in scenario.needs.iter().filter(|(need, _)| *need == Need::Commands) {
        found.error(origin, "a Job cannot run commands", "Squall's image has no shell and no other program");
    }
    for fault in &scenario.experiment.faults {
        let needs_machine = matches!(fault.acts_on, Surface::Machine | Surface::Containers);
        let message = match fault.scope.is_in_docker() {
            true => "a Job cannot reach Docker's containers".to_owned(),
            false if !needs_machine || fault.scope != Scope::default() => continue,
            false => {
                format!(
                    "`{}` acts on a machine, and a Job has only its own unprivileged pod",
                    fault.outline.kind
                )
            }
        };
        let help = "use a `k8s.*` kind or `in: {pods: …}`, or run it with `squall run`";
        found.error(&Origin::Unknown, format!("fault {}: {message}", quote(&fault.outline.name)), help);
    }
}

fn in_addresses(scenario: &Scenario, found: &mut Diagnostics) {
    let (moved_in, own): (Vec<_>, Vec<_>) =
        scenario.environment.proxies.iter().partition(|proxy| proxy.place().is_some());
    for proxy in moved_in.iter().filter(|proxy| proxy.place().is_some_and(Scope::is_in_docker)) {
        let message = format!("proxy {}: a Job cannot reach Docker's containers", quote(&proxy.name));
        found.error(&Origin::Unknown, message, "move it into `pods`, or run it with `squall run`");
    }
    let called =
        scenario.experiment.addresses().into_iter().chain(own.iter().map(|proxy| proxy.upstream.address()));
    let is_own =
        |address: &HostPort| scenario.environment.proxies.iter().any(|proxy| proxy.is_reached_by(address));
    for address in called.filter(|address| Need::for_address(address).is_empty() && !is_own(address)) {
        let message = format!("{address} would be the Job's own pod, where nothing listens");
        found.error(&Origin::Unknown, message, "use the address of a Service");
    }
}
