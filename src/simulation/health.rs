//! The load balancer's health checks, which follow the pods and nodes after a delay.

use std::collections::BTreeMap;

use testbed::aws::{self as model, Health};

use super::{
    Sim,
    clock::{Time, ms},
    tally::Count,
    world::{Life, World, node_target, pod_target},
};
use crate::{cluster::objects::Truth, model::Target};

/// How long a target must fail, or pass, before AWS says so.
const THRESHOLD: Time = ms(2000);
/// Just short of the time after which AWS's model calls a new target healthy.
const ALMOST_HEALTHY: Time = ms(990);

/// What the checks have found of each registered target, by group.
#[derive(Default)]
pub struct HealthChecks(BTreeMap<usize, BTreeMap<Target, Finding>>);

#[derive(Clone, Copy, PartialEq)]
struct Finding {
    answers: bool,
    since: Time,
    joined: Time,
}

impl HealthChecks {
    pub fn answering_since(&self, group: usize, target: &Target) -> Option<Time> {
        self.0.get(&group)?.get(target).filter(|finding| finding.answers).map(|finding| finding.since)
    }

    pub fn joined(&self, group: usize, target: &Target) -> Option<Time> {
        self.0.get(&group)?.get(target).map(|finding| finding.joined)
    }
}

impl World {
    /// Whether anything answers at the target, whichever app it is of. A silent node still serves.
    pub fn answers(&self, group: usize, target: &Target) -> bool {
        let is_up = |node: &u32| self.nodes.get(node).is_some_and(|ready| *ready != Truth::False);
        let mut running =
            self.pods.values().filter(|pod| pod.life != Life::Finished && pod.containers_ready && !pod.fails_checks);
        if self.groups[group].checks_fail {
            return false;
        }
        self.groups[group].foreign.contains(target)
            || running.any(|pod| pod_target(pod.address) == *target && is_up(&pod.node))
            || self.nodes.keys().any(|node| target.address().is_none() && node_target(*node) == *target && is_up(node))
    }
}

impl Sim {
    /// Looks at each member of the group, after a change to it or to what is behind it.
    pub(super) fn check_health(&mut self, group: usize) {
        let earlier = self.health.0.remove(&group).unwrap_or_default();
        let mut findings = BTreeMap::new();
        for target in self.cloud.members(&self.world.groups[group].arn) {
            let answers = self.world.answers(group, &target);
            let unchanged = earlier.get(&target).filter(|finding| finding.answers == answers);
            let joined = earlier.get(&target).map_or(self.now, |finding| finding.joined);
            let finding = unchanged.copied().unwrap_or(Finding { answers, since: self.now, joined });
            if answers && unchanged.is_none() {
                self.at(self.now + ALMOST_HEALTHY, move |sim| sim.replacement_works(group, &target));
            }
            findings.insert(target, finding);
            // AWS's model turns a new target healthy by itself.
            let is_new_and_well = answers && !earlier.contains_key(&target);
            if unchanged.is_none() && !is_new_and_well {
                self.at(self.now + THRESHOLD, move |sim| sim.report_health(group, target, finding));
            }
            if !answers && !earlier.contains_key(&target) {
                self.set_health(group, target, Health::Initial);
            }
        }
        self.health.0.insert(group, findings);
    }

    fn report_health(&mut self, group: usize, target: Target, finding: Finding) {
        self.check_health(group);
        if self.health.0[&group].get(&target) != Some(&finding) {
            return;
        }
        if finding.answers {
            self.set_health(group, target, Health::Healthy);
        } else {
            self.tally.count(Count::UnhealthyTargets);
            self.set_health(group, target, Health::Unhealthy);
        }
    }

    fn set_health(&mut self, group: usize, target: Target, health: Health) {
        note!(self, "{target} is {health:?} in group {group}");
        let arn = self.world.groups[group].arn.as_str();
        self.cloud.model.set_health(arn, &model::Target::new(target.id, target.port), health);
    }
}
