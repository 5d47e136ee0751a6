//! Writes gates to pods: a few at a time, again after a failure, and never over one that is open.

use std::collections::BTreeMap;

use tracing::warn;

use crate::{
    cluster::{
        Error, View,
        objects::Truth,
        pod::Gate,
        requests::{Answer, Ask},
    },
    model::{Instant, Name, ObjectKey, Uid, Version},
    schedule::{Attempt, Backoff, Owned, Pace, Pool, Slot},
    sync::{
        context::Context,
        outbox::{Action, KubeJob, KubeWork, Outbox, RetryReason},
    },
};

const POOL_SIZE: usize = 16;

/// One binding's gate on one pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GateKey {
    binding: ObjectKey,
    pod: Name,
}

impl Owned for GateKey {
    type Owner = ObjectKey;

    fn owner(&self) -> &ObjectKey {
        &self.binding
    }
}

impl GateKey {
    pub fn new(binding: &ObjectKey, pod: &Name) -> Self {
        Self { binding: binding.clone(), pod: pod.clone() }
    }

    /// The version at which the index has the pod, if it shows this gate closed.
    fn closed_at(&self, cx: &Context) -> Option<Version> {
        let pod = cx.index.pod(&self.binding.namespace, &self.pod)?;
        pod.closed_gate(&self.binding.name).and(pod.gated_version())
    }

    fn shows_closed_before(&self, version: Version, cx: &Context) -> bool {
        self.closed_at(cx).is_some_and(|shown| shown < version)
    }
}

#[derive(Debug)]
struct Patch {
    pod: Uid,
    gate: Gate,
    backoff: Backoff,
    sent: Option<Sent>,
}

/// What is on its way to the API server.
#[derive(Debug)]
struct Sent {
    gate: Gate,
    /// The version of the pod that it was worked out from.
    seen_at: Option<Version>,
}

#[derive(Debug)]
pub struct Patches {
    /// Its slots outlive a term, as the requests do.
    pool: Pool<GateKey>,
    term: PatchesTerm,
}

#[derive(Debug, Default)]
struct PatchesTerm {
    wanted: BTreeMap<GateKey, Patch>,
    /// Gates that this term has opened and the index still shows closed, with the version that opened each.
    opened: BTreeMap<GateKey, Version>,
}

impl Patches {
    pub fn new(now: Instant) -> Self {
        Self { pool: Pool::new(POOL_SIZE, now), term: PatchesTerm::default() }
    }

    pub fn term_ended(&mut self) {
        self.pool.dequeue_all();
        self.term = PatchesTerm::default();
    }

    pub fn want(&mut self, key: GateKey, pod: Uid, gate: Gate) {
        let PatchesTerm { wanted, opened } = &mut self.term;
        if opened.contains_key(&key) {
            return;
        }
        let new = || Patch { pod, gate: gate.clone(), backoff: Backoff::default(), sent: None };
        let patch = wanted.entry(key.clone()).or_insert_with(new);
        patch.pod = pod;
        patch.gate = gate;
        if patch.sent.is_none() {
            self.pool.enqueue(&key, patch.backoff.rank());
        }
    }

    /// Forgets the binding's opened gates that the index has caught up with.
    pub fn forget_opened_that_show(&mut self, binding: &ObjectKey, cx: &Context) {
        let onwards = self.term.opened.range(GateKey::new(binding, &Name::default())..);
        let own = onwards.take_while(|(key, _)| key.binding == *binding);
        let shown = own.filter(|(key, version)| !key.shows_closed_before(**version, cx));
        for key in shown.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.term.opened.remove(&key);
        }
    }

    pub fn start_due(&mut self, cx: &Context, out: &mut Outbox) {
        loop {
            match self.pool.pop(cx.now) {
                Ok((key, attempt)) => self.start(key, attempt, cx, out),
                Err(Some(later)) => return out.wake_at(later),
                Err(None) => return,
            }
        }
    }

    fn start(&mut self, key: GateKey, attempt: Attempt, cx: &Context, out: &mut Outbox) {
        let Some(patch) = self.term.wanted.get_mut(&key) else { return };
        let pod = cx.index.pod(&key.binding.namespace, &key.pod).filter(|pod| pod.uid == patch.pod);
        let closed = pod.and_then(|pod| pod.closed_gate(&key.binding.name));
        let Some(current) = closed.filter(|current| *current != Some(&patch.gate)) else {
            self.term.wanted.remove(&key);
            return;
        };
        let is_transition = current.is_none_or(|current| current.status != patch.gate.status);
        // The gate may be open by now, and the watch late. Only a patch that opens it is safe regardless.
        let seen_at = pod.and_then(|pod| pod.gated_version());
        let over = if patch.gate.status == Truth::True { None } else { seen_at };
        patch.sent = Some(Sent { gate: patch.gate.clone(), seen_at });
        let ask = Ask::SetGate { pod: key.pod.clone(), gate: patch.gate.clone(), is_transition, over };
        let work = KubeWork::Gate { pod: key.pod, slot: self.pool.started(attempt, cx.now) };
        let job = KubeJob { key: key.binding, uid: patch.pod, role: cx.role.clone(), work };
        out.kube.push((job, ask));
    }

    pub fn answered(
        &mut self,
        key: GateKey,
        slot: Slot,
        result: Result<Answer, Error>,
        cx: &Context,
        out: &mut Outbox,
    ) {
        self.pool.ended(slot, result.is_err(), cx.now);
        if matches!(result, Err(Error::Fenced)) {
            return;
        }
        let Some(patch) = self.term.wanted.get_mut(&key) else { return };
        let Some(sent) = patch.sent.take() else { return };
        if result.is_ok() {
            patch.backoff = Backoff::default();
        }
        let is_finished = match result {
            Ok(Answer::Gate { stored_at: Some(version) }) if sent.gate.status == Truth::True => {
                if key.shows_closed_before(version, cx) {
                    self.term.opened.insert(key.clone(), version);
                }
                true
            }
            Ok(Answer::Gate { stored_at: Some(_) }) => sent.gate == patch.gate,
            // A patch that lost would lose again, until the watch shows what it lost to.
            Ok(Answer::Gate { stored_at: None }) => sent.gate == patch.gate && key.closed_at(cx) == sent.seen_at,
            Ok(_) => false,
            Err(error) => {
                let pace = if error.is_refusal() { Pace::Moderate } else { Pace::Quick };
                patch.backoff.fail(cx.now, pace, &cx.config.retry);
                if patch.backoff.failures() == 1 {
                    let binding = key.binding.to_string();
                    warn!(binding, pod = key.pod.as_str(), error = error.to_string(), "cannot set a readiness gate");
                }
                out.decide_for_binding(&key.binding, Action::Retry(RetryReason::RequestFailed));
                false
            }
        };
        if is_finished {
            self.term.wanted.remove(&key);
        } else {
            self.pool.enqueue(&key, patch.backoff.rank());
        }
    }
}
