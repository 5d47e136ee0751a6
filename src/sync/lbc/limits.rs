//! What `assist` must leave to LBC, however late that is.

use crate::{
    cluster::binding::Binding,
    model::{Family, GroupInfo, Operation, Problem, Reason, TargetType, Targets},
    plan::{Desired, Diff},
};

fn left_to_lbc(why: &str) -> Option<Problem> {
    Some(Problem::new(Reason::LeftToLbc, format!("left to LBC: {why}")))
}

/// Why `assist` must keep away from a binding, whatever its group holds.
pub fn binding_left_to_lbc(binding: &Binding, group: Option<&GroupInfo>) -> Option<Problem> {
    let spec = binding.spec.as_ref().ok()?;
    if binding.deleting {
        return left_to_lbc("it is being deleted, and the cleanup goes with LBC's finalizer");
    }
    if binding.shared {
        return left_to_lbc("the targets of a shared group must be listed in LBC's ConfigMap first");
    }
    if !binding.has_finalizer() {
        return left_to_lbc("LBC has not adopted it, so nothing would clean up after it");
    }
    let implied_family = spec.family.is_none() && group.is_some_and(|group| group.ip_address_type != Family::Ipv4);
    if !binding.names_arn() || spec.target_type.is_none() || implied_family {
        return left_to_lbc("LBC needs targetGroupARN, targetType and, for IPv6, ipAddressType: set them");
    }
    None
}

/// Why `own` keeps away from a binding while it yields. That LBC may not serve the binding at all.
pub fn binding_put_off(binding: &Binding, is_moving: bool) -> Option<Problem> {
    if is_moving {
        return left_to_lbc("it names another group, and the old one is emptied once LBC has stopped");
    }
    if binding.podless {
        return left_to_lbc("by LBC's rules, the targets of its podless endpoints would be removed");
    }
    None
}

/// Why `assist` must not make the pending change of a group that so many `bindings` name.
pub fn change_left_to_lbc(
    bindings: usize,
    binding: &Binding,
    target_type: Option<TargetType>,
    desired: &Desired,
    members: Option<&Targets>,
    diff: &Diff,
) -> Option<Problem> {
    if bindings > 1 {
        return left_to_lbc("several bindings name this group, so LBC wants no one set: delete all but one");
    }
    if target_type == Some(TargetType::Instance) && desired.skipped.is_some() {
        return left_to_lbc("LBC changes nothing while an eligible node has no EC2 instance in spec.providerID");
    }
    let needs_rules = !diff.is_empty() && binding.spec.as_ref().is_ok_and(|spec| spec.ingress.is_some());
    let has_new_spec = binding.observed_generation != Some(binding.generation);
    if needs_rules && (has_new_spec || members.is_some_and(|members| adds_a_port(diff, members))) {
        return left_to_lbc("a new port or spec needs its security group rules before its targets");
    }
    None
}

fn adds_a_port(diff: &Diff, members: &Targets) -> bool {
    let mut added = diff.pending(Operation::Register).keys();
    !members.is_empty() && added.any(|new| members.iter().all(|member| member.port != new.port))
}
