//! The way to EC2: a token for every attempt, the fence around every write, and paging.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use tracing::info;

use super::{
    error::{RetryableError, problem},
    rules::MARKER,
    settings::Settings,
};
use crate::{
    aws::{
        Error, ErrorKind,
        ec2::{Action, Client, Code, Failure, Filter, GroupId, Instance, Interface, Page, Rule, SecurityGroup},
    },
    leader::Fence,
    model::{Instant, Problem},
    schedule::Bucket,
};

/// A throttled call changed nothing, so it is made again before anyone hears of it.
const THROTTLED_ATTEMPTS: u32 = 3;
/// The share of its configured rate below which throttling does not push a bucket.
const RATE_FLOOR: f64 = 0.1;

/// Hears of every attempt: its action, how it failed, and how long it took.
pub type Observer = Box<dyn Fn(&'static str, Option<ErrorKind>, Duration) + Send + Sync>;

pub struct Gateway {
    ec2: Client,
    reads: (f64, NonZeroU32),
    writes: (f64, NonZeroU32),
    buckets: BTreeMap<Action, Bucket>,
    observe: Observer,
}

/// A call that failed, with advice for the binding's owner.
#[derive(Clone, Debug)]
pub struct CallError {
    pub code: Option<Code>,
    pub problem: Problem,
    kind: ErrorKind,
}

impl From<CallError> for RetryableError {
    fn from(error: CallError) -> Self {
        Self { problem: error.problem, pace: error.kind.pace() }
    }
}

impl CallError {
    fn new(action: Action, group: Option<&GroupId>, Failure { code, error }: Failure) -> Self {
        let fix = match (code, error.kind) {
            (Some(Code::TooManyRules), _) => "raise the quota of rules per security group, or remove rules",
            (None, kind) if is_refusal(kind) && action == Action::AuthorizeSecurityGroupIngress => {
                "check the sources in spec.networking"
            }
            (_, ErrorKind::Denied) => "allow this action in tgsync's IAM policy",
            (_, ErrorKind::Credentials) => "check the pod's AWS credentials",
            _ => "tgsync keeps trying",
        };
        let place = group.map(|group| format!(" on {group}")).unwrap_or_default();
        let problem = problem(format!("{action}{place} failed ({fix}): {}", error.message));
        Self { code, problem, kind: error.kind }
    }

    /// EC2 objected to what was asked, so nothing changed and another request may well succeed.
    pub fn is_refusal(&self) -> bool {
        is_refusal(self.kind)
    }
}

fn is_refusal(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Invalid | ErrorKind::Refused)
}

impl Gateway {
    pub fn new(ec2: Client, settings: &Settings, observe: Observer) -> Self {
        Self { ec2, reads: settings.reads, writes: settings.writes, buckets: BTreeMap::new(), observe }
    }

    pub async fn instances(&mut self, filters: &[Filter]) -> Result<Vec<Instance>, CallError> {
        let ec2 = self.ec2.clone();
        self.pages(Action::DescribeInstances, |page| ec2.instances(filters, page)).await
    }

    pub async fn interfaces(&mut self, filters: &[Filter]) -> Result<Vec<Interface>, CallError> {
        let ec2 = self.ec2.clone();
        self.pages(Action::DescribeNetworkInterfaces, |page| ec2.interfaces(filters, page)).await
    }

    pub async fn groups(&mut self, filters: &[Filter]) -> Result<Vec<SecurityGroup>, CallError> {
        let ec2 = self.ec2.clone();
        self.pages(Action::DescribeSecurityGroups, |page| ec2.groups(filters, page)).await
    }

    pub async fn authorize(&mut self, fence: &Fence, group: &GroupId, rules: &[Rule]) -> Result<(), CallError> {
        let ec2 = self.ec2.clone();
        let action = Action::AuthorizeSecurityGroupIngress;
        let result = self.retry_throttled(action, || fenced(fence, ec2.authorize(group, rules, MARKER))).await;
        result.map_err(|failure| CallError::new(action, Some(group), failure))?;
        info!(%group, rules = listed(rules), "authorized security-group rules");
        Ok(())
    }

    /// Makes one attempt only: by the time of a second, somebody may need the rules again.
    pub async fn revoke(&mut self, fence: &Fence, group: &GroupId, rules: &[Rule]) -> Result<(), CallError> {
        let ec2 = self.ec2.clone();
        let action = Action::RevokeSecurityGroupIngress;
        let result = self.attempt(action, fenced(fence, ec2.revoke(group, rules, MARKER))).await;
        result.map_err(|failure| CallError::new(action, Some(group), failure))?;
        info!(%group, rules = listed(rules), "revoked security-group rules");
        Ok(())
    }

    /// Waits until the action has a token, without taking it.
    pub async fn wait_for_token(&mut self, action: Action) {
        let now = Instant::now();
        let ready = self.bucket(action).ready_at(1, now);
        if ready > now {
            tokio::time::sleep_until(ready).await;
        }
    }

    async fn pages<T, F>(&mut self, action: Action, call: impl Fn(Option<String>) -> F) -> Result<Vec<T>, CallError>
    where
        F: Future<Output = Result<Page<T>, Failure>>,
    {
        let mut items = Vec::new();
        let mut token = None;
        loop {
            let page = self.retry_throttled(action, || call(token.clone())).await;
            let page = page.map_err(|failure| CallError::new(action, None, failure))?;
            items.extend(page.items);
            token = page.next;
            if token.is_none() {
                return Ok(items);
            }
        }
    }

    async fn retry_throttled<T, F>(&mut self, action: Action, call: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        for _ in 1..THROTTLED_ATTEMPTS {
            match self.attempt(action, call()).await {
                Err(failure) if failure.error.kind == ErrorKind::Throttled => {}
                other => return other,
            }
        }
        self.attempt(action, call()).await
    }

    async fn attempt<T>(
        &mut self,
        action: Action,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        while !self.bucket(action).take(Instant::now()) {
            self.wait_for_token(action).await;
        }
        let sent = Instant::now();
        let result = call.await;
        let kind = result.as_ref().err().map(|failure| failure.error.kind);
        (self.observe)(action.into(), kind, sent.elapsed());
        if kind == Some(ErrorKind::Throttled) {
            self.bucket(action).throttled(sent, RATE_FLOOR, Instant::now());
        }
        result
    }

    fn bucket(&mut self, action: Action) -> &mut Bucket {
        let (rate, burst) = if action.is_write() { self.writes } else { self.reads };
        self.buckets.entry(action).or_insert_with(|| Bucket::new(rate, burst, Instant::now()))
    }
}

async fn fenced(fence: &Fence, write: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    fence.guard(write).await.unwrap_or_else(|| Err(Error::fenced().into()))
}

fn listed(rules: &[Rule]) -> String {
    rules.iter().map(Rule::to_string).collect::<Vec<_>>().join(", ")
}
