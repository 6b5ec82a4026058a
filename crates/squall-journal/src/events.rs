//! Each run's event log.

use rusqlite::params;
use squall_core::event::Event;
use squall_core::fault::Effect;

use crate::error::Attempt;
use crate::{Journal, Result, RunKey, transact};

impl Journal {
    /// Appends events after the first `stored`, with the latest measured effect if there is one.
    ///
    /// This never uses the reserved disk space, which is kept for leases. Appending the same events again adds nothing.
    pub fn append_events(
        &mut self,
        run: RunKey,
        stored: usize,
        events: &[Event],
        effect: Option<&Effect>,
    ) -> Result<()> {
        self.side_files.check().map_err(|cause| self.explain(cause))?;
        let appended = transact(&mut self.db, |change| {
            let mut insert =
                change.prepare_cached("INSERT OR IGNORE INTO events (run, seq, event) VALUES (?, ?, ?)")?;
            for (event, seq) in events.iter().zip(stored as i64..) {
                insert.execute(params![run.0, seq, serde_json::to_string(event)?])?;
            }
            if let Some(effect) = effect {
                change.execute(
                    "UPDATE runs SET effect = ? WHERE key = ?",
                    params![serde_json::to_string(effect)?, run.0],
                )?;
            }
            Ok(())
        });
        appended.map_err(|cause| self.explain(cause))
    }

    pub fn events(&self, run: RunKey) -> Result<Vec<Event>> {
        self.events_after(run, 0, u32::MAX)
    }

    /// The events that start a run and that start or end its faults, without the samples in between.
    ///
    /// It skips the first `seen` of all the run's events, and also returns the `seen` for the next call.
    pub fn fault_events_after(&self, run: RunKey, seen: u32) -> Result<(Vec<Event>, u32)> {
        let count = "SELECT coalesce(max(seq) + 1, 0) FROM events WHERE run = ?";
        let query = "SELECT event FROM events
            WHERE run = ? AND seq >= ? AND seq < ? AND (seq = 0 OR event ->> '$.type' GLOB 'fault*') ORDER BY seq";
        self.read(|db| {
            let stored: u32 = db.query_row(count, [run.0], |row| row.get(0))?;
            let events: Attempt<Vec<Event>> = db
                .prepare(query)?
                .query_and_then(params![run.0, seen, stored], |row| {
                    Ok(serde_json::from_str(&row.get::<_, String>(0)?)?)
                })?
                .collect();
            Ok((events?, stored))
        })
    }

    /// Reads up to `most` of a run's events, skipping the first `seen`.
    pub fn events_after(&self, run: RunKey, seen: u32, most: u32) -> Result<Vec<Event>> {
        self.read(|db| {
            let mut query =
                db.prepare("SELECT event FROM events WHERE run = ? AND seq >= ? ORDER BY seq LIMIT ?")?;
            query
                .query_and_then(params![run.0, seen, most], |row| {
                    Ok(serde_json::from_str(&row.get::<_, String>(0)?)?)
                })?
                .collect()
        })
    }
}
