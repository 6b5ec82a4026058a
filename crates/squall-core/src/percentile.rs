//! The one definition of a percentile, by nearest rank. It is always one of the values, and never lies between two.

/// The rank of the percentile among `count` values, counting from 1 for the smallest. It is 0 if there are none.
pub fn nearest_rank(count: u64, percent: u64) -> u64 {
    (count * percent).div_ceil(100)
}

/// The value at a rank, counting from 1 for the smallest, or `None` if there is no such rank.
pub fn at_rank(values: impl IntoIterator<Item = f64>, rank: u64) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    let place = (rank as usize).checked_sub(1).filter(|place| *place < values.len())?;
    Some(*values.select_nth_unstable_by(place, f64::total_cmp).1)
}

/// The percentile of the values, or `None` if there are none.
pub fn percentile(values: impl IntoIterator<Item = f64>, percent: u64) -> Option<f64> {
    let values: Vec<f64> = values.into_iter().collect();
    let rank = nearest_rank(values.len() as u64, percent);
    at_rank(values, rank)
}

#[cfg(test)]
mod tests {
    use super::percentile;

    #[test]
    fn a_percentile_is_the_value_at_the_nearest_rank() {
        let values = || (1..=20).rev().map(f64::from);
        assert_eq!([50, 95, 99].map(|percent| percentile(values(), percent)), [10.0, 19.0, 20.0].map(Some));
        assert_eq!(percentile([7.0], 50), Some(7.0));
        assert_eq!(percentile([], 50), None);
    }
}
