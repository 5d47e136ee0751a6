//! Which pods and nodes a snapshot must fetch, because a removal rests on what the index says of them.

use std::collections::{BTreeMap, BTreeSet};

use super::{check::More, view::FreshView};
use crate::{
    cluster::View,
    model::{Name, Target, TargetId, Targets},
    plan::{Brake, Desired},
    sync::context::Context,
};

/// Pods that a slice lists and `desired` leaves out, if they are registered or may only be late.
pub fn pods_at_stake<'a>(desired: &'a Desired, members: Option<&'a Targets>) -> impl Iterator<Item = &'a Name> {
    let is_registered = move |target: &Target| members.is_some_and(|members| target.has_place_in(members));
    let registered = desired.excluded.iter().filter(move |(target, _)| is_registered(target));
    let in_second_group = desired.in_second_group.iter().flat_map(|there| &there.unknown_pods);
    registered.filter_map(|(_, pod)| pod.as_ref()).chain(&desired.unknown_pods).chain(in_second_group)
}

/// The members that `desired` leaves out for the state of a node, each with that node.
///
/// A watch that lags replays the past, so the node may be well again by now.
pub fn nodes_at_stake(desired: &Desired, members: Option<&Targets>, view: &impl View) -> Vec<(Target, Name)> {
    let Some(members) = members else { return Vec::new() };
    let of_pods = desired.out_for_node.iter().filter(|(target, _)| target.has_place_in(members));
    let mut at_stake: Vec<_> = of_pods.filter(|(target, _)| !desired.targets.contains(target)).cloned().collect();

    let wanted: BTreeSet<TargetId> = desired.targets.iter().map(|target| target.id).collect();
    let unwanted = members.iter().filter(|member| member.address().is_none() && !wanted.contains(&member.id));
    let instances: BTreeMap<TargetId, Target> = unwanted.map(|member| (member.id, *member)).collect();
    if !instances.is_empty() {
        for (name, node) in view.nodes() {
            if let Some(member) = node.instance.and_then(|id| instances.get(&TargetId::Instance(id))) {
                at_stake.push((*member, name.clone()));
            }
        }
    }
    at_stake
}

/// The pods that alone keep the brake from holding some member.
pub fn witnesses<'a>(desired: &'a Desired, members: Option<&Targets>, cx: &Context) -> &'a [Name] {
    let (Some(settings), Some(members)) = (cx.brake(), members) else { return &[] };
    if !desired.unready.iter().any(|holder| holder.target.has_place_in(members)) {
        return &[];
    }
    Brake::witnesses(desired, settings)
}

/// What a snapshot that gave `fresh` has left out.
pub struct Gaps {
    /// Targets whose absence from `fresh` one of the missing objects may overturn.
    pub unsure: Targets,
    /// What to fetch next time. `None` if it is complete.
    pub more: Option<More>,
}

impl Gaps {
    pub fn of(fresh: &Desired, view: &FreshView, members: Option<&Targets>, cx: &Context) -> Self {
        let unfetched = fresh.excluded.iter().filter(|(_, pod)| pod.as_ref().is_some_and(|pod| !view.has_fetched(pod)));
        let mut unsure: Targets = unfetched.map(|(target, _)| target.place()).collect();
        let mut more = More { pods: pods_at_stake(fresh, members).cloned().collect(), nodes: Vec::new() };
        let mut is_complete = more.pods.iter().all(|pod| view.has_fetched(pod));
        for (target, node) in nodes_at_stake(fresh, members, view) {
            if !view.has_fetched_node(&node) {
                is_complete = false;
                unsure.insert(target.place());
            }
            more.nodes.push(node);
        }
        if !witnesses(fresh, members, cx).iter().all(|pod| view.has_fetched_with_its_node(pod)) {
            // The index was wrong about a witness, so none of the others is taken on trust.
            is_complete = false;
            unsure.extend(fresh.unready.iter().map(|holder| holder.target.place()));
            let unready = fresh.unready.iter().filter_map(|holder| holder.pod.as_ref()).map(|(name, _)| name);
            more.pods.extend(unready.filter(|pod| view.has_fetched(pod)).chain(&fresh.gated).cloned());
            more.nodes.extend(fresh.nodes.iter().cloned());
        }
        Self { unsure, more: if is_complete { None } else { Some(more) } }
    }
}
