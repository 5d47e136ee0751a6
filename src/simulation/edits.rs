//! What users do that could cut traffic by mistake: they swap selectors, move bindings, and add targets by hand.

use std::net::Ipv4Addr;

use super::{
    Sim,
    world::{Colour, Kind, node_target, pod_target},
};
use crate::model::{ObjectKey, Operation, Target};

/// An app moves among so many groups.
const GROUPS_OF_AN_APP: usize = 3;

/// The targets that a person may add to a group of this kind.
pub fn added_by_hand(kind: Kind) -> Vec<Target> {
    match kind {
        Kind::Shared => Vec::new(),
        Kind::Instances => [991, 992].map(node_target).into(),
        Kind::Pods | Kind::GatedPods => [1, 2].map(|host| pod_target(Ipv4Addr::new(10, 9, 1, host))).into(),
    }
}

impl Sim {
    /// Starts pods of the other colour, and has the Service select them. Returns the pods that it has left.
    pub(super) fn swap_selector(&mut self, app: usize, are_ready: bool, fail_checks: bool) -> Vec<ObjectKey> {
        let left = self.running_pods(app);
        let serving = self.pods_that_serve(app);
        let state = &mut self.world.apps[app];
        state.colour = if state.colour == Colour::Blue { Colour::Green } else { Colour::Blue };
        note!(self, "the Service {} selects {:?}", self.world.apps[app].key, self.world.apps[app].colour);
        for pod in self.world.pods.values_mut().filter(|pod| pod.app == app) {
            pod.has_served = false;
        }
        self.mark_last_working(app, self.world.apps[app].group, &serving);
        for _ in 0..self.random.usize(1..=2) {
            let Some(pod) = self.add_pod(app, false) else { break };
            self.edit_pod(&pod, |pod| {
                pod.containers_ready = are_ready;
                pod.fails_checks = fail_checks;
            });
        }
        self.set_backend(app, self.world.apps[app].backend);
        left
    }

    /// The new pods come to work sooner or later, and most of the old ones are stopped.
    pub(super) fn swap_for_a_release(&mut self, app: usize) {
        let (are_ready, fail_checks) = (self.random.bool(), self.random.bool());
        for pod in self.swap_selector(app, are_ready, fail_checks) {
            if self.chance(70) {
                let time = self.soon(1000..15_000);
                self.with_pod_at(time, &pod, |sim, pod| sim.terminate(pod, 0..3000));
            }
        }
        for pod in self.running_pods(app) {
            let (ready, mended) = (self.soon(0..3000), self.soon(1000..12_000));
            self.probe_at(ready, &pod, true);
            self.with_pod_at(mended, &pod, |sim, pod| sim.edit_pod(pod, |pod| pod.fails_checks = false));
        }
    }

    pub(super) fn move_binding(&mut self, app: usize) {
        if self.world.apps[app].live_binding().is_none() {
            return;
        }
        let old = self.world.apps[app].group;
        let others: Vec<usize> = self.world.apps[app].groups().filter(|group| *group != old).collect();
        let goes_back = others.len() + 1 == GROUPS_OF_AN_APP || self.random.bool();
        let new = match self.pick(others).filter(|_| goes_back) {
            Some(group) => group,
            None => self.add_group(self.world.groups[old].kind, None),
        };
        self.move_binding_to(app, new);
    }

    pub(super) fn move_binding_to(&mut self, app: usize, new: usize) {
        let serving = self.pods_that_serve(app);
        let state = &mut self.world.apps[app];
        let old = std::mem::replace(&mut state.group, new);
        state.former_groups.insert(old);
        note!(self, "the binding {} names group {new}", self.world.apps[app].key);
        self.checker.binding_moved(old, new);
        self.mark_last_working(app, old, &serving);
        self.edit_binding(app, |binding| binding.generation += 1);
    }

    pub(super) fn set_invalid(&mut self, app: usize, is_invalid: bool) {
        if self.world.apps[app].live_binding().is_some() {
            self.edit_binding(app, |binding| {
                binding.is_invalid = is_invalid;
                binding.generation += 1;
            });
        }
    }

    pub(super) fn invalidate_for_a_while(&mut self, app: usize) {
        self.set_invalid(app, true);
        let time = self.soon(100..12_000);
        self.weather.lasts_until(time);
        self.at(time, move |sim| sim.set_invalid(app, false));
    }

    pub(super) fn add_foreign_target(&mut self, group: usize) {
        let Some(target) = self.pick(added_by_hand(self.world.groups[group].kind)) else { return };
        // One that comes back to life could be removed on the word of a read from just before.
        if !self.checker.has_seen(group, &target) && self.register_by_hand(group, target) {
            self.world.groups[group].foreign.insert(target);
            self.observe_members(group);
        }
    }

    /// It stays registered, and fails its checks.
    pub(super) fn end_foreign_target(&mut self, group: usize) {
        let state = &mut self.world.groups[group];
        if state.kind != Kind::Shared
            && let Some(target) = state.foreign.pop_first()
        {
            state.strays.insert(target);
            note!(self, "the foreign target {target} of group {group} ends");
            self.observe_members(group);
        }
    }

    /// Returns whether there was room.
    fn register_by_hand(&mut self, group: usize, target: Target) -> bool {
        note!(self, "someone registers {target} in group {group}");
        let arn = self.world.groups[group].arn.clone();
        self.cloud.meddle(self.now, &arn, Operation::Register, &[target]);
        self.cloud.members(&arn).contains(&target)
    }
}
