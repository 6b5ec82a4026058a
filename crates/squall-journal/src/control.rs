//! Locks and requests between Squall's processes. They are empty files, so they work on a full disk.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::{RunKey, private_file};

pub(crate) const FOLDER: &str = "locks";
const HALTED: &str = "halted";

/// Why another process asks a run to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Destroy,
    Halt,
    /// Its runner was frozen past a deadline, and the watchdog has undone its leases.
    Expired,
}

impl Stop {
    const ALL: [Self; 3] = [Self::Expired, Self::Halt, Self::Destroy];

    fn ending(self) -> &'static str {
        match self {
            Self::Destroy => "destroy",
            Self::Halt => "halt",
            Self::Expired => "expired",
        }
    }
}

/// Held until it is dropped or its process dies.
pub struct Lock(#[expect(dead_code, reason = "held only to be closed")] File);

#[derive(Clone)]
pub struct Control {
    home: PathBuf,
}

impl Control {
    pub fn new(home: &Path) -> Self {
        Self { home: home.to_owned() }
    }

    fn path(&self, name: String) -> PathBuf {
        self.home.join(FOLDER).join(name)
    }

    fn run_file(&self, run: RunKey, ending: &str) -> PathBuf {
        self.path(format!("run-{}.{ending}", run.0))
    }

    fn lease_file(&self, lease: i64) -> PathBuf {
        self.path(format!("lease-{lease}.lock"))
    }

    pub(crate) fn lock_setup(&self, patience: Duration) -> io::Result<Lock> {
        lock(&self.path("setup.lock".into()), patience)
    }

    /// For a run or lease that is not committed yet, so that it is never seen without its lock.
    pub(crate) fn lock_new_run(&self, run: RunKey) -> io::Result<Lock> {
        self.forget_run(run);
        lock(&self.run_file(run, "lock"), Duration::from_secs(1))
    }

    pub(crate) fn lock_new_lease(&self, lease: i64) -> io::Result<Lock> {
        lock(&self.lease_file(lease), Duration::from_secs(1))
    }

    /// `None` while its change is being made or undone.
    pub fn try_lock_lease(&self, lease: i64) -> io::Result<Option<Lock>> {
        try_lock(&self.lease_file(lease))
    }

    pub fn owner_lives(&self, run: RunKey) -> bool {
        // Shared, so that two who ask at once do not take each other for the owner.
        File::open(self.run_file(run, "lock"))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Where a prepared proxy takes rules.
    pub fn socket(&self, run: RunKey) -> PathBuf {
        self.run_file(run, "sock")
    }

    /// Removes the files of a run that has ended.
    pub fn forget_run(&self, run: RunKey) {
        for ending in Stop::ALL.map(Stop::ending).into_iter().chain(["sock", "lock"]) {
            let _ = fs::remove_file(self.run_file(run, ending));
        }
    }

    /// Removes the lock of a lease that is closed.
    pub fn forget_lease(&self, lease: i64) {
        let _ = fs::remove_file(self.lease_file(lease));
    }

    pub fn request(&self, run: RunKey, stop: Stop) -> io::Result<()> {
        touch(&self.run_file(run, stop.ending())).map(drop)
    }

    /// Whether the request has been made and its runner has not yet taken it.
    pub fn is_pending(&self, run: RunKey, stop: Stop) -> bool {
        self.run_file(run, stop.ending()).exists()
    }

    /// For the runner: removing a request is how it shows that it is responsive.
    pub fn take_request(&self, run: RunKey) -> Option<Stop> {
        Stop::ALL.into_iter().find(|stop| fs::remove_file(self.run_file(run, stop.ending())).is_ok())
    }

    pub fn is_halted(&self) -> bool {
        self.home.join(HALTED).exists()
    }

    pub fn halt(&self) -> io::Result<()> {
        touch(&self.home.join(HALTED)).map(drop)
    }

    /// Says whether it was halted.
    pub fn resume(&self) -> io::Result<bool> {
        match fs::remove_file(self.home.join(HALTED)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true),
        }
    }
}

fn touch(path: &Path) -> io::Result<File> {
    private_file().create(true).open(path)
}

fn try_lock(path: &Path) -> io::Result<Option<Lock>> {
    let file = touch(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(Lock(file))),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn lock(path: &Path, patience: Duration) -> io::Result<Lock> {
    let deadline = Instant::now() + patience;
    loop {
        match try_lock(path)? {
            Some(lock) => return Ok(lock),
            None if Instant::now() >= deadline => {
                return Err(io::Error::other(format!("{} stays locked", path.display())));
            }
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}
