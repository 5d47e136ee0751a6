//! A second controller, for `assist`. Like LBC it skips a binding whose checkpoint matches, so it
//! never notices a wrong write of tgsync's.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Sim,
    clock::{Time, ms},
    process::Id,
    world::{Backend, Endpoint, Kind, World, node_target, pod_target},
};
use crate::{
    api::binding::FINALIZER,
    cluster::{objects::Truth, pod::Gate},
    leader::lbc::LbcLease,
    model::{Operation, Target, Targets, Uid},
    sync::Input,
};

#[derive(Default)]
pub struct Lbc {
    pub died_at: Option<Time>,
    /// It renews its Lease, and gets to no work until then.
    pub busy_until: Time,
    queued: BTreeSet<usize>,
    checkpoints: BTreeMap<Uid, (i64, Targets)>,
}

impl World {
    fn wanted_by_lbc(&self, app: usize) -> Targets {
        let of_endpoint = |endpoint: &Endpoint| {
            let pod = self.pods.get(&endpoint.name)?;
            let node = if pod.containers_ready { self.nodes.get(&pod.node) } else { None };
            let standing = match node {
                _ if endpoint.ready => Truth::True,
                Some(Truth::True) if endpoint.terminating => Truth::False,
                node => *node?,
            };
            Some((pod_target(endpoint.address), standing))
        };
        let all: Vec<(Target, Truth)> = match self.kind_of(app) {
            _ if self.apps[app].backend != Backend::Whole => Vec::new(),
            Kind::Instances => self.nodes.iter().map(|(node, ready)| (node_target(*node), *ready)).collect(),
            _ => self.apps[app].slices.iter().flatten().flat_map(|it| &it.endpoints).filter_map(of_endpoint).collect(),
        };
        let with = |standing| all.iter().filter(|it| it.1 == standing).map(|it| it.0).collect::<Targets>();
        Some(with(Truth::True)).filter(|ready| !ready.is_empty()).unwrap_or_else(|| with(Truth::Unknown))
    }
}

impl Sim {
    pub(super) fn kill_lbc(&mut self) {
        if self.lbc.died_at.is_none() {
            note!(self, "LBC dies");
            self.lbc.died_at = Some(self.now);
            for delay in [ms(3000), ms(15_000)] {
                self.at(self.now + delay, |sim| {
                    for id in sim.living() {
                        sim.show_lbc_lease(id);
                    }
                });
            }
        }
    }

    pub(super) fn revive_lbc(&mut self) {
        note!(self, "LBC is back");
        self.lbc.died_at = None;
        for id in self.living() {
            self.show_lbc_lease(id);
        }
        for app in 0..self.world.apps.len() {
            self.nudge_lbc(app);
        }
    }

    pub(super) fn show_lbc_lease(&mut self, id: Id) {
        let time = self.soon(1..200);
        self.in_engine_at(id, time, move |sim| {
            let lease = match sim.lbc.died_at.map(|at| (sim.now - at).as_secs()) {
                None | Some(..3) => LbcLease::Live,
                Some(3..15) => LbcLease::Silent,
                Some(15..) => LbcLease::Expired,
            };
            sim.give(id, Input::Lbc(lease));
        });
    }

    pub(super) fn nudge_lbc(&mut self, app: usize) {
        if self.setup.assists && self.lbc.queued.insert(app) {
            let time = self.soon(50..500) + self.lbc.busy_until.saturating_sub(self.now);
            self.at(time, move |sim| {
                sim.lbc.queued.remove(&app);
                if sim.lbc.died_at.is_none() {
                    sim.lbc_pass(app);
                }
            });
        }
    }

    fn lbc_pass(&mut self, app: usize) {
        let Some(binding) = self.world.apps[app].binding.clone() else { return };
        let wanted = if binding.deleted.is_some() { Targets::new() } else { self.world.wanted_by_lbc(app) };
        let gated = self.world.pods_of(app).filter(|(_, it)| !it.gate_open && wanted.contains(&pod_target(it.address)));
        let gated: Vec<_> = gated.map(|(key, pod)| (key.clone(), pod_target(pod.address))).collect();
        let checkpoint = (binding.generation, wanted);
        if gated.is_empty() && self.lbc.checkpoints.get(&binding.uid) == Some(&checkpoint) {
            return;
        }
        if self.lbc.checkpoints.remove(&binding.uid).is_some() || binding.finalizers.is_empty() {
            self.edit_binding(app, |it| {
                it.finalizers = vec![FINALIZER.into()];
                it.checkpointed = false;
            });
        }
        let group = self.world.apps[app].group;
        let wanted = &checkpoint.1;
        let arn = self.world.groups[group].arn.clone();
        let members = self.cloud.members(&arn);
        for (operation, from, lacking) in
            [(Operation::Deregister, &members, wanted), (Operation::Register, wanted, &members)]
        {
            for target in from.difference(lacking) {
                note!(self, "LBC does {operation:?} {target} in group {group}");
                self.cloud.meddle(self.now, &arn, operation, &[*target]);
            }
        }
        self.observe_members(group);
        for (pod, _) in gated.iter().filter(|(_, target)| members.contains(target)) {
            let gate = Gate { status: Truth::True, reason: "".into(), message: "".into() };
            self.edit_pod(pod, |pod| {
                pod.gate_open = true;
                pod.gate = Some(gate);
            });
        }
        if !gated.is_empty() || self.cloud.members(&arn) != *wanted {
            return self.after(1000..5000, move |sim| sim.nudge_lbc(app));
        }
        self.edit_binding(app, |it| match it.deleted {
            Some(_) => it.finalizers.clear(),
            None => {
                it.checkpointed = true;
                it.observed_generation = Some(it.generation);
            }
        });
        self.lbc.checkpoints.insert(binding.uid, checkpoint);
    }
}
