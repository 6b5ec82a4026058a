//! `squall toxiproxy`: carries HTTP requests to the API that `squall-compat` implements.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::{Request, Response, StatusCode};
use serde_json::json;
use squall_compat::toxiproxy::{self, Options, Reply, Server};
use squall_core::exit::Exit;
use squall_core::{Error, failed};
use squall_http::server::HttpServer;
use squall_os::error_text;
use squall_runner::files::decode_text;
use squall_runner::{Failure, signals};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::output::{self, CommandResult, Output};

const LARGEST_BODY: usize = 1 << 20;
const ANSWER_LIMIT: Duration = Duration::from_secs(25);
const HTTP: HttpServer = HttpServer {
    max_head_size: Some(64 << 10),
    head_timeout: Some(Duration::from_secs(600)),
    accept_pause: Duration::from_millis(50),
    half_close: true,
    title_case_headers: true,
    ..HttpServer::UNLIMITED
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the API listens. It has no authentication
    #[arg(long, default_value = "localhost", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    host: String,
    /// The API's port; 0 picks a free one
    #[arg(long, default_value_t = 8474)]
    port: u16,
    /// A JSON array of proxies to start with
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Repeat the draws of toxicity and jitter [default: random]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    seed: Option<i64>,
    /// Serve each proxy's byte counters on /metrics
    #[arg(long)]
    proxy_metrics: bool,
    /// Serve the process's memory and descriptors on /metrics
    #[arg(long)]
    runtime_metrics: bool,
    /// Print the version of the API, and exit
    #[arg(long)]
    version: bool,
}

pub(crate) async fn execute(args: Args, output: Output) -> CommandResult {
    if args.version {
        let version = toxiproxy::VERSION;
        output.data(&format!("toxiproxy-server version {version}"), &json!({ "version": version }));
        return Ok(Exit::Success);
    }
    squall_os::raise_descriptor_limit();
    let mut interrupt = signals::listen()?;
    let (listener, address) = listen(&args.host, args.port).await.map_err(|error| {
        Failure::error(format!("cannot listen on {}:{}: {}", args.host, args.port, error_text(&error)))
            .help("choose another --host or --port")
    })?;
    if !address.ip().is_loopback() {
        output::warning(&format!("anyone who can reach {address} can open proxies on this machine"));
    }
    let seed = args.seed.map_or_else(|| squall_runner::random().map(|bits| i64::from(bits as u32)), Ok)?;
    let Args { proxy_metrics, runtime_metrics, .. } = args;
    let warn = output::warning;
    let mut server =
        Server::new(Options { home: address.ip(), seed: seed as u64, proxy_metrics, runtime_metrics, warn });
    // Suites rely on the server starting whatever the file holds, and then fill it through the API.
    if let Some(path) = &args.config {
        match load(&mut server, path).await {
            Ok(warnings) => warnings.iter().for_each(|text| warn(&format!("{}: {text}", path.display()))),
            Err(why) => warn(&format!("{} was not loaded: {why}", path.display())),
        }
    }
    output.json(&json!({ "listen": address, "seed": seed }));
    output::notice(&format!("The Toxiproxy API listens on {address} (seed {seed})."));

    let server = Arc::new(Mutex::new(server));
    let serving = HTTP.serve(listener, move |request| {
        let reply = timeout(ANSWER_LIMIT, answer(request, server.clone()));
        async { respond(reply.await.unwrap_or_else(|_| Reply::error(503, "timed out"))) }
    });
    tokio::select! {
        _ = interrupt.wait_for(Option::is_some) => Ok(Exit::Success),
        never = serving => match never {},
    }
}

async fn listen(host: &str, port: u16) -> std::io::Result<(TcpListener, SocketAddr)> {
    // Hosts files disagree on what `localhost` is, and clients assume IPv4.
    let host = if host == "localhost" { "127.0.0.1" } else { host.trim_matches(['[', ']']) };
    let listener = TcpListener::bind((host, port)).await?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

async fn load(server: &mut Server, path: &Path) -> Result<Vec<String>, Error> {
    let mut config = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST_BODY as u64 + 1).read_to_end(&mut config));
    if read.map_err(|error| Error::failed(error_text(&error)))? > LARGEST_BODY {
        return Err(failed!("it is larger than 1 MiB"));
    }
    let config = decode_text(&config).ok_or_else(|| failed!("it is not UTF-8 text; save it as UTF-8"))?;
    server.load(config.as_bytes()).await
}

async fn answer(request: Request<Incoming>, server: Arc<Mutex<Server>>) -> Reply {
    let (head, body) = request.into_parts();
    if let Some(refusal) =
        head.headers.get(USER_AGENT).and_then(|agent| toxiproxy::refuse_browser(agent.as_bytes()))
    {
        return refusal;
    }
    let body = match Limited::new(body, LARGEST_BODY).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => {
            return Reply::error(413, "the body is larger than 1 MiB");
        }
        Err(error) => return Reply::error(400, format!("bad request body: {error}")),
    };
    let mut server = server.lock_owned().await;
    // A task of its own, so that a client that leaves cannot break a change off halfway.
    let change =
        tokio::spawn(async move { server.answer(head.method.as_str(), head.uri.path(), &body).await });
    change.await.unwrap_or_else(|error| Reply::error(500, error.to_string()))
}

fn respond(reply: Reply) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(reply.body));
    *response.status_mut() = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let headers = response.headers_mut();
    headers.extend(reply.content_type.map(|kind| (CONTENT_TYPE, HeaderValue::from_static(kind))));
    if let Some(id) = squall_runner::new_id().ok().and_then(|id| id.parse().ok()) {
        headers.insert(toxiproxy::REQUEST_ID_HEADER, id);
    }
    response
}
