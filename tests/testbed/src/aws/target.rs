//! Target groups and targets, as tests describe them.

use std::collections::BTreeMap;
use std::fmt;

use super::{ACCOUNT, VPC_ID};

/// The port of every group, which a target takes when it names none.
pub(super) const GROUP_PORT: u16 = 80;

pub type Tags = BTreeMap<String, String>;

/// A target's identity, apart from its server id in a QUIC group. The zone is no part of it.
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
    /// No load balancer uses the group.
    Unused,
    /// In a zone that its load balancer lacks.
    OutOfReach,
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
    pub protocol: String,
    pub account: String,
    pub vpc: String,
    pub cross_zone: bool,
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
            protocol: "HTTP".to_owned(),
            account: ACCOUNT.to_owned(),
            vpc: VPC_ID.to_owned(),
            cross_zone: true,
        }
    }

    /// An IPv4 group of instances, with a `Name` tag.
    pub fn instance(name: impl ToString) -> Self {
        Self { target_type: TargetType::Instance, ..Self::ip(name) }
    }

    pub fn ipv6(self) -> Self {
        Self { family: Family::Ipv6, ..self }
    }

    /// In place of `HTTP`.
    pub fn protocol(self, protocol: impl ToString) -> Self {
        Self { protocol: protocol.to_string(), ..self }
    }

    /// Visible only to a role in `account`. The VPC stays as it is, as with shared subnets.
    pub fn in_account(self, account: impl ToString) -> Self {
        Self { account: account.to_string(), ..self }
    }

    pub fn in_vpc(self, id: impl ToString) -> Self {
        Self { vpc: id.to_string(), ..self }
    }

    /// Addresses outside the VPC then need a real zone, not `all`.
    pub fn cross_zone_off(self) -> Self {
        Self { cross_zone: false, ..self }
    }

    pub(super) fn is_quic(&self) -> bool {
        matches!(self.protocol.as_str(), "QUIC" | "TCP_QUIC")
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
