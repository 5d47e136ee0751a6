//! The cluster as it really is, and the controllers that publish it through the API server.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::{Value, json};

use super::{
    Sim,
    clock::{Time, stamp, wall},
};
use crate::{
    api::binding::CHECKPOINT,
    cluster::{
        binding::Binding,
        node::Node,
        objects::{Service, Slice, Truth},
        pod::{GATE_PREFIX, Gate, Pod},
    },
    model::{Arn, ObjectKey, Target, TargetId, Targets, Uid},
};

pub const NAMESPACE: &str = "shop";
const POD_PORT: u16 = 8080;
const NODE_PORT: u16 = 30080;

#[derive(Default)]
pub struct World {
    pub groups: Vec<Group>,
    pub apps: Vec<App>,
    pub pods: BTreeMap<ObjectKey, PodState>,
    /// The status of each node's Ready condition.
    pub nodes: BTreeMap<u32, Truth>,
    pub nodes_made: u32,
    pub addresses_made: u32,
    /// Addresses that pods have given back, the latest last.
    pub free_addresses: Vec<Ipv4Addr>,
    /// The slice controller does nothing until then.
    pub slices_stalled: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pods,
    GatedPods,
    Shared,
    Instances,
}

/// What is wrong with a group for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Flaw {
    Deleted,
    Denied,
    Hangs,
    /// Its binding's ARN is none.
    Misspelt,
    /// Every write gets a server error.
    WritesFail,
    RefusesEveryTarget,
    /// Its pods have gates, and none turns healthy.
    NeverHealthy,
    RecordsHang,
    RecordsRefused,
    /// Every request about its binding hangs, as in a namespace with a dead webhook.
    RequestsHang,
    EventsHang,
}

pub struct Group {
    pub arn: Arn,
    pub kind: Kind,
    pub flaw: Option<Flaw>,
    /// Its health check is set up so that no pod passes.
    pub checks_fail: bool,
    /// The working targets of another cluster, or of a person.
    pub foreign: Targets,
    /// Members that tgsync may have no means of knowing as its own.
    pub strays: Targets,
    /// A record was deleted, so what is registered until then may be a stray.
    pub unrecorded_until: Time,
}

/// A Service, with its slices and its binding, all of one name.
pub struct App {
    pub key: ObjectKey,
    /// The group that its binding names.
    pub group: usize,
    /// Those that it has named before.
    pub former_groups: BTreeSet<usize>,
    /// Its Service selects its pods of this colour.
    pub colour: Colour,
    /// When its selector or its binding last moved.
    pub edited_at: Time,
    pub backend: Backend,
    pub binding: Option<BindingState>,
    pub slices: [Option<SliceState>; 2],
    /// Its pods are spread over both slices.
    pub is_split: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Whole,
    NoPort,
    NoService,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Colour {
    Blue,
    Green,
}

#[derive(Clone, Debug, Default)]
pub struct BindingState {
    /// An edit has given it the wrong target type.
    pub is_invalid: bool,
    pub uid: Uid,
    pub generation: i64,
    pub created: Time,
    pub deleted: Option<Time>,
    pub finalizers: Vec<Box<str>>,
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
    pub checkpointed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Running,
    Terminating,
    /// Its object stays, and still shows the address that it has given back.
    Finished,
}

#[derive(Clone, Debug)]
pub struct PodState {
    pub app: usize,
    pub uid: Uid,
    pub created: Time,
    pub address: Ipv4Addr,
    pub node: u32,
    pub slice: usize,
    pub life: Life,
    pub colour: Colour,
    pub containers_ready: bool,
    /// It fails the load balancer's checks, whatever its own probe says.
    pub fails_checks: bool,
    pub last_working: Option<LastWorking>,
    /// It was registered for its own sake, and not as the last holder of its address.
    pub has_served: bool,
    pub gate_open: bool,
    pub gate: Option<Gate>,
    /// Its preStop sleep, which is also its grace period.
    pub sleep: Option<Time>,
    /// When that began.
    pub deleted: Option<Time>,
}

/// A pod served in a group when its selector or its binding moved on, and nothing has replaced it yet.
#[derive(Clone, Copy, Debug)]
pub struct LastWorking {
    pub group: usize,
    /// A view of the cluster from before then may lack the pod, or any that is to replace it.
    pub plain_since: Time,
}

pub struct SliceState {
    uid: Uid,
    generation: i64,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub name: ObjectKey,
    pub pod: Uid,
    pub address: Ipv4Addr,
    pub ready: bool,
    pub terminating: bool,
}

pub fn pod_target(address: Ipv4Addr) -> Target {
    Target::new(TargetId::Ip(address.into()), POD_PORT)
}

pub fn node_target(node: u32) -> Target {
    Target::new(TargetId::parse(&format!("i-{node:03}")).expect("an instance id"), NODE_PORT)
}

impl App {
    /// Every group that its binding has named.
    pub fn groups(&self) -> impl Iterator<Item = usize> + use<> {
        let mut all = self.former_groups.clone();
        all.insert(self.group);
        all.into_iter()
    }

