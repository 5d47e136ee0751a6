//! The target groups, which are the unit of work: whose each is, what it holds, and its next call.
//!
//! Others read a [`Group`] freely, and change one only through a method of [`Groups`].

mod braking;
mod cues;
mod deadlines;
mod delay;
mod history;
mod in_group;
mod moves;
mod next;
mod ownership;
mod provenance;
mod refresh;
mod refusals;
mod removals;
mod replies;
mod serving;
mod state;
mod waits;
mod zones;

use std::collections::{BTreeMap, BTreeSet};

use cues::Cues;
pub use delay::{Backlog, VAGUE_DELAY};
use history::Happening;
pub use in_group::BindingInGroup;
pub use moves::MoveStep;
pub use next::{CallPlanner, NextCall, NextCalls};
pub use refresh::Refresh;
pub use replies::WriteFailure;
pub use state::Group;
use state::InFlight;

use super::{
    binding::Bindings,
    catalog::GroupNews,
    context::Context,
    outbox::{Action, Outbox},
    worklist::Worklist,
};
use crate::{
    aws::Call,
    cluster::index::Touched,
    model::{Arn, Instant, ObjectKey, Operation, Targets},
};

#[derive(Debug, Default)]
pub struct Groups {
    all: BTreeMap<Arn, Box<Group>>,
    cues: Cues,
}

impl Groups {
    pub fn get(&self, arn: &Arn) -> Option<&Group> {
        self.all.get(arn).map(Box::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Group> {
        self.all.values().map(Box::as_ref)
    }

    /// A binding together with the group that it claims, if any.
    pub fn of_binding<'a>(
        &'a self,
        key: &ObjectKey,
        bindings: &'a Bindings,
        cx: &'a Context,
    ) -> Option<BindingInGroup<'a>> {
        let tracked = bindings.get(key)?;
        let group = tracked.arn().and_then(|arn| self.get(arn));
        let second_group = tracked.second_arn().and_then(|arn| self.get(arn));
        let binding = cx.index.binding(key)?;
        Some(BindingInGroup { cx, bindings, key: &tracked.key, binding, tracked, group, second_group })
    }

    /// An unwanted target that stayed may have died.
    pub fn cluster_changed(&self, touched: &Touched, work: &mut Worklist) {
        let arns: BTreeSet<&Arn> = self.cues.groups_touched(touched).collect();
        for group in arns.into_iter().filter_map(|arn| self.get(arn)) {
            work.replan_all(&group.bindings);
        }
    }

    pub fn binding_joined(&mut self, arn: &Arn, key: &ObjectKey, work: &mut Worklist) {
        let group = self.all.entry(arn.clone()).or_insert_with(|| Box::new(Group::new(arn)));
        if let Err(at) = group.bindings.binary_search(key) {
            group.bindings.insert(at, key.clone());
        }
        work.refresh(arn);
    }

    pub fn binding_left(&mut self, arn: &Arn, key: &ObjectKey, work: &mut Worklist) {
        if let Some(group) = self.all.get_mut(arn)
            && let Ok(at) = group.bindings.binary_search(key)
        {
            group.bindings.remove(at);
            work.refresh(arn);
        }
    }

    /// Sets the group's timer for what its calls wait on, and reports a new reason for waiting.
    pub fn calls_planned(
        &mut self,
        arn: &Arn,
        calls: &NextCalls,
        backlog: Option<Backlog>,
        cx: &Context,
        work: &mut Worklist,
        out: &mut Outbox,
    ) {
        let Some(group) = self.all.get_mut(arn) else { return };
        group.update_backlog(backlog, calls, cx.now);
        let timers = [calls.plan_again_at, group.backlog.map(|it| it.outdated_at), group.update_unread(cx)];
        work.refresh_at(arn, timers.into_iter().flatten().min());
        let goes_on = group.term.keeps_intent && calls.write.ready().is_some();
        let is_held_up = calls.is_stalled && (group.term.keeps_intent || group.term.intent_until > Some(cx.now));
        group.term.keeps_intent = (goes_on || is_held_up) && !cx.stopping;
        if calls.awaits_a_watch {
            work.refresh_when_a_watch_returns(arn);
        }
        if cx.role.is_active() && group.term.held_for != calls.held_for {
            group.term.held_for = calls.held_for;
            if let Some(why) = calls.held_for {
                out.decide_for_group(arn, Action::Hold(why));
                if let Some(cause) = why.lasting_cause() {
                    group.note(Happening::Hold, cause, cx);
                }
            }
        }
    }

