//! One rule of the tenancy policy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::values::{Scalar, deserialize_scalar};
use crate::model::{IamRole, Name};

/// In a tag's value, stands for the binding's namespace.
const NAMESPACE: &str = "{namespace}";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rule {
    namespaces: Vec<Namespaces>,
    /// Required, so that allowing every group takes a deliberate `{}`.
    #[serde(deserialize_with = "no_null")]
    group_tags: BTreeMap<String, String>,
    #[serde(default)]
    roles: Vec<RoleArn>,
    /// `spec.networking` may open ports that are not the binding's own.
    #[serde(default)]
    pub any_port: bool,
}

fn no_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    let empty = || serde::de::Error::custom("is empty; list the tags, or write {} to allow every group");
    Option::deserialize(deserializer)?.ok_or_else(empty)
}

impl Rule {
    pub fn covers(&self, namespace: &Name) -> bool {
        self.namespaces.iter().any(|it| it.0.as_str() == "*" || it.0 == *namespace)
    }

    pub fn allows_role(&self, arn: &str) -> bool {
        self.roles.iter().any(|role| *role.0 == *arn)
    }

    pub fn allows_tags(&self, namespace: &Name, tags: &[(Box<str>, Box<str>)]) -> bool {
        self.group_tags.iter().all(|(key, value)| {
            let value = value.replace(NAMESPACE, namespace.as_str());
            tags.iter().any(|tag| *tag.0 == **key && *tag.1 == *value)
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Namespaces(Name);

impl Scalar for Namespaces {
    fn wanted() -> String {
        "the name of a namespace, or \"*\" for all".into()
    }

    fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self(text.into()));
        }
        Name::label(text).map(Self)
    }
}
deserialize_scalar!(Namespaces);

#[derive(Clone, Debug, PartialEq, Serialize)]
struct RoleArn(Box<str>);

impl Scalar for RoleArn {
    fn wanted() -> String {
        "a role's ARN, such as arn:aws:iam::123456789012:role/name".into()
    }

    fn parse(text: &str) -> Option<Self> {
        IamRole::parse(text, None).map(|role| Self(role.arn))
    }
}
deserialize_scalar!(RoleArn);
