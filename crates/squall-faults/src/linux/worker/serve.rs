//! The worker's own side: waits for a job, runs it, and ends when its parent does.

use std::convert::Infallible;
use std::io::{self, BufRead, Read, Write};
use std::marker::PhantomData;
use std::panic::catch_unwind;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use serde::Serialize;
use serde_json::Value;
use squall_core::exit::Exit;
use squall_core::words::quote;

use super::{Job, LONGEST_LINE, Order, Report, cannot};
use crate::linux::cgroup::OomCounter;

/// A job that a worker can do.
pub(crate) struct Offer {
    name: &'static str,
    run: fn(Value, Dial) -> Result<Infallible, String>,
}

pub(crate) fn offer<J: Job>() -> Offer {
    let run = |job, dial| {
        let job: J = serde_json::from_value(job).map_err(unreadable)?;
        job.work(&Reporter { oom_kills: OomCounter::find(None), dial, reading: PhantomData })
    };
    Offer { name: J::NAME, run }
}

fn unreadable(error: serde_json::Error) -> String {
    format!("the worker cannot read its job: {error}")
}

/// Where the engine has put the job's main parameter, if it has a ramp.
type Dial = Arc<Mutex<Option<f64>>>;

pub(crate) struct Reporter<R> {
    dial: Dial,
    oom_kills: OomCounter,
    reading: PhantomData<R>,
}

impl<R: Serialize> Reporter<R> {
    /// What the job's ramp asks for now, in the unit of its main parameter. `None` without a ramp.
    pub(crate) fn ramped(&self) -> Option<f64> {
        *self.dial.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The first reading that is `in_place` confirms the fault. Those before it show progress.
    pub(crate) fn report(&self, reading: &R, in_place: bool) {
        send(&Report::Reading { reading, in_place, oom_kills: self.oom_kills.read() });
    }
}

fn send<R: Serialize>(report: &Report<R>) {
    if let Ok(line) = serde_json::to_string(report) {
        // If the parent is gone then so is stdin, which ends the process.
        let _ = writeln!(io::stdout(), "{line}");
    }
}

pub(crate) fn serve(offers: &[Offer]) -> Exit {
    match until_dismissed(offers) {
        Ok(()) => Exit::Success,
        Err(error) => {
            send(&Report::<()>::Failed(error));
            Exit::Error
        }
    }
}

/// Returns when stdin closes.
fn follow_ramp(dial: &Dial) {
    let mut line = String::new();
    while let Ok(1..) = io::stdin().lock().take(LONGEST_LINE).read_line(&mut line) {
        if let Ok(value) = line.trim().parse() {
            *dial.lock().unwrap_or_else(PoisonError::into_inner) = Some(value);
        }
        line.clear();
    }
}

fn until_dismissed(offers: &[Offer]) -> Result<(), String> {
    let mut line = Vec::new();
    io::stdin().lock().take(LONGEST_LINE).read_until(b'\n', &mut line).map_err(cannot("read the job"))?;
    if line.is_empty() {
        return Ok(());
    }
    let Order { name, job, entry, ramp_from } = serde_json::from_slice(&line).map_err(unreadable)?;
    let offer = offers.iter().find(|offer| offer.name == name);
    let run = offer.ok_or_else(|| format!("the worker knows no job {}", quote(&name)))?.run;
    // When memory runs out, the kernel should pick this process first. A sandbox may forbid asking.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");

    if let Some(entry) = &entry {
        entry.enter()?;
    }

    // The job has its own thread, so that no system call of its can delay the exit.
    let (dismissed, outcome) = sync_channel(3);
    if let Some(entry) = entry {
        let orphaned = dismissed.clone();
        let outlive = move || orphaned.send(Err(entry.outlive()));
        thread::Builder::new().spawn(outlive).map_err(cannot("start a thread"))?;
    }
    let failed = dismissed.clone();
    let dial = Arc::new(Mutex::new(ramp_from));
    let turned = dial.clone();
    let listen = move || {
        follow_ramp(&turned);
        dismissed.send(Ok(()))
    };
    let work = move || {
        let Err(error) =
            catch_unwind(|| run(job, dial)).unwrap_or_else(|_| Err("the worker crashed".to_owned()));
        failed.send(Err(error))
    };
    thread::Builder::new().spawn(listen).map_err(cannot("start a thread"))?;
    thread::Builder::new().spawn(work).map_err(cannot("start a thread"))?;
    outcome.recv().unwrap_or(Ok(()))
}
