//! How a target group is named, and what never changes about it.

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A well-formed target group ARN.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Arn(Arc<str>);

impl Arn {
    pub fn parse(text: &str) -> Option<Self> {
        let parts: Vec<&str> = text.split(':').collect();
        let ["arn", partition, "elasticloadbalancing", region, account, resource] = parts[..] else {
            return None;
        };
        let (name, id) = resource.strip_prefix("targetgroup/")?.split_once('/')?;
        let plain = [partition, region, account, name, id].into_iter().all(is_word);
        (plain && text.len() <= 256).then(|| Self(text.into()))
    }

    pub fn account(&self) -> super::AccountId {
        super::AccountId(self.0.split(':').nth(4).unwrap_or_default().into())
    }

    pub fn name(&self) -> GroupName {
        GroupName(self.0.split('/').nth(1).unwrap_or_default().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

impl TryFrom<String> for Arn {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a target group ARN")
    }
}

impl fmt::Display for Arn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A target group's name, unique in its account and region.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupName(Arc<str>);

impl GroupName {
    pub fn parse(text: &str) -> Option<Self> {
        (is_word(text) && text.len() <= 32).then(|| Self(text.into()))
    }
}

/// How a binding points at its group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GroupRef {
    Arn(Arn),
    Name(GroupName),
}

impl GroupRef {
    /// Both ways to point at one group.
    pub fn all(arn: &Arn) -> [Self; 2] {
        [Self::Arn(arn.clone()), Self::Name(arn.name())]
    }

    pub fn matches(&self, arn: &Arn) -> bool {
        match self {
            Self::Arn(own) => own == arn,
            Self::Name(name) => *name == arn.name(),
        }
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Arn(arn) => &arn.0,
            Self::Name(name) => &name.0,
        }
    }
}

/// The address family of a group's targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Family {
    Ipv4,
    Ipv6,
}

/// What a group's targets are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum TargetType {
    Ip,
    Instance,
    Lambda,
    Alb,
    Other,
}

/// The target group as AWS describes it. None of this can change while the ARN exists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupInfo {
    pub arn: Arn,
    pub target_type: TargetType,
    pub ip_address_type: Family,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<i32>,
    #[serde(rename = "vpcID", default, skip_serializing_if = "Option::is_none")]
    pub vpc_id: Option<Box<str>>,
}

impl GroupInfo {
    pub fn is_quic(&self) -> bool {
        self.protocol.as_ref().is_some_and(|protocol| protocol.ends_with("QUIC"))
    }

    /// A group of both counts as TCP, which its health checks use.
    pub fn transport(&self) -> super::Transport {
        match self.protocol.as_deref() {
            Some("UDP" | "QUIC" | "GENEVE") => super::Transport::Udp,
            _ => super::Transport::Tcp,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_target_group_arns_parse() {
        let good = "arn:aws-cn:elasticloadbalancing:cn-north-1:123456789012:targetgroup/web/0a1b";
        let arn = Arn::parse(good).unwrap();
        assert!(GroupRef::Name(GroupName::parse("web").unwrap()).matches(&arn));
        assert!(!GroupRef::Name(GroupName::parse("we").unwrap()).matches(&arn));
        for bad in [
            good.replace("targetgroup", "loadbalancer"),
            good.replace("/0a1b", ""),
            good.replace("web", ""),
            format!("{good}\n"),
            format!("{good}:x"),
            "web".to_owned(),
        ] {
            assert_eq!(Arn::parse(&bad), None, "{bad:?}");
        }
    }
}
