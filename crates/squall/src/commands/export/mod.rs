//! `squall export job`: a scenario file as a ConfigMap, and a Kubernetes Job that runs it.

mod obstacles;

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};
use squall_core::document::Node;
use squall_core::exit::Exit;
use squall_core::failed;
use squall_core::pods::ObjectName;
use squall_core::secrets::SHORTEST_SECRET;
use squall_runner::files::{Loaded, LoadedFile, check_policy, load_file};
use squall_runner::{Failure, Invocation};

use crate::flags::GrantFlags;
use crate::output::{self, CommandResult, Output};

pub(crate) const EXAMPLE: &str = "Example:\n  squall export job kill.chaos.yaml --image registry.example/squall:1 \\\n    \
    --service-account squall --allow-namespace shop --yes | kubectl create -f -";
const FILE: &str = "scenario.chaos.yaml";
const LONGEST_NAME: usize = 50;
/// The user id that the image runs as.
const USER: u32 = 65532;
/// The time to roll back, after which Kubernetes kills the runner and its watchdog together.
const GRACE_SECONDS: u32 = 120;

#[derive(clap::Subcommand)]
pub(crate) enum Export {
    /// Print a ConfigMap with the file, and a Job that runs it once with the grants given
    #[command(after_help = EXAMPLE)]
    Job(Job),
}

#[derive(clap::Args)]
pub(crate) struct Job {
    /// The scenario file
    file: PathBuf,
    /// An image with Squall at /squall
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    image: String,
    /// The namespace in which the Job runs [default: kubectl's]
    #[arg(long, value_name = "NAME")]
    namespace: Option<ObjectName>,
    /// The service account whose rights the Job has [default: the namespace's]
    #[arg(long, value_name = "NAME")]
    service_account: Option<ObjectName>,
    /// A Secret whose keys become the Job's environment, for ${env:…}
    #[arg(long, value_name = "SECRET")]
    env_from: Option<ObjectName>,
    #[command(flatten)]
    grants: GrantFlags,
}

pub(crate) fn execute(Export::Job(job): &Export, invocation: &Invocation, output: Output) -> CommandResult {
    let mut flags = job.grants.for_pod()?;
    let file = load_file(invocation, &job.file)?;
    let loaded = &file.loaded;
    let first = loaded.first().ok_or_else(|| Failure::error("the file holds no scenario"))?;
    obstacles::check(invocation, &file, job.env_from.is_some())?;
    squall_runner::check_unused_flags(loaded, &job.grants.grants())?;
    check_policy(invocation, loaded, &job.grants.grants())?;
    let is_in_pods = loaded.iter().any(|each| each.scenario.experiment.uses_agent_image());
    if is_in_pods && job.grants.grants().agent_image.is_none() {
        flags.push(format!("--agent-image={}", job.image));
    }
    if job.service_account.is_none() && loaded.iter().any(|each| each.scenario.uses_cluster()) {
        let warning = failed!("the Job uses the cluster, and a default service account seldom may");
        output::warning(&warning.with_help("pass --service-account").to_string());
    }
    let objects = job.objects(first, &text_for_the_pod(&file), flags);
    let text = objects
        .iter()
        .map(|object| format!("---\n{}", Node::from_json(object).to_yaml()))
        .collect::<String>();
    output.data(&text, &json!({ "apiVersion": "v1", "kind": "List", "items": objects }));
    Ok(Exit::Success)
}

/// The scenario text for the ConfigMap. The file is used as written, unless it names bases or a folder, which the pod
/// lacks, or has text outside its values, which may be a secret. Then it is written out anew.
fn text_for_the_pod(file: &LoadedFile) -> String {
    let comments = file.source.text.lines().filter_map(|line| Some(line.split_once('#')?.1));
    let is_long = |word: &str| word.chars().filter(|c| c.is_alphanumeric()).count() >= SHORTEST_SECRET;
    let may_hold_a_secret =
        comments.flat_map(str::split_whitespace).any(is_long) || file.source.text.contains("<<");
    let has_workdir = file.documents.iter().any(|document| document.get("workdir").is_some());
    if file.bases.is_empty() && !has_workdir && !may_hold_a_secret {
        return file.source.text.clone();
    }
    let documents = file.documents.iter().cloned().map(|mut document| {
        // `workdir` names a folder of this machine.
        document.remove("workdir");
        document.to_yaml()
    });
    documents.collect::<Vec<_>>().join("---\n")
}

impl Job {
    fn objects(&self, first: &Loaded, text: &str, flags: Vec<String>) -> [Value; 2] {
        let name = dns_label(&first.scenario.experiment.name);
        let config_map = format!("{name}-scenario");
        let labels = json!({ "app.kubernetes.io/name": "squall-job" });
        let metadata = |name: &str| json!({ "name": name, "namespace": self.namespace, "labels": labels });
        let words = ["run".to_owned(), "--output=json".to_owned()].into_iter().chain(flags);
        // Kubernetes would replace `$(NAME)` in an argument.
        let args: Vec<String> =
            words.chain([format!("/scenario/{FILE}")]).map(|word| word.replace('$', "$$")).collect();
        // With no shell in front of it, Squall gets the SIGTERM on which it rolls back.
        let container = json!({
            "name": "squall",
            "image": self.image,
            "command": ["/squall"],
            "args": args,
            "workingDir": "/state",
            "env": [
                { "name": "SQUALL_HOME", "value": "/state/squall" },
                { "name": "SQUALL_IMAGE", "value": self.image },
                { "name": "TMPDIR", "value": "/state" },
            ],
            "envFrom": self.env_from.as_ref().map(|name| json!([{ "secretRef": { "name": name } }])),
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": { "drop": ["ALL"] },
            },
            "volumeMounts": [
                { "name": "scenario", "mountPath": "/scenario", "readOnly": true },
                { "name": "state", "mountPath": "/state" },
            ],
        });
        let pod = json!({
            "restartPolicy": "Never",
            "serviceAccountName": self.service_account,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "seccompProfile": { "type": "RuntimeDefault" },
            },
            "containers": [container],
            "volumes": [{ "name": "scenario", "configMap": { "name": config_map } }, { "name": "state", "emptyDir": {} }],
        });
        let spec =
            json!({ "backoffLimit": 0, "template": { "metadata": { "labels": labels }, "spec": pod } });
        [
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(&config_map), "data": { FILE: text } }),
            json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": metadata(&name), "spec": spec }),
        ]
    }
}

fn dns_label(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut label = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    label.truncate(LONGEST_NAME);
    if label.is_empty() { "squall".to_owned() } else { label.trim_end_matches('-').to_owned() }
}
