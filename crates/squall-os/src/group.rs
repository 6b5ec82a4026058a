//! A command's processes: its process group, and those that left it but still carry its mark.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::error::ProcessError;
use crate::platform::{ProcessTree, Signal, is_command, kill_command};
use crate::process::ProcessId;
use crate::table::{self, Environment};
use crate::wait_until;

/// The variable that holds a command's [`Mark`]. Descendants inherit it, so one that calls `setsid` is still found.
pub const MARK_VARIABLE: &str = "SQUALL_MARK";
const KILL_WAIT: Duration = Duration::from_secs(5);

/// A value for `MARK_VARIABLE` that no other command on this machine has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    maker: ProcessId,
    serial: u64,
}

impl Mark {
    pub fn new() -> io::Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Ok(Self { maker: ProcessId::own()?, serial: NEXT.fetch_add(1, Ordering::Relaxed) })
    }

    pub fn value(&self) -> String {
        format!("{}-{}-{}", self.maker.pid, self.maker.start_time, self.serial)
    }

    /// Waits for the commands with this mark that have not exited, and kills those that outlast `limit`.
    ///
    /// What a command that has exited left running is spared.
    pub async fn await_commands(&self, limit: Duration) -> io::Result<()> {
        let leaders = || {
            let commands = table::all()?
                .filter(|(row, environment)| is_command(row, environment) && self.is_in(environment));
            Ok::<Vec<i32>, io::Error>(commands.map(|(row, _)| row.pid).collect())
        };
        if !wait_until(limit, || leaders().map(|left| left.is_empty())).await? {
            leaders()?.into_iter().for_each(kill_command);
        }
        Ok(())
    }

    fn is_in(&self, environment: &Environment) -> bool {
        #[cfg(target_os = "linux")]
        if environment.has_label(&self.assignment()) {
            return true;
        }
        environment.has(&self.assignment())
    }

    pub(crate) fn assignment(&self) -> String {
        format!("{MARK_VARIABLE}={}", self.value())
    }
}

/// The processes of a command, in a form that can be stored so that another process can end them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// The group's leader and its session id, or `None` for commands that are known by their mark alone.
    leader: Option<(ProcessId, i32)>,
    mark: Mark,
}

impl Group {
    pub(crate) fn led_by(pid: i32, mark: Mark) -> io::Result<Self> {
        let row = table::row_of(pid)?.ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { leader: Some((ProcessId::from_row(&row)?, row.session)), mark })
    }

    /// The group of every command that is started with this mark.
    pub fn marked(mark: Mark) -> Self {
        Self { leader: None, mark }
    }

    pub fn leader(&self) -> Option<&ProcessId> {
        self.leader.as_ref().map(|(leader, _)| leader)
    }

    /// Lists the processes that are running now.
    pub fn members(&self) -> io::Result<Vec<ProcessId>> {
        if !self.mark.maker.is_of_this_boot()? {
            return Ok(Vec::new());
        }
        // A group's number is free for reuse only once the group is empty.
        let leader = match &self.leader {
            Some((leader, _))
                if table::row_of(leader.pid)?.is_some_and(|now| now.start_time != leader.start_time) =>
            {
                None
            }
            leader => leader.as_ref(),
        };
        let tree =
            leader.map(|(leader, session)| ProcessTree::find(leader.pid, *session, &self.mark.value()));
        table::all()?
            .filter(|(row, environment)| {
                let in_group = tree.as_ref().is_some_and(|has| has(row));
                row.start_time >= self.mark.maker.start_time && (in_group || self.mark.is_in(environment))
            })
            .map(|(row, _)| ProcessId::from_row(&row))
            .collect()
    }

    /// The CPU time that the processes which are running now have used.
    pub fn cpu_time(&self) -> io::Result<Duration> {
        let rows = self.members()?.into_iter().filter_map(|member| table::row_of(member.pid).ok()?);
        Ok(rows.map(|row| row.cpu).sum())
    }

    /// Signals every member, and says whether there was one.
    fn signal(&self, signal: Signal) -> io::Result<bool> {
        let members = self.members()?;
        // One member that may not be signalled must not spare the others.
        let sent: Vec<_> = members.iter().map(|member| member.signal(signal)).collect();
        sent.into_iter().try_fold(false, |any, sent| Ok(any | sent?))
    }

    /// Asks the members to end, kills those that are left after `grace`, and waits until none is.
    pub async fn end(&self, grace: Duration) -> io::Result<()> {
        if !grace.is_zero() && self.signal(Signal::TERM).unwrap_or(true) {
            // A stopped process would not see the request.
            let _ = self.signal(Signal::CONT);
            wait_until(grace, || self.members().map(|members| members.is_empty())).await?;
        }
        if wait_until(KILL_WAIT, || self.signal(Signal::KILL).map(|any| !any)).await? {
            return Ok(());
        }
        Err(ProcessError::SurvivedKill.into())
    }
}

