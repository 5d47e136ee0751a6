//! The filters that each kind of resource has.

use super::select::{Field, Resource};
use crate::aws::network::{Instance, Interface, Rule, SecurityGroup, Vpc};
use crate::aws::{ACCOUNT, VPC_ID};

impl Resource for Vpc {
    const NOUN: &str = "vpc ID";
    const NOT_FOUND: &str = "InvalidVpcID.NotFound";

    fn field(filter: &str) -> Option<Field<'_, Self>> {
        match filter {
            "vpc-id" => Some(Box::new(|vpc| vec![vpc.id.clone()])),
            _ => None,
        }
    }
}

impl Resource for Instance {
    const NOUN: &str = "instance ID";
    const NOT_FOUND: &str = "InvalidInstanceID.NotFound";

    fn field(filter: &str) -> Option<Field<'_, Self>> {
        Some(match filter {
            "vpc-id" => Box::new(|_| vec![VPC_ID.to_owned()]),
            "instance-id" => Box::new(|instance| vec![instance.id.clone()]),
            _ => return None,
        })
    }
}

impl Resource for Interface {
    const NOUN: &str = "networkInterface ID";
    const NOT_FOUND: &str = "InvalidNetworkInterfaceID.NotFound";

    fn field(filter: &str) -> Option<Field<'_, Self>> {
        let addresses = |ipv4: bool| -> Field<'_, Self> {
            Box::new(move |eni| {
                eni.addresses.iter().filter(|ip| ip.is_ipv4() == ipv4).map(ToString::to_string).collect()
            })
        };
        Some(match filter {
            "vpc-id" => Box::new(|_| vec![VPC_ID.to_owned()]),
            "network-interface-id" => Box::new(|eni| vec![eni.id.clone()]),
            "attachment.instance-id" => Box::new(|eni| eni.instance.iter().map(|(id, _)| id.clone()).collect()),
            "group-id" => Box::new(|eni| eni.security_groups.iter().map(|(id, _)| id.clone()).collect()),
            "addresses.private-ip-address" => addresses(true),
            "ipv6-addresses.ipv6-address" => addresses(false),
            _ => return None,
        })
    }
}

impl Resource for SecurityGroup {
    const NOUN: &str = "security group";
    const NOT_FOUND: &str = "InvalidGroup.NotFound";

    fn field(filter: &str) -> Option<Field<'_, Self>> {
        if let Some(key) = filter.strip_prefix("tag:") {
            return Some(Box::new(move |group| group.tags.get(key).cloned().into_iter().collect()));
        }
        if let Some(name) = filter.strip_prefix("ip-permission.") {
            let read = rule_field(name)?;
            return Some(Box::new(move |group| group.rules.iter().filter_map(read).collect()));
        }
        Some(match filter {
            "vpc-id" => Box::new(|_| vec![VPC_ID.to_owned()]),
            "group-id" => Box::new(|group| vec![group.id.clone()]),
            "group-name" => Box::new(|group| vec![group.name.clone()]),
            "tag-key" => Box::new(|group| group.tags.keys().cloned().collect()),
            _ => return None,
        })
    }
}

fn rule_field(name: &str) -> Option<fn(&Rule) -> Option<String>> {
    Some(match name {
        "protocol" => |rule| Some(rule.protocol.clone()),
        "from-port" => |rule| rule.ports().map(|(from, _)| from.to_string()),
        "to-port" => |rule| rule.ports().map(|(_, to)| to.to_string()),
        "cidr" => |rule| rule.cidr()?.is_ipv4().then(|| rule.source.clone()),
        "ipv6-cidr" => |rule| (!rule.cidr()?.is_ipv4()).then(|| rule.source.clone()),
        "group-id" => |rule| rule.cidr().is_none().then(|| rule.source.clone()),
        "user-id" => |rule| rule.cidr().is_none().then(|| ACCOUNT.to_owned()),
        // No rule here names its source in these ways.
        "group-name" | "prefix-list-id" => |_| None,
        _ => return None,
    })
}
