//! Runs the [`Elector`] against the API server.

use std::{mem::replace, time::Duration};

use futures::future::OptionFuture;
use k8s_openapi::api::coordination::v1 as api;
use kube::{Resource, api::GetParams};
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use super::{
    Leadership,
    elector::{
        Action, Change, Claim, Elector, LINK_PROBE_INTERVAL, LINK_PROBE_TIMEOUT, LeaseWrite, News, Pulse, WriteOutcome,
    },
    installs::{self, Holders},
    write::{self, collection},
};
use crate::{
    cluster::{
        Error,
        lease::{Lease, Profile},
        watch::{Event, Rewinds, Source, Watch},
    },
    model::{Cursor, Instant, Name, Now, ObjectKey, RewindCount, Timestamp, Version},
};

/// For the Leases of others: a silent watch must be noticed before it could be taken for their end.
pub(super) const LONGEST_WATCH: Duration = Duration::from_secs(5);

/// The Leases of one namespace, or of all. A role that is limited to a name allows `fields` that select it.
pub(super) fn source(namespace: Option<&Name>, fields: String) -> Source {
    Source { path: api::Lease::url_path(&(), namespace.map(Name::as_str)), fields: Some(fields), labels: None }
}

/// What the Lease keeps for the engine.
#[derive(Clone, Debug, Default)]
pub struct LeaseNotes {
    pub cursor: Option<Cursor>,
    pub rewinds: Option<RewindCount>,
    pub write_timeout: Option<Duration>,
    pub is_paused: bool,
}

/// What the election and the rest of the process tell each other.
pub struct Signals {
    /// In: the engine's latest sign of life.
    pub pulse: watch::Receiver<Pulse>,
    /// In: all work has stopped; release the Lease and return.
    pub stop: watch::Receiver<bool>,
    /// In: what the Lease is to tell `tgsync status`.
    pub warnings: watch::Receiver<Vec<Box<str>>>,
    /// Out: the replicas of this install that have led.
    pub holders: watch::Sender<Holders>,
    pub leadership: watch::Sender<Option<Leadership>>,
    pub notes: watch::Sender<LeaseNotes>,
    /// Out: the Lease is being watched.
    pub watching: watch::Sender<bool>,
    /// Out: all news, for the metrics.
    pub observe: Box<dyn Fn(&News) + Send + Sync>,
}

pub struct LeaseTask {
    pub elector: Elector,
    pub client: kube::Client,
    pub rewinds: Rewinds,
    pub key: ObjectKey,
    pub signals: Signals,
    /// What every claim says of the install.
    pub install: Profile,
    /// The newest state of the Lease that has been looked at for a pause.
    pub noted: Version,
    /// Since when the install has been at work, once the Lease or a first claim has settled that.
    pub since: Option<Timestamp>,
}

impl LeaseTask {
    /// Returns once it has been stopped, and has tried to release the Lease.
    pub async fn run(mut self, watch_lifetime: Duration) {
        let (sink, events) = mpsc::channel(64);
        let source = source(Some(&self.key.namespace), format!("metadata.name={}", self.key.name));
        let (client, rewinds) = (self.client.clone(), self.rewinds.clone());
        let watch = Watch { client, rewinds, source, page_size: 10, sink, wrap: |event| event };
        let (measured, link) = mpsc::channel(1);
        tokio::select! {
            () = watch.run::<Lease>(watch_lifetime) => {}
            () = measure_link(self.client.clone(), self.key.clone(), measured) => {}
            () = self.campaign(events, link) => {}
        }
    }

