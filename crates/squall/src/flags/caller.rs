//! What the command line says about whoever started this process. It holds for every command alike.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use squall_os::{ProcessId, Signal, error_text};

use crate::failure::{CommandResult, Failure};
use crate::output;

static CURRENT: Mutex<Caller> =
    Mutex::new(Caller { is_untrusted: false, may_run_commands: false, ends_with: None });

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Caller {
    is_untrusted: bool,
    may_run_commands: bool,
    ends_with: Option<ProcessId>,
}

impl Caller {
    pub(crate) fn new(
        is_untrusted: bool,
        may_run_commands: bool,
        ends_with: Option<i32>,
    ) -> CommandResult<Self> {
        let find = |pid| {
            let process = ProcessId::of(pid).ok().flatten();
            process.ok_or_else(|| Failure::refused(format!("--ends-with: there is no process {pid}")))
        };
        Ok(Self { is_untrusted, may_run_commands, ends_with: ends_with.map(find).transpose()? })
    }

    pub(crate) fn current() -> Self {
        current().clone()
    }

    /// Makes it this process's caller.
    ///
    /// The kernel's parent-death signal would not reach a created fault, whose parent exits at once.
    pub(crate) fn adopt(self) -> CommandResult<()> {
        *current() = self.clone();
        let Some(process) = self.ends_with else { return Ok(()) };
        let watch = ProcessId::own().and_then(|own| {
            std::thread::Builder::new().spawn(move || {
                process.wait_for_exit();
                let _ = own.signal(Signal::TERM);
            })
        });
        watch
            .map(drop)
            .map_err(|error| Failure::error(format!("cannot watch the caller: {}", error_text(&error))))
    }
}

fn current() -> MutexGuard<'static, Caller> {
    CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn is_untrusted() -> bool {
    current().is_untrusted
}

/// Secrets are kept from an untrusted caller, unless a command of theirs could read them anyway.
pub(crate) fn may_read_secrets() -> bool {
    let caller = current();
    !caller.is_untrusted || caller.may_run_commands
}

/// The value of `${env:NAME}`, if the caller may read it.
pub(crate) fn scenario_variable(name: &str) -> Option<String> {
    if !may_read_secrets() {
        output::warning(&format!("`{name}` counts as unset: --untrusted hides it without --allow-commands"));
        return None;
    }
    std::env::var(name).ok()
}
