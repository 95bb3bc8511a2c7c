//! Reading layered settings by their types. `config` alone would round 80.7, and take 2 for `true`.

use std::collections::BTreeMap;

use config::{Config, ValueKind};
use serde::{
    Deserializer,
    de::{
        DeserializeOwned, Error as _, IntoDeserializer, Visitor,
        value::{Error, MapDeserializer, SeqDeserializer},
    },
};

/// Text may spell a number or a truth value, as a variable or a flag must. Nothing else is converted. An error
/// names the key, and does not quote a value of the wrong type, which may be a credential.
pub(crate) fn read<T: DeserializeOwned>(layers: Config) -> anyhow::Result<T> {
    Ok(serde_path_to_error::deserialize(Typed(layers.cache.kind)).map_err(|error| {
        let place = error.path().iter().next().map(|_| format!("`{}`: ", error.path()));
        Error::custom(format!("{}{}", place.unwrap_or_default(), error.inner()))
    })?)
}

struct Typed(ValueKind);

fn expected(what: &str) -> Error {
    Error::custom(format!("expected {what}"))
}

impl Typed {
    fn text(self) -> Result<String, Error> {
        if let ValueKind::String(text) = self.0 { Ok(text) } else { Err(expected("text in quotes")) }
    }

    fn number<T: std::str::FromStr>(self) -> Option<T> {
        match self.0 {
            ValueKind::String(text) => text.trim().parse().ok(),
            ValueKind::I64(number) => number.to_string().parse().ok(),
            ValueKind::Float(number) => number.to_string().parse().ok(),
            _ => None,
        }
    }
}

macro_rules! whole_numbers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let wrong = || expected(&format!("a whole number from 0 to {}", <$type>::MAX));
            visitor.$visit(self.number().ok_or_else(wrong)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Typed {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            ValueKind::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.into_iter().map(|it| Self(it.kind))))
            }
            ValueKind::Table(_) => self.deserialize_map(visitor),
            _ => config::Value::from(self.0).deserialize_any(visitor).map_err(Error::custom),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let spelt = matches!(self.0, ValueKind::Boolean(_) | ValueKind::String(_));
        let truth = config::Value::from(self.0).into_bool().ok().filter(|_| spelt);
        visitor.visit_bool(truth.ok_or_else(|| expected("`true` or `false`"))?)
    }

    whole_numbers!(deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64);

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_f64(self.number().ok_or_else(|| expected("a number"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(self.text()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_enum(self.text()?.into_deserializer())
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let ValueKind::Table(table) = self.0 else { return Err(expected("a table")) };
        let sorted: BTreeMap<_, _> = table.into_iter().map(|(key, value)| (key, Self(value.kind))).collect();
        visitor.visit_map(MapDeserializer::new(sorted.into_iter()))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 f32 char str bytes byte_buf unit unit_struct newtype_struct seq tuple tuple_struct
        identifier ignored_any
    }
}

impl IntoDeserializer<'_> for Typed {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
