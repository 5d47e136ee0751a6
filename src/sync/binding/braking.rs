//! Tells a binding's brake what its group holds. The brake's rules are in `plan::brake`.

use std::sync::Arc;

use super::TrackedBinding;
use crate::{
    model::{Problem, Reason, Targets, Timestamp},
    plan::{Cause, Scene},
    sync::context::Context,
};

/// A group's own members, as the brake of one of its bindings is to see them.
pub struct SeenMembers<'a> {
    pub members: &'a Targets,
    /// Those that are dead, or that a sharer wants.
    pub spoken_for: Arc<Targets>,
    /// This is a standby, which is to keep no more than the leader's brake does.
    pub follows: bool,
}

impl TrackedBinding {
    /// Returns whether the binding must be planned again.
    pub(super) fn pass_members_to_brake(&mut self, seen: SeenMembers, cx: &Context) -> bool {
        let SeenMembers { members, spoken_for, follows } = seen;
        self.brake.spoken_for = spoken_for;
        let recorded_at = self.members_dated(cx);
        let scene = Scene { view: &cx.index, namespace: &self.key.namespace, settings: &cx.config.brake, now: cx.now };
        let narrowed = self.brake.narrow(members, &mut self.indexed, follows);
        if follows {
            self.brake.reconsider(&self.indexed, recorded_at.unwrap_or(Timestamp::MAX), &scene);
        }
        let adopted = self.brake.adopt(members, &self.indexed, recorded_at, &scene);
        adopted || narrowed
    }

    /// A time after which none of the binding's registered pods was created. Of the bindings that
    /// share a group, only the one whose record lists the members has such a time.
    ///
    /// The endpoints are dated by the API server's clock, as pods are. An open intent may have added newer pods.
    pub fn members_dated(&self, cx: &Context) -> Option<Timestamp> {
        let record = cx.index.record(&self.key)?;
        let is_whole = record.status.targets.is_some() && record.status.intent.is_none() && !record.spec.assisted;
        is_whole.then(|| record.status.endpoints_changed_at.unwrap_or(record.status.reconciled_at))
    }

    pub fn brake_problem(&self) -> Option<Problem> {
        Some(match self.desired().braking.as_ref()?.cause {
            Cause::TooFewReady => Problem::new(
                Reason::TooFewReady,
                "too few pods or nodes are ready, so the unready ones stay registered: check their probes and the control plane",
            ),
            Cause::BackendMissing => Problem::new(
                Reason::BackendMissing,
                "the Service or its port is missing, so live targets stay for brake.backendGrace: restore it",
            ),
        })
    }
}
