//! The captured output of an environment's commands, and the part of each service's output that a report shows.
//!
//! A search keeps its services up across trials, so this is a resource that each trial borrows.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use squall_core::output::{Capture, Excerpt, Position, Source, Tail};
use squall_core::scenario::Environment;
use squall_core::secrets::Redactor;

use crate::context::RunContext;

pub(crate) struct Outputs {
    redactor: Arc<Redactor>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    captures: Vec<Capture>,
    /// By service, from the start of inject until the excerpts are taken.
    watched: BTreeMap<String, Watched>,
}

/// A service's output since inject began. Healthy output that follows would push a traceback out of the last lines, so
/// those are also kept from two earlier moments.
struct Watched {
    since: Position,
    at_first_crash: Option<Tail>,
    at_end_of_inject: Option<Tail>,
}

impl Outputs {
    pub(crate) fn new(environment: &Environment, context: &RunContext) -> Self {
        let mut redactor = context.redactor.clone();
        // Commands inherit Squall's own variables, and may print one that the scenario never mentions.
        let inherited: Vec<(OsString, OsString)> = std::env::vars_os().collect();
        let inherited = inherited.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()));
        let added = context.env.iter().map(|(name, value)| (OsStr::new(name), value.as_os_str()));
        let own = environment.services.iter().flat_map(|service| &service.env);
        let own = own.map(|(name, value)| (OsStr::new(name), OsStr::new(value.expose())));
        for (name, value) in inherited.chain(added).chain(own) {
            redactor.hide_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        Self { redactor: Arc::new(redactor), state: Mutex::default() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The redactor that masks all captured output.
    pub(crate) fn redactor(&self) -> Arc<Redactor> {
        Arc::clone(&self.redactor)
    }

    /// The capture that becomes the whole log of a source. It is the same one each time.
    pub(crate) fn capture(&self, source: Source, name: &str) -> Capture {
        let captures = &mut self.lock().captures;
        let known = captures.iter().find(|known| known.source() == source && known.name() == name).cloned();
        known.unwrap_or_else(|| captures.push_mut(Capture::new(source, name, self.redactor.clone())).clone())
    }

    pub(crate) fn all(&self) -> Vec<Capture> {
        self.lock().captures.clone()
    }

    pub(crate) fn inject_begins(&self) {
        let mut state = self.lock();
        let watched = services(&state.captures).map(|service| {
            let watched = Watched { since: service.position(), at_first_crash: None, at_end_of_inject: None };
            (service.name().to_owned(), watched)
        });
        state.watched = watched.collect();
    }

    /// Notes that the faults are over, and so are the samples that met them. Only the first call counts.
    pub(crate) fn inject_has_drained(&self) {
        let State { captures, watched } = &mut *self.lock();
        for service in services(captures) {
            if let Some(Watched { since, at_end_of_inject, .. }) = watched.get_mut(service.name()) {
                at_end_of_inject.get_or_insert_with(|| service.tail(*since));
            }
        }
    }

    pub(crate) fn has_crashed(&self, service: &Capture) {
        if let Some(Watched { since, at_first_crash, .. }) = self.lock().watched.get_mut(service.name()) {
            at_first_crash.get_or_insert_with(|| service.tail(*since));
        }
    }

    /// What each service wrote since inject began. There is nothing if inject never began.
    pub(crate) fn take_excerpts(&self) -> Vec<Excerpt> {
        let State { captures, watched } = &mut *self.lock();
        let excerpts = services(captures).filter_map(|service| {
            let Watched { since, at_first_crash, at_end_of_inject } = watched.remove(service.name())?;
            let last = (at_first_crash.and_then(|tail| tail.excerpt("before it exited")))
                .or_else(|| at_end_of_inject?.excerpt("under the faults"))
                .or_else(|| service.tail(since).excerpt("since the faults began"))?;
            Some(Excerpt { new_lines: service.new_lines(since), ..last })
        });
        excerpts.collect()
    }
}

fn services(captures: &[Capture]) -> impl Iterator<Item = &Capture> {
    captures.iter().filter(|capture| capture.source() == Source::Service)
}

/// A function for `Running::tap` that feeds one stream to the capture.
pub(crate) fn tap_into(capture: &Capture) -> impl FnMut(&[u8]) + Send + use<> {
    let mut feed = capture.feed();
    move |chunk| feed.write(chunk)
}

/// A capture's last lines after `since`, formatted to follow a message. It is empty if there are none.
pub(crate) fn quote_last(capture: &Capture, since: Position, heading: &str) -> String {
    let excerpt = capture.tail(since).excerpt("");
    excerpt.map(|excerpt| format!("\n{heading}:{}", excerpt.quoted())).unwrap_or_default()
}

/// Excerpts under their titles, formatted to follow a message.
pub(crate) fn quote_all(excerpts: &[Excerpt]) -> String {
    excerpts.iter().map(|excerpt| format!("\n{}:{}", excerpt.title(), excerpt.quoted())).collect()
}
