//! Stands in for the load balancer, and sends real requests to the group's targets.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::Result;
use testbed::loopback;

use crate::cluster::Cluster;

/// How long it goes on sending to a target after its removal. This is what `drain.propagation` allows for.
const PROPAGATION: Duration = Duration::from_secs(20);
const BETWEEN_REQUESTS: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, Default)]
pub struct Requests {
    pub answered: usize,
    pub lost: usize,
}

/// Sends requests for as long as `work` takes.
pub async fn during(cluster: &Cluster, work: impl Future<Output = Result<()>>) -> Result<Requests> {
    let mut requests = Requests::default();
    tokio::select! {
        outcome = work => outcome?,
        outcome = send(cluster, &mut requests) => outcome?,
    }
    Ok(requests)
}

async fn send(cluster: &Cluster, requests: &mut Requests) -> Result<()> {
    let mut last_registered = BTreeMap::new();
    loop {
        last_registered.extend(cluster.aws.members(&cluster.group).into_iter().map(|it| (it, Instant::now())));
        last_registered.retain(|_, at| at.elapsed() < PROPAGATION);
        for target in last_registered.keys() {
            match loopback::get(SocketAddr::new(target.id.parse()?, target.port), "/").await {
                Ok(_) => requests.answered += 1,
                Err(_) => requests.lost += 1,
            }
        }
        tokio::time::sleep(BETWEEN_REQUESTS).await;
    }
}
