//! Background jobs that go on after their command has returned: a created fault, or a prepared proxy.
//!
//! The command starts `squall hold` in a session of its own, hands it the job on stdin, where other users cannot see
//! it, and reads the outcome from its stdout.

use std::io::{self, Read, Write};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use squall_core::Cause;
use squall_core::exit::Exit;
use squall_os::{detach, error_text, own_command};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::failure::{Failure, Result};
use crate::home::Home;

const LARGEST_MESSAGE: u64 = 8 << 20;
/// How long the command waits for the answer. It is longer than the engine lets a fault take to start and be undone.
const START_LIMIT: Duration = Duration::from_secs(1_500);

/// The one answer that the command waits for. A success lists the job's changes that cannot be undone.
type Answer = Result<Vec<String>, Failure>;

/// Starts `squall hold NAME` with the job, and returns when that has answered.
pub async fn start(name: &str, job: &impl Serialize, home: &Home) -> Result<Vec<String>> {
    let exchange = async {
        let mut command = own_command("hold");
        detach(&mut command).arg(name).env("SQUALL_HOME", home.path());
        // The child has another working folder, so it is given absolute kubeconfig paths.
        let kubeconfig = std::env::join_paths(squall_k8s::kubeconfig_files()).ok();
        let is_set = crate::home::variable("KUBECONFIG").is_some();
        command
            .envs(kubeconfig.filter(|files| is_set && !files.is_empty()).map(|files| ("KUBECONFIG", files)));
        let mut child = Command::from(command).spawn()?;
        let (mut stdin, stdout) =
            child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        stdin.write_all(&serde_json::to_vec(job)?).await?;
        drop(stdin);
        let mut line = String::new();
        BufReader::new(stdout.take(LARGEST_MESSAGE)).read_line(&mut line).await?;
        serde_json::from_str::<(Answer, Option<Cause>)>(&line)
            .map(|(answer, cause)| {
                answer.map_err(|failure| cause.into_iter().fold(failure, Failure::because))
            })
            .map_err(|_| io::Error::other("it died; `squall status` shows what became of its work"))
    };
    let answer =
        tokio::time::timeout(START_LIMIT, exchange).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    answer.map_err(|error| {
        Failure::error(format!("no answer from the background process: {}", error_text(&error)))
    })?
}

/// Tells the waiting command that the job has started. Returns false if the command is no longer listening.
pub fn confirm(lasting: Vec<String>) -> bool {
    answer(&Ok(lasting))
}

fn answer(answer: &Answer) -> bool {
    // An error is sent as its text, so its cause travels beside it.
    let cause = answer.as_ref().err().and_then(|failure| failure.error.cause);
    serde_json::to_string(&(answer, cause)).is_ok_and(|line| writeln!(io::stdout(), "{line}").is_ok())
}

/// The body of the background process: reads the job, runs `work` on it, and reports the result to the command.
pub async fn hold<Job: DeserializeOwned>(work: impl AsyncFnOnce(Job) -> Answer) -> Result<Exit> {
    let job = serde_json::from_reader(io::stdin().take(LARGEST_MESSAGE));
    let held = work(job.map_err(|_| Failure::refused("`hold` is started by `create` and `prepare`"))?).await;
    // If the job has answered already, nobody reads this.
    answer(&held);
    held.map(|_| Exit::Success)
}
