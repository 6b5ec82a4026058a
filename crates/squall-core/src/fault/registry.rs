//! The kinds that a build knows, each with the schema and the reader made from its parameter type.

use std::pin::Pin;
use std::sync::Arc;

use serde_json::Value;

use super::{
    About, ComposeService, Fault, Injection, Kind, PodAgent, Remote, Requirement, Scope, Surface, Undo,
    UndoAction,
};
use crate::diagnostic::{Diagnostics, Invalid};
use crate::document::{Node, decode, schema_for};
use crate::words::{nearest, quote};
use crate::{Error, failed};

type Reader = Box<dyn Fn(&Node, &mut Diagnostics) -> Option<Arc<dyn Fault>> + Send + Sync>;

type CarryOut = fn(Value, Injection) -> Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>;

/// Wraps a fault so that agents run it. `None` means that its scope does not name the carrier's kind of place.
type Carrier = fn(Carried) -> Option<Arc<dyn Fault>>;

type ComposeCarrier = fn(Arc<dyn Fault>, &ComposeService) -> Arc<dyn Fault>;

type ListCarrier = fn(Arc<dyn Fault>, Vec<String>) -> Arc<dyn Fault>;

/// A fault that has been read, and that agents are to run somewhere else.
pub struct Carried<'a> {
    pub kind: &'a KindEntry,
    pub params: &'a Node,
    /// The parsed fault, as it would run on this machine.
    pub fault: Arc<dyn Fault>,
    pub scope: &'a Scope,
}

/// One fault kind in the registry: its description, its schema and the reader of its parameters.
pub struct KindEntry {
    pub about: About,
    /// The parameters that `ramp` can move: the first that is given, or else the last.
    pub ramps: &'static [&'static str],
    pub requires: &'static [Requirement],
    pub pod_agent: PodAgent,
    /// Whether a plugin added the kind at run time, so that nothing can be inferred from its parameter names.
    pub is_plugin: bool,
    schema: Box<dyn Fn() -> Value + Send + Sync>,
    read: Reader,
}

impl KindEntry {
    /// Creates an entry for a kind that has no Rust parameter type. It starts with no ramps and no requirements.
    pub fn new(
        about: About,
        schema: impl Fn() -> Value + Send + Sync + 'static,
        read: impl Fn(&Node, &mut Diagnostics) -> Option<Arc<dyn Fault>> + Send + Sync + 'static,
    ) -> Self {
        let schema = Box::new(schema);
        let read = Box::new(read);
        let pod_agent = PodAgent::Confined;
        Self { about, ramps: &[], requires: &[], pod_agent, is_plugin: false, schema, read }
    }

    /// Whether it takes `in: {ssh: …}` and `in: {nodes: …}`. A plugin's executor is only on this machine.
    pub fn acts_on_other_machines(&self) -> bool {
        matches!(self.about.acts_on, Surface::Machine | Surface::Resources) && !self.is_plugin
    }

    /// The JSON Schema of its parameters.
    pub fn schema(&self) -> Value {
        (self.schema)()
    }

    pub fn read(&self, params: &Node, found: &mut Diagnostics) -> Option<Arc<dyn Fault>> {
        (self.read)(params, found)
    }
}

#[derive(Default)]
pub struct Registry {
    kinds: Vec<KindEntry>,
    undoers: Vec<(&'static str, CarryOut)>,
    carriers: Vec<(Remote, Carrier)>,
    pub(crate) compose_carrier: Option<ComposeCarrier>,
    pub(crate) list_carrier: Option<ListCarrier>,
}

impl Registry {
    pub fn with<K: Kind>(self) -> Self {
        let entry = KindEntry::new(K::ABOUT, schema_for::<K>, read::<K>);
        self.with_entry(KindEntry {
            ramps: K::RAMPS,
            requires: K::REQUIRES,
            pod_agent: K::POD_AGENT,
            ..entry
        })
        .with_undo::<K::Undo>()
    }

    pub fn with_entry(mut self, entry: KindEntry) -> Self {
        self.kinds.push(entry);
        self
    }

    /// Sets the function that wraps a fault so that it runs in this kind of place.
    pub fn with_carrier(mut self, remote: Remote, carrier: Carrier) -> Self {
        self.carriers.push((remote, carrier));
        self
    }

    pub(crate) fn carrier(&self, scope: &Scope) -> Option<Carrier> {
        self.carriers.iter().find(|(remote, _)| Some(*remote) == scope.remote()).map(|(_, carrier)| *carrier)
    }

    /// Sets the function that wraps a fault so that it runs in each replica of a Compose service.
    pub fn with_compose_carrier(self, carrier: ComposeCarrier) -> Self {
        Self { compose_carrier: Some(carrier), ..self }
    }

    /// Sets the function that wraps a fault so that it runs in each container of a list.
    pub fn with_list_carrier(self, carrier: ListCarrier) -> Self {
        Self { list_carrier: Some(carrier), ..self }
    }

    /// Registers an undo action, which need not belong to any fault kind.
    pub fn with_undo<A: UndoAction>(mut self) -> Self {
        self.undoers.push((A::NAME, |data, injection| {
            Box::pin(async move {
                let action: A =
                    serde_json::from_value(data).map_err(|_| failed!("its undo record cannot be read"))?;
                action.carry_out(injection).await
            })
        }));
        self
    }

    pub async fn carry_out(&self, undo: &Undo, injection: Injection) -> Result<(), Error> {
        let known = self.undoers.iter().find(|(name, _)| *name == undo.action);
        let (_, undoer) = known.ok_or_else(|| {
            failed!("this version cannot carry out {}; use a newer one", quote(&undo.action))
        })?;
        undoer(undo.data.clone(), injection).await
    }

    pub fn kinds(&self) -> &[KindEntry] {
        &self.kinds
    }

    pub fn find(&self, name: &str) -> Result<&KindEntry, Invalid> {
        self.kinds.iter().find(|kind| kind.about.name == name).ok_or_else(|| {
            let help = match nearest(name, self.kinds.iter().map(|kind| kind.about.name)) {
                Some(kind) => format!("did you mean `{kind}`?"),
                None => "`squall faults` lists the kinds".to_owned(),
            };
            Invalid::new(format!("there is no fault kind {}", quote(name)), help)
        })
    }
}

fn read<K: Kind>(params: &Node, found: &mut Diagnostics) -> Option<Arc<dyn Fault>> {
    let kind: K = decode(params, found)?;
    found.accept(params, kind.check()).then(|| Arc::new(kind) as Arc<dyn Fault>)
}
