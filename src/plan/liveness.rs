//! Whether what stood behind a target still does.

use std::{cell::OnceCell, collections::BTreeSet, net::IpAddr};

use crate::{
    cluster::{View, index::Index},
    model::{InstanceId, Name, Target, TargetId, Timestamp, Uid},
};

/// What a target was registered for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backer {
    /// This pod, or the node port of this Service.
    Object(Uid),
    /// Only a record or a ledger tells of the target. A pod that is newer than this merely reuses its address.
    OlderThan(Option<Timestamp>),
    /// An endpoint with no pod, of which only AWS can tell whether it lives.
    Podless,
    Gone,
}

impl Backer {
    pub fn uid(self) -> Option<Uid> {
        match self {
            Self::Object(uid) => Some(uid),
            Self::OlderThan(_) | Self::Podless | Self::Gone => None,
        }
    }
}

/// Looks up the backers of one group's targets.
pub struct Liveness<'a> {
    index: &'a Index,
    /// Those of the group's bindings.
    namespaces: Vec<&'a Name>,
    takes_podless_endpoints: bool,
    instances: OnceCell<BTreeSet<InstanceId>>,
}

impl<'a> Liveness<'a> {
    pub fn new(index: &'a Index, namespaces: Vec<&'a Name>, takes_podless_endpoints: bool) -> Self {
        Self { index, namespaces, takes_podless_endpoints, instances: OnceCell::new() }
    }

    /// The backer, as exactly as it can be told now. `None` if the target is dead.
    pub fn living_backer(&self, target: &Target, backer: Backer) -> Option<Backer> {
        match target.id {
            TargetId::Ip(address) => self.living_pod(address, backer),
            TargetId::Instance(instance) => {
                let is_running = self.instances.get_or_init(|| running_instances(self.index)).contains(&instance);
                let is_taken = node_port_is_taken(self.index, target.port, backer.uid(), &self.namespaces);
                (is_running && !is_taken).then_some(backer)
            }
        }
    }

    fn living_pod(&self, address: IpAddr, backer: Backer) -> Option<Backer> {
        let mut holders = self.index.pods_at(address);
        match backer {
            Backer::Object(uid) => holders.any(|(_, pod)| pod.uid == uid).then_some(backer),
            Backer::OlderThan(time) => {
                let mut local = holders.filter(|(key, _)| self.namespaces.contains(&&key.namespace));
                let old = local.find(|(_, pod)| time.is_none_or(|time| pod.existed_at(time)));
                let may_be_podless = self.takes_podless_endpoints && self.index.pods_at(address).next().is_none();
                old.map(|(_, pod)| Backer::Object(pod.uid)).or(may_be_podless.then_some(Backer::Podless))
            }
            Backer::Podless => Some(backer),
            Backer::Gone => None,
        }
    }
}

pub(super) fn running_instances(view: &impl View) -> BTreeSet<InstanceId> {
    view.nodes().into_iter().filter(|(_, node)| !node.ending).filter_map(|(_, node)| node.instance).collect()
}

/// Whether a node port now leads to another Service than `owner`. If that is not known, any Service
/// of `namespaces` may be it.
pub(super) fn node_port_is_taken(view: &impl View, port: u16, owner: Option<Uid>, namespaces: &[&Name]) -> bool {
    view.services_on(port).into_iter().any(|(key, service)| match owner {
        Some(owner) => service.uid != owner,
        None => !namespaces.contains(&&key.namespace),
    })
}
