//! EC2's resources, and the queries that list them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::cidr::Cidr;
use super::target::Tags;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vpc {
    pub id: String,
    pub account: String,
    pub cidrs: Vec<Cidr>,
    /// Each with its zone. If there are none, all of the VPC is one subnet in the region's first zone.
    pub subnets: Vec<(Cidr, String)>,
}

impl Vpc {
    /// `None` if no subnet has the address, although a block of the VPC may.
    pub(super) fn zone_of(&self, address: IpAddr) -> Option<String> {
        if self.subnets.is_empty() {
            return self.cidrs.iter().any(|cidr| cidr.contains(address)).then(|| format!("{}a", super::REGION));
        }
        self.subnets.iter().find(|(cidr, _)| cidr.contains(address)).map(|(_, zone)| zone.clone())
    }
}

/// A network interface to create.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InterfaceSpec {
    /// The instance it is attached to, and its device index there.
    pub instance: Option<(String, u32)>,
    /// IPv4 or IPv6. The first IPv4 address is the primary one.
    pub addresses: Vec<String>,
    /// Delegated CIDR blocks, which a search by address does not look into.
    pub prefixes: Vec<String>,
    pub security_groups: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub id: String,
    pub instance: Option<(String, u32)>,
    pub addresses: Vec<IpAddr>,
    pub prefixes: Vec<Cidr>,
    /// Ids and names.
    pub security_groups: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub interfaces: Vec<Interface>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecurityGroup {
    pub id: String,
    pub name: String,
    pub tags: Tags,
    pub rules: BTreeSet<Rule>,
}

/// One inbound rule.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    /// `tcp`, `udp`, or `-1` for all traffic, whose ports mean nothing and are 0-65535 if authorized by a call.
    pub protocol: String,
    pub from: u16,
    pub to: u16,
    /// A security group's id or a CIDR block.
    pub source: String,
    pub description: Option<String>,
}

impl Rule {
    pub(super) const ALL_TRAFFIC: &str = "-1";

    pub(super) fn ports(&self) -> Option<(u16, u16)> {
        (self.protocol != Self::ALL_TRAFFIC).then_some((self.from, self.to))
    }

    /// `None` if the source is a security group.
    pub(super) fn cidr(&self) -> Option<Cidr> {
        Cidr::parse(&self.source)
    }

    /// The description is no part of a rule's identity.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.protocol == other.protocol && self.ports() == other.ports() && self.source == other.source
    }
}

/// The input that all of EC2's Describe calls share.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub ids: Vec<String>,
    pub filters: Vec<Filter>,
    pub max_results: Option<i64>,
    pub token: Option<String>,
    pub includes_managed: bool,
}

impl Selection {
    pub(super) fn asks_for_everything(&self) -> bool {
        self.ids.is_empty() && self.filters.is_empty() && self.max_results.is_none() && self.token.is_none()
    }
}

/// Matches a resource that has any of the values.
#[derive(Clone, Debug)]
pub struct Filter {
    pub name: String,
    pub values: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next_token: Option<String>,
}
