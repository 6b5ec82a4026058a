//! The flags that point `map` and the searches at containers or pods that are already running.

use squall_core::diagnostic::{Diagnostics, Origin};
use squall_core::document::{Node, parse_flag_value};
use squall_core::pods::PodSelector;
use squall_core::policy::Grants;
use squall_k8s::Mapped;
use squall_runner::Failure;
use squall_runner::survey::Stack;

use crate::output::CommandResult;

const FORMS: &str = "write a namespace such as `shop`, labels such as `app=web`, or a selector such as \
    '{namespace: shop, deployment: web}'";

#[derive(Clone, Default, clap::Args)]
pub(crate) struct StackFlags {
    /// In place of COMMAND, watch a running Compose project [default: the only one]
    #[arg(long, value_name = "PROJECT", num_args = 0..=1, conflicts_with_all = ["command", "decrypt", "pods"])]
    compose: Option<Option<String>>,
    /// In place of COMMAND, watch pods: a namespace, labels, or a selector as in '{namespace: shop, deployment: web}'
    #[arg(long, value_name = "SELECTOR", conflicts_with_all = ["command", "decrypt"])]
    pods: Option<String>,
}

impl StackFlags {
    /// The names of the flags, for the rules of other arguments.
    pub(crate) const NAMES: [&str; 2] = ["compose", "pods"];

    /// The flags as they would be typed.
    pub(crate) fn words(&self) -> Vec<String> {
        let compose = self.compose.iter().map(|project| match project {
            Some(project) => format!("--compose={project}"),
            None => "--compose".to_owned(),
        });
        compose.chain(self.pods.iter().map(|pods| format!("--pods={pods}"))).collect()
    }

    /// `has_traffic` says whether the other flags give something to watch.
    pub(crate) fn stack(&self, grants: &Grants, has_traffic: bool) -> CommandResult<Option<Stack>> {
        let stack = match (&self.compose, &self.pods) {
            (Some(project), _) => Stack::Compose(project.clone()),
            (None, Some(pods)) => Stack::Pods(read_pods(pods.trim(), grants)?),
            (None, None) => return Ok(None),
        };
        if !has_traffic {
            return Err(Failure::refused("nothing says which page of the stack to probe")
                .help("pass `--url` with a page that calls its dependencies"));
        }
        Ok(Some(stack))
    }
}

fn read_pods(text: &str, grants: &Grants) -> CommandResult<Mapped> {
    let origin = Origin::Flag("--pods".into());
    let mut node = Node::empty_map(&origin);
    if text.starts_with('{') {
        node = parse_flag_value(text, &origin);
    } else if text.contains('=') {
        let [namespace] = grants.namespaces.as_slice() else {
            return Err(Failure::refused("--pods: labels alone name no namespace")
                .help("pass one `--allow-namespace`, or write '{namespace: shop, labels: {app: web}}'"));
        };
        node.set("namespace", Node::scalar(namespace, &origin));
        for (key, value) in text.split(',').map(|label| label.split_once('=').unwrap_or((label, "?"))) {
            node.set_path(&["labels", key.trim()], Node::scalar(value.trim(), &origin));
        }
    } else {
        node.set("namespace", Node::scalar(text, &origin));
    }
    let invalid = |why: &str| Failure::refused(format!("--pods: {why}")).help(FORMS);
    if let ([_], Some(namespace)) = (node.entries(), node.get_str("namespace")) {
        return namespace.parse().map(Mapped::Namespace).map_err(|error| invalid(&error.message));
    }
    let mut found = Diagnostics::default();
    let selector = PodSelector::read(&node, &mut found);
    match (found.into_sorted().first(), selector) {
        (None, Some(selector)) => Ok(Mapped::Selected(selector)),
        (problem, _) => Err(invalid(problem.map_or("this is not a selector", |problem| &problem.message))),
    }
}
