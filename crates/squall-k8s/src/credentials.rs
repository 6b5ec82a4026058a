//! Runs a kubeconfig's credential plugin, once for as long as its answer is valid.
//!
//! The client library would run it several times for each connection, and a plugin may open a browser.

use std::collections::BTreeMap;
use std::io::{IsTerminal, stdin};
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, ExecAuthCluster, ExecConfig, ExecInteractiveMode};
use serde::{Deserialize, Serialize};
use squall_core::diagnostic::Diagnostics;
use squall_core::document;
use squall_core::words::{printable, quote};
use squall_core::{Error, failed};
use squall_os::{describe_exit, error_text};
use tokio::process::Command;
use tokio::time::{Instant, timeout};

/// How long a plugin may take, which is enough for a person to log in.
const LOGIN_LIMIT: Duration = Duration::from_secs(300);
/// How long a plugin that has failed is not run again, since callers come every second.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// How long before its end a credential is renewed, so that no call has to wait for that.
const RENEWAL_LEAD: SignedDuration = SignedDuration::from_secs(30);

static LOGINS: Mutex<Logins> = Mutex::new(Logins(BTreeMap::new()));
/// When and why each plugin last failed.
static FAILURES: Mutex<BTreeMap<String, (Instant, Error)>> = Mutex::new(BTreeMap::new());
/// Held while a plugin runs, so that two callers do not each run it.
static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets every plugin run again at once. An undo must not fail because an earlier caller did.
pub(crate) fn forget_failures() {
    locked(&FAILURES).clear();
}

/// The credentials that plugins have given, by how each was called. Another process gets them only through a pipe.
#[derive(Clone, Serialize, Deserialize)]
pub struct Logins(BTreeMap<String, Credential>);

impl Logins {
    pub fn current() -> Self {
        locked(&LOGINS).clone()
    }

    pub fn adopt(self) {
        *locked(&LOGINS) = self;
    }
}

/// The ExecCredential that a plugin is given.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PluginRequest<'a> {
    api_version: Option<&'a str>,
    kind: &'static str,
    spec: PluginSpec<'a>,
}

#[derive(Serialize)]
struct PluginSpec<'a> {
    interactive: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<&'a ExecAuthCluster>,
}

/// The ExecCredential that a plugin prints.
#[derive(Deserialize)]
struct PluginAnswer {
    status: Credential,
}

/// The `status` of an ExecCredential.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Credential {
    /// When to renew the credential. `None` if it has no end, or ends so soon that renewing it early would never stop.
    pub(crate) fn renewal_time(&self) -> Option<Timestamp> {
        let time = self.expiration_timestamp?.checked_sub(RENEWAL_LEAD).ok()?;
        (time.duration_since(Timestamp::now()) > RENEWAL_LEAD).then_some(time)
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.expiration_timestamp.is_some_and(|end| end <= Timestamp::now())
    }
}

/// Puts the answer of the user's plugin in the plugin's place, and returns it. `refused` is one that no longer works.
pub(crate) async fn log_in(
    user: &mut AuthInfo,
    refused: Option<&Credential>,
) -> Result<Option<Credential>, Error> {
    let has_own = user.token.is_some() || user.token_file.is_some();
    let Some(plugin) = user.exec.take().filter(|_| !has_own) else { return Ok(None) };
    // On a task of its own, so that a caller who gives up does not end a login that a person is in the middle of.
    let login = tokio::spawn(credential_of(plugin, refused.cloned())).await;
    let credential = login.map_err(|_| failed!("the login was broken off"))??;
    user.token = credential.token.clone().map(Into::into);
    if let (Some(certificate), Some(key)) = (&credential.client_certificate_data, &credential.client_key_data)
    {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    Ok(Some(credential))
}

async fn credential_of(plugin: ExecConfig, refused: Option<Credential>) -> Result<Credential, Error> {
    let call = (&plugin.command, &plugin.args, variables(&plugin).collect::<Vec<_>>(), &plugin.cluster);
    let key = serde_json::to_string(&call).map_err(Error::failed)?;
    let is_good = |known: &Credential| !known.has_expired() && Some(known) != refused.as_ref();
    let known = || locked(&LOGINS).0.get(&key).cloned().filter(is_good);
    // One that is still good is used at once, even while its successor is being fetched.
    if let Some(known) = known() {
        return Ok(known);
    }
    let _running = ONE_AT_A_TIME.lock().await;
    let failure = locked(&FAILURES).get(&key).cloned().filter(|(at, _)| at.elapsed() < PAUSE_AFTER_FAILURE);
    if let Some(answer) = known().map(Ok).or(failure.map(|(_, why)| Err(why))) {
        return answer;
    }
    tracing::debug!("no valid credential is known, so the credential plugin is run");
    let answer = run(&plugin).await;
    match &answer {
        Ok(credential) => drop(locked(&LOGINS).0.insert(key, credential.clone())),
        Err(why) => drop(locked(&FAILURES).insert(key, (Instant::now(), why.clone()))),
    }
    answer
}

fn variables(plugin: &ExecConfig) -> impl Iterator<Item = (&String, &String)> {
    plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")))
}

/// Runs the plugin. Errors name only the program, since its arguments and its output may hold a token.
async fn run(plugin: &ExecConfig) -> Result<Credential, Error> {
    let program = plugin.command.as_deref().ok_or(failed!("the kubeconfig's `exec` has no `command`"))?;
    let failed = |why: &str| failed!("the credential plugin {} {why}", quote(program));
    let is_interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && stdin().is_terminal();
    let spec = PluginSpec { interactive: is_interactive, cluster: plugin.cluster.as_ref() };
    let info = PluginRequest { api_version: plugin.api_version.as_deref(), kind: "ExecCredential", spec };
    let mut command = Command::new(program);
    command
        .args(plugin.args.iter().flatten())
        .envs(variables(plugin))
        .env("KUBERNETES_EXEC_INFO", serde_json::to_string(&info).map_err(Error::failed)?);
    // Its stderr tells the person where to log in.
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() }).stdout(Stdio::piped());
    let child = command.kill_on_drop(true).spawn().map_err(|error| {
        let help = plugin.install_hint.as_deref().map(|hint| printable(hint.trim()));
        Error { help, ..failed(&format!("cannot be run: {}", error_text(&error))) }
    })?;
    let output = timeout(LOGIN_LIMIT, child.wait_with_output()).await;
    let output = output.map_err(|_| failed("gave no answer within 5 minutes"))?;
    let output = output.map_err(|error| failed(&format!("was lost: {}", error_text(&error))))?;
    if !output.status.success() {
        return Err(failed(&describe_exit(output.status)).with_help("try the context with kubectl"));
    }
    let answer = document::parse(&String::from_utf8_lossy(&output.stdout), &mut Diagnostics::default());
    let credential = answer
        .first()
        .and_then(|answer| PluginAnswer::deserialize(answer.to_json()).ok())
        .map(|answer| answer.status);
    credential
        .filter(|given| given.token.is_some() || given.client_key_data.is_some())
        .ok_or_else(|| failed("gave no ExecCredential with a token or a certificate"))
}
