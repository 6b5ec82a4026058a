//! `create`'s command line, made from the registry: a subcommand for each kind, a flag for each parameter.

use clap::{Arg, ArgAction, ArgMatches, Command};
use serde::{Deserialize, Serialize};
use squall_core::diagnostic::Origin;
use squall_core::document::{Node, Value, parse_flag_value};
use squall_core::fault::KindEntry;
use squall_core::words::{flag_name, quote, suggest};
use squall_runner::Failure;

use crate::output::CommandResult;
use crate::params::{self, Param};

/// The keys of a proxy that moves in, each with its type and its help. A scenario has them under `proxies`.
const PLACEMENT: [(&str, &str, &str); 9] = [
    ("from.container", "name", "Act on the calls that this container makes to --upstream"),
    ("from.composeService", "service", "The same for every replica of this Compose service"),
    ("from.pods", "selector", "The same for these pods, as in '{namespace: shop, deployment: web}'"),
    ("from.count", "count", "Only this many of those pods, as in 1 or 50%"),
    ("into.container", "name", "Act on the calls that this container receives on --port"),
    ("into.composeService", "service", "The same for every replica of this Compose service"),
    ("into.pods", "selector", "The same for these pods"),
    ("into.count", "count", "Only this many of those pods"),
    ("port", "port", "The port on which that container listens"),
];

/// A kind, with its parameters as they were typed.
#[derive(Serialize, Deserialize)]
pub(crate) struct TypedFault {
    pub(super) kind: String,
    values: Vec<(String, String)>,
}

impl TypedFault {
    /// The tree that a scenario's `params` would give, so that flags and files are held to the same rules.
    pub(super) fn params(&self, kind: &KindEntry) -> Node {
        let mut params = Node::empty_map(&Origin::Unknown);
        for param in flags_of(kind) {
            let origin = Origin::Flag(format!("--{}", flag_name(&param.name)).into());
            let path: Vec<&str> = param.name.split('.').collect();
            let values = self.values.iter().filter(|(name, _)| *name == param.name).map(|(_, value)| value);
            if param.is_repeatable {
                let items: Vec<Node> = values.flat_map(|list| items_of(&param, list, &origin)).collect();
                match &items[..] {
                    [] => {}
                    [one] if param.is_usually_one => params.set_path(&path, one.clone()),
                    _ => params.set_path(&path, Node { origin, value: Value::List(items) }),
                }
                continue;
            }
            for value in values {
                let pair = value.split_once([':', '=']).filter(|_| param.is_map() && !value.starts_with('{'));
                match pair {
                    Some((key, value)) => params
                        .set_path(&[&path[..], &[key.trim()]].concat(), Node::scalar(value.trim(), &origin)),
                    None if param.is_map() || ["list", "selector"].contains(&param.value.as_str()) => {
                        params.set_path(&path, parse_flag_value(value, &origin))
                    }
                    None => params.set_path(&path, Node::scalar(value, &origin)),
                }
            }
        }
        params
    }
}

/// The items in one value of a repeatable flag. A peer may be a map, whose commas do not separate items.
fn items_of(param: &Param, list: &str, origin: &Origin) -> Vec<Node> {
    if param.value == "peer" && list.contains('{') {
        let list = if list.trim_start().starts_with('[') { list.to_owned() } else { format!("[{list}]") };
        return match parse_flag_value(&list, origin) {
            Node { value: Value::List(items), .. } => items,
            unreadable => vec![unreadable],
        };
    }
    list.split(',').map(|item| Node::scalar(item, origin)).collect()
}

