//! Working beside the AWS Load Balancer Controller (LBC): when a change is checked, and when it
//! becomes tgsync's turn to make it.
//!
//! A target is written only if a read that left after its turn still found it out of place.

use std::time::Duration;

use super::{Engine, duty::Duty, group::Group};
use crate::{
    cluster::binding::Binding,
    leader::lbc::LbcLease,
    model::{Family, GroupInfo, Instant, Operation, Problem, Reason, TargetType, Targets},
};

/// LBC works roughly in order. Once it has made a change this much newer, it has passed one over.
const DISORDER: Duration = Duration::from_secs(10);
/// How often LBC looks at the targets of pods that wait on a gate.
const LBC_GATE_POLL: Duration = Duration::from_secs(15);
const SLOWEST_CHECK: Duration = Duration::from_secs(60);

/// Why `assist` made a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Excuse {
    LbcDown,
    LbcLate,
    NoLiveTarget,
}

/// The signs of life that LBC gives.
#[derive(Debug, Default)]
pub struct Peer {
    pub lease: LbcLease,
    down_since: Option<Instant>,
    /// When it was last seen to work on a pending change, and the time before. Once may be chance.
    seen_at: [Option<Instant>; 2],
    /// The date of that last change.
    reached: Option<Instant>,
}

impl Peer {
    pub fn is_down(&self) -> bool {
        self.down_since.is_some()
    }

    pub fn saw_work_on(&mut self, change: Instant, now: Instant) {
        (self.seen_at, self.reached) = ([Some(now), self.seen_at[0]], Some(change));
    }
}

/// What is known of the other controller's work on one group.
#[derive(Debug, Default)]
pub struct Vigil {
    /// The latest change that no read has followed. LBC may have acted on it though the diff is empty.
    pub unchecked: Option<Instant>,
    /// When the last read that was answered left.
    pub checked_at: Option<Instant>,
    /// When tgsync last registered a target.
    pub helped_at: Option<Instant>,
    pub no_live_target: bool,
    /// In a shared group, the targets that are this cluster's by now. The ledger was read only once.
    pub ours: Option<Targets>,
    /// Why the pending change is left to LBC.
    pub abstention: Option<Box<Problem>>,
}

/// The order of checks: groups with no live target, then by the age of the change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckRank {
    pub has_live_target: bool,
    pub since: Instant,
}

/// When a group is next to be read.
pub struct Check {
    /// From then on a write would follow, so the read is urgent.
    pub turn: Option<Instant>,
    /// From then on it may be read at leisure, to see how far LBC has got.
    pub probe: Instant,
    /// It has differed for so long that it must not crowd out newer changes.
    pub chronic: bool,
}

fn left_to_lbc(why: &str) -> Problem {
    Problem::new(Reason::LeftToLbc, format!("left to LBC: {why}"))
}

/// Why `assist` must keep away from a binding, whatever its group holds.
pub fn beyond_help(binding: &Binding, group: Option<&GroupInfo>) -> Option<Problem> {
    let spec = binding.spec.as_ref().ok()?;
    let implied_family = spec.family.is_none() && group.is_some_and(|group| group.ip_address_type != Family::Ipv4);
    let reasons = [
        (binding.deleting, "it is being deleted, and the cleanup goes with LBC's finalizer"),
        (binding.shared, "the targets of a shared group must be listed in LBC's ConfigMap first"),
        (!binding.has_finalizer(), "LBC has not adopted it, so nothing would clean up after it"),
        (
            !binding.names_arn() || spec.target_type.is_none() || implied_family,
            "LBC needs targetGroupARN, targetType and, for IPv6, ipAddressType: set them",
        ),
    ];
    reasons.into_iter().find_map(|(applies, why)| applies.then(|| left_to_lbc(why)))
}

impl Engine {
    pub(super) fn on_lbc(&mut self, lease: LbcLease, now: Instant) {
        self.peer.lease = lease;
        self.peer.down_since = lease.is_down().then(|| self.peer.down_since.unwrap_or(now));
        let affected = self.bindings.values().filter(|bound| !bound.waiting.is_empty());
        self.dirty_groups.extend(affected.filter_map(|bound| bound.arn().cloned()));
    }

    /// Brings a group's vigil up to date with its diff.
    pub(super) fn keep_vigil(&self, group: &mut Group) {
        let desired = self.desired_in(group);
        let members = group.members.known();
        group.vigil.no_live_target = !desired.is_empty() && members.is_some_and(|it| it.is_disjoint(&desired));
        group.vigil.abstention = self.abstention(group).filter(|_| self.duty != Duty::Observe).map(Box::new);
        let is_checked = |change: &mut Instant| group.vigil.checked_at >= Some(self.ripe_at(*change));
        group.vigil.unchecked.take_if(is_checked);
        let earlier = group.vigil.ours.take().filter(|_| group.vigil.unchecked.is_some()).unwrap_or_default();
        let members = group.members.known().filter(|_| group.shared && !group.active.is_empty());
        group.vigil.ours = members.map(|members| members.iter().chain(&*desired).chain(&earlier).copied().collect());
    }

