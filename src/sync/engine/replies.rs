//! Routes each reply from AWS or Kubernetes to the parts that it concerns.

use super::Engine;
use crate::{
    aws::{self, Call, ErrorKind, Reply},
    cluster::{
        self,
        requests::{Answer, Notice},
    },
    model::{Access, Arn, ObjectKey, Uid},
    sync::{
        binding::{Seat, TaskOutcome},
        catalog::Lookup,
        group::WriteFailure,
        kube,
        outbox::{Action, AwsJob, KubeJob, KubeTask, KubeWork, Measurement, Purpose, RetryReason},
    },
};

impl Engine {
    pub(super) fn aws_answered(&mut self, job: AwsJob, result: Result<Reply, aws::Error>) {
        let Self { cx, catalog, groups, scheduler, work, out, .. } = self;
        let error = result.as_ref().err().map(|error| error.kind);
        let action = job.call.action();
        let took = cx.now - job.ticket.sent;
        cx.timeouts.call_took(&job.call, took, cx.now);
        scheduler.call_ended(&job, error, cx.now);
        catalog.call_ended(&job, error, cx);
        out.measure(Measurement::AwsAnswered { action, purpose: job.purpose, error, took });
        let news = match &job.call {
            Call::Members(arn) | Call::Write(arn, ..) => return self.group_call_answered(arn, &job, result),
            Call::Lookup(topic, batch) => {
                let lookup = |group| Lookup { access: job.access.clone(), topic: *topic, group };
                let batch: Vec<Lookup> = batch.iter().cloned().map(lookup).collect();
                catalog.lookups_answered(&batch, action, result, cx, work)
            }
            Call::Page(source, _) => catalog.page_answered(*source, result, cx, work),
            Call::Vpc(vpc) => catalog.vpc_answered(vpc, result, cx.now),
            Call::Probe => return,
        };
        for item in news {
            groups.catalog_changed(item, work);
        }
    }

    fn group_call_answered(&mut self, arn: &Arn, job: &AwsJob, result: Result<Reply, aws::Error>) {
        let Self { cx, catalog, lbc, bindings, groups, gates, scheduler, work, out, .. } = self;
        if !groups.call_ended(arn, job, cx, work) {
            return;
        }
        let is_write = matches!(job.call, Call::Write(..));
        // An invalid binding may have lost the role that its group is reached with.
        let is_valid = |seat: Seat| seat.tracked.assignment.frozen.is_none();
        let has_the_right_identity = groups.get(arn).is_some_and(|group| group.seats(bindings).any(is_valid));
        match result {
            Ok(_) if is_write => groups.write_succeeded(job, bindings, lbc, cx, out),
            Ok(Reply::Members(members)) => {
                groups.read_answered(job, &members, bindings, lbc, cx, out);
                scheduler.group_read(arn, job.ticket.sent);
                if let Some(group) = groups.get(arn) {
                    gates.health_read(group, &members, job.ticket.sent, bindings, lbc, cx);
                }
            }
            Ok(_) => {}
            Err(error) if error.kind == ErrorKind::Throttled => {
                out.decide_for_group(arn, Action::Retry(RetryReason::Throttled));
                if job.purpose == Purpose::Audit {
                    scheduler.audit_throttled(arn);
                }
            }
            Err(error) if error.kind == ErrorKind::GroupNotFound && has_the_right_identity => {
                self.group_vanished(arn, &job.access)
            }
            Err(error) if is_write => {
                if groups.write_failed(job, &error, bindings, catalog, cx, out) == WriteFailure::Forgiven {
                    groups.write_succeeded(job, bindings, lbc, cx, out);
                }
            }
            // A read names nothing but the ARN, so this one is not valid in this account and region.
            Err(error) if error.kind == ErrorKind::Invalid && has_the_right_identity => {
                self.group_vanished(arn, &job.access)
            }
            Err(error) => groups.read_failed(arn, job.purpose, &error, cx, out),
        }
    }

    /// Its bindings look it up again: a name may belong to a new group by now.
    fn group_vanished(&mut self, arn: &Arn, access: &Access) {
        self.catalog.group_vanished(access, arn);
        let Some(group) = self.groups.get(arn) else { return };
        for key in &group.bindings {
            // Another identity may see what this one cannot.
            if self.bindings.get(key).is_some_and(|tracked| tracked.seat_in(arn).access() == access) {
                self.bindings.group_dropped(key, arn, &mut self.work);
            }
        }
    }

    pub(super) fn kube_answered(&mut self, job: KubeJob, result: Result<Answer, cluster::Error>) {
        let KubeJob { key, uid, role, work } = job;
        self.out.measure(Measurement::KubeAnswered { request: work.label(), succeeded: result.is_ok() });
        let result = if self.cx.role.is_unbroken_since(&role) { result } else { Err(cluster::Error::Fenced) };
        match work {
            KubeWork::Task { task, notices, priority, slot } => {
                self.kube.request_ended(priority, slot, result.is_err(), self.cx.now);
                self.task_answered(&key, uid, task, notices, result);
            }
            KubeWork::Gate { pod, slot } => {
                self.gates.patch_answered(&key, &pod, slot, result, &self.cx, &mut self.out)
            }
            KubeWork::GateRelease => self.gates.release_check_answered(&key, result, &self.cx),
        }
    }

    fn task_answered(
        &mut self,
        key: &ObjectKey,
        uid: Uid,
        task: KubeTask,
        notices: Vec<Notice>,
        result: Result<Answer, cluster::Error>,
    ) {
        // A snapshot is compared with the plan, which must be of everything seen so far.
        if matches!(result, Ok(Answer::Snapshot(_))) {
            self.settle();
        }
        let Self { cx, bindings, groups, work, out, .. } = self;
        if bindings.get(key).is_none_or(|tracked| tracked.uid != uid) {
            return;
        }
        work.replan(key);
        let outcome = match result {
            Ok(answer) => kube::take_in_reply(key, answer, cx, bindings, groups),
            Err(cluster::Error::Fenced) => return bindings.task_outlived_its_term(key, task),
            Err(error) => TaskOutcome::Failed(error),
        };
        match outcome {
            TaskOutcome::Done | TaskOutcome::HalfDone => {}
            TaskOutcome::Lost => out.decide_for_binding(key, Action::Retry(RetryReason::RequestLost)),
            TaskOutcome::Failed(_) => out.decide_for_binding(key, Action::Retry(RetryReason::RequestFailed)),
        }
        bindings.task_ended(key, task, &outcome, notices, cx);
    }
}
