//! Gives each sample its id, keeps the ledger of those that are writes, and reads them back after recovery.

mod book;
mod lister;
mod watch;

use std::sync::Arc;

use futures_util::future::join_all;
use squall_core::Error;
use squall_core::event::EventKind;
use squall_core::fault::Holder;
use squall_core::scenario::{Experiment, ReadBack};
use squall_core::writes::{Findings, Observed, Writer, group};

pub(crate) use self::book::{Book, Ticket};
use self::lister::Lister;
use self::watch::Patience;
use crate::commands::EndCommands;
use crate::context::RunContext;
use crate::log::Log;
use crate::outputs::Outputs;

/// The ledgers of one run, in the order of its outline.
#[derive(Default)]
pub(crate) struct Ledgers(Vec<Ledger>);

struct Ledger {
    plan: ReadBack,
    book: Arc<Book>,
    lister: Lister,
}

impl Ledgers {
    pub(crate) fn new(
        experiment: &Experiment,
        context: &RunContext,
        outputs: &Outputs,
    ) -> Result<Self, Error> {
        let ledgers = experiment.read_backs.iter().map(|plan| {
            let lister = Lister::new(plan, &context.in_folder(&plan.folder), outputs).map_err(|error| {
                error.context(format!("the read-back of {} cannot run", plan.outline.describe()))
            })?;
            Ok(Ledger { plan: plan.clone(), book: Arc::new(Book::kept()?), lister })
        });
        ledgers.collect::<Result<_, _>>().map(Self)
    }

    /// Records the undo that ends whatever the read-backs' commands leave running.
    pub(crate) async fn take_leases(&self, context: &RunContext) -> Result<(), Error> {
        for mark in self.0.iter().filter_map(|ledger| ledger.lister.mark()) {
            let undo = EndCommands::of_marked(mark, "a read-back's command is running");
            context.leases(Holder::Probes).take(undo).await?.finish();
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The book from which a writer's samples get their ids. It keeps them only if they will be read back.
    pub(crate) fn book(&self, writer: Writer) -> Result<Arc<Book>, Error> {
        match self.0.iter().find(|ledger| ledger.plan.outline.writer == writer) {
            Some(ledger) => Ok(Arc::clone(&ledger.book)),
            None => Book::unkept().map(Arc::new),
        }
    }

    /// Reads back all ledgers at the same time, and logs what each showed. No sample may still be under way.
    pub(crate) async fn read_back(&self, is_quick: bool, log: &mut Log<'_>) {
        let is_aborted = log.events().iter().any(|event| matches!(event.kind, EventKind::Aborted { .. }));
        let patience = match (is_quick, is_aborted) {
            (true, _) => Patience::UntilFound,
            (false, true) => Patience::UntilFoundAndQuiet,
            (false, false) => Patience::Full,
        };
        (0..self.0.len()).for_each(|ledger| log.emit(EventKind::ReadBackStarted { ledger }));
        let watches = self.0.iter().map(|Ledger { plan, book, lister }| async move {
            let (writes, is_whole) = book.close();
            let acknowledged: Vec<bool> = writes.iter().map(|write| write.acknowledged).collect();
            let list = || async {
                let listing = plan.select(lister.list().await?)?;
                Ok(book.series().count_in(&listing, acknowledged.len()))
            };
            let copies = match is_whole {
                Ok(()) => watch::until_settled(list, &acknowledged, plan.outline.within, patience).await,
                Err(error) => Err(error),
            };
            (book.series(), writes, copies)
        });
        for (ledger, (series, writes, copies)) in join_all(watches).await.into_iter().enumerate() {
            let observed = writes.iter().enumerate().filter_map(|(number, write)| {
                let copies = copies.as_ref().map_or(0, |watched| watched.copies[number]);
                // A sample that never came to its write counts only if the system took its id all the same.
                let sent = write.sent.or((write.acknowledged || copies > 0).then_some(write.opened))?;
                Some(Observed {
                    id: series.id(number as u64),
                    time: log.offset(sent)..log.offset(write.finished),
                    acknowledged: write.acknowledged,
                    redirected: write.redirected,
                    copies,
                })
            });
            let mut observed: Vec<Observed> = observed.collect();
            observed.sort_by_key(|write| write.time.start);
            let groups = group(observed.into_iter(), log.events());
            let unsettled = copies.as_ref().is_ok_and(|watched| !watched.is_settled);
            let error = copies.err().map(|error| error.to_string());
            log.emit(EventKind::ReadBackEnded(Findings { ledger, error, unsettled, groups }));
        }
    }
}
