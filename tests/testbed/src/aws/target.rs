//! Target groups and targets, as tests describe them.

use std::collections::BTreeMap;
use std::fmt;

/// The port of every group, which a target takes when it names none.
pub(super) const GROUP_PORT: u16 = 80;

pub type Tags = BTreeMap<String, String>;

/// A target's identity. The zone is no part of it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub id: String,
    pub port: u16,
}

impl Target {
    pub fn new(id: impl ToString, port: u16) -> Self {
        Self { id: id.to_string(), port }
    }
}

/// Compact, because failed assertions print whole sets of targets.
impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.id, self.port)
    }
}

/// The states that a registered target can report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Initial,
    Healthy,
    Unhealthy,
    /// Failing its checks, and despite the name still registered.
    UnhealthyDraining,
    Unused,
    Unavailable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetType {
    Ip,
    Instance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Ipv4,
    Ipv6,
}

/// A target group to create.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSpec {
    pub name: String,
    pub target_type: TargetType,
    pub family: Family,
    /// `None` if never tagged, which hides the group from the tagging API.
    pub tags: Option<Tags>,
}

impl GroupSpec {
    /// An IPv4 group of addresses, with a `Name` tag.
    pub fn ip(name: impl ToString) -> Self {
        let name = name.to_string();
        Self {
            tags: Some(Tags::from([("Name".to_owned(), name.clone())])),
            name,
            target_type: TargetType::Ip,
            family: Family::Ipv4,
        }
    }

    /// An IPv4 group of instances, with a `Name` tag.
    pub fn instance(name: impl ToString) -> Self {
        Self { target_type: TargetType::Instance, ..Self::ip(name) }
    }

    pub fn ipv6(self) -> Self {
        Self { family: Family::Ipv6, ..self }
    }

    /// Never tagged: the tagging API omits the group.
    pub fn untagged(self) -> Self {
        Self { tags: None, ..self }
    }

    /// Tagged once but no longer: the tagging API lists the group with no tags.
    pub fn formerly_tagged(self) -> Self {
        Self { tags: Some(Tags::new()), ..self }
    }

    pub fn tag(mut self, key: impl ToString, value: impl ToString) -> Self {
        self.tags.get_or_insert_default().insert(key.to_string(), value.to_string());
        self
    }
}
