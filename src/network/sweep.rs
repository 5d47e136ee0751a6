//! Finding, once in a term, the cluster's groups in which an earlier leader may have left rules.
//!
//! A cluster of the same name in another VPC has the same tag. So the search keeps to VPCs in
//! which this cluster's own targets or nodes were found. A binding's `vpcID` is not enough.

use std::collections::BTreeSet;

use kube::api::ListParams;
use serde::Deserialize;
use tracing::warn;

use super::{Setback, agenda::Agenda, census, problem, rules::Present, worker::Worker};
use crate::{
    cluster::feeds::Kind,
    ec2::{Filter, is_id},
    model::{Instant, Name, Problem},
    schedule::Pace,
};

/// How many nodes are read in the hope that one is an EC2 instance.
const NODE_SAMPLE: u32 = 50;

pub struct Sweep {
    searches: Agenda<Search>,
    begun: BTreeSet<Search>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Search {
    /// For the cluster's VPC, when no target has shown it.
    Vpc,
    GroupsIn(Name),
}

#[derive(Deserialize)]
struct Node {
    spec: Option<NodeSpec>,
}

#[derive(Deserialize)]
struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
}

impl Sweep {
    pub fn new() -> Self {
        Self { searches: Agenda::new(), begun: BTreeSet::new() }
    }

    pub fn next(&self) -> Option<Instant> {
        self.searches.next()
    }

    /// The searches that have not succeeded yet, each as its problem if it has failed.
    pub fn outstanding(&self) -> impl Iterator<Item = Option<&Problem>> {
        let unbegun = self.begun.is_empty().then_some(None);
        unbegun.into_iter().chain(self.searches.keys().map(|search| self.searches.problem(search)))
    }

    fn plan(&mut self, vpcs: &BTreeSet<Name>) {
        for search in vpcs.iter().cloned().map(Search::GroupsIn).chain(vpcs.is_empty().then_some(Search::Vpc)) {
            if self.begun.insert(search.clone()) {
                self.searches.add(&search);
            }
        }
    }
}

impl Worker<'_> {
    pub async fn sweep(&mut self) {
        if !self.inbox.in_use {
            return;
        }
        self.sweep.plan(&self.locator.vpcs);
        if !self.inbox.complete {
            return;
        }
        for search in self.sweep.searches.due(usize::MAX) {
            let result = match &search {
                Search::Vpc => self.find_vpc().await,
                Search::GroupsIn(vpc) => self.find_groups(vpc).await,
            };
            match result {
                Ok(()) => self.sweep.searches.done(&search),
                Err(setback) => {
                    warn!("cannot look for leftover security-group rules: {}", setback.problem.message);
                    self.sweep.searches.failed(&search, setback, &self.settings.retry);
                }
            }
        }
        self.sweep.plan(&self.locator.vpcs);
    }

    async fn find_vpc(&mut self) -> Result<(), Setback> {
        if !self.locator.vpcs.is_empty() {
            return Ok(());
        }
        let params = ListParams::default().limit(NODE_SAMPLE);
        let nodes = match census::list::<Node>(self.requests, Kind::Node, &params).await {
            Ok(list) => list.items,
            Err(error) if error.has_code(403) => {
                warn!("cannot look for leftover security-group rules, since no node shows the VPC: {error}");
                return Ok(());
            }
            Err(error) => {
                let problem = problem(format!("cannot list nodes to learn the cluster's VPC: {error}"));
                return Err(Setback { problem, pace: Pace::Quick });
            }
        };
        let providers = nodes.iter().filter_map(|node| node.spec.as_ref()?.provider_id.as_deref());
        let ids: Vec<_> = providers.filter_map(|it| it.rsplit('/').next()).filter(|id| is_id(id, "i-")).collect();
        if !ids.is_empty() {
            let instances = self.gateway.instances(&[Filter::new("instance-id", ids)]).await?;
            self.locator.vpcs.extend(instances.iter().filter_map(|instance| instance.primary()?.vpc.clone()));
        }
        Ok(())
    }

    async fn find_groups(&mut self, vpc: &Name) -> Result<(), Setback> {
        let tag = format!("tag:{}", self.settings.cluster_tag());
        let filters = [Filter::new("vpc-id", [vpc]), Filter::new(&tag, ["owned", "shared"])];
        for group in self.gateway.groups(&filters).await? {
            let present = Present::new(group.rules);
            if present.has_marked() && !self.groups.contains_key(&group.id) {
                self.to_tidy.add(&group.id);
                let ledger = self.groups.entry(group.id).or_default();
                (ledger.present, ledger.fresh) = (present, true);
            }
        }
        Ok(())
    }
}