    async fn campaign(&mut self, mut events: mpsc::Receiver<Event<Lease>>, mut link: mpsc::Receiver<Duration>) {
        let mut was_failing = false;
        loop {
            while let Ok(event) = events.try_recv() {
                self.watched(event);
            }
            self.elector.pulsed(self.signals.pulse.borrow_and_update().clone());
            while let Ok(took) = link.try_recv() {
                self.elector.link_measured(took);
            }
            if *self.signals.stop.borrow_and_update() {
                self.elector.stop();
            }
            let (news, action) = self.elector.step(Now::read());
            for item in news {
                self.publish(item);
            }
            match action {
                Action::Write(write) => {
                    let is_release = matches!(write.change, Change::Release { .. });
                    let result = self.write(*write).await;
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
                    let outcome = match result {
                        Ok(outcome) => outcome,
                        Err(Error::TimedOut) => WriteOutcome::TimedOut,
                        Err(_) => WriteOutcome::Failed,
                    };
                    self.elector.written(outcome, Instant::now());
                }
                Action::Wait(until) => tokio::select! {
                    _ = self.signals.stop.changed() => self.elector.stop(),
                    Some(event) = events.recv() => self.watched(event),
                    Ok(()) = self.signals.pulse.changed() => {}
                    Some(took) = link.recv() => self.elector.link_measured(took),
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
        match &event {
            // Versions run backwards after a restore of etcd, which a list follows.
            Event::Listed(_, lease) => self.note_pause(lease),
            Event::Applied(_, lease) if lease.version >= self.noted => self.note_pause(lease),
            _ => {}
        }
        match &event {
            // An install that comes back after it was gone is a newcomer.
            Event::Listed(_, lease) if installs::is_abandoned(lease, Now::read()) => {}
            Event::Listed(_, lease) | Event::Applied(_, lease) => {
                self.since = Some(lease.serving_since());
                if let Some(holder) = &lease.holder {
                    self.note_holder(holder);
                }
            }
            _ => {}
        }
        self.elector.watched(event);
    }

    fn note_pause(&mut self, lease: &Lease) {
        self.noted = lease.version;
        self.signals.notes.send_if_modified(|notes| replace(&mut notes.is_paused, lease.is_paused) != lease.is_paused);
    }

    fn note_holder(&self, holder: &str) {
        self.signals.holders.send_if_modified(|holders| holders.add(holder));
    }

    fn publish(&self, news: News) {
        (self.signals.observe)(&news);
        match news {
            News::Cursor(cursor) => self.signals.notes.send_modify(|notes| notes.cursor = Some(cursor)),
            News::WriteTimeout(limit) => self.signals.notes.send_modify(|notes| notes.write_timeout = Some(limit)),
            News::Rewinds(count) => self.signals.notes.send_modify(|notes| notes.rewinds = Some(count)),
            News::TermBegan { leadership, gap } => {
                info!(term = leadership.term.to_string(), gap = gap.map(tracing::field::debug), "leading");
                self.signals.leadership.send_replace(Some(leadership));
            }
            News::TermEnded => {
                warn!("no longer leading; standing by");
                self.signals.leadership.send_replace(None);
            }
            News::GaveWay(why) => warn!(reason = <&str>::from(why), "{}; giving way", why.meaning()),
            News::Released => info!("released the Lease"),
            News::Impaired(_) => {}
            News::LeaseLasts(duration) => info!(seconds = duration.as_secs(), "the Lease has a new duration"),
            News::Rewound(epoch) => self.rewinds.noticed_in(epoch),
        }
    }

    fn profile(&mut self, claim: &Claim) -> Profile {
        Profile {
            holder: claim.holder.identity.clone(),
            listener: claim.holder.listener.clone(),
            since: *self.since.get_or_insert(claim.renewed_at),
            warnings: self.signals.warnings.borrow().clone(),
            paused: self.signals.notes.borrow().is_paused,
            ..self.install.clone()
        }
    }

    async fn write(&mut self, write: LeaseWrite) -> Result<WriteOutcome, Error> {
        let profile = write.change.claim().map(|claim| {
            self.note_holder(&claim.holder.identity);
            self.profile(claim)
        });
        let outcome = write::send(self.client.clone(), &self.key, &write, profile).await?;
        // The watch may be behind, and a term must not begin in ignorance of a pause.
        if let WriteOutcome::Stored(lease) | WriteOutcome::Lost(Some(lease)) = &outcome {
            self.note_pause(lease);
        }
        Ok(outcome)
    }
}

/// Times a read of the Lease, again and again. That also keeps a connection open for a standby's claim.
async fn measure_link(client: kube::Client, key: ObjectKey, measured: mpsc::Sender<Duration>) {
    while let Ok(request) = collection(&key).get(key.name.as_str(), &GetParams::default()) {
        let sent = Instant::now();
        // Any answer will do, and an error is the watch's to report.
        let _ = tokio::time::timeout(LINK_PROBE_TIMEOUT, client.request_text(request)).await;
        // The receiver goes only with this future.
        let _ = measured.send(sent.elapsed()).await;
        tokio::time::sleep_until(sent + LINK_PROBE_INTERVAL).await;
    }
}
