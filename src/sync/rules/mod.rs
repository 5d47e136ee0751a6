//! Tells the security-group task what each binding needs, and keeps its replies.

mod access;
mod request;

use std::collections::{BTreeMap, BTreeSet};

use request::{is_provisional, request};

use super::{context::Context, group::BindingInGroup, outbox::Outbox, worklist::Worklist};
use crate::{
    model::{ObjectKey, Problem},
    security_groups::{RuleReply, RuleRequest, Update},
};

/// A binding's last request, and the reply to it.
#[derive(Debug)]
struct RuleStatus {
    request: RuleRequest,
    revision: u64,
    answered: bool,
    /// Kept until the next reply, so that churn does not hide a lasting fault.
    problem: Option<Problem>,
}

#[derive(Debug, Default)]
pub struct RuleRequests {
    /// Only for bindings that have, or have had, `spec.networking`.
    statuses: BTreeMap<ObjectKey, RuleStatus>,
    revision: u64,
    /// The bindings whose request is not yet the one that their spec calls for.
    provisional: BTreeSet<ObjectKey>,
    /// The task was last told that every request is up to date.
    complete: bool,
}

impl RuleRequests {
    pub fn problem(&self, key: &ObjectKey) -> Option<&Problem> {
        self.statuses.get(key)?.problem.as_ref()
    }

    pub fn awaits_reply(&self, key: &ObjectKey) -> bool {
        self.statuses.get(key).is_some_and(|status| status.request.gets_a_reply() && !status.answered)
    }

    /// Whether nothing that was asked for the binding is open or has failed.
    pub fn are_settled(&self, key: &ObjectKey) -> bool {
        !self.awaits_reply(key)
            && !self.provisional.contains(key)
            && self.statuses.get(key).is_none_or(|it| !it.request.gets_a_reply() || it.problem.is_none())
    }

    /// Whether no rule rests on the binding any more: each is revoked, or held by the targets that it leaves behind.
    pub fn are_withdrawn(&self, key: &ObjectKey) -> bool {
        let is_last = |status: &RuleStatus| matches!(status.request, RuleRequest::Withdrawn | RuleRequest::Keep(_));
        self.are_settled(key) && self.statuses.get(key).is_none_or(is_last)
    }

    /// Whether targets that the binding leaves behind are still to be made holders of its rules.
    pub fn is_keeping(&self, key: &ObjectKey) -> bool {
        let is_open = |status: &RuleStatus| !status.answered || status.problem.is_some();
        self.statuses.get(key).is_some_and(|status| matches!(status.request, RuleRequest::Keep(_)) && is_open(status))
    }

    /// Whether the binding's targets rest on rules, which its record must tell the next leader.
    pub fn has_rules(&self, subject: BindingInGroup) -> bool {
        let rests_on_earlier = self.statuses.get(subject.key).is_some_and(|it| it.request == RuleRequest::Earlier);
        rests_on_earlier || request::shows_rules(subject)
    }

    /// Sends a new request if what the binding needs has changed.
    pub fn review(&mut self, subject: BindingInGroup, out: &mut Outbox) {
        if !subject.cx.policy.manages_security_groups {
            return;
        }
        // The task spares the rules of any binding that it has not been told of.
        if subject.tracked.assignment.is_another_installs() {
            return self.binding_ended(subject.key, out);
        }
        let earlier = self.statuses.get(subject.key);
        let Some(request) = request(subject, earlier.map(|status| &status.request)) else { return };
        if is_provisional(subject, &request) {
            self.provisional.insert(subject.key.clone());
        } else {
            self.provisional.remove(subject.key);
        }
        if earlier.is_some_and(|earlier| earlier.request == request) {
            return;
        }
        let problem = match request {
            RuleRequest::Rules(_) => earlier.and_then(|earlier| earlier.problem.clone()),
            RuleRequest::Unknown
            | RuleRequest::Paused
            | RuleRequest::Earlier
            | RuleRequest::Withdrawn
            | RuleRequest::Keep(_) => None,
        };
        self.revision += 1;
        let revision = self.revision;
        out.rules.push(Update::Request { key: subject.key.clone(), revision, request: request.clone() });
        self.statuses.insert(subject.key.clone(), RuleStatus { request, revision, answered: false, problem });
    }

    pub fn binding_ended(&mut self, key: &ObjectKey, out: &mut Outbox) {
        self.provisional.remove(key);
        if self.statuses.remove(key).is_some() {
            out.rules.push(Update::Forget(key.clone()));
        }
    }

    /// Lets the task revoke only while every binding's request is up to date.
    pub fn report_completeness(&mut self, cx: &Context, out: &mut Outbox) {
        let complete = cx.policy.manages_security_groups && cx.index.feeds.is_synced() && cx.index.feeds.is_warm();
        if self.complete != complete {
            self.complete = complete;
            out.rules.push(Update::Complete(complete));
        }
    }

    pub fn answered(&mut self, reply: RuleReply, work: &mut Worklist) {
        if let Some(status) = self.statuses.get_mut(&reply.key)
            && status.revision == reply.revision
        {
            status.answered = true;
            status.problem = reply.result.err();
            work.replan(&reply.key);
        }
    }
}
