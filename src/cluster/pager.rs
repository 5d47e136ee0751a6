//! A list from the API server, as a stream of pages.

use std::time::Duration;

use kube::{Client, api::ListParams, core::Request};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Error, objects::Compact};
use crate::model::{ObjectKey, Version};

/// The delays before a later page is asked for again. Starting over would meet the same odds with every page.
const PAGE_RETRIES: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];

/// Pages set the peak of memory, so each borrows the one buffer. That is why this is no `futures::Stream`.
pub struct Pager {
    client: Client,
    collection: Request,
    params: ListParams,
    metadata_only: bool,
    page_timeout: Duration,
    buffer: Vec<u8>,
    finished: bool,
}

pub struct Page<'a> {
    pub is_first: bool,
    /// Where a watch can start, once every page is read.
    pub version: Version,
    pub items: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct WirePage<'a> {
    metadata: PageMeta,
    /// Null in an empty list of metadata.
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    resource_version: Version,
    #[serde(rename = "continue")]
    next: Option<String>,
}

impl Pager {
    pub fn new(client: Client, path: &str, params: ListParams, page_timeout: Duration) -> Self {
        let collection = Request::new(path);
        Self { client, collection, params, metadata_only: false, page_timeout, buffer: Vec::new(), finished: false }
    }

    /// Asks for each object's metadata in place of the whole object.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// `None` after the last page.
    pub async fn next_page(&mut self) -> Result<Option<Page<'_>>, Error> {
        if self.finished {
            return Ok(None);
        }
        self.fetch_page().await?;
        let WirePage { metadata, items } = serde_json::from_slice(&self.buffer)?;
        let is_first = self.params.continue_token.is_none();
        self.params.continue_token = metadata.next.filter(|token| !token.is_empty());
        self.finished = self.params.continue_token.is_none();
        Ok(Some(Page { is_first, version: metadata.resource_version, items: items.unwrap_or_default() }))
    }

    /// The objects of every page. One that does not parse fails the list.
    pub async fn objects<T: Compact>(mut self) -> Result<Vec<(ObjectKey, T)>, Error> {
        let mut all = Vec::new();
        while let Some(page) = self.next_page().await? {
            for item in page.items {
                all.push(T::from_json(item.get())?);
            }
        }
        Ok(all)
    }

    async fn fetch_page(&mut self) -> Result<(), Error> {
        let mut delays = PAGE_RETRIES.into_iter();
        loop {
            let attempt = tokio::time::timeout(self.page_timeout, self.fill_buffer()).await;
            let Err(error) = attempt.unwrap_or(Err(Error::TimedOut)) else { return Ok(()) };
            let can_go_on = self.params.continue_token.is_some() && !error.is_refusal() && !error.has_code(410);
            match delays.next().filter(|_| can_go_on) {
                Some(delay) => tokio::time::sleep(delay).await,
                None => return Err(error),
            }
        }
    }

    async fn fill_buffer(&mut self) -> Result<(), Error> {
        let request = if self.metadata_only {
            self.collection.list_metadata(&self.params)?
        } else {
            self.collection.list(&self.params)?
        };
        self.buffer.clear();
        // `request_text` would hold the page twice.
        let body = self.client.request_stream(request).await?;
        futures::io::copy_buf(body, &mut self.buffer).await?;
        Ok(())
    }
}
