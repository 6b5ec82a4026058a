//! `squall doctor`: which kinds work on this machine, and what each of the others needs. Only --fix changes anything.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use squall_core::address::{HostPort, WebUrl};
use squall_core::exit::Exit;
use squall_core::fault::{Finding, KindEntry, Requirement};
use squall_core::policy::Grants;
use squall_core::{Error, failed};
use squall_journal::Journal;
use squall_mcp::editor::{self, Editor};
use squall_runner::files::load;
use squall_runner::home::Home;
use squall_runner::store::Store;
use squall_runner::{Failure, Invocation};
use squall_stream::Destination;

use crate::output::{CommandResult, Output};
use crate::serving;

const CHECK_LIMIT: Duration = Duration::from_secs(15);
const TARGET_LIMIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also check that this scenario could run here: a kind that it uses must work
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Also check that this URL gives an HTTP answer
    #[arg(long, value_name = "URL")]
    target: Option<String>,
    /// Also check that this URL takes a pushed stream, or that this address is free to serve one
    #[arg(long, value_name = "URL|ADDRESS")]
    stream: Option<String>,
    /// Allow plain HTTP to a --stream URL that is not loopback
    #[arg(long)]
    stream_insecure: bool,
    /// First do what `squall init` does
    #[arg(long)]
    fix: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Check {
    name: String,
    /// False only for `Level::Fail`.
    ok: bool,
    level: Level,
    message: String,
}

impl Check {
    /// `otherwise` is its level if something is missing.
    fn new(name: &str, finding: Finding, otherwise: Level) -> Self {
        let level = if finding.is_ok() { Level::Ok } else { otherwise };
        let message = finding.unwrap_or_else(|error| error.one_line());
        Self { name: name.to_owned(), ok: level != Level::Fail, level, message }
    }
}

pub(crate) async fn execute(args: &Args, invocation: &Invocation, output: Output) -> CommandResult {
    let binary = format!("{} {}", squall_os::own_binary().display(), env!("CARGO_PKG_VERSION"));
    let mut checks = vec![Check::new("binary", Ok(binary), Level::Fail), state(invocation)];
    if args.fix {
        editor::set_up(Editor::Cursor, &[])?;
    }
    checks.push(editor());
    checks.push(interception());
    let mut used = Vec::new();
    if let Some(path) = &args.file {
        checks.push(Check::new(
            "file",
            try_file(invocation, path, &mut used).await.map_err(|failure| *failure.error),
            Level::Fail,
        ));
    }
    if let Some(url) = &args.target {
        checks.push(Check::new("target", try_target(url).await, Level::Fail));
    }
    if let Some(place) = &args.stream {
        checks.push(Check::new("stream", try_stream(place, args.stream_insecure).await, Level::Fail));
    }
    let registry = &invocation.registry;
    let mut known = Known::default();
    let host_checks = checks.len();
    for kind in registry.kinds() {
        let is_used = used.iter().any(|name| name == kind.about.name);
        checks.push(Check::new(
            kind.about.name,
            known.of_kind(kind).await,
            if is_used { Level::Fail } else { Level::Warn },
        ));
    }
    checks.push(Check::new(
        "in: {container}",
        known.of(squall_faults::ENTERING_CONTAINERS).await,
        Level::Warn,
    ));
    output.data(&text(&checks, host_checks), &checks);
    Ok(if checks.iter().all(|check| check.ok) { Exit::Success } else { Exit::Error })
}

