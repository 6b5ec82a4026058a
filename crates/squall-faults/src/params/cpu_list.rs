//! A set of CPUs, written as the kernel writes it: `0,2-3`.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};
use squall_core::diagnostic::Invalid;
use squall_core::words::quote;

/// The size of Linux's CPU sets.
const MOST_CPUS: usize = 1024;

/// A list of CPU numbers, which is sorted, has no repeats and is never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CpuList(pub(crate) Vec<usize>);

impl CpuList {
    pub(crate) fn numbers(&self) -> &[usize] {
        &self.0
    }
}

squall_core::parsed_from_text!(CpuList, { "type": ["string", "integer"], "x-value": "list of CPUs" });

impl FromStr for CpuList {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = |text: &str| text.trim().parse().ok().filter(|cpu: &usize| *cpu < MOST_CPUS);
        let mut cpus = BTreeSet::new();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = number(first).zip(number(last)).filter(|(first, last)| first <= last);
            let (first, last) = range.ok_or_else(|| {
                let help = format!("write numbers from 0 to {} and ranges, as in `0,2-3`", MOST_CPUS - 1);
                Invalid::new(format!("{} is not a list of CPUs", quote(text)), help)
            })?;
            cpus.extend(first..=last);
        }
        Ok(Self(cpus.into_iter().collect()))
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run.iter().map(usize::to_string).collect(),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

impl Serialize for CpuList {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_sorted_merged_and_bounded() {
        assert_eq!("5, 2-3,0,3,4".parse::<CpuList>().unwrap().to_string(), "0,2-5");
        for bad in ["", "1,", "3-1", "-1", "a", "1-2-3", "0-99999999999"] {
            assert!(bad.parse::<CpuList>().is_err(), "{bad}");
        }
    }
}
