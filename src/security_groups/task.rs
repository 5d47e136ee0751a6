//! The task that runs on every replica, and starts a worker for each term that this one leads.

use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::{
    gateway::{Gateway, LoadBalancing, Observer},
    inbox::Inbox,
    messages::{RuleReply, Update},
    settings::Settings,
    worker::Worker,
};
use crate::{aws::ec2, cluster::requests::Requests, leader::Leadership};

/// How often interfaces and groups are read again, which bounds how long drift lasts.
pub const REREAD: Duration = Duration::from_secs(300);

pub struct SecurityGroupTask {
    pub settings: Settings,
    pub ec2: ec2::Client,
    pub load_balancing: LoadBalancing,
    pub kube: Requests,
    pub updates: mpsc::UnboundedReceiver<Update>,
    pub replies: mpsc::UnboundedSender<RuleReply>,
    pub leadership: watch::Receiver<Option<Leadership>>,
    pub observe: Observer,
}

impl SecurityGroupTask {
    /// Returns when `updates` closes.
    pub async fn run(self) {
        self.run_rereading(REREAD).await;
    }

    pub(super) async fn run_rereading(self, reread: Duration) {
        let Self { settings, ec2, load_balancing, kube, updates, replies, mut leadership, observe } = self;
        // These two outlive a term: a new leader starts with every request, and with no fresh burst of tokens.
        let mut inbox = Inbox::new(updates);
        let mut gateway = Gateway::new(ec2, load_balancing, &settings, observe);
        loop {
            let current = leadership.borrow_and_update().clone();
            let serve = async {
                if let Some(Leadership { fence, .. }) = &current {
                    inbox.term_started();
                    let worker = Worker::new(&settings, &mut gateway, &kube, &mut inbox, replies.clone(), fence);
                    fence.guard(worker.run(reread)).await;
                }
                // A standby only collects requests.
                while inbox.wait().await {}
            };
            tokio::select! {
                biased;
                () = term_changed(&mut leadership, current.as_ref()) => {}
                () = serve => return,
            }
            inbox.term_ended();
        }
    }
}

/// Never returns once the elector has gone, since no other term can follow.
async fn term_changed(leadership: &mut watch::Receiver<Option<Leadership>>, current: Option<&Leadership>) {
    let term = current.map(|it| &it.term);
    if leadership.wait_for(|latest| latest.as_ref().map(|it| &it.term) != term).await.is_err() {
        std::future::pending().await
    }
}
