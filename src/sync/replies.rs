//! Takes in AWS's replies.

use std::collections::BTreeMap;

use tracing::{info, warn};

use super::{AwsJob, Ender, Engine, Purpose, duty::Duty, lookups::Question, refusals::Failure};
use crate::{
    aws::{Action, Call, Error, ErrorKind, Member, Reply, Source, Tags, Topic},
    model::{Access, Arn, GroupInfo, GroupRef, Instant, Now, Operation, Target, TargetType, Targets},
    schedule::Served,
};

impl Engine {
    pub(super) fn on_aws(&mut self, job: AwsJob, result: Result<Reply, Error>, now: Now) {
        let (now, error) = (now.mono, result.as_ref().err().map(|error| error.kind));
        let served = match error {
            Some(ErrorKind::Throttled) => Served::Throttled,
            Some(kind) if kind.is_ambiguous() => Served::Unknown,
            _ => Served::Yes,
        };
        self.accounts.entry(job.account.clone()).and_modify(|account| account.quota.settle(job.ticket, served, now));
        self.metrics.called_aws(job.call.action().into(), job.purpose, error, now - job.ticket.sent);
        match &job.call {
            Call::Lookup(topic, batch) => self.on_lookup(&job, *topic, batch, result, now),
            Call::Page(source, _) => self.on_page(*source, result, now),
            Call::Vpc(vpc) => self.on_vpc(vpc, result, now),
            Call::Members(arn) | Call::Write(arn, ..) => self.on_group_reply(arn, &job, result, now),
        }
    }

    fn on_group_reply(&mut self, arn: &Arn, job: &AwsJob, result: Result<Reply, Error>, now: Instant) {
        // A belief is worth nothing without the term in which it was formed.
        let same_term = self.term().is_some() && self.term() == job.leadership.as_ref().map(|it| &it.term);
        let settled_at = now + self.settle_time();
        let Some(group) = self.groups.get_mut(arn) else { return };
        group.in_flight = None;
        self.dirty_groups.insert(arn.clone());
        match (&job.call, result) {
            // A write that returned after its deadline may have crossed another leader's.
            (Call::Write(..), _) if !same_term => group.members.doubt(settled_at),
            _ if !same_term => {}
            (_, Err(error)) if error.kind == ErrorKind::Throttled => {
                if job.purpose == Purpose::Audit {
                    self.audit.repeat(arn);
                }
            }
            (_, Err(error)) if error.kind == ErrorKind::GroupNotFound => self.lose_group(&job.access, arn),
            (Call::Write(_, operation, targets, zones), result) => {
                let error = result.err();
                if !error.as_ref().is_some_and(|error| self.learn_from_refusal(arn, zones, error, job.ticket.sent, now))
                {
                    self.on_write(arn, *operation, targets, error, now);
                }
            }
            (_, Ok(Reply::Members(members))) => self.on_read(arn, job, &members, now),
            (_, Ok(_)) => {}
            // A read names nothing but the ARN, so this one is not valid in this account and region.
            (_, Err(error)) if error.kind == ErrorKind::Invalid => self.lose_group(&job.access, arn),
            (_, Err(error)) => {
                warn!(group = arn.as_str(), error = error.message, "cannot read the group");
                group.read_failure.record(&error, Action::DescribeTargetHealth, &self.config.retry, now);
            }
        }
    }

