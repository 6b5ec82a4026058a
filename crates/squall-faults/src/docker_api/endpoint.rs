//! Where the engine is, found as the `docker` command finds it.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf, absolute};

use reqwest::ClientBuilder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_os::{error_text, variable};

use crate::io_error::io_failure;

const DEFAULT_HOST: &str =
    if cfg!(windows) { "npipe:////./pipe/docker_engine" } else { "unix:///var/run/docker.sock" };
const SOCKET_FORM: &str = if cfg!(windows) { "npipe:////./pipe/NAME" } else { "unix:///PATH" };
const LARGEST_FILE: u64 = 4 << 20;

/// The address of a Docker engine. An undo stores it, so that it reaches the same engine from any folder and
/// environment.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Endpoint {
    /// `tcp://HOST:PORT`, or else `unix://PATH` or on Windows `npipe://PATH`.
    pub(crate) host: String,
    /// The folder with `ca.pem`, `cert.pem` and `key.pem`, if the engine speaks TLS.
    certificates: Option<PathBuf>,
}

impl Endpoint {
    pub(crate) fn current() -> Result<Self, Error> {
        let home = || std::env::home_dir().unwrap_or_default().join(".docker");
        let config = variable("DOCKER_CONFIG").map_or_else(home, PathBuf::from);
        let host = variable("DOCKER_HOST");
        if host.is_none()
            && let Some(context) = current_context(&config)?
        {
            return Self::of_context(&context, &config);
        }
        let certificates = (variable("DOCKER_TLS_VERIFY").or_else(|| variable("DOCKER_TLS")))
            .map(|_| variable("DOCKER_CERT_PATH").map_or(config, PathBuf::from));
        Self::new(host.as_deref().unwrap_or(DEFAULT_HOST), certificates, "`DOCKER_HOST`")
    }

    fn of_context(name: &str, config: &Path) -> Result<Self, Error> {
        // A context's folders are named by a hash of its name, which its file also holds.
        for folder in fs::read_dir(config.join("contexts/meta")).into_iter().flatten().flatten() {
            let context = read_json(&folder.path().join("meta.json")).unwrap_or_default();
            if context["Name"] == name {
                let certificates = config.join("contexts/tls").join(folder.file_name()).join("docker");
                let host = context["Endpoints"]["docker"]["Host"].as_str().unwrap_or_default();
                let source = format!("the Docker context {}", quote(name));
                return Self::new(host, Some(certificates).filter(|folder| folder.is_dir()), &source);
            }
        }
        Err(failed!("there is no Docker context {} in {}", quote(name), config.display())
            .with_help("`docker context ls` lists them"))
    }

    /// Checks an engine's address. Errors leave the address out, since it may hold a password.
    fn new(host: &str, certificates: Option<PathBuf>, source: &str) -> Result<Self, Error> {
        let unusable = || {
            failed!("{source} is not the address of an engine")
                .with_help(format!("write `{SOCKET_FORM}` or `tcp://HOST:PORT`"))
        };
        match host.trim().split_once("://").unwrap_or(("tcp", host.trim())) {
            ("npipe", path) if cfg!(windows) => {
                Ok(Self { host: format!("npipe://{path}"), certificates: None })
            }
            ("unix", path) if cfg!(unix) => {
                let path = absolute(path).map_err(|_| unusable())?;
                Ok(Self { host: format!("unix://{}", path.display()), certificates: None })
            }
            ("tcp", address) => {
                let address = address.trim_end_matches('/');
                if address.contains(['@', '/', '?', '#'])
                    || reqwest::Url::parse(&format!("http://{address}")).is_err()
                {
                    return Err(unusable());
                }
                let port = match address.rsplit_once(':') {
                    Some((_, port)) if port.parse::<u16>().is_ok() => "",
                    _ if certificates.is_some() => ":2376",
                    _ => ":2375",
                };
                let certificates =
                    certificates.map(absolute).transpose().map_err(io_failure)?;
                Ok(Self { host: format!("tcp://{address}{port}"), certificates })
            }
            ("ssh", _) => Err( failed!("{source} reaches its engine through SSH, which Squall does not speak").with_help("run Squall on that machine, or forward the socket with \
                 `ssh -NL /tmp/docker.sock:/var/run/docker.sock HOST` and set `DOCKER_HOST=unix:///tmp/docker.sock`")),
            _ => Err(unusable()),
        }
    }

    /// A client, and the start of its URLs.
    pub(crate) fn client(&self) -> Result<(ClientBuilder, String), Error> {
        Ok(match (self.host.split_once("://"), &self.certificates) {
            #[cfg(unix)]
            (Some(("unix", socket)), _) => (
                squall_http::client_without_tls()
                    .map_err(|error| Error::failed(error.message))?
                    .unix_socket(socket),
                "http://docker".to_owned(),
            ),
            #[cfg(windows)]
            (Some(("npipe", pipe)), _) => (
                squall_http::client_without_tls()
                    .map_err(|error| Error::failed(error.message))?
                    .windows_named_pipe(pipe.replace('/', r"\")),
                "http://docker".to_owned(),
            ),
            (_, Some(folder)) => (
                squall_http::mutual_client(folder).map_err(|error| Error::failed(error.message))?,
                self.host.replacen("tcp", "https", 1),
            ),
            (_, None) => (
                squall_http::client_without_tls().map_err(|error| Error::failed(error.message))?,
                self.host.replacen("tcp", "http", 1),
            ),
        })
    }

    /// The `docker` command for this engine, for a person to type.
    pub(crate) fn command(&self) -> String {
        if self.host == DEFAULT_HOST { "docker".to_owned() } else { format!("docker -H {}", self.host) }
    }
}

/// The name of the current Docker context. `None` means the default one.
fn current_context(config: &Path) -> Result<Option<String>, Error> {
    let name = match variable("DOCKER_CONTEXT") {
        Some(name) => Some(name),
        None => read_json(&config.join("config.json"))?["currentContext"].as_str().map(str::to_owned),
    };
    Ok(name.filter(|name| !name.is_empty() && name != "default"))
}

/// Reads a file of Docker's, or null if there is none. An unreadable one is an error, since it may name another engine.
fn read_json(path: &Path) -> Result<Value, Error> {
    let unreadable = |why: String| {
        failed!("cannot read {}: {why}", path.display()).with_help("repair it, or set `DOCKER_HOST`")
    };
    let mut content = Vec::new();
    match File::open(path).and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut content)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(unreadable(error_text(&error))),
        _ if content.trim_ascii().is_empty() => Ok(Value::Null),
        _ => serde_json::from_slice(&content).map_err(|error| unreadable(error.to_string())),
    }
}
