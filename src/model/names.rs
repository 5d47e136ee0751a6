//! Identities of Kubernetes objects and of leaders.

use std::{borrow::Borrow, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// A Kubernetes name or namespace. Clones share the text.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name(Arc<str>);

impl Name {
    /// Accepts a DNS subdomain. Names that users type into references pass through here,
    /// because they end up in request paths and selectors.
    pub fn subdomain(text: &str) -> Option<Self> {
        (text.len() <= 253 && text.split('.').all(is_label_shaped)).then(|| text.into())
    }

    /// Accepts a DNS label, the form of namespaces and Service names.
    pub fn label(text: &str) -> Option<Self> {
        (text.len() <= 63 && is_label_shaped(text)).then(|| text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_label_shaped(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.chars().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Where an object lives. Cluster-scoped objects have an empty namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    pub namespace: Name,
    pub name: Name,
}

impl ObjectKey {
    #[cfg(test)]
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Another object of the same namespace.
    pub fn sibling(&self, name: &Name) -> Self {
        Self { namespace: self.namespace.clone(), name: name.clone() }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Tells apart objects that had the same name at different times.
pub type Uid = uuid::Uuid;

/// A resourceVersion. It orders the states of objects of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version(pub u64);

impl TryFrom<String> for Version {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.0.to_string()
    }
}

/// How often an install has seen etcd restored from a snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RewindCount(pub u32);

impl RewindCount {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub fn is_zero(&self) -> bool {
        self.0 == 0
    }
}

/// One unbroken stretch of leadership. Unlike `leaseTransitions`, it never repeats.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Term(Arc<str>);

impl Term {
    pub fn new(identity: &str, count: u64) -> Self {
        Self(format!("{identity}/{count}").into())
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_cannot_carry_path_or_selector_syntax() {
        for text in ["", "..", "a/b", "a,b=c", "a?watch=1", "-a", "a-", "A", "a\n", "a..b"] {
            assert_eq!(Name::subdomain(text), None, "{text:?}");
        }
        assert_eq!(Name::subdomain("web-0.a"), Some("web-0.a".into()));
        assert_eq!(Name::label("web-0.a"), None);
        assert_eq!(Name::label(&"a".repeat(64)), None);
    }
}
