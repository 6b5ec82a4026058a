//! Asks this machine's systemd about its units, and stops and starts them, through `systemctl`.

pub(crate) mod outage;
mod unit;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_core::words::printable;
use squall_core::{Error, failed};
use squall_os::{Exec, Held, Keep, describe_exit};
use tokio::time::timeout;

pub(crate) use self::unit::Unit;
use crate::io_error::cannot;

/// How long one call may take. By default, systemd gives a unit 90 seconds to stop or to start.
const CALL_LIMIT: Duration = Duration::from_secs(240);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Systemctl(PathBuf);

impl Systemctl {
    pub(crate) fn find() -> Result<Self, Error> {
        if !Path::new("/run/systemd/system").is_dir() {
            return Err(failed!("needs systemd, which does not run this machine"));
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&path).chain(["/usr/bin".into(), "/bin".into()]);
        let mut programs = folders.map(|folder| folder.join("systemctl"));
        let found = programs.find(|program| program.is_absolute() && program.is_file());
        found.map(Self).ok_or_else(|| failed!("needs `systemctl` on PATH"))
    }

    /// Makes the process of a call but holds it back, so that it can be put on record before it acts.
    pub(crate) fn hold(&self, command: &[&str], units: &[&str]) -> Result<Held, Error> {
        let args = [&["--system", "--no-ask-password", "--no-pager"], command, &["--"], units].concat();
        let call = Exec {
            program: self.0.clone(),
            args: args.into_iter().map(Into::into).collect(),
            env: Vec::new(),
            stdout: Keep::First(16 << 20),
            stderr: Keep::Last(1 << 10),
        };
        call.hold().map_err(cannot("run `systemctl`"))
    }

    /// Lets a call go, and returns its stdout.
    pub(crate) async fn finish(call: Held) -> Result<String, Error> {
        let mut running = call.release().await.map_err(cannot("run `systemctl`"))?;
        let ended = timeout(CALL_LIMIT, async { (running.wait().await, running.whole_stdout().await) }).await;
        let (status, stdout) =
            ended.map_err(|_| failed!("`systemctl` did not finish within {}s", CALL_LIMIT.as_secs()))?;
        let status = status.map_err(cannot("wait for `systemctl`"))?;
        if !status.success() {
            let said = running.output().await.lines().collect::<Vec<_>>().join(" ");
            return Err(failed!("`systemctl` {}: {}", describe_exit(status), printable(&said)));
        }
        Ok(String::from_utf8_lossy(&stdout).into_owned())
    }

    pub(crate) async fn run(&self, command: &[&str], units: &[&str]) -> Result<String, Error> {
        Self::finish(self.hold(command, units)?).await
    }

    /// The state of each unit, in the order of `names`.
    pub(crate) async fn show_all(&self, names: &[&str]) -> Result<Vec<Unit>, Error> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let shown = self.run(&["show", "--property", unit::PROPERTIES], names).await?;
        let units = Unit::parse_all(&shown);
        if units.len() == names.len() {
            Ok(units)
        } else {
            Err(failed!("`systemctl` did not describe the units"))
        }
    }

    pub(crate) async fn show(&self, name: &str) -> Result<Unit, Error> {
        Ok(self.show_all(&[name]).await?.remove(0))
    }
}
