//! From a target to its network interface, and from there to the security group that gets its rules.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{error::RetryableError, gateway::Gateway, messages::Host, settings::Settings};
use crate::{
    aws::ec2::{Filter, GroupId, Instance, Interface, MAX_FILTER_VALUES, is_id},
    model::Name,
};

/// A host, with the VPC in which to search for its address.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostQuery {
    pub host: Host,
    pub vpc: Option<Name>,
}

/// The security group of each host that was asked about.
pub type Located = BTreeMap<HostQuery, Result<GroupId, RetryableError>>;

/// Caches what many hosts share. Where the cache leads to no group, EC2 is asked again.
pub struct Locator {
    cluster_tag: String,
    group_tags: BTreeMap<String, String>,
    instances: BTreeMap<Name, Instance>,
    /// Whether each group has the tags that single it out.
    tagged: BTreeMap<GroupId, bool>,
    cluster_vpcs: BTreeSet<Name>,
}

/// What one round of lookups learned about interfaces, beyond the cache.
#[derive(Default)]
struct Round {
    by_id: BTreeMap<Name, Interface>,
    by_address: BTreeMap<(Name, IpAddr), Interface>,
    /// The instances, interfaces, groups and VPCs for which a call failed.
    failed: BTreeMap<Name, RetryableError>,
}

impl Round {
    fn fail(&mut self, ids: &[&Name], error: RetryableError) {
        self.failed.extend(ids.iter().map(|id| ((*id).clone(), error.clone())));
    }

    /// Why `id` was not found: the failure of its call if there was one, and otherwise `message`.
    fn missing(&self, id: &Name, message: String) -> RetryableError {
        self.failed.get(id).cloned().unwrap_or_else(|| RetryableError::lasting(message))
    }

    /// The interface with the address, or else the node's if one of its prefixes holds the address.
    fn interface_at(
        &self,
        vpc: Option<&Name>,
        address: IpAddr,
        node_address: Option<IpAddr>,
    ) -> Result<&Interface, RetryableError> {
        let Some(vpc) = vpc else {
            return Err(RetryableError::lasting(format!("no VPC is known in which to find {address}: set spec.vpcID")));
        };
        if let Some(interface) = self.by_address.get(&(vpc.clone(), address)) {
            return Ok(interface);
        }
        if let Some(node_address) = node_address
            && let Some(interface) = self.by_address.get(&(vpc.clone(), node_address))
            && interface.holds(address)
        {
            return Ok(interface);
        }
        Err(self.missing(vpc, format!("no network interface in {vpc} has {address}: check the pod's VPC")))
    }
}

impl Locator {
    pub fn new(settings: &Settings) -> Self {
        Self {
            cluster_tag: settings.cluster_tag(),
            group_tags: settings.group_tags.clone(),
            instances: BTreeMap::new(),
            tagged: BTreeMap::new(),
            cluster_vpcs: BTreeSet::new(),
        }
    }

    /// The VPCs in which the cluster's targets or nodes have been found.
    pub fn cluster_vpcs(&self) -> &BTreeSet<Name> {
        &self.cluster_vpcs
    }

    pub fn nodes_found(&mut self, nodes: &[Instance]) {
        self.cluster_vpcs.extend(nodes.iter().filter_map(|node| node.primary()?.vpc.clone()));
    }

    pub fn reread_due(&mut self) {
        self.instances.clear();
        self.tagged.clear();
    }

    pub async fn locate(&mut self, gateway: &mut Gateway, queries: BTreeSet<HostQuery>) -> Located {
        let mut round = Round::default();
        let unknown: Vec<_> = queries.iter().filter(|query| self.group(query, &round).is_err()).collect();
        self.fetch_instances(gateway, &unknown, &mut round).await;
        fetch_interfaces(gateway, &unknown, &mut round).await;
        search_addresses(gateway, &unknown, &mut round).await;

        let mut vpcs = BTreeSet::new();
        let mut needing_tags = BTreeSet::new();
        for interface in unknown.iter().filter_map(|query| self.interface(query, &round).ok()) {
            vpcs.extend(interface.vpc.clone());
            if self.choose_group(interface, &round).is_err() {
                needing_tags.extend(interface.groups.iter().cloned());
            }
        }
        self.cluster_vpcs.extend(vpcs);
        self.fetch_tags(gateway, &needing_tags, &mut round).await;
        queries.iter().map(|query| (query.clone(), self.group(query, &round))).collect()
    }

    fn group(&self, query: &HostQuery, round: &Round) -> Result<GroupId, RetryableError> {
        self.choose_group(self.interface(query, round)?, round)
    }

    fn interface<'a>(&'a self, query: &HostQuery, round: &'a Round) -> Result<&'a Interface, RetryableError> {
        match &query.host {
            Host::Instance(id) => self.instances.get(id).and_then(Instance::primary).ok_or_else(|| {
                round.missing(id, format!("EC2 shows no primary interface for {id}: check the node's providerID"))
            }),
            Host::Pod { address, instance } => {
                let mut interfaces = self.instances.get(instance).into_iter().flat_map(|it| &it.interfaces);
                interfaces.find(|it| it.holds(*address)).ok_or_else(|| {
                    let fix = "check that pods get their addresses from the VPC";
                    round.missing(instance, format!("no network interface of {instance} has {address}: {fix}"))
                })
            }
            // Whoever creates a pod can write the annotation, so it must not lead to a stranger's group.
            Host::PodInterface { address, interface } => {
                round.by_id.get(interface).filter(|it| it.holds(*address)).ok_or_else(|| {
                    let fix = "check the pod's vpc.amazonaws.com/pod-eni annotation";
                    round.missing(interface, format!("there is no interface {interface} that has {address}: {fix}"))
                })
            }
            Host::Fargate { address } => round.interface_at(query.vpc.as_ref(), *address, None),
            Host::HyperPod { address, node_address } => round.interface_at(query.vpc.as_ref(), *address, *node_address),
        }
    }

