//! Wires one scenario to the engine. Every command that injects a fault goes through here.

use std::sync::Arc;

use async_trait::async_trait;
use rand::TryRng;
use rand::rngs::SysRng;
use squall_core::fault::{FaultError, Holder, Injecting, Ledger, Leftover, Undo};
use squall_core::policy::Grants;
use squall_core::result::RunResult;
use squall_engine::Setting;
use squall_report::Progress;
use tokio::sync::watch;

use crate::audit::AuditLog;
use crate::failure::{Failure, Outcome};
use crate::home::Home;
use crate::load::{Loaded, announce_commands};
use crate::signals;

pub(crate) struct Runner {
    command: &'static str,
    grants: Grants,
    audit: AuditLog,
    interrupt: watch::Receiver<Option<String>>,
}

impl Runner {
    /// `command` is its name in the audit log.
    pub(crate) fn new(command: &'static str, grants: Grants) -> Outcome<Self> {
        squall_os::raise_descriptor_limit();
        Ok(Self { command, grants, audit: AuditLog::open(&Home::open()?)?, interrupt: signals::listen()? })
    }

    pub(crate) async fn run(&self, loaded: &Loaded, seed: Option<u64>) -> Outcome<RunResult> {
        announce_commands(&loaded.scenario);
        let binary = std::env::current_exe().ok().map(|path| ("SQUALL_BIN".to_owned(), path.into()));
        let setting = Setting {
            run_id: format!("{:016x}", random()?),
            // Small enough to survive tools that read JSON numbers as floats.
            seed: seed.map_or_else(|| random().map(|bits| bits >> 16), Ok)?,
            folder: loaded.folder.clone(),
            grants: self.grants.clone(),
            ledger: Arc::new(NoLedger),
            env: binary.into_iter().collect(),
            interrupt: self.interrupt.clone(),
        };
        let mut progress = Progress::start();
        let events = squall_engine::run(&loaded.scenario, &setting, &mut progress).await;
        progress.finish();
        let result =
            squall_core::judge::judge(&events).ok_or_else(|| Failure::error("the run left no record"))?;
        self.audit.record(self.command, &loaded.source.name, &result);
        Ok(result)
    }
}

fn random() -> Outcome<u64> {
    SysRng
        .try_next_u64()
        .map_err(|error| Failure::error(format!("the system gives no random numbers: {error}")))
}

/// Every kind lives in this process. One that did not would be refused here, before it changed anything.
struct NoLedger;

#[async_trait]
impl Ledger for NoLedger {
    async fn record(
        &self,
        _: Holder,
        _: Undo,
        _: Option<std::time::Duration>,
    ) -> Result<Injecting, FaultError> {
        Err(FaultError::Failed("there is nowhere to save its undo record".to_owned()))
    }

    async fn release(&self, _: Holder) -> Vec<Leftover> {
        Vec::new()
    }
}
