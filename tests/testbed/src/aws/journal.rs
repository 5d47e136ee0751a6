//! The record of who called what and when: the evidence that tests and benchmarks go by.

use std::time::Instant;

use super::api::{Action, ApiError, Reply, Request, TargetDescription};
use super::identity::Identity;
use super::target::Target;

#[derive(Clone, Debug)]
pub struct Call {
    /// The access key id that signed the request, or that assumed the role that did.
    pub caller: String,
    /// The account it acted in. For AssumeRole that is the caller's, not the role's.
    pub account: String,
    pub action: Action,
    /// The target group's ARN or the security group's id, for the calls that act on one group.
    pub group: Option<String>,
    pub targets: Vec<Target>,
    pub arrived: Instant,
    /// When it took effect. `None` while pending, and if it failed.
    pub applied: Option<Instant>,
    pub outcome: Outcome,
}

impl Call {
    pub(super) fn arriving(who: &Identity, request: &Request, now: Instant) -> Self {
        let (group, targets) = request.subject().unzip();
        Self {
            caller: who.caller.clone(),
            account: who.account.clone(),
            action: request.action(),
            group: group.map(str::to_owned),
            targets: targets.unwrap_or_default().iter().map(TargetDescription::target).collect(),
            arrived: now,
            applied: None,
            outcome: Outcome::Pending,
        }
    }
}

/// What AWS decided, whether or not the caller ever heard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Pending,
    Ok,
    Throttled,
    /// The error code.
    Error(String),
}

#[derive(Default)]
pub(super) struct Journal(Vec<Call>);

impl Journal {
    /// Returns the call's index, for [`Self::settle`].
    pub fn record(&mut self, call: Call) -> usize {
        self.0.push(call);
        self.0.len() - 1
    }

    pub fn settle(&mut self, index: usize, result: &Result<Reply, ApiError>, now: Instant) {
        let call = &mut self.0[index];
        call.applied = result.is_ok().then_some(now);
        call.outcome = match result {
            Ok(_) => Outcome::Ok,
            Err(error) if error.is_throttling() => Outcome::Throttled,
            Err(error) => Outcome::Error(error.code.clone()),
        };
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn since(&self, index: usize) -> Vec<Call> {
        self.0.get(index..).unwrap_or_default().to_vec()
    }
}