    /// The interface's only group, or else the only one that has the right tags.
    fn choose_group(&self, interface: &Interface, round: &Round) -> Result<GroupId, RetryableError> {
        if interface.groups.len() == 1
            && let Some(only) = interface.groups.first()
        {
            return Ok(only.clone());
        }
        let mut chosen = Vec::new();
        for group in &interface.groups {
            match self.tagged.get(group) {
                Some(true) => chosen.push(group),
                Some(false) => {}
                None => {
                    let message =
                        format!("EC2 does not show {group} of {}: check that tgsync may see it", interface.id);
                    return Err(round.missing(group, message));
                }
            }
        }
        if let [group] = chosen[..] {
            return Ok(group.clone());
        }
        let extra: String = self.group_tags.iter().map(|(key, value)| format!(" and {key}={value}")).collect();
        let groups = interface.groups.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
        Err(RetryableError::lasting(format!(
            "{} of the security groups of {} ({groups}) are tagged {}{extra}: tag exactly one",
            chosen.len(),
            interface.id,
            self.cluster_tag,
        )))
    }

    async fn fetch_instances(&mut self, gateway: &mut Gateway, queries: &[&HostQuery], round: &mut Round) {
        let ids = distinct(queries.iter().filter_map(|query| match &query.host {
            Host::Instance(id) | Host::Pod { instance: id, .. } if is_id(id.as_str(), "i-") => Some(id),
            _ => None,
        }));
        for ids in ids.chunks(MAX_FILTER_VALUES) {
            match gateway.instances(&[Filter::new("instance-id", ids)]).await {
                Ok(found) => self.instances.extend(found.into_iter().map(|it| (it.id.clone(), it))),
                Err(error) => round.fail(ids, error.into()),
            }
        }
    }

    async fn fetch_tags(&mut self, gateway: &mut Gateway, groups: &BTreeSet<GroupId>, round: &mut Round) {
        let fits = |tags: &BTreeMap<String, String>| {
            tags.contains_key(&self.cluster_tag) && self.group_tags.iter().all(|(key, it)| tags.get(key) == Some(it))
        };
        for ids in Vec::from_iter(groups).chunks(MAX_FILTER_VALUES) {
            match gateway.groups(&[Filter::new("group-id", ids)]).await {
                Ok(found) => self.tagged.extend(found.into_iter().map(|it| (it.id, fits(&it.tags)))),
                Err(error) => round.fail(ids, error.into()),
            }
        }
    }
}

async fn fetch_interfaces(gateway: &mut Gateway, queries: &[&HostQuery], round: &mut Round) {
    let ids = distinct(queries.iter().filter_map(|query| match &query.host {
        Host::PodInterface { interface, .. } if is_id(interface.as_str(), "eni-") => Some(interface),
        _ => None,
    }));
    for ids in ids.chunks(MAX_FILTER_VALUES) {
        match gateway.interfaces(&[Filter::new("network-interface-id", ids)]).await {
            Ok(found) => round.by_id.extend(found.into_iter().map(|it| (it.id.clone(), it))),
            Err(error) => round.fail(ids, error.into()),
        }
    }
}

async fn search_addresses(gateway: &mut Gateway, queries: &[&HostQuery], round: &mut Round) {
    let mut searches: BTreeMap<(&Name, &str), BTreeSet<IpAddr>> = BTreeMap::new();
    for HostQuery { host, vpc } in queries {
        let (address, node, vpc) = match (host, vpc) {
            (Host::Fargate { address }, Some(vpc)) => (*address, None, vpc),
            (Host::HyperPod { address, node_address }, Some(vpc)) => (*address, *node_address, vpc),
            _ => continue,
        };
        for address in node.into_iter().chain([address]) {
            let filter = if address.is_ipv4() { "addresses.private-ip-address" } else { "ipv6-addresses.ipv6-address" };
            searches.entry((vpc, filter)).or_default().insert(address);
        }
    }
    for ((vpc, filter), addresses) in searches {
        // The VPC is a filter value too.
        for addresses in Vec::from_iter(addresses).chunks(MAX_FILTER_VALUES - 1) {
            match gateway.interfaces(&[Filter::new("vpc-id", [vpc]), Filter::new(filter, addresses)]).await {
                Ok(found) => {
                    for interface in found {
                        for address in interface.addresses.iter().filter(|address| addresses.contains(address)) {
                            round.by_address.insert((vpc.clone(), *address), interface.clone());
                        }
                    }
                }
                Err(error) => round.fail(&[vpc], error.into()),
            }
        }
    }
}

fn distinct<'a>(ids: impl Iterator<Item = &'a Name>) -> Vec<&'a Name> {
    BTreeSet::from_iter(ids).into_iter().collect()
}
