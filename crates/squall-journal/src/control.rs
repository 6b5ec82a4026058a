//! Locks and requests between Squall's processes. They are files without data, so they work on a full disk.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use squall_os::FolderLock;

use crate::{RunKey, private_file};

pub(crate) const FOLDER: &str = "locks";
/// The folder of the sockets. Its name and theirs are short, because macOS allows only 103 bytes for a socket's path.
const SOCKETS: &str = "sock";
const HALTED: &str = "halted";
const MEASURE: &str = "measure";
/// The length that a file is given to mark its lease or its request as closed. Damage is unlikely to produce this number.
const CLOSED_LENGTH: u64 = 21_329;

/// Why another process asks a run to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Destroy,
    Halt,
    /// The runner was frozen past a deadline, and the watchdog has undone its leases.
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

/// A file lock, held until it is dropped or its process dies.
pub struct Lock {
    _file: File,
    /// A run also locks `SQUALL_HOME` itself, which still counts if the file is deleted.
    _folder: Option<FolderLock>,
}

/// The file of a lease or a request, kept open to learn whether another process closes that lease or request.
///
/// The journal cannot tell that of a lease, because a lease that it has lost looks the same as one that was closed.
pub struct Receipt(File);

impl Receipt {
    pub fn is_closed(&self) -> bool {
        self.0.metadata().is_ok_and(|file| file.len() == CLOSED_LENGTH)
    }
}

/// A request for a new measurement that a runner has taken. Everyone who made it holds a [`Receipt`] for it.
pub struct MeasureRequest(File);

impl MeasureRequest {
    /// Says that the journal holds an effect that was measured after the request was taken.
    pub fn close(self) {
        let _ = self.0.set_len(CLOSED_LENGTH);
    }
}

/// The lock files, stop requests and halt marker through which Squall's processes coordinate.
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

    /// Locks a run before its record is committed, so that the record is never seen without its lock.
    pub(crate) fn lock_new_run(&self, run: RunKey) -> io::Result<Lock> {
        self.forget_run(run);
        let lock = lock(&self.run_file(run, "lock"), Duration::from_secs(1))?;
        Ok(Lock { _folder: FolderLock::take(&self.home, run.0), ..lock })
    }

    pub(crate) fn lock_new_lease(&self, lease: i64) -> io::Result<Lock> {
        self.forget_lease(lease);
        lock(&self.lease_file(lease), Duration::from_secs(1))
    }

    /// Locks a lease, or returns `None` while someone else is making or undoing its change.
    pub fn try_lock_lease(&self, lease: i64) -> io::Result<Option<Lock>> {
        try_lock(&self.lease_file(lease))
    }

    /// A handle that shows when the lease is closed, or `None` if the lease has no lock file.
    pub fn receipt(&self, lease: i64) -> Option<Receipt> {
        File::open(self.lease_file(lease)).ok().map(Receipt)
    }

    /// Marks a lease as closed for every process that holds a `Receipt`. If this fails, they merely undo it once more.
    pub fn mark_closed(&self, lease: i64) {
        let _ = private_file().open(self.lease_file(lease)).and_then(|file| file.set_len(CLOSED_LENGTH));
    }

    /// Whether one of the run's locks is held.
    pub fn owner_lives(&self, run: RunKey) -> bool {
        // The lock is shared, so that two processes that check at once do not mistake each other for the owner.
        File::open(self.run_file(run, "lock"))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
            || FolderLock::is_held(&self.home, run.0)
    }

    /// Whether the run has its lock file. A runner that dies leaves the file in place. It goes when the run's end is recorded, or if someone deletes it.
    pub fn has_lock_file(&self, run: RunKey) -> bool {
        self.run_file(run, "lock").exists()
    }

    /// The path of the socket on which a prepared proxy takes rules. It is kept apart from the lock files because,
    /// unlike them, it cannot be recreated.
    pub fn socket(&self, run: RunKey) -> PathBuf {
        self.home.join(SOCKETS).join(run.0.to_string())
    }

    /// Creates the private folder that keeps other users from the sockets, even if `SQUALL_HOME` is open to them.
    pub(crate) fn make_socket_folder(&self) -> io::Result<()> {
        squall_os::private_folder().recursive(true).create(self.home.join(SOCKETS))
    }

    /// Removes the files of a run that has ended.
    pub fn forget_run(&self, run: RunKey) {
        let _ = fs::remove_file(self.socket(run));
        for ending in Stop::ALL.map(Stop::ending).into_iter().chain([MEASURE, "lock"]) {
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

    /// Removes and returns a pending stop request. Removing it is how the runner shows that it is responsive.
    pub fn take_request(&self, run: RunKey) -> Option<Stop> {
        Stop::ALL.into_iter().find(|stop| fs::remove_file(self.run_file(run, stop.ending())).is_ok())
    }

    /// Asks a runner to measure its fault, and to store the effect.
    pub fn request_measurement(&self, run: RunKey) -> io::Result<Receipt> {
        touch(&self.run_file(run, MEASURE)).map(Receipt)
    }

    /// Takes the pending request. Its file is removed first, so that whoever asks later gets a later measurement.
    pub fn take_measure_request(&self, run: RunKey) -> Option<MeasureRequest> {
        let path = self.run_file(run, MEASURE);
        let file = private_file().open(&path).ok()?;
        fs::remove_file(path).ok().map(|()| MeasureRequest(file))
    }

    pub fn is_halted(&self) -> bool {
        self.home.join(HALTED).exists()
    }

    pub fn halt(&self) -> io::Result<()> {
        touch(&self.home.join(HALTED)).map(drop)
    }

    /// Lifts the halt, and returns whether there was one.
    pub fn resume(&self) -> io::Result<bool> {
        match fs::remove_file(self.home.join(HALTED)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true),
        }
    }
}

/// Opens or creates a file, and recreates its parent folder if that has been deleted.
fn touch(path: &Path) -> io::Result<File> {
    let open = || private_file().create(true).open(path);
    match (open(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            let _ = squall_os::private_folder().create(folder);
            open()
        }
        (opened, _) => opened,
    }
}

fn try_lock(path: &Path) -> io::Result<Option<Lock>> {
    let file = touch(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(Lock { _file: file, _folder: None })),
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
