//! The way to AWS: a token for every attempt, the fence around every write, and paging.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use futures::future::BoxFuture;
use tracing::info;

use super::{
    error::{RetryableError, problem},
    settings::Settings,
    slow_calls::SlowCalls,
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
    slow_calls: SlowCalls,
    observe: Observer,
}

#[derive(Clone, Copy)]
enum Write {
    Authorize,
    Revoke,
    Describe,
}

impl Write {
    fn action(self) -> Action {
        match self {
            Self::Authorize => Action::AuthorizeSecurityGroupIngress,
            Self::Revoke => Action::RevokeSecurityGroupIngress,
            Self::Describe => Action::UpdateSecurityGroupRuleDescriptionsIngress,
        }
    }

    async fn send(self, ec2: Client, fence: Fence, group: GroupId, rules: Vec<Described>) -> Result<(), Failure> {
        let write = async {
            match self {
                Self::Authorize => ec2.authorize(&group, &rules).await,
                Self::Revoke => ec2.revoke(&group, &rules).await,
                Self::Describe => ec2.set_descriptions(&group, &rules).await,
            }
        };
        fence.guard(write).await.unwrap_or_else(|| Err(Error::fenced().into()))
    }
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
        Self {
            cluster,
            ec2,
            load_balancing,
            reads,
            writes,
            buckets: BTreeMap::new(),
            slow_calls: SlowCalls::default(),
            observe,
        }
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

    /// Fails while a write to the group is on its way, which a read might not show.
    pub fn check_can_read(&self, group: &GroupId) -> Result<(), CallError> {
        let is_free = self.slow_calls.check_is_free(group);
        is_free.map_err(|failure| CallError::new(Action::DescribeSecurityGroups, Some(group), failure))
    }

    pub async fn authorize(&mut self, fence: &Fence, group: &GroupId, rules: &[Described]) -> Result<(), CallError> {
        let mut attempts = 1;
        while let Err(error) = self.write(Write::Authorize, fence, group, rules).await {
            if error.kind != ErrorKind::Throttled || attempts == THROTTLED_ATTEMPTS {
                return Err(error);
            }
            attempts += 1;
        }
        info!(%group, rules = listed(rules), "authorized security-group rules");
        Ok(())
    }

    /// Makes one attempt only: by the time of a second, somebody may need the rules again.
    pub async fn revoke(&mut self, fence: &Fence, group: &GroupId, rules: &[Described]) -> Result<(), CallError> {
        self.write(Write::Revoke, fence, group, rules).await?;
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
        self.write(Write::Describe, fence, group, rules).await?;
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
            let page = self.read_page(action, || call(token.clone())).await;
            let page = page.map_err(|failure| CallError::new(action, None, failure))?;
            items.extend(page.items);
            token = page.next;
            if token.is_none() {
                return Ok(items);
            }
        }
    }

    /// A read that is throttled, or out of line, is made again. The last attempt gets all its time.
    async fn read_page<T, F>(&mut self, action: Action, call: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut patience = self.slow_calls.patience();
        let mut attempts = 0;
        loop {
            attempts += 1;
            let is_last = attempts == THROTTLED_ATTEMPTS;
            let sent = self.take_token(action).await;
            let answer = tokio::time::timeout(if is_last { Duration::MAX } else { patience }, call()).await;
            let is_cut_short = answer.is_err();
            let result = answer.unwrap_or_else(|_| Err(Error::timed_out().into()));
            match self.call_ended(action, sent, &result) {
                _ if is_cut_short => patience = Duration::MAX,
                Some(ErrorKind::Throttled) if !is_last => {}
                Some(_) => return result,
                None => {
                    self.slow_calls.read_took(sent.elapsed());
                    return result;
                }
            }
        }
    }

    async fn write(
        &mut self,
        write: Write,
        fence: &Fence,
        group: &GroupId,
        rules: &[Described],
    ) -> Result<(), CallError> {
        let action = write.action();
        let sent = self.take_token(action).await;
        let call = write.send(self.ec2.clone(), fence.clone(), group.clone(), rules.to_vec());
        let result = self.slow_calls.write(group, (action, rules.to_vec()), call).await;
        self.call_ended(action, sent, &result);
        result.map_err(|failure| CallError::new(action, Some(group), failure))
    }

    /// Returns the time at which it had one.
    async fn take_token(&mut self, action: Action) -> Instant {
        while !self.bucket(action).take(Instant::now()) {
            self.wait_for_token(action).await;
        }
        Instant::now()
    }

    /// Returns how it failed, if it did.
    fn call_ended<T>(&mut self, action: Action, sent: Instant, result: &Result<T, Failure>) -> Option<ErrorKind> {
        let kind = result.as_ref().err().map(|failure| failure.error.kind);
        (self.observe)(action.into(), kind, sent.elapsed());
        if kind == Some(ErrorKind::Throttled) {
            self.bucket(action).throttled(sent, RATE_FLOOR, Instant::now());
        }
        kind
    }

    fn bucket(&mut self, action: Action) -> &mut Bucket {
        let (rate, burst) = if action.is_write() { self.writes } else { self.reads };
        self.buckets.entry(action).or_insert_with(|| Bucket::new(rate, burst, Instant::now()))
    }
}

fn listed(rules: &[Described]) -> String {
    rules.iter().map(|(rule, description)| format!("{rule} ({description})")).collect::<Vec<_>>().join(", ")
}