/// A fault's keys beside its parameters, as they were typed.
#[derive(clap::Args, Serialize, Deserialize)]
pub(super) struct EntryFlags {
    /// Act inside this container, not on this machine
    #[arg(long, global = true, value_name = "NAME")]
    in_container: Option<String>,
    /// Act inside every running replica of this Compose service, written as SERVICE or PROJECT/SERVICE
    #[arg(long, global = true, value_name = "SERVICE")]
    in_compose_service: Option<String>,
    /// Act inside these pods, as in '{namespace: shop, deployment: web}'; --in-container then picks their container
    #[arg(long, global = true, value_name = "SELECTOR")]
    in_pods: Option<String>,
    /// Act on these Kubernetes nodes, as in '{node: worker-1}' or '{labels: {pool: web}}'
    #[arg(long, global = true, value_name = "SELECTOR")]
    in_nodes: Option<String>,
    /// Act on these hosts through your own ssh, each written as [USER@]HOST[:PORT]
    #[arg(long, global = true, value_name = "HOSTS", value_delimiter = ',')]
    in_ssh: Vec<String>,
    /// Log in to those hosts with this private key
    #[arg(long, global = true, value_name = "FILE")]
    in_ssh_key: Option<String>,
    /// Act on those hosts as root, through a sudo that asks for no password
    #[arg(long, global = true)]
    in_sudo: bool,
    /// Act in only this many of those pods, nodes or hosts, as in 1 or 50% [default: all]
    #[arg(long, global = true, value_name = "COUNT")]
    in_count: Option<String>,
    /// Begin with the kind's main parameter at this value, and move it to its own
    #[arg(long, global = true, value_name = "VALUE")]
    ramp_from: Option<String>,
    /// How long the ramp takes [default: 3/4 of the timeout]
    #[arg(long, global = true, value_name = "DURATION", requires = "ramp_from")]
    ramp_over: Option<String>,
}

impl EntryFlags {
    /// The tree that the fault's entry in a scenario would give.
    pub(super) fn entry(&self, params: Node) -> Node {
        let mut entry = Node::default();
        entry.set("params", params);
        for (key, flag, selector) in
            [("pods", "--in-pods", &self.in_pods), ("nodes", "--in-nodes", &self.in_nodes)]
        {
            if let Some(selector) = selector {
                entry.set_path(&["in", key], parse_flag_value(selector, &Origin::Flag(flag.into())));
            }
        }
        if !self.in_ssh.is_empty() {
            let origin = Origin::Flag("--in-ssh".into());
            let hosts = self.in_ssh.iter().map(|host| Node::scalar(host, &origin)).collect();
            entry.set_path(&["in", "ssh"], Node { value: Value::List(hosts), origin });
        }
        for (path, flag, value) in [
            (["in", "container"], "--in-container", &self.in_container),
            (["in", "composeService"], "--in-compose-service", &self.in_compose_service),
            (["in", "sshKey"], "--in-ssh-key", &self.in_ssh_key),
            (["in", "sudo"], "--in-sudo", &self.in_sudo.then(|| "true".to_owned())),
            (["in", "count"], "--in-count", &self.in_count),
            (["ramp", "from"], "--ramp-from", &self.ramp_from),
            (["ramp", "over"], "--ramp-over", &self.ramp_over),
        ] {
            if let Some(value) = value {
                entry.set_path(&path, Node::scalar(value, &Origin::Flag(flag.into())));
            }
        }
        entry
    }
}

fn flags_of(kind: &KindEntry) -> impl Iterator<Item = Param> {
    let placement = PLACEMENT.iter().filter(|_| kind.about.acts_on.is_behind_a_proxy()).map(
        |(name, value, description)| Param {
            name: (*name).to_owned(),
            value: (*value).to_owned(),
            required: false,
            description: (*description).to_owned(),
            is_file_only: false,
            is_repeatable: false,
            is_usually_one: false,
        },
    );
    params::of(kind).into_iter().filter(|param| !param.is_file_only).chain(placement)
}

/// The flags that give a kind these parameters. A key that is not one of the kind's parameters is refused.
pub(crate) fn flags_for(
    kind: &KindEntry,
    given: &serde_json::Map<String, serde_json::Value>,
) -> CommandResult<Vec<String>> {
    let known = flags_of(kind).collect::<Vec<_>>();
    let mut flags = Vec::new();
    for (key, value) in given.iter().filter(|(_, value)| !value.is_null()) {
        let param = known.iter().find(|param| param.name == *key).ok_or_else(|| {
            Failure::refused(format!("`{}` has no parameter {}", kind.about.name, quote(key)))
                .help(suggest(key, known.iter().map(|param| param.name.as_str())))
        })?;
        let values = value.as_array().filter(|_| param.is_repeatable);
        for value in values.map_or(std::slice::from_ref(value), Vec::as_slice) {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            flags.push(format!("--{}={text}", flag_name(key)));
        }
    }
    Ok(flags)
}

