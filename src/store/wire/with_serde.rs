//! For `#[serde(with = "...")]`: the model's values in the JSON files, and in messages between our processes.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model;

#[derive(Serialize, Deserialize)]
#[serde(remote = "model::Notes")]
pub struct Notes {
    tags: BTreeMap<String, String>,
    comment: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "model::Exit", rename_all = "lowercase")]
enum Exit {
    Code(u8),
    Signal(u8),
}

pub mod optional_exit {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Known(#[serde(with = "Exit")] model::Exit);

    pub fn serialize<S: Serializer>(exit: &Option<model::Exit>, to: S) -> Result<S::Ok, S::Error> {
        exit.map(Known).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<model::Exit>, D::Error> {
        Ok(Option::<Known>::deserialize(from)?.map(|known| known.0))
    }
}

/// Any record, as the bytes of its message.
pub mod encoded {
    use prost::Message;
    use serde::de::Error;

    use super::*;
    use crate::store::wire::convert::Record;

    pub fn serialize<S: Serializer>(value: &impl Record, to: S) -> Result<S::Ok, S::Error> {
        value.store().encode_to_vec().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: Record>(from: D) -> Result<T, D::Error> {
        let message = T::Message::decode(&Vec::<u8>::deserialize(from)?[..]);
        message.ok().and_then(T::load).ok_or_else(|| Error::custom("a record is malformed"))
    }
}
