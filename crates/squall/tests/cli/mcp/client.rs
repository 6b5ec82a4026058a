//! The least MCP client that will do. It fails on any line of stdout that is not JSON-RPC.

use std::io::{BufRead, BufReader, PipeWriter, Write, pipe};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{BINARY, Owned, Sandbox};

pub(super) struct Client {
    pub(super) server: Owned,
    pub(super) notifications: Vec<Value>,
    input: Option<PipeWriter>,
    lines: Receiver<String>,
    last_id: u64,
}

impl Client {
    pub(super) fn start(sandbox: &Sandbox, allowed: &str) -> Self {
        let (stdin, input) = pipe().unwrap();
        let (output, stdout) = pipe().unwrap();
        let mut command = sandbox.command(BINARY);
        command.args(["mcp", "serve"]).env("SQUALL_MCP_ALLOW", allowed).stdin(stdin).stdout(stdout);
        let server = Owned::spawn(&mut command);
        let (sender, lines) = sync_channel(1_000);
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut client = Self { server, notifications: Vec::new(), input: Some(input), lines, last_id: 0 };
        let hello = json!({
            "protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"},
        });
        assert_eq!(client.request("initialize", hello)["result"]["serverInfo"]["name"], "squall");
        client.notify("notifications/initialized", json!({}));
        client
    }

    fn write(&mut self, message: &Value) {
        writeln!(self.input.as_ref().unwrap(), "{message}").unwrap();
    }

    pub(super) fn notify(&mut self, method: &str, params: Value) {
        self.write(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write(&json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    fn reply_to(&mut self, id: u64) -> Value {
        loop {
            let line = self.lines.recv_timeout(Duration::from_secs(90)).unwrap();
            let message: Value = serde_json::from_str(&line).unwrap();
            assert_eq!(message["jsonrpc"], "2.0");
            if message["id"] == id {
                return message;
            }
            self.notifications.push(message);
        }
    }

    pub(super) fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.reply_to(id)
    }

    /// Sends a tool call without waiting for its result, and returns the request's id.
    pub(super) fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        let meta = json!({"progressToken": self.last_id});
        self.send("tools/call", json!({"name": tool, "arguments": arguments, "_meta": meta}))
    }

    pub(super) fn call(&mut self, tool: &str, arguments: Value) -> Called {
        let id = self.begin(tool, arguments);
        let reply = self.reply_to(id);
        let content = reply["result"]["content"].as_array().unwrap_or_else(|| panic!("{reply}"));
        let texts = content.iter().map(|item| item["text"].as_str().unwrap().to_owned()).collect();
        Called { texts, is_error: reply["result"]["isError"] == true }
    }

    pub(super) fn close(&mut self) {
        self.input = None;
    }
}

#[derive(Debug)]
pub(super) struct Called {
    pub(super) texts: Vec<String>,
    is_error: bool,
}

impl Called {
    #[track_caller]
    pub(super) fn succeeds(self) -> Self {
        assert!(!self.is_error, "{self:#?}");
        self
    }

    #[track_caller]
    pub(super) fn fails(self, saying: &str) -> Self {
        assert!(self.is_error, "{self:#?}");
        self.says(saying)
    }

    #[track_caller]
    pub(super) fn says(self, text: &str) -> Self {
        assert!(self.texts.concat().contains(text), "{text:?} is not in {self:#?}");
        self
    }

    pub(super) fn json(&self) -> Value {
        serde_json::from_str(&self.texts[0]).unwrap()
    }
}
