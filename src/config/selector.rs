//! A label selector in Kubernetes' usual shape, checked here so that a typo fails at start.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::values::{Scalar, deserialize_scalar};
use crate::model::Name;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Selector {
    #[serde(deserialize_with = "super::or_default")]
    match_labels: BTreeMap<Key, Value>,
    #[serde(deserialize_with = "super::or_default")]
    match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Requirement")]
struct Expression(Requirement);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Requirement {
    key: Key,
    operator: Operator,
    #[serde(default)]
    values: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl TryFrom<Requirement> for Expression {
    type Error = &'static str;

    fn try_from(requirement: Requirement) -> Result<Self, Self::Error> {
        match (requirement.operator, requirement.values.is_empty()) {
            (Operator::In | Operator::NotIn, true) => Err("In and NotIn need values; add at least one"),
            (Operator::Exists | Operator::DoesNotExist, false) => {
                Err("Exists and DoesNotExist take no values; remove them")
            }
            _ => Ok(Self(requirement)),
        }
    }
}

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let has = |key: &Key, value: &Value| labels.get(&key.0) == Some(&value.0);
        let holds = |Expression(Requirement { key, operator, values }): &Expression| match operator {
            Operator::In => values.iter().any(|value| has(key, value)),
            Operator::NotIn => !values.iter().any(|value| has(key, value)),
            Operator::Exists => labels.contains_key(&key.0),
            Operator::DoesNotExist => !labels.contains_key(&key.0),
        };
        self.match_labels.iter().all(|(key, value)| has(key, value)) && self.match_expressions.iter().all(holds)
    }

    /// The form that the API server takes, or `None` if everything matches.
    pub fn query(&self) -> Option<String> {
        let labels = self.match_labels.iter().map(|(key, value)| format!("{}={}", key.0, value.0));
        let expressions = self.match_expressions.iter().map(|Expression(Requirement { key, operator, values })| {
            let values = values.iter().map(|value| value.0.as_str()).collect::<Vec<_>>().join(",");
            match operator {
                Operator::In => format!("{} in ({values})", key.0),
                Operator::NotIn => format!("{} notin ({values})", key.0),
                Operator::Exists => key.0.clone(),
                Operator::DoesNotExist => format!("!{}", key.0),
            }
        });
        let terms: Vec<String> = labels.chain(expressions).collect();
        if terms.is_empty() { None } else { Some(terms.join(",")) }
    }
}

fn is_label_text(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "._-".contains(c))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Key(String);

impl Scalar for Key {
    fn wanted() -> String {
        "a label key such as shard or example.com/shard".into()
    }

    fn parse(text: &str) -> Option<Self> {
        let is_valid = match text.split_once('/') {
            Some((prefix, name)) => Name::subdomain(prefix).is_some() && is_label_text(name),
            None => is_label_text(text),
        };
        is_valid.then(|| Self(text.into()))
    }
}
deserialize_scalar!(Key);

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Value(String);

impl Scalar for Value {
    fn wanted() -> String {
        "a label value: up to 63 letters, digits and inner dots, hyphens and underscores".into()
    }

    fn parse(text: &str) -> Option<Self> {
        (text.is_empty() || is_label_text(text)).then(|| Self(text.into()))
    }
}
deserialize_scalar!(Value);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_matches_as_the_api_server_would() {
        let cases = [
            (json!({}), [true, true, true]),
            (json!({"matchLabels": {"shard": "a"}}), [true, false, false]),
            (json!({"matchExpressions": [{"key": "shard", "operator": "In", "values": ["b"]}]}), [false, true, false]),
            (
                json!({"matchExpressions": [{"key": "shard", "operator": "NotIn", "values": ["b"]}]}),
                [true, false, true],
            ),
            (json!({"matchExpressions": [{"key": "shard", "operator": "Exists"}]}), [true, true, false]),
            (json!({"matchExpressions": [{"key": "shard", "operator": "DoesNotExist"}]}), [false, false, true]),
        ];
        for (given, expected) in cases {
            let selector: Selector = serde_json::from_str(&given.to_string()).unwrap();
            let labels = [("shard", "a"), ("shard", "b"), ("team", "a")];
            assert_eq!(labels.map(|(key, value)| selector.matches(&[(key.into(), value.into())].into())), expected);
            // Installs publish their selectors in this form.
            assert_eq!(serde_json::from_str::<Selector>(&json!(selector).to_string()).unwrap(), selector);
        }
    }
}
