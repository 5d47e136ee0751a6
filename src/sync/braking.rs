//! Tells each binding's brake what its group holds.

use super::{Engine, group::Group};
use crate::{
    api::record::{ConditionKind, Record},
    model::{Instant, ObjectKey, Reason, Targets, Timestamp},
    plan::Scene,
};

impl Engine {
    pub(super) fn brief_brakes(&mut self, group: &Group, now: Instant) {
        // What a record lists under an open intent may be out already, and must not be brought back.
        let Some(members) = group.members.trusted().filter(|_| self.brake_settings().is_some()) else { return };
        for key in &group.active {
            let recorded_at = self.members_dated(key);
            let follows = self.leadership.is_none() && self.leader_has_braked(key, group, members);
            let Some(bound) = self.bindings.get_mut(key) else { continue };
            let narrowed = bound.brake.narrow(members, &mut bound.indexed, follows);
            let scene = Scene { view: &self.index, namespace: &key.namespace, settings: &self.config.brake, now };
            if follows {
                bound.brake.reconsider(&bound.indexed, recorded_at.unwrap_or(Timestamp::MAX), &scene);
            }
            if bound.brake.adopt(members, &bound.indexed, recorded_at, &scene) || narrowed {
                self.dirty_bindings.insert(key.clone());
            }
        }
    }

    /// A time after which none of the binding's registered pods was created. Of the bindings that
    /// share a group, only the one whose record lists the members has such a time.
    ///
    /// The endpoints are dated by the API server's clock, as pods are. An open intent may have added newer pods.
    pub(super) fn members_dated(&self, key: &ObjectKey) -> Option<Timestamp> {
        let is_whole = |it: &&Record| it.status.targets.is_some() && it.status.intent.is_none() && !it.spec.assisted;
        let record = self.index.record(key).filter(is_whole)?;
        Some(record.status.endpoints_changed_at.unwrap_or(record.status.reconciled_at))
    }

    /// Whether the binding's record shows all that the leader's brake keeps, be that nothing.
    fn leader_has_braked(&self, key: &ObjectKey, group: &Group, members: &Targets) -> bool {
        let Some(record) = self.index.record(key) else { return false };
        let is_a_sharers =
            |target| self.active(group).any(|(other, it)| other != key && it.desired().targets.contains(target));
        let braked = record.status.conditions.iter().any(|it| it.is(ConditionKind::Braked));
        (braked || members.iter().all(is_a_sharers))
            && [Reason::Synced, Reason::NoEligibleNodes].into_iter().any(|it| self.is_recorded_as(key, it))
    }
}
