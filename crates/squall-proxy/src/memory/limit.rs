//! How much memory this process may use.

use std::fs;
use std::path::Path;

/// What is assumed where the system does not say.
const USUAL: u64 = 8 << 30;
const LEAST: u64 = 32 << 20;

/// The lowest of the machine's memory, the limits of this process's cgroups, and its resource limits.
pub(super) fn find() -> usize {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let limits = [
        kibibytes(&read("/proc/meminfo"), "MemTotal:").or(Some(USUAL)),
        of_cgroups(Path::new("/sys/fs/cgroup"), &read("/proc/self/cgroup")),
        of_rlimits(&read("/proc/self/status")),
    ];
    usize::try_from(limits.into_iter().flatten().min().unwrap_or(USUAL).max(LEAST)).unwrap_or(usize::MAX)
}

/// The number of bytes in a line such as `MemTotal: 512 kB`.
fn kibibytes(text: &str, key: &str) -> Option<u64> {
    let number = text.lines().find_map(|line| line.strip_prefix(key)?.trim().strip_suffix(" kB"))?;
    Some(number.parse::<u64>().ok()? << 10)
}

/// Reads each ancestor too. In a container, whose own cgroup is often mounted as the root, that finds its limit.
fn of_cgroups(mount: &Path, memberships: &str) -> Option<u64> {
    let limits = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let files: &[&str] = match controllers {
            "" => &["memory.max", "memory.high"],
            _ if controllers.split(',').any(|name| name == "memory") => &["memory.limit_in_bytes"],
            _ => return None,
        };
        let folders = Path::new(group).ancestors().map(|group| mount.join(controllers).join(group));
        let paths = folders.flat_map(|folder| files.iter().map(move |file| folder.join(file)));
        paths.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
    });
    limits.min()
}

/// What is left of `ulimit -v` and `ulimit -d`. Code and stacks take a large part of those without using memory.
#[cfg(unix)]
fn of_rlimits(status: &str) -> Option<u64> {
    use rustix::process::{Resource, getrlimit};
    let left = |(resource, key)| {
        Some(getrlimit(resource).current?.saturating_sub(kibibytes(status, key).unwrap_or(0)))
    };
    [(Resource::As, "VmSize:"), (Resource::Data, "VmData:")].into_iter().filter_map(left).min()
}

#[cfg(not(unix))]
fn of_rlimits(_status: &str) -> Option<u64> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_counts_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/app/memory.max", "max\n"),
            ("pod/memory.max", "600\n"),
            ("slow/memory.high", "500\n"),
            ("memory/memory.limit_in_bytes", "400\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        let limit = |memberships| of_cgroups(mount.path(), memberships);
        assert_eq!(limit("0::/pod/app\n"), Some(600));
        assert_eq!(limit("0::/slow\n"), Some(500));
        assert_eq!(limit("4:memory:/docker/out-of-sight\n1:cpu:/pod\n0::/\n"), Some(400));
        assert_eq!(limit("0::/\n"), None);
    }
}
