//! Makes the engine's calls to AWS and Kubernetes, for the daemon and for the commands alike.
//!
//! No write of the engine's gets through without an open fence.

use std::time::Duration;

use anyhow::Context;
use tokio::task::{JoinError, JoinSet};

use crate::{
    aws::{self, Call},
    cluster::{
        self,
        requests::{Answer, Ask, Requests, Slowness},
    },
    model::{Instant, Now},
    sync::{AwsJob, Input, KubeJob, Role},
};

pub struct Calls {
    aws: aws::Client,
    kube: Requests,
    slowness: Slowness,
    /// Each gives its reply, and how long it took.
    in_flight: JoinSet<(Input, Duration)>,
}

impl Calls {
    pub fn new(aws: aws::Client, kube: Requests) -> Self {
        Self { aws, slowness: Slowness::new(kube.timeout), kube, in_flight: JoinSet::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn start(&mut self, aws: Vec<AwsJob>, kube: Vec<(KubeJob, Ask)>) {
        let sent = Instant::now();
        for job in aws {
            let client = self.aws.clone();
            self.in_flight.spawn(async move {
                let result = call_aws(&client, &job).await;
                (Input::Aws(job, result.unwrap_or_else(|| Err(aws::Error::fenced()))), sent.elapsed())
            });
        }
        for (job, ask) in kube {
            let (client, extra) = (self.kube.clone(), self.slowness.extra_time(sent));
            self.in_flight.spawn(async move {
                let result = call_kube(&client, &job, ask, extra).await;
                (Input::Kube(job, result.unwrap_or(Err(cluster::Error::Fenced))), sent.elapsed())
            });
        }
    }

    /// The next reply, or `None` at once if no call is in flight. Safe to cancel.
    pub async fn next_reply(&mut self) -> Option<anyhow::Result<Input>> {
        let joined = self.in_flight.join_next().await?;
        Some(self.take_in(joined))
    }

    /// A reply that has come already.
    pub fn finished_reply(&mut self) -> Option<anyhow::Result<Input>> {
        let joined = self.in_flight.try_join_next()?;
        Some(self.take_in(joined))
    }

    fn take_in(&mut self, joined: Result<(Input, Duration), JoinError>) -> anyhow::Result<Input> {
        if let Ok((Input::Kube(..), took)) = &joined {
            self.slowness.request_took(*took, Instant::now());
        }
        joined.map(|(reply, _)| reply).context("a call failed unexpectedly")
    }
}

/// `None` if the fence stopped it.
async fn call_aws(client: &aws::Client, job: &AwsJob) -> Option<Result<aws::Reply, aws::Error>> {
    let call = Box::pin(client.send_within(job.timeout, &job.access, &job.call));
    match job.call {
        Call::Write(..) => job.role.fence()?.guard(call).await,
        _ => Some(call.await),
    }
}

/// `None` if the fence stopped it.
async fn call_kube(
    client: &Requests,
    job: &KubeJob,
    ask: Ask,
    extra: Duration,
) -> Option<Result<Answer, cluster::Error>> {
    let is_write = ask.is_write();
    let call = Box::pin(client.send(&job.key, job.uid, ask, Now::read().wall, extra));
    match &job.role {
        // A leader's reads end with its term too, since their replies would be of no use.
        Role::Leader(leadership) => leadership.fence.guard(call).await,
        Role::DryRun if !is_write => Some(call.await),
        Role::DryRun => Some(Err(cluster::Error::Transport("a dry run was about to write, which is a bug".into()))),
        Role::Standby => None,
    }
}
