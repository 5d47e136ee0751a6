//! Takes in AWS's replies.

use tracing::{info, warn};

use super::{AwsJob, Engine, Purpose, refusals::Failure};
use crate::{
    aws::{Action, Call, Error, ErrorKind, Reply, Source},
    model::{Arn, GroupInfo, GroupRef, Instant, Now, Operation, Target},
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
        self.quota.settle(job.ticket, served, now);
        self.metrics.called_aws(job.call.action(), job.purpose, error, now - job.ticket.sent);
        match &job.call {
            Call::Lookup(batch) => self.on_lookup(batch, result, now),
            Call::Page(source, _) => self.on_page(*source, result, now),
            Call::Members(arn) | Call::Write(arn, ..) => self.on_group_reply(arn, &job, result, now),
        }
    }

    fn on_group_reply(&mut self, arn: &Arn, job: &AwsJob, result: Result<Reply, Error>, now: Instant) {
        let same_term = self.term().is_some() && self.term() == job.leadership.as_ref().map(|it| &it.term);
        let settled_at = now + self.settle_time();
        let Some(group) = self.groups.get_mut(arn) else { return };
        group.in_flight = None;
        self.dirty_groups.insert(arn.clone());
        if !same_term {
            // A write that returned after its deadline may have crossed another leader's.
            if matches!(job.call, Call::Write(..)) {
                group.members.doubt(settled_at);
            }
            return;
        }
        match (&job.call, result) {
            (_, Err(error)) if error.kind == ErrorKind::Throttled => {
                if job.purpose == Purpose::Audit {
                    self.audit.repeat(arn);
                }
            }
            (_, Err(error)) if error.kind == ErrorKind::GroupNotFound => self.lose_group(arn),
            (Call::Write(_, operation, targets), result) => self.on_write(arn, *operation, targets, result.err(), now),
            (_, Ok(Reply::Members(listed))) => {
                let was_certain = group.members.recheck_at().is_none();
                let was_known = group.members.known().is_some();
                let surprises = group.members.read(listed, job.ticket.sent);
                // A proof covers the pods of the members that were known when it was made.
                if let Some(owner) = group.owner.as_ref().filter(|_| surprises > 0 || !was_known) {
                    self.bindings.entry(owner.clone()).and_modify(|bound| bound.proof.spoil());
                }
                group.read_failure = Failure::default();
                self.audit.rest(arn, job.ticket.sent);
                if job.purpose == Purpose::Audit && was_certain {
                    group.drift_streak = if surprises > 0 { group.drift_streak.saturating_add(1) } else { 0 };
                    if surprises > 0 {
                        self.metrics.found_drift();
                        warn!(group = arn.as_str(), targets = surprises, "the group was changed by someone else");
                    }
                }
            }
            (_, Ok(_)) => {}
            // A read names nothing but the ARN, so this one is not valid in this account and region.
            (_, Err(error)) if error.kind == ErrorKind::Invalid => self.lose_group(arn),
            (_, Err(error)) => {
                warn!(group = arn.as_str(), error = error.message, "cannot read the group");
                group.read_failure.record(&error, Action::DescribeTargetHealth, &self.config.retry, now);
            }
        }
    }

    fn on_write(&mut self, arn: &Arn, operation: Operation, targets: &[Target], error: Option<Error>, now: Instant) {
        let settled_at = now + self.settle_time();
        let Some(group) = self.groups.get_mut(arn) else { return };
        group.armed_until = (!self.stopping).then(|| now + *self.config.sync.quiet_period);
        let owner = group.owner.as_ref();
        let leaving = owner.and_then(|key| self.bindings.get(key)).is_some_and(|bound| bound.leaving);
        let (binding, action) = (owner.map(ToString::to_string), Action::from(operation));
        // A target that AWS will not even deregister must not block a deletion for ever.
        let forgiven = |error: &Error| leaving && error.kind == ErrorKind::Invalid && targets.len() == 1;
        let Some(error) = error.filter(|error| !forgiven(error)) else {
            let since = targets.iter().filter_map(|target| group.diff.pending(operation).get(target)).min();
            since.into_iter().for_each(|since| self.metrics.applied(operation, now - *since));
            group.members.wrote(operation, targets, now, *self.config.aws.read_lag);
            group.refusals.succeeded(operation);
            let targets: Vec<String> = targets.iter().map(ToString::to_string).collect();
            return info!(binding, group = arn.as_str(), targets = targets.join(" "), "{action}");
        };
        warn!(binding, group = arn.as_str(), targets = targets.len(), error = error.message, "{action} failed");
        if error.kind.is_ambiguous() {
            group.members.wrote_perhaps(targets, settled_at);
        }
        group.refusals.failed((operation, targets), &error, &group.diff, &self.config.retry, now);
    }

    /// The group is gone. Its bindings look it up again: a name may belong to a new group by now.
    fn lose_group(&mut self, arn: &Arn) {
        self.cache.forget(arn);
        for key in self.groups.get(arn).into_iter().flat_map(|group| &group.bindings) {
            self.bindings.entry(key.clone()).and_modify(|bound| bound.dropped = Some(arn.clone()));
            self.dirty_bindings.insert(key.clone());
        }
    }

    fn learn(&mut self, groups: Vec<GroupInfo>) {
        for group in groups {
            for reference in GroupRef::all(&group.arn) {
                self.dirty_bindings.append(&mut self.lookups.found(&reference));
            }
            // The name has passed to a new group, so a read of the old one will find it gone.
            let former = self.cache.get(&GroupRef::Name(group.arn.name())).filter(|former| former.arn != group.arn);
            if let Some((arn, former)) = former.and_then(|it| Some((it.arn.clone(), self.groups.get_mut(&it.arn)?))) {
                former.members.require_read();
                self.dirty_groups.insert(arn);
            }
            self.cache.describe(group);
        }
    }

    fn on_lookup(&mut self, batch: &[GroupRef], result: Result<Reply, Error>, now: Instant) {
        let config = self.config.clone();
        match result {
            Ok(Reply::Groups { groups, .. }) => {
                self.learn(groups);
                // Those that were found are no longer listed, and are not affected.
                batch.iter().for_each(|reference| self.lookups.missing(reference, &config.retry, now));
            }
            Ok(_) => {}
            Err(error) => self.lookups.failed(batch, &error, &config.retry, now),
        }
        self.dirty_bindings.extend(batch.iter().flat_map(|reference| self.lookups.waiting_for(reference)).cloned());
    }

    fn on_page(&mut self, source: Source, result: Result<Reply, Error>, now: Instant) {
        let next = match result {
            Ok(Reply::Groups { groups, next }) => {
                self.learn(groups);
                next
            }
            Ok(Reply::Tags { groups, next }) => {
                for (arn, tags) in groups {
                    if self.cache.tag(arn, tags) {
                        self.warmer.heard_of_new_group();
                    }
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
