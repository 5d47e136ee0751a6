//! From a target to its network interface, and from there to the security group that gets its rules.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{Host, Setback, Settings, gateway::Gateway};
use crate::{
    ec2::{Filter, GroupId, Instance, Interface, MAX_FILTER_VALUES, is_id},
    model::Name,
};

/// A host, with the VPC in which to search for its address.
pub type Query = (Host, Option<Name>);

/// Caches what many hosts share. An answer from the cache that is a failure is checked with EC2.
#[derive(Default)]
pub struct Locator {
    instances: BTreeMap<Name, Instance>,
    /// Whether each group has the tags that single it out.
    tagged: BTreeMap<GroupId, bool>,
    /// The VPCs in which the cluster was found to run.
    pub vpcs: BTreeSet<Name>,
}

/// What one round of lookups learned about interfaces, beyond the cache.
#[derive(Default)]
struct Round {
    by_id: BTreeMap<Name, Interface>,
    by_address: BTreeMap<(Name, IpAddr), Interface>,
    /// The instances, interfaces, groups and VPCs for which a call failed.
    failed: BTreeMap<Name, Setback>,
}

impl Round {
    fn fail(&mut self, ids: &[&Name], setback: Setback) {
        self.failed.extend(ids.iter().map(|id| ((*id).clone(), setback.clone())));
    }

    fn missing(&self, id: &Name, message: String) -> Setback {
        self.failed.get(id).cloned().unwrap_or_else(|| Setback::lasting(message))
    }
}

impl Locator {
    pub fn clear_cache(&mut self) {
        self.instances.clear();
        self.tagged.clear();
    }

    pub async fn locate(
        &mut self,
        gateway: &mut Gateway,
        settings: &Settings,
        queries: BTreeSet<Query>,
    ) -> BTreeMap<Query, Result<GroupId, Setback>> {
        let mut round = Round::default();
        let unknown: Vec<_> = queries.iter().filter(|query| self.group(query, &round, settings).is_err()).collect();
        self.fetch_instances(gateway, &unknown, &mut round).await;
        fetch_interfaces(gateway, &unknown, &mut round).await;
        search_addresses(gateway, &unknown, &mut round).await;

        let (mut vpcs, mut doubtful) = (BTreeSet::new(), BTreeSet::new());
        for interface in unknown.iter().filter_map(|query| self.interface(query, &round).ok()) {
            vpcs.extend(interface.vpc.clone());
            if self.choose(interface, &round, settings).is_err() {
                doubtful.extend(interface.groups.iter().cloned());
            }
        }
        self.vpcs.extend(vpcs);
        self.fetch_tags(gateway, settings, &doubtful, &mut round).await;
        queries.iter().map(|query| (query.clone(), self.group(query, &round, settings))).collect()
    }

    fn group(&self, query: &Query, round: &Round, settings: &Settings) -> Result<GroupId, Setback> {
        self.choose(self.interface(query, round)?, round, settings)
    }

    fn interface<'a>(&'a self, (host, vpc): &Query, round: &'a Round) -> Result<&'a Interface, Setback> {
        let search = |address: IpAddr, node: Option<IpAddr>| {
            let Some(vpc) = vpc else {
                return Err(Setback::lasting(format!("no VPC is known in which to find {address}: set spec.vpcID")));
            };
            let at = |address| round.by_address.get(&(vpc.clone(), address));
            at(address).or_else(|| node.and_then(at).filter(|it| it.holds(address))).ok_or_else(|| {
                round.missing(vpc, format!("no network interface in {vpc} has {address}: check the pod's VPC"))
            })
        };
        match host {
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
            Host::Fargate { address } => search(*address, None),
            Host::HyperPod { address, node_address } => search(*address, *node_address),
        }
    }

    fn choose(&self, interface: &Interface, round: &Round, settings: &Settings) -> Result<GroupId, Setback> {
        let mut chosen = Vec::new();
        for group in &interface.groups {
            match self.tagged.get(group) {
                _ if interface.groups.len() == 1 => chosen.push(group),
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
        let extra: String = settings.group_tags.iter().map(|(key, value)| format!(" and {key}={value}")).collect();
        let groups = interface.groups.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
        Err(Setback::lasting(format!(
            "{} of the security groups of {} ({groups}) are tagged {}{extra}: tag exactly one",
            chosen.len(),
            interface.id,
            settings.cluster_tag(),
        )))
    }

    async fn fetch_instances(&mut self, gateway: &mut Gateway, queries: &[&Query], round: &mut Round) {
        let ids = distinct(queries.iter().filter_map(|(host, _)| match host {
            Host::Instance(id) | Host::Pod { instance: id, .. } if is_id(id.as_str(), "i-") => Some(id),
            _ => None,
        }));
        for ids in ids.chunks(MAX_FILTER_VALUES) {
            match gateway.instances(&[Filter::new("instance-id", ids)]).await {
                Ok(found) => self.instances.extend(found.into_iter().map(|it| (it.id.clone(), it))),
                Err(failed) => round.fail(ids, failed.into()),
            }
        }
    }

    async fn fetch_tags(
        &mut self,
        gateway: &mut Gateway,
        settings: &Settings,
        groups: &BTreeSet<GroupId>,
        round: &mut Round,
    ) {
        let cluster_tag = settings.cluster_tag();
        let fits = |tags: &BTreeMap<String, String>| {
            tags.contains_key(&cluster_tag) && settings.group_tags.iter().all(|(key, it)| tags.get(key) == Some(it))
        };
        for ids in Vec::from_iter(groups).chunks(MAX_FILTER_VALUES) {
            match gateway.groups(&[Filter::new("group-id", ids)]).await {
                Ok(found) => self.tagged.extend(found.into_iter().map(|it| (it.id, fits(&it.tags)))),
                Err(failed) => round.fail(ids, failed.into()),
            }
        }
    }
}

async fn fetch_interfaces(gateway: &mut Gateway, queries: &[&Query], round: &mut Round) {
    let ids = distinct(queries.iter().filter_map(|(host, _)| match host {
        Host::PodInterface { interface, .. } if is_id(interface.as_str(), "eni-") => Some(interface),
        _ => None,
    }));
    for ids in ids.chunks(MAX_FILTER_VALUES) {
        match gateway.interfaces(&[Filter::new("network-interface-id", ids)]).await {
            Ok(found) => round.by_id.extend(found.into_iter().map(|it| (it.id.clone(), it))),
            Err(failed) => round.fail(ids, failed.into()),
        }
    }
}

async fn search_addresses(gateway: &mut Gateway, queries: &[&Query], round: &mut Round) {
    let mut searches: BTreeMap<(&Name, &str), BTreeSet<IpAddr>> = BTreeMap::new();
    for (host, vpc) in queries {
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
                Ok(found) => round.by_address.extend(found.iter().flat_map(|interface| {
                    let asked = interface.addresses.iter().filter(|address| addresses.contains(address));
                    asked.map(|address| ((vpc.clone(), *address), interface.clone()))
                })),
                Err(failed) => round.fail(&[vpc], failed.into()),
            }
        }
    }
}

fn distinct<'a>(ids: impl Iterator<Item = &'a Name>) -> Vec<&'a Name> {
    BTreeSet::from_iter(ids).into_iter().collect()
}
