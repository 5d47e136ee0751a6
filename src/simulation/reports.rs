//! Promise 10: no binding stays reported as synced while its group is wrong, and the leader could know.

use std::collections::BTreeMap;

use super::{
    Sim,
    checker::Promise,
    clock::{Time, ms},
    process::Id,
    world::{App, Flaw},
};
use crate::{
    api::record::{ConditionKind, ConditionStatus},
    model::Target,
};

const LOOK_EVERY: Time = ms(2000);
/// Two seconds in which nothing need be said, and time for a slow clock, a lagging read and the writes.
const LONGEST_UNTRUTH: Time = ms(7000);

/// Since when each app has been reported as synced with a target out of place, under one leader.
#[derive(Default)]
pub struct Untruths(BTreeMap<(Id, usize, Target), Time>);

impl Sim {
    pub(super) fn keep_checking_reports(&mut self) {
        self.at(self.now + LOOK_EVERY, Self::keep_checking_reports);
        let earlier = std::mem::take(&mut self.untruths.0);
        // Nobody can know what a fault hides, or what others do to a group between two audits.
        let can_know = self.now > self.weather.clears_at && !self.setup.beyond_limits;
        let Some(leader) = self.checker.leader(self.now).filter(|id| can_know && self.is_alive(*id)) else { return };
        for number in 0..self.world.apps.len() {
            let app = &self.world.apps[number];
            if !self.is_reported_as_synced(app, leader) {
                continue;
            }
            for target in self.out_of_place(number) {
                let since = earlier.get(&(leader, number, target)).copied().unwrap_or(self.now);
                self.untruths.0.insert((leader, number, target), since);
                if self.now - since > LONGEST_UNTRUTH {
                    self.broken(Promise::TrueStatus, format!("app {number} is reported as synced, but for {target}"));
                }
            }
        }
    }

    /// By its record or by its own status, as far as those can be written.
    fn is_reported_as_synced(&self, app: &App, leader: Id) -> bool {
        let Some(binding) = app.live_binding() else { return false };
        let flaw = self.world.groups[app.group].flaw;
        let record = self.api.records.get(&app.key).and_then(|stored| stored.record.as_deref());
        let record =
            record.filter(|it| (it.spec.binding_uid, it.spec.binding_generation) == (binding.uid, binding.generation));
        let by_record = record.and_then(|record| record.ready()).is_some_and(|it| it.status == ConditionStatus::True);
        let by_itself = binding.conditions.iter().any(|it| {
            it.type_ == <&str>::from(ConditionKind::Ready)
                && it.status == "True"
                && it.observed_generation == Some(binding.generation)
        });
        let is_record_held_up =
            self.process(leader).record_writes.get(&app.key).is_some_and(|left| *left <= self.weather.clears_at);
        match flaw {
            Some(Flaw::RequestsHang) => false,
            Some(Flaw::RecordsHang | Flaw::RecordsRefused) => by_itself,
            // A write that a fault has swallowed holds up the next until it times out.
            _ if is_record_held_up => by_itself,
            _ => by_record || by_itself,
        }
    }

    /// The app's targets that are missing, and the group's that are dead.
    fn out_of_place(&self, number: usize) -> Vec<Target> {
        let app = &self.world.apps[number];
        let (missing, extra) = self.faults_of(app.group);
        if missing.is_empty() && extra.is_empty() {
            return Vec::new();
        }
        let living = self.world.living(number);
        let is_alone = self.world.apps.iter().filter(|other| other.group == app.group).count() == 1;
        let answers = |target: &Target| self.world.answers(app.group, target);
        let dead = extra.into_iter().filter(|target| is_alone && !living.contains(target) && !answers(target));
        missing.into_iter().filter(|target| living.contains(target)).chain(dead).collect()
    }
}