/// The present group of each of a run's services, by name.
#[derive(Default)]
pub struct ServiceGroups(Mutex<HashMap<String, ServiceGroup>>);

struct ServiceGroup {
    group: Group,
    /// The moment until which an exit of the service is put down to a fault.
    exit_expected_until: Option<Instant>,
}

impl ServiceGroups {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, ServiceGroup>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set(&self, name: &str, group: Group) {
        self.lock().insert(name.to_owned(), ServiceGroup { group, exit_expected_until: None });
    }

    pub fn get(&self, name: &str) -> Option<Group> {
        self.lock().get(name).map(|service| service.group.clone())
    }

    /// Notes that a fault is killing these processes, so a service that has one of them may end within `time`.
    ///
    /// Returns the names of those services.
    pub fn expect_exit(&self, processes: &[ProcessId], time: Duration) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for (name, service) in self.lock().iter_mut() {
            if service.group.members()?.iter().any(|member| processes.contains(member)) {
                service.exit_expected_until = Some(Instant::now() + time);
                names.push(name.clone());
            }
        }
        Ok(names)
    }

    /// Notes that the processes are gone. One of these services that outlives them by `time` has survived the fault.
    pub fn confirm_killed(&self, names: &[String], time: Duration) {
        for (_, service) in self.lock().iter_mut().filter(|(name, _)| names.contains(name)) {
            service.exit_expected_until =
                service.exit_expected_until.map(|until| until.min(Instant::now() + time));
        }
    }

    /// Whether a fault has killed any process of the service since it was last started.
    pub fn was_struck(&self, name: &str) -> bool {
        self.lock().get(name).is_some_and(|service| service.exit_expected_until.is_some())
    }

    /// Whether a service that ends now was killed by a fault.
    pub fn is_doomed(&self, name: &str) -> bool {
        self.lock()
            .get(name)
            .and_then(|service| service.exit_expected_until)
            .is_some_and(|until| Instant::now() < until)
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;
    use crate::{Keep, Shell};

    #[tokio::test]
    async fn a_group_is_ended_with_the_processes_that_left_it() {
        let command = "setsid sleep 60 & exec sleep 60".to_owned();
        let held = Shell { command, folder: None, env: Vec::new(), inherits_env: true, keep: Keep::Nothing }
            .hold()
            .unwrap();
        let group = held.group.clone();
        let _running = held.release().await.unwrap();
        let has_left = |member: &ProcessId| {
            table::row_of(member.pid).unwrap().is_some_and(|row| row.session == member.pid)
        };
        let one_has_left =
            || group.members().map(|members| members.len() == 2 && members.iter().any(has_left));
        assert!(wait_until(Duration::from_secs(30), one_has_left).await.unwrap());

        let members = group.members().unwrap();
        group.end(Duration::ZERO).await.unwrap();
        assert!(members.iter().all(|member| !member.is_alive().unwrap()));
    }
}
