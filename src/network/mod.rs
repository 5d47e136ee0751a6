//! `spec.networking`: the security-group rules that let a load balancer reach its targets.
//!
//! One actor hears what each binding needs and, while this replica leads, is the only writer of
//! every group. `docs/security-groups.md` describes the behaviour.

mod agenda;
mod census;
mod gateway;
mod inbox;
mod ledger;
mod locate;
mod open;
mod rules;
mod spec;
mod sweep;
#[cfg(test)]
mod tests;
mod tidy;
mod worker;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    num::NonZeroU32,
    sync::Arc,
    time::Duration,
};

use tokio::sync::{mpsc, watch};

use self::{gateway::Gateway, inbox::Inbox, worker::Worker};
use crate::{
    api::binding::IngressRule,
    aws,
    cluster::requests::Requests,
    config, ec2,
    leader::Leadership,
    model::{Name, ObjectKey, Problem, Reason},
    schedule::Pace,
};

/// How often interfaces and groups are read again, which bounds how long drift lasts.
const REREAD: Duration = Duration::from_secs(300);

pub struct Settings {
    pub cluster_name: String,
    /// Whether the rules from one group collapse into one port range.
    pub restricted_rules: bool,
    /// What singles out one of an interface's several groups, besides the cluster's tag.
    pub group_tags: BTreeMap<String, String>,
    /// The rate and burst of each reading action.
    pub reads: (f64, NonZeroU32),
    /// The rate and burst of each writing action.
    pub writes: (f64, NonZeroU32),
    pub retry: config::Retry,
}

impl Settings {
    fn cluster_tag(&self) -> String {
        format!("kubernetes.io/cluster/{}", self.cluster_name)
    }
}

/// A target, by what leads to its network interface.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Instance(Name),
    Pod { address: IpAddr, instance: Name },
    PodInterface { address: IpAddr, interface: Name },
    Fargate { address: IpAddr },
    HyperPod { address: IpAddr, node_address: Option<IpAddr> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    pub rules: Arc<[IngressRule]>,
    pub hosts: BTreeSet<Host>,
    /// `None` for an instance binding, where a port's name is an error.
    pub named_ports: Option<BTreeMap<Name, BTreeSet<u16>>>,
    /// Where Fargate and HyperPod addresses are searched for.
    pub vpc: Option<Box<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wish {
    Rules(Need),
    /// The binding has networking, but what it needs cannot be worked out now.
    Unknown,
    /// Networking was removed or the binding is being deleted: revoke what only it needed, then answer.
    Withdrawn,
}

#[derive(Debug)]
pub enum Update {
    Wish {
        key: ObjectKey,
        revision: u64,
        wish: Wish,
    },
    /// The binding is gone or out of scope, and gets no answer.
    Forget(ObjectKey),
    /// Every binding in scope has been sent and the watches are current. Nothing is revoked while false.
    Complete(bool),
}

#[derive(Debug)]
pub struct Outcome {
    pub key: ObjectKey,
    pub revision: u64,
    pub result: Result<(), Problem>,
}

/// Hears of every attempt: its action, how it failed, and how long it took.
pub type Observer = Box<dyn Fn(&'static str, Option<aws::ErrorKind>, Duration) + Send + Sync>;

pub struct Network {
    pub settings: Settings,
    pub ec2: ec2::Client,
    pub requests: Requests,
    pub updates: mpsc::UnboundedReceiver<Update>,
    pub outcomes: mpsc::UnboundedSender<Outcome>,
    pub leadership: watch::Receiver<Option<Leadership>>,
    pub observe: Observer,
}

impl Network {
    /// Returns when `updates` closes.
    pub async fn run(self) {
        self.run_rereading(REREAD).await;
    }

    async fn run_rereading(self, reread: Duration) {
        let Self { settings, ec2, requests, updates, outcomes, mut leadership, observe } = self;
        let mut inbox = Inbox::new(updates);
        let mut gateway = Gateway::new(ec2, &settings, observe);
        loop {
            inbox.forgotten = None;
            let current = leadership.borrow_and_update().clone();
            let term = current.as_ref().map(|it| &it.term);
            let term_changed = async {
                if leadership.wait_for(|it| it.as_ref().map(|it| &it.term) != term).await.is_err() {
                    std::future::pending().await
                }
            };
            let serve = async {
                if let Some(Leadership { fence, .. }) = &current {
                    let worker = Worker::new(&settings, &mut gateway, &requests, &mut inbox, &outcomes, fence);
                    fence.guard(worker.run(reread)).await;
                }
                while inbox.wait().await {}
            };
            tokio::select! {
                biased;
                () = term_changed => {}
                () = serve => return,
            }
        }
    }
}

/// A failure, with how soon another try is worth it.
#[derive(Clone, Debug)]
struct Setback {
    problem: Problem,
    pace: Pace,
}

impl Setback {
    /// One that lasts until somebody fixes its cause.
    fn lasting(message: impl AsRef<str>) -> Self {
        Self { problem: problem(message), pace: Pace::Slow }
    }
}

fn problem(message: impl AsRef<str>) -> Problem {
    Problem::new(Reason::NetworkingFailed, message)
}