    pub fn has_named(&self, group: usize) -> bool {
        self.group == group || self.former_groups.contains(&group)
    }

    pub fn live_binding(&self) -> Option<&BindingState> {
        self.binding.as_ref().filter(|binding| binding.deleted.is_none())
    }

    pub fn is_adopted(&self) -> bool {
        self.binding.as_ref().is_some_and(|it| it.deleted.is_none() && !it.finalizers.is_empty())
    }
}

impl World {
    pub fn app_named(&self, key: &ObjectKey) -> Option<usize> {
        self.apps.iter().position(|app| app.key == *key)
    }

    pub fn kind_of(&self, app: usize) -> Kind {
        self.groups[self.apps[app].group].kind
    }

    pub fn pods_of(&self, app: usize) -> impl Iterator<Item = (&ObjectKey, &PodState)> + Clone {
        self.pods.iter().filter(move |(_, pod)| pod.app == app)
    }

    pub fn is_selected(&self, pod: &PodState) -> bool {
        pod.colour == self.apps[pod.app].colour
    }

    pub fn node_is_ready(&self, node: u32) -> bool {
        self.nodes.get(&node) == Some(&Truth::True)
    }

    /// What one of an app's slices should list, or `None` if it should not exist.
    fn endpoints(&self, app: usize, slice: usize) -> Option<Vec<Endpoint>> {
        let listed = (self.pods_of(app))
            .filter(|(_, pod)| self.is_selected(pod) && pod.slice == slice && pod.life != Life::Finished);
        let endpoint = |(name, pod): (&ObjectKey, &PodState)| Endpoint {
            name: name.clone(),
            pod: pod.uid,
            address: pod.address,
            ready: pod.life == Life::Running && pod.containers_ready && pod.gate_open && self.node_is_ready(pod.node),
            terminating: pod.life == Life::Terminating,
        };
        let endpoints: Vec<_> = listed.map(endpoint).collect();
        (self.apps[app].backend != Backend::NoService && (slice == 0 || !endpoints.is_empty())).then_some(endpoints)
    }
}

impl Sim {
    pub(super) fn set_node(&mut self, node: u32, ready: Option<Truth>) {
        note!(self, "node {node} is {ready:?}");
        let key = ObjectKey::new("", &format!("node-{node}"));
        match ready {
            Some(ready) => {
                self.world.nodes.insert(node, ready);
                let object = json!({
                    "spec": {"providerID": format!("aws:///us-east-1a/{}", node_target(node).id)},
                    "status": {"conditions": [{"type": "Ready", "status": <&str>::from(ready)}]},
                });
                self.put::<Node>(&key, object);
            }
            None => {
                self.world.nodes.remove(&node);
                self.delete::<Node>(&key);
            }
        }
        for app in 0..self.world.apps.len() {
            self.app_changed(app);
        }
    }

