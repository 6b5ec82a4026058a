//! The tools, as a table: each is a command, and each argument one of its flags or operands.

use serde_json::{Map, Value, json};

use super::compact;
use super::gate::{Gate, VARIABLE};

pub(crate) struct Tool {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) command: &'static [&'static str],
    pub(crate) arguments: &'static [Argument],
    pub(crate) takes_grants: bool,
    pub(crate) acts: Acts,
    /// Drops from the command's JSON what a model has no use for.
    pub(crate) compact: fn(&mut Value),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Acts {
    Reads,
    Writes,
    Injects,
    Undoes,
}

#[derive(Clone, Copy)]
pub(crate) struct Argument {
    pub(crate) name: &'static str,
    about: &'static str,
    pub(crate) form: Form,
    pub(crate) is_required: bool,
    pub(crate) default: Option<&'static str>,
    pub(crate) file: Option<FileUse>,
}

/// How an argument stands on the command line. A flag has the argument's name, with dashes.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    Flag,
    Switch,
    /// A comma-separated list, with this flag once for each item.
    Each(&'static str),
    Operand,
    /// If given, this other subcommand runs instead, with the argument as its operand.
    OperandOf(&'static str),
    /// A shell command, which goes after `--`.
    Command,
    /// A fault kind, written as subcommands.
    Kind,
    /// The parameters of the `Kind` before it.
    Params,
}

#[derive(Clone, Copy)]
pub(crate) enum FileUse {
    ReadsScenario,
    ReadsReport,
}

const fn optional(name: &'static str, form: Form, about: &'static str) -> Argument {
    Argument { name, about, form, is_required: false, default: None, file: None }
}

const fn required(name: &'static str, form: Form, about: &'static str) -> Argument {
    Argument { is_required: true, ..optional(name, form, about) }
}

impl Argument {
    const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    const fn that(self, file: FileUse) -> Self {
        Self { file: Some(file), ..self }
    }
}

const fn report(name: &'static str, about: &'static str) -> Argument {
    required(name, Form::Operand, about).that(FileUse::ReadsReport)
}

const SCENARIO: Argument =
    required("file", Form::Operand, "A YAML scenario, or a folder of them").that(FileUse::ReadsScenario);
const SEARCHED: Argument =
    optional("file", Form::Operand, "A YAML scenario. Without one, `command` is mapped first")
        .that(FileUse::ReadsScenario);
const COMMAND: Argument = optional(
    "command",
    Form::Command,
    "A shell command that starts the service or its tests; needs `allow-commands`",
);
const URL: Argument =
    optional("url", Form::Flag, "A page at which to probe `command`, which is then a server");
const STRICT: Argument = optional("strict", Form::Switch, "Treat warnings as errors");
const BESIDE: Argument = optional("beside", Form::Flag, "The folder to write it in");
const OUT_DIR: Argument = optional("out-dir", Form::Flag, "The folder for its files; reports by default");
const NAME: Argument = optional("name", Form::Flag, "The scenario's name, and its file's");

const PLAIN: Tool = Tool {
    name: "",
    about: "",
    command: &[],
    arguments: &[],
    takes_grants: false,
    acts: Acts::Reads,
    compact: |_| {},
};

pub(crate) static TOOLS: &[Tool] = &[
    Tool {
        name: "create_scenario",
        about: "Write a scenario file to start from, and return its path. Then edit it with your own editor. \
                Never overwrites.",
        command: &["new"],
        arguments: &[
            BESIDE,
            NAME.or("scenario"),
            optional("kind", Form::Flag, "The fault kind").or("http.latency"),
        ],
        acts: Acts::Writes,
        ..PLAIN
    },
    Tool {
        name: "list_faults",
        about: "List the ready-made scenarios: a template for every fault kind, and recipes.",
        command: &["hub", "list"],
        ..PLAIN
    },
    Tool {
        name: "hub_import",
        about: "Copy a ready-made scenario into a file, and return its path. Never overwrites.",
        command: &["hub", "import"],
        arguments: &[required("id", Form::Operand, "An id from list_faults"), BESIDE, NAME],
        acts: Acts::Writes,
        ..PLAIN
    },
    Tool {
        name: "schema",
        about: "With `kind`, that fault's parameters, briefly. Without, the JSON Schema of the rest \
                of a scenario file.",
        command: &["schema"],
        arguments: &[optional("kind", Form::OperandOf("faults"), "A fault kind, such as http.latency")],
        compact: compact::without_schema,
        ..PLAIN
    },
    Tool {
        name: "validate_scenario",
        about: "Check a scenario and the grants that it needs. Touches nothing.",
        command: &["validate"],
        arguments: &[SCENARIO, STRICT],
        takes_grants: true,
        ..PLAIN
    },
    Tool {
        name: "dry_run",
        about: "Resolve a scenario's targets, and return its plan with the grants that it needs. Changes nothing.",
        command: &["run", "--dry-run"],
        arguments: &[SCENARIO, STRICT],
        takes_grants: true,
        ..PLAIN
    },
    Tool {
        name: "run_test",
        about: "Run a scenario: inject its faults, judge its hypotheses, roll back and write a report. The \
                `verdict` is held, violated, or inconclusive (as when a fault did not land).",
        command: &["run"],
        arguments: &[
            SCENARIO,
            STRICT,
            optional("out", Form::Flag, "The .json report to write; report.json by default"),
            optional("seed", Form::Flag, "Repeat the random draws of the run that had this seed"),
            optional("stream_file", Form::Flag, "An .ndjson file for the events, or auto"),
            optional("stream_push", Form::Each("stream-push"), "URLs to send the events to, with commas"),
            optional("stream_pull", Form::Flag, "An address to serve the events on"),
            optional("run_id", Form::Flag, "The stream's id"),
            optional("labels", Form::Each("label"), "KEY=VALUE labels for the events, with commas"),
            optional("live", Form::Switch, "Show the run on a live page"),
            optional("no-live", Form::Switch, "Show no live page"),
            optional("no-open", Form::Switch, "Open no browser"),
        ],
        takes_grants: true,
        acts: Acts::Injects,
        compact: compact::without_samples,
    },
    Tool {
        name: "map",
        about: "Run a command with no fault, and return the dependencies that it calls, with their routes and statements.",
        command: &["map"],
        arguments: &[
            Argument { is_required: true, ..COMMAND },
            URL,
            optional("duration", Form::Flag, "Probe nothing, and stop the command after this long"),
            optional("out", Form::Flag, "A .yaml scenario to write, with a proxy for each dependency"),
        ],
        takes_grants: true,
        acts: Acts::Injects,
        ..PLAIN
    },
    Tool {
        name: "find",
        about: "Find the value of one parameter at which the service breaks, in about a dozen runs.",
        command: &["find"],
        arguments: &[
            SEARCHED,
            COMMAND,
            URL,
            required("vary", Form::Flag, "FAULT.PARAM=GENTLE..HARSH, as in slow.delay=10ms..5s"),
            optional("precision", Form::Flag, "How close the two sides must come; 10% by default"),
            optional("require", Form::Flag, "A value at which the service must still hold"),
            OUT_DIR,
        ],
        takes_grants: true,
        acts: Acts::Injects,
        compact: compact::with_trials_counted,
    },
    Tool {
        name: "explore",
        about: "Find the smallest sets of faults that harm the service, worst first, each with evidence and a remedy, \
                and grade its dependencies. A file with proxies and no faults gets faults made for the calls seen.",
        command: &["explore"],
        arguments: &[
            SEARCHED,
            COMMAND,
            URL,
            optional("auto", Form::Switch, "Make faults in place of the file's own"),
            optional("depth", Form::Flag, "The most faults in one trial; no limit by default"),
            optional("budget", Form::Flag, "A duration, or a number of trials").or("10m"),
            OUT_DIR,
        ],
        takes_grants: true,
        acts: Acts::Injects,
        compact: compact::with_trials_counted,
    },
    Tool {
        name: "get_results",
        about: "Read a JSON report, without its samples and series.",
        command: &["report"],
        arguments: &[optional("file", Form::Flag, "A JSON report")
            .or("report.json")
            .that(FileUse::ReadsReport)],
        compact: compact::without_samples,
        ..PLAIN
    },
    Tool {
        name: "diagnose_failure",
        about: "Explain a report in plain words: what broke, and what usually helps.",
        command: &["diagnose"],
        arguments: &[report("file", "A JSON report")],
        ..PLAIN
    },
    Tool {
        name: "compare_reports",
        about: "Tell whether a run did worse than an earlier one.",
        command: &["compare"],
        arguments: &[
            report("baseline", "The earlier JSON report"),
            report("candidate", "The new JSON report"),
        ],
        ..PLAIN
    },
    Tool {
        name: "doctor",
        about: "Say which fault kinds work on this machine, and what the others need.",
        command: &["doctor"],
        arguments: &[optional("file", Form::Flag, "Also check that this scenario could run")
            .that(FileUse::ReadsScenario)],
        ..PLAIN
    },
    Tool {
        name: "create",
        about: "Inject one fault, without a scenario, and return its id. It is undone at its timeout, by \
                `destroy`, or when this server ends.",
        command: &["create"],
        arguments: &[
            required("kind", Form::Kind, "A fault kind, such as http.latency"),
            optional("params", Form::Params, "The kind's parameters, as `schema` lists them"),
            optional("timeout", Form::Flag, "Undo it after this long; over 60s needs `yes`").or("60s"),
            optional("in-container", Form::Flag, "Act inside this container"),
            optional(
                "in-pods",
                Form::Flag,
                "Act inside these pods, as in {namespace: shop, deployment: web}",
            ),
            optional("in-nodes", Form::Flag, "Act on these Kubernetes nodes, as in {node: worker-1}"),
            optional("in-ssh", Form::Flag, "Act on these hosts through SSH, as in web-1,deploy@web-2"),
            optional(
                "in-count",
                Form::Flag,
                "Act in only this many of those pods, nodes or hosts, as in 1 or 50%",
            ),
            optional("in-compose-service", Form::Flag, "Act inside every replica of this Compose service"),
            optional("dry-run", Form::Switch, "Return the plan, and change nothing"),
        ],
        takes_grants: true,
        acts: Acts::Injects,
        ..PLAIN
    },
    Tool {
        name: "destroy",
        about: "Undo a fault now. Safe to repeat.",
        command: &["destroy"],
        arguments: &[required("id", Form::Operand, "An id from `create` or `status`")],
        acts: Acts::Undoes,
        ..PLAIN
    },
    Tool {
        name: "status",
        about: "Show how faults and runs stand: all that are open, and the newest others.",
        command: &["status"],
        arguments: &[
            optional("id", Form::Operand, "Only this one"),
            optional(
                "status",
                Form::Flag,
                "Only these, with commas: starting, active, undone, failed, stuck",
            ),
        ],
        compact: compact::without_old_records,
        ..PLAIN
    },
];

impl Tool {
    pub(crate) fn input_schema(&self, gate: &Gate) -> Map<String, Value> {
        let mut properties = Map::new();
        for argument in self.arguments {
            let type_name = match argument.form {
                Form::Switch => "boolean",
                Form::Params => "object",
                _ => "string",
            };
            let mut schema = json!({ "type": type_name, "description": argument.about });
            if let Some(default) = argument.default {
                schema["default"] = default.into();
            }
            properties.insert(argument.name.to_owned(), schema);
        }
        for grant in gate.grants.iter().filter(|_| self.takes_grants) {
            let type_name = if grant.takes_value { "string" } else { "boolean" };
            let about = if gate.allows(grant) {
                grant.about.clone()
            } else {
                format!("Refused until the owner lists it in {VARIABLE}")
            };
            properties.insert(grant.name.clone(), json!({ "type": type_name, "description": about }));
        }
        let required = self.arguments.iter().filter(|each| each.is_required).map(|each| each.name);
        Map::from_iter([
            ("type".to_owned(), "object".into()),
            ("properties".to_owned(), properties.into()),
            ("required".to_owned(), required.collect()),
            ("additionalProperties".to_owned(), false.into()),
        ])
    }
}
