//! Takes in what AWS answers to a group's reads and writes.

use std::collections::BTreeMap;

use tracing::{info, warn};

use super::{Group, Groups, Happening};
use crate::{
    aws::{self, Call, Error, ErrorKind, Member},
    model::{Arn, Instant, Operation, Target, Targets},
    sync::{
        binding::Bindings,
        catalog::Catalog,
        context::Context,
        lbc::Lbc,
        outbox::{Action, AwsJob, Measurement, Outbox, Purpose, RetryReason, SyncedBy},
        worklist::Worklist,
    },
};

impl Groups {
    /// Comes first, whatever the reply. Returns whether the reply is to be taken in.
    pub fn call_ended(&mut self, arn: &Arn, job: &AwsJob, cx: &Context, work: &mut Worklist) -> bool {
        let Some(group) = self.all.get_mut(arn) else { return false };
        group.in_flight = None;
        work.refresh(arn);
        if cx.role.is_unbroken_since(&job.role) {
            return true;
        }
        // A write that returned after its deadline may have crossed another leader's.
        if matches!(job.call, Call::Write(..)) {
            group.members.doubt(cx.writes_show_at());
        }
        false
    }

    pub fn read_failed(&mut self, arn: &Arn, purpose: Purpose, error: &Error, cx: &Context, out: &mut Outbox) {
        let Some(group) = self.all.get_mut(arn) else { return };
        warn!(group = arn.as_str(), error = error.message, "cannot read the group");
        group.term.read_failures.record(error, aws::Action::DescribeTargetHealth, &cx.config.retry, cx.now);
        group.term.audit_failed = purpose == Purpose::Audit;
        out.decide_for_group(arn, Action::Retry(RetryReason::ReadFailed));
    }

    pub fn read_answered(
        &mut self,
        job: &AwsJob,
        members: &BTreeMap<Target, Member>,
        bindings: &mut Bindings,
        lbc: &mut Lbc,
        cx: &Context,
        out: &mut Outbox,
    ) {
        let Call::Members(arn) = &job.call else { return };
        let Some(group) = self.all.get_mut(arn) else { return };
        let sent = job.ticket.sent;
        let mut listed: Targets = members.keys().copied().collect();
        if let Some(in_ledgers) = group.listed_in_ledgers(bindings) {
            listed.retain(|target| in_ledgers.contains(target) || group.roster.knows(target));
        }
        if cx.policy.assists()
            && let Some(change) = group.change_made_by_others(&listed, bindings)
        {
            lbc.worked_on(change, cx.now);
        }
        // Beside LBC, a change that is still open explains any surprise.
        let expects_change = cx.policy.runs_beside_lbc && group.oldest_open_change().is_some();
        // The polls for foreign targets put the audit off, and so stand in for it.
        let is_routine =
            job.purpose == Purpose::Audit || (job.purpose == Purpose::Gate && !group.roster.foreign().is_empty());
        let counts_as_audit = is_routine && group.members.is_certain() && !expects_change;

        let was_known = group.members.known().is_some();
        let surprises = group.members.read(listed, sent);
        let is_news = surprises > 0 || !was_known;
        // No record backs this read up, and the last leader's writes may not show in it.
        if is_news && let Some(later) = cx.earlier_writes_show_at().filter(|at| *at > sent) {
            group.members.recheck(later);
        }
        group.term.read_failures = Default::default();
        group.term.lbc.read_answered(sent);
        group.term.waits.read(members.iter().map(|(target, member)| (*target, member.health)).collect(), sent);
        group.zones.read(members);
        for key in group.ownership.managers() {
            bindings.group_read(key, is_news, cx);
        }
        group.share_health(members, job.purpose, bindings, cx);
        if counts_as_audit {
            group.audited(surprises, cx, out);
        }
    }

