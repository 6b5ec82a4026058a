//! Runs scripts on a host through the user's own `ssh`.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_agent::{Machine, Pipes, Task};
use squall_core::machines::SshHost;
use squall_core::words::{printable, quote, shell_word};
use squall_core::{Error, failed};
use squall_os::{MARK_VARIABLE, detach, error_text};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader, copy, sink};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::debug;

/// What Squall sets whatever the user's config says.
const OPTIONS: [&str; 11] = [
    // An undo may have to log in when nobody is there to answer a question.
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=4",
    // A shared connection that is already open is used, but none is left open.
    "ControlMaster=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
];
/// The line before a script's own output. A shell's startup files may print anything ahead of it.
const START: &str = "-- squall --";
/// How long a login may take, through any jump hosts. It also limits a script that only looks around.
pub(crate) const LOGIN_LIMIT: Duration = Duration::from_secs(20);
/// How long `ssh` has to say why it failed.
const LAST_WORDS_LIMIT: Duration = Duration::from_secs(2);
/// The most bytes that are kept of a script's output, or read of what comes before it.
const MOST_OUTPUT: u64 = 1 << 20;
const SHOWN_LINES: usize = 3;

/// Limits the logins that are under way. By default an `sshd` begins to turn logins away at ten, and all of them may pass
/// through one jump host.
static LOGINS: Semaphore = Semaphore::const_new(8);

/// How to get to one host. Undo records hold it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Login {
    pub(crate) host: SshHost,
    pub(crate) key: Option<PathBuf>,
    pub(crate) sudo: bool,
    /// The name that the machine gives itself, once that is known. A login that leads to another machine then fails.
    pub(crate) machine: Option<String>,
}

/// A script that has begun on a host. Dropping it ends `ssh`, and so closes the script's stdin.
pub(crate) struct Script {
    pub(crate) input: ChildStdin,
    output: BufReader<ChildStdout>,
    process: Child,
    errors: JoinHandle<String>,
}