fn argument(param: &Param) -> Arg {
    let value_name = param.value.split([' ', ',']).next().unwrap_or_default().to_uppercase();
    let arg = Arg::new(format!("param:{}", param.name))
        .long(flag_name(&param.name))
        .help(param.description.clone())
        .help_heading("Parameters");
    match param.value.as_str() {
        "true, false" => arg.num_args(0..=1).default_missing_value("true").value_name("BOOL"),
        _ if param.is_map() => arg.action(ArgAction::Append).value_name("KEY=VALUE"),
        _ if param.is_repeatable => {
            arg.action(ArgAction::Append).value_name(value_name + ",..").required(param.required)
        }
        choices if choices.contains(',') => arg.value_name(choices.replace(", ", "|")),
        _ => arg
            .value_name(value_name)
            .required(param.required && !param.name.contains('.'))
            .allow_negative_numbers(true),
    }
}

fn kind_command(name: &'static str, kind: &KindEntry) -> Command {
    let quoted = |value: &str| {
        if value.contains(' ') && !value.starts_with(['"', '\'']) {
            format!("'{value}'")
        } else {
            value.to_owned()
        }
    };
    let example = kind.about.example.iter().map(|(key, value)| match *key {
        "service" if !kind.is_plugin => " --pid 4242".to_owned(),
        _ => format!(" --{} {}", flag_name(key), quoted(value)),
    });
    let example = format!(
        "Example:\n  squall create {}{} --timeout 1m",
        kind.about.name.replace('.', " "),
        example.collect::<String>()
    );
    Command::new(name)
        .about(kind.about.summary)
        .after_help(example)
        .args(flags_of(kind).map(|param| argument(&param)))
}

impl clap::Subcommand for TypedFault {
    fn augment_subcommands(mut create: Command) -> Command {
        let registry = crate::kinds::registry();
        for kind in registry.kinds() {
            create = match kind.about.name.split_once('.') {
                None => create.subcommand(kind_command(kind.about.name, kind)),
                Some((area, _)) if create.find_subcommand(area).is_some() => continue,
                Some((area, _)) => {
                    let verb_of = |kind: &KindEntry| kind.about.name.strip_prefix(area)?.strip_prefix('.');
                    let verbs: Vec<Command> = registry
                        .kinds()
                        .iter()
                        .filter_map(|kind| Some(kind_command(verb_of(kind)?, kind)))
                        .collect();
                    let example = verbs.first().and_then(Command::get_after_help).cloned();
                    let about = verbs.iter().map(Command::get_name).collect::<Vec<_>>().join(", ");
                    create.subcommand(
                        Command::new(area)
                            .about(about)
                            .after_help(example.unwrap_or_default())
                            .subcommands(verbs)
                            .subcommand_required(true)
                            .arg_required_else_help(true),
                    )
                }
            };
        }
        create.disable_help_subcommand(true).subcommand_help_heading("Faults")
    }

    fn augment_subcommands_for_update(create: Command) -> Command {
        Self::augment_subcommands(create)
    }

    fn has_subcommand(_: &str) -> bool {
        true
    }
}

impl clap::FromArgMatches for TypedFault {
    fn from_arg_matches(mut matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut words = Vec::new();
        while let Some((word, inner)) = matches.subcommand() {
            words.push(word);
            matches = inner;
        }
        let given = matches.ids().filter_map(|id| {
            Some((id.as_str().strip_prefix("param:")?, matches.get_many::<String>(id.as_str())?))
        });
        let values = given.flat_map(|(name, values)| values.map(|value| (name.to_owned(), value.clone())));
        Ok(Self { kind: words.join("."), values: values.collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|fault| *self = fault)
    }
}
