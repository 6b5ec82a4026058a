//! The undo of a fault on one host: an agent there confirms that nothing is left.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use squall_agent::{Confirmation, Task, is_confirmed, read_confirmation};
use squall_core::Error;
use squall_core::fault::{Injection, Undo, UndoAction};
use squall_core::words::{quote, shell_word};
use tokio::time::{Instant, sleep};

use crate::install;
use crate::login::Login;

/// How long the undo is tried. An agent whose link has dropped takes ten seconds to end a fault that keeps logins out.
const KEEP_TRYING: Duration = Duration::from_secs(15);
/// The pause between tries, which is long enough not to look like an attack on the host.
const PAUSE: Duration = Duration::from_secs(3);

/// When an undo in this process last gave up. Undos take turns, so the agents of those that follow at once have had their
/// time too.
static GAVE_UP: Mutex<Option<Instant>> = Mutex::new(None);

#[derive(Serialize, Deserialize)]
pub(crate) struct EndOnHost {
    login: Login,
    /// The path of Squall on the host.
    binary: String,
    /// The fault's id in the agent's ledger.
    id: String,
}

impl EndOnHost {
    pub(crate) fn record(login: &Login, binary: &str, kind: &str, id: &str) -> Undo {
        let command = shell_word(&login.agent_command(binary, Task::End { id }));
        Undo::new(
            &Self { login: login.clone(), binary: binary.to_owned(), id: id.to_owned() },
            format!("{} is on {}", quote(kind), login.describe()),
            format!("run `{} {command}`", login.as_typed()),
        )
    }

    /// The outer error means that no agent has answered, so it may be worth asking again.
    async fn ask(&self) -> Result<Confirmation, Error> {
        let task = Task::End { id: &self.id };
        let mut pipes = self.login.start_agent(&self.binary, task).await?;
        if let Ok(confirmation) = read_confirmation(&mut pipes.output).await {
            return Ok(confirmation);
        }
        // The host's cache may have been emptied. Any later build can undo what an earlier one has recorded.
        let binary = match install::find(&self.login).await?.binary {
            Some(binary) => binary,
            None => install::send(&self.login).await?,
        };
        let mut pipes = self.login.start_agent(&binary, task).await?;
        read_confirmation(&mut pipes.output).await
    }
}

#[async_trait]
impl UndoAction for EndOnHost {
    const NAME: &'static str = "host.end/1";

    async fn carry_out(&self, _: Injection) -> Result<(), Error> {
        if is_confirmed(&self.id) {
            return Ok(());
        }
        let gave_up = || GAVE_UP.lock().unwrap_or_else(PoisonError::into_inner);
        let has_waited = gave_up().is_some_and(|at| at.elapsed() < PAUSE);
        let began = Instant::now();
        loop {
            match self.ask().await {
                Ok(confirmation) => return confirmation,
                Err(error) if has_waited || began.elapsed() >= KEEP_TRYING => {
                    *gave_up() = Some(Instant::now());
                    return Err(
                        error.context("it ends by itself when its link drops, but that cannot be confirmed")
                    );
                }
                Err(_) => sleep(PAUSE).await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_record_keeps_its_format() {
        let record = r#"{"login":{"host":"ann@web:2222","key":"/k","sudo":true,"machine":"web"},"binary":"/c/squall-0b","id":"0a"}"#;
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<EndOnHost>(record).unwrap()).unwrap(),
            record
        );
    }
}
