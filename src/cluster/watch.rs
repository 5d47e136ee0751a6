//! One list-and-watch loop.
//!
//! kube's own watcher cannot say when a failed watch is live again, which the rule "no removal
//! from a failed cache" needs, and its guard against bad objects buffers each one whole.

use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use kube::{
    Client,
    api::{ListParams, WatchParams},
    core::Request,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{sync::mpsc, time::timeout};
use tracing::{info, warn};

use super::{
    Error,
    objects::{Compact, Meta},
    pager::Pager,
};
use crate::model::{ObjectKey, Version};

/// Allowed for a list page.
const PATIENCE: Duration = Duration::from_secs(30);
/// Allowed for a watch to open, and to outlive its lifetime.
const SLACK: Duration = Duration::from_secs(4);
/// The lifetime of a watch that must show that it works.
const TRIAL: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(2);
/// How often a right that tgsync can do without is tried again.
const FORBIDDEN_RETRY: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub enum Event<T> {
    /// A list starts, or starts over.
    Relisting,
    Listed(ObjectKey, T),
    /// The list is complete: whatever it did not mention is gone.
    Relisted,
    Applied(ObjectKey, T),
    Deleted(ObjectKey, Version),
    /// Events are flowing.
    Live,
    Failed,
    /// It failed for lack of the right to watch.
    Forbidden,
}

impl<T> Event<T> {
    /// The object that it is about, if any.
    pub fn key(&self) -> Option<&ObjectKey> {
        match self {
            Self::Listed(key, _) | Self::Applied(key, _) | Self::Deleted(key, _) => Some(key),
            Self::Relisting | Self::Relisted | Self::Live | Self::Failed | Self::Forbidden => None,
        }
    }
}

/// What to watch.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub path: String,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: LineKind,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum LineKind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

pub struct Watch<M, F> {
    pub client: Client,
    pub source: Source,
    pub page_size: u32,
    pub sink: mpsc::Sender<M>,
    /// Wraps an event for `sink`.
    pub wrap: F,
}

impl<M, F> Watch<M, F> {
    /// Runs until the receiver is gone. Each watch is asked to end after about `lifetime`, so one that
    /// does not has gone silent.
    pub async fn run<T: Compact>(self, lifetime: Duration)
    where
        F: Fn(Event<T>) -> M,
    {
        self.run_from(None, lifetime).await;
    }

    async fn run_from<T: Compact>(self, mut position: Option<Version>, lifetime: Duration)
    where
        F: Fn(Event<T>) -> M,
    {
        let path = &self.source.path;
        let mut failures = 0;
        let mut on_trial = false;
        while !self.sink.is_closed() {
            let began = tokio::time::Instant::now();
            let from = position;
            let lifetime = if on_trial { TRIAL } else { lifetime.mul_f64(1.0 + fastrand::f64() / 3.0) };
            let mut outcome = match &mut position {
                None => self.list().await.map(|version| position = Some(version)),
                Some(version) => self.follow(version, lifetime, !on_trial).await,
            };
            // Whatever broke one watch may let the next open too, so that must show that it works.
            let lasted = began.elapsed() >= TRIAL / 2;
            let worked = outcome.is_ok() && (lasted || position != from);
            if on_trial && !worked && outcome.is_ok() {
                outcome = Err(Error::Transport("the watch ended at once".into()));
            }
            on_trial = !worked;
            if worked && lasted && from.is_some() {
                failures = 0;
            }
            let Err(error) = outcome else {
                // A server that ends every watch at once must not be asked in a tight loop.
                tokio::time::sleep_until(began + FIRST_RETRY).await;
                continue;
            };
            self.send(if error.has_code(403) { Event::Forbidden } else { Event::Failed }).await;
            if needs_relist(&error) {
                info!(path, "the watch expired; listing again");
                position = None;
            } else if failures % 16 == 0 {
                warn!(path, error = error.to_string(), "the watch failed; retrying");
            }
            let delay = (FIRST_RETRY * 2u32.pow(failures.min(8))).min(LAST_RETRY);
            failures += 1;
            tokio::time::sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    /// The same, for what tgsync can do without. While that is forbidden, it asks seldom and logs nothing.
    pub async fn run_once_allowed<T: Compact>(self, lifetime: Duration)
    where
        F: Fn(Event<T>) -> M,
    {
        let mut was_forbidden = false;
        let position = loop {
            match self.list().await {
                Ok(version) => break Some(version),
                Err(error) if was_forbidden || error.has_code(403) => was_forbidden = true,
                Err(_) => break None,
            }
            self.send(Event::Forbidden).await;
            tokio::time::sleep(FORBIDDEN_RETRY).await;
        };
        self.run_from(position, lifetime).await;
    }

    async fn send<T>(&self, event: Event<T>)
    where
        F: Fn(Event<T>) -> M,
    {
        // A closed channel ends `run` at its next turn.
        let _ = self.sink.send((self.wrap)(event)).await;
    }

    /// One object that does not parse must not hide the others.
    fn parse<T: Compact>(&self, meta: &Meta, json: &str) -> Option<T> {
        match T::parse(meta, json) {
            Ok(object) => Some(object),
            Err(error) => {
                let path = &self.source.path;
                let object = meta.key().to_string();
                warn!(path, object, error = error.to_string(), "ignoring an object that does not parse");
                None
            }
        }
    }

    /// One full list, without a watch.
    pub async fn list<T: Compact>(&self) -> Result<Version, Error>
    where
        F: Fn(Event<T>) -> M,
    {
        let params = ListParams {
            label_selector: self.source.labels.clone(),
            field_selector: self.source.fields.clone(),
            limit: Some(self.page_size),
            ..ListParams::default()
        };
        let mut pager = Pager::new(self.client.clone(), &self.source.path, params, PATIENCE);
        let mut version = Version::default();
        while let Some(page) = pager.next_page().await? {
            if page.is_first {
                self.send(Event::Relisting).await;
            }
            for item in &page.items {
                let meta = Meta::of(item.get())?;
                if let Some(object) = self.parse(&meta, item.get()) {
                    self.send(Event::Listed(meta.key(), object)).await;
                }
            }
            version = page.version;
        }
        self.send(Event::Relisted).await;
        Ok(version)
    }

    async fn follow<T: Compact>(&self, position: &mut Version, lifetime: Duration, trusted: bool) -> Result<(), Error>
    where
        F: Fn(Event<T>) -> M,
    {
        // kube refuses 295 s and more.
        let seconds = lifetime.as_secs().clamp(1, 290);
        let params = WatchParams {
            label_selector: self.source.labels.clone(),
            field_selector: self.source.fields.clone(),
            timeout: Some(seconds as u32),
            ..WatchParams::default()
        };

        let request = Request::new(&self.source.path).watch(&params, &String::from(*position))?;
        let body = timeout(SLACK, self.client.request_stream(request)).await??;
        let mut deadline = tokio::time::Instant::now() + Duration::from_secs(seconds) + SLACK;
        let mut lines = std::pin::pin!(body.lines());
        if trusted {
            self.send(Event::Live).await;
        }
        while let Some(text) = tokio::time::timeout_at(deadline, lines.next()).await? {
            let text = text?;
            let line: Line = serde_json::from_str(&text)?;
            let json = line.object.get();
            if line.kind == LineKind::Error {
                return Err(Error::Refused(serde_json::from_str(json)?));
            }
            let meta = Meta::of(json)?;
            *position = meta.resource_version;
            if line.kind == LineKind::Deleted {
                self.send(Event::Deleted(meta.key(), meta.resource_version)).await;
            } else if line.kind != LineKind::Bookmark
                && let Some(object) = self.parse(&meta, json)
            {
                self.send(Event::Applied(meta.key(), object)).await;
            }
            // A backlog that takes long to work through is not silence.
            deadline = deadline.max(tokio::time::Instant::now() + SLACK);
        }
        Ok(())
    }
}

/// The watch cannot resume: its version is too old, or, after a restore of etcd, too new.
fn needs_relist(error: &Error) -> bool {
    error.has_code(410)
        || matches!(error, Error::Refused(status) if status.message.contains("Too large resource version"))
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    };

    use axum::{Router, body::Body, http::Uri};

    use super::*;
    use crate::cluster::objects::Service;

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_opens_but_brings_nothing_is_down_until_one_ends_on_time() {
        let faults: [fn() -> Body; 3] = [
            || Body::from_stream(futures::stream::pending::<std::io::Result<String>>()),
            || "not JSON\n".into(),
            Body::empty,
        ];
        for fault in faults {
            let broken = Arc::new(AtomicBool::new(true));
            let is_broken = broken.clone();
            let server = Router::new().fallback(async move |uri: Uri| {
                if !uri.to_string().contains("watch=true") {
                    r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#.into()
                } else if is_broken.load(Relaxed) {
                    fault()
                } else {
                    tokio::time::sleep(TRIAL).await;
                    Body::empty()
                }
            });
            let (sink, mut events) = mpsc::channel::<Event<Service>>(1);
            let source = Source { path: "/api/v1/services".into(), ..Source::default() };
            let watch = Watch { client: Client::new(server, "default"), source, page_size: 1, sink, wrap: |it| it };
            tokio::spawn(watch.run(Duration::from_secs(15)));
            let began = tokio::time::Instant::now();
            let mut next = async || format!("{:?}", events.recv().await.unwrap());
            assert_eq!(
                [next().await, next().await, next().await, next().await],
                ["Relisting", "Relisted", "Live", "Failed"]
            );
            assert!(began.elapsed() <= Duration::from_secs(24));
            assert_eq!([next().await, next().await], ["Failed", "Failed"]);
            broken.store(false, Relaxed);
            assert_eq!(next().await, "Live");
        }
    }
}
