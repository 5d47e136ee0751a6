//! Property tests: replies that are damaged, or are not from EC2 at all.

use super::{Failure, xml};
use crate::{
    aws::ErrorKind,
    parser_properties::{check, near},
};

const INTERFACE: &str = "<item><networkInterfaceId>eni-1</networkInterfaceId><vpcId>vpc-1</vpcId>\
    <attachment><deviceIndex>0</deviceIndex><networkCardIndex>1</networkCardIndex></attachment>\
    <privateIpAddress>10.0.0.1</privateIpAddress><groupSet><item><groupId>sg-1</groupId></item></groupSet>\
    <ipv6PrefixSet><item><ipv6Prefix>fd00:1::/80</ipv6Prefix></item></ipv6PrefixSet></item>";
const GROUP: &str = "<item><groupId>sg-1</groupId><ipPermissions><item><ipProtocol>tcp</ipProtocol>\
    <fromPort>80</fromPort><toPort>90</toPort><groups><item><groupId>sg-2</groupId><description>a &amp; b</description></item></groups>\
    <ipRanges><item><cidrIp>10.0.0.0/8</cidrIp></item></ipRanges></item></ipPermissions>\
    <tagSet><item><key>team</key><value/></item></tagSet></item>";
const VPC: &str = "<item><cidrBlockAssociationSet><item><cidrBlock>10.0.0.0/16</cidrBlock>\
    <cidrBlockState><state>associated</state></cidrBlockState></item></cidrBlockAssociationSet></item>";

/// A reply that is cut short would look like fewer rules, and one that is unusable must be tried again.
fn check_reply<T>(set: &str, items: &str, parse: fn(&str) -> Result<T, Failure>) {
    let whole = format!(r#"<?xml version="1.0"?><R xmlns="a"><{set}>{items}</{set}><nextToken>t</nextToken></R>"#);
    assert!(parse(&whole).is_ok());
    assert_eq!((0..whole.len()).find(|length| parse(&whole[..*length]).is_ok()), None, "{whole}");
    assert!(parse(&format!("<R><{set}>{}", "<item>".repeat(100_000))).is_err());
    check(1000, near(&[whole]), |body| {
        parse(&body).inspect_err(|failure| assert_eq!(failure.error.kind, ErrorKind::Unavailable)).is_ok()
    });
}

#[test]
fn a_damaged_reply_is_an_outage_and_a_part_of_one_is_never_an_answer() {
    let instance =
        format!("<item><instanceId>i-1</instanceId><networkInterfaceSet>{INTERFACE}</networkInterfaceSet></item>");
    check_reply("reservationSet", &format!("<item><instancesSet>{instance}</instancesSet></item>"), xml::instances);
    check_reply("networkInterfaceSet", INTERFACE, xml::interfaces);
    check_reply("securityGroupInfo", GROUP, xml::groups);
    check_reply("vpcSet", VPC, xml::vpc_cidrs);
    check_reply("return", "true", xml::written);
}

#[test]
fn any_body_makes_a_failure_that_names_its_status() {
    let error = "<Error><Code>InvalidPermission.Duplicate</Code><Message>why</Message></Error>";
    check(1000, (100..600u16, near(&[format!("<Response><Errors>{error}</Errors></Response>")])), |(status, body)| {
        let failure = xml::failure(status, &body);
        assert!(failure.error.message.contains(&format!("(HTTP {status})")));
        failure.code.is_some()
    });
    assert_eq!(xml::failure(502, &"<Error>".repeat(100_000)).error.kind, ErrorKind::Unavailable);
}
