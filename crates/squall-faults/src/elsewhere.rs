//! Linux's kinds as other platforms have them: they can be listed, checked for their keys and carried into pods,
//! but not started. All that is known of them there is in `elsewhere.json`, which a test keeps true.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_core::Error;
use squall_core::diagnostic::Diagnostics;
use squall_core::document::{Node, decode};
use squall_core::fault::{
    About, Active, Context, Declaration, Fault, Impact, KindEntry, MainParameter, Plan, PodAgent, Registry,
    Requirement, Reversal, Site, Surface,
};
use squall_core::policy::Need;
use squall_core::units::{Percent, Size};

const LINUX: Requirement =
    Requirement { name: "Linux", check: || Box::pin(async { Err("needs Linux".to_owned()) }) };
/// What `in: {container: NAME}` takes, whatever the kind.
pub const ENTERING_CONTAINERS: Requirement = LINUX;

static KINDS: LazyLock<Vec<Described>> =
    LazyLock::new(|| serde_json::from_str(include_str!("elsewhere.json")).unwrap_or_default());

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Described {
    name: String,
    summary: String,
    lands_when: String,
    impact: Impact,
    uses_resources: bool,
    only_disrupts: bool,
    reversal: Reversal,
    in_container: bool,
    example: Vec<(String, String)>,
    ramps: Vec<String>,
    is_privileged: bool,
    not_in_pods: Option<String>,
    schema: Value,
}

pub(crate) fn register(registry: Registry) -> Registry {
    KINDS.iter().fold(registry, |registry, kind| registry.with_entry(kind.entry()))
}

/// No hog runs here, so there is no limit to take a share of.
#[cfg(not(target_os = "linux"))]
pub fn memory_limit() -> Option<u64> {
    None
}

/// As `memory_limit`.
#[cfg(not(target_os = "linux"))]
pub fn disk_size(_: &std::path::Path) -> Option<u64> {
    None
}

impl Described {
    fn entry(&'static self) -> KindEntry {
        let example = self.example.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let about = About {
            name: &self.name,
            summary: &self.summary,
            lands_when: &self.lands_when,
            impact: self.impact,
            acts_on: if self.uses_resources { Surface::Resources } else { Surface::Machine },
            only_disrupts: self.only_disrupts,
            reversal: self.reversal,
            in_container: self.in_container,
            example: example.collect::<Vec<_>>().leak(),
        };
        let mut entry =
            KindEntry::new(about, || self.schema.clone(), |params, found| self.read(params, found));
        entry.ramps = self.ramps.iter().map(String::as_str).collect::<Vec<_>>().leak();
        entry.requires = &[LINUX];
        entry.pod_agent = match &self.not_in_pods {
            Some(why) => PodAgent::Impossible(why),
            None if self.is_privileged => PodAgent::Privileged,
            None => PodAgent::Confined,
        };
        entry
    }

    /// Reads only what a ramp would move. The agent in a pod checks the other values.
    fn read(&'static self, params: &Node, found: &mut Diagnostics) -> Option<Arc<dyn Fault>> {
        let main = match self.ramps.iter().find_map(|key| Some((key, params.get(key)?))) {
            Some((key, value)) if self.schema["properties"][key]["x-value"] == "size" => {
                Some(MainParameter::new(key, decode::<Size>(value, found)?))
            }
            Some((key, value)) => Some(MainParameter::new(key, decode::<Percent>(value, found)?)),
            None => None,
        };
        Some(Arc::new(Lacking { kind: self, main }))
    }
}

struct Lacking {
    kind: &'static Described,
    main: Option<MainParameter>,
}

impl Lacking {
    fn error(&self) -> Error {
        let help = match self.kind.in_container && self.kind.not_in_pods.is_none() {
            true => "run Squall on Linux, or act in a cluster with `in: {pods: SELECTOR}`",
            false => "run Squall on Linux",
        };
        Error::failed(format!("`{}` needs Linux\nhelp: {help}", self.kind.name))
    }
}

#[async_trait]
impl Fault for Lacking {
    fn declaration(&self) -> Declaration {
        let summary = format!("inject `{}`", self.kind.name);
        // Whether a hog is drastic cannot be told here, so each counts as one.
        let needs = self.kind.is_privileged.then(|| Need::Consent(summary.clone())).into_iter().collect();
        let intensity = self.main.map_or(100.0, |main| main.value.amount);
        Declaration { summary, intensity, needs, ..Declaration::default() }
    }

    fn ramps(&self) -> Option<MainParameter> {
        self.main
    }

    async fn resolve(&self, _: &Site) -> Result<Plan, Error> {
        Err(self.error())
    }

    async fn inject(&self, _: Box<dyn Any + Send>, _: &Context) -> Result<Box<dyn Active>, Error> {
        Err(self.error())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use squall_core::diagnostic::Origin;
    use squall_core::document::{Entry, Value as Tree};

    use super::*;

    fn describe(kind: &KindEntry) -> Described {
        let about = kind.about;
        Described {
            name: about.name.into(),
            summary: about.summary.into(),
            lands_when: about.lands_when.into(),
            impact: about.impact,
            uses_resources: about.acts_on == Surface::Resources,
            only_disrupts: about.only_disrupts,
            reversal: about.reversal,
            in_container: about.in_container,
            example: about.example.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            ramps: kind.ramps.iter().map(ToString::to_string).collect(),
            is_privileged: kind.pod_agent == PodAgent::Privileged,
            not_in_pods: match kind.pod_agent {
                PodAgent::Impossible(why) => Some(why.into()),
                _ => None,
            },
            schema: kind.schema(),
        }
    }

    fn example(kind: &KindEntry) -> Arc<dyn Fault> {
        let origin = Origin::default();
        let entries = kind.about.example.iter().map(|(key, value)| Entry {
            key: key.to_string(),
            key_origin: origin.clone(),
            node: Node::scalar(value.trim_matches(['"', '[', ']']), &origin),
        });
        let params = Node { origin: origin.clone(), value: Tree::Map(entries.collect()) };
        kind.read(&params, &mut Diagnostics::default()).expect(kind.about.name)
    }

    #[test]
    fn the_file_describes_the_kinds_of_linux() {
        let lines = |registry: Registry| {
            let kinds = registry.kinds().iter().map(|kind| serde_json::to_string(&describe(kind)).unwrap());
            format!("[\n{}\n]\n", kinds.collect::<Vec<_>>().join(",\n"))
        };
        let real = lines(crate::linux::register(Registry::default()));
        if std::env::var_os("UPDATE").is_some() {
            return std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/src/elsewhere.json"), real).unwrap();
        }
        assert!(lines(register(Registry::default())) == real, "run `UPDATE=1 cargo test -p squall-faults`");
    }

    #[tokio::test]
    async fn each_says_that_it_needs_linux_and_asks_for_no_less_in_a_pod() {
        let real = crate::linux::register(Registry::default());
        let lacking = register(Registry::default());
        assert_eq!((ENTERING_CONTAINERS.check)().await, Err("needs Linux".to_owned()));
        for kind in real.kinds() {
            let name = kind.about.name;
            let ours = example(lacking.find(kind.about.name).unwrap());
            let theirs = example(kind);
            let error = ours.resolve(&Site::default()).await.err().unwrap().to_string();
            assert!(error.starts_with(&format!("`{name}` needs Linux\n")), "{error}");
            assert_eq!(ours.ramps().map(|main| main.value), theirs.ramps().map(|main| main.value), "{name}");
            if error.contains("pods") {
                assert!(ours.declaration().needs.len() >= theirs.declaration().needs.len(), "{name}");
            }
        }
    }
}
