//! The course of one run: a storm, a calm, a rest with a failover in it, and one closing scene.

use strum::IntoEnumIterator;

use super::{
    Sim,
    checker::Promise,
    cloud::list,
    faults::Fault,
    setup::{LONGEST_READ_LAG, USUAL_QUOTA},
    tally::{Count, Item},
    watches::Feed,
    world::{Backend, Kind, Life, PodState, pod_target},
};
use crate::{
    cluster::objects::Truth,
    model::{ObjectKey, Operation, Targets},
};

/// From the end of the last fault to when everything must be right. It covers a takeover, the two
/// reads after it, the longest backoff, the brake's graces and a round of the audit.
const CALM: u64 = 40_000;
/// From a change to its write, when nothing is wrong with that group.
pub const PROMPT: u64 = 3000;
/// Steps a second, above which an engine at rest is spinning.
const RESTLESS: u64 = 20;

impl Sim {
    pub(super) fn play(&mut self) {
        note!(self, "{:?}", self.setup);
        let mut closings: Vec<fn(&mut Self)> = vec![
            Self::bad_neighbours,
            Self::teardown,
            Self::relists,
            Self::fast_rollout,
            Self::held_swap,
            Self::held_move,
            Self::frozen_binding,
            Self::restored_etcd,
            Self::impaired_leader,
            Self::slow_writes,
            Self::drain,
            Self::scale_down,
        ];
        if self.setup.brake {
            closings.extend([Self::failed_probes, Self::missing_service]);
        }
        if self.setup.assists {
            closings = vec![Self::beside_lbc];
        }
        let closing = closings[self.random.usize(..closings.len())];
        self.keep_checking_reports();
        let scenes = [Self::storm, Self::calm, Self::rest, closing];
        for scene in scenes {
            if self.checker.violations.is_empty() {
                scene(self);
            }
        }
        self.tally.add(Item::Count(Count::Seconds), self.now.as_secs());
    }

    fn storm(&mut self) {
        self.populate();
        // Groups that others have filled show it by now.
        self.run_for(self.setup.read_lag.as_millis() as u64);
        for _ in 0..self.setup.replicas {
            self.after(0..500, Self::start_process);
        }
        let start = self.soon(0..4000);
        let end = self.soon(15_000..30_000);
        let change_gap = self.random.u64(600..2500);
        let fault_gap = self.random.u64(1500..6000);
        for (task, longest_gap) in [Self::change_something, Self::inject].into_iter().zip([change_gap, fault_gap]) {
            let mut time = start;
            while time < end {
                time += self.soon(0..longest_gap) - self.now;
                self.at(time.min(end), task);
            }
        }
        self.run_until(end);
        self.weather.trap = None;
    }

    fn calm(&mut self) {
        self.await_clear_weather();
        self.await_a_leader();
        note!(self, "=== calm");
        let now = self.cloud.instant(self.now);
        self.cloud.model.configure(now, |settings| settings.read_lag = settings.read_lag.min(LONGEST_READ_LAG));
        self.run_for(CALM);
        if self.setup.targets_per_group < USUAL_QUOTA {
            self.check_room_is_used();
            note!(self, "AWS raises the quota");
            let now = self.cloud.instant(self.now);
            self.cloud.model.configure(now, |settings| settings.targets_per_group = USUAL_QUOTA);
            self.run_for(CALM);
        }
        self.check_settled();
    }

    fn await_clear_weather(&mut self) {
        self.run_for(1);
        while self.weather.clears_at > self.now {
            self.run_until(self.weather.clears_at);
        }
    }

    fn rest(&mut self) {
        self.await_a_short_lease();
        note!(self, "=== rest");
        self.hand_addresses_to_other_owners();
        self.checker.at_rest = true;
        let before: Vec<_> = self.living().into_iter().map(|id| (id, self.process(id).steps)).collect();
        self.run_for(5000);
        for (id, steps) in before {
            let steps = self.process(id).steps - steps;
            if steps > RESTLESS * 5 {
                self.broken(Promise::Rest, format!("{id} took {steps} steps in 5 s"));
            }
        }
        self.fail_over();
        self.check_settled();
        self.checker.at_rest = false;
    }

