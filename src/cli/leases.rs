//! Finds the Leases of tgsync and of LBC, and tells whether anyone is renewing them.
//!
//! This machine's clock may be far from the holder's, so a Lease is live when it is seen to change.

use std::{fmt, time::Duration};

use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1 as api;
use kube::Resource;
use serde::Serialize;

use super::{
    output,
    session::{Failed, Session, failed},
};
use crate::{
    cluster::{
        objects::{Compact, Meta},
        requests::post_params,
    },
    model::{Instant, Name, Now, ObjectKey, Timestamp},
};

const POLL: Duration = Duration::from_millis(200);
/// No Lease is watched for longer, whatever its duration.
const LONGEST_WATCH: Duration = Duration::from_secs(30);
/// Time for a standby to pick up a Lease that has been released or has run out.
const HANDOVER: Duration = Duration::from_secs(1);
/// Clocks that are further apart than this cannot sign a request to AWS either.
const SKEW: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, PartialEq)]
struct Lease {
    holder: Option<String>,
    duration: Duration,
    renewed_at: Option<Timestamp>,
    written_by_tgsync: bool,
}

impl Compact for Lease {
    fn parse(_: &Meta, json: &str) -> serde_json::Result<Self> {
        let api::Lease { metadata, spec } = serde_json::from_str(json)?;
        let (spec, ours) = (spec.unwrap_or_default(), post_params().field_manager);
        let seconds = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
        Ok(Self {
            holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
            duration: seconds.map_or(LONGEST_WATCH, Duration::from_secs),
            renewed_at: spec.renew_time.map(|time| time.0),
            written_by_tgsync: metadata.managed_fields.iter().flatten().any(|fields| fields.manager == ours),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Live,
    /// Held for longer than it was watched, and not renewed meanwhile.
    Silent,
    Expired,
    Released,
    Missing,
}

/// How much care goes into calling a held Lease expired.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Care {
    /// One whose last renewal is long past is taken at its word.
    Quick,
    /// It is watched for its whole duration.
    Thorough,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting {
    pub namespace: Name,
    pub name: Name,
    pub state: State,
    pub holder: Option<String>,
    pub renewed_at: Option<Timestamp>,
}

impl Sighting {
    pub fn is_live(&self) -> bool {
        self.state == State::Live
    }

    /// Its holder may still be at work.
    pub fn is_in_force(&self) -> bool {
        matches!(self.state, State::Live | State::Silent)
    }
}

impl fmt::Display for Sighting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Lease {}/{} ", self.namespace, self.name)?;
        let holder = self.holder.as_deref().unwrap_or_default();
        let when = self.renewed_at.map_or("never".into(), output::ago);
        match self.state {
            State::Live => write!(f, "is held by {holder}"),
            State::Silent => write!(f, "has not run out, but {holder} is not renewing it"),
            State::Expired => write!(f, "has run out ({holder} renewed it {when})"),
            State::Released => f.write_str("has been released"),
            State::Missing => f.write_str("does not exist"),
        }
    }
}

/// What is known of some Leases, as one clause.
pub fn describe(sightings: &[Sighting]) -> String {
    if sightings.is_empty() { "no Lease was found".into() } else { output::joined(sightings) }
}

/// For when some of the Leases found are live and some are not. Nothing says which one serves a binding.
pub const WHICH_INSTALL: &str = "pass --lease or --config to say which install is meant, or delete a disused Lease";

pub fn disagree(sightings: &[Sighting]) -> bool {
    sightings.iter().any(Sighting::is_live) && !sightings.iter().all(Sighting::is_live)
}

impl Session {
    /// Where tgsync's Lease is known to be, without a search.
    pub fn named_lease(&self, flag: Option<&ObjectKey>) -> Option<ObjectKey> {
        let leader = &self.config.leader;
        let in_config = leader.namespace.as_ref().and_then(|_| leader.lease(self.namespace.as_str()).ok());
        flag.cloned().or(in_config)
    }

    /// The Leases of every install of tgsync.
    pub async fn all_leases(&self) -> Result<Vec<ObjectKey>, Failed> {
        let name = &self.config.leader.lease_name.0;
        let all = self.search("metadata.namespace!=kube-node-lease").await?;
        Ok(all.into_iter().filter(|(key, it)| it.written_by_tgsync || key.name == *name).map(|(key, _)| key).collect())
    }

