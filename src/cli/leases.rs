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
    session::{Coverage, Failed, Session, failed},
};
use crate::{
    cluster::lease::{Lease, NOT_OF_NODES},
    model::{Instant, Name, Now, ObjectKey, Timestamp},
};

const POLL: Duration = Duration::from_millis(200);
/// A short Lease goes unrenewed for a while when the API server turns slow, until a longer one is stored.
const SHORTEST_WATCH: Duration = Duration::from_secs(6);
/// No Lease is watched for longer, whatever its duration.
const LONGEST_WATCH: Duration = Duration::from_secs(30);
/// Time for a standby to pick up a Lease that has been released or has run out.
const HANDOVER: Duration = Duration::from_secs(1);
/// Clocks that are further apart than this cannot sign a request to AWS either.
const SKEW: Duration = Duration::from_secs(15 * 60);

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
    /// What its holder wants operators to know.
    #[serde(skip)]
    pub warnings: Vec<Box<str>>,
}

impl Sighting {
    pub fn key(&self) -> ObjectKey {
        ObjectKey { namespace: self.namespace.clone(), name: self.name.clone() }
    }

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
        match flag {
            Some(key) => Some(key.clone()),
            None if leader.namespace.is_some() => leader.lease(self.namespace.as_str()).ok(),
            None => None,
        }
    }

    /// The Leases of every install of tgsync.
    pub async fn all_leases(&self) -> Result<Vec<ObjectKey>, Failed> {
        let name = &self.config.leader.lease_name.0;
        let all = self.search(None, NOT_OF_NODES).await?;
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

    /// The Leases of one namespace, or of all, that `fields` select.
    pub async fn search(&self, namespace: Option<&Name>, fields: &str) -> Result<Vec<(ObjectKey, Lease)>, Failed> {
        let path = api::Lease::url_path(&(), namespace.map(Name::as_str));
        let found = self.kube.pager(&path, self.list_params().fields(fields)).objects().await;
        found.map_err(failed(format!("list Leases in {}", Coverage::of(namespace.into_iter().cloned().collect()))))
    }

    /// Watches the Leases side by side, each until it is renewed or has run out.
    pub async fn sight(&self, keys: &[ObjectKey], care: Care) -> Result<Vec<Sighting>, Failed> {
        let _spinner = output::spinner(format!("Watching the Lease {}", output::joined(keys)));
        try_join_all(keys.iter().map(|key| self.sight_one(key, care))).await
    }

    /// Whether someone has taken or renewed the Lease since it was sighted.
    pub async fn has_moved_on(&self, seen: &Sighting) -> Result<bool, Failed> {
        let lease = self.lease(&seen.key()).await?;
        Ok(lease.is_some_and(|lease| lease.renewed_at != seen.renewed_at))
    }

    pub async fn lease(&self, key: &ObjectKey) -> Result<Option<Lease>, Failed> {
        let lease = self.fetch(api::Lease::url_path(&(), Some(key.namespace.as_str())), &key.name).await;
        lease.map_err(failed(format!("read the Lease {key}")))
    }

    async fn sight_one(&self, key: &ObjectKey, care: Care) -> Result<Sighting, Failed> {
        let first = self.lease(key).await?;
        let held = first.as_ref().filter(|lease| lease.holder.is_some());
        let is_long_past = |lease: &Lease| {
            let age = lease.renewed_at.and_then(|at| Duration::try_from(Now::read().wall.duration_since(at)).ok());
            age.is_some_and(|age| age > duration(lease) + SKEW)
        };
        let watch = match held {
            Some(lease) if care == Care::Quick && is_long_past(lease) => Duration::ZERO,
            Some(lease) => duration(lease).clamp(SHORTEST_WATCH, LONGEST_WATCH) + HANDOVER,
            None if care == Care::Quick => Duration::ZERO,
            // A leader that has given way says how long a successor may take.
            None => first.as_ref().and_then(|lease| lease.duration).unwrap_or_default().clamp(HANDOVER, LONGEST_WATCH),
        };
        let until = Instant::now() + watch;
        let mut last = first.clone();
        while !was_renewed(first.as_ref(), last.as_ref()) && Instant::now() < until {
            tokio::time::sleep(POLL).await;
            last = self.lease(key).await?;
        }
        let state = match &last {
            None => State::Missing,
            Some(Lease { holder: None, .. }) => State::Released,
            Some(_) if was_renewed(first.as_ref(), last.as_ref()) => State::Live,
            Some(lease) if duration(lease) > LONGEST_WATCH && !is_long_past(lease) => State::Silent,
            Some(_) => State::Expired,
        };
        let profile = last.as_ref().and_then(Lease::holders_profile).filter(|_| state == State::Live);
        let warnings = profile.map(|profile| profile.warnings.clone()).unwrap_or_default();
        let (holder, renewed_at) = last.map(|lease| (lease.holder, lease.renewed_at)).unwrap_or_default();
        Ok(Sighting { namespace: key.namespace.clone(), name: key.name.clone(), state, holder, renewed_at, warnings })
    }
}

fn duration(lease: &Lease) -> Duration {
    lease.duration.unwrap_or(LONGEST_WATCH)
}

/// A new version alone is no sign of life, since anyone who edits a label makes one.
fn was_renewed(before: Option<&Lease>, after: Option<&Lease>) -> bool {
    let Some(after) = after else { return false };
    if after.holder.is_none() {
        return false;
    }
    let Some(before) = before else { return true };
    after.holder != before.holder
        || after.renewed_at != before.renewed_at
        || duration(after) != duration(before)
        || after.written_by_tgsync != before.written_by_tgsync
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::fixtures::parse;

    fn lease(version: &str, holder: &str, second: u8) -> Lease {
        let spec = json!({"holderIdentity": holder, "renewTime": format!("2026-01-01T00:00:{second:02}.000000Z")});
        parse(&json!({"metadata": {"resourceVersion": version}, "spec": spec})).1
    }

    #[test]
    fn neither_an_edit_nor_a_release_is_a_renewal() {
        let first = lease("1", "a", 0);
        assert!(was_renewed(None, Some(&first)));
        assert!(was_renewed(Some(&first), Some(&lease("2", "a", 1))));
        assert!(was_renewed(Some(&first), Some(&lease("2", "b", 0))));
        assert!(!was_renewed(Some(&first), Some(&lease("2", "a", 0))));
        assert!(!was_renewed(Some(&first), Some(&lease("2", "", 1))));
        assert!(!was_renewed(Some(&first), None));
    }
}
