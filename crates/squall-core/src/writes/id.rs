//! The values of `${sample:id}`.
//!
//! An id is `sq`, 12 hexadecimal digits that are drawn at random for its series, and 10 that number it. So all ids have
//! one length, none is the beginning of another, and none needs escaping anywhere.

use std::fmt;

const STEM: usize = 14;
const DIGITS: usize = 10;

/// The ids of one probe or one entry of the load, in one run.
#[derive(Clone, Copy, Debug)]
pub struct IdSeries([u8; STEM]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleId([u8; STEM + DIGITS]);

fn write_hex(digits: &mut [u8], number: u64) {
    for (place, digit) in digits.iter_mut().rev().enumerate() {
        *digit = b"0123456789abcdef"[(number >> (4 * place)) as usize & 0xf];
    }
}

impl IdSeries {
    /// `random` must not come from the run's seed, because a run that is repeated needs new ids.
    pub fn new(random: u64) -> Self {
        let mut stem = *b"sq000000000000";
        write_hex(&mut stem[2..], random);
        Self(stem)
    }

    pub fn id(&self, number: u64) -> SampleId {
        let mut id = [0; STEM + DIGITS];
        id[..STEM].copy_from_slice(&self.0);
        write_hex(&mut id[STEM..], number);
        SampleId(id)
    }

    /// How often each of the series' first `ids` ids occurs in some text, in either letter case.
    pub fn count_in(&self, text: &[u8], ids: usize) -> Vec<u32> {
        let mut copies = vec![0_u32; ids];
        let candidates = text.windows(STEM + DIGITS).filter(|word| word[0] | 0x20 == b's');
        for word in candidates.filter(|word| word[..STEM].eq_ignore_ascii_case(&self.0)) {
            let digits = std::str::from_utf8(&word[STEM..]).unwrap_or_default();
            if let Some(count) = usize::from_str_radix(digits, 16).ok().and_then(|at| copies.get_mut(at)) {
                *count = count.saturating_add(1);
            }
        }
        copies
    }
}

impl SampleId {
    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl fmt::Display for SampleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_found_in_any_text_and_those_of_another_series_are_not() {
        let (ours, theirs) = (IdSeries::new(0xabc), IdSeries::new(0xabd));
        assert_eq!(ours.id(0x1f).as_str(), "sq000000000abc000000001f");
        let text = format!(
            r#"{}{}9 | {{"ref":"order-{}"}} {} {} {}"#,
            ours.id(1),
            ours.id(1),
            ours.id(16).as_str().to_uppercase(),
            theirs.id(0),
            ours.id(17),
            &ours.id(0).as_str()[..23],
        );
        let mut expected = vec![0; 17];
        (expected[1], expected[16]) = (2, 1);
        assert_eq!(ours.count_in(text.as_bytes(), 17), expected);
    }
}
