//! Pods that the webhooks should have changed and did not. The API server lets a pod in when its call to them fails.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    cluster::{
        View,
        namespace::OptIn,
        pod::{LONGEST_GATE_NAME, Pod},
        watch::Event,
    },
    model::{Name, ObjectKey},
    sync::{binding::Bindings, group::BindingInGroup, outbox::Injection, worklist::Worklist},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Lack {
    Gate,
    Sleep,
}

#[derive(Debug, Default)]
pub struct Misses {
    /// The namespaces that ask for something.
    opt_ins: BTreeMap<Name, OptIn>,
    /// Those of them that the list in progress has not yet shown.
    unlisted: BTreeSet<Name>,
    /// The pods of each binding that has any.
    lacking: BTreeMap<Lack, BTreeMap<ObjectKey, BTreeSet<Name>>>,
}

impl Misses {
    pub fn namespace_changed(&mut self, event: Event<OptIn>, bindings: &Bindings, work: &mut Worklist) {
        match event {
            Event::Relisting => self.unlisted = self.opt_ins.keys().cloned().collect(),
            Event::Listed(key, opt_in) | Event::Applied(key, opt_in) => self.set(key.name, opt_in, bindings, work),
            Event::Deleted(key, _) => self.set(key.name, OptIn::Nothing, bindings, work),
            Event::Relisted => {
                for namespace in std::mem::take(&mut self.unlisted) {
                    self.set(namespace, OptIn::Nothing, bindings, work);
                }
            }
            _ => {}
        }
    }

    fn set(&mut self, namespace: Name, opt_in: OptIn, bindings: &Bindings, work: &mut Worklist) {
        self.unlisted.remove(&namespace);
        if self.opt_in_of(&namespace) == opt_in {
            return;
        }
        let first = ObjectKey { namespace: namespace.clone(), name: Name::default() };
        let keys = bindings.onwards_from(&first).map(|tracked| &tracked.key);
        work.replan_all(keys.take_while(|key| key.namespace == namespace));
        match opt_in {
            OptIn::Nothing => self.opt_ins.remove(&namespace),
            OptIn::Gates | OptIn::SafeDrain => self.opt_ins.insert(namespace, opt_in),
        };
    }

    fn opt_in_of(&self, namespace: &Name) -> OptIn {
        self.opt_ins.get(namespace).copied().unwrap_or(OptIn::Nothing)
    }

    /// `due` is the binding with what its new pods get, if they get anything.
    pub fn review(&mut self, key: &ObjectKey, due: Option<(BindingInGroup, &Injection)>) {
        let opt_in = self.opt_in_of(&key.namespace);
        let gets_a_gate = |it: &Injection| it.has_a_gate && key.name.as_str().len() <= LONGEST_GATE_NAME;
        let gated = due.filter(|(_, injection)| opt_in != OptIn::Nothing && gets_a_gate(injection));
        let draining = due.filter(|_| opt_in == OptIn::SafeDrain);
        for (lack, expected) in [(Lack::Gate, gated), (Lack::Sleep, draining)] {
            let pods = expected.map(|(subject, _)| pods_without(lack, subject)).unwrap_or_default();
            let lacking = self.lacking.entry(lack).or_default();
            if pods.is_empty() {
                lacking.remove(key);
            } else {
                lacking.insert(key.clone(), pods);
            }
        }
    }

    pub fn bindings_with(&self, lack: Lack) -> impl Iterator<Item = &ObjectKey> {
        self.lacking.get(&lack).into_iter().flat_map(BTreeMap::keys)
    }

    /// A pod that several bindings select counts once.
    pub fn count(&self, lack: Lack) -> usize {
        let lacking = self.lacking.get(&lack).into_iter().flatten();
        let pods = lacking.flat_map(|(key, names)| names.iter().map(|name| (&key.namespace, name)));
        pods.collect::<BTreeSet<_>>().len()
    }
}

/// No webhook could have known of the binding when an older pod was made.
fn pods_without(lack: Lack, subject: BindingInGroup) -> BTreeSet<Name> {
    let BindingInGroup { cx, key, binding, tracked, .. } = subject;
    let was_missed = |pod: &Pod| {
        let lacks_it = match lack {
            Lack::Gate => pod.omissions.gate,
            Lack::Sleep => pod.omissions.pre_stop,
        };
        lacks_it && !pod.is_ending && !pod.existed_at(binding.created_at)
    };
    let names = tracked.desired().pods.iter().map(|(_, name, _)| name);
    names.filter(|name| cx.index.pod(&key.namespace, name).is_some_and(was_missed)).cloned().collect()
}