    fn abstention(&self, group: &Group) -> Option<Problem> {
        let (key, bound) = self.active(group).next()?;
        let binding = self.index.binding(key)?;
        let needs_rules = !group.diff.is_empty() && binding.spec.as_ref().is_ok_and(|spec| spec.ingress.is_some());
        let new_port = || {
            let members = group.members.known().filter(|members| !members.is_empty());
            let mut added = group.diff.pending(Operation::Register).keys();
            members.is_some_and(|members| added.any(|new| members.iter().all(|member| member.port != new.port)))
        };
        let reasons = [
            (group.bindings.len() > 1, "several bindings name this group, so LBC wants no one set: delete all but one"),
            (
                bound.target_type() == Some(TargetType::Instance) && bound.desired().skipped.is_some(),
                "LBC changes nothing while an eligible node has no EC2 instance in spec.providerID",
            ),
            (
                needs_rules && (binding.observed_generation != Some(binding.generation) || new_port()),
                "a new port or spec needs its security group rules before its targets",
            ),
        ];
        reasons.into_iter().find_map(|(applies, why)| applies.then(|| left_to_lbc(why)))
    }

    /// When LBC has had its chance at a change.
    fn ripe_at(&self, change: Instant) -> Instant {
        let graced = change + *self.config.lbc.grace;
        self.peer.down_since.map_or(graced, |down| graced.min(change.max(down)))
    }

    /// When tgsync may make a change, as far as can be told now.
    fn turn(&self, group: &Group, change: Instant) -> Option<Instant> {
        if self.duty != Duty::Assist || group.vigil.abstention.is_some() {
            return None;
        }
        let in_backlog = !group.vigil.no_live_target && self.peer.reached.is_some_and(|at| at <= change + DISORDER);
        let progress = self.peer.seen_at[1].filter(|_| in_backlog).map(|seen| seen + *self.config.lbc.grace);
        let patience = progress.map(|until| self.peer.down_since.map_or(until, |down| until.min(down)));
        Some(self.ripe_at(change).max(patience.unwrap_or(change)))
    }

    /// Whether a target that has been out of place since `change` is tgsync's to write.
    pub(super) fn is_our_turn(&self, group: &Group, change: Instant) -> bool {
        self.duty == Duty::Own || self.turn(group, change).is_some_and(|turn| group.vigil.checked_at >= Some(turn))
    }

    pub(super) fn excuse(&self, group: &Group) -> Excuse {
        match () {
            () if self.peer.is_down() => Excuse::LbcDown,
            () if group.vigil.no_live_target => Excuse::NoLiveTarget,
            () => Excuse::LbcLate,
        }
    }

    /// The group's place among the checks, if it has a change that is not yet ours to write.
    pub(super) fn check_rank(&self, group: &Group) -> Option<CheckRank> {
        if !self.duty.has_company() {
            return None;
        }
        let waiting = group.diff.dates().filter(|since| !self.is_our_turn(group, *since));
        let since = waiting.chain(group.vigil.unchecked).min()?;
        Some(CheckRank { has_live_target: !group.vigil.no_live_target, since })
    }

    pub(super) fn next_check(&self, group: &Group, since: Instant, now: Instant) -> Check {
        let turn = self.turn(group, since);
        let quickest = *self.config.lbc.grace / 2;
        // A change that will never be ours may stay for good.
        let gap = if turn.is_some() { quickest } else { ((now - since) / 4).min(SLOWEST_CHECK).max(quickest) };
        let probe = self.ripe_at(since).max(group.read_at.map_or(since, |at| at + gap));
        let may_write = !group.diff.is_empty() || group.members.known().is_none();
        let chronic = gap == SLOWEST_CHECK && group.vigil.unchecked.is_none();
        Check { turn: turn.filter(|_| may_write), probe, chronic }
    }

    /// The date of the oldest pending change that a read shows someone else to have made.
    pub(super) fn made_by_others(&self, group: &Group, listed: &Targets) -> Option<Instant> {
        if group.members.known().is_none() {
            return group.vigil.unchecked.filter(|_| *self.desired_in(group) == *listed);
        }
        let made = |operation| {
            let pending = group.diff.pending(operation).iter();
            pending.filter(move |(target, _)| listed.contains(target) == (operation == Operation::Register))
        };
        made(Operation::Register).chain(made(Operation::Deregister)).map(|(_, since)| *since).min()
    }

    /// From when a pod that has waited since `since` is tgsync's to let through its gate.
    pub(super) fn gate_turn(&self, group: &Group, since: Instant) -> Option<Instant> {
        match self.duty {
            Duty::Own => Some(since),
            Duty::Assist if self.peer.is_down() || group.vigil.helped_at >= Some(since) => Some(since),
            Duty::Assist => Some(since + LBC_GATE_POLL + *self.config.lbc.grace),
            Duty::Observe | Duty::Survey(_) => None,
        }
    }
}
