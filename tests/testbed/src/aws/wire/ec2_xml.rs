//! Encodes EC2's replies.

use std::collections::BTreeMap;

use super::markup::{code_and_message, element, optional, request_id, sequence, text};
use crate::aws::api::{Action, ApiError};
use crate::aws::network::{Instance, Interface, Page, Rule, SecurityGroup, Vpc};
use crate::aws::{ACCOUNT, VPC_ID};

const NAMESPACE: &str = "http://ec2.amazonaws.com/doc/2016-11-15/";

pub(super) fn response(action: Action, result: &str) -> String {
    let id = request_id("requestId");
    format!(r#"<{action:?}Response xmlns="{NAMESPACE}">{id}{result}</{action:?}Response>"#)
}

pub(super) fn error(error: &ApiError) -> String {
    let errors = element("Errors", &element("Error", &code_and_message(error)));
    element("Response", &(errors + &request_id("RequestID")))
}

pub(super) fn done() -> String {
    text("return", "true")
}

pub(super) fn vpcs(vpcs: &Page<Vpc>) -> String {
    page("vpcSet", vpcs, |vpc| {
        let blocks = |ipv4: bool| vpc.cidrs.iter().filter(move |cidr| cidr.is_ipv4() == ipv4).map(ToString::to_string);
        let associations = |field: &str, ipv4: bool| {
            let state = element(&format!("{field}State"), &text("state", "associated"));
            set(&format!("{field}AssociationSet"), blocks(ipv4), |cidr| text(field, &cidr) + &state)
        };
        [
            text("vpcId", &vpc.id),
            text("ownerId", &vpc.account),
            text("state", "available"),
            optional("cidrBlock", blocks(true).next().as_deref()),
            associations("cidrBlock", true),
            associations("ipv6CidrBlock", false),
        ]
        .concat()
    })
}

/// Each instance has a reservation to itself.
pub(super) fn instances(instances: &Page<Instance>) -> String {
    page("reservationSet", instances, |instance| {
        let fields = [
            text("instanceId", &instance.id),
            element("instanceState", &(text("code", "16") + &text("name", "running"))),
            text("vpcId", VPC_ID),
            set("networkInterfaceSet", &instance.interfaces, |eni| interface(eni, false)),
        ];
        [
            text("reservationId", &instance.id.replacen("i-", "r-", 1)),
            text("ownerId", ACCOUNT),
            element("instancesSet", &element("item", &fields.concat())),
        ]
        .concat()
    })
}

pub(super) fn interfaces(interfaces: &Page<Interface>) -> String {
    page("networkInterfaceSet", interfaces, |eni| interface(eni, true))
}

/// Inside an instance, an attachment does not name the instance.
fn interface(eni: &Interface, standalone: bool) -> String {
    let addresses = |ipv4: bool| eni.addresses.iter().filter(move |ip| ip.is_ipv4() == ipv4).map(ToString::to_string);
    let prefixes = |ipv4: bool| eni.prefixes.iter().filter(move |cidr| cidr.is_ipv4() == ipv4).map(ToString::to_string);
    let attachment = eni.instance.as_ref().map(|(instance, index)| {
        let fields = [
            optional("instanceId", standalone.then_some(instance)),
            text("deviceIndex", &index.to_string()),
            text("networkCardIndex", "0"),
            text("status", "attached"),
        ];
        element("attachment", &fields.concat())
    });
    [
        text("networkInterfaceId", &eni.id),
        text("vpcId", VPC_ID),
        text("ownerId", ACCOUNT),
        text("status", if attachment.is_some() { "in-use" } else { "available" }),
        optional("privateIpAddress", addresses(true).next().as_deref()),
        set("groupSet", &eni.security_groups, |(id, name)| text("groupId", id) + &text("groupName", name)),
        attachment.unwrap_or_default(),
        set("privateIpAddressesSet", addresses(true).enumerate(), |(index, ip)| {
            text("privateIpAddress", &ip) + &text("primary", &(index == 0).to_string())
        }),
        set("ipv6AddressesSet", addresses(false), |ip| text("ipv6Address", &ip)),
        set("ipv4PrefixSet", prefixes(true), |cidr| text("ipv4Prefix", &cidr)),
        set("ipv6PrefixSet", prefixes(false), |cidr| text("ipv6Prefix", &cidr)),
    ]
    .concat()
}

pub(super) fn security_groups(groups: &Page<SecurityGroup>) -> String {
    page("securityGroupInfo", groups, |group| {
        [
            text("ownerId", ACCOUNT),
            text("groupId", &group.id),
            text("groupName", &group.name),
            text("groupDescription", &group.name),
            text("vpcId", VPC_ID),
            permissions(group),
            element("ipPermissionsEgress", ""),
            set("tagSet", &group.tags, |(key, value)| text("key", key) + &text("value", value)),
        ]
        .concat()
    })
}

/// Rules that differ only in their source share one permission.
fn permissions(group: &SecurityGroup) -> String {
    let mut permissions = BTreeMap::<_, Vec<&Rule>>::new();
    for rule in &group.rules {
        permissions.entry((&rule.protocol, rule.ports())).or_default().push(rule);
    }
    set("ipPermissions", permissions, |((protocol, ports), rules)| {
        let sources = |name: &str, field: &str, ipv4: Option<bool>| {
            let chosen = rules.iter().filter(|rule| rule.cidr().map(|cidr| cidr.is_ipv4()) == ipv4);
            set(name, chosen, |rule| {
                let owner = optional("userId", ipv4.is_none().then_some(ACCOUNT));
                owner + &text(field, &rule.source) + &optional("description", rule.description.as_deref())
            })
        };
        let ports = ports.map(|(from, to)| text("fromPort", &from.to_string()) + &text("toPort", &to.to_string()));
        [
            text("ipProtocol", protocol),
            ports.unwrap_or_default(),
            sources("groups", "groupId", None),
            sources("ipRanges", "cidrIp", Some(true)),
            sources("ipv6Ranges", "cidrIpv6", Some(false)),
            element("prefixListIds", ""),
        ]
        .concat()
    })
}

fn page<T>(name: &str, page: &Page<T>, item: impl Fn(&T) -> String) -> String {
    set(name, &page.items, item) + &optional("nextToken", page.next_token.as_deref())
}

fn set<T>(name: &str, items: impl IntoIterator<Item = T>, item: impl Fn(T) -> String) -> String {
    sequence(name, "item", items, item)
}
