//! The formats of GNU `date`, in the C locale.
//!
//! `strftime` is not enough: it lacks `%N`, `%q` and `%:z`, and each C library reads flags and widths in its own way.

const DAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
/// A larger width is read as this one, so that no format can ask for a huge text.
const WIDEST: usize = 1024;

/// A moment in local time.
#[derive(Default)]
pub(super) struct LocalTime {
    unix_seconds: i64,
    nanoseconds: u32,
    year: i64,
    /// From 0 for January.
    month: i64,
    day: i64,
    hour: i64,
    minute: i64,
    second: i64,
    /// From 0 for Sunday.
    weekday: i64,
    /// From 0 for the first of January.
    day_of_year: i64,
    /// The seconds by which local time is ahead of UTC.
    offset: i64,
    zone: String,
}

/// What stands between a `%` and its letter.
#[derive(Clone, Copy, Default)]
struct Modifiers {
    /// One of `-` for no padding, `_` for spaces, `0` for zeros, and `+` for zeros with a sign on a wide year.
    pad: Option<char>,
    width: Option<usize>,
    is_upper: bool,
    swaps_case: bool,
    colons: usize,
}

impl LocalTime {
    #[cfg(target_os = "linux")]
    pub(super) fn now() -> Self {
        let since = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        // SAFETY: all zeroes is a valid `tm`, both pointers are to live values, and `tm_zone` is null or a C string
        // that the library keeps.
        let (time, zone) = unsafe {
            let mut time: libc::tm = std::mem::zeroed();
            libc::localtime_r(&(since.as_secs() as _), &mut time);
            (time, (!time.tm_zone.is_null()).then(|| std::ffi::CStr::from_ptr(time.tm_zone)))
        };
        Self {
            unix_seconds: since.as_secs() as i64,
            nanoseconds: since.subsec_nanos(),
            year: i64::from(time.tm_year) + 1900,
            month: time.tm_mon.into(),
            day: time.tm_mday.into(),
            hour: time.tm_hour.into(),
            minute: time.tm_min.into(),
            second: time.tm_sec.into(),
            weekday: time.tm_wday.into(),
            day_of_year: time.tm_yday.into(),
            offset: time.tm_gmtoff as _,
            zone: zone.unwrap_or_default().to_string_lossy().into_owned(),
        }
    }

    /// No line is written on other platforms, where any moment will do for checking a format.
    #[cfg(not(target_os = "linux"))]
    pub(super) fn now() -> Self {
        Self { zone: "UTC".to_owned(), ..Self::default() }
    }

    pub(super) fn format(&self, mut rest: &str) -> String {
        let mut text = String::new();
        while let Some(start) = rest.find('%') {
            text += &rest[..start];
            let (modifiers, after) = Modifiers::read(&rest[start + 1..]);
            let letter = after.chars().next();
            let after = &after[letter.map_or(0, char::len_utf8)..];
            let field = letter.and_then(|letter| self.field(letter, modifiers));
            // Like `date`, this writes out what it does not know.
            text += &field.unwrap_or_else(|| modifiers.text(&rest[start..rest.len() - after.len()]));
            rest = after;
        }
        text + rest
    }

    fn field(&self, letter: char, how: Modifiers) -> Option<String> {
        let name = |name: &str| Modifiers { is_upper: how.is_upper || how.swaps_case, ..how }.text(name);
        let capitals =
            |text: &str| if how.swaps_case { how.text(text).to_lowercase() } else { how.text(text) };
        let spaced = Modifiers { pad: how.pad.or(Some('_')), ..how };
        let day = DAYS[self.weekday as usize];
        let month = MONTHS[self.month as usize];
        let half = if self.hour < 12 { "AM" } else { "PM" };
        let hour_of_12 = (self.hour + 11) % 12 + 1;
        let since_monday = (self.weekday + 6) % 7;
        let (iso_year, iso_week) = self.iso_week();
        let pad: String = how.pad.into_iter().collect();
        Some(match letter {
            'z' if how.colons <= 3 => self.offset(how),
            _ if how.colons > 0 => return None,
            '%' => how.text("%"),
            'n' => how.text("\n"),
            't' => how.text("\t"),
            'a' => name(&day[..3]),
            'A' => name(day),
            'b' | 'h' => name(&month[..3]),
            'B' => name(month),
            'p' => capitals(half),
            'P' => how.text(half).to_lowercase(),
            'Z' => capitals(&self.zone),
            'c' => how.text(&self.format("%a %b %e %T %Y")),
            'D' => how.text(&self.format(&format!("%m/%d/%{pad}y"))),
            'x' => how.text(&self.format("%D")),
            'r' => how.text(&self.format("%I:%M:%S %p")),
            'R' => how.text(&self.format("%H:%M")),
            'T' | 'X' => how.text(&self.format("%H:%M:%S")),
            'F' => {
                let width = Some(how.width.unwrap_or(0).saturating_sub("-MM-DD".len()));
                Modifiers { width, ..how }.year(self.year, 4) + &self.format("-%m-%d")
            }
            'Y' => how.year(self.year, 4),
            'y' => how.year(self.year % 100, 2),
            'C' => how.year(self.year / 100, 2),
            'G' => how.year(iso_year, 4),
            'g' => how.year(iso_year % 100, 2),
            'q' => how.number(self.month / 3 + 1, 1),
            'm' => how.number(self.month + 1, 2),
            'U' => how.number((self.day_of_year + 7 - self.weekday) / 7, 2),
            'W' => how.number((self.day_of_year + 7 - since_monday) / 7, 2),
            'V' => how.number(iso_week, 2),
            'j' => how.number(self.day_of_year + 1, 3),
            'd' => how.number(self.day, 2),
            'e' => spaced.number(self.day, 2),
            'u' => how.number(since_monday + 1, 1),
            'w' => how.number(self.weekday, 1),
            'H' => how.number(self.hour, 2),
            'k' => spaced.number(self.hour, 2),
            'I' => how.number(hour_of_12, 2),
            'l' => spaced.number(hour_of_12, 2),
            'M' => how.number(self.minute, 2),
            'S' => how.number(self.second, 2),
            's' => how.number(self.unix_seconds, 1),
            'N' => self.fraction(how),
            _ => return None,
        })
    }

