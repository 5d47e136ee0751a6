//! The engine's requests to Kubernetes, answered as `cluster::requests` and the API server answer them.

use super::{
    Sim,
    checker::Promise,
    clock::{Time, stamp},
    cloud::list,
    network::{Lost, Peer, Trip},
    process::Id,
    tally::Count,
    world::{BindingState, Flaw},
};
use crate::{
    api::record::Record,
    cluster::{
        Error,
        ledger::{Ledger, LedgerAsk},
        objects::{StoredRecord, Truth},
        pod::Gate,
        requests::{Answer, Ask, NodeChoice, Snapshot},
    },
    model::{Name, ObjectKey, Uid, Version},
    sync::{Input, KubeJob},
};

fn describe(key: &ObjectKey, ask: &Ask) -> String {
    let what = match ask {
        Ask::PutRecord { record, over } => format!(
            "PutRecord over {:?}, intent {:?}, targets {:?}, holdings {}, conditions {:?}",
            over.map(|version| version.0),
            record.status.intent.as_ref().map(|intent| intent.term.to_string()),
            record.status.targets.as_ref().map(list),
            serde_json::json!(record.holdings),
            Vec::from_iter(record.status.conditions.iter().map(|condition| &condition.reason)),
        ),
        Ask::Ledger(LedgerAsk::Put(ledger)) => format!("PutLedger {}, held {}", list(&ledger.targets), ledger.held),
        Ask::Publish(notice) => format!("Publish {:?}", notice.reason),
        Ask::SetGate { pod, gate, .. } => format!("SetGate {pod} {:?}", gate.status),
        other => format!("{other:?}"),
    };
    format!("{} {what}", key.name)
}

/// An answer of `None` is a refusal.
fn verdict(outcome: &Result<Option<Answer>, Lost>) -> String {
    match outcome {
        Ok(Some(Answer::Record { applied, .. } | Answer::Binding { applied, .. } | Answer::Ledger { applied, .. }))
            if !applied =>
        {
            "conflict".into()
        }
        Ok(Some(_)) => "done".into(),
        Ok(None) => "refused".into(),
        Err(lost) => format!("{lost:?}"),
    }
}

impl Sim {
    pub(super) fn call_kubernetes(&mut self, id: Id, job: KubeJob, ask: Ask) {
        let fence = job.role.fence().expect("only a leader asks anything of Kubernetes").clone();
        let is_write = ask.is_write();
        let is_snapshot = matches!(ask, Ask::Snapshot { .. });
        let patience = if matches!(ask, Ask::Snapshot { nodes: NodeChoice::All, .. }) { 6 } else { 1 };
        let sent = self.reading(id).mono;
        let timeout = *self.config.kubernetes.request_timeout * patience + self.process(id).slowness.extra_time(sent);
        let flaw = self.world.app_named(&job.key).and_then(|app| self.world.groups[self.world.apps[app].group].flaw);
        let hangs = matches!(
            (flaw, &ask),
            (Some(Flaw::RecordsHang), Ask::PutRecord { .. })
                | (Some(Flaw::EventsHang), Ask::Publish(_))
                | (Some(Flaw::RequestsHang), _)
        );
        let is_refused = flaw == Some(Flaw::RecordsRefused) && matches!(ask, Ask::PutRecord { .. });
        let trip = Trip { from: id, to: Peer::Kubernetes, timeout, fence: Some(fence.clone()), is_write, hangs };
        if self.setup.assists && is_write && !matches!(ask, Ask::PutRecord { .. } | Ask::SetGate { .. }) {
            self.broken(Promise::Assist, format!("{id} asks for {ask:?}"));
        }
        let key = job.key.clone();
        let uid = job.uid;
        let asked = self.now;
        let writes_a_record = matches!(ask, Ask::PutRecord { .. });
        if writes_a_record {
            self.process_mut(id).record_writes.insert(key.clone(), asked);
        }
        let text = if self.trace.is_some() { describe(&key, &ask) } else { String::new() };
        let leaving = text.clone();
        let served = text.clone();
        let about = key.clone();
        let leave = move |sim: &mut Self| {
            note!(sim, "{id} sends {leaving}");
            if is_write {
                sim.tally.count(Count::KubernetesWrites);
                sim.check_write(id, || format!("a write to Kubernetes for {about}"));
            }
        };
        let serve = move |sim: &mut Self| {
            if sim.now > asked + super::ms(200) {
                note!(sim, "the API server gets {id}'s {served}");
            }
            (!is_refused).then(|| sim.answer(&key, uid, ask, asked))
        };
        self.call(trip, leave, serve, move |sim, outcome| {
            let now = sim.reading(id).mono;
            sim.process_mut(id).slowness.request_took(now - sent, now);
            if writes_a_record {
                sim.process_mut(id).record_writes.remove(&job.key);
            }
            sim.in_engine(id, move |sim| {
                note!(sim, "{id} has {text}: {}", verdict(&outcome));
                if outcome.is_ok() && !fence.is_open(sim.reading(id).mono) {
                    sim.tally.count(Count::RepliesAfterTheirTerm);
                }
                if is_snapshot && outcome.is_ok() {
                    sim.tally.count(Count::Snapshots);
                    sim.checker.snapshot_taken(id, &job.key, asked..sim.now);
                }
                let outcome = outcome.map_err(|lost| match lost {
                    Lost::Broken => Error::Transport("the connection broke".into()),
                    Lost::TimedOut => Error::TimedOut,
                    Lost::Fenced => Error::Fenced,
                });
                let refusal =
                    || Error::Refused(kube::core::Status::failure("exceeded quota", "").with_code(403).boxed());
                sim.give(id, Input::Kube(job, outcome.and_then(|answer| answer.ok_or_else(refusal))));
            });
        });
    }