/// Reads to the end, so that the writer is never blocked, and keeps the beginning.
async fn read_text(mut from: impl AsyncRead + Unpin) -> String {
    let mut bytes = Vec::new();
    let _ = (&mut from).take(MOST_OUTPUT).read_to_end(&mut bytes).await;
    let _ = copy(&mut from, &mut sink()).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The last lines of what `ssh` or a script has written to stderr, which follow any banner.
async fn last_words(errors: JoinHandle<String>) -> Error {
    let text = timeout(LAST_WORDS_LIMIT, errors).await.ok().and_then(Result::ok).unwrap_or_default();
    let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    match &lines[lines.len().saturating_sub(SHOWN_LINES)..] {
        [] => failed!("it ended and gave no reason"),
        last => Error::failed(printable(&last.join(" "))),
    }
}

impl Login {
    /// Such as "host `web-1`".
    pub(crate) fn describe(&self) -> String {
        format!("host {}", quote(&self.host.to_string()))
    }

    /// The arguments of `ssh` that choose the host and the account.
    fn destination(&self) -> Vec<String> {
        let SshHost { user, name, port } = self.host.clone();
        let key = self.key.as_ref().map(|key| key.display().to_string());
        let flags = [("-i", key), ("-l", user), ("-p", port.map(|port| port.to_string()))];
        let given = flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
        given.flatten().chain([name]).collect()
    }

    /// The same login as a person would type it.
    pub(crate) fn as_typed(&self) -> String {
        self.destination().iter().fold("ssh".to_owned(), |line, word| format!("{line} {}", shell_word(word)))
    }

    /// The shell command that starts a task of the agent whose file on the host is `binary`.
    pub(crate) fn agent_command(&self, binary: &str, task: Task<'_>) -> String {
        // Network faults spare the connection that this variable names, and `sudo` would drop it.
        let as_root = if self.sudo { r#"sudo -n -H env "SSH_CONNECTION=$SSH_CONNECTION" "# } else { "" };
        let words: Vec<String> =
            task.command_on(Machine::Host, binary).iter().map(|word| shell_word(word)).collect();
        format!("{as_root}{}", words.join(" "))
    }

    pub(crate) async fn start_agent(&self, binary: &str, task: Task<'_>) -> Result<Pipes, Error> {
        let Script { input, output, process, .. } =
            self.start(&format!("exec {}", self.agent_command(binary, task))).await?;
        Ok(Pipes { input: Box::new(input), output: Box::new(output), connection: Box::new(process) })
    }

    /// Logs in, and returns once `script` has begun. It is for `sh`, and must be one line so that any login shell can
    /// pass it on.
    pub(crate) async fn start(&self, script: &str) -> Result<Script, Error> {
        let _turn = LOGINS.acquire().await;
        debug!(host = %self.host, "logging in");
        let mut command = std::process::Command::new("ssh");
        command.args(OPTIONS.iter().flat_map(|option| ["-o", option])).args(self.destination());
        let check = self.machine.as_deref().map(shell_word).map(|name| {
            format!(r#"test "$(uname -n)" = {name} || {{ echo it now leads to "$(uname -n)", and not to {name} >&2; exit 1; }}; "#)
        });
        let script = format!(r#"{}echo; echo "{START}"; {script}"#, check.unwrap_or_default());
        command.arg(format!("sh -c {}", shell_word(&script)));
        command.env_remove(MARK_VARIABLE).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Without a terminal it misses Ctrl-C, which must not cut the link before the undo, and a jump host cannot prompt.
        detach(&mut command);
        let mut process =
            Command::from(command).kill_on_drop(true).spawn().map_err(|error| match error.kind() {
                ErrorKind::NotFound => {
                    failed!("there is no `ssh` on PATH").with_help("install OpenSSH's client")
                }
                _ => failed!("cannot run `ssh`: {}", error_text(&error)),
            })?;
        let pipes = process.stdin.take().zip(process.stdout.take()).zip(process.stderr.take());
        let ((input, output), errors) = pipes.ok_or(failed!("`ssh` has no pipes"))?;
        let (mut output, errors) = (BufReader::new(output), tokio::spawn(read_text(errors)));
        let error = match timeout(LOGIN_LIMIT, skip_to_start(&mut output)).await {
            Ok(true) => return Ok(Script { input, output, process, errors }),
            Ok(false) => last_words(errors).await,
            Err(_) => failed!("it gave no shell within {}s", LOGIN_LIMIT.as_secs()),
        };
        let help = format!(
            "`{} true` must work and ask nothing: accept the host's key once, and use a key or ssh-agent",
            self.as_typed()
        );
        Err(error.context(format!("cannot log in to {}", self.describe())).with_help(help))
    }
}

/// Reads up to and including the line [`START`]. `false` means that there is none.
async fn skip_to_start(output: &mut BufReader<impl AsyncRead + Unpin>) -> bool {
    let mut lines = output.take(MOST_OUTPUT).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        if line == START.as_bytes() {
            return true;
        }
    }
    false
}

impl Script {
    /// Closes the script's stdin, and gives its output once it has succeeded.
    pub(crate) async fn finish(self) -> Result<String, Error> {
        let Self { input, output, mut process, errors } = self;
        drop(input);
        let text = read_text(output).await;
        match process.wait().await {
            Ok(status) if status.success() => Ok(text),
            _ => Err(last_words(errors).await),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_a_shell_prints_at_its_start_is_skipped_and_nothing_more() {
        let text = [b"Welcome \xff\n\n", START.as_bytes(), b"\n{}\n"].concat();
        let mut output = BufReader::new(text.as_slice());
        assert!(skip_to_start(&mut output).await);
        assert_eq!(read_text(output).await, "{}\n");
        assert!(!skip_to_start(&mut BufReader::new(b"This account is not available.\n".as_slice())).await);
    }
}
