//! The compact form of a Lease, tgsync's own or LBC's.

use std::time::Duration;

use k8s_openapi::api::coordination::v1 as api;
use serde::{Deserialize, Serialize};

use super::{
    objects::{Compact, Meta, truth_of},
    requests::FIELD_MANAGER,
};
use crate::{
    config::{Published, Scope},
    model::{Cursor, RewindCount, Timestamp, Version},
};

/// The annotation that holds a [`Profile`].
pub const PROFILE: &str = "tgsync.dev/install";
/// The annotation that counts the restores of etcd, so that a replica which missed one hears of it.
pub const REWINDS: &str = "tgsync.dev/rewinds";
/// The annotation that says, in milliseconds, how long a write to AWS may take.
pub const WRITE_TIMEOUT: &str = "tgsync.dev/write-timeout-ms";
/// A field selector that leaves out the nodes' Leases, of which there can be thousands.
pub const NOT_OF_NODES: &str = "metadata.namespace!=kube-node-lease";

/// A Lease that claims to last longer counts as lasting so long, or one write could stop tgsync for good.
const LONGEST_BELIEVED: Duration = Duration::from_secs(60);
const LONGEST_WRITE_TIMEOUT: Duration = Duration::from_secs(600);

/// What an install tells other installs and the commands, with each renewal of its Lease.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// The replica that wrote this. A release that knows no profile leaves the last one in place.
    pub holder: String,
    /// Since when the install has been at work.
    pub since: Timestamp,
    pub scope: Scope,
    /// It is in mode `assist`, and so leaves some bindings unserved once LBC has gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub assists: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Box<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listener: Option<ListenerId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<Published>,
    /// The holder has seen that the install is paused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
}

/// An address in one network namespace of one kernel. Whoever listens there knows that the last to do so is dead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListenerId(pub Box<str>);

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
    /// When tgsync last wrote it, by the API server's clock.
    pub written_at: Option<Timestamp>,
    pub created_at: Timestamp,
    pub profile: Option<Box<Profile>>,
    pub rewinds: RewindCount,
    pub write_timeout: Option<Duration>,
    pub has_annotations: bool,
    /// An operator has stopped all of the install's writes to AWS.
    pub is_paused: bool,
}

impl Lease {
    /// The duration in a Lease that a stopping replica has released, and that any standby takes at once.
    pub const CLEAN_RELEASE: Duration = Duration::from_secs(1);

    /// The time since its last renewal, if the holder's clock agrees with this one.
    pub fn age(&self, now: Timestamp) -> Duration {
        Duration::try_from(now.duration_since(self.renewed_at.unwrap_or(self.created_at))).unwrap_or_default()
    }

    /// Its duration, as far as that is believed of another's Lease.
    pub fn believed_duration(&self) -> Option<Duration> {
        self.duration.map(|duration| duration.min(LONGEST_BELIEVED))
    }

    /// Never before the Lease was made, so that nobody can forge seniority.
    pub fn serving_since(&self) -> Timestamp {
        self.profile.as_ref().map_or(self.created_at, |profile| profile.since.max(self.created_at))
    }

    pub fn holders_profile(&self) -> Option<&Profile> {
        self.profile.as_deref().filter(|profile| self.holder.as_ref() == Some(&profile.holder))
    }
}

impl Compact for Lease {
    fn parse(meta: &Meta, json: &str) -> serde_json::Result<Self> {
        let api::Lease { metadata, spec } = serde_json::from_str(json)?;
        let spec = spec.unwrap_or_default();
        let writers = metadata.managed_fields.unwrap_or_default();
        let ours = || writers.iter().filter(|writer| writer.manager.as_deref() == Some(FIELD_MANAGER));
        let annotations = metadata.annotations.unwrap_or_default();
        let write_timeout = annotations.get(WRITE_TIMEOUT).and_then(|text| text.parse().ok());
        Ok(Self {
            version: meta.resource_version,
            holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
            duration: spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok()).map(Duration::from_secs),
            transitions: spec.lease_transitions.unwrap_or_default(),
            acquired_at: spec.acquire_time.map(|time| time.0),
            renewed_at: spec.renew_time.map(|time| time.0),
            cursor: meta.annotations.audit_cursor.as_deref().and_then(Cursor::parse),
            written_by_tgsync: ours().next().is_some(),
            written_at: ours().filter_map(|writer| Some(writer.time.as_ref()?.0)).max(),
            created_at: meta.creation_timestamp.unwrap_or_default(),
            has_annotations: !annotations.is_empty(),
            is_paused: meta.annotations.paused.as_deref().is_some_and(|value| truth_of(value) != Some(false)),
            profile: annotations.get(PROFILE).and_then(|text| serde_json::from_str(text).ok()),
            rewinds: RewindCount(annotations.get(REWINDS).and_then(|text| text.parse().ok()).unwrap_or_default()),
            write_timeout: write_timeout.map(|millis| Duration::from_millis(millis).min(LONGEST_WRITE_TIMEOUT)),
        })
    }
}
