//! The election's task, which outlasts the rest of the process by one release of the Lease.

use std::panic::{AssertUnwindSafe, resume_unwind};

use anyhow::bail;
use futures::FutureExt;
use tokio::{sync::watch, task::JoinHandle};

pub struct RunningElection {
    pub task: JoinHandle<()>,
    /// Has the task release the Lease and end.
    pub stop: watch::Sender<bool>,
}

impl RunningElection {
    /// Releases the Lease however `work` ends, a panic included. Open intents are the next leader's to settle.
    pub async fn outlast(mut self, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        let outcome = tokio::select! {
            outcome = AssertUnwindSafe(work).catch_unwind() => outcome,
            _ = &mut self.task => bail!("the election ended unexpectedly"),
        };
        self.stop.send_replace(true);
        let released = self.task.await;
        outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        Ok(released?)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use k8s_openapi::api::coordination::v1::Lease;
    use kube::Api;
    use testbed::{ControlPlane, wait::TIMEOUT};

    use super::*;
    use crate::{
        config,
        leader::{
            Fitness, Leadership, LeaseTask, Signals,
            election::Candidate,
            elector::{Elector, Pulse},
        },
        model::{Instant, ObjectKey},
    };

    fn start(client: kube::Client) -> (RunningElection, watch::Receiver<Option<Leadership>>) {
        let (stop, leadership) = (watch::Sender::new(false), watch::Sender::new(None));
        let terms = leadership.subscribe();
        let signals = Signals {
            pulse: watch::channel(Pulse { fitness: Fitness::Warm, ..Pulse::starting(Instant::now() + TIMEOUT) }).1,
            stop: stop.subscribe(),
            warnings: watch::channel(Vec::new()).1,
            holders: Default::default(),
            leadership,
            notes: Default::default(),
            watching: Default::default(),
            observe: Box::new(|_| {}),
        };
        let config: config::Leader = serde_json::from_str(r#"{"leaseDuration": "1h"}"#).unwrap();
        let task = LeaseTask {
            elector: Elector::new(Candidate { identity: "me".into(), listener: None }, &config, Instant::now()),
            client,
            rewinds: Default::default(),
            key: ObjectKey::new("default", "tgsync"),
            signals,
            install: Default::default(),
            noted: Default::default(),
            since: None,
        };
        (RunningElection { task: tokio::spawn(task.run(Duration::from_secs(15))), stop }, terms)
    }

    #[tokio::test]
    async fn a_panic_or_an_error_shuts_the_fence_releases_the_lease_and_is_passed_on() -> anyhow::Result<()> {
        let cluster = ControlPlane::start().await?;
        let leases = Api::<Lease>::namespaced(cluster.client(), "default");
        for panics in [true, false] {
            let (election, mut terms) = start(cluster.client());
            let term = tokio::time::timeout(TIMEOUT, terms.wait_for(Option::is_some)).await??.clone().unwrap();
            let work = async move { if panics { panic!("a bug") } else { bail!("a task ended") } };
            match tokio::spawn(election.outlast(work)).await {
                Ok(outcome) => assert!(!panics && outcome.is_err()),
                Err(error) => assert!(panics && error.is_panic()),
            }
            assert!(!term.fence.is_open(Instant::now()));
            assert_eq!(leases.get("tgsync").await?.spec.unwrap().holder_identity.as_deref(), Some(""));
        }
        Ok(())
    }
}