    /// Returns whether it is gone. An abandoned group is kept until its calls have ended and show,
    /// so that a new binding cannot miss them.
    pub fn remove_if_abandoned(&mut self, arn: &Arn, now: Instant, work: &mut Worklist) -> bool {
        let Some(group) = self.all.get(arn) else { return true };
        if group.ownership.owner().is_some() || group.in_flight.is_some() {
            return false;
        }
        if let Some(settles_at) = group.members.settles_at().filter(|at| *at > now) {
            work.refresh_at(arn, Some(settles_at));
            return false;
        }
        self.all.remove(arn);
        work.group_removed(arn);
        true
    }

    /// The group is near the head of the write queue, so its record is to show an intent until then.
    pub fn write_is_near(&mut self, arn: &Arn, until: Instant) {
        if let Some(group) = self.all.get_mut(arn) {
            group.term.intent_until = Some(until);
        }
    }

    /// The quota needs the time that is left to the group's kept targets, up to those that are due then.
    pub fn kept_targets_given_up(&mut self, arn: &Arn, due: Instant, work: &mut Worklist) {
        if let Some(group) = self.all.get_mut(arn) {
            group.term.kept_targets_given_up = Some(due);
            work.refresh(arn);
        }
    }

    pub fn rescue_left(&mut self, arn: &Arn, now: Instant) {
        if let Some(group) = self.all.get_mut(arn) {
            group.term.rescued_at = Some(now);
        }
    }

    pub fn call_sent(&mut self, arn: &Arn, call: &Call, now: Instant) {
        let Some(group) = self.all.get_mut(arn) else { return };
        if let Call::Write(_, operation, targets, zones) = call {
            if *operation == Operation::Register {
                group.roster.registration_left(targets);
            }
            group.in_flight = Some(InFlight::Write);
            group.term.keeps_intent = false;
            group.zones.sent(*operation, targets, zones);
        } else {
            group.in_flight = Some(InFlight::Read);
            group.read_at = Some(now);
        }
    }

    /// Only a read can tell whether some target is in the group.
    pub fn read_required(&mut self, arn: &Arn) {
        if let Some(group) = self.all.get_mut(arn) {
            group.members.require_read();
        }
    }

    /// A ledger that is not its binding's lists these. Returns those that are known to be ours all the same.
    pub fn ledger_inherited(&mut self, arn: &Arn, listed: &Targets) -> Targets {
        let Some(group) = self.all.get_mut(arn) else { return Targets::new() };
        for target in listed {
            group.roster.disclaim(target);
        }
        group.members.require_read();
        listed.iter().filter(|target| group.roster.get(target).is_some()).copied().collect()
    }

    pub fn catalog_changed(&mut self, news: GroupNews, work: &mut Worklist) {
        let (GroupNews::Replaced(arn) | GroupNews::Retagged(arn) | GroupNews::VpcFetched(arn)) = &news;
        let Some(group) = self.all.get_mut(arn) else { return };
        match news {
            GroupNews::Replaced(_) => group.members.require_read(),
            GroupNews::Retagged(_) => work.replan_all(&group.bindings),
            GroupNews::VpcFetched(_) => group.zones.awaits_vpc = false,
        }
        work.refresh(&group.arn);
    }

    pub fn term_began(&mut self, cx: &Context, work: &mut Worklist, out: &mut Outbox) {
        for group in self.all.values_mut() {
            // The last leader may have repeated a write that was in doubt, right to the end of its term.
            if group.members.recheck_at().is_some() {
                group.members.doubt(cx.writes_show_at());
            }
            if let Some(verdict) = group.verdict {
                group.report_verdict(verdict, cx, out);
            }
            if !group.members.is_certain() || group.is_shared || !group.stays.is_empty() {
                work.refresh(&group.arn);
            }
        }
    }

    /// Forgets this term's state: only the records are trusted across terms.
    pub fn term_ended(&mut self) {
        for group in self.all.values_mut() {
            group.term = Default::default();
            group.members.disown();
        }
    }

    /// etcd has been restored, so only a read can say what a group holds. The rosters keep what the records have lost.
    pub fn rewound(&mut self, now: Instant, work: &mut Worklist) {
        for group in self.all.values_mut() {
            group.members.disown();
            group.roster.rewound(group.is_shared, now);
            work.refresh(&group.arn);
        }
    }

    pub fn refresh_all(&self, work: &mut Worklist) {
        for arn in self.all.keys() {
            work.refresh(arn);
        }
    }

    /// The process is stopping, so no intent waits out its quiet period.
    pub fn close_intents(&mut self, work: &mut Worklist) {
        for group in self.all.values_mut() {
            if group.term.intent_until.take().is_some() || group.term.keeps_intent {
                work.refresh(&group.arn);
            }
        }
    }
}
