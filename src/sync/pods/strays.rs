//! Pods that wait on the gate of a binding that will never register them.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    cluster::View,
    model::{Instant, Name, ObjectKey, Problem, Reason, TargetType},
    schedule::Queue,
    sync::{context::Context, group::BindingInGroup},
};

#[derive(Debug, Default)]
pub struct Strays {
    /// For each binding, when each of its strays is let through.
    due: BTreeMap<ObjectKey, BTreeMap<Name, Instant>>,
    next_due: Queue<ObjectKey, Instant>,
}

impl Strays {
    /// `subject` is `None` if the binding does not exist.
    pub fn review(&mut self, key: &ObjectKey, subject: Option<BindingInGroup>, cx: &Context) {
        let earlier = self.due.remove(key).unwrap_or_default();
        let due_at = |name: &Name| earlier.get(name).copied().unwrap_or(cx.now + *cx.config.gates.release_after);
        let strays = subject.map(strays_of).unwrap_or_default();
        self.set(key, strays.into_iter().map(|name| (name.clone(), due_at(name))).collect());
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.next_due.first().map(|(at, _)| at)
    }

    /// A binding and those of its strays whose time has come. They come up again unless their gates open.
    pub fn take_due(&mut self, cx: &Context) -> Option<(ObjectKey, Vec<Name>)> {
        let key = self.next_due.pop_through(cx.now)?;
        let mut pods = self.due.remove(&key).unwrap_or_default();
        let mut names = Vec::new();
        for (name, at) in pods.iter_mut().filter(|(_, at)| **at <= cx.now) {
            names.push(name.clone());
            *at = cx.now + *cx.config.gates.release_after;
        }
        self.set(&key, pods);
        Some((key, names))
    }

    fn set(&mut self, key: &ObjectKey, pods: BTreeMap<Name, Instant>) {
        self.next_due.set(key, pods.values().min().copied());
        if !pods.is_empty() {
            self.due.insert(key.clone(), pods);
        }
    }
}

fn is_missing(lookup_failure: Option<&Problem>) -> bool {
    lookup_failure.is_some_and(|problem| problem.reason == Reason::TargetGroupNotFound)
}

/// None counts during a move, or while the group keeps targets that it no longer wants: a rollout would delete their pods.
fn strays_of<'a>(subject: BindingInGroup<'a>) -> Vec<&'a Name> {
    let BindingInGroup { cx, key, binding, tracked, .. } = subject;
    let desired = tracked.desired();
    let group_is_settled = match subject.managed_group() {
        Some(group) => group.members.trusted().is_some() && !group.awaits_replacements(),
        None => subject.group.is_none() && is_missing(tracked.assignment.unresolved.as_ref()),
    };
    let is_settled = group_is_settled && subject.second_group.is_none() && desired.braking.is_none();
    let service = binding.spec.as_ref().ok().and_then(|spec| cx.index.service(&key.sibling(&spec.service)));
    let has_gated_pods = cx.index.gated_pods(key).next().is_some();
    let Some(service) = service.filter(|_| has_gated_pods && is_settled) else { return Vec::new() };
    let wanted = desired.pods.iter().map(|(_, name, _)| name);
    let listed: BTreeSet<&Name> = wanted.chain(desired.excluded.iter().filter_map(|(_, name)| name.as_ref())).collect();
    let may_be_registered = |name: &Name| {
        // Whoever writes the slices of a Service without a selector may list any pod.
        let may_be_listed = service.selector.is_empty()
            || cx.index.pod(&key.namespace, name).is_some_and(|pod| service.selects(&pod.labels));
        tracked.target_type() != Some(TargetType::Instance) && (may_be_listed || listed.contains(name))
    };
    cx.index.gated_pods(key).filter(|name| !may_be_registered(name)).collect()
}
