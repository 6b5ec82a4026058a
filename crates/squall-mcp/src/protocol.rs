//! The Model Context Protocol over stdin and stdout. Only this file knows the SDK.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, InitializeResult,
    JsonObject, ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
    ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use squall_core::exit::Exit;
use squall_core::fault::Registry;
use squall_core::words::{quote, suggest};
use squall_runner::{Failure, Invocation, Result};
use tokio::io::{AsyncRead, ReadBuf, Stdin};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::answer::Answer;
use super::child;
use super::command_line::{self, CommandLine, ParameterFlags};
use super::gate::Gate;
use super::tools::{Acts, TOOLS, Tool};

const INSTRUCTIONS: &str = "Squall breaks a system on purpose, and judges whether it coped. Start with \
    create_scenario or hub_import, edit the file, then call validate_scenario, run_test and, unless the \
    verdict is held, diagnose_failure. Faults are real, and are always rolled back.";
/// The limit on concurrent calls. Calls that inject faults and all other calls are counted separately, so that
/// `destroy` never waits for a run.
const CALLS_AT_ONCE: u32 = 4;
const TURN_LIMIT: Duration = Duration::from_secs(10);
const INJECTING_LIMIT: Duration = Duration::from_secs(2 * 3600);
const OTHER_LIMIT: Duration = Duration::from_secs(600);
const LONGEST_MESSAGE: usize = 8 << 20;
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Server {
    gate: Arc<Gate>,
    registry: Arc<Registry>,
    parameter_flags: ParameterFlags,
    injecting: Arc<Semaphore>,
    others: Arc<Semaphore>,
    is_closing: watch::Sender<bool>,
}

/// Serves the tools on stdin and stdout, until the client closes them or a signal comes.
pub async fn serve(
    invocation: &Invocation,
    CommandLine { grants, parameter_flags }: CommandLine,
) -> Result<Exit> {
    let gate = Gate::from_environment(invocation, grants);
    let mut signals = squall_runner::signals::listen()?;
    let turns = || Arc::new(Semaphore::new(CALLS_AT_ONCE as usize));
    let is_closing = watch::Sender::new(false);
    let server = Server {
        gate: Arc::new(gate),
        registry: invocation.registry.clone(),
        parameter_flags,
        injecting: turns(),
        others: turns(),
        is_closing,
    };
    let line_length = Arc::new(AtomicUsize::new(0));
    let input = Input {
        stdin: tokio::io::stdin(),
        is_closing: server.is_closing.clone(),
        line_length: line_length.clone(),
    };
    let session = async {
        match server.clone().serve((input, tokio::io::stdout())).await {
            Ok(running) => running.waiting().await.map(drop).map_err(|error| error.to_string()),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error.to_string()),
        }
    };
    let outcome = tokio::select! {
        ended = session => ended.map(|()| Exit::Success),
        _ = signals.wait_for(Option::is_some) => Ok(Exit::Interrupted),
    };
    server.is_closing.send_replace(true);
    // All permits are free once every run has rolled back.
    let _ = timeout(child::ROLLBACK_LIMIT, server.injecting.acquire_many(CALLS_AT_ONCE)).await;
    // The SDK takes an error in reading for the end of the input.
    let is_too_long = line_length.load(Ordering::Relaxed) > LONGEST_MESSAGE;
    let outcome = if is_too_long {
        Err(format!("a message is over {} MiB; send each on a line of its own", LONGEST_MESSAGE >> 20))
    } else {
        outcome
    };
    outcome.map_err(|why| Failure::error(format!("the MCP session failed: {why}")))
}

/// A wrapper of stdin that starts the rollbacks as soon as the input ends. The SDK would first wait for the calls to
/// finish.
struct Input {
    stdin: Stdin,
    is_closing: watch::Sender<bool>,
    /// The length of the line being read. The SDK would buffer a line however long it grew.
    line_length: Arc<AtomicUsize>,
}

