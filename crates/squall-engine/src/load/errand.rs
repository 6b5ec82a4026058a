//! One entry of the load, ready to be sent: a single request on a pooled connection or through the API server, or a
//! flow.

use std::sync::Arc;

use squall_core::Error;
use squall_core::scenario::{Action, Traffic};
use squall_core::writes::Writer;
use squall_proxy::HttpOrigin;

use super::call::{Call, Made, Origins};
use super::lines::Lines;
use super::relay::RelayedCall;
use crate::context::RunContext;
use crate::flow::FlowRunner;
use crate::outputs::Outputs;
use crate::writes::{Book, Ledgers};

pub(super) enum Errand {
    Single(Box<Call>),
    Relayed(Box<RelayedCall>),
    Flow(Box<FlowRunner>, Arc<Book>),
}

/// Prepares the load's entries, and one `HttpOrigin` for each distinct origin of its single requests.
pub(super) fn prepare(
    traffic: &Traffic,
    context: &RunContext,
    outputs: &Outputs,
    ledgers: &Ledgers,
) -> Result<(Vec<Errand>, Vec<HttpOrigin>), Error> {
    let mut origins = Origins::default();
    let mut errands = Vec::new();
    for (index, request) in traffic.requests.iter().enumerate() {
        let book = ledgers.book(Writer::Load { index, entries: traffic.requests.len() })?;
        errands.push(match &request.action {
            Action::Single(check) => Errand::Single(Box::new(Call::new(
                check,
                book,
                &mut origins,
                &context.folder,
                &context.grants,
            )?)),
            Action::Flow(flow) => Errand::Flow(Box::new(FlowRunner::new(flow, context, outputs)?), book),
        });
    }
    Ok((errands, origins.into_callees()))
}

impl Errand {
    /// `lines` holds the connection pool of each origin.
    pub(super) async fn make(&self, lines: &[Lines]) -> Made {
        match self {
            Self::Single(call) => call.make(lines).await,
            // These futures are boxed so that their size costs a single request nothing.
            Self::Relayed(call) => Box::pin(call.make()).await,
            Self::Flow(flow, book) => Box::pin(take_steps(flow, book)).await,
        }
    }
}

async fn take_steps(flow: &FlowRunner, book: &Book) -> Made {
    let mut status = None;
    match flow.attempt(&book.open(), &mut status).await {
        Ok(()) => Made::Ended { status, failure: None },
        Err(error) => Made::of_error(status, error),
    }
}
