//! Whether a binding and a group belong together.

use crate::{
    cluster::binding::{Binding, Spec},
    config::Tenancy,
    model::{Access, GroupInfo, Name, Problem, Reason, TargetType},
};

/// Refuses a group that the binding's targets do not belong in.
pub fn check_group(binding: &Binding, group: &GroupInfo) -> Result<(), Problem> {
    let mismatch = |message: String| Err(Problem::new(Reason::TargetGroupMismatch, message));
    if !matches!(group.target_type, TargetType::Ip | TargetType::Instance) {
        return mismatch(format!(
            "the group's targets are of type {}: bind a group of type ip or instance",
            group.target_type
        ));
    }
    let spec = binding.spec.as_ref().map_err(Clone::clone)?;
    let fields = [
        ("targetType", spec.target_type.map(|it| it.to_string()), Some(group.target_type.to_string())),
        ("ipAddressType", spec.family.map(|it| it.to_string()), Some(group.ip_address_type.to_string())),
        ("vpcID", spec.vpc_id.as_deref().map(Into::into), group.vpc_id.as_deref().map(Into::into)),
    ];
    for (field, given, actual) in fields {
        if let Some((given, actual)) = given.zip(actual).filter(|(given, actual)| given != actual) {
            return mismatch(format!(
                "{field} is {given:?} but the group's is {actual}: recreate the binding without it"
            ));
        }
    }
    match group.target_type {
        TargetType::Instance if binding.access.is_some() => {
            mismatch("iamRoleArnToAssume needs a group of type ip: remove it".into())
        }
        TargetType::Instance if group.is_quic() => {
            mismatch("a QUIC group must be of type ip: recreate the group".into())
        }
        _ => Ok(()),
    }
}

/// The parts of a binding that have no effect, each with what to do about it.
pub fn ignored(binding: &Binding, spec: &Spec, group: &GroupInfo, too_long_for_a_gate: bool) -> Option<Problem> {
    let other_protocol =
        spec.protocol.zip(group.protocol.as_deref()).is_some_and(|(given, actual)| <&str>::from(given) != actual);
    let on_this_group = [
        (
            spec.node_selector.is_some() && group.target_type == TargetType::Ip,
            "nodeSelector has no effect on an ip group: remove it",
        ),
        (
            binding.podless && group.target_type == TargetType::Instance,
            "podless endpoints have no effect on an instance group: remove the annotation",
        ),
        (
            too_long_for_a_gate && group.target_type == TargetType::Ip,
            "pods get no readiness gate for a name of over 63 characters: shorten it",
        ),
        (other_protocol, "targetGroupProtocol is not the group's, which is what counts: correct it"),
    ];
    let on_this_group = on_this_group.into_iter().filter_map(|(applies, note)| applies.then_some(note));
    let notes: Vec<&str> = binding.ignored.iter().copied().chain(on_this_group).collect();
    (!notes.is_empty()).then(|| Problem::new(Reason::NoEffect, notes.join("; ")))
}

#[derive(Debug, PartialEq)]
pub enum Permit {
    Granted,
    /// It depends on the group's tags, and may change with them.
    GrantedByTags,
    NeedsTags,
    Refused(Problem),
}

/// Applies the tenancy policy. `tags` are the group's, or `None` while they are unknown.
pub fn permit(policy: &Tenancy, namespace: &Name, access: &Access, tags: Option<&[(Box<str>, Box<str>)]>) -> Permit {
    if !policy.enabled {
        return Permit::Granted;
    }
    let refused = |what: &str| {
        let message =
            format!("the tenancy policy does not let namespace {namespace} {what}: ask tgsync's operators for a rule");
        Permit::Refused(Problem::new(Reason::Forbidden, message))
    };
    let covering: Vec<_> = policy.rules.iter().filter(|rule| rule.covers(namespace)).collect();
    let role = access.as_ref();
    let rules: Vec<_> = covering.iter().filter(|rule| role.is_none_or(|role| rule.allows_role(&role.arn))).collect();
    match tags {
        _ if covering.is_empty() => refused("bind any group"),
        _ if rules.is_empty() => refused("assume this role"),
        _ if rules.iter().any(|rule| rule.allows_tags(namespace, &[])) => Permit::Granted,
        None => Permit::NeedsTags,
        Some(tags) if rules.iter().any(|rule| rule.allows_tags(namespace, tags)) => Permit::GrantedByTags,
        Some(_) => refused("bind a group with these tags"),
    }
}

/// Whether the tenancy policy lets `spec.networking` open ports other than those of the binding's own pods and Service.
pub fn may_open_any_port(policy: &Tenancy, namespace: &Name, binding: &Binding, tags: &[(Box<str>, Box<str>)]) -> bool {
    !policy.enabled
        || policy.rules.iter().any(|rule| {
            let allows_role = binding.access.as_ref().is_none_or(|role| rule.allows_role(&role.arn));
            rule.any_port && rule.covers(namespace) && allows_role && rule.allows_tags(namespace, tags)
        })
}