    fn answer(&mut self, key: &ObjectKey, uid: Uid, ask: Ask, asked: Time) -> Answer {
        let stored = self.api.bindings.get(key);
        let same = stored.is_some_and(|binding| binding.uid == uid);
        match ask {
            Ask::PutRecord { record, over } => self.put_record(key, record, over),
            Ask::GetRecord => Answer::Record { applied: true, current: self.api.records.get(key).cloned() },
            Ask::SetFinalizers { finalizers, over } => {
                let unchanged = stored.is_some_and(|binding| binding.version == over);
                self.patch_binding(key, unchanged, |binding| binding.finalizers = finalizers)
            }
            Ask::EmptyCheckpoint => self.patch_binding(key, same, |binding| binding.checkpointed = false),
            Ask::SetStatus { change, over } => {
                let unchanged = stored.is_some_and(|binding| binding.version == over);
                self.patch_binding(key, unchanged, |binding| {
                    binding.observed_generation = change.observed_generation.or(binding.observed_generation);
                    binding.conditions = change.conditions;
                })
            }
            Ask::GetBinding => Answer::Binding { applied: same, current: stored.cloned().map(Box::new) },
            Ask::Publish(_) => Answer::Done,
            Ask::Snapshot { service, pods, nodes } => self.snapshot(key, service, pods, nodes, asked),
            Ask::Ledger(ask) => self.use_ledger(key, ask),
            Ask::SetGate { pod, gate, over, .. } => self.set_gate(&key.sibling(&pod), uid, gate, over),
        }
    }

    fn set_gate(&mut self, key: &ObjectKey, uid: Uid, gate: Gate, over: Option<Version>) -> Answer {
        let same_pod = self.world.pods.get(key).is_some_and(|pod| pod.uid == uid);
        if !same_pod || over.is_some_and(|over| self.api.pods.version(key) != Some(over)) {
            return Answer::Gate { stored_at: None };
        }
        if self.world.pods[key].gate_open && gate.status != Truth::True {
            self.broken(Promise::OpenGate, format!("the gate of {key} closes"));
        }
        self.edit_pod(key, |pod| {
            pod.gate_open = gate.status == Truth::True;
            pod.gate = Some(gate);
        });
        Answer::Gate { stored_at: self.api.pods.version(key) }
    }

