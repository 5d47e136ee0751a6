//! Checks the index against the API server before a write that a lagging watch could make wrong.
//!
//! The watches run apart from each other and from the last leader's. So what the index lacks
//! may only be late, and a write that rests on such a lack is confirmed by fresh reads first.

mod check;
mod stakes;
mod view;

use std::collections::BTreeSet;

pub use check::SnapshotCheck;
use stakes::{Gaps, nodes_at_stake, pods_at_stake, witnesses};
use tracing::warn;
use view::FreshView;

use super::{Bindings, TrackedBinding};
use crate::{
    cluster::{
        View,
        binding::Binding,
        requests::{Ask, NodeChoice, Snapshot},
    },
    model::{Name, ObjectKey, Operation, Target, TargetType, Targets},
    plan::{self, Backend, Brake, Desired, Scene},
    sync::context::Context,
};

/// More nodes than this are listed, not read one by one.
const MOST_NAMED_NODES: usize = 32;

impl TrackedBinding {
    /// The record shows a later cluster than the index, and no snapshot has settled which is right.
    pub fn is_behind_record(&self, cx: &Context) -> bool {
        let Some(binding) = cx.index.binding(&self.key) else { return false };
        let Some(stored) = cx.index.stored_record(&self.key) else { return false };
        let Some(record) = &stored.record else { return false };
        !self.term.snapshot.is_settled()
            && plan::is_behind(binding, record, &self.indexed)
            && !self.term.snapshot.shows_caught_up(&self.indexed, stored.version)
    }

    /// Whether this write needs no snapshot, or has had one that agrees with it.
    pub fn is_confirmed(&self, operation: Operation, target: Target, cx: &Context) -> bool {
        !self.needs_snapshot_for(operation, target, cx) || self.term.snapshot.confirms(operation, target, cx.now)
    }

    fn needs_snapshot_for(&self, operation: Operation, target: Target, cx: &Context) -> bool {
        // LBC keeps no record that could show the index to be behind it.
        if cx.policy.assists() {
            return true;
        }
        let rests_on_a_lack = self.assignment.leaving
            || self.assignment.second_group.is_some()
            || self.indexed.backend != Backend::Found
            || (self.indexed.slices.is_empty() && self.target_type() == Some(TargetType::Ip))
            || !self.indexed.unknown_pods.is_empty();
        let has_witnesses = cx.brake().is_some_and(|settings| !Brake::witnesses(&self.indexed, settings).is_empty());
        let rests_on_a_witness = has_witnesses && self.indexed.unready_at(&target).is_some();
        let rests_on_a_node = target.address().is_none()
            || self.indexed.out_for_node.binary_search_by_key(&target, |(it, _)| *it).is_ok();
        let is_doubtful = rests_on_a_lack || rests_on_a_witness || rests_on_a_node;
        operation == Operation::Deregister
            && (is_doubtful || !self.term.snapshot.vouches_for(&cx.index) || self.is_selected_but_unlisted(target, cx))
    }

    /// The slices may be ahead of the Service, whose new selector would call for a wait.
    fn is_selected_but_unlisted(&self, target: Target, cx: &Context) -> bool {
        let is_selected =
            self.service.as_ref().is_some_and(|service| cx.index.selected_pod(service, &target).is_some());
        is_selected && !self.indexed.excludes(target.id)
    }

    /// The targets that the binding wants in a snapshot.
    fn plan_fresh(&mut self, view: &FreshView, binding: &Binding, members: Option<&Targets>, cx: &Context) -> Desired {
        let fresh = self.plan_in(view, binding, cx);
        // The brake has not met the unready pods that the index lacks.
        if let (Some(settings), Some(members)) = (cx.brake(), members)
            && !fresh.unready.is_empty()
        {
            let recorded_at = self.members_dated(cx);
            let scene = Scene { view, namespace: &self.key.namespace, settings, now: cx.now };
            if self.brake.adopt(members, &fresh, recorded_at, &scene) {
                return self.plan_in(view, binding, cx);
            }
        }
        fresh
    }
}

