//! EC2's replies. Each must have its outermost list, so that a stray page from a proxy is an
//! error and never an empty answer.

use ipnet::IpNet;
use serde::{Deserialize, de::DeserializeOwned};

use super::{Failure, Instance, Interface, Page, Protocol, Rule, SecurityGroup, Source};
use crate::aws::ErrorKind;

#[derive(Default, Deserialize)]
struct Set<T> {
    #[serde(default = "Vec::new")]
    item: Vec<T>,
}

/// Declares an element whose children are all optional.
macro_rules! element {
    ($name:ident { $($(#[$attribute:meta])* $child:ident: $type:ty),* $(,)? }) => {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        struct $name {
            $($(#[$attribute])* $child: $type,)*
        }
    };
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing<T> {
    #[serde(alias = "vpcSet", alias = "reservationSet", alias = "networkInterfaceSet", alias = "securityGroupInfo")]
    items: Set<T>,
    next_token: Option<String>,
}

element!(Vpc { cidr_block_association_set: Set<Association>, ipv6_cidr_block_association_set: Set<Association> });
element!(Association {
    #[serde(alias = "ipv6CidrBlock")]
    cidr_block: String,
    #[serde(alias = "ipv6CidrBlockState")]
    cidr_block_state: AssociationState,
});
element!(AssociationState { state: String });

element!(Reservation { instances_set: Set<RawInstance> });
element!(RawInstance { instance_id: String, network_interface_set: Set<RawInterface> });
element!(RawInterface {
    network_interface_id: String,
    vpc_id: String,
    attachment: Attachment,
    private_ip_address: String,
    private_ip_addresses_set: Set<Address>,
    ipv6_addresses_set: Set<Address>,
    ipv4_prefix_set: Set<Address>,
    ipv6_prefix_set: Set<Address>,
    group_set: Set<Peer>,
});
element!(Attachment { instance_id: String, device_index: String, network_card_index: String });
element!(Address {
    #[serde(alias = "privateIpAddress", alias = "ipv6Address", alias = "ipv4Prefix", alias = "ipv6Prefix")]
    text: String,
});

element!(RawGroup { group_id: String, ip_permissions: Set<Permission>, tag_set: Set<Tag> });
element!(Tag { key: String, value: String });
element!(Permission {
    ip_protocol: String,
    from_port: String,
    to_port: String,
    groups: Set<Peer>,
    ip_ranges: Set<Peer>,
    ipv6_ranges: Set<Peer>,
});
element!(Peer {
    #[serde(alias = "groupId", alias = "cidrIp", alias = "cidrIpv6")]
    text: String,
    description: String,
});

fn parse<T: DeserializeOwned>(body: &str) -> Result<T, Failure> {
    quick_xml::de::from_str(body)
        .map_err(|error| Failure::new(ErrorKind::Unavailable, format!("EC2's reply does not parse: {error}")))
}

fn page<R: DeserializeOwned, I: IntoIterator>(body: &str, read: impl Fn(R) -> I) -> Result<Page<I::Item>, Failure> {
    let listing: Listing<R> = parse(body)?;
    let next = listing.next_token.filter(|token| !token.is_empty());
    Ok(Page { items: listing.items.item.into_iter().flat_map(read).collect(), next })
}

pub fn vpc_cidrs(body: &str) -> Result<Option<Vec<IpNet>>, Failure> {
    let blocks = |vpc: Vpc| {
        let all = vpc.cidr_block_association_set.item.into_iter().chain(vpc.ipv6_cidr_block_association_set.item);
        let associated = all.filter(|it| it.cidr_block_state.state == "associated");
        [associated.filter_map(|it| it.cidr_block.parse().ok()).collect()]
    };
    Ok(page(body, blocks)?.items.pop())
}

pub fn instances(body: &str) -> Result<Page<Instance>, Failure> {
    page(body, |reservation: Reservation| {
        reservation.instances_set.item.into_iter().map(|raw| Instance {
            id: raw.instance_id.as_str().into(),
            interfaces: raw.network_interface_set.item.into_iter().map(interface).collect(),
        })
    })
}

pub fn interfaces(body: &str) -> Result<Page<Interface>, Failure> {
    page(body, |raw| [interface(raw)])
}

fn interface(raw: RawInterface) -> Interface {
    let texts = |v4: Set<Address>, v6: Set<Address>| v4.item.into_iter().chain(v6.item).map(|it| it.text);
    let addresses = texts(raw.private_ip_addresses_set, raw.ipv6_addresses_set).chain([raw.private_ip_address]);
    let mut addresses: Vec<_> = addresses.filter_map(|text| text.parse().ok()).collect();
    addresses.sort_unstable();
    addresses.dedup();
    let card = raw.attachment.network_card_index.parse().unwrap_or(0);
    let optional = |id: &str| (!id.is_empty()).then(|| id.into());
    Interface {
        id: raw.network_interface_id.as_str().into(),
        vpc: optional(&raw.vpc_id),
        instance: optional(&raw.attachment.instance_id),
        slot: raw.attachment.device_index.parse().ok().map(|device| (device, card)),
        addresses,
        prefixes: texts(raw.ipv4_prefix_set, raw.ipv6_prefix_set).filter_map(|text| text.parse().ok()).collect(),
        groups: raw.group_set.item.iter().map(|group| group.text.as_str().into()).collect(),
    }
}

pub fn groups(body: &str) -> Result<Page<SecurityGroup>, Failure> {
    page(body, |raw: RawGroup| {
        [SecurityGroup {
            id: raw.group_id.as_str().into(),
            tags: raw.tag_set.item.into_iter().map(|tag| (tag.key, tag.value)).collect(),
            rules: raw.ip_permissions.item.into_iter().filter_map(rules).flatten().collect(),
        }]
    })
}

fn rules(raw: Permission) -> Option<impl Iterator<Item = (Rule, String)>> {
    let protocol = match raw.ip_protocol.as_str() {
        "tcp" | "6" => Protocol::Tcp,
        "udp" | "17" => Protocol::Udp,
        _ => return None,
    };
    let from = raw.from_port.parse().ok()?;
    let to = raw.to_port.parse().ok()?;
    let groups = raw.groups.item.into_iter().map(|it| (Source::Group(it.text.as_str().into()), it.description));
    let blocks = raw.ip_ranges.item.into_iter().chain(raw.ipv6_ranges.item);
    let blocks = blocks.filter_map(|it| Some((Source::Block(it.text.parse().ok()?), it.description)));
    Some(groups.chain(blocks).map(move |(source, description)| (Rule { protocol, source, from, to }, description)))
}

pub fn written(body: &str) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Written {
        r#return: bool,
    }
    if !parse::<Written>(body)?.r#return {
        return Err(Failure::new(ErrorKind::Unavailable, "EC2 did not confirm the change"));
    }
    Ok(())
}

/// EC2 confirms new descriptions as it does any write. moto sends only the request's id.
pub fn described(body: &str) -> Result<(), Failure> {
    element!(Answer { request_id: Option<String>, r#return: Option<bool> });
    match parse(body)? {
        Answer { request_id: Some(_), r#return: None } => Ok(()),
        _ => written(body),
    }
}

pub fn failure(status: u16, body: &str) -> Failure {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "PascalCase", default)]
    struct Node {
        #[serde(alias = "Errors")]
        error: Vec<Node>,
        code: String,
        message: String,
    }
    let mut node: Node = parse(body).unwrap_or_default();
    // The code is in the innermost element: `Response`, `Errors`, `Error`.
    while !node.error.is_empty() {
        node = node.error.swap_remove(0);
    }
    Failure::answered(status, &node.code, &node.message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aws::ec2::Code;

    #[test]
    fn an_instance_has_its_interfaces_with_addresses_and_prefixes() {
        let page = instances(
            r#"<?xml version="1.0"?><DescribeInstancesResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">
            <reservationSet><item><groupSet/><instancesSet><item><instanceId>i-1</instanceId><networkInterfaceSet>
              <item><networkInterfaceId>eni-b</networkInterfaceId>
                <attachment><deviceIndex>0</deviceIndex><networkCardIndex>1</networkCardIndex></attachment></item>
              <item><networkInterfaceId>eni-a</networkInterfaceId><vpcId>vpc-1</vpcId><description/>
                <attachment><deviceIndex>0</deviceIndex></attachment>
                <groupSet><item><groupId>sg-1</groupId><groupName>a &amp; b</groupName></item></groupSet>
                <privateIpAddressesSet><item><privateIpAddress>10.0.0.1</privateIpAddress><primary>true</primary></item>
                </privateIpAddressesSet>
                <ipv6AddressesSet><item><ipv6Address>fd00::1</ipv6Address></item></ipv6AddressesSet>
                <ipv4PrefixSet><item><ipv4Prefix>10.0.1.0/28</ipv4Prefix></item></ipv4PrefixSet>
                <ipv6PrefixSet><item><ipv6Prefix>fd00:1::/80</ipv6Prefix></item></ipv6PrefixSet></item>
            </networkInterfaceSet></item></instancesSet></item></reservationSet>
            <nextToken>more</nextToken></DescribeInstancesResponse>"#,
        )
        .unwrap();
        let primary = page.items[0].primary().unwrap();
        assert_eq!((primary.id.as_str(), &primary.groups), ("eni-a", &["sg-1".into()].into()));
        let held = ["10.0.0.1", "fd00::1", "10.0.1.15", "fd00:1::9", "10.0.1.16"];
        assert_eq!(held.map(|it| primary.holds(it.parse().unwrap())), [true, true, true, true, false]);
        assert_eq!(page.next.as_deref(), Some("more"));
    }

    #[test]
    fn a_permission_is_one_rule_for_each_source_and_other_kinds_are_skipped() {
        let page = groups(
            "<R><securityGroupInfo><item><groupId>sg-1</groupId><ipPermissions>
              <item><ipProtocol>-1</ipProtocol><groups><item><groupId>sg-1</groupId></item></groups></item>
              <item><ipProtocol>icmp</ipProtocol><fromPort>-1</fromPort><toPort>-1</toPort></item>
              <item><ipProtocol>tcp</ipProtocol><fromPort>80</fromPort><toPort>90</toPort>
                <groups><item><userId>1</userId><groupId>sg-2</groupId><description>a=b</description></item></groups>
                <ipRanges><item><cidrIp>10.0.0.0/8</cidrIp></item></ipRanges>
                <ipv6Ranges><item><cidrIpv6>::/0</cidrIpv6><description/></item></ipv6Ranges>
                <prefixListIds><item><prefixListId>pl-1</prefixListId></item></prefixListIds></item>
            </ipPermissions><ipPermissionsEgress><item><ipProtocol>tcp</ipProtocol></item></ipPermissionsEgress>
            <tagSet><item><key>team</key><value/></item></tagSet></item></securityGroupInfo><nextToken/></R>",
        )
        .unwrap();
        let rules: Vec<_> = page.items[0].rules.iter().map(|(rule, text)| format!("{rule} [{text}]")).collect();
        assert_eq!(rules, ["tcp 80-90 from sg-2 [a=b]", "tcp 80-90 from 10.0.0.0/8 []", "tcp 80-90 from ::/0 []"]);
        assert_eq!((page.items[0].tags["team"].as_str(), page.next), ("", None));
    }

    #[test]
    fn only_associated_blocks_belong_to_a_vpc() {
        let block = |cidr, state| {
            format!("<item><cidrBlock>{cidr}</cidrBlock><cidrBlockState><state>{state}</state></cidrBlockState></item>")
        };
        let blocks = block("10.0.0.0/16", "associated") + &block("10.1.0.0/16", "disassociated");
        let set = format!("<cidrBlockAssociationSet>{blocks}</cidrBlockAssociationSet>");
        let found = vpc_cidrs(&format!("<R><vpcSet><item>{set}</item></vpcSet></R>")).unwrap();
        assert_eq!(found, Some(vec!["10.0.0.0/16".parse().unwrap()]));
    }

    #[test]
    fn a_reply_from_something_else_is_not_an_empty_answer() {
        for body in ["", "ok", "<html><body>hello</body></html>", "<R><securityGroupInfo><item>"] {
            assert_eq!(groups(body).unwrap_err().error.kind, ErrorKind::Unavailable, "{body:?}");
            assert!(written(body).is_err() && described(body).is_err(), "{body:?}");
        }
        assert_eq!(groups("<R><securityGroupInfo/></R>").unwrap().items, []);
    }

    #[test]
    fn failures_are_sorted_by_their_code() {
        let sorted = |status, code| {
            let error = format!("<Error><Code>{code}</Code><Message>why</Message></Error>");
            let failure = failure(status, &format!("<Response><Errors>{error}</Errors></Response>"));
            assert!(failure.error.message.ends_with("why"));
            (failure.error.kind, failure.code)
        };
        assert_eq!(sorted(503, "RequestLimitExceeded"), (ErrorKind::Throttled, None));
        assert_eq!(sorted(403, "UnauthorizedOperation"), (ErrorKind::Denied, None));
        assert_eq!(sorted(401, "AuthFailure"), (ErrorKind::Credentials, None));
        assert_eq!(sorted(400, "InvalidPermission.Duplicate"), (ErrorKind::Invalid, Some(Code::DuplicateRule)));
        assert_eq!(failure(502, "Bad Gateway").error.kind, ErrorKind::Unavailable);
    }
}