    fn on_read(&mut self, arn: &Arn, job: &AwsJob, members: &BTreeMap<Target, Member>, now: Instant) {
        let Some(group) = self.groups.get(arn) else { return };
        let ours = self.ours_in(group);
        let listed = members.keys().filter(|target| ours.as_ref().is_none_or(|ours| ours.contains(target)));
        let (listed, assisting): (Targets, _) = (listed.copied().collect(), self.duty == Duty::Assist);
        if assisting && let Some(change) = self.made_by_others(group, &listed) {
            self.peer.saw_work_on(change, now);
        }
        // Beside LBC, a change that is still pending explains any surprise.
        let expected = self.duty.has_company() && (!group.diff.is_empty() || group.vigil.unchecked.is_some());
        let inherited_until = self.inherited_until().filter(|until| *until > job.ticket.sent);
        let Some(group) = self.groups.get_mut(arn) else { return };
        group.vigil.checked_at = Some(job.ticket.sent);
        let (was_certain, was_known) = (group.members.is_certain(), group.members.known().is_some());
        let surprises = group.members.read(listed, job.ticket.sent);
        let is_news = surprises > 0 || !was_known;
        // No record backs this read up, and the last leader's writes may not show in it.
        if let Some(until) = inherited_until.filter(|_| is_news) {
            group.members.recheck(until);
        }
        group.read_failure = Failure::default();
        group.zones.read(members);
        // A proof covers the pods of the members that were known when it was made.
        // And what a read shows may be the work of an LBC whose watches are ahead of ours.
        for key in group.active.iter().filter(|_| is_news || assisting) {
            let Some(bound) = self.bindings.get_mut(key) else { continue };
            if bound.proof.overruling().is_none() || is_news {
                bound.proof.spoil();
            }
            if assisting && is_news && bound.target_type() == Some(TargetType::Instance) {
                self.nodes_vouched = None;
            }
        }
        self.audit.rest(arn, job.ticket.sent);
        if job.purpose == Purpose::Audit && was_certain && !expected {
            group.drift_streak = if surprises > 0 { group.drift_streak.saturating_add(1) } else { 0 };
            if surprises > 0 {
                self.metrics.found_drift();
                warn!(group = arn.as_str(), targets = surprises, "the group was changed by someone else");
            }
        }
        self.on_health(arn, members, job.ticket.sent, now);
    }

    fn on_write(&mut self, arn: &Arn, operation: Operation, targets: &[Target], error: Option<Error>, now: Instant) {
        let settled_at = now + self.settle_time();
        let excuse = self.groups.get(arn).filter(|_| self.duty == Duty::Assist).map(|group| self.excuse(group));
        let Some(group) = self.groups.get_mut(arn) else { return };
        group.armed_until = (!self.stopping).then(|| now + *self.config.sync.quiet_period);
        let leaving = group.active.iter().any(|key| self.bindings.get(key).is_some_and(|bound| bound.standing.leaving));
        let (binding, action) = (group.owner.as_ref().map(ToString::to_string), Action::from(operation));
        // A target that AWS will not even deregister must not block a deletion for ever.
        let forgiven = |error: &Error| {
            leaving && operation == Operation::Deregister && error.kind == ErrorKind::Invalid && targets.len() == 1
        };
        let Some(error) = error.filter(|error| !forgiven(error)) else {
            let since = targets.iter().filter_map(|target| group.diff.pending(operation).get(target)).min();
            since.into_iter().for_each(|since| self.metrics.applied(operation, now - *since));
            group.members.wrote(operation, targets, now, *self.config.aws.read_lag);
            group.refusals.succeeded(operation);
            group.episode.iter_mut().for_each(|episode| episode.ender = Ender::Tgsync);
            group.vigil.helped_at = (operation == Operation::Register).then_some(now).or(group.vigil.helped_at);
            excuse.into_iter().for_each(|excuse| self.metrics.assisted(excuse));
            let reason = excuse.map(<&str>::from);
            let targets: Vec<String> = targets.iter().map(ToString::to_string).collect();
            return info!(binding, group = arn.as_str(), targets = targets.join(" "), reason, "{action}");
        };
        warn!(binding, group = arn.as_str(), targets = targets.len(), error = error.message, "{action} failed");
        if error.kind.is_ambiguous() {
            group.members.wrote_perhaps(targets, settled_at);
        }
        group.refusals.failed((operation, targets), &error, &group.diff, &self.config.retry, now);
    }

