//! Changes to a security group's inbound rules. One bad rule fails its whole batch.

use std::collections::BTreeSet;

use crate::aws::api::ApiError;
use crate::aws::network::Rule;

const MAX_DESCRIPTION: usize = 255;
const DESCRIPTION_PUNCTUATION: &str = " ._-:/()#,@[]+=&;{}!$*";

/// The quota holds for each address family, and a rule whose source is a group counts in both.
pub(super) fn authorize(held: &mut BTreeSet<Rule>, rules: &[Rule], quota: usize) -> Result<(), ApiError> {
    check(rules)?;
    if let Some(rule) = rules.iter().find(|rule| held.iter().any(|other| other.is_same(rule))) {
        let Rule { protocol, from, to, source, .. } = rule;
        let rule = format!("peer: {source}, {}, from port: {from}, to port: {to}, ALLOW", protocol.to_uppercase());
        let message = format!("the specified rule \"{rule}\" already exists");
        return Err(ApiError::new(400, "InvalidPermission.Duplicate", message));
    }
    for ipv4 in [true, false] {
        let counts = |rule: &&Rule| rule.cidr().is_none_or(|cidr| cidr.is_ipv4() == ipv4);
        let added = rules.iter().filter(counts).count();
        if added > 0 && added + held.iter().filter(counts).count() > quota {
            let message = "The maximum number of rules per security group has been reached.";
            return Err(ApiError::new(400, "RulesPerSecurityGroupLimitExceeded", message));
        }
    }
    held.extend(rules.iter().cloned());
    Ok(())
}

/// A rule goes whatever its description, so AWS does not protect one that a caller never marked.
pub(super) fn revoke(held: &mut BTreeSet<Rule>, rules: &[Rule]) -> Result<(), ApiError> {
    check(rules)?;
    if !rules.iter().all(|rule| held.iter().any(|other| other.is_same(rule))) {
        let message = "The specified rule does not exist in this security group.";
        return Err(ApiError::new(400, "InvalidPermission.NotFound", message));
    }
    held.retain(|other| !rules.iter().any(|rule| rule.is_same(other)));
    Ok(())
}

/// A rule that comes without a description loses the one that it had.
pub(super) fn update_descriptions(held: &mut BTreeSet<Rule>, rules: &[Rule]) -> Result<(), ApiError> {
    revoke(held, rules)?;
    held.extend(rules.iter().cloned());
    Ok(())
}

fn check(rules: &[Rule]) -> Result<(), ApiError> {
    if rules.is_empty() {
        return Err(ApiError::missing_parameter("ipPermissions"));
    }
    for (index, rule) in rules.iter().enumerate() {
        let problem = if !["tcp", "udp", Rule::ALL_TRAFFIC].contains(&rule.protocol.as_str()) {
            format!("Invalid value '{}' for IP protocol. Unknown protocol.", rule.protocol)
        } else if rule.ports().is_some_and(|(from, to)| from > to) {
            format!("Invalid TCP/UDP port range ({}:{})", rule.from, rule.to)
        } else if !rule.description.as_deref().is_none_or(is_description) {
            "Invalid rule description".to_owned()
        } else if rules[..index].iter().any(|earlier| earlier.is_same(rule)) {
            "The same permission must not appear multiple times".to_owned()
        } else {
            continue;
        };
        return Err(ApiError::invalid_value(problem));
    }
    Ok(())
}

fn is_description(text: &str) -> bool {
    text.len() <= MAX_DESCRIPTION
        && text.chars().all(|c| c.is_ascii_alphanumeric() || DESCRIPTION_PUNCTUATION.contains(c))
}