    /// `error` is neither throttling nor a missing group.
    pub fn write_failed(
        &mut self,
        job: &AwsJob,
        error: &Error,
        bindings: &Bindings,
        catalog: &mut Catalog,
        cx: &Context,
        out: &mut Outbox,
    ) -> WriteFailure {
        let Call::Write(arn, operation, targets, _) = &job.call else { return WriteFailure::Stands };
        let Some(group) = self.all.get_mut(arn) else { return WriteFailure::Stands };
        if group.learn_from_zone_refusal(job, error, bindings, catalog, cx.now) {
            group.term.refusals.refused_afresh(cx.now);
            out.decide_for_group(arn, Action::Retry(RetryReason::Zones));
            return WriteFailure::Stands;
        }
        // A target that AWS will not even deregister must not block a deletion for ever.
        let is_leaving = group.seats(bindings).any(|seat| seat.is_leaving());
        if is_leaving && *operation == Operation::Deregister && error.kind == ErrorKind::Invalid && targets.len() == 1 {
            return WriteFailure::Forgiven;
        }
        let binding = group.ownership.owner().map(ToString::to_string);
        let action = aws::Action::from(*operation);
        let causes = group.causes(*operation, targets, bindings, cx);
        let (pods, why) = (causes.names(), causes.why());
        warn!(
            binding,
            group = arn.as_str(),
            targets = targets.len(),
            pods,
            why,
            error = error.message,
            "{action} failed"
        );
        group.note(Happening::Fail, &format!("{action}: {}", <&str>::from(error.kind)), cx);
        group.begin_quiet_period(cx);
        if error.kind.is_ambiguous() {
            group.members.wrote_perhaps(targets, cx.writes_show_at());
        }
        if let (ErrorKind::TooManyTargets, [alone]) = (error.kind, &targets[..]) {
            let pending = group.zones_of_pending(bindings, cx);
            group.term.refusals.found_no_room_for(alone, &pending);
        }
        group.term.refusals.failed(*operation, targets, error, &group.diff, cx);
        out.decide_for_group(arn, Action::Retry(RetryReason::WriteFailed));
        WriteFailure::Stands
    }

    pub fn write_succeeded(
        &mut self,
        job: &AwsJob,
        bindings: &mut Bindings,
        lbc: &Lbc,
        cx: &Context,
        out: &mut Outbox,
    ) {
        let Call::Write(arn, operation, targets, _) = &job.call else { return };
        let Some(group) = self.all.get_mut(arn) else { return };
        let operation = *operation;
        if let Some(since) = targets.iter().filter_map(|target| group.diff.pending(operation).get(target)).min() {
            out.measure(Measurement::Applied { operation, lag: cx.now - *since });
        }
        let deadlines = targets.iter().filter_map(|target| group.stopping.get(target)).map(|it| it.deadline);
        for missed in deadlines.filter(|deadline| deadline.due < cx.now) {
            out.measure(Measurement::LateRemoval(missed.cause));
        }
        group.begin_quiet_period(cx);
        group.members.wrote(operation, targets, cx.now, *cx.config.aws.read_lag);
        group.term.refusals.succeeded(operation);
        if let Some(out_of_sync) = &mut group.out_of_sync {
            out_of_sync.ended_by = SyncedBy::Tgsync;
        }
        if operation == Operation::Register {
            group.term.registered_at = Some(cx.now);
            group.term.lbc.registered(cx.now);
            group.term.waits.start_over(cx.now);
        }

        let mut reason: Option<&str> = None;
        if cx.policy.assists() {
            let assist = lbc.assist_reason(&group.term.lbc);
            out.measure(Measurement::Assisted(assist));
            reason = Some(assist.into());
        }
        let binding = group.ownership.owner().map(ToString::to_string);
        let causes = group.causes(operation, targets, bindings, cx);
        let (pods, why) = (causes.names(), causes.why());
        let targets = targets.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
        info!(binding, group = arn.as_str(), targets, pods, why, reason, "{}", aws::Action::from(operation));
        group.note_write(operation, causes, cx);
        if let Some(owner) = group.ownership.owner()
            && group.members.known().is_some_and(Targets::is_empty)
        {
            bindings.group_emptied(owner, arn, &why);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteFailure {
    Stands,
    /// The write is to count as made.
    Forgiven,
}

impl Group {
    /// The intent stays open a little longer, since another change often follows.
    fn begin_quiet_period(&mut self, cx: &Context) {
        self.term.intent_until = if cx.stopping { None } else { Some(cx.now + *cx.config.sync.quiet_period) };
    }

    fn audited(&mut self, surprises: usize, cx: &Context, out: &mut Outbox) {
        if surprises == 0 {
            self.drift_streak = 0;
            return;
        }
        self.drift_streak = self.drift_streak.saturating_add(1);
        out.measure(Measurement::Drift);
        self.note(Happening::Drift, &format!("someone else has added or removed targets ({surprises})"), cx);
        warn!(group = self.arn.as_str(), targets = surprises, "the group was changed by someone else");
    }

    /// The date of the oldest pending change that a read shows someone else to have made.
    fn change_made_by_others(&self, listed: &Targets, bindings: &Bindings) -> Option<Instant> {
        if self.members.known().is_none() {
            let change = self.term.lbc.unchecked_change()?;
            return (*self.desired(bindings) == *listed).then_some(change);
        }
        let registered = self.diff.pending(Operation::Register).iter().filter(|(target, _)| listed.contains(target));
        let removed = self.diff.pending(Operation::Deregister).iter().filter(|(target, _)| !listed.contains(target));
        registered.chain(removed).map(|(_, since)| *since).min()
    }
}
