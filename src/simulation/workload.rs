//! What the cluster's users, its nodes and their probes do.

use std::{collections::BTreeSet, net::Ipv4Addr};

use strum::IntoEnumIterator;
use testbed::aws::GroupSpec;

use super::{
    Sim,
    clock::Time,
    tally::{Count, Item},
    world::{
        App, Backend, BindingState, Colour, Flaw, Group, Kind, Life, NAMESPACE, PodState, node_target, pod_target,
    },
};
use crate::{
    api::binding::FINALIZER,
    cluster::objects::Truth,
    model::{Arn, ObjectKey, Operation, Targets, Uid},
};

const MOST_PODS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter)]
pub enum Change {
    AddPod,
    ReplacePod,
    TerminatePod,
    KillPod,
    FinishPod,
    FlapPod,
    FailAllProbes,
    ScaleToZero,
    MoveEndpoint,
    BreakService,
    EditBinding,
    DeleteBinding,
    FlapNode,
    FlapAllNodes,
    ReplaceNode,
    SwapSelector,
    MoveBinding,
    InvalidateBinding,
    AddForeignTarget,
    EndForeignTarget,
}

impl Change {
    fn weight(self) -> usize {
        match self {
            Self::AddPod | Self::ReplacePod => 6,
            Self::TerminatePod | Self::KillPod | Self::FlapPod => 3,
            Self::DeleteBinding | Self::MoveEndpoint | Self::SwapSelector | Self::MoveBinding => 2,
            _ => 1,
        }
    }
}

impl Sim {
    /// Makes the nodes, and a few apps with their groups.
    pub(super) fn populate(&mut self) {
        for _ in 0..3 {
            self.add_node();
        }
        let others = [Kind::Pods, Kind::GatedPods, Kind::Shared, Kind::Instances];
        let mut kinds = vec![Kind::Pods];
        for kind in others {
            if self.chance(55) {
                kinds.push(kind);
            }
        }
        for kind in kinds {
            if kind == Kind::Shared && self.setup.assists {
                continue;
            }
            let group = self.add_group(kind, None);
            let sharers = if kind == Kind::Shared { self.random.usize(1..=2) } else { 1 };
            for _ in 0..sharers {
                let app = self.add_app(group);
                if kind != Kind::Shared && self.chance(30) {
                    self.leave_as_lbc_would(app);
                }
            }
        }
    }

    pub(super) fn add_group(&mut self, kind: Kind, flaw: Option<Flaw>) -> usize {
        let group = self.world.groups.len();
        let name = format!("group-{group}");
        let spec = if kind == Kind::Instances { GroupSpec::instance(name) } else { GroupSpec::ip(name) };
        let arn = Arn::parse(&self.cloud.model.create_group(spec)).expect("the model's ARNs parse");
        if flaw == Some(Flaw::Deleted) {
            self.cloud.model.delete_group(self.cloud.instant(self.now), arn.as_str());
        }
        let mut foreign = Targets::new();
        if kind == Kind::Shared {
            let theirs = [1, 2].map(|host| pod_target(Ipv4Addr::new(10, 9, 0, host)));
            self.cloud.meddle(self.now, &arn, Operation::Register, &theirs);
            foreign.extend(theirs);
        }
        note!(self, "group {group} is of {kind:?}, with flaw {flaw:?}");
        self.world.groups.push(Group {
            arn,
            kind,
            flaw,
            checks_fail: flaw == Some(Flaw::NeverHealthy),
            foreign,
            strays: Targets::new(),
            unrecorded_until: Time::ZERO,
        });
        group
    }

    pub(super) fn add_app(&mut self, group: usize) -> usize {
        let app = self.world.apps.len();
        let key = ObjectKey::new(NAMESPACE, &format!("app-{app}"));
        let is_split = self.chance(40);
        note!(self, "{key} is for group {group}");
        self.world.apps.push(App {
            key,
            group,
            former_groups: BTreeSet::new(),
            colour: Colour::Blue,
            edited_at: Time::ZERO,
            backend: Backend::Whole,
            binding: None,
            slices: [None, None],
            is_split,
        });
        self.set_backend(app, Backend::Whole);
        if self.world.kind_of(app) != Kind::Instances {
            for _ in 0..self.random.usize(1..=3) {
                self.add_pod(app, true);
            }
        }
        self.bind(app);
        app
    }

