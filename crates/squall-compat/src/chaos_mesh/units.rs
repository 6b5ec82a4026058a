//! Sizes and rates. Chaos Mesh's `MB` and `mbps` are powers of 1000, where Squall's units are powers of 1024.

use std::time::Duration;

use squall_core::diagnostic::{Invalid, Origin};
use squall_core::document::Node;
use squall_core::words::quote;

/// A duration with no loss of precision, in the largest unit that holds it whole.
pub(super) fn duration(duration: Duration, origin: &Origin) -> Node {
    let nanoseconds = duration.as_nanos();
    let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1_000, "us")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| nanoseconds.is_multiple_of(*size)).unwrap_or((1, "ns"));
    Node::scalar(&format!("{}{unit}", nanoseconds / size), origin)
}

/// The bytes in a size such as `256MB`, `256Mi` or `1024`.
pub(super) fn bytes(text: &str) -> Result<u64, Invalid> {
    let read = || {
        let (amount, unit) = split(text)?;
        Some((amount * multiplier(unit.strip_suffix('b').unwrap_or(&unit))?) as u64)
    };
    read().ok_or_else(|| Invalid::new(format!("{} is not a size", quote(text)), "write one such as `256MB`"))
}

/// The bytes per second of a rate in the units of `tc`, where `mbps` is megabytes and `mbit` is megabits.
pub(super) fn bytes_per_second(text: &str) -> Result<u64, Invalid> {
    let read = || {
        let (amount, unit) = split(text)?;
        let in_bits = unit.strip_suffix("bit").map(|prefix| (prefix, 8.0));
        let (prefix, divisor) = in_bits.or(unit.strip_suffix("bps").map(|prefix| (prefix, 1.0)))?;
        Some((amount * multiplier(prefix)? / divisor) as u64).filter(|rate| *rate > 0)
    };
    let help = "write one of at least a byte a second, such as `8mbit` or `1mbps`";
    read().ok_or_else(|| Invalid::new(format!("{} is not a rate", quote(text)), help))
}

/// The number, and the unit in lower case.
fn split(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((digits.parse().ok()?, unit.trim().to_lowercase()))
}

fn multiplier(prefix: &str) -> Option<f64> {
    let (letter, base) = match prefix.strip_suffix('i') {
        Some("") => return None,
        Some(letter) => (letter, 1024f64),
        None => (prefix, 1000f64),
    };
    let power = ["", "k", "m", "g", "t"].iter().position(|each| *each == letter)?;
    Some(base.powi(power as i32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_rates_are_decimal_unless_they_say_otherwise() {
        let sizes = ["1024", "2KB", "1.5 MB", "2M", "2Mi", "1GiB"].map(|text| bytes(text).ok());
        assert_eq!(sizes, [1024, 2000, 1_500_000, 2_000_000, 2 << 20, 1 << 30].map(Some));
        let rates = ["100kbps", "8Mbit", "16bit"].map(|text| bytes_per_second(text).ok());
        assert_eq!(rates, [100_000, 1_000_000, 2].map(Some));
        assert!(["", "MB", "-1MB", "1iB", "1XB", "1é"].iter().all(|text| bytes(text).is_err()));
        assert!(["1", "1MB", "1bit", "0bps"].iter().all(|text| bytes_per_second(text).is_err()));
    }
}
