//! An editor's list of MCP servers, and our entry in it.

use squall_core::{Error, failed};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::{Map, Value, json};
use squall_os::error_text;
use squall_runner::{Failure, Result};

use super::env::Variable;

const SERVER: &str = "squall";
const LARGEST_FILE: u64 = 1 << 20;

type Object = Map<String, Value>;

pub(crate) struct Config {
    pub(crate) path: &'static str,
    /// The key that holds the servers.
    key: &'static str,
    needs_type: bool,
}

pub(crate) const CLAUDE_CODE: Config = Config { path: ".mcp.json", key: "mcpServers", needs_type: false };
pub(crate) const CURSOR: Config = Config { path: ".cursor/mcp.json", key: "mcpServers", needs_type: false };
pub(crate) const VS_CODE: Config = Config { path: ".vscode/mcp.json", key: "servers", needs_type: true };

impl Config {
    /// By its text, so that an entry pasted into a file with comments counts.
    pub(crate) fn lists_server(&self) -> bool {
        let Ok(text) = self.text() else { return false };
        match serde_json::from_str::<Value>(&text) {
            Ok(root) => root[self.key][SERVER].is_object(),
            Err(_) => text.lines().any(|line| line.trim_start().starts_with(&format!("\"{SERVER}\":"))),
        }
    }

    /// The file's new text, or `None` if it has all that it needs.
    pub(crate) fn merged(&self, variables: &[Variable]) -> Result<Option<String>> {
        let merged = self.read().and_then(|before| {
            let after = self.with_server(before.clone(), variables)?;
            Ok((after != before).then(|| format!("{:#}\n", Value::Object(after))))
        });
        merged.map_err(|why| {
            let snippet = Value::Object(self.with_server(Object::new(), variables).unwrap_or_default());
            Failure::error(format!("cannot add to {}: {why}. No file was changed", self.path))
                .help(format!("repair the file, or merge this into it by hand:\n{snippet:#}"))
                .with("snippet", snippet)
        })
    }

    /// Empty if there is no such file.
    fn text(&self) -> Result<String, Error> {
        let path = Path::new(self.path);
        let mut text = String::new();
        if !path.try_exists().map_err(|error| Error::failed(error_text(&error)))? {
            return Ok(text);
        }
        if !path.is_file() {
            return Err(failed!("it is not a regular file"));
        }
        let read = File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text));
        if read.map_err(|error| Error::failed(error_text(&error)))? as u64 > LARGEST_FILE {
            return Err(failed!("it is larger than 1 MiB"));
        }
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }

    fn read(&self) -> Result<Object, Error> {
        let text = self.text()?;
        if text.trim().is_empty() {
            return Ok(Object::new());
        }
        match serde_json::from_str(&text) {
            Ok(Value::Object(root)) => Ok(root),
            Ok(_) => Err(failed!("it is not a JSON object")),
            Err(error) => Err(failed!("it has comments, or is not JSON ({error})")),
        }
    }

    fn with_server(&self, mut root: Object, variables: &[Variable]) -> Result<Object, Error> {
        let server = object_at(object_at(&mut root, self.key)?, SERVER)?;
        if self.needs_type || server.contains_key("type") {
            server.insert("type".to_owned(), "stdio".into());
        }
        server.insert("command".to_owned(), squall_os::own_binary().to_string_lossy().into());
        server.insert("args".to_owned(), json!(["mcp", "serve"]));
        let env = object_at(server, "env")?;
        for Variable { name, value } in variables {
            match value {
                Some(value) => env.insert(name.clone(), value.as_str().into()),
                None => env.shift_remove(name),
            };
        }
        if env.is_empty() {
            server.shift_remove("env");
        }
        Ok(root)
    }
}

/// Adds it if it is missing.
fn object_at<'a>(parent: &'a mut Object, key: &str) -> Result<&'a mut Object, Error> {
    let value = parent.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = Object::new().into();
    }
    value.as_object_mut().ok_or_else(|| failed!("its `{key}` is not a JSON object"))
}
