//! The way to AWS: a token for every attempt, the fence around every write, and paging.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use futures::future::BoxFuture;
use tracing::info;

use super::{
    error::{RetryableError, problem},
    settings::Settings,
};
use crate::{
    aws::{
        Call, Error, ErrorKind, Reply, Source,
        ec2::{Action, Client, Code, Described, Failure, Filter, GroupId, Instance, Interface, Page, SecurityGroup},
    },
    leader::Fence,
    model::{Arn, Instant, Name, Problem, Targets},
    schedule::Bucket,
};

/// A throttled call changed nothing, so it is made again before anyone hears of it.
const THROTTLED_ATTEMPTS: u32 = 3;
/// The share of its configured rate below which throttling does not push a bucket.
const RATE_FLOOR: f64 = 0.1;

/// Hears of every attempt: its action, how it failed, and how long it took.
pub type Observer = Box<dyn Fn(&'static str, Option<ErrorKind>, Duration) + Send + Sync>;

/// Makes one attempt at a call to the load-balancing API, in tgsync's own account.
pub type LoadBalancing = Box<dyn Fn(Call) -> BoxFuture<'static, Result<Reply, Error>> + Send + Sync>;

pub struct Gateway {
    cluster: Name,
    ec2: Client,
    load_balancing: LoadBalancing,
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

    /// Nothing changed, and the same call would fail again even after another read.
    pub fn is_final(&self) -> bool {
        let is_outdated = matches!(self.code, Some(Code::DuplicateRule | Code::NoSuchRule));
        self.kind == ErrorKind::Denied || (self.is_refusal() && !is_outdated)
    }
}

fn is_refusal(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Invalid | ErrorKind::Refused)
}

impl Gateway {
    pub fn new(ec2: Client, load_balancing: LoadBalancing, settings: &Settings, observe: Observer) -> Self {
        let Settings { reads, writes, .. } = *settings;
        let cluster = settings.cluster_name.as_str().into();
        Self { cluster, ec2, load_balancing, reads, writes, buckets: BTreeMap::new(), observe }
    }

    /// The cluster in whose name the calls are made.
    pub fn cluster(&self) -> &Name {
        &self.cluster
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

    pub async fn authorize(&mut self, fence: &Fence, group: &GroupId, rules: &[Described]) -> Result<(), CallError> {
        let ec2 = self.ec2.clone();
        let action = Action::AuthorizeSecurityGroupIngress;
        let result = self.retry_throttled(action, || fenced(fence, ec2.authorize(group, rules))).await;
        result.map_err(|failure| CallError::new(action, Some(group), failure))?;
        info!(%group, rules = listed(rules), "authorized security-group rules");
        Ok(())
    }

    /// Makes one attempt only: by the time of a second, somebody may need the rules again.
    pub async fn revoke(&mut self, fence: &Fence, group: &GroupId, rules: &[Described]) -> Result<(), CallError> {
        let ec2 = self.ec2.clone();
        let action = Action::RevokeSecurityGroupIngress;
        let result = self.attempt(action, fenced(fence, ec2.revoke(group, rules))).await;
        result.map_err(|failure| CallError::new(action, Some(group), failure))?;
        info!(%group, rules = listed(rules), "revoked security-group rules");
        Ok(())
    }

    /// Makes one attempt only: by the time of a second, another cluster may have changed the descriptions.
    pub async fn set_descriptions(
        &mut self,
        fence: &Fence,
        group: &GroupId,
        rules: &[Described],
    ) -> Result<(), CallError> {
        let ec2 = self.ec2.clone();
        let action = Action::UpdateSecurityGroupRuleDescriptionsIngress;
        let result = self.attempt(action, fenced(fence, ec2.set_descriptions(group, rules))).await;
        result.map_err(|failure| CallError::new(action, Some(group), failure))?;
        info!(%group, rules = listed(rules), "changed who holds security-group rules");
        Ok(())
    }

    /// Every target group of the account.
    pub async fn target_groups(&self) -> Result<Vec<Arn>, RetryableError> {
        let mut arns = Vec::new();
        let mut marker = None;
        loop {
            let Some(Reply::Groups { groups, next }) = self.read(Call::Page(Source::Describe, marker)).await? else {
                return Err(RetryableError::temporary("AWS did not list the target groups"));
            };
            arns.extend(groups.into_iter().map(|group| group.arn));
            marker = next;
            if marker.is_none() {
                return Ok(arns);
            }
        }
    }

    /// A target group that no longer exists has none.
    pub async fn registered_targets(&self, arn: &Arn) -> Result<Targets, RetryableError> {
        match self.read(Call::Members(arn.clone())).await? {
            Some(Reply::Members(members)) => Ok(members.into_keys().collect()),
            Some(_) => Err(RetryableError::temporary("AWS did not list the targets")),
            None => Ok(Targets::new()),
        }
    }

    /// `None` if there is no such target group.
    async fn read(&self, call: Call) -> Result<Option<Reply>, RetryableError> {
        let (action, sent) = (call.action(), Instant::now());
        let result = (self.load_balancing)(call).await;
        (self.observe)(action.into(), result.as_ref().err().map(|error| error.kind), sent.elapsed());
        match result {
            Ok(reply) => Ok(Some(reply)),
            Err(error) if error.kind == ErrorKind::GroupNotFound => Ok(None),
            Err(error) => Err(RetryableError { problem: error.problem(action), pace: error.kind.pace() }),
        }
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

fn listed(rules: &[Described]) -> String {
    rules.iter().map(|(rule, description)| format!("{rule} ({description})")).collect::<Vec<_>>().join(", ")
}
