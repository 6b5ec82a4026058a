//! The worker's own side: waits for a job, runs it, and ends when its parent does.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::panic::catch_unwind;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex, PoisonError};
use std::{io, thread};

use serde::Serialize;
use serde_json::Value;
use squall_core::exit::Exit;
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_os::json_lines::{self, ReceiveError};

use super::{Job, JobRequest, LONGEST_LINE, Report, children};
use crate::io_error::cannot;
use crate::linux::cgroup::OomCounter;

/// A job that a worker can do.
pub(crate) struct JobEntry {
    name: &'static str,
    run: fn(Value, RampValue) -> Result<Infallible, Error>,
}

pub(crate) const fn job_entry<J: Job>() -> JobEntry {
    let run = |job, ramp_value| {
        let job: J = serde_json::from_value(job).map_err(unreadable)?;
        job.work(&Reporter { oom_kills: OomCounter::find(None), ramp_value, reading: PhantomData })
    };
    JobEntry { name: J::NAME, run }
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    failed!("the worker cannot read its job: {error}")
}

/// The current value of the job's main parameter, if it has a ramp.
type RampValue = Arc<Mutex<Option<f64>>>;

pub(crate) struct Reporter<R> {
    ramp_value: RampValue,
    oom_kills: OomCounter,
    reading: PhantomData<R>,
}

impl<R: Serialize> Reporter<R> {
    /// What the job's ramp asks for now, in the unit of its main parameter. `None` without a ramp.
    pub(crate) fn ramped(&self) -> Option<f64> {
        *self.ramp_value.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The first reading that is `in_place` confirms the fault. Those before it show progress.
    pub(crate) fn report(&self, reading: &R, in_place: bool) {
        send(&Report::Reading { reading, in_place, oom_kills: self.oom_kills.read() });
    }
}

fn send<R: Serialize>(report: &Report<R>) {
    // If the parent is gone then so is stdin, which ends the process.
    let _ = json_lines::send_blocking(&mut io::stdout(), report);
}

pub(crate) fn serve(jobs: &[JobEntry]) -> Exit {
    let outcome = until_stdin_closes(jobs);
    children::end_own();
    match outcome {
        Ok(()) => Exit::Success,
        Err(error) => {
            let cause = error.cause;
            send(&Report::<()>::Failed(error, cause));
            Exit::Error
        }
    }
}

/// Stores each value of the ramp as it arrives, and returns when stdin closes.
fn follow_ramp(mut input: json_lines::Reader<io::Stdin>, ramp_value: &RampValue) {
    loop {
        match input.receive_blocking() {
            Ok(value) => *ramp_value.lock().unwrap_or_else(PoisonError::into_inner) = Some(value),
            Err(ReceiveError::Closed | ReceiveError::Io(_)) => return,
            Err(ReceiveError::TooLong { .. } | ReceiveError::Malformed(_)) => {}
        }
    }
}

fn until_stdin_closes(jobs: &[JobEntry]) -> Result<(), Error> {
    let mut input = json_lines::Reader::new(io::stdin(), LONGEST_LINE);
    let JobRequest { name, job, entry, ramp_from } = match input.receive_blocking() {
        Err(ReceiveError::Closed) => return Ok(()),
        request => request.map_err(unreadable)?,
    };
    let job_entry = jobs.iter().find(|job_entry| job_entry.name == name);
    let run = job_entry.ok_or_else(|| failed!("the worker knows no job {}", quote(&name)))?.run;
    // When memory runs out, the kernel should pick this process first. A sandbox may forbid asking.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");

    if let Some(entry) = &entry {
        entry.enter()?;
    }

    // The job has its own thread, so that no system call of its can delay the exit.
    let (dismissed, outcome) = sync_channel(3);
    if let Some(entry) = entry {
        let orphaned = dismissed.clone();
        let wait_for_container_exit = move || orphaned.send(Err(entry.wait_for_container_exit()));
        thread::Builder::new().spawn(wait_for_container_exit).map_err(cannot("start a thread"))?;
    }
    let failed = dismissed.clone();
    let ramp_value = Arc::new(Mutex::new(ramp_from));
    let followed = ramp_value.clone();
    let listen = move || {
        follow_ramp(input, &followed);
        dismissed.send(Ok(()))
    };
    let work = move || {
        let Err(error) =
            catch_unwind(|| run(job, ramp_value)).unwrap_or_else(|_| Err(failed!("the worker crashed")));
        failed.send(Err(error))
    };
    thread::Builder::new().spawn(listen).map_err(cannot("start a thread"))?;
    thread::Builder::new().spawn(work).map_err(cannot("start a thread"))?;
    outcome.recv().unwrap_or(Ok(()))
}
