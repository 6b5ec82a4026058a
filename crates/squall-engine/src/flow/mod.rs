//! Takes the steps of a flow, for a probe or for the load.
//!
//! All samples share one login. Each begins with its own copy of the login's cookies and values, so samples that overlap
//! do not see each other's. No error quotes a response, a cookie or a captured value.

mod exchange;
mod session;

use std::sync::Arc;

use reqwest::{Client, StatusCode};
use squall_core::Error;
use squall_core::policy::Grants;
use squall_core::scenario::{Flow, Step};
use squall_core::secrets::Redactor;
use tokio::sync::Mutex;

use self::exchange::{Answer, exchange};
use self::session::Session;
use crate::context::RunContext;
use crate::outputs::Outputs;
use crate::probe::{SampleError, sampling_client};
use crate::redirect::RedirectRule;
use crate::writes::Ticket;

pub(crate) struct FlowRunner {
    flow: Flow,
    client: Client,
    grants: Grants,
    /// Learns each cookie and captured value, since a service may print them.
    redactor: Arc<Redactor>,
    /// What the `once` steps left. It is locked while they run, so that other samples wait for the same login.
    login: Mutex<Option<Arc<Session>>>,
}

impl FlowRunner {
    pub(crate) fn new(flow: &Flow, context: &RunContext, outputs: &Outputs) -> Result<Self, Error> {
        let ca_file = flow.all_steps().find_map(|step| step.check.ca_file.as_ref());
        let ca_file = ca_file.map(|file| context.folder.join(file.expose()));
        Ok(Self {
            flow: flow.clone(),
            client: sampling_client(squall_http::client(ca_file.as_deref())?)?,
            grants: context.grants.clone(),
            redactor: outputs.redactor(),
            login: Mutex::default(),
        })
    }

    /// Takes one sample. `status` is set to that of each answer in turn.
    pub(crate) async fn attempt(
        &self,
        ticket: &Ticket<'_>,
        status: &mut Option<u16>,
    ) -> Result<(), SampleError> {
        let login = self.log_in(None, ticket, status).await?;
        let mut session = Session::new(&self.redactor);
        session.adopt(&login);
        let mut may_log_in = !self.flow.login.is_empty();
        for step in &self.flow.steps {
            let mut answer = self.send(step, ticket, &mut session, status).await?;
            let is_turned_away = answer.status == StatusCode::UNAUTHORIZED && !step.check.accepts(401);
            if is_turned_away && std::mem::take(&mut may_log_in) {
                session.adopt(&*self.log_in(Some(&login), ticket, status).await?);
                // A 401 after a redirect may be for the next page only, and a write must not be made twice.
                let is_a_read = step.check.method.0.is_safe() && !step.writes && !step.acknowledges;
                if is_a_read || !answer.may_be_accepted {
                    answer = self.send(step, ticket, &mut session, status).await?;
                } else {
                    *status = Some(answer.status.as_u16());
                }
            }
            check(step, &answer)?;
            if step.acknowledges {
                ticket.note_passed(answer.status.as_u16());
            }
            session.capture(step, &answer).map_err(|error| failure_of(step, error))?;
        }
        Ok(())
    }

    /// The shared login. It is made if there is none yet, or if no other sample has replaced the `stale` one.
    async fn log_in(
        &self,
        stale: Option<&Arc<Session>>,
        ticket: &Ticket<'_>,
        status: &mut Option<u16>,
    ) -> Result<Arc<Session>, SampleError> {
        let mut login = self.login.lock().await;
        login.take_if(|current| stale.is_some_and(|stale| Arc::ptr_eq(current, stale)));
        if let Some(current) = &*login {
            return Ok(Arc::clone(current));
        }
        let mut session = Session::new(&self.redactor);
        for step in &self.flow.login {
            let answer = self.send(step, ticket, &mut session, status).await?;
            check(step, &answer)?;
            session.capture(step, &answer).map_err(|error| failure_of(step, error))?;
        }
        Ok(Arc::clone(login.insert(Arc::new(session))))
    }

    async fn send(
        &self,
        step: &Step,
        ticket: &Ticket<'_>,
        session: &mut Session,
        status: &mut Option<u16>,
    ) -> Result<Answer, SampleError> {
        *status = None;
        let request =
            step.check.fill(ticket.id(), session.variables()).map_err(|error| failure_of(step, error))?;
        let redirects = RedirectRule { redirects: step.check.redirects, grants: self.grants.clone() };
        if step.writes {
            ticket.note_sent();
        }
        let write = (step.writes || step.acknowledges).then_some(ticket);
        let answer = exchange(&self.client, request, &redirects, session, write, status).await;
        answer.map_err(|error| failure_of(step, error))
    }
}

fn check(step: &Step, answer: &Answer) -> Result<(), SampleError> {
    let checked =
        step.check.check_status(answer.status.as_u16()).and_then(|()| step.check.check_body(&answer.body));
    checked.map_err(|error| failure_of(step, error))
}

/// Puts the step's name in front of a failure.
fn failure_of(step: &Step, error: impl Into<SampleError>) -> SampleError {
    match error.into() {
        SampleError::Unhealthy(why) => SampleError::Unhealthy(format!("{}: {why}", step.label)),
        own => own,
    }
}