    fn put_record(&mut self, key: &ObjectKey, mut record: Box<Record>, over: Option<Version>) -> Answer {
        let applied = self.api.records.get(key).map(|stored| stored.version) == over;
        if applied {
            let version = self.api.next_version();
            record.stored_at = Some(stamp(self.now));
            self.commit(key, version, Some(StoredRecord { version, record: Some(record) }));
            self.collect_garbage(key);
        }
        Answer::Record { applied, current: self.api.records.get(key).cloned() }
    }

    /// The API server takes a record whose owner is gone. The garbage collector deletes it soon after.
    pub(super) fn collect_garbage(&mut self, key: &ObjectKey) {
        let is_orphan = |sim: &Self, key: &ObjectKey| {
            let owner = sim.api.records.get(key).and_then(|it| it.record.as_ref()).map(|it| it.spec.binding_uid);
            owner.is_some_and(|owner| sim.api.bindings.get(key).is_none_or(|binding| binding.uid != owner))
        };
        if is_orphan(self, key) {
            let key = key.clone();
            self.after(10..2000, move |sim| {
                if is_orphan(sim, &key) {
                    note!(sim, "the record {key} is collected");
                    sim.delete::<StoredRecord>(&key);
                }
            });
        }
    }

    fn patch_binding(&mut self, key: &ObjectKey, applied: bool, patch: impl FnOnce(&mut BindingState)) -> Answer {
        let current = if applied && let Some(app) = self.world.app_named(key) {
            self.edit_binding(app, patch)
        } else {
            self.api.bindings.get(key).cloned()
        };
        Answer::Binding { applied, current: current.map(Box::new) }
    }

    /// Its parts are separate requests, so each is of a moment of its own.
    fn snapshot(
        &mut self,
        key: &ObjectKey,
        service: Option<Name>,
        pods: Vec<Name>,
        nodes: NodeChoice,
        asked: Time,
    ) -> Answer {
        let Self { api, random, now, .. } = self;
        let mut moment = || asked + (*now - asked).mul_f64(random.f64());
        let binding = api.bindings.as_of(moment()).get(key).map(|it| (**it).clone());
        let mut snapshot = Snapshot { binding, ..Snapshot::default() };
        if let Some(name) = &service {
            snapshot.service = api.services.as_of(moment()).get(&key.sibling(name)).map(|it| (**it).clone());
            let slices = api.slices.as_of(moment());
            snapshot.slices = slices.values().filter(|it| it.service == service).map(|it| (**it).clone()).collect();
        }
        for name in pods {
            let pod = api.pods.as_of(moment()).get(&key.sibling(&name)).map(|it| (**it).clone());
            snapshot.pods.push((name, pod));
        }
        match nodes {
            NodeChoice::All => {
                let all = api.nodes.as_of(moment());
                snapshot.nodes = Some(all.iter().map(|(key, it)| (key.name.clone(), (**it).clone())).collect());
            }
            NodeChoice::Named(names) => {
                for name in names {
                    let node =
                        api.nodes.as_of(moment()).get(&ObjectKey::new("", name.as_str())).map(|it| (**it).clone());
                    snapshot.named_nodes.insert(name, node);
                }
            }
        }
        Answer::Snapshot(Box::new(snapshot))
    }

    pub(super) fn use_ledger(&mut self, key: &ObjectKey, ask: LedgerAsk) -> Answer {
        let stored = self.api.ledgers.get(key).cloned().unwrap_or_default();
        let deletes = matches!(ask, LedgerAsk::Delete);
        let mut next = match ask {
            LedgerAsk::Get => return Answer::Ledger { applied: true, current: stored },
            LedgerAsk::Put(ledger) if ledger.version != stored.version => {
                return Answer::Ledger { applied: false, current: stored };
            }
            LedgerAsk::Put(ledger) => Ledger { deleting: stored.deleting, ..ledger },
            LedgerAsk::Delete => stored,
        };
        next.version = Some(self.api.next_version());
        next.stored_at = Some(stamp(self.now));
        next.deleting |= deletes;
        if next.deleting && !next.held {
            self.api.ledgers.remove(key);
        } else {
            self.api.ledgers.insert(key.clone(), next.clone());
        }
        Answer::Ledger { applied: true, current: if deletes { Ledger::default() } else { next } }
    }
}
