//! `squall new`: a scenario to start from, around any kind's example.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use serde_json::json;
use squall_core::exit::Exit;
use squall_core::fault::KindEntry;
use squall_core::words::quote;

use super::faults::example;
use crate::failure::{Failure, Outcome};
use crate::output::{self, Output};

const ENDING: &str = ".chaos.yaml";

const THROUGH_A_PROXY: &str = r#"
# Faults act on what passes through this proxy. Set `upstream` to the dependency's address.
proxies:
  - {name: dependency, listen: "127.0.0.1:18080", upstream: "127.0.0.1:8080"}

# To test a service that calls the dependency, start it here, pointed at the proxy,
# and aim the probe below at the service.
# services:
#   - name: app
#     command: ./app --dependency 127.0.0.1:18080
#     ready: http://127.0.0.1:3000/healthz
"#;

const ON_A_SERVICE: &str = r#"
# Started before the run and stopped after it. Put your own command here.
services:
  - name: app
    command: python3 -m http.server 18080 --bind 127.0.0.1
    ready: 127.0.0.1:18080
    restart: true
"#;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The scenario's name, and its file's [default: the kind, with dashes]
    #[arg(long)]
    name: Option<String>,
    /// The same as --name
    #[arg(value_name = "NAME", conflicts_with = "name")]
    bare_name: Option<String>,
    /// The fault to start with; `squall faults` lists the kinds
    #[arg(long, default_value = "http.latency")]
    kind: String,
    /// The folder to write it in
    #[arg(long, value_name = "DIR", default_value = ".")]
    beside: PathBuf,
}

pub(crate) fn execute(args: &Args, output: Output) -> Outcome {
    let registry = crate::kinds::registry();
    let kind = registry.find(&args.kind)?;
    let name = args.name.clone().or(args.bare_name.clone()).unwrap_or_else(|| args.kind.replace('.', "-"));
    let name = name.strip_suffix(ENDING).unwrap_or(&name);
    if name.trim().is_empty() || name.contains(['/', '\\']) || name.contains(char::is_control) {
        return Err(Failure::error(format!("{} cannot name a file", quote(name)))
            .help("give the folder with --beside"));
    }
    let path = args.beside.join(format!("{name}{ENDING}"));
    let path = path.strip_prefix(".").unwrap_or(&path);
    fs::create_dir_all(&args.beside).map_err(|error| Failure::io("make", &args.beside, &error))?;
    File::create_new(path).and_then(|mut file| file.write_all(template(name, kind).as_bytes())).map_err(
        |error| match error.kind() {
            ErrorKind::AlreadyExists => {
                Failure::error(format!("{} already exists", path.display())).help("choose another --name")
            }
            _ => Failure::io("write", path, &error),
        },
    )?;
    output.data(&path.display().to_string(), &json!({ "path": path.to_string_lossy() }));
    output::notice("Put your own addresses in it, then try it with `squall run --dry-run` and `squall run`.");
    Ok(Exit::Success)
}

fn template(name: &str, kind: &KindEntry) -> String {
    let uses_proxy = kind.about.example.iter().any(|(key, _)| *key == "proxy");
    let (setup, fault) = (if uses_proxy { THROUGH_A_PROXY } else { ON_A_SERVICE }, example(kind, "  "));
    let protocol = if kind.about.name.starts_with("tcp.") { ", protocol: tcp" } else { "" };
    let setup = setup.replace("{name: dependency", &format!("{{name: dependency{protocol}"));
    // A JSON string is a YAML string, whatever the name holds.
    let (name, kind) = (json!(name), kind.about.name);
    format!(
        r#"apiVersion: squall/v1
metadata:
  name: {name}
{setup}
baseline: 3s
recover: 5s

# `squall faults {kind}` lists the parameters.
faults:
{fault}
probes:
  - {{name: home, url: "http://127.0.0.1:18080/", interval: 100ms}}

# What must stay true. The run passes only if these hold and the fault landed.
hypotheses:
  - error_rate < 5%
  - p95 < 1s
  - recovery < 2s
"#
    )
}
