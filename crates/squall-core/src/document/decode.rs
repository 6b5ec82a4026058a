//! Reads typed values from the tree, and reports every bad value at its place.
//!
//! Serde stops at the first error, so a failed value is left out and the read is tried again.
//! Unknown and missing keys are `check_keys`' to report.
//!
//! `#[serde(flatten)]` loses positions. A group of shared keys is instead a field marked
//! `#[serde(rename = "..name")] #[schemars(flatten)]`, which is read from its parent's map.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::{fmt, ptr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{self, Deserialize, DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, Visitor};

use super::env::is_unresolved;
use super::{Node, Value, typed_scalar};
use crate::diagnostic::{Diagnostics, Origin};
use crate::secrets::Text;
use crate::words::{quote, suggest};

/// The value, or `None` after reporting all that is wrong with it.
pub fn decode<T: DeserializeOwned>(node: &Node, found: &mut Diagnostics) -> Option<T> {
    let (mut failed, mut is_sound): (Vec<*const Node>, _) = (Vec::new(), true);
    loop {
        let reader = Reader { node, failed: &failed };
        let error = match reader.locate(T::deserialize(reader)) {
            Ok(value) => return is_sound.then_some(value),
            Err(error) => error,
        };
        let (culprit, origin) = error.at?;
        is_sound &= error.is_empty_field;
        // Missing keys and a `${env:…}` that could not be replaced have been reported already.
        let is_reported = (error.is_missing_key || error.is_unresolved) && found.has_errors();
        if !is_reported && !error.is_empty_field {
            let (message, help) = error.text.split_once('\n').unwrap_or((&error.text, "see `squall schema`"));
            found.error(&origin, message, help);
        }
        if ptr::eq(culprit, node)
            || failed.contains(&culprit)
            || (found.has_errors() && (failed.len() > 100 || found.is_full()))
        {
            return None;
        }
        failed.push(culprit);
    }
}

/// The name by which a type asks the decoder for a map if there is one, and otherwise for a single value.
pub const TEXT_OR_MAP: &str = "$text-or-map";

/// Has `T`'s schema, but is skipped when decoding, so that its entries can be read one by one.
pub struct Later<T>(PhantomData<T>);

impl<'de, T> Deserialize<'de> for Later<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Vec::<IgnoredAny>::deserialize(from).map(|_| Self(PhantomData))
    }
}

impl<T: JsonSchema> JsonSchema for Later<T> {
    fn schema_name() -> Cow<'static, str> {
        Vec::<T>::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<T>::json_schema(generator)
    }
}

/// A list with at least one item, which may be written without the brackets if it is alone.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(rename = "$one-or-many")]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMany_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [item, { "type": "array", "items": item, "minItems": 1 }] })
    }
}

#[derive(Debug, Default, thiserror::Error)]
#[error("{text}")]
struct Error {
    /// The message, then a line of help.
    text: String,
    at: Option<(*const Node, Origin)>,
    is_missing_key: bool,
    /// Whether the key has no value and its type does not accept null. Such a key is read as absent.
    is_empty_field: bool,
    is_unresolved: bool,
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { text: message.to_string(), ..Self::default() }
    }

    fn missing_field(key: &'static str) -> Self {
        Self { is_missing_key: true, ..Self::custom(format_args!("`{key}` is missing\nadd it")) }
    }

    fn invalid_value(value: de::Unexpected, expected: &dyn de::Expected) -> Self {
        Self::custom(format_args!("{value} is out of range\nexpected {expected}"))
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a Node,
    failed: &'a [*const Node],
}

impl<'a> Reader<'a> {
    /// Sets an error's position to this node, unless a nested node has already set it.
    fn locate<T>(self, result: Result<T, Error>) -> Result<T, Error> {
        result.map_err(|mut error| {
            if error.at.is_none() {
                error.at = Some((self.node, self.node.origin.clone()));
                if let Some(text) = self.node.text() {
                    error.text = error.text.replace(&quote(text.expose()), &quote(text.written()));
                    error.is_unresolved = is_unresolved(text);
                }
            }
            error
        })
    }

    fn child(self, node: &'a Node) -> Option<Self> {
        (!self.failed.contains(&ptr::from_ref(node))).then_some(Self { node, ..self })
    }

    fn expected(self, what: &str, help: &str) -> Error {
        let got = match &self.node.value {
            Value::Null => "nothing".into(),
            Value::Scalar { text, .. } => quote(text.written()),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
        };
        de::Error::custom(format_args!("expected {what}, found {got}\n{help}"))
    }

