//! From an address, a node port or a pod to the groups whose unwanted targets stay or go with it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use crate::{
    cluster::index::Touched,
    model::{Arn, ObjectKey, Target},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cue {
    Address(IpAddr),
    NodePort(u16),
    Pod(ObjectKey),
}

impl Cue {
    pub fn of(target: &Target) -> Self {
        target.address().map_or(Self::NodePort(target.port), Self::Address)
    }
}

#[derive(Debug, Default)]
pub struct Cues {
    groups: BTreeMap<Cue, BTreeSet<Arn>>,
    of_group: BTreeMap<Arn, Vec<Cue>>,
}

impl Cues {
    /// Replaces the group's cues.
    pub fn set(&mut self, arn: &Arn, cues: Vec<Cue>) {
        for cue in self.of_group.remove(arn).unwrap_or_default() {
            let Some(groups) = self.groups.get_mut(&cue) else { continue };
            groups.remove(arn);
            if groups.is_empty() {
                self.groups.remove(&cue);
            }
        }
        for cue in &cues {
            self.groups.entry(cue.clone()).or_default().insert(arn.clone());
        }
        if !cues.is_empty() {
            self.of_group.insert(arn.clone(), cues);
        }
    }

    pub fn groups_touched<'a>(&'a self, touched: &'a Touched) -> impl Iterator<Item = &'a Arn> {
        let addresses = touched.addresses.iter().copied().map(Cue::Address);
        let node_ports = touched.node_ports.iter().copied().map(Cue::NodePort);
        let pods = touched.pods.iter().cloned().map(Cue::Pod);
        addresses.chain(node_ports).chain(pods).filter_map(|cue| self.groups.get(&cue)).flatten()
    }
}
