//! The compact form of a Lease, tgsync's own or LBC's.

use std::time::Duration;

use k8s_openapi::api::coordination::v1 as api;

use super::{
    objects::{Compact, Meta},
    requests::FIELD_MANAGER,
};
use crate::model::{Cursor, Timestamp, Version};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lease {
    pub version: Version,
    /// `None` once it is released.
    pub holder: Option<String>,
    pub duration: Option<Duration>,
    pub transitions: i32,
    pub acquired_at: Option<Timestamp>,
    pub renewed_at: Option<Timestamp>,
    pub cursor: Option<Cursor>,
    /// This is how a command finds an install whose Lease has an unusual name.
    pub written_by_tgsync: bool,
}

impl Compact for Lease {
    fn parse(meta: &Meta, json: &str) -> serde_json::Result<Self> {
        let api::Lease { metadata, spec } = serde_json::from_str(json)?;
        let spec = spec.unwrap_or_default();
        let writers = metadata.managed_fields.unwrap_or_default();
        Ok(Self {
            version: meta.resource_version,
            holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
            duration: spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok()).map(Duration::from_secs),
            transitions: spec.lease_transitions.unwrap_or_default(),
            acquired_at: spec.acquire_time.map(|time| time.0),
            renewed_at: spec.renew_time.map(|time| time.0),
            cursor: meta.annotations.audit_cursor.as_deref().and_then(Cursor::parse),
            written_by_tgsync: writers.iter().any(|writer| writer.manager.as_deref() == Some(FIELD_MANAGER)),
        })
    }
}
