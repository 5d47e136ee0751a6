//! Which readiness gates the webhook gives a new pod.

use std::collections::BTreeMap;

use crate::{
    cluster::{View, labels::LabelSet},
    model::{Name, Reason, TargetType},
    sync::{
        binding::Bindings,
        context::Context,
        group::{BindingInGroup, Groups},
    },
};

/// The bindings that a new pod with these labels should wait on: those that would register it.
pub fn gates_for_new_pod(
    namespace: &Name,
    labels: &BTreeMap<String, String>,
    bindings: &Bindings,
    groups: &Groups,
    cx: &Context,
) -> Vec<Name> {
    let labels = &LabelSet::from(labels.clone());
    let local = bindings.in_namespace(namespace).filter_map(|tracked| groups.of_binding(&tracked.key, bindings, cx));
    local.filter(|subject| would_register(*subject, labels)).map(|subject| subject.key.name.clone()).collect()
}

fn would_register(subject: BindingInGroup, labels: &LabelSet) -> bool {
    let BindingInGroup { cx, key, binding, tracked, .. } = subject;
    let Ok(spec) = &binding.spec else { return false };
    let is_of_pods = tracked.target_type().or(spec.target_type) == Some(TargetType::Ip);
    let selects = cx.index.service(&key.sibling(&spec.service)).is_some_and(|service| service.selects(labels));
    // A standby looks up no tags, and goes by what the leader found.
    let is_forbidden = tracked.assignment.undecided && cx.is_recorded_as(key, Reason::Forbidden);
    // LBC opens the gates of the bindings that are left to it.
    let is_served = tracked.assignment.frozen.as_ref().is_none_or(|problem| problem.reason == Reason::LeftToLbc);
    let has_a_say = is_served && !is_forbidden && (subject.rival().is_none() || subject.managed_group().is_some());
    !binding.deleting && is_of_pods && selects && has_a_say
}
