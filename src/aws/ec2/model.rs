//! EC2's resources, cut down to what security-group rules depend on.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
};

use ipnet::IpNet;

use crate::model::Name;

pub type GroupId = Name;

/// Whether `text` is shaped like an id. Ids end up in filters, where `*` and `?` are wildcards.
pub fn is_id(text: &str, prefix: &str) -> bool {
    let rest = text.strip_prefix(prefix).unwrap_or_default();
    (1..=64).contains(&rest.len()) && rest.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Group(GroupId),
    Block(IpNet),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(id) => id.fmt(f),
            Self::Block(block) => block.fmt(f),
        }
    }
}

/// One ingress rule. EC2 tells rules apart by these fields, and not by their descriptions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub protocol: Protocol,
    pub source: Source,
    pub from: u16,
    pub to: u16,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}-{} from {}", self.protocol, self.from, self.to, self.source)
    }
}

/// A rule with its description.
pub type Described = (Rule, String);

#[derive(Clone, Debug, PartialEq)]
pub struct SecurityGroup {
    pub id: GroupId,
    pub tags: BTreeMap<String, String>,
    /// Rules for other protocols or from prefix lists are left out.
    pub rules: Vec<Described>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub id: Name,
    pub vpc: Option<Name>,
    /// The instance that it is attached to. An instance's own list of interfaces leaves this out.
    pub instance: Option<Name>,
    /// The device index and the network card, if it is attached.
    pub slot: Option<(u32, u32)>,
    pub addresses: Vec<IpAddr>,
    pub prefixes: Vec<IpNet>,
    pub groups: BTreeSet<GroupId>,
}

impl Interface {
    pub fn holds(&self, address: IpAddr) -> bool {
        self.addresses.contains(&address) || self.prefixes.iter().any(|prefix| prefix.contains(&address))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub id: Name,
    pub interfaces: Vec<Interface>,
}

impl Instance {
    /// The interface at device index 0. Each network card may have one, and the first card's counts.
    pub fn primary(&self) -> Option<&Interface> {
        self.interfaces.iter().filter(|it| matches!(it.slot, Some((0, _)))).min_by_key(|it| it.slot)
    }
}
