//! Finds, once in a term, the groups in which an earlier leader may have left rules.
//!
//! The search keeps to the VPCs of this cluster's targets or nodes, and leaves out the groups that only
//! others use.

use std::collections::BTreeSet;

use tracing::warn;

use super::{
    error::RetryableError,
    existing::ExistingRules,
    gateway::Gateway,
    groups::Groups,
    kube_lists,
    locator::Locator,
    progress::Progress,
    retry_queue::RetryQueue,
    settings::Settings,
    users::{self, Users},
};
use crate::{
    aws::ec2::Filter,
    cluster::requests::Requests,
    model::{Instant, Name},
};

pub struct LeftoverSearch {
    /// Every step that this term has queued, finished or not.
    planned: BTreeSet<Step>,
    queue: RetryQueue<Step>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// Needed only when no target has shown the cluster's VPC.
    FindVpc,
    FindGroupsIn(Name),
}

impl LeftoverSearch {
    pub fn new(settings: &Settings) -> Self {
        Self { planned: BTreeSet::new(), queue: RetryQueue::new(&settings.retry) }
    }

    /// Queues a search of each VPC that has had none.
    pub fn plan(&mut self, cluster_vpcs: &BTreeSet<Name>) {
        if cluster_vpcs.is_empty() {
            self.queue_once(Step::FindVpc);
        }
        for vpc in cluster_vpcs {
            self.queue_once(Step::FindGroupsIn(vpc.clone()));
        }
    }

    /// Queues a search of the VPC in which a binding leaves targets behind, if nothing else has shown the cluster's.
    pub fn plan_for_kept_targets(&mut self, vpc: &Name, cluster_vpcs: &BTreeSet<Name>) {
        if cluster_vpcs.is_empty() {
            self.queue_once(Step::FindGroupsIn(vpc.clone()));
        }
    }

    /// Takes the steps that are due. The VPCs that it finds go to `locator`, and the groups to `groups`.
    pub async fn search(&mut self, gateway: &mut Gateway, kube: &Requests, locator: &mut Locator, groups: &mut Groups) {
        let due: Vec<_> = self.queue.due().collect();
        for step in due {
            let result = match &step {
                Step::FindVpc => find_vpc(gateway, kube, locator).await,
                Step::FindGroupsIn(vpc) => find_groups(gateway, kube, vpc, groups).await,
            };
            match result {
                Ok(()) => self.queue.remove(&step),
                Err(error) => {
                    warn!("cannot look for leftover security-group rules: {}", error.problem.message);
                    self.queue.failed(&step, error);
                }
            }
        }
        // The search must not look finished between finding a VPC and searching it.
        self.plan(locator.cluster_vpcs());
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.queue.next_due()
    }

    pub fn progress(&self) -> Progress {
        if self.planned.is_empty() {
            return Progress::Pending;
        }
        self.queue.overall_progress()
    }

    fn queue_once(&mut self, step: Step) {
        if self.planned.insert(step.clone()) {
            self.queue.add(&step);
        }
    }
}

/// Reads every group of the VPC, since one without the cluster's tag can have rules that name the cluster.
async fn find_groups(
    gateway: &mut Gateway,
    kube: &Requests,
    vpc: &Name,
    groups: &mut Groups,
) -> Result<(), RetryableError> {
    for group in gateway.groups(&[Filter::new("vpc-id", [vpc])]).await? {
        let (id, existing) = (group.id.clone(), ExistingRules::new(gateway.cluster(), group));
        if !existing.has_ours() || groups.get(&id).is_some() {
            continue;
        }
        match users::of_group(gateway, kube, &id).await? {
            Users::Nobody | Users::ThisCluster => groups.group_found(id, existing),
            Users::Others => {
                warn!(group = %id, "rules of this cluster's name stay, since only others use their security group");
            }
            Users::Unknown => {
                warn!(
                    group = %id,
                    "rules of this cluster's name stay, since tgsync cannot tell who uses their security group: \
                     allow ec2:DescribeNetworkInterfaces, and lists of all nodes and pods"
                );
                groups.doubtful_group_found(id, existing);
            }
        }
    }
    Ok(())
}

async fn find_vpc(gateway: &mut Gateway, kube: &Requests, locator: &mut Locator) -> Result<(), RetryableError> {
    if !locator.cluster_vpcs().is_empty() {
        return Ok(());
    }
    let ids = match kube_lists::some_node_instances(kube).await {
        Ok(ids) => ids,
        Err(error) if error.has_code(403) => {
            warn!("cannot look for leftover security-group rules, since no node shows the VPC: {error}");
            return Ok(());
        }
        Err(error) => {
            return Err(RetryableError::temporary(format!("cannot list nodes to learn the cluster's VPC: {error}")));
        }
    };
    if !ids.is_empty() {
        let instances = gateway.instances(&[Filter::new("instance-id", ids)]).await?;
        locator.nodes_found(&instances);
    }
    Ok(())
}
