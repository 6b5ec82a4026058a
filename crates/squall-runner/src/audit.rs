//! The audit log: one JSON line for each run that got past its checks.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use serde_json::json;
use squall_core::event::RunEnd;
use squall_core::result::RunResult;
use squall_journal::RunType;

use crate::failure::{Failure, Result};
use crate::home::Home;

pub(crate) struct AuditLog {
    file: File,
    path: PathBuf,
    /// Where the runs' events are sent.
    pub(crate) stream: Option<String>,
}

impl AuditLog {
    /// Opens the log. This is done before a run, so that nothing is injected which could not be recorded.
    pub(crate) fn open(home: &Home) -> Result<Self> {
        let path = home.path().join("audit.log");
        let file = squall_os::private_file().append(true).create(true).open(&path);
        Ok(Self {
            file: file.map_err(|error| Failure::io("write the audit log", &path, &error))?,
            path,
            stream: None,
        })
    }

    pub(crate) fn record(&self, command: RunType, file: &str, result: &RunResult) -> Result<()> {
        let mut line = json!({
            "at": result.started_at,
            "command": command,
            "file": file,
            "scenario": result.name,
            "runId": result.run_id,
            "exitCode": result.exit().code(),
        });
        if result.outcome == RunEnd::Completed && command == RunType::Run {
            line["passed"] = result.passed.into();
            line["verdict"] = result.verdict.name().into();
        }
        if let Some(stream) = &self.stream {
            line["stream"] = stream.as_str().into();
        }
        // One write, so that lines from runs at the same time do not mix.
        let written = (&self.file).write_all(format!("{line}\n").as_bytes());
        written.map_err(|error| Failure::io("write the audit log", &self.path, &error))
    }
}