    pub(super) fn set_backend(&mut self, app: usize, backend: Backend) {
        let key = self.world.apps[app].key.clone();
        note!(self, "the Service {key} is {backend:?}");
        self.world.apps[app].backend = backend;
        let port = if backend == Backend::Whole { 80 } else { 81 };
        let node_port = (self.world.kind_of(app) == Kind::Instances).then_some(NODE_PORT);
        let object = json!({"spec": {
            "ports": [{"name": "http", "port": port, "nodePort": node_port}],
            "selector": {"app": key.name, "colour": <&str>::from(self.world.apps[app].colour)},
        }});
        match backend {
            Backend::NoService => self.delete::<Service>(&key),
            _ => self.put::<Service>(&key, object),
        }
        self.app_changed(app);
    }

    /// Returns the binding as the reply to this write would show it.
    pub(super) fn edit_binding(&mut self, app: usize, edit: impl FnOnce(&mut BindingState)) -> Option<Binding> {
        edit(self.world.apps[app].binding.as_mut()?);
        let App { key, group, binding, .. } = &self.world.apps[app];
        let key = key.clone();
        let group = &self.world.groups[*group];
        let binding = binding.clone()?;
        let object = json!({
            "metadata": {
                "uid": binding.uid, "generation": binding.generation, "finalizers": binding.finalizers,
                "creationTimestamp": stamp(binding.created), "deletionTimestamp": binding.deleted.map(stamp),
                "annotations": {CHECKPOINT: if binding.checkpointed { "digest" } else { "" }},
            },
            "spec": {
                "targetGroupARN": if group.flaw == Some(Flaw::Misspelt) { "arn:web" } else { group.arn.as_str() },
                "targetType": if (group.kind == Kind::Instances) != binding.is_invalid { "instance" } else { "ip" },
                "serviceRef": {"name": key.name, "port": 80},
                "multiClusterTargetGroup": group.kind == Kind::Shared,
            },
            "status": {
                "observedGeneration": binding.observed_generation,
                "conditions": binding.conditions,
            },
        });
        self.put::<Binding>(&key, object);
        let stored = self.api.bindings.get(&key).cloned()?;
        let version = self.api.bindings.history.last()?.version;
        note!(self, "the binding {key} is at version {}: {binding:?}", version.0);
        if binding.deleted.is_some() && binding.finalizers.is_empty() {
            note!(self, "the binding {key} is gone");
            self.world.apps[app].binding = None;
            // That write was the deletion, and watches see it as nothing else.
            self.api.bindings.history.pop();
            self.commit::<Binding>(&key, version, None);
            self.collect_garbage(&key);
        }
        self.notice(app);
        Some(stored)
    }

    pub(super) fn edit_pod(&mut self, key: &ObjectKey, edit: impl FnOnce(&mut PodState)) {
        let Some(pod) = self.world.pods.get_mut(key) else { return };
        edit(pod);
        let pod = pod.clone();
        let gate = format!("{GATE_PREFIX}{}", self.world.apps[pod.app].key.name);
        let ready = if pod.containers_ready { "True" } else { "False" };
        let mut conditions = vec![json!({"type": "ContainersReady", "status": ready})];
        if let Some(it) = &pod.gate {
            conditions.push(
                json!({"type": gate, "status": <&str>::from(it.status), "reason": it.reason, "message": it.message}),
            );
        }
        let gates = (self.world.kind_of(pod.app) == Kind::GatedPods).then(|| json!({"conditionType": gate}));
        let sleep = pod.sleep.map(|sleep| sleep.as_secs());
        let container = sleep.map(|seconds| json!({"lifecycle": {"preStop": {"sleep": {"seconds": seconds}}}}));
        let grace_ends = pod.deleted.unwrap_or(self.now) + pod.sleep.unwrap_or_default();
        let object = json!({
            "metadata": {
                "uid": pod.uid, "creationTimestamp": stamp(pod.created),
                "labels": {"app": self.world.apps[pod.app].key.name, "colour": <&str>::from(pod.colour)},
                "deletionTimestamp": (pod.life == Life::Terminating).then(|| stamp(grace_ends)),
                "deletionGracePeriodSeconds": sleep.filter(|_| pod.life == Life::Terminating),
            },
            "spec": {
                "nodeName": format!("node-{}", pod.node), "readinessGates": gates.as_slice(),
                "containers": container.as_slice(),
            },
            "status": {
                "phase": if pod.life == Life::Finished { "Failed" } else { "Running" },
                "podIP": pod.address, "podIPs": [{"ip": pod.address}], "conditions": conditions,
            },
        });
        self.put::<Pod>(key, object);
        note!(self, "the pod {key} at {} on node {} is {:?}, ready {ready}", pod.address, pod.node, pod.life);
        self.app_changed(pod.app);
    }