    /// The group is gone. Its bindings look it up again: a name may belong to a new group by now.
    fn lose_group(&mut self, access: &Access, arn: &Arn) {
        self.cache.forget(access, arn);
        for key in self.groups.get(arn).into_iter().flat_map(|group| &group.bindings) {
            // Another identity may see what this one cannot.
            if self.index.binding(key).is_some_and(|binding| binding.access == *access) {
                self.bindings.entry(key.clone()).and_modify(|bound| bound.dropped = Some(arn.clone()));
                self.dirty_bindings.insert(key.clone());
            }
        }
    }

    fn learn_groups(&mut self, access: &Access, groups: Vec<GroupInfo>) {
        for info in groups {
            for group in GroupRef::all(&info.arn) {
                self.dirty_bindings.append(&mut self.lookups.found(&Question {
                    access: access.clone(),
                    topic: Topic::Group,
                    group,
                }));
            }
            // The name has passed to a new group, so a read of the old one will find it gone.
            let former =
                self.cache.get(access, &GroupRef::Name(info.arn.name())).filter(|former| former.arn != info.arn);
            if let Some((arn, former)) = former.and_then(|it| Some((it.arn.clone(), self.groups.get_mut(&it.arn)?))) {
                former.members.require_read();
                self.dirty_groups.insert(arn);
            }
            if access.is_none() && self.own_account.is_none() {
                self.own_account = Some(info.arn.account());
            }
            self.cache.describe(access, info);
        }
    }

    /// Returns whether any of the groups is new to the cache.
    fn learn_tags(&mut self, access: &Access, groups: Vec<(Arn, Tags)>, now: Instant) -> bool {
        let mut any_new = false;
        for (arn, tags) in groups {
            let question = Question { access: access.clone(), topic: Topic::Tags, group: GroupRef::Arn(arn.clone()) };
            self.dirty_bindings.append(&mut self.lookups.found(&question));
            if self.config.tenancy.enabled && self.cache.tags(access, &arn).is_none_or(|(known, _)| known != tags) {
                self.dirty_bindings
                    .extend(self.groups.get(&arn).into_iter().flat_map(|group| &group.bindings).cloned());
            }
            any_new |= self.cache.tag(access, arn, tags, now);
        }
        any_new
    }

    fn on_lookup(
        &mut self,
        job: &AwsJob,
        topic: Topic,
        batch: &[GroupRef],
        result: Result<Reply, Error>,
        now: Instant,
    ) {
        let config = self.config.clone();
        let batch: Vec<_> =
            batch.iter().map(|group| Question { access: job.access.clone(), topic, group: group.clone() }).collect();
        match result {
            Ok(reply) => {
                match reply {
                    Reply::Groups { groups, .. } => self.learn_groups(&job.access, groups),
                    Reply::Tags { groups, .. } => drop(self.learn_tags(&job.access, groups, now)),
                    _ => {}
                }
                // Those that were found are no longer listed, and are not affected.
                batch.iter().for_each(|question| self.lookups.missing(question, &config.retry, now));
            }
            Err(error) => self.lookups.failed(&batch, &error, job.call.action(), &config.retry, now),
        }
        self.dirty_bindings.extend(batch.iter().flat_map(|question| self.lookups.waiting_for(question)).cloned());
    }

    fn on_page(&mut self, source: Source, result: Result<Reply, Error>, now: Instant) {
        let next = match result {
            Ok(Reply::Groups { groups, next }) => {
                self.learn_groups(&None, groups);
                next
            }
            Ok(Reply::Tags { groups, next }) => {
                if self.learn_tags(&None, groups, now) {
                    self.warmer.heard_of_new_group();
                }
                next
            }
            Ok(_) => None,
            Err(error) => {
                if self.warmer.page_failed(source, error.kind.pace(), &self.config.retry, now) {
                    let source: &str = source.into();
                    warn!(source, error = error.message, "cannot list target groups; syncing goes on without");
                }
                return;
            }
        };
        self.warmer.page_done(source, next, self.leadership.is_some(), now);
    }
}