    fn text(self) -> Result<&'a Text, Error> {
        self.node
            .text()
            .ok_or_else(|| self.expected("a single value", "put it in quotes if it is meant as text"))
    }

    fn number<T: std::str::FromStr>(self, what: &str, help: &str) -> Result<T, Error> {
        let parsed = self.node.text().and_then(|text| text.expose().trim().parse().ok());
        parsed.ok_or_else(|| self.expected(what, help))
    }

    fn items(self, items: &'a [Node]) -> Children<'a> {
        let items = items.iter().filter_map(|item| Some(("", self.child(item)?)));
        Children { rest: items.collect::<Vec<_>>().into_iter(), value: None, is_struct: false }
    }

    /// A struct's fields, or with `None` all of a map's entries.
    fn entries(self, fields: Option<&'static [&'static str]>) -> Result<Children<'a>, Error> {
        if !matches!(self.node.value, Value::Map(_)) {
            // The value is left out of the message: it may be a secret that lost its key.
            return Err(de::Error::custom("expected a map\nwrite `key: value` pairs here"));
        }
        let is_wanted =
            |key: &str| fields.is_none_or(|fields| fields.contains(&key) && !key.starts_with(".."));
        let own = (self.node.entries().iter())
            .filter(|entry| is_wanted(&entry.key))
            .filter_map(|entry| Some((entry.key.as_str(), self.child(&entry.node)?)));
        let groups =
            fields.into_iter().flatten().filter(|field| field.starts_with("..")).map(|field| (*field, self));
        Ok(Children {
            rest: own.chain(groups).collect::<Vec<_>>().into_iter(),
            value: None,
            is_struct: fields.is_some(),
        })
    }
}

macro_rules! whole_numbers {
    ($($method:ident $visit:ident $type:ty;)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let help = format!("write digits only, up to {}", <$type>::MAX);
            visitor.$visit(self.number("a whole number", &help)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.value {
            Value::Null => visitor.visit_unit(),
            Value::Scalar { text, quoted } => match typed_scalar(text.expose()).filter(|_| !quoted) {
                Some(typed) => typed.deserialize_any(visitor).map_err(de::Error::custom),
                None => visitor.visit_str(text.expose()),
            },
            Value::List(items) => visitor.visit_seq(self.items(items)),
            Value::Map(_) => visitor.visit_map(self.entries(None)?),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node.text().map(|text| text.expose().trim().to_ascii_lowercase()).as_deref() {
            Some("true" | "yes" | "on") => visitor.visit_bool(true),
            Some("false" | "no" | "off") => visitor.visit_bool(false),
            _ => Err(self.expected("`true` or `false`", "write one of the two")),
        }
    }

    whole_numbers! {
        deserialize_u16 visit_u16 u16;
        deserialize_u32 visit_u32 u32;
        deserialize_u64 visit_u64 u64;
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text()?.expose())
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Error> {
        match &self.node.value {
            Value::Map(_) if name == TEXT_OR_MAP => visitor.visit_map(self.entries(None)?),
            _ if name != "$one-or-many" => visitor.visit_newtype_struct(self),
            Value::List(items) if items.is_empty() => {
                Err(de::Error::custom("the list is empty\nadd an item"))
            }
            Value::List(_) => visitor.visit_newtype_struct(self),
            _ => {
                let alone = Children { rest: vec![("", self)].into_iter(), value: None, is_struct: false };
                visitor.visit_newtype_struct(de::value::SeqAccessDeserializer::new(alone))
            }
        }
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if name != Text::MARKER {
            return self.deserialize_seq(visitor);
        }
        let text = self.text()?;
        visitor.visit_seq(SeqDeserializer::new([text.expose(), text.written()].into_iter()))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.value {
            Value::List(items) => visitor.visit_seq(self.items(items)),
            _ => Err(self.expected("a list", "begin each entry with `- `")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self.entries(None)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(self.entries(Some(fields))?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let word = self.text()?.expose().trim();
        match variants.iter().find(|variant| variant.eq_ignore_ascii_case(word)) {
            Some(variant) => visitor.visit_enum(StrDeserializer::new(variant)),
            None => {
                let help = suggest(word, variants.iter().copied());
                Err(de::Error::custom(format_args!("{} is not a possible value\n{help}", quote(word))))
            }
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 f32 f64 char bytes byte_buf unit unit_struct tuple identifier
    }
}

/// The keys and values of a map, or the items of a list.
struct Children<'a> {
    rest: std::vec::IntoIter<(&'a str, Reader<'a>)>,
    value: Option<Reader<'a>>,
    is_struct: bool,
}

impl<'de> de::SeqAccess<'de> for Children<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.rest.next().map(|(_, item)| item.locate(seed.deserialize(item))).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Children<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        self.value = Some(value);
        seed.deserialize(StrDeserializer::new(key)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let value = self.value.take().ok_or_else(|| de::Error::custom("a value was read before its key"))?;
        let is_empty_field = self.is_struct && value.node.is_null();
        value
            .locate(seed.deserialize(value))
            .map_err(|error| Error { is_empty_field: error.is_empty_field || is_empty_field, ..error })
    }
}