    pub(super) fn delete_pod(&mut self, key: &ObjectKey) {
        let Some(pod) = self.world.pods.remove(key) else { return };
        note!(self, "the pod {key} at {} is gone", pod.address);
        if pod.life != Life::Finished {
            self.world.free_addresses.push(pod.address);
        }
        self.delete::<Pod>(key);
        self.app_changed(pod.app);
        // Its address may be left over in another app's group.
        for group in 0..self.world.groups.len() {
            self.check_health(group);
        }
    }

    fn notice(&mut self, app: usize) {
        self.review_last_working(app);
        for group in self.world.apps[app].groups() {
            self.observe(group);
        }
        self.nudge_lbc(app);
    }

    pub(super) fn app_changed(&mut self, app: usize) {
        self.notice(app);
        let time = self.soon(5..200).max(self.world.slices_stalled);
        self.at(time, move |sim| sim.sync_slices(app));
    }

    /// Writes one slice that is out of date, and comes back for the other.
    pub(super) fn sync_slices(&mut self, app: usize) {
        let first = self.random.usize(..2);
        let outdated = [first, 1 - first].into_iter().find_map(|number| {
            let wanted = self.world.endpoints(app, number);
            let stored = &self.world.apps[app].slices[number];
            (wanted.as_ref() != stored.as_ref().map(|slice| &slice.endpoints)).then_some((number, wanted))
        });
        let Some((number, endpoints)) = outdated else { return };
        let service = self.world.apps[app].key.name.clone();
        let key = ObjectKey::new(NAMESPACE, &format!("{service}-{number}"));
        let stored = self.world.apps[app].slices[number].take();
        if let Some(endpoints) = endpoints {
            let (uid, generation) = stored.map_or_else(|| (self.api.next_uid(), 1), |it| (it.uid, it.generation + 1));
            let listed: Vec<Value> = endpoints.iter().map(render).collect();
            // It comes from a node's clock, and is missing after a deletion.
            let known = self.chance(70);
            let skew = self.random.u64(..3000);
            let trigger = known.then(|| wall(self.now.saturating_sub(super::ms(skew))));
            let object = json!({
                "metadata": {
                    "uid": uid, "generation": generation, "labels": {"kubernetes.io/service-name": service},
                    "annotations": {"endpoints.kubernetes.io/last-change-trigger-time": trigger},
                    "managedFields": [{"time": stamp(self.now)}],
                },
                "addressType": "IPv4", "ports": [{"name": "http", "port": POD_PORT}], "endpoints": listed,
            });
            self.put::<Slice>(&key, object);
            let shown = endpoints.iter().map(|it| format!("{}{}", it.address, if it.ready { "" } else { " unready" }));
            note!(self, "the slice {key} lists {:?}", shown.collect::<Vec<_>>());
            self.world.apps[app].slices[number] = Some(SliceState { uid, generation, endpoints });
        } else {
            note!(self, "the slice {key} is gone");
            self.delete::<Slice>(&key);
        }
        self.notice(app);
        self.after(2..50, move |sim| sim.sync_slices(app));
    }
}

fn render(endpoint: &Endpoint) -> Value {
    json!({
        "addresses": [endpoint.address],
        "conditions": {"ready": endpoint.ready, "terminating": endpoint.terminating},
        "targetRef": {"kind": "Pod", "name": endpoint.name.name, "uid": endpoint.pod},
    })
}
