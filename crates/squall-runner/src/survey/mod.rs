//! Watches a command or a stack with no fault, and maps what it calls. `map` stops there, and the searches go on from it.

mod document;
mod stack;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use squall_core::address::HostPort;
use squall_core::diagnostic::{Origin, Source};
use squall_core::document::{Node, Value};
use squall_core::exit::Exit;
use squall_core::map::{Dependency, Map, Spared, command_name};
use squall_core::output::Capture;
use squall_core::policy::{Grants, Need};
use squall_core::scenario::{Caller, Discovery, Typed};
use squall_core::secrets::Withheld;
pub use squall_engine::{CleanRun, Nature};
pub use squall_redirect::Stack;
use tokio::time::sleep;

pub(crate) use self::document::{proxy_for, whole_seconds};
use crate::failure::{Failure, Result};
use crate::files::{Loaded, Problems, place};
use crate::invocation::Invocation;
use crate::notice::Notice;
use crate::stage::{Stage, unless_stopped};

/// After this long, a person may wonder why nothing happens.
const REMIND_AFTER: Duration = Duration::from_secs(30);

pub struct SurveyOptions {
    /// The containers or pods to watch. With `None`, it is the command that was typed.
    pub stack: Option<Stack>,
    /// The pages at which to probe the command, which is then a server.
    pub urls: Vec<String>,
    /// How long to watch, in place of finding out whether the command is a server.
    pub duration: Option<Duration>,
    /// Whether faults are to follow, so that HTTP must already pass the way that it will then.
    pub precedes_faults: bool,
    pub grants: Grants,
}

/// What watching a command has shown.
pub struct Survey {
    pub name: String,
    pub map: Map,
    pub clean: CleanRun,
    pub logs: Vec<Capture>,
    /// The interruption that ended the watch, if one did.
    pub interruption: Option<Failure>,
    /// The variables that stand for the secrets in the command and the URLs, and that are not set.
    pub unset_secrets: Vec<String>,
    /// The invocation under which the survey's scenario can be read.
    pub(crate) invocation: Invocation,
    /// How a command was watched.
    pub(crate) discovery: Option<Discovery>,
    /// The parts of a stack that were watched.
    pub(crate) callers: Vec<Caller>,
    /// The command and the URLs, without their secrets.
    script: Option<String>,
    urls: Vec<String>,
}

/// Watches the stack of `options`, or else runs the command that was typed for `invocation`.
pub async fn survey(invocation: &Invocation, options: &SurveyOptions) -> Result<Survey> {
    if let Some(stack) = &options.stack {
        return stack::watch(invocation, options, stack).await;
    }
    let discovery = Discovery {
        reads_calls: options.precedes_faults,
        decrypts: invocation.typed.decrypts,
        rewrites: false,
        reports_gaps: false,
    };
    let first = watch(invocation, options, discovery).await?;
    if first.map.interrupted_calls == 0 || !first.has_failed() {
        return Ok(first);
    }
    invocation.notify(Notice::Note(
        "the command failed, and signals interrupted calls that Squall had trapped, which may be why; \
         it is run again with the addresses in its environment rewritten instead",
    ));
    let second = watch(invocation, options, Discovery { rewrites: true, ..discovery }).await?;
    Ok(if second.has_failed() { first } else { second })
}

/// What takes the secrets out of a typed command, with the variables that the caller may read.
pub fn withheld(invocation: &Invocation) -> Withheld {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    Withheld::new(variables.filter(|_| invocation.trust.may_read_secrets()))
}

async fn watch(invocation: &Invocation, options: &SurveyOptions, discovery: Discovery) -> Result<Survey> {
    let mut withheld = withheld(invocation);
    withheld.learn(&invocation.typed.command, &options.urls);
    let script = withheld.in_command(&invocation.typed.command);
    let urls: Vec<String> = options.urls.iter().map(|url| withheld.in_url(url)).collect();
    let name = command_name(&invocation.typed.command);
    let unset_secrets = withheld.made_up.keys().cloned().collect();
    let echo = invocation.echo;
    let invocation = invocation.with_variables(withheld.made_up).with_command(Typed::default(), echo);
    let mut loaded = read(&invocation, &name, Some(&script), &urls)?;
    loaded.scenario.environment.discovery = Some(discovery);

    let stage = Stage::open(&invocation, &loaded, &options.grants, 0, None).await?;
    let mut interruption = None;
    let until = async {
        let limit = async {
            if let Some(duration) = options.duration {
                return sleep(duration).await;
            }
            sleep(REMIND_AFTER).await;
            if urls.is_empty() && options.precedes_faults {
                invocation
                    .notify(Notice::Note("waiting for the command to end; if it is a server, pass `--url`"));
            }
            std::future::pending().await
        };
        interruption = unless_stopped(&stage.session, limit).await.err();
    };
    let began = Instant::now();
    let clean = match stage.environment.run_clean(echo, options.duration.is_none(), until).await {
        Ok(clean) => clean,
        Err(error) => {
            return Err(stage.give_up(Failure::error(error.redacted(&loaded.scenario.redactor))).await);
        }
    };
    let watched = began.elapsed();
    for warning in stage.environment.interception_warnings() {
        invocation.notify(Notice::Warning(squall_core::Error::failed(warning)));
    }
    let (map, logs) = (stage.environment.map().await, stage.environment.logs());
    let exit = stage.tear_down(interruption.as_ref().map(Failure::to_string)).await;
    let (Some(mut map), Exit::Success) = (map, exit) else {
        return Err(Failure::new(Exit::LeftBehind, "the command could not be ended"));
    };
    map.measure_rates(watched);
    map.dependencies.iter_mut().for_each(|dependency| apply_grants(dependency, &options.grants));
    let (discovery, callers, script) = (Some(discovery), Vec::new(), Some(script));
    Ok(Survey {
        name,
        map,
        clean,
        logs,
        interruption,
        unset_secrets,
        invocation,
        discovery,
        callers,
        script,
        urls,
    })
}