#[derive(Default)]
struct Known(HashMap<&'static str, Finding>);

impl Known {
    async fn of(&mut self, requirement: Requirement) -> Finding {
        if let Some(finding) = self.0.get(requirement.name) {
            return finding.clone();
        }
        let finding = tokio::time::timeout(CHECK_LIMIT, (requirement.check)()).await;
        let finding =
            finding.unwrap_or_else(|_| Err(failed!("the check of {} gave no answer", requirement.name)));
        self.0.entry(requirement.name).or_insert(finding).clone()
    }

    /// The first thing that is missing, or what the last requirement found.
    async fn of_kind(&mut self, kind: &KindEntry) -> Finding {
        let mut found = "works".to_owned();
        for requirement in kind.requires {
            found = self.of(*requirement).await?;
        }
        Ok(found)
    }
}

fn interception() -> Check {
    match squall_runner::why_rewriting() {
        Ok(None) => {
            let works = "seccomp traps each connection, so an unchanged program can be tested".to_owned();
            Check::new("interception", Ok(works), Level::Warn)
        }
        Ok(Some(why)) => {
            let lack =
                failed!("addresses are rewritten in the environment, so a map may be incomplete: {why}");
            Check::new("interception", Err(lack), Level::Warn)
        }
        Err(error) => Check::new("interception", Err(error), Level::Fail),
    }
}

fn editor() -> Check {
    let finding = if editor::is_set_up() {
        Ok("an editor in this folder has Squall's MCP server".to_owned())
    } else {
        Err(failed!("no editor in this folder has Squall's MCP server; `squall init` adds it"))
    };
    Check::new("mcp", finding, Level::Warn)
}

fn state(invocation: &Invocation) -> Check {
    let look = || {
        let home = Home::locate()?;
        let is_halted = Journal::exists(&home) && Store::open(invocation)?.control.is_halted();
        Ok::<_, Failure>((home, is_halted))
    };
    match look() {
        Err(failure) => Check::new("state", Err(*failure.error), Level::Fail),
        Ok((_, true)) => {
            Check::new("state", Err(failed!("Squall is halted; run `squall resume`")), Level::Warn)
        }
        Ok((home, false)) => Check::new("state", Ok(format!("kept in {}", home.display())), Level::Fail),
    }
}

/// Resolves its targets as a dry run would, and notes the kinds that it uses.
async fn try_file(
    invocation: &Invocation,
    path: &std::path::Path,
    used: &mut Vec<String>,
) -> CommandResult<String> {
    let (loaded, _) = load(invocation, &[path.to_owned()], Default::default())?;
    used.extend(
        loaded
            .iter()
            .flat_map(|each| &each.scenario.experiment.faults)
            .map(|fault| fault.outline.kind.clone()),
    );
    for each in &loaded {
        squall_runner::plan(each, &Grants::default()).await?;
    }
    Ok("it is valid, and its targets and tools were found".to_owned())
}

async fn try_target(text: &str) -> Finding {
    let url = WebUrl::parse(&text.into()).map_err(|invalid| Error::failed(invalid.message))?;
    let client = squall_http::client(None)?.timeout(TARGET_LIMIT).build().map_err(Error::failed)?;
    match client.get(url.expose().clone()).send().await {
        Ok(answer) => Ok(format!("{url} answered {}", answer.status().as_u16())),
        Err(_) => Err(failed!("{url} gave no HTTP answer within {}s", TARGET_LIMIT.as_secs())),
    }
}

async fn try_stream(place: &str, insecure: bool) -> Finding {
    let token = serving::token();
    if place.contains("://") {
        let destination = Destination::new(place, token.as_deref(), insecure)?;
        return destination.check().await;
    }
    let address = HostPort::parse(&place.into())?;
    if !address.is_loopback() && token.is_none() {
        return Err(failed!("{address} is not loopback, so serving there needs SQUALL_STREAM_TOKEN"));
    }
    match tokio::net::TcpListener::bind(address.authority()).await {
        Ok(_) => Ok(format!("{address} is free")),
        Err(error) => Err(failed!("cannot listen on {address}: {}", squall_os::error_text(&error))),
    }
}

/// Kinds that stand the same share an entry. They follow the first `apart` checks.
fn text(checks: &[Check], apart: usize) -> String {
    let mut groups: Vec<(Vec<&str>, &Check)> = Vec::new();
    for check in checks {
        let is_alike = |(_, first): &&mut (Vec<&str>, &Check)| {
            (first.level, &first.message) == (check.level, &check.message)
        };
        match groups.iter_mut().skip(apart).find(is_alike) {
            Some((names, _)) => names.push(&check.name),
            None => groups.push((vec![&check.name], check)),
        }
    }
    let entries = groups.iter().map(|(names, check)| {
        let level = match check.level {
            Level::Ok => squall_report::Health::Good,
            Level::Warn => squall_report::Health::Lacking,
            Level::Fail => squall_report::Health::Bad,
        };
        squall_report::health_entry(level, &names.join(", "), &check.message)
    });
    entries.collect()
}
