//! `squall prepare proxy` and `squall revoke`: a lasting proxy, on which faults are created and destroyed.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use squall_core::address::{HostPort, Upstream};
use squall_core::event::RunEnd;
use squall_core::exit::Exit;
use squall_core::policy::{Grants, Need};
use squall_core::secrets::public_url;
use squall_core::words::{printable, quote};
use squall_engine::{TlsFiles, wire_protocol};
use squall_journal::{NewRun, RecordedEnd, RunType, Status, Stop};
use squall_proxy::{Config, ControlSocket, Protocol, Proxy};
use squall_runner::store::{Session, Store};
use squall_runner::{Failure, Invocation, detached, signals};

use super::tls_flags::TlsFlags;
use crate::flags::GrantFlags;
use crate::output::{self, CommandResult, Output};

/// How long requests that are under way may take to finish when the proxy is revoked.
const REVOKE_GRACE: Duration = Duration::from_secs(3);

#[derive(clap::Subcommand)]
pub(crate) enum Preparation {
    /// Start a proxy that passes everything through until a fault is created on it
    #[command(after_help = EXAMPLE)]
    Proxy {
        /// The name by which `create … --proxy` refers to it
        #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
        name: String,
        /// Where it listens
        #[arg(long, value_name = "HOST:PORT")]
        listen: String,
        /// The real dependency, as HOST:PORT or an http or https URL
        #[arg(long, value_name = "ADDRESS")]
        upstream: String,
        /// `http` for the http.* faults, a database for the db.* ones, or `tcp` to pass anything on unread [default: detected]
        #[arg(long, value_parser = ["http", "tcp", "postgres", "mysql", "redis"])]
        protocol: Option<String>,
        /// Send the client's own Host header upstream
        #[arg(long)]
        preserve_host: bool,
        #[command(flatten)]
        grants: GrantFlags,
        #[command(flatten)]
        tls: TlsFlags,
    },
}

pub(crate) const EXAMPLE: &str =
    "Example:\n  squall prepare proxy --name payments --listen 127.0.0.1:9001 --upstream 127.0.0.1:9000";

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    id: String,
    name: String,
    listen: String,
    upstream: String,
    protocol: Protocol,
    preserve_host: bool,
    tls: TlsFiles,
}

pub(crate) async fn execute(what: Preparation, invocation: &Invocation, output: Output) -> CommandResult {
    let Preparation::Proxy { name, listen, upstream, protocol, preserve_host, grants, tls } = what;
    let usage = |flag: &str, invalid| {
        let failure = Failure::from(invalid);
        Failure::refused(format!("{flag}: {}", failure))
    };
    let listens_on =
        HostPort::parse(&listen.as_str().into()).map_err(|invalid| usage("--listen", invalid))?;
    let forwards_to =
        Upstream::parse(&upstream.as_str().into()).map_err(|invalid| usage("--upstream", invalid))?;
    if public_url(&upstream) != upstream {
        return Err(Failure::refused("--upstream takes no credentials or query")
            .help("the client's own are passed on"));
    }
    let needs =
        [Need::for_address(&listens_on), Need::for_address(forwards_to.address()), tls.needs()].concat();
    let protocol =
        wire_protocol(protocol.and_then(|name| serde_json::from_value(name.into()).ok()), &forwards_to);
    if !matches!(protocol, Protocol::Http | Protocol::Auto)
        && (preserve_host || matches!(forwards_to, Upstream::Url(_)))
    {
        return Err(Failure::refused("only an HTTP proxy knows of URLs and of the Host header")
            .help("give --upstream as HOST:PORT, and leave out --preserve-host"));
    }
    if protocol == Protocol::Tcp && tls.is_given() {
        return Err(
            Failure::refused("a TCP proxy passes TLS on unread").help("leave out the certificate flags")
        );
    }
    Grants { typed: true, ..grants.grants() }.check(&needs)?;
    let tls = tls.files(&listens_on, &forwards_to, protocol)?;

    let store = Store::open(invocation)?;
    let id = squall_runner::new_id()?;
    store.tidy().await?;
    let notice = format!("The proxy {} forwards {listen} to {upstream}.", quote(&name));
    let job = Job {
        id: id.clone(),
        name,
        listen: listens_on.authority(),
        upstream: forwards_to.target(),
        protocol,
        preserve_host,
        tls,
    };
    detached::start("prepare", &job, &store.home).await?;
    output.data(&id, &store.status_of(&id)?);
    output::notice(&format!("{}\nIt stays until: squall revoke {id}", printable(&notice)));
    Ok(Exit::Success)
}