fn read(invocation: &Invocation, name: &str, script: Option<&str>, urls: &[String]) -> Result<Loaded> {
    let typed =
        |text: &str, flag: &str| Node { origin: Origin::Flag(flag.into()), ..Node::from_json(&json!(text)) };
    let probes = urls.iter().map(|url| {
        let mut probe = Node::from_json(&json!({ "via": via(url).filter(|_| script.is_none()) }));
        probe.set("url", typed(url, "--url"));
        probe
    });
    let mut root = Node::default();
    script.into_iter().for_each(|script| root.set("command", typed(script, "-- COMMAND")));
    root.set("probes", Node { origin: Origin::Unknown, value: Value::List(probes.collect()) });
    let source = Arc::new(Source { name: "the command line".to_owned(), text: String::new() });
    let scenario = invocation.reader(&[]).read_survey(name, root).map_err(|diagnostics| {
        let mut problems = Problems::new(invocation);
        problems.report(diagnostics, &source);
        problems.failure(Exit::Refused, "not valid")
    })?;
    place(vec![scenario], &source, ".".as_ref())?.pop().ok_or_else(|| Failure::error("there is no command"))
}

/// The way to a page of a stack. The name of a Kubernetes Service is known only inside its cluster.
fn via(url: &str) -> Option<&'static str> {
    let host = url.split('/').nth(2)?.split(':').next()?;
    (host.ends_with(".svc") || host.contains(".svc.")).then_some("cluster")
}

/// Spares a dependency that is not on loopback, unless it is granted by its name or by its address. A fault can make
/// a client repeat a real call.
pub(crate) fn apply_grants(dependency: &mut Dependency, grants: &Grants) {
    let is_granted = |address: &str| {
        HostPort::parse(&address.into())
            .is_ok_and(|address| grants.check(&Need::for_address(&address)).is_ok())
    };
    let dialled = dependency.dialled.to_string();
    // A redirect applies the grants itself.
    if dependency.spared.is_some() || dependency.edge.is_some() || is_granted(&dependency.address) {
        return;
    }
    if is_granted(&dialled) {
        dependency.address = dialled;
    } else {
        dependency.spared = Some(Spared::NotAllowed);
    }
}

impl Survey {
    pub fn has_failed(&self) -> bool {
        matches!(&self.clean.nature, Nature::Ends { end, .. } if end.symptom.is_some())
    }

    pub(crate) fn is_of_a_server(&self) -> bool {
        matches!(self.clean.nature, Nature::Serves(_))
    }

    /// The dependencies that may get faults.
    pub(crate) fn targets(&self) -> impl Iterator<Item = &Dependency> {
        self.map.dependencies.iter().filter(|dependency| dependency.spared.is_none())
    }

    /// The pages that Squall chose itself and that the server turns away. They say little about its real work.
    pub(crate) fn missing_pages(&self) -> impl Iterator<Item = String> {
        let pages = if let Nature::Serves(pages) = &self.clean.nature { pages.as_slice() } else { &[] };
        pages.iter().filter(|page| page.status >= 400).filter_map(|page| {
            let (address, status) = (page.found_at?, page.status);
            Some(format!(
                "http://{address}/ answers with status {status}; pass `--url` with a page that works"
            ))
        })
    }

    /// Says what to do if a server was probed at pages that call none of its dependencies.
    pub fn advice(&self) -> Option<String> {
        let is_real =
            |dependency: &Dependency| dependency.is_reached && dependency.spared != Some(Spared::UnderTest);
        let pages = if self.urls.is_empty() { "`/` reaches" } else { "the pages that were probed reach" };
        (self.is_of_a_server() && !self.map.dependencies.iter().any(is_real))
            .then(|| format!("{pages} no dependency; pass `--url` with a page that calls one"))
    }
}
