//! Durations, sizes and percentages as people write them.

mod duration;
mod percent;
mod quantity;
mod size;

pub use duration::{Dur, format_duration, nanos};
pub use percent::Percent;
pub use quantity::{Quantity, Unit};
pub use size::{ByteRate, Size};

/// Parses digits with an optional fraction. Rust's own parser would also accept `inf`, `NaN` and `1e9`.
pub(crate) fn plain_number(text: &str) -> Option<f64> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.parse().ok().filter(|number: &f64| is_plain && number.is_finite())
}

/// Splits `1.5GiB` or `5 s` after the number.
fn split_number(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    (&text[..end], text[end..].trim_start())
}

/// Gives a type with `FromStr<Err = Invalid>` its `Deserialize` and a schema of the given shape.
#[macro_export]
macro_rules! parsed_from_text {
    ($type:ty, $schema:tt) => {
        impl<'de> ::serde::Deserialize<'de> for $type {
            fn deserialize<D: ::serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                <String as ::serde::Deserialize>::deserialize(from)?
                    .parse()
                    .map_err(::serde::de::Error::custom)
            }
        }
        $crate::schema_of!($type, $schema);
    };
}

/// Gives a type a hand-written JSON Schema.
#[macro_export]
macro_rules! schema_of {
    ($type:ty, $schema:tt) => {
        impl ::schemars::JsonSchema for $type {
            fn schema_name() -> ::std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }
            fn inline_schema() -> bool {
                true
            }
            fn json_schema(_: &mut ::schemars::SchemaGenerator) -> ::schemars::Schema {
                ::schemars::json_schema!($schema)
            }
        }
    };
}

/// Stores an optional duration as whole nanoseconds.
pub(crate) mod optional_nanos {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        match time {
            Some(time) => super::nanos::serialize(time, to),
            None => to.serialize_none(),
        }
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        Ok(Option::deserialize(from)?.map(Duration::from_nanos))
    }
}
