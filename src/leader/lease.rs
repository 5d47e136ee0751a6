//! Runs the election against the API server.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1 as api;
use kube::{Resource, api::Patch, core::Request};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use super::{
    Leadership,
    election::{Election, Fitness, Next},
};
use crate::{
    cluster::{
        Error,
        lease::Lease,
        requests::{Requests, patch_params, post_params},
        watch::{Event, Source, Watch},
    },
    config,
    metrics::Metrics,
    model::{Cursor, Instant, Now, ObjectKey},
};

const CURSOR: &str = "tgsync.dev/audit-cursor";

fn collection(key: &ObjectKey) -> Request {
    Request::new(api::Lease::url_path(&(), Some(key.namespace.as_str())))
}

/// Watches one Lease by name, which a role that is limited to that name allows.
pub(super) async fn watch_one(client: kube::Client, key: &ObjectKey, term: Duration, sink: mpsc::Sender<Event<Lease>>) {
    let fields = Some(format!("metadata.name={}", key.name));
    let source = Source { path: collection(key).url_path, fields, labels: None };
    Watch { client, source, page_size: 10, sink, wrap: |event| event }.run::<Lease>(term).await;
}

/// What the elector and the rest of the process tell each other.
pub struct Signals {
    /// In: how well this replica could do a leader's work.
    pub fitness: watch::Receiver<Fitness>,
    /// In: where the audit stands, to be stored with each renewal.
    pub own_cursor: watch::Receiver<Option<Cursor>>,
    /// In: all work has stopped; release the Lease and return.
    pub stop: watch::Receiver<bool>,
    pub leadership: watch::Sender<Option<Leadership>>,
    pub lease_cursor: watch::Sender<Option<Cursor>>,
    /// Out: the Lease is being watched.
    pub watching: watch::Sender<bool>,
}

pub struct Elector {
    election: Election,
    key: ObjectKey,
    requests: Requests,
    lease_seconds: u64,
    signals: Signals,
    metrics: Arc<Metrics>,
    failing: bool,
}

