//! Translates a toxic into a rule on connections.

use std::time::Duration;

use serde_json::{Map, Value, json};
use squall_proxy::{Action, ConnectionAction, Direction, Rule};

use super::wire::{Error, Fields};

/// A type's attributes, in the order of their names.
type Values = [u64; 3];

struct Type {
    name: &'static str,
    attributes: &'static [&'static str],
    action: fn(Values) -> ConnectionAction,
}

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

static TYPES: [Type; 8] = [
    Type {
        name: "latency",
        attributes: &["latency", "jitter"],
        action: |[latency, jitter, _]| ConnectionAction::Delay {
            delay: ms(latency),
            early: ms(jitter),
            late: ms(jitter),
        },
    },
    Type {
        name: "bandwidth",
        attributes: &["rate"],
        action: |[rate, ..]| match rate {
            0 => ConnectionAction::Stall,
            _ => ConnectionAction::Throttle { rate: rate.saturating_mul(1000) },
        },
    },
    Type {
        name: "slow_close",
        attributes: &["delay"],
        action: |[delay, ..]| ConnectionAction::SlowClose { delay: ms(delay) },
    },
    Type {
        name: "timeout",
        attributes: &["timeout"],
        action: |[timeout, ..]| ConnectionAction::Discard { close_after: (timeout > 0).then(|| ms(timeout)) },
    },
    Type {
        name: "reset_peer",
        attributes: &["timeout"],
        action: |[timeout, ..]| ConnectionAction::Reset { after: ms(timeout) },
    },
    Type {
        name: "slicer",
        attributes: &["average_size", "size_variation", "delay"],
        action: |[size, variation, delay]| ConnectionAction::Slice {
            size,
            variation,
            pause: Duration::from_micros(delay),
        },
    },
    Type {
        name: "limit_data",
        attributes: &["bytes"],
        action: |[bytes, ..]| ConnectionAction::Limit { bytes },
    },
    Type { name: "noop", attributes: &[], action: |_| ConnectionAction::SlowClose { delay: Duration::ZERO } },
];

#[derive(Clone)]
pub(super) struct Toxic {
    pub(super) name: String,
    kind: &'static Type,
    /// The direction as the client spelt it.
    stream: String,
    pub(super) direction: Direction,
    toxicity: f64,
    values: Values,
}

impl Toxic {
    /// Reads what cannot change later. [`Self::merged`] reads the rest.
    pub(super) fn identify(fields: &Fields) -> Result<Self, Error> {
        let name = fields.text("name")?;
        let kind = fields.text("type")?;
        let stream = fields.text("stream")?.unwrap_or("downstream").to_owned();
        let direction = match stream.to_ascii_lowercase().as_str() {
            "downstream" => Direction::Downstream,
            "upstream" => Direction::Upstream,
            _ => return Err(Error::new(400, "stream was invalid, can be either upstream or downstream")),
        };
        let kind = TYPES.iter().find(|known| Some(known.name) == kind);
        let kind = kind.ok_or_else(|| Error::new(400, "invalid toxic type"))?;
        let name = name.filter(|name| !name.is_empty());
        let name = name.map_or_else(|| format!("{}_{stream}", kind.name), str::to_owned);
        Ok(Self { name, kind, stream, direction, toxicity: 1.0, values: Values::default() })
    }

    /// This toxic, with the `toxicity` and the attributes that `fields` gives.
    pub(super) fn merged(mut self, fields: &Fields) -> Result<Self, Error> {
        let share = |value: &Value| value.as_f64().filter(|share| (0.0..=1.0).contains(share));
        self.toxicity = fields.get("toxicity", "a number from 0 to 1", share)?.unwrap_or(self.toxicity);
        let attributes = fields.object("attributes")?;
        for (name, value) in self.kind.attributes.iter().zip(&mut self.values) {
            *value = attributes.get(name, "a whole number, 0 or more", Value::as_u64)?.unwrap_or(*value);
        }
        if let ConnectionAction::Slice { size: 0, .. } = (self.kind.action)(self.values) {
            return Err(Error::bad_body("average_size must be 1 or more"));
        }
        Ok(self)
    }

    pub(super) fn rule(&self, seed: u64) -> Rule {
        let action = (self.kind.action)(self.values);
        Rule { percent: self.toxicity * 100.0, seed, action: Action::Connection(self.direction, action) }
    }

    pub(super) fn to_json(&self) -> Value {
        let values = self.kind.attributes.iter().zip(self.values);
        let attributes: Map<_, _> = values.map(|(name, value)| ((*name).to_owned(), value.into())).collect();
        // Go writes 1, not 1.0.
        let toxicity =
            if self.toxicity.fract() == 0.0 { json!(self.toxicity as u8) } else { json!(self.toxicity) };
        json!({
            "attributes": attributes, "name": self.name, "type": self.kind.name,
            "stream": self.stream, "toxicity": toxicity,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From outside only lower bounds on time can be tested, which a unit that is too large would pass.
    #[test]
    fn attributes_keep_their_units() {
        let attributes =
            json!({"latency": 30, "jitter": 20, "rate": 3, "delay": 7, "average_size": 9, "timeout": 0});
        for (kind, action) in [
            ("latency", ConnectionAction::Delay { delay: ms(30), early: ms(20), late: ms(20) }),
            ("bandwidth", ConnectionAction::Throttle { rate: 3_000 }),
            ("slow_close", ConnectionAction::SlowClose { delay: ms(7) }),
            ("slicer", ConnectionAction::Slice { size: 9, variation: 0, pause: Duration::from_micros(7) }),
            ("timeout", ConnectionAction::Discard { close_after: None }),
        ] {
            let fields =
                Fields::of(json!({"type": kind, "toxicity": 0.25, "attributes": attributes}), "").unwrap();
            let rule = Toxic::identify(&fields).unwrap().merged(&fields).unwrap().rule(0);
            assert!(matches!(rule.action, Action::Connection(_, made) if made == action), "{rule:?}");
            assert_eq!(rule.percent, 25.0);
        }
    }
}
