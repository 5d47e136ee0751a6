//! The closing scenes for promise 9: a node is drained through any replica, or many applications scale down at once.

use super::{
    Sim,
    checker::Promise,
    clock::ms,
    faults::Fault,
    process::Stage,
    tally::Count,
    world::{Kind, Life, pod_target},
};
use crate::{leader::Fitness, model::ObjectKey, sync::Eviction};

const APPS: usize = 70;
/// The default for an ALB.
const PROPAGATION: u64 = 20_000;
/// The default slack.
const SLACK: u64 = 10_000;
/// How often `kubectl drain` asks again.
const RETRY: u64 = 5000;
/// Longer than the quota needs for a removal and a registration in every group.
const LONGEST_DRAIN: u64 = 70_000;
/// For a registration, behind removals that fill the queue for half a minute.
const LONGEST_WAIT: u64 = 22_000;

impl Sim {
    pub(super) fn drain(&mut self) {
        note!(self, "=== drain");
        self.mend_first_app();
        let pods: Vec<ObjectKey> = (0..APPS).filter_map(|_| self.add_sleeping_app()).collect();
        self.run_for(45_000);
        self.check_settled();

        for pod in pods.clone() {
            self.after(0..200, move |sim| sim.evict(pod));
        }
        if self.random.bool() {
            self.after(0..15_000, |sim| sim.end_leader(Fault::Stop));
        }
        self.run_for(LONGEST_DRAIN);
        if let Some(pod) = pods.iter().find(|key| self.world.pods.get(key).is_some_and(|it| it.life == Life::Running)) {
            self.broken(Promise::Drain, format!("the eviction of {pod} is still held"));
        }
        self.run_for(SLACK + PROPAGATION);
        self.check_settled();
    }

    /// Returns its pod on the drained node. Some have no other.
    fn add_sleeping_app(&mut self) -> Option<ObjectKey> {
        let group = self.add_group(Kind::Pods, None);
        let app = self.add_app(group);
        let pod = self.running_pods(app).pop()?;
        self.edit_pod(&pod, |pod| pod.sleep = Some(ms(SLACK + PROPAGATION)));
        Some(pod)
    }

    fn evict(&mut self, pod: ObjectKey) {
        let serving = self.living().into_iter().filter(|id| {
            let process = self.process(*id);
            process.stage == Stage::Running && process.engine.fitness() == Fitness::Warm
        });
        let Some(id) = self.pick(serving.collect()) else { return self.after(100..200, move |sim| sim.evict(pod)) };
        let (eviction, now) = (Eviction { pod: pod.clone(), grace: None, is_dry_run: false }, self.reading(id));
        let verdict = self.process_mut(id).engine.review_eviction(&eviction, now);
        if verdict.is_err() {
            self.tally.count(Count::HeldEvictions);
            return self.after(RETRY..RETRY + 50, move |sim| sim.evict(pod));
        }
        let state = &self.world.pods[&pod];
        let (app, target) = (state.app, pod_target(state.address));
        self.stop_after_sleep(&pod, SLACK + PROPAGATION);
        self.after(500..3000, move |sim| {
            sim.add_pod(app, true);
        });
        // A deadline is read off the API server's clock.
        if !self.setup.skewed_clocks {
            self.at(self.now + ms(SLACK), move |sim| {
                if sim.cloud.members(&sim.world.groups[sim.world.apps[app].group].arn).contains(&target) {
                    sim.broken(Promise::Drain, format!("{target} is still registered at its deadline"));
                }
            });
        }
    }

    fn stop_after_sleep(&mut self, pod: &ObjectKey, sleep: u64) {
        let now = self.now;
        self.edit_pod(pod, |pod| (pod.sleep, pod.deleted) = (Some(ms(sleep)), Some(now)));
        self.terminate(pod, sleep..sleep + 1);
    }

    /// Nothing can pace these removals, and they are more than the quota can serve.
    pub(super) fn scale_down(&mut self) {
        note!(self, "=== scale-down");
        self.mend_first_app();
        let mut apps = Vec::new();
        for _ in 0..APPS {
            let group = self.add_group(Kind::Pods, None);
            let app = self.add_app(group);
            for _ in self.running_pods(app).len()..3 {
                self.add_pod(app, true);
            }
            apps.push(app);
        }
        self.run_for(45_000);
        self.add_pod(0, true);
        for _ in 0..2 {
            for app in &apps {
                let Some(pod) = self.running_pods(*app).pop() else { continue };
                self.stop_after_sleep(&pod, 3 * PROPAGATION);
            }
            self.run_for(LONGEST_WAIT / 2);
        }
        if !self.faults_of(self.world.apps[0].group).0.is_empty() {
            self.broken(Promise::Drain, "a registration starves behind the removals".into());
        }
    }
}
