//! The context of one invocation of Squall: the fault kinds it knows, how far it trusts its caller, and where its
//! notices go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use squall_core::fault::Registry;
use squall_core::scenario::{Override, Reader, Typed};
use squall_engine::Echo;

use crate::notice::Notice;

/// How far the caller is trusted. Only the command line sets it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trust {
    #[default]
    Person,
    /// The caller passed `--untrusted`.
    Untrusted,
    /// The caller passed `--untrusted` and `--allow-commands`.
    UntrustedWithCommands,
}

impl Trust {
    pub fn is_untrusted(self) -> bool {
        self != Self::Person
    }

    /// Whether the caller may read secrets. An untrusted caller may not, unless it can run commands that could read
    /// them anyway.
    pub fn may_read_secrets(self) -> bool {
        self != Self::Untrusted
    }
}

type Listener = Arc<dyn Fn(&Notice<'_>) + Send + Sync>;
type Variables = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

#[derive(Clone)]
pub struct Invocation {
    pub registry: Arc<Registry>,
    pub trust: Trust,
    /// What the command line adds to each scenario.
    pub typed: Typed,
    pub echo: Echo,
    listener: Listener,
    /// Looks up `${env:NAME}` for a scenario, as far as `trust` allows.
    pub(crate) variables: Variables,
    /// The namespaces already reported as having a halt state that this process may not read.
    hidden_halts: Arc<Mutex<BTreeSet<String>>>,
}

impl Invocation {
    /// Creates an invocation whose notices go to `listener`, which may be called from any thread and must not block for
    /// long.
    pub fn new(
        kinds: Registry,
        trust: Trust,
        listener: impl Fn(&Notice<'_>) + Send + Sync + 'static,
    ) -> Self {
        let listener: Listener = Arc::new(listener);
        Self {
            registry: Arc::new(squall_engine::EndCommands::register(kinds)),
            trust,
            typed: Typed::default(),
            echo: Echo::default(),
            variables: variables(trust, listener.clone()),
            listener,
            hidden_halts: Arc::default(),
        }
    }

    /// The same invocation, with its notices going to another listener.
    pub fn with_listener(&self, listener: impl Fn(&Notice<'_>) + Send + Sync + 'static) -> Self {
        let listener: Listener = Arc::new(listener);
        Self { variables: variables(self.trust, listener.clone()), listener, ..self.clone() }
    }

    /// The invocation of a background process, which takes on the trust of the command that started it.
    pub fn trusting(&self, trust: Trust) -> Self {
        Self { trust, variables: variables(trust, self.listener.clone()), ..self.clone() }
    }

    /// The same invocation, with what was typed for the scenario's command and with a place for its output.
    pub fn with_command(&self, typed: Typed, echo: Echo) -> Self {
        Self { typed, echo, ..self.clone() }
    }

    /// The same invocation, in which scenarios can also use these variables.
    pub(crate) fn with_variables(&self, added: BTreeMap<String, String>) -> Self {
        let others = self.variables.clone();
        Self {
            variables: Arc::new(move |name| added.get(name).cloned().or_else(|| others(name))),
            ..self.clone()
        }
    }

    pub fn notify(&self, notice: Notice<'_>) {
        self.pass_on(&notice);
    }

    /// Like `notify`, for forwarding a notice that another listener has received.
    pub fn pass_on(&self, notice: &Notice<'_>) {
        (self.listener)(notice);
    }

    /// Warns that the namespace's halt state cannot be read. It warns only once, however many runs this invocation
    /// makes.
    pub fn notify_of_hidden_halt(&self, namespace: &str) {
        if self.hidden_halts.lock().unwrap_or_else(PoisonError::into_inner).insert(namespace.to_owned()) {
            self.notify(Notice::HaltHidden { namespace });
        }
    }

    /// A reader of scenarios in every format that Squall takes.
    pub fn reader<'a>(&'a self, overrides: &'a [Override]) -> Reader<'a> {
        Reader {
            registry: &self.registry,
            env: &*self.variables,
            overrides,
            typed: &self.typed,
            dialect: squall_compat::dialect,
        }
    }
}

fn variables(trust: Trust, listener: Listener) -> Variables {
    Arc::new(move |name| {
        if !trust.may_read_secrets() {
            listener(&Notice::VariableHidden { name });
            return None;
        }
        std::env::var(name).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listening(trust: Trust) -> (Invocation, Arc<Mutex<Vec<String>>>) {
        let heard = Arc::<Mutex<Vec<String>>>::default();
        let log = heard.clone();
        let listener = move |notice: &Notice<'_>| log.lock().unwrap().push(notice.to_string());
        (Invocation::new(Registry::default(), trust, listener), heard)
    }

    #[test]
    fn only_an_untrusted_caller_without_commands_is_kept_from_the_environment() {
        let (person, heard) = listening(Trust::Person);
        assert!((person.variables)("PATH").is_some());
        assert!((person.trusting(Trust::UntrustedWithCommands).variables)("PATH").is_some());
        assert!(heard.lock().unwrap().is_empty());

        assert_eq!((person.trusting(Trust::Untrusted).variables)("PATH"), None);
        let warning = "`PATH` counts as unset: --untrusted hides it without --allow-commands";
        assert_eq!(*heard.lock().unwrap(), [warning]);
    }

    #[test]
    fn a_hidden_halt_is_reported_once_for_each_namespace() {
        let (invocation, heard) = listening(Trust::Person);
        ["shop", "shop", "pay"]
            .into_iter()
            .for_each(|namespace| invocation.clone().notify_of_hidden_halt(namespace));
        assert_eq!(heard.lock().unwrap().len(), 2);
    }
}
