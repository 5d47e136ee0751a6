//! Test-only: objects for unit tests, parsed from JSON as the watches parse them.

use serde_json::Value;
pub use testbed::objects::{node, pod, service, slice};

use super::{index::Change, objects::Compact, watch::Event};
use crate::model::{ObjectKey, Target, TargetId, Uid};

pub fn parse<T: Compact>(json: &Value) -> (ObjectKey, T) {
    T::from_json(&json.to_string()).unwrap()
}

pub fn applied<T: Compact>(change: fn(Event<T>) -> Change, json: &Value) -> Change {
    let (key, object) = parse(json);
    change(Event::Applied(key, object))
}

pub fn uid(number: u32) -> Uid {
    Uid::from_u128(number.into())
}

/// The target of the pod with this number.
pub fn target(pod: u32) -> Target {
    Target::new(TargetId::Ip(testbed::objects::address(pod).into()), 8080)
}
