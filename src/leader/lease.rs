//! Runs the [`Elector`] against the API server.

use std::time::Duration;

use futures::future::OptionFuture;
use k8s_openapi::api::coordination::v1 as api;
use kube::{Resource, api::Patch, core::Request};
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use super::{
    Leadership,
    election::Fitness,
    elector::{Action, Elector, LeaseWrite, News, Pulse, WriteOutcome},
};
use crate::{
    cluster::{
        Error,
        lease::Lease,
        requests::{Requests, patch_params, post_params},
        watch::{Event, Source, Watch},
    },
    model::{Cursor, Instant, Now, ObjectKey},
};

const CURSOR: &str = "tgsync.dev/audit-cursor";

fn collection(key: &ObjectKey) -> Request {
    Request::new(api::Lease::url_path(&(), Some(key.namespace.as_str())))
}

/// Watches one Lease by name, which a role that is limited to that name allows.
pub(super) async fn watch_one(
    client: kube::Client,
    key: &ObjectKey,
    lifetime: Duration,
    sink: mpsc::Sender<Event<Lease>>,
) {
    let fields = Some(format!("metadata.name={}", key.name));
    let source = Source { path: collection(key).url_path, fields, labels: None };
    Watch { client, source, page_size: 10, sink, wrap: |event| event }.run::<Lease>(lifetime).await;
}

/// What the election and the rest of the process tell each other.
pub struct Signals {
    /// In: the engine's latest sign of life.
    pub pulse: watch::Receiver<Pulse>,
    /// In: all work has stopped; release the Lease and return.
    pub stop: watch::Receiver<bool>,
    pub leadership: watch::Sender<Option<Leadership>>,
    pub lease_cursor: watch::Sender<Option<Cursor>>,
    /// Out: the Lease is being watched.
    pub watching: watch::Sender<bool>,
    /// Out: a term has begun, after so long with no leader in sight.
    pub took_over: Box<dyn Fn(Option<Duration>) + Send + Sync>,
}

pub struct LeaseTask {
    pub elector: Elector,
    pub client: kube::Client,
    pub key: ObjectKey,
    pub signals: Signals,
}

impl LeaseTask {
    /// Returns once it has been stopped, and has tried to release the Lease.
    pub async fn run(mut self, watch_lifetime: Duration) {
        let (sink, events) = mpsc::channel(64);
        let key = self.key.clone();
        tokio::select! {
            () = watch_one(self.client.clone(), &key, watch_lifetime, sink) => {}
            () = self.campaign(events) => {}
        }
    }

    async fn campaign(&mut self, mut events: mpsc::Receiver<Event<Lease>>) {
        let mut was_failing = false;
        loop {
            while let Ok(event) = events.try_recv() {
                self.watched(event);
            }
            self.elector.pulsed(self.signals.pulse.borrow_and_update().clone());
            if *self.signals.stop.borrow_and_update() {
                self.elector.stop();
            }
            let (news, action) = self.elector.step(Now::read());
            for item in news {
                self.publish(item);
            }
            match action {
                Action::Write(write) => {
                    let is_release = write.claim.is_none();
                    let result = self.write(write).await;
                    match &result {
                        Err(error) if is_release => {
                            warn!(error = error.to_string(), "cannot release the Lease; it will expire")
                        }
                        Err(error) if !was_failing => {
                            warn!(lease = self.key.to_string(), error = error.to_string(), "cannot write the Lease")
                        }
                        _ => {}
                    }
                    was_failing = result.is_err();
                    self.elector.written(result.unwrap_or(WriteOutcome::Unanswered), Instant::now());
                }
                Action::Wait(until) => tokio::select! {
                    _ = self.signals.stop.changed() => self.elector.stop(),
                    Some(event) = events.recv() => self.watched(event),
                    Ok(()) = self.signals.pulse.changed() => {}
                    Some(()) = OptionFuture::from(until.map(tokio::time::sleep_until)) => {}
                },
                Action::Exit => return,
            }
        }
    }

    fn watched(&mut self, event: Event<Lease>) {
        if matches!(event, Event::Live | Event::Failed | Event::Forbidden) {
            self.signals.watching.send_replace(matches!(event, Event::Live));
        }
        self.elector.watched(event);
    }

    fn publish(&self, news: News) {
        match news {
            News::Cursor(cursor) => {
                self.signals.lease_cursor.send_replace(Some(cursor));
            }
            News::TermBegan { leadership, gap } => {
                (self.signals.took_over)(gap);
                info!(term = leadership.term.to_string(), gap = gap.map(tracing::field::debug), "leading");
                self.signals.leadership.send_replace(Some(leadership));
            }
            News::TermEnded => {
                warn!("no longer leading; standing by");
                self.signals.leadership.send_replace(None);
            }
            News::GaveWay(Fitness::Stuck) => warn!("the engine has stopped making progress; giving way"),
            News::GaveWay(_) => warn!("a watch has been down for leader.staleAfter; giving way"),
            News::Released => info!("released the Lease"),
        }
    }

    async fn write(&self, write: LeaseWrite) -> Result<WriteOutcome, Error> {
        let spec = match write.claim {
            Some(claim) => json!({
                "holderIdentity": claim.holder,
                "leaseDurationSeconds": claim.duration.as_secs_f64().ceil() as u64,
                "acquireTime": format!("{:.6}", claim.acquired_at),
                "renewTime": format!("{:.6}", claim.renewed_at),
                "leaseTransitions": claim.transitions,
            }),
            None => json!({"holderIdentity": "", "leaseDurationSeconds": 1}),
        };
        let leases = collection(&self.key);
        let name = &self.key.name;
        let mut body =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": spec});
        if let Some(cursor) = write.cursor {
            body["metadata"]["annotations"] = json!({CURSOR: cursor.to_string()});
        }
        let request = match write.over {
            Some(version) => {
                body["metadata"]["resourceVersion"] = json!(version);
                leases.patch(name.as_str(), &patch_params(), &Patch::Merge(body))?
            }
            None => leases.create(&post_params(), serde_json::to_vec(&body)?)?,
        };
        let requests = Requests { client: self.client.clone(), timeout: write.timeout };
        Ok(match tokio::time::timeout(write.timeout, requests.swap(&leases, name, request)).await?? {
            (true, Some(lease)) => WriteOutcome::Stored(lease),
            (_, current) => WriteOutcome::Lost(current),
        })
    }
}