    pub(super) fn fail_over(&mut self) {
        let fault = if self.random.bool() { Fault::Kill } else { Fault::Stop };
        self.end_leader(fault);
        self.run_for(15_000);
    }

    /// An address that was this cluster's in a shared group passes to another cluster.
    fn hand_addresses_to_other_owners(&mut self) {
        for group in
            (0..self.world.groups.len()).filter(|it| self.world.groups[*it].kind == Kind::Shared).collect::<Vec<_>>()
        {
            let Some(target) = self.world.free_addresses.pop().map(pod_target) else { return };
            self.cloud.meddle(self.now, &self.world.groups[group].arn, Operation::Register, &[target]);
            self.world.groups[group].foreign.insert(target);
        }
    }

    /// Gives the first app a Service, a binding and three ready pods on ready nodes.
    pub(super) fn mend_first_app(&mut self) {
        let unready = self.world.nodes.iter().filter(|(_, ready)| **ready != Truth::True).map(|(node, _)| *node);
        for node in unready.collect::<Vec<_>>() {
            self.set_node(node, Some(Truth::True));
        }
        let is_fit = |pod: &PodState| pod.life == Life::Running && pod.containers_ready && self.world.is_selected(pod);
        let unfit = self.world.pods_of(0).filter(|(_, pod)| !is_fit(pod));
        for key in unfit.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.delete_pod(&key);
        }
        for key in self.running_pods(0).iter().skip(3) {
            self.delete_pod(key);
        }
        for _ in self.running_pods(0).len()..3 {
            self.add_pod(0, true);
        }
        self.set_backend(0, Backend::Whole);
        self.bind(0);
        // Foreign targets would keep a binding that is new from writing at all.
        self.edit_binding(0, |binding| binding.observed_generation = binding.observed_generation.or(Some(0)));
        self.run_for(20_000);
    }

    /// Every list is taken again, slowly and with restarts, by a leader that has come to trust its index.
    fn relists(&mut self) {
        note!(self, "=== relists");
        self.mend_first_app();
        let Some(leader) = self.checker.leader(self.now) else { return };
        if let Some(node) = self.world.nodes.keys().next().copied() {
            self.replace_node(node);
        }
        self.run_for(CALM);
        self.checker.at_rest = true;
        let until = self.soon(4000..20_000);
        for feed in Feed::iter() {
            self.spoil_watch(Fault::ExpiredWatch, leader, feed, until);
        }
        self.run_for(CALM);
        self.check_settled();
    }

    /// The first app's own targets in a group must be those of `pods`.
    pub(super) fn expect_members_of(&mut self, group: usize, pods: &[ObjectKey], promise: Promise, when: &str) {
        let expected: Targets = pods.iter().map(|pod| pod_target(self.world.pods[pod].address)).collect();
        let state = &self.world.groups[group];
        let mut members = self.cloud.members(&state.arn);
        members.retain(|it| expected.contains(it) || !(state.foreign.contains(it) || state.strays.contains(it)));
        if members != expected {
            self.broken(promise, format!("{when}, group {group} has {} and not {}", list(&members), list(&expected)));
        }
    }

    fn expect_members(&mut self, pods: &[ObjectKey], when: &str) {
        self.expect_members_of(self.world.apps[0].group, pods, Promise::Brake, when);
    }

    /// Ends a pod in one of the three ways. A pod that is not ready may get its name and address.
    pub(super) fn end_pod(&mut self, pod: &ObjectKey) {
        match self.random.u8(..3) {
            0 => self.terminate(pod, 5000..6000),
            1 => self.finish(pod),
            _ => self.delete_pod(pod),
        }
        self.add_pod(0, false);
        self.run_for(PROMPT);
    }

    fn failed_probes(&mut self) {
        note!(self, "=== failed probes");
        self.mend_first_app();
        let pods = self.running_pods(0);
        for pod in &pods {
            let time = self.soon(0..6000);
            self.probe_at(time, pod, false);
        }
        self.run_for(6000 + PROMPT);
        self.expect_members(&pods, "with no pod ready");
        if self.random.bool() {
            self.fail_over();
            self.expect_members(&pods, "after a failover with no pod ready");
        }
        self.end_pod(&pods[0]);
        self.expect_members(&pods[1..], "after one of the unready pods ended");
        for pod in self.running_pods(0) {
            self.terminate(&pod, 5000..6000);
        }
        self.run_for(PROMPT);
        self.expect_members(&[], "scaled to zero");
    }

    fn missing_service(&mut self) {
        note!(self, "=== missing Service");
        self.mend_first_app();
        let pods = self.running_pods(0);
        let grace = self.config.brake.backend_grace.as_millis() as u64;
        let backend = if self.random.bool() { Backend::NoService } else { Backend::NoPort };
        self.set_backend(0, backend);
        self.run_for(grace * 9 / 10 - PROMPT);
        self.expect_members(&pods, "within the grace for a missing backend");
        self.end_pod(&pods[0]);
        self.expect_members(&pods[1..], "after a pod ended within that grace");
        self.run_for(grace / 5 + PROMPT);
        self.expect_members(&[], "after that grace");
    }

    fn beside_lbc(&mut self) {
        note!(self, "=== beside LBC");
        self.revive_lbc();
        self.run_for(1000);
        self.mend_first_app();
        for lbc_works in [true, false] {
            if !lbc_works {
                self.kill_lbc();
            }
            let before = self.tally.get(Item::Count(Count::AwsWrites));
            let old = self.running_pods(0).pop();
            self.add_pod(0, true);
            if let Some(old) = old {
                self.delete_pod(&old);
            }
            // A read may not show LBC's write until after the grace.
            self.run_for(self.config.lbc.grace.as_millis() as u64 + PROMPT * 2);
            let writes = self.tally.get(Item::Count(Count::AwsWrites)) - before;
            let (missing, extra) = self.faults_of(self.world.apps[0].group);
            let in_sight = self.setup.read_lag < super::ms(1000);
            if !missing.is_empty() || !extra.is_empty() || (lbc_works && in_sight && writes > 0) {
                self.broken(
                    Promise::Assist,
                    format!("{writes} writes left {} missing and {} extra", list(&missing), list(&extra)),
                );
            }
        }
    }

    /// Deletes everything. What an engine still holds then, it would hold for good.
    fn teardown(&mut self) {
        note!(self, "=== teardown");
        let forced = self.random.bool();
        for app in 0..self.world.apps.len() {
            self.unbind(app);
        }
        if forced {
            // Someone takes the finalizers off in the middle of the cleanup, which leaves targets behind.
            let patience = self.random.u64(..200);
            self.run_for(patience);
            for app in 0..self.world.apps.len() {
                self.edit_binding(app, |it| it.finalizers.clear());
            }
        } else {
            self.run_for(15_000);
            self.check_settled();
        }
        self.delete_all_pods();
        for app in 0..self.world.apps.len() {
            self.set_backend(app, Backend::NoService);
        }
        self.run_for(15_000);
        for id in self.living() {
            for (part, text) in self.process(id).engine.dump() {
                if text.contains("app-") || text.contains("group-") {
                    self.broken(Promise::Memory, format!("{id} still has {part}: {text}"));
                }
            }
        }
    }

    fn delete_all_pods(&mut self) {
        for pod in self.world.pods.keys().cloned().collect::<Vec<_>>() {
            self.delete_pod(&pod);
        }
    }

    /// Has the same processes live through rounds of changes. Returns the size of their state after each.
    pub(super) fn wear(&mut self, rounds: usize) -> Vec<usize> {
        self.populate();
        for _ in 0..self.setup.replicas {
            self.start_process();
        }
        let round = |_| {
            for _ in 0..150 {
                self.change_something();
                self.run_for(1000);
            }
            self.await_clear_weather();
            self.delete_all_pods();
            // No address comes twice, so nothing that is kept by address can hide.
            self.world.free_addresses.clear();
            for app in 0..self.world.apps.len() {
                self.bind(app);
            }
            self.run_for(self.config.brake.window.as_millis() as u64 + CALM);
            self.check_settled();
            let dumps = self.living().into_iter().flat_map(|id| self.process(id).engine.dump());
            dumps.map(|(_, text)| text.len()).sum()
        };
        (0..rounds).map(round).collect()
    }
}