impl Elector {
    pub fn new(
        client: kube::Client,
        identity: String,
        key: ObjectKey,
        config: &config::Leader,
        signals: Signals,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            election: Election::new(identity, config, Instant::now()),
            key,
            // One hanging renewal must leave time for another.
            requests: Requests { client, timeout: (*config.renew_deadline - *config.renew_interval) / 2 },
            lease_seconds: config.lease_duration.as_secs_f64().ceil() as u64,
            signals,
            metrics,
            failing: false,
        }
    }

    pub async fn run(mut self, watch_term: Duration) {
        let (sink, events) = mpsc::channel(64);
        let key = self.key.clone();
        tokio::select! {
            () = watch_one(self.requests.client.clone(), &key, watch_term, sink) => {}
            () = self.campaign(events) => {}
        }
        self.release().await;
    }

    async fn campaign(&mut self, mut events: mpsc::Receiver<Event<Lease>>) {
        let mut listed = None;
        loop {
            self.publish();
            let fitness = *self.signals.fitness.borrow_and_update();
            let wake = match self.election.next(fitness, Instant::now()) {
                Next::Claim => Some(Instant::now()),
                Next::Release => {
                    self.give_way().await;
                    continue;
                }
                Next::Wait(until) => until,
            };
            let due = async {
                match wake {
                    Some(at) if at <= Instant::now() => {}
                    Some(at) => tokio::time::sleep_until(at).await,
                    None => std::future::pending().await,
                }
            };
            // Events come before a claim: after a pause they show that the Lease has moved on.
            tokio::select! {
                biased;
                _ = self.signals.stop.changed() => return,
                Some(event) = events.recv() => self.on_event(event, &mut listed),
                Ok(()) = self.signals.fitness.changed() => {}
                () = due => match self.election.next(fitness, Instant::now()) {
                    Next::Claim => {
                        self.publish();
                        self.claim().await;
                    }
                    Next::Release => self.give_way().await,
                    Next::Wait(_) => {}
                },
            }
        }
    }

    fn on_event(&mut self, event: Event<Lease>, listed: &mut Option<Lease>) {
        let now = Instant::now();
        match event {
            Event::Relisting => *listed = None,
            Event::Listed(_, lease) => *listed = Some(lease),
            // A list can be older than our own claim. A leader learns the truth when it renews.
            Event::Relisted if self.election.leadership(now).is_some() => {}
            Event::Relisted => self.election.observe(listed.take(), now),
            Event::Applied(_, lease) => self.election.watched(lease.version, Some(lease), now),
            Event::Deleted(_, version) => self.election.watched(version, None, now),
            Event::Live => drop(self.signals.watching.send_replace(true)),
            Event::Failed | Event::Forbidden => drop(self.signals.watching.send_replace(false)),
        }
    }

    /// Tells the rest of the process about a new or ended term, and about the Lease's cursor.
    fn publish(&mut self) {
        let now = Instant::now();
        if let Some(cursor) = self.election.lease().and_then(|lease| lease.cursor.as_ref())
            && self.signals.lease_cursor.borrow().as_ref() != Some(cursor)
        {
            self.signals.lease_cursor.send_replace(Some(cursor.clone()));
        }
        let current = self.election.leadership(now).cloned();
        let term = |leadership: &Option<Leadership>| leadership.as_ref().map(|it| it.term.clone());
        if term(&self.signals.leadership.borrow()) == term(&current) {
            return;
        }
        match &current {
            Some(leadership) => {
                let gap = self.election.take_gap(now);
                self.metrics.took_over(gap);
                info!(term = leadership.term.to_string(), gap = gap.map(tracing::field::debug), "leading");
            }
            None => warn!("no longer leading; standing by"),
        }
        self.signals.leadership.send_replace(current);
    }

    async fn claim(&mut self) {
        let sent = Now::read();
        let lease = self.election.lease();
        let renewing = self.election.holds_lease();
        let spec = json!({
            "holderIdentity": self.election.identity(),
            "leaseDurationSeconds": self.lease_seconds,
            "acquireTime": format!("{:.6}", lease.and_then(|it| it.acquired_at).filter(|_| renewing).unwrap_or(sent.wall)),
            "renewTime": format!("{:.6}", sent.wall),
            "leaseTransitions": lease.map_or(0, |it| it.transitions.saturating_add((!renewing).into())),
        });
        let outcome = self.write(spec).await;
        let now = Instant::now();
        let was_failing = std::mem::replace(&mut self.failing, outcome.is_err());
        match outcome {
            Ok((true, Some(lease))) => self.election.claimed(lease, sent.mono, now),
            Ok((_, current)) => {
                self.election.observe(current, now);
                self.election.claim_failed(now);
            }
            Err(error) => {
                if !was_failing {
                    warn!(lease = self.key.to_string(), error = error.to_string(), "cannot write the Lease");
                }
                self.election.claim_failed(now);
            }
        }
    }

    async fn give_way(&mut self) {
        warn!("a watch has been down for leader.staleAfter; giving way");
        self.publish();
        self.release().await;
    }

    async fn release(&mut self) {
        self.election.resign();
        // A renewal whose reply was lost makes the first attempt lose, and shows the new version.
        for _ in 0..2 {
            if !self.election.holds_lease() {
                return;
            }
            match self.write(json!({"holderIdentity": "", "leaseDurationSeconds": 1})).await {
                Ok((true, _)) => return info!("released the Lease"),
                Ok((false, current)) => self.election.observe(current, Instant::now()),
                Err(error) => warn!(error = error.to_string(), "cannot release the Lease; it will expire"),
            }
        }
    }

    /// Writes over the version last seen, or creates the Lease if none was.
    async fn write(&self, spec: Value) -> Result<(bool, Option<Lease>), Error> {
        let (leases, name) = (collection(&self.key), &self.key.name);
        let mut body =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": spec});
        // Only a sitting leader's cursor is newer than the Lease's.
        if let Some(cursor) = self.signals.own_cursor.borrow().as_ref().filter(|_| self.election.holds_lease()) {
            body["metadata"]["annotations"] = json!({CURSOR: cursor.to_string()});
        }
        let request = match self.election.lease() {
            Some(lease) => {
                body["metadata"]["resourceVersion"] = json!(lease.version);
                leases.patch(name.as_str(), &patch_params(), &Patch::Merge(body))?
            }
            None => leases.create(&post_params(), serde_json::to_vec(&body)?)?,
        };
        tokio::time::timeout(self.requests.timeout, self.requests.swap(&leases, name, request)).await?
    }
}