    /// A group that another controller has had, with a target that it failed to remove.
    fn leave_as_lbc_would(&mut self, app: usize) {
        let group = self.world.apps[app].group;
        let mut targets: Vec<_> = self.world.expected(group, false).required.into_iter().collect();
        targets.push(match self.world.kind_of(app) {
            Kind::Instances => node_target(998),
            _ => pod_target(Ipv4Addr::new(10, 7, 0, 1)),
        });
        self.cloud.meddle(self.now, &self.world.groups[group].arn, Operation::Register, &targets);
        self.world.groups[group].strays.extend(targets);
        self.observe_members(group);
        self.edit_binding(app, |binding| {
            binding.observed_generation = Some(binding.generation);
            binding.finalizers = vec![FINALIZER.into()];
            binding.checkpointed = true;
        });
    }

    pub(super) fn bind(&mut self, app: usize) {
        if self.world.apps[app].binding.is_none() {
            let uid = self.api.next_uid();
            let created = self.now;
            self.world.apps[app].binding =
                Some(BindingState { uid, created, generation: 1, ..BindingState::default() });
            self.edit_binding(app, |_| {});
        }
    }

    pub(super) fn unbind(&mut self, app: usize) {
        let now = self.now;
        if self.world.apps[app].binding.as_ref().is_some_and(|binding| binding.deleted.is_none()) {
            self.edit_binding(app, |binding| {
                binding.deleted = Some(now);
                binding.generation += 1;
            });
        }
    }

    fn add_node(&mut self) {
        self.world.nodes_made += 1;
        self.set_node(self.world.nodes_made, Some(Truth::True));
    }

    pub(super) fn replace_node(&mut self, node: u32) {
        self.add_node();
        let evicted = self.world.pods.iter().filter(|(_, pod)| pod.node == node).map(|(key, _)| key.clone());
        for key in evicted.collect::<Vec<_>>() {
            self.delete_pod(&key);
        }
        self.set_node(node, None);
    }

    pub(super) fn next_address(&self) -> Ipv4Addr {
        Ipv4Addr::from(0x0a00_0001 + self.world.addresses_made)
    }

    /// Names are used again, as in a StatefulSet, and so are addresses.
    pub(super) fn add_pod(&mut self, app: usize, ready: bool) -> Option<ObjectKey> {
        let names = (0..MOST_PODS).map(|number| ObjectKey::new(NAMESPACE, &format!("app-{app}-pod-{number}")));
        let key = names.into_iter().find(|key| !self.world.pods.contains_key(key))?;
        self.add_named_pod(app, &key, ready);
        Some(key)
    }

    pub(super) fn add_named_pod(&mut self, app: usize, key: &ObjectKey, ready: bool) {
        let reused = if self.chance(60) { self.world.free_addresses.pop() } else { None };
        let address = reused.unwrap_or(self.next_address());
        match reused {
            Some(_) => self.tally.count(Count::ReusedAddresses),
            None => self.world.addresses_made += 1,
        }
        let pod = PodState {
            app,
            uid: self.api.next_uid(),
            created: self.now,
            address,
            node: self.pick(self.world.nodes.keys().copied().collect()).expect("there is always a node"),
            slice: usize::from(self.world.apps[app].is_split && self.random.bool()),
            life: Life::Running,
            colour: self.world.apps[app].colour,
            containers_ready: ready,
            fails_checks: false,
            last_working: None,
            gate_open: self.world.kind_of(app) != Kind::GatedPods,
            gate: None,
            has_served: false,
            sleep: None,
            deleted: None,
        };
        self.world.pods.insert(key.clone(), pod);
        self.edit_pod(key, |_| {});
    }

    /// Runs `task` at `time`, if the same pod is still there.
    pub(super) fn with_pod_at(
        &mut self,
        time: Time,
        key: &ObjectKey,
        task: impl FnOnce(&mut Self, &ObjectKey) + 'static,
    ) {
        let uid = |sim: &Self, key: &ObjectKey| -> Option<Uid> { sim.world.pods.get(key).map(|pod| pod.uid) };
        let before = uid(self, key);
        let key = key.clone();
        self.weather.lasts_until(time);
        self.at(time, move |sim| {
            if before.is_some() && uid(sim, &key) == before {
                task(sim, &key);
            }
        });
    }

    pub(super) fn probe_at(&mut self, time: Time, key: &ObjectKey, ready: bool) {
        self.with_pod_at(time, key, move |sim, key| {
            if sim.world.pods[key].life == Life::Running {
                sim.edit_pod(key, |pod| pod.containers_ready = ready);
            }
        });
    }

    pub(super) fn terminate(&mut self, key: &ObjectKey, grace: std::ops::Range<u64>) {
        if self.world.pods.get(key).is_some_and(|pod| pod.life == Life::Running) {
            self.edit_pod(key, |pod| pod.life = Life::Terminating);
            let time = self.soon(grace);
            self.with_pod_at(time, key, Self::delete_pod);
        }
    }

