//! What the webhooks give the new pods of a binding.

use crate::{
    cluster::View,
    model::{Reason, TargetType},
    plan,
    sync::{context::GatePolicy, group::BindingInGroup, outbox::Injection},
};

/// `None` unless the binding would register the pods that its Service selects.
pub fn injection(subject: BindingInGroup) -> Option<Injection> {
    let BindingInGroup { cx, key, binding, tracked, .. } = subject;
    let spec = binding.spec.as_ref().ok()?;
    let service = cx.index.service(&key.sibling(&spec.service)).filter(|service| !service.selector.is_empty())?;
    let is_of_pods = tracked.target_type().or(spec.target_type) == Some(TargetType::Ip);
    // A standby looks up no tags, and goes by what the leader found.
    let is_forbidden = tracked.assignment.undecided && cx.is_recorded_as(key, Reason::Forbidden);
    // LBC opens the gates of the bindings that are left to it.
    let is_served = tracked.assignment.frozen.as_ref().is_none_or(|problem| problem.reason == Reason::LeftToLbc);
    let has_a_say = is_served && !is_forbidden && (subject.rival().is_none() || subject.managed_group().is_some());
    if binding.deleting || !is_of_pods || !has_a_say {
        return None;
    }
    let propagation = plan::propagation(binding, tracked.assignment.claim.as_deref(), &cx.config.drain);
    Some(Injection {
        selector: service.selector.clone(),
        has_a_gate: cx.policy.gates == GatePolicy::Manage || cx.policy.yields_to_lbc,
        sleep: propagation + *cx.config.drain.slack,
    })
}
