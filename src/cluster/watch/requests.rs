//! The three requests of a watch loop: a list, a watch, and a look at the newest version.

use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use kube::{
    api::{ListParams, WatchParams},
    core::Request,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;
use tracing::warn;

use super::{Event, Watch};
use crate::{
    cluster::{
        Error,
        objects::{Compact, Meta},
        pager::Pager,
    },
    model::Version,
};

/// Allowed for a list page.
const PATIENCE: Duration = Duration::from_secs(30);
/// Allowed for a watch to open, and to outlive its lifetime.
const SLACK: Duration = Duration::from_secs(4);
/// The API server gives a cache that is behind 3 s to catch up, before it answers from etcd.
const PATIENCE_FOR_VERSION: Duration = Duration::from_secs(6);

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

#[derive(Deserialize)]
struct List {
    metadata: ListMeta,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMeta {
    resource_version: Version,
}

/// The changes after one version and up to another, which a watch had every chance to bring.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gap {
    pub after: Version,
    pub through: Version,
}

/// When a watch is reported as live.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    AtOnce,
    OnceItWorks,
}

pub(super) struct Listing {
    pub version: Version,
    /// Some object was changed in the gap.
    pub fills_the_gap: bool,
}

impl<M, F> Watch<M, F> {
    pub(super) async fn send<T>(&self, event: Event<T>)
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
    pub(super) async fn list<T: Compact>(&self, gap: Option<Gap>) -> Result<Listing, Error>
    where
        F: Fn(Event<T>) -> M,
    {
        let params = ListParams {
            label_selector: self.source.labels.clone(),
            field_selector: self.source.fields.clone(),
            limit: Some(self.page_size),
            ..ListParams::default()
        };
        let is_in_the_gap = |version| gap.is_some_and(|gap| gap.after < version && version <= gap.through);
        let mut pager = Pager::new(self.client.clone(), &self.source.path, params, PATIENCE);
        let mut listing = Listing { version: Version::default(), fills_the_gap: false };
        while let Some(page) = pager.next_page().await? {
            if page.is_first {
                self.send(Event::Relisting).await;
            }
            for item in &page.items {
                let meta = Meta::of(item.get())?;
                listing.fills_the_gap |= is_in_the_gap(meta.resource_version);
                if let Some(object) = self.parse(&meta, item.get()) {
                    self.send(Event::Listed(meta.key(), object)).await;
                }
            }
            listing.version = page.version;
        }
        if listing.fills_the_gap {
            self.send(Event::Withholding).await;
        }
        self.send(Event::Relisted).await;
        Ok(listing)
    }

    /// The version that the store has reached. Asking also has the server's cache catch up with it.
    pub(super) async fn newest_version(&self) -> Result<Version, Error> {
        let params = ListParams { field_selector: self.source.fields.clone(), limit: Some(1), ..ListParams::default() };
        let request = Request::new(&self.source.path).list_metadata(&params)?;
        let list: List = timeout(PATIENCE_FOR_VERSION, self.client.request(request)).await??;
        Ok(list.metadata.resource_version)
    }

    pub(super) async fn follow<T: Compact>(
        &self,
        position: &mut Version,
        lifetime: Duration,
        trust: Trust,
    ) -> Result<(), Error>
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
        if trust == Trust::AtOnce {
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
