//! A ramp as a shape in its fault's lane: as high as the parameter was at each moment.

use std::time::Duration;

use squall_core::fault::Ramp;

/// The corners of a polygon in a box of 100 by 100, for a fault that was in place for `seconds`.
pub(super) fn corners(ramp: &Ramp, seconds: f64) -> Option<String> {
    let length = Duration::try_from_secs_f64(seconds).ok().filter(|length| !length.is_zero())?;
    let peak = Some(ramp.peak().amount).filter(|peak| *peak > 0.0)?;
    let corner = |moment: Duration| {
        let height = (ramp.at(moment).amount / peak).clamp(0.0, 1.0);
        format!("{:.1},{:.1}", 100.0 * moment.div_duration_f64(length), 100.0 * (1.0 - height))
    };
    let top = [Duration::ZERO, ramp.arrival().min(length), length].map(corner);
    Some(format!("0,100 {} 100,100", top.join(" ")))
}
