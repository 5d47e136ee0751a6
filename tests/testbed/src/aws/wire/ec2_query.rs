//! Decodes EC2's requests.

use super::form::Form;
use crate::aws::api::{ApiError, Request};
use crate::aws::cidr::Cidr;
use crate::aws::network::{Filter, Rule, Selection};

pub(super) fn decode(form: &Form) -> Result<Request, ApiError> {
    let group = || required(form, "GroupId");
    Ok(match form.action() {
        "DescribeVpcs" => Request::DescribeVpcs(selection(form, "VpcId")?),
        "DescribeInstances" => Request::DescribeInstances(selection(form, "InstanceId")?),
        "DescribeNetworkInterfaces" => Request::DescribeNetworkInterfaces(selection(form, "NetworkInterfaceId")?),
        "DescribeSecurityGroups" => Request::DescribeSecurityGroups(selection(form, "GroupId")?),
        "AuthorizeSecurityGroupIngress" => {
            Request::AuthorizeSecurityGroupIngress { group: group()?, rules: rules(form)? }
        }
        "RevokeSecurityGroupIngress" => Request::RevokeSecurityGroupIngress { group: group()?, rules: rules(form)? },
        "UpdateSecurityGroupRuleDescriptionsIngress" => {
            Request::UpdateSecurityGroupRuleDescriptionsIngress { group: group()?, rules: rules(form)? }
        }
        _ => return Err(form.unknown_action()),
    })
}

fn selection(form: &Form, ids: &str) -> Result<Selection, ApiError> {
    let filter = |form: &Form| Ok(Filter { name: required(form, "Name")?, values: form.list("Value") });
    Ok(Selection {
        ids: form.list(ids),
        filters: form.structures("Filter").iter().map(filter).collect::<Result<_, ApiError>>()?,
        max_results: form.number("MaxResults", ApiError::invalid_value)?,
        token: form.text("NextToken"),
        includes_managed: form.text("IncludeManagedResources").as_deref() == Some("true"),
    })
}

/// A permission stands for one rule for each of its sources.
fn rules(form: &Form) -> Result<Vec<Rule>, ApiError> {
    let mut rules = Vec::new();
    for permission in form.structures("IpPermissions") {
        let protocol = match required(&permission, "IpProtocol")?.to_lowercase().as_str() {
            "6" => "tcp".to_owned(),
            "17" => "udp".to_owned(),
            name => name.to_owned(),
        };
        let port = |key: &str| {
            let missing = || ApiError::invalid_value("Must specify both from and to ports with TCP/UDP.");
            permission.number(key, ApiError::invalid_value)?.ok_or_else(missing)
        };
        let (from, to) =
            if protocol == Rule::ALL_TRAFFIC { (0, u16::MAX) } else { (port("FromPort")?, port("ToPort")?) };
        let mut add = |entry: &Form, source| {
            rules.push(Rule { protocol: protocol.clone(), from, to, source, description: entry.text("Description") });
        };
        for pair in permission.structures("Groups") {
            add(&pair, group_id(&pair)?);
        }
        for range in permission.structures("IpRanges") {
            add(&range, cidr(&range, "CidrIp", true)?);
        }
        for range in permission.structures("Ipv6Ranges") {
            add(&range, cidr(&range, "CidrIpv6", false)?);
        }
    }
    Ok(rules)
}

fn group_id(pair: &Form) -> Result<String, ApiError> {
    let id = required(pair, "GroupId")?;
    if !id.starts_with("sg-") {
        return Err(ApiError::new(
            400,
            "InvalidGroupId.Malformed",
            format!("Invalid id: \"{id}\" (expecting \"sg-...\")"),
        ));
    }
    Ok(id)
}

fn cidr(range: &Form, key: &str, ipv4: bool) -> Result<String, ApiError> {
    let text = required(range, key)?;
    let cidr = Cidr::parse(&text).filter(|cidr| cidr.is_ipv4() == ipv4);
    cidr.map(|cidr| cidr.to_string()).ok_or_else(|| ApiError::invalid_value(format!("CIDR block {text} is malformed")))
}

fn required(form: &Form, key: &str) -> Result<String, ApiError> {
    form.text(key).ok_or_else(|| ApiError::missing_parameter(key))
}
