//! Promise 8: marks the pods that a swap or a move leaves as their app's last working targets.
//!
//! A mark is taken off for good as soon as anything allows the pod's removal.

use super::{
    Sim,
    clock::{Time, ms},
    setup::USUAL_QUOTA,
    tally::Count,
    world::{Backend, LastWorking, Life, PodState, pod_target},
};
use crate::{
    cluster::objects::Truth,
    model::{ObjectKey, Target},
};

/// A target that has answered for so long is healthy in every read that can still be on its way.
const SURELY_HEALTHY: Time = ms(6000);

impl Sim {
    /// The app's pods that are wanted and healthy in its group, unless a move is under way.
    pub(super) fn pods_that_serve(&self, app: usize) -> Vec<ObjectKey> {
        let group = self.world.apps[app].group;
        let record = self.api.records.get(&self.world.apps[app].key).and_then(|stored| stored.record.as_deref());
        let is_at_home =
            record.is_some_and(|it| it.is_about(&self.world.groups[group].arn) && it.second_group().is_none());
        // A full group gives up some to make room.
        if !is_at_home || self.setup.targets_per_group < USUAL_QUOTA {
            return Vec::new();
        }
        let serves = |pod: &PodState| {
            let target = pod_target(pod.address);
            let since = self.health.answering_since(group, &target).zip(self.checker.protected_since(group, &target));
            since.is_some_and(|(answering, protected)| {
                answering.max(protected).max(pod.created) + SURELY_HEALTHY < self.now
            })
        };
        self.world.pods_of(app).filter(|(_, pod)| serves(pod)).map(|(key, _)| key.clone()).collect()
    }

    pub(super) fn mark_last_working(&mut self, app: usize, group: usize, serving: &[ObjectKey]) {
        self.world.apps[app].edited_at = self.now;
        for (key, pod) in self.world.pods.iter_mut().filter(|(_, pod)| pod.app == app) {
            pod.last_working = serving.contains(key).then_some(LastWorking { group, plain_since: pod.created });
        }
    }

    /// After any change to the app.
    pub(super) fn review_last_working(&mut self, app: usize) {
        let state = &self.world.apps[app];
        let selected = || self.world.pods_of(app).map(|(_, pod)| pod).filter(|pod| self.world.is_selected(pod));
        let successor = selected().filter(|pod| pod.life == Life::Running).map(|pod| pod.created).min();
        // An address that was a member before its pod came may be healthy already, or be taken for so.
        let members = self.cloud.members(&self.world.groups[state.group].arn);
        let is_old_member = |pod: &PodState| {
            let target = pod_target(pod.address);
            members.contains(&target)
                && self.health.joined(state.group, &target).is_none_or(|at| at <= pod.created.max(state.edited_at))
        };
        let is_replaced = selected().any(is_old_member);
        let has_sharer =
            self.world.apps.iter().any(|other| other.key != state.key && other.groups().any(|it| state.has_named(it)));
        let is_ordered = state.live_binding().is_none() || state.backend != Backend::Whole;
        let successor = successor.filter(|_| !is_replaced && !has_sharer && !is_ordered);

        let nodes = &self.world.nodes;
        for pod in self.world.pods.values_mut().filter(|pod| pod.app == app) {
            let is_well =
                pod.life == Life::Running && pod.containers_ready && nodes.get(&pod.node) == Some(&Truth::True);
            pod.last_working = pod
                .last_working
                .filter(|_| is_well)
                .zip(successor)
                .map(|(mark, created)| LastWorking { plain_since: mark.plain_since.max(created), ..mark });
        }
    }

    /// A member of the group is about to turn healthy.
    pub(super) fn replacement_works(&mut self, group: usize, target: &Target) {
        let is_it = |pod: &&PodState| pod_target(pod.address) == *target && self.world.is_selected(pod);
        let apps: Vec<usize> = self.world.pods.values().filter(is_it).map(|pod| pod.app).collect();
        for app in apps.into_iter().filter(|app| self.world.apps[*app].group == group).collect::<Vec<_>>() {
            if self.world.pods_of(app).any(|(_, pod)| pod.last_working.is_some()) {
                self.tally.count(Count::HoldsUntilReplaced);
            }
            self.mark_last_working(app, group, &[]);
        }
    }

    /// Whether a process whose view is no older than `horizon` must keep the target.
    pub(super) fn is_last_working(&self, group: usize, target: &Target, horizon: Time) -> bool {
        let mut marks = self
            .world
            .pods
            .values()
            .filter(|pod| pod_target(pod.address) == *target)
            .filter_map(|pod| pod.last_working);
        marks.any(|mark| mark.group == group && mark.plain_since < horizon)
    }
}
