//! A line with `@{DATE:+FORMAT}` and `@{RANDOM:A-B}` in it.

use squall_core::Error;
use squall_core::fault::Context;

use super::date::LocalTime;

const LONGEST_DATE: usize = 256;

pub(crate) struct Template(Vec<Part>);

enum Part {
    Text(String),
    Date(String),
    Random { least: u64, choices: u64 },
}

impl Template {
    pub(crate) fn literal(text: &str) -> Self {
        Self(vec![Part::Text(text.to_owned())])
    }

    /// Parses a template. The error does not quote the text, which may hold a secret.
    pub(crate) fn parse(mut rest: &str) -> Result<Self, Error> {
        let mut parts = Vec::new();
        while let Some((before, after)) = rest.split_once('@') {
            let escaped = before.strip_suffix('\\');
            match after.strip_prefix('{').filter(|_| escaped.is_none()) {
                Some(field) => {
                    let (field, after) =
                        field.split_once('}').ok_or_else(|| Error::failed("has a `@{` with no `}`"))?;
                    parts.extend([Part::Text(before.to_owned()), Part::parse(field)?]);
                    rest = after;
                }
                None => {
                    parts.push(Part::Text(format!("{}@", escaped.unwrap_or(before))));
                    rest = after;
                }
            }
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self(parts))
    }

    /// The most bytes that a line can have.
    pub(crate) fn longest(&self) -> usize {
        let length = |part: &Part| match part {
            Part::Text(text) => text.len(),
            Part::Date(_) => LONGEST_DATE,
            Part::Random { least, choices } => (least + choices).to_string().len(),
        };
        self.0.iter().map(length).sum::<usize>() + 1
    }

    pub(crate) fn line(&self, seed: u64) -> String {
        let now = LocalTime::now();
        let fill = |(index, part): (usize, &Part)| match part {
            Part::Text(text) => text.clone(),
            Part::Date(format) => now.format(format),
            Part::Random { least, choices } => {
                (least + Context::derive_seed(seed, index) % choices).to_string()
            }
        };
        self.0.iter().enumerate().map(fill).collect::<String>() + "\n"
    }
}

impl Part {
    fn parse(field: &str) -> Result<Self, Error> {
        if let Some(format) = field.strip_prefix("DATE:+") {
            let length = LocalTime::now().format(format).len();
            return (1..=LONGEST_DATE)
                .contains(&length)
                .then(|| Self::Date(format.to_owned()))
                .ok_or_else(|| Error::failed("has a date format that gives nothing, or too much"));
        }
        let range = field
            .strip_prefix("RANDOM:")
            .ok_or_else(|| Error::failed("has a `@{…}` that is neither a date nor a number"))?;
        let bounds =
            range.split_once('-').and_then(|(least, end)| least.parse().ok().zip(end.parse::<u64>().ok()));
        let (least, end) = bounds
            .filter(|(least, end)| least < end)
            .ok_or_else(|| Error::failed("has a range that is not `A-B` with A below B"))?;
        Ok(Self::Random { least, choices: end - least })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_random_field_stays_below_its_upper_bound_and_an_escaped_one_is_left_alone() {
        let template = Template::parse(r"\@{x} @{RANDOM:8-10}").unwrap();
        let lines: std::collections::BTreeSet<_> = (0..64).map(|seed| template.line(seed)).collect();
        assert_eq!(Vec::from_iter(lines), ["@{x} 8\n", "@{x} 9\n"]);
        for bad in ["@{RANDOM:5-5}", "@{RANDOM:1-2", "@{NOW}", "@{DATE:+}"] {
            assert!(Template::parse(bad).is_err(), "{bad}");
        }
    }
}