impl AsyncRead for Input {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let so_far = self.line_length.load(Ordering::Relaxed);
        if so_far > LONGEST_MESSAGE {
            self.is_closing.send_replace(true);
            return Poll::Ready(Err(io::ErrorKind::InvalidData.into()));
        }
        let room = buffer.remaining();
        let start = buffer.filled().len();
        let poll = Pin::new(&mut self.stdin).poll_read(cx, buffer);
        if poll.is_ready() && room > 0 && buffer.remaining() == room {
            self.is_closing.send_replace(true);
        }
        let read = &buffer.filled()[start..];
        let length = read.iter().rev().position(|byte| *byte == b'\n').unwrap_or(so_far + read.len());
        self.line_length.store(length, Ordering::Relaxed);
        poll
    }
}

impl Server {
    async fn call(
        &self,
        tool: &Tool,
        given: &JsonObject,
        context: &RequestContext<RoleServer>,
    ) -> Result<Answer> {
        let words = command_line::words(tool, given, &self.gate, &self.registry, self.parameter_flags)?;
        let (turns, limit) = match tool.acts {
            Acts::Injects => (&self.injecting, INJECTING_LIMIT),
            _ => (&self.others, OTHER_LIMIT),
        };
        let mut unwanted = std::pin::pin!(async {
            let mut is_closing = self.is_closing.subscribe();
            tokio::select! {
                () = context.ct.cancelled(), if tool.acts != Acts::Undoes => {}
                _ = is_closing.wait_for(|is_closing| *is_closing), if tool.acts == Acts::Injects => {}
                () = sleep(limit) => {}
            }
        });
        let _turn = tokio::select! {
            biased;
            () = &mut unwanted => return Err(Failure::new(Exit::Interrupted, "cancelled; nothing was run")),
            turn = timeout(TURN_LIMIT, turns.acquire()) => turn.map_err(|_| {
                Failure::refused(format!("{CALLS_AT_ONCE} such calls are under way already; nothing was run"))
                    .help("wait for one of them, or cancel it")
            })?,
        };
        let (stderr, said) = watch::channel(Vec::new());
        let finished = tokio::select! {
            finished = child::run(&words, stderr, unwanted) => finished,
            never = report_progress(context, said) => match never {},
        };
        let finished = finished.map_err(|error| {
            Failure::error(format!("cannot run the command: {}", squall_os::error_text(&error)))
        })?;
        Ok(Answer::of(tool, &words, finished))
    }
}

/// Sends a progress notification every second, with the elapsed time and the command's latest line of stderr.
async fn report_progress(context: &RequestContext<RoleServer>, said: watch::Receiver<Vec<u8>>) -> Infallible {
    let Some(token) = context.meta.get_progress_token() else { return std::future::pending().await };
    let mut seconds = 0.0;
    loop {
        sleep(PROGRESS_EVERY).await;
        seconds += PROGRESS_EVERY.as_secs_f64();
        let text = String::from_utf8_lossy(&said.borrow()).into_owned();
        let line = text.trim_end().lines().last().unwrap_or("working");
        let progress = ProgressNotificationParam::new(token.clone(), seconds).with_message(line);
        if !context.ct.is_cancelled() {
            let _ = context.peer.notify_progress(progress).await;
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> InitializeResult {
        InitializeResult::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("squall", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let describe = |tool: &Tool| {
            let hints = ToolAnnotations::new()
                .read_only(tool.acts == Acts::Reads)
                .destructive(tool.acts == Acts::Injects);
            rmcp::model::Tool::new(tool.name, tool.about, Arc::new(tool.input_schema(&self.gate)))
                .with_annotations(hints)
        };
        Ok(ListToolsResult::with_all_items(TOOLS.iter().map(describe).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = TOOLS.iter().find(|tool| tool.name == request.name) else {
            let help = suggest(&request.name, TOOLS.iter().map(|tool| tool.name));
            return Err(ErrorData::invalid_params(
                format!("there is no tool {}; {help}", quote(&request.name)),
                None,
            ));
        };
        let given = request.arguments.unwrap_or_default();
        let answer = self.call(tool, &given, &context).await.unwrap_or_else(Answer::from);
        let content = answer.texts.into_iter().map(ContentBlock::text).collect();
        Ok(if answer.is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }
            .into())
    }
}