impl Bindings {
    /// `members` are those of the binding's group.
    pub fn snapshot_request(&self, tracked: &TrackedBinding, members: Option<&Targets>, cx: &Context) -> Option<Ask> {
        let binding = cx.index.binding(&tracked.key)?;
        let service = binding.spec.as_ref().ok().map(|spec| spec.service.clone());
        let witnesses = witnesses(&tracked.indexed, members, cx);
        let mut pods: BTreeSet<&Name> = pods_at_stake(&tracked.indexed, members).chain(witnesses).collect();
        let node_of = |pod| cx.index.pod(&tracked.key.namespace, pod)?.node.as_ref();
        let mut nodes: BTreeSet<&Name> = witnesses.iter().filter_map(node_of).collect();
        let of_members = nodes_at_stake(&tracked.indexed, members, &cx.index);
        nodes.extend(of_members.iter().map(|(_, node)| node));
        if let Some(more) = tracked.term.snapshot.more() {
            pods.extend(&more.pods);
            nodes.extend(&more.nodes);
        }
        let nodes_are_vouched = self.term.nodes_vouched == Some(cx.index.feeds.outages());
        let may_lack_a_node = tracked.has_an_instance_group() && !nodes_are_vouched;
        let nodes = if may_lack_a_node || nodes.len() > MOST_NAMED_NODES {
            NodeChoice::All
        } else {
            NodeChoice::Named(nodes.into_iter().cloned().collect())
        };
        Some(Ask::Snapshot { service, pods: pods.into_iter().cloned().collect(), nodes })
    }

    /// Returns false if it settled nothing, and the next is unlikely to until a watch has caught up.
    pub fn snapshot_answered(
        &mut self,
        key: &ObjectKey,
        snapshot: &Snapshot,
        members: Option<&Targets>,
        cx: &Context,
    ) -> bool {
        let (Some(binding), Some(tracked)) = (cx.index.binding(key), self.all.get_mut(key)) else { return false };
        if snapshot.binding_crd_is_going {
            if !tracked.term.crd_is_going {
                warn!(binding = key.to_string(), "the TargetGroupBinding CRD is being deleted; the targets stay");
            }
            tracked.term.crd_is_going = true;
            return binding.deleting;
        }
        let identity = |it: &Binding| (it.uid, it.generation, it.deleting, it.keeps_targets, it.adopts, it.podless);
        if snapshot.binding.as_ref().map(identity) != Some(identity(binding)) {
            return false;
        }
        // Which pods are still selected is always taken from the index.
        let indexed_service = tracked.service.as_ref().and_then(|service| cx.index.service(service));
        if snapshot
            .service
            .as_ref()
            .zip(indexed_service)
            .is_some_and(|(fresh, indexed)| fresh.selector != indexed.selector)
        {
            return false;
        }
        if let Some(nodes) = &snapshot.nodes {
            let same = nodes.len() == cx.index.nodes().len()
                && nodes.iter().all(|(name, node)| cx.index.node(name) == Some(node));
            self.term.nodes_vouched = same.then(|| cx.index.feeds.outages());
        }

        let view = FreshView::new(snapshot, &cx.index);
        let fresh = tracked.plan_fresh(&view, binding, members, cx);
        let Gaps { unsure, more } = Gaps::of(&fresh, &view, members, cx);
        let is_complete = more.is_none();
        // Any pod or node that is missing may be the one that puts an instance in.
        let is_agreed = |target: &Target| {
            let is_sure = if target.address().is_some() { !unsure.contains(&target.place()) } else { is_complete };
            is_sure && fresh.targets.contains(target) == tracked.desired().targets.contains(target)
        };
        let confirmed: BTreeSet<_> =
            tracked.term.snapshot.writes_asked().filter(|(_, target)| is_agreed(target)).collect();

        let confirms_a_write = !confirmed.is_empty();
        let agrees = fresh.has_same_targets(&tracked.indexed) && fresh.slices == tracked.indexed.slices;
        let check = &mut tracked.term.snapshot;
        // If the index moved while the snapshot was under way, either could be the newer.
        let is_conclusive = agrees || !check.index_has_moved();
        check.answered(confirmed, &fresh, more, cx.now);
        if is_complete && agrees {
            check.agreed(&cx.index);
        } else if is_complete && is_conclusive {
            check.overrule(fresh, cx.now);
        }
        is_conclusive || confirms_a_write
    }
}
