//! Bindings and Services that are not applied yet, and the cluster as it would be with them.

mod file;
mod slices;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Context, bail};
use serde_json::{Value, json};

use super::session::{AUTO_MODE_API, Bindings};
use crate::{
    api::PAUSED,
    cluster::{
        binding::Binding,
        objects::{Compact, Service, Slice},
        pod::Pod,
    },
    model::{Name, Now, ObjectKey, Uid},
};

#[derive(Default)]
pub struct Proposal {
    pub bindings: Bindings,
    /// The annotations that the files give each of those.
    annotations: BTreeMap<ObjectKey, Value>,
    services: BTreeMap<ObjectKey, ProposedService>,
    /// How many of the files' bindings are EKS Auto Mode's.
    pub of_auto_mode: usize,
}

struct ProposedService {
    service: Service,
    /// Its `spec`, which has more than tgsync keeps of a Service.
    spec: Value,
}

impl Proposal {
    /// An object that names no namespace is in `namespace`. Of two with one name, the later counts.
    pub fn read(files: &[PathBuf], namespace: &Name) -> anyhow::Result<Self> {
        let mut proposal = Self::default();
        for path in files {
            let mut add_all = || file::read(path)?.iter().try_for_each(|object| proposal.add(object, namespace));
            add_all().with_context(|| path.display().to_string())?;
        }
        Ok(proposal)
    }

    fn add(&mut self, object: &Value, namespace: &Name) -> anyhow::Result<()> {
        match (object["kind"].as_str().unwrap_or_default(), object["apiVersion"].as_str().unwrap_or_default()) {
            ("TargetGroupBinding", AUTO_MODE_API) => self.of_auto_mode += 1,
            ("TargetGroupBinding", "elbv2.k8s.aws/v1beta1" | "elbv2.k8s.aws/v1alpha1") => {
                let (key, binding) = as_if_created(object, namespace)?;
                self.annotations.insert(ObjectKey::clone(&key), object["metadata"]["annotations"].clone());
                self.bindings.insert(key, binding);
            }
            ("TargetGroupBinding", other) => {
                bail!("has a TargetGroupBinding of the apiVersion {other:?}; write elbv2.k8s.aws/v1beta1")
            }
            ("Service", "v1") => {
                let (key, service) = as_if_created(object, namespace)?;
                self.services.insert(key, ProposedService { service, spec: object["spec"].clone() });
            }
            _ => {}
        }
        Ok(())
    }

    pub fn namespaces(&self) -> BTreeSet<Name> {
        self.bindings.keys().chain(self.services.keys()).map(|key| key.namespace.clone()).collect()
    }

    /// Whether the binding, or its Service, is in the files.
    pub fn concerns(&self, key: &ObjectKey, binding: &Binding) -> bool {
        self.bindings.contains_key(key) || self.service_of(key, binding).is_some()
    }

    /// Whether the binding's Service would get node ports that only the API server can choose.
    pub fn allocates_node_ports_for(&self, key: &ObjectKey, binding: &Binding) -> bool {
        self.service_of(key, binding).is_some_and(ProposedService::has_node_ports)
    }

    fn service_of(&self, key: &ObjectKey, binding: &Binding) -> Option<&ProposedService> {
        self.services.get(&key.sibling(&binding.spec.as_ref().ok()?.service))
    }

