//! The requests of a watch loop: a list, a watch, and two that check on a watch.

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

/// How far a watch has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub version: Version,
    /// How many objects there were then. Only this shows a deletion that a watch has missed.
    objects: usize,
}

/// When a watch is reported as live.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    AtOnce,
    OnceItWorks,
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

    fn pager(&self) -> Pager {
        let params = ListParams {
            label_selector: self.source.labels.clone(),
            field_selector: self.source.fields.clone(),
            limit: Some(self.page_size),
            ..ListParams::default()
        };
        Pager::new(self.client.clone(), &self.source.path, params, PATIENCE)
    }

    /// One full list, without a watch.
    pub(super) async fn list<T: Compact>(&self) -> Result<Position, Error>
    where
        F: Fn(Event<T>) -> M,
    {
        let mut pager = self.pager();
        let mut position = Position::default();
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
            position = Position { version: page.version, objects: position.objects + page.items.len() };
        }
        self.send(Event::Relisted).await;
        Ok(position)
    }

    /// Whether a list shows anything that a watch from `position` would have to bring. It sends no event.
    pub(super) async fn has_changed_since(&self, position: Position) -> Result<bool, Error> {
        let mut pager = self.pager();
        let mut objects = 0;
        while let Some(page) = pager.next_page().await? {
            for item in &page.items {
                if Meta::of(item.get())?.resource_version > position.version {
                    return Ok(true);
                }
            }
            objects += page.items.len();
        }
        Ok(objects != position.objects)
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
        position: &mut Position,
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

        let request = Request::new(&self.source.path).watch(&params, &String::from(position.version))?;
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
            position.version = meta.resource_version;
            match line.kind {
                LineKind::Added => position.objects += 1,
                LineKind::Deleted => position.objects = position.objects.saturating_sub(1),
                LineKind::Modified | LineKind::Bookmark | LineKind::Error => {}
            }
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
