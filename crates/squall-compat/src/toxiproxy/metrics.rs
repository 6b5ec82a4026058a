//! The `/metrics` page, in Prometheus's text format.

use std::fs;

use super::entry::Entry;

pub(super) fn of_proxies<'a>(entries: impl Iterator<Item = &'a Entry> + Clone) -> String {
    let mut page = String::new();
    for what in ["received", "sent"] {
        let name = format!("toxiproxy_proxy_{what}_bytes_total");
        page += &format!("# TYPE {name} counter\n");
        for entry in entries.clone() {
            let [listener, proxy, upstream] = [&entry.settings.listen, &entry.name, &entry.settings.upstream]
                .map(|label| label.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
            for (direction, traffic) in ["upstream", "downstream"].into_iter().zip(entry.control.traffic()) {
                let labels = format!(
                    r#"direction="{direction}",listener="{listener}",proxy="{proxy}",upstream="{upstream}""#
                );
                let bytes = if what == "sent" { traffic.sent } else { traffic.received };
                page += &format!("{name}{{{labels}}} {bytes}\n");
            }
        }
    }
    page
}

/// The process's memory and descriptors, without the gauges that the system does not report.
pub(super) fn of_process() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let bytes = |key: &str| {
        let kibibytes = status.lines().find_map(|line| line.strip_prefix(key)?.trim().strip_suffix(" kB"))?;
        Some(kibibytes.parse::<u64>().ok()? * 1024)
    };
    let gauges = [
        ("process_open_fds", fs::read_dir("/proc/self/fd").ok().map(|open| open.count() as u64)),
        ("process_resident_memory_bytes", bytes("VmRSS:")),
        ("process_virtual_memory_bytes", bytes("VmSize:")),
    ];
    gauges
        .iter()
        .filter_map(|(name, value)| Some(format!("# TYPE {name} gauge\n{name} {}\n", (*value)?)))
        .collect()
}