    /// The Lease of the install in question, or if none is singled out, of every install.
    pub async fn own_leases(&self, flag: Option<&ObjectKey>) -> anyhow::Result<Vec<ObjectKey>> {
        if let Some(key) = self.named_lease(flag) {
            return Ok(vec![key]);
        }
        let leader = &self.config.leader;
        match self.all_leases().await {
            Ok(all) => Ok(all.into_iter().filter(|key| !self.configured || key.name == leader.lease_name.0).collect()),
            // As in the daemon's own pod, whose rights end at its namespace.
            Err(error) if error.has_code(403) => Ok(vec![leader.lease(self.namespace.as_str())?]),
            Err(error) => Err(error.into()),
        }
    }

    /// Every Lease that has the name of LBC's.
    pub async fn lbc_leases(&self) -> Result<Vec<ObjectKey>, Failed> {
        let all = self.search(&format!("metadata.name={}", self.config.lbc.lease_name.0)).await?;
        Ok(all.into_iter().map(|(key, _)| key).collect())
    }

    async fn search(&self, fields: &str) -> Result<Vec<(ObjectKey, Lease)>, Failed> {
        let leases = self.kube.pager(&api::Lease::url_path(&(), None), self.list_params().fields(fields));
        let found = leases.objects().await;
        found.map_err(failed("list Leases in all namespaces"))
    }

    /// Watches the Leases side by side, each until it is renewed or has run out.
    pub async fn sight(&self, keys: &[ObjectKey], care: Care) -> Result<Vec<Sighting>, Failed> {
        let _spinner = output::spinner(format!("Watching the Lease {}", output::joined(keys)));
        try_join_all(keys.iter().map(|key| self.sight_one(key, care))).await
    }

    /// Whether someone has taken or renewed the Lease since it was sighted.
    pub async fn has_moved_on(&self, seen: &Sighting) -> Result<bool, Failed> {
        let lease = self.lease(&ObjectKey { namespace: seen.namespace.clone(), name: seen.name.clone() }).await?;
        Ok(lease.is_some_and(|lease| lease.renewed_at != seen.renewed_at))
    }

    async fn lease(&self, key: &ObjectKey) -> Result<Option<Lease>, Failed> {
        let lease = self.fetch(api::Lease::url_path(&(), Some(key.namespace.as_str())), &key.name).await;
        lease.map_err(failed(format!("read the Lease {key}")))
    }

    async fn sight_one(&self, key: &ObjectKey, care: Care) -> Result<Sighting, Failed> {
        let first = self.lease(key).await?;
        let held = first.as_ref().filter(|lease| lease.holder.is_some());
        let is_long_past = |lease: &Lease| {
            let age = lease.renewed_at.and_then(|at| Duration::try_from(Now::read().wall.duration_since(at)).ok());
            age.is_some_and(|age| age > lease.duration + SKEW)
        };
        let watch = match held {
            Some(lease) if care == Care::Quick && is_long_past(lease) => Duration::ZERO,
            Some(lease) => lease.duration.min(LONGEST_WATCH) + HANDOVER,
            None if care == Care::Quick => Duration::ZERO,
            None => HANDOVER,
        };
        let (until, mut last) = (Instant::now() + watch, first.clone());
        let is_renewed = |last: &Option<Lease>| *last != first && last.as_ref().is_some_and(|it| it.holder.is_some());
        while !is_renewed(&last) && Instant::now() < until {
            tokio::time::sleep(POLL).await;
            last = self.lease(key).await?;
        }
        let state = match &last {
            None => State::Missing,
            Some(Lease { holder: None, .. }) => State::Released,
            Some(_) if is_renewed(&last) => State::Live,
            Some(lease) if lease.duration > LONGEST_WATCH && !is_long_past(lease) => State::Silent,
            Some(_) => State::Expired,
        };
        let (holder, renewed_at) = last.map(|lease| (lease.holder, lease.renewed_at)).unwrap_or_default();
        Ok(Sighting { namespace: key.namespace.clone(), name: key.name.clone(), state, holder, renewed_at })
    }
}
