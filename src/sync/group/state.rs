//! All that the engine keeps about one target group.

use std::{borrow::Cow, collections::BTreeMap};

use super::{
    deadlines::Stopping, delay::Backlog, ownership::Ownership, refusals::Refusals, waits::Waits, zones::Zones,
};
use crate::{
    api::history::Entry,
    model::{Access, Arn, Instant, ObjectKey, Operation, Problem, Target, Targets, Timestamp},
    plan::{Diff, Members, Own, Roster, Stay, Verdict},
    sync::{
        binding::{Bindings, Seat, TrackedBinding},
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
    /// Every binding that claims this group. Sorted.
    pub bindings: Vec<ObjectKey>,
    pub ownership: Ownership,
    /// Its oldest binding shares it with other clusters, or did so last.
    pub is_shared: bool,
    /// The owner's identity in AWS.
    pub access: Access,

    /// In a shared group, only those that the roster has.
    pub members: Members,
    /// Which of them are our own.
    pub roster: Roster,
    /// The unwanted members that stay, and why.
    pub stays: BTreeMap<Target, Stay>,
    pub(super) stopping: BTreeMap<Target, Stopping>,
    /// It holds only the working targets of others, and its binding is new here. So nothing is written.
    pub is_first_contact: bool,
    /// Someone may be changing it by hand meanwhile, so it is read when the pause ends.
    pub(super) is_paused: bool,
    pub diff: Diff,
    /// What the skip rule says. `None` while no binding manages the group.
    pub verdict: Option<Verdict>,
    /// The verdict that was last reported, and when.
    pub last_verdict: Option<(Verdict, Timestamp)>,
    pub out_of_sync: Option<OutOfSync>,
    /// The one that its write waits in, if that takes more than a moment.
    pub backlog: Option<Backlog>,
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
    /// A request that its write waited for was slow, so the intent stays until that write has left.
    pub(super) keeps_intent: bool,
    /// When it last went ahead of other groups, for having no live target.
    pub(super) rescued_at: Option<Instant>,
    /// No stopping target that is due by then stays.
    pub(super) kept_targets_given_up: Option<Instant>,
    pub(super) registered_at: Option<Instant>,
    /// Since when its members have been unknown.
    pub(super) unread_since: Option<Instant>,
    pub(super) refusals: Refusals,
    pub(super) read_failures: Failures,
    /// The last of those was of an audit.
    pub(super) audit_failed: bool,
    /// The reason for waiting that was last reported.
    pub(super) held_for: Option<HoldReason>,
    pub(super) waits: Waits,
    pub lbc: LbcProgress,
    /// It goes into the record when that is next written.
    pub unrecorded_history: Vec<Entry>,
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
            roster: Roster::default(),
            stays: BTreeMap::new(),
            stopping: BTreeMap::new(),
            is_first_contact: false,
            is_paused: false,
            diff: Diff::default(),
            verdict: None,
            last_verdict: None,
            out_of_sync: None,
            backlog: None,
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

    /// The same bindings, each with what it has to say here.
    pub fn seats<'a>(&self, bindings: &'a Bindings) -> impl Iterator<Item = Seat<'a>> + Clone {
        self.managers(bindings).map(|tracked| tracked.seat_in(&self.arn))
    }

    pub fn is_managed(&self) -> bool {
        !self.ownership.managers().is_empty()
    }

    /// The targets that its managers want.
    pub fn desired<'a>(&self, bindings: &'a Bindings) -> Cow<'a, Targets> {
        let mut sets = self.seats(bindings).map(|seat| &seat.desired().targets);
        let mut all = sets.next().map(Cow::Borrowed).unwrap_or_default();
        for set in sets {
            all.to_mut().extend(set);
        }
        all
    }

    /// The members that are not foreign.
    pub fn own_members(&self) -> Option<Cow<'_, Targets>> {
        let members = self.members.known()?;
        let foreign = self.roster.foreign();
        if foreign.is_empty() {
            return Some(Cow::Borrowed(members));
        }
        Some(Cow::Owned(members.iter().filter(|member| !foreign.contains_key(member)).copied().collect()))
    }

    /// Its own members that are on their way out, or stay for now.
    pub fn unwanted_own_members(&self) -> impl Iterator<Item = &Own> {
        self.roster.own().filter(|own| !own.is_wanted() && self.has_member(&own.target))
    }

    pub(super) fn has_member(&self, target: &Target) -> bool {
        self.members.known().is_some_and(|members| members.contains(target))
    }

    /// The unwanted members that stay for one reason.
    pub fn staying(&self, why: Stay) -> impl Iterator<Item = &Target> + Clone {
        self.stays.iter().filter(move |(_, stay)| **stay == why).map(|(target, _)| target)
    }

    /// Whether targets stay until their replacements work.
    pub fn awaits_replacements(&self) -> bool {
        self.stays.values().any(|stay| matches!(stay, Stay::Unread | Stay::LastWorking))
    }

    /// The registrations that wait for a flapping pod or node to be steady. None does in a group that needs it.
    pub fn held_out(&self, bindings: &Bindings, now: Instant) -> Targets {
        let pending = self.diff.pending(Operation::Register);
        let unsteady = self.managers(bindings).flat_map(|tracked| tracked.flaps.unsteady(now));
        let (held, out_since): (Targets, Vec<_>) = unsteady.filter(|(target, _)| pending.contains_key(target)).unzip();
        let Some(out_since) = out_since.into_iter().min() else { return held };
        let is_in_trouble = self.awaits_replacements() || self.seats(bindings).any(|it| it.desired().braking.is_some());
        let may_serve = |own: &&Own| own.is_wanted() && self.has_member(&own.target) && own.may_serve(out_since);
        if is_in_trouble || self.roster.own().filter(may_serve).count() < held.len() { Targets::new() } else { held }
    }

    /// Whether the record must warn the next leader that AWS may differ from it.
    pub fn wants_intent(&self, now: Instant) -> bool {
        self.in_flight == Some(InFlight::Write)
            || self.members.recheck_at().is_some()
            || self.term.keeps_intent
            || self.term.intent_until.is_some_and(|until| until > now)
    }

    /// The members are known for certain, and no write is about to change them.
    pub fn is_certain(&self) -> bool {
        self.members.is_certain() && self.in_flight != Some(InFlight::Write)
    }

    pub fn is_in_sync(&self) -> bool {
        self.is_certain() && self.diff.is_empty() && !self.is_first_contact && !self.awaits_replacements()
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
        let refusal = || self.term.refusals.problem().filter(|_| !self.will_have_room());
        self.term.read_failures.problem().cloned().or_else(refusal)
    }

    /// Whether the group is full only of targets that are to go, now or once the first replacement works.
    fn will_have_room(&self) -> bool {
        let has_removals = !self.diff.pending(Operation::Deregister).is_empty();
        let can_give_up_some = self.members.known().is_some_and(|members| members.len() > 1);
        let is_replacing = self.awaits_replacements() && can_give_up_some && !self.term.refusals.has_made_room();
        self.term.refusals.is_only_full() && (has_removals || is_replacing)
    }
}