    pub(super) fn finish(&mut self, key: &ObjectKey) {
        self.world.free_addresses.push(self.world.pods[key].address);
        self.edit_pod(key, |pod| {
            pod.life = Life::Finished;
            pod.containers_ready = false;
        });
    }

    pub(super) fn running_pods(&self, app: usize) -> Vec<ObjectKey> {
        let selected = self.world.pods_of(app).filter(|(_, pod)| self.world.is_selected(pod));
        selected.filter(|(_, pod)| pod.life == Life::Running).map(|(key, _)| key.clone()).collect()
    }

    /// Most troubles pass. Those that do not are the state to converge on.
    fn mostly_later(&mut self, task: impl FnOnce(&mut Self) + 'static) {
        if self.chance(85) {
            let time = self.soon(100..8000);
            self.weather.lasts_until(time);
            self.at(time, task);
        }
    }

    fn flap_pod(&mut self, key: ObjectKey, within: u64) {
        let down = self.soon(0..within);
        self.probe_at(down, &key, false);
        if self.chance(85) {
            let up = down + (self.soon(100..8000) - self.now);
            self.probe_at(up, &key, true);
        }
    }

    fn flap_node(&mut self, node: u32, status: Truth) {
        let set = move |sim: &mut Self, status| {
            if sim.world.nodes.contains_key(&node) {
                sim.set_node(node, Some(status));
            }
        };
        set(self, status);
        self.mostly_later(move |sim| set(sim, Truth::True));
    }

    pub(super) fn change_something(&mut self) {
        let weighted = Change::iter().flat_map(|change| std::iter::repeat_n(change, change.weight()));
        let change = self.pick(weighted.collect());
        let app = self.random.usize(..self.world.apps.len());
        let pod = self.pick(self.running_pods(app));
        let node = self.pick(self.world.nodes.keys().copied().collect());
        let status = if self.random.bool() { Truth::False } else { Truth::Unknown };
        let Some((change, node)) = change.zip(node) else { return };
        match (change, pod) {
            (Change::EditBinding, _) => {
                self.edit_binding(app, |binding| binding.generation += 1);
            }
            (Change::DeleteBinding, _) => {
                self.unbind(app);
                self.mostly_later(move |sim| sim.bind(app));
            }
            (Change::BreakService, _) => {
                let backend = if self.chance(70) { Backend::NoService } else { Backend::NoPort };
                self.set_backend(app, backend);
                self.mostly_later(move |sim| sim.set_backend(app, Backend::Whole));
            }
            (Change::FlapNode, _) => self.flap_node(node, status),
            (Change::FlapAllNodes, _) => {
                for it in self.world.nodes.keys().copied().collect::<Vec<_>>() {
                    self.flap_node(it, status);
                }
            }
            (Change::ReplaceNode, _) => self.replace_node(node),
            // LBC would undo these, or empty the old group.
            (Change::MoveBinding | Change::InvalidateBinding | Change::AddForeignTarget, _) if self.setup.assists => {
                return;
            }
            (Change::MoveBinding, _) => self.move_binding(app),
            (Change::InvalidateBinding, _) => self.invalidate_for_a_while(app),
            (Change::AddForeignTarget, _) => self.add_foreign_target(self.world.apps[app].group),
            (Change::EndForeignTarget, _) => self.end_foreign_target(self.world.apps[app].group),
            _ if self.world.kind_of(app) == Kind::Instances => return,
            (Change::SwapSelector, _) => self.swap_for_a_release(app),
            (Change::AddPod | Change::ReplacePod, pod) => {
                self.bind(app);
                let started = self.soon(0..1500);
                if let Some(new) = self.add_pod(app, false) {
                    self.probe_at(started, &new, true);
                }
                if change == Change::ReplacePod
                    && let Some(pod) = pod
                {
                    self.terminate(&pod, 0..3000);
                }
            }
            (_, None) => return,
            (Change::TerminatePod, Some(pod)) => self.terminate(&pod, 0..3000),
            (Change::KillPod, Some(pod)) => self.delete_pod(&pod),
            (Change::FinishPod, Some(pod)) => self.finish(&pod),
            (Change::FlapPod, Some(pod)) => self.flap_pod(pod, 1),
            (Change::FailAllProbes, _) => {
                for pod in self.running_pods(app) {
                    self.flap_pod(pod, 3000);
                }
            }
            (Change::ScaleToZero, _) => {
                for pod in self.running_pods(app) {
                    self.terminate(&pod, 0..3000);
                }
            }
            (Change::MoveEndpoint, Some(pod)) => {
                self.world.pods.entry(pod).and_modify(|pod| pod.slice = 1 - pod.slice);
                self.app_changed(app);
            }
        }
        self.tally.add(Item::Change(change), 1);
    }
}
