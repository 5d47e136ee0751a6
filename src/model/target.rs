//! A member of a target group.

use std::{borrow::Cow, collections::BTreeSet, fmt, net::IpAddr};

use serde::{Deserialize, Serialize};

/// What AWS tells targets apart by. The zone is no part of it.
///
/// Written as `10.0.0.1:80`, `[fd00::1]:80` or `i-0123456789abcdef0:30080`, with `:0x` and 16 hex
/// digits appended for QUIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Target {
    pub id: TargetId,
    pub port: u16,
    pub quic: Option<QuicId>,
}

pub type Targets = BTreeSet<Target>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TargetId {
    Ip(IpAddr),
    Instance(InstanceId),
}

/// An EC2 instance id. It is kept inline, since every instance binding lists every node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceId([u8; 20]);

/// The id by which a load balancer routes a QUIC connection to one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QuicId(pub [u8; 8]);

impl Target {
    pub fn new(id: TargetId, port: u16) -> Self {
        Self { id, port, quic: None }
    }

    /// Also reads IPv6 without brackets, as ownership ConfigMaps have it.
    pub fn parse(text: &str) -> Option<Self> {
        let quic = text.rsplit_once(':').and_then(|(rest, last)| Some((rest, QuicId::parse(last)?)));
        let (id, port) = quic.map_or(text, |(rest, _)| rest).rsplit_once(':')?;
        let id = id.strip_prefix('[').and_then(|id| id.strip_suffix(']')).unwrap_or(id);
        Some(Self { id: TargetId::parse(id)?, port: port.parse().ok()?, quic: quic.map(|(_, quic)| quic) })
    }

    pub fn address(&self) -> Option<IpAddr> {
        match self.id {
            TargetId::Ip(address) => Some(address),
            TargetId::Instance(_) => None,
        }
    }

    /// Its id and port, without a QUIC id. That sorts just before every target in the same place.
    pub fn place(&self) -> Self {
        Self::new(self.id, self.port)
    }

    /// Whether `targets` has this id and port, under any QUIC id.
    pub fn has_place_in(&self, targets: &Targets) -> bool {
        targets.range(self.place()..).next().is_some_and(|next| next.place() == self.place())
    }
}

impl TargetId {
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self::Ip).or_else(|| InstanceId::parse(text).map(Self::Instance))
    }
}

impl InstanceId {
    pub fn parse(text: &str) -> Option<Self> {
        let rest = text.strip_prefix("i-").filter(|rest| !rest.is_empty())?;
        let mut bytes = [0; 20];
        bytes.get_mut(..rest.len())?.copy_from_slice(rest.as_bytes());
        rest.bytes().all(|byte| byte.is_ascii_alphanumeric()).then_some(Self(bytes))
    }
}

impl QuicId {
    pub fn parse(text: &str) -> Option<Self> {
        let digits =
            text.strip_prefix("0x").filter(|it| it.len() == 16 && it.bytes().all(|b| b.is_ascii_hexdigit()))?;
        Some(Self(u64::from_str_radix(digits, 16).ok()?.to_be_bytes()))
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "i-{}", String::from_utf8_lossy(&self.0).trim_end_matches('\0'))
    }
}

impl fmt::Debug for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for QuicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{:016x}", u64::from_be_bytes(self.0))
    }
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Instance(instance) => instance.fmt(f),
        }
    }
}

/// The alternate form, `{:#}`, leaves IPv6 addresses without brackets.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id {
            TargetId::Ip(IpAddr::V6(address)) if !f.alternate() => write!(f, "[{address}]:{}", self.port)?,
            id => write!(f, "{id}:{}", self.port)?,
        }
        if let Some(quic) = self.quic {
            write!(f, ":{quic}")?;
        }
        Ok(())
    }
}

impl TryFrom<String> for Target {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a target")
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.to_string()
    }
}

impl schemars::JsonSchema for Target {
    fn schema_name() -> Cow<'static, str> {
        "Target".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}

/// The two writes that a target group takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    Register,
    Deregister,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_written_forms_read_back() {
        for (ours, bare) in [
            ("10.0.0.1:80", "10.0.0.1:80"),
            ("[fd00::1]:80", "fd00::1:80"),
            ("[fd00::1]:443:0x00ff00ff00ff00ff", "fd00::1:443:0x00ff00ff00ff00ff"),
            ("i-0123456789abcdef0:30080", "i-0123456789abcdef0:30080"),
        ] {
            let target = Target::parse(ours).unwrap();
            assert_eq!(Target::parse(bare), Some(target));
            assert_eq!((format!("{target}"), format!("{target:#}")), (ours.into(), bare.into()));
        }
        for bad in ["", ":", "10.0.0.1", "10.0.0.1:70000", "i-:1", "i-é:1", "mi-1:1", "10.0.0.1:1:0x1"] {
            assert_eq!(Target::parse(bad), None, "{bad}");
        }
        assert_eq!(InstanceId::parse(&format!("i-{}", "a".repeat(21))), None);
    }
}
