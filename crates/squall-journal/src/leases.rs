//! The open leases. A lease whose undo has been carried out is deleted, and its secrets with it.

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params};
use squall_core::fault::{Holder, Injection, Leftover, Undo};

use crate::error::{Attempt, Cause};
use crate::{Journal, Lock, Result, RunKey, next_key, timestamp};

/// The stored undo record of a change that may still be in place.
#[derive(Clone)]
pub struct Lease {
    pub key: i64,
    pub holder: Holder,
    pub undo: Undo,
    pub deadline: Option<Timestamp>,
    pub injection: Injection,
    /// Why the last attempt to undo the lease failed.
    pub error: Option<String>,
}

impl Lease {
    /// Describes the change that remains while the lease is open. `untried` is the error if no undo has failed yet.
    pub fn leftover(&self, untried: &str) -> Leftover {
        let error = self.error.clone().unwrap_or_else(|| untried.to_owned());
        Leftover { change: self.undo.change.clone(), error, by_hand: self.undo.by_hand.clone() }
    }
}

impl Journal {
    /// Commits a new lease to disk, and returns it with its lock. No undo begins while the lock is held.
    ///
    /// The error is `Taken` if another lease has one of its claims.
    pub fn record_lease(
        &mut self,
        run: RunKey,
        holder: Holder,
        undo: Undo,
        deadline: Option<Timestamp>,
    ) -> Result<(Lease, Lock)> {
        let control = self.control.clone();
        let (key, lock) = self.write(|change| {
            if let Some(id) = claimant(change, &undo.claims, Some((run, &undo.action)))? {
                return Err(Cause::Taken(id));
            }
            let key = next_key(change, "leases")?;
            change.execute(
                "INSERT INTO leases (key, run, holder, undo, deadline) VALUES (?, ?, ?, ?, ?)",
                params![
                    key,
                    run.0,
                    serde_json::to_string(&holder)?,
                    serde_json::to_string(&undo)?,
                    deadline.map(Timestamp::as_millisecond)
                ],
            )?;
            Ok((key, control.lock_new_lease(key)?))
        })?;
        Ok((Lease { key, holder, undo, deadline, injection: Injection::BrokenOff, error: None }, lock))
    }

    /// The id of a run that holds one of the claims.
    pub fn claimant(&self, claims: &[String]) -> Result<Option<String>> {
        self.read(|db| claimant(db, claims, None))
    }

    /// A run's open leases, the newest first.
    pub fn leases(&self, run: RunKey) -> Result<Vec<Lease>> {
        self.read(|db| {
            db.prepare("SELECT * FROM leases WHERE run = ? ORDER BY key DESC")?
                .query_and_then([run.0], from_row)?
                .collect()
        })
    }

    /// The lease with this key, or `None` once it is closed.
    pub fn lease(&self, key: i64) -> Result<Option<Lease>> {
        self.read(|db| {
            db.prepare("SELECT * FROM leases WHERE key = ?")?
                .query_and_then([key], from_row)?
                .next()
                .transpose()
        })
    }

    pub fn finish_injection(&mut self, lease: i64) -> Result<()> {
        self.write(|change| {
            Ok(change.execute("UPDATE leases SET injected = 1 WHERE key = ?", [lease]).map(drop)?)
        })
    }

    pub fn fail_lease(&mut self, lease: i64, error: &str) -> Result<()> {
        self.write(|change| {
            Ok(change
                .execute("UPDATE leases SET error = ? WHERE key = ?", params![error, lease])
                .map(drop)?)
        })
    }

    /// Closes a lease whose undo has been carried out.
    pub fn close_lease(&mut self, lease: i64) -> Result<()> {
        let overdue = "SELECT run, undo ->> '$.change' FROM leases JOIN runs ON runs.key = leases.run
            WHERE leases.key = ? AND (leases.error IS NOT NULL OR runs.ended_at IS NOT NULL)";
        let overdue: Result<(i64, String)> =
            self.read(|db| Ok(db.query_row(overdue, [lease], |row| Ok((row.get(0)?, row.get(1)?)))?));
        self.drop_lease(lease)?;
        if let Ok((run, change)) = overdue {
            // If this fails, the run's page merely goes on saying that the change was left behind.
            let _ = self.record_late_undo(RunKey(run), &change);
        }
        Ok(())
    }

    /// Closes a lease, whether or not its change is still in place.
    pub fn drop_lease(&mut self, lease: i64) -> Result<()> {
        self.control.mark_closed(lease);
        self.write(|change| Ok(change.execute("DELETE FROM leases WHERE key = ?", [lease]).map(drop)?))?;
        self.control.forget_lease(lease);
        Ok(())
    }
}

/// The id of a run whose lease conflicts with `claims`. A claim covers the claims below it, as a folder does its files.
///
/// One run may do different things to a target, such as pause and then kill it, but not the same thing twice.
fn claimant(db: &Connection, claims: &[String], asker: Option<(RunKey, &str)>) -> Attempt<Option<String>> {
    let query = "SELECT runs.id FROM leases JOIN runs ON runs.key = leases.run, json_each(leases.undo, '$.claims') AS claim
        WHERE EXISTS (SELECT 1 FROM json_each(?1) AS asked
            WHERE instr(asked.value || '/', claim.value || '/') = 1 OR instr(claim.value || '/', asked.value || '/') = 1)
        AND (leases.run IS NOT ?2 OR leases.undo ->> '$.action' = ?3)";
    let values =
        params![serde_json::to_string(claims)?, asker.map(|(run, _)| run.0), asker.map(|(_, action)| action)];
    Ok(db.query_row(query, values, |row| row.get(0)).optional()?)
}

fn from_row(row: &Row) -> Attempt<Lease> {
    Ok(Lease {
        key: row.get("key")?,
        holder: serde_json::from_str(&row.get::<_, String>("holder")?)?,
        undo: serde_json::from_str(&row.get::<_, String>("undo")?)?,
        deadline: row.get::<_, Option<i64>>("deadline")?.map(timestamp),
        injection: if row.get("injected")? { Injection::Finished } else { Injection::BrokenOff },
        error: row.get("error")?,
    })
}