/// In the background process: keeps the proxy until it is revoked.
pub(crate) async fn hold(invocation: &Invocation, job: Job) -> CommandResult<Vec<String>> {
    squall_os::raise_descriptor_limit();
    let params =
        json!({ "name": job.name, "listen": job.listen, "upstream": job.upstream, "protocol": job.protocol });
    let run = NewRun {
        id: job.id,
        run_type: RunType::Prepare,
        name: job.name,
        kind: "proxy".to_owned(),
        params,
        role: None,
    };
    let store = Store::open(invocation)?;
    let session = Session::begin(&store, &run, signals::listen()?)?;
    let config = Config {
        listen: job.listen,
        upstream: job.upstream,
        protocol: job.protocol,
        preserve_host: job.preserve_host,
        ..Config::default()
    };
    let served = serve(config, &job.tls, &ControlSocket(store.control.socket(session.key)), &session).await;
    let (status, error) = match &served {
        Ok(Some(RunEnd::Interrupted { reason })) => (Status::Undone, Some(format!("interrupted ({reason})"))),
        Ok(_) => (Status::Undone, None),
        Err(failure) => (Status::Failed, Some(failure.to_string())),
    };
    session.end(&RecordedEnd { status, error, verdict: None }).await;
    served.map(|_| Vec::new())
}

async fn serve(
    mut config: Config,
    tls: &TlsFiles,
    socket: &ControlSocket,
    session: &Session,
) -> CommandResult<Option<RunEnd>> {
    // TLS is loaded only once this process owns the name, or a repeated command would replace a running proxy's CA.
    config.tls = tls.load(&config.listen).map_err(Failure::error)?;
    let proxy = Arc::new(Proxy::start(config).await.map_err(Failure::error)?);
    let taking_rules =
        socket.listen(proxy.clone()).map_err(|error| Failure::io("listen on", &socket.0, &error))?;
    session.mark_active(None)?;
    let mut stop = session.stop_requests();
    if detached::confirm(Vec::new()) {
        tokio::select! {
            () = taking_rules => {}
            _ = stop.wait_for(Option::is_some) => {}
        }
    }
    proxy.shutdown(REVOKE_GRACE).await;
    Ok(stop.borrow().clone())
}

pub(crate) async fn revoke(id: &str, invocation: &Invocation, output: Output) -> CommandResult {
    let store = Store::open(invocation)?;
    let mut all = store.with(|journal| journal.runs())?.into_iter();
    let newest_of_that_name = all.find(|run| run.run_type == RunType::Prepare && run.name == id);
    let proxy = squall_runner::by_hand::prepared_proxy(&store, id)?
        .or(newest_of_that_name)
        .map_or_else(|| store.find(id), Ok)?;
    if proxy.run_type != RunType::Prepare {
        return Err(Failure::refused(format!("{} is not a prepared proxy", proxy.id))
            .help(format!("run `squall destroy {}`", proxy.id)));
    }
    // The proxy's faults are stopped first. If it has ended, they belong to a later proxy of the same name.
    let mut faults = store.with(|journal| journal.open_runs())?;
    faults.retain(|run| {
        run.run_type == RunType::Create && run.params["proxy"] == proxy.name && proxy.ended_at.is_none()
    });
    let mut cleanup = store.stop_runs(&faults, Stop::Destroy).await?;
    cleanup.extend(store.stop_runs(std::slice::from_ref(&proxy), Stop::Destroy).await?);
    let exit = cleanup.tell(invocation);
    let record = store.status_of(&proxy.id)?;
    output.data(&super::destroy::describe(&record), &record);
    Ok(exit)
}
