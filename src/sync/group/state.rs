//! All that the engine keeps about one target group.

use std::borrow::Cow;

use super::{ownership::Ownership, refusals::Refusals, zones::Zones};
use crate::{
    model::{Access, Arn, Instant, ObjectKey, Problem, Targets, Timestamp},
    plan::{Diff, Members, Verdict},
    sync::{
        binding::{Bindings, TrackedBinding},
        failures::Failures,
        lbc::LbcProgress,
        outbox::{HoldReason, SyncedBy},
    },
};

/// Audits in a row that must find a group changed before it is reported.
const CONTESTED_AFTER: i32 = 3;

#[derive(Debug)]
pub struct Group {
    pub arn: Arn,
    /// Every binding that claims this group.
    pub bindings: Vec<ObjectKey>,
    pub ownership: Ownership,
    /// Its oldest binding shares it with other clusters, or did so last.
    pub is_shared: bool,
    /// The owner's identity in AWS.
    pub access: Access,

    /// In a shared group, only this cluster's.
    pub members: Members,
    pub diff: Diff,
    /// What the skip rule says. `None` while no binding manages the group.
    pub verdict: Option<Verdict>,
    /// The verdict that was last reported, and when.
    pub last_verdict: Option<(Verdict, Timestamp)>,
    pub out_of_sync: Option<OutOfSync>,
    /// Audits in a row that found it changed by someone else.
    pub drift_streak: i32,

    /// At most one call at a time, so that a read never overlaps a write.
    pub in_flight: Option<InFlight>,
    /// When its last read left.
    pub read_at: Option<Instant>,
    pub zones: Zones,
    pub term: GroupTerm,
}

/// What must not outlive a term.
#[derive(Debug, Default)]
pub struct GroupTerm {
    /// A write is near, or just past. The record shows an intent until then.
    pub(super) intent_until: Option<Instant>,
    pub(super) refusals: Refusals,
    pub(super) read_failures: Failures,
    /// The last of those was of an audit.
    pub(super) audit_failed: bool,
    /// The reason for waiting that was last reported.
    pub(super) held_for: Option<HoldReason>,
    pub lbc: LbcProgress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InFlight {
    Read,
    Write,
}

/// A stretch of time in which a group differs from its endpoints.
#[derive(Clone, Copy, Debug)]
pub struct OutOfSync {
    pub since: Instant,
    /// Who gets the credit if it ends now.
    pub(super) ended_by: SyncedBy,
}

impl Group {
    pub(super) fn new(arn: &Arn) -> Self {
        Self {
            arn: arn.clone(),
            bindings: Vec::new(),
            ownership: Ownership::Abandoned,
            is_shared: false,
            access: None,
            members: Members::default(),
            diff: Diff::default(),
            verdict: None,
            last_verdict: None,
            out_of_sync: None,
            drift_streak: 0,
            in_flight: None,
            read_at: None,
            zones: Zones::default(),
            term: GroupTerm::default(),
        }
    }

    /// The bindings whose targets count here.
    pub fn managers<'a>(&self, bindings: &'a Bindings) -> impl Iterator<Item = &'a TrackedBinding> + Clone {
        self.ownership.managers().iter().filter_map(|key| bindings.get(key))
    }

    pub fn is_managed(&self) -> bool {
        !self.ownership.managers().is_empty()
    }

    /// The targets that its managers want.
    pub fn desired<'a>(&self, bindings: &'a Bindings) -> Cow<'a, Targets> {
        let mut sets = self.managers(bindings).map(|tracked| &tracked.desired().targets);
        let mut all = sets.next().map(Cow::Borrowed).unwrap_or_default();
        for set in sets {
            all.to_mut().extend(set);
        }
        all
    }

    /// The targets of a shared group that are this cluster's business, once every ledger is read.
    pub(super) fn our_shared_targets(&self, bindings: &Bindings) -> Option<Targets> {
        if !matches!(self.ownership, Ownership::Shared { .. }) {
            return None;
        }
        let mut ours = self.desired(bindings).into_owned();
        if let Some(followed) = self.term.lbc.our_shared_targets() {
            ours.extend(followed);
            return Some(ours);
        }
        for tracked in self.managers(bindings) {
            ours.extend(&tracked.term.ledger.as_ref()?.targets);
        }
        Some(ours)
    }

    /// Whether the record must warn the next leader that AWS may differ from it.
    pub fn wants_intent(&self, now: Instant) -> bool {
        self.in_flight == Some(InFlight::Write)
            || self.members.recheck_at().is_some()
            || self.term.intent_until.is_some_and(|until| until > now)
    }

    /// The members are known for certain, and no write is about to change them.
    pub fn is_certain(&self) -> bool {
        self.members.is_certain() && self.in_flight != Some(InFlight::Write)
    }

    pub fn is_in_sync(&self) -> bool {
        self.is_certain() && self.diff.is_empty()
    }

    pub fn is_contested(&self) -> bool {
        self.drift_streak >= CONTESTED_AFTER
    }

    /// The date of the oldest change that may still have to be made.
    pub fn oldest_open_change(&self) -> Option<Instant> {
        self.diff.dates().min().or(self.term.lbc.unchecked_change())
    }

    /// Why AWS keeps failing or refusing its calls, if it does.
    pub fn aws_problem(&self) -> Option<Problem> {
        self.term.read_failures.problem().cloned().or_else(|| self.term.refusals.problem())
    }
}