    /// The year and the week of ISO 8601, in which a week belongs to the year of its Thursday.
    fn iso_week(&self) -> (i64, i64) {
        let days_in = |year: i64| 365 + i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
        let (year, thursday) = match self.day_of_year - (self.weekday + 6) % 7 + 3 {
            day if day < 0 => (self.year - 1, day + days_in(self.year - 1)),
            day if day >= days_in(self.year) => (self.year + 1, day - days_in(self.year)),
            day => (self.year, day),
        };
        (year, thursday / 7 + 1)
    }

    /// The part of the second. Its width is its number of digits, and it is padded on the right.
    fn fraction(&self, how: Modifiers) -> String {
        let all = format!("{:09}", self.nanoseconds);
        let width = how.width.unwrap_or(all.len());
        let digits = &all[..all[..width.min(all.len())].trim_end_matches('0').len().max(1)];
        match how.pad {
            Some('-') if how.width.is_some() => digits.to_owned(),
            Some('_') => format!("{digits:<width$}"),
            _ => format!("{digits:0<width$}"),
        }
    }

    fn offset(&self, how: Modifiers) -> String {
        let sign = if self.offset < 0 { "-" } else { "+" };
        let all = self.offset.abs();
        let (hours, minutes, seconds) = (all / 3600, all / 60 % 60, all % 60);
        let (digits, width) = match how.colons {
            0 => ((hours * 100 + minutes).to_string(), "+HHMM".len()),
            3 if minutes == 0 && seconds == 0 => (hours.to_string(), "+HH".len()),
            colons if colons == 1 || (colons == 3 && seconds == 0) => {
                (format!("{hours}:{minutes:02}"), "+HH:MM".len())
            }
            _ => (format!("{hours}:{minutes:02}:{seconds:02}"), "+HH:MM:SS".len()),
        };
        how.signed(sign, &digits, width)
    }
}

impl Modifiers {
    /// Reads what follows a `%`, and returns the rest from the letter on.
    fn read(text: &str) -> (Self, &str) {
        let (flags, rest) = split_while(text, |c| "-_0+^#".contains(c));
        let (width, rest) = split_while(rest, |c| c.is_ascii_digit());
        // These ask for a locale's other calendar or digits, and the C locale has none.
        let rest = rest.strip_prefix(['E', 'O']).unwrap_or(rest);
        let (colons, rest) = split_while(rest, |c| c == ':');
        let modifiers = Self {
            pad: flags.chars().rfind(|c| "-_0+".contains(*c)),
            width: (!width.is_empty()).then(|| width.parse().unwrap_or(WIDEST).min(WIDEST)),
            is_upper: flags.contains('^'),
            swaps_case: flags.contains('#'),
            colons: colons.len(),
        };
        (modifiers, rest)
    }

    fn text(self, text: &str) -> String {
        let text = if self.is_upper { text.to_uppercase() } else { text.to_owned() };
        let width = self.width.unwrap_or(0);
        match self.pad {
            Some('-') => text,
            Some('0' | '+') => format!("{text:0>width$}"),
            _ => format!("{text:>width$}"),
        }
    }

    fn number(self, value: i64, usual_width: usize) -> String {
        self.signed("", &value.to_string(), usual_width)
    }

    fn year(self, value: i64, usual_width: usize) -> String {
        let has_sign = self.pad == Some('+') && self.width.is_some_and(|width| width > usual_width);
        self.signed(if has_sign { "+" } else { "" }, &value.to_string(), usual_width)
    }

    fn signed(self, sign: &str, digits: &str, usual_width: usize) -> String {
        let missing = self.width.unwrap_or(usual_width).saturating_sub(sign.len() + digits.len());
        match self.pad {
            Some('-') => format!("{sign}{digits}"),
            Some('_') => format!("{}{sign}{digits}", " ".repeat(missing)),
            _ => format!("{sign}{}{digits}", "0".repeat(missing)),
        }
    }
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.len() - text.trim_start_matches(belongs).len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_at_the_turn_of_a_year_belongs_to_the_year_of_its_thursday() {
        for (year, day_of_year, weekday, week) in [
            (2021, 0, 5, "2020-53"),
            (2024, 364, 1, "2025-01"),
            (2020, 365, 4, "2020-53"),
            (2023, 1, 1, "2023-01"),
        ] {
            assert_eq!(
                LocalTime { year, day_of_year, weekday, ..LocalTime::default() }.format("%G-%V"),
                week
            );
        }
    }
}