    /// As with `kubectl apply`, labels and annotations that were set by hand stay.
    pub fn apply_to_bindings(&self, bindings: &mut Bindings) {
        for (key, new) in &self.bindings {
            let sets = |name: &str| self.annotations.get(key).is_some_and(|all| all.get(name).is_some());
            let applied = match bindings.remove(key) {
                None => new.clone(),
                Some(old) => Binding {
                    uid: old.uid,
                    generation: old.generation + i64::from((&old.spec, &old.group) != (&new.spec, &new.group)),
                    created_at: old.created_at,
                    deleting: old.deleting,
                    finalizers: old.finalizers,
                    checkpointed: old.checkpointed,
                    observed_generation: old.observed_generation,
                    labels: old.labels.into_iter().chain(new.labels.clone()).collect(),
                    is_paused: if sets(PAUSED) { new.is_paused } else { old.is_paused },
                    adopts: if sets("tgsync.dev/adopt") { new.adopts } else { old.adopts },
                    podless: if sets("tgsync.dev/podless-endpoints") { new.podless } else { old.podless },
                    keeps_targets: if sets("tgsync.dev/keep-targets") { new.keeps_targets } else { old.keeps_targets },
                    ..new.clone()
                },
            };
            bindings.insert(key.clone(), applied);
        }
    }

    /// A Service with a selector gets the slices that Kubernetes would make for it.
    pub fn apply_to_services(
        &self,
        services: &mut BTreeMap<ObjectKey, Service>,
        slices: &mut BTreeMap<ObjectKey, Slice>,
        pods: &BTreeMap<ObjectKey, Pod>,
    ) {
        for (key, proposed) in &self.services {
            let service = proposed.over(services.get(key));
            if !service.selector.is_empty() {
                slices.retain(|its, slice| its.namespace != key.namespace || slice.service.as_ref() != Some(&key.name));
                slices.extend(slices::of(key, &service, &proposed.spec, pods));
            }
            services.insert(key.clone(), service);
        }
    }
}

impl ProposedService {
    fn has_node_ports(&self) -> bool {
        self.spec["type"] == "NodePort" || self.spec["type"] == "LoadBalancer"
    }

    /// The API server keeps the node ports that it has allocated.
    fn over(&self, old: Option<&Service>) -> Service {
        let mut service = self.service.clone();
        let Some(old) = old else { return service };
        service.uid = old.uid;
        for port in service.ports.iter_mut().filter(|_| self.has_node_ports()) {
            port.node_port = port.node_port.or_else(|| old.ports.iter().find(|it| it.name() == port.name())?.node_port);
        }
        service
    }
}

/// Leaves out whatever `kubectl get` adds to an object, such as its status.
fn as_if_created<T: Compact>(object: &Value, namespace: &Name) -> anyhow::Result<(ObjectKey, T)> {
    let (kind, metadata) = (object["kind"].as_str().unwrap_or_default(), &object["metadata"]);
    let name = metadata["name"].as_str().and_then(Name::subdomain);
    let name = name.with_context(|| format!("has a {kind} without a valid metadata.name; give it one"))?;
    let namespace = match metadata["namespace"].as_str().filter(|text| !text.is_empty()) {
        Some(text) => Name::label(text).with_context(|| format!("{kind} {name} has no valid namespace; correct it"))?,
        None => namespace.clone(),
    };
    let mut created = json!({
        "metadata": {
            "namespace": namespace, "name": name, "labels": metadata["labels"], "annotations": metadata["annotations"],
            "uid": Uid::from_u128(fastrand::u128(..)), "generation": 1, "creationTimestamp": Now::read().wall,
        },
        "spec": object["spec"],
    });
    drop_nulls(&mut created);
    T::from_json(&created.to_string()).with_context(|| {
        format!("{kind} {name} has a value of the wrong type; put quotes around labels and annotations, and none around ports")
    })
}

/// Templates leave keys without a value, which the API server drops.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parser_properties::{check, near};

    #[test]
    fn no_manifest_panics() {
        let samples = [
            "kind: Service\napiVersion: v1\nmetadata: {name: web, labels: {a: b}}\nspec: {ports: [{port: 80}]}",
            "kind: List\nitems:\n- {kind: TargetGroupBinding, apiVersion: elbv2.k8s.aws/v1beta1, metadata: {name: a}}",
        ];
        check(2000, near(&samples), |text| {
            let mut proposal = Proposal::default();
            file::parse(&text).is_ok_and(|objects| objects.iter().all(|it| proposal.add(it, &"shop".into()).is_ok()))
        });
    }
}
