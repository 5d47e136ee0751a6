//! Finds the other writers for a command, as the daemon would: LBC, and other installs of tgsync.

use std::time::Duration;

use super::session::{Failed, Session};
use crate::{
    cluster::lease::{Lease, NOT_OF_NODES},
    leader::installs::Census,
    model::{Now, ObjectKey},
    sync::Policy,
};

/// The Leases that have the name of LBC's.
pub struct LbcSearch {
    found: Vec<(ObjectKey, Lease)>,
    /// Why not every namespace could be searched.
    pub denied: Option<Failed>,
    /// At least one could.
    pub has_looked: bool,
}

impl LbcSearch {
    pub fn keys(&self) -> Vec<ObjectKey> {
        self.found.iter().map(|(key, _)| key.clone()).collect()
    }
}

/// By the wall clock, so that a command which changes nothing need not wait for a renewal.
pub fn seems_held(lease: &Lease) -> bool {
    lease.holder.is_some() && lease.age(Now::read().wall) < lease.believed_duration().unwrap_or(Duration::MAX)
}

impl Session {
    /// Searches all namespaces, or failing that, those in which a daemon with the Lease `own` would look.
    pub async fn lbc_leases(&self, own: &ObjectKey) -> Result<LbcSearch, Failed> {
        let places = self.config.lbc.places(own);
        let denied = match self.search(None, &format!("metadata.name={}", places.name)).await {
            Ok(found) => return Ok(LbcSearch { found, denied: None, has_looked: true }),
            Err(error) if error.has_code(403) => error,
            Err(error) => return Err(error),
        };
        let mut search = LbcSearch { found: Vec::new(), denied: Some(denied), has_looked: false };
        for namespace in places.namespace.into_iter().chain(places.fallbacks) {
            let key = ObjectKey { namespace, name: places.name.clone() };
            match self.lease(&key).await {
                Ok(lease) => {
                    search.has_looked = true;
                    search.found.extend(lease.map(|lease| (key, lease)));
                }
                Err(error) if error.has_code(403) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(search)
    }

    /// The installs at work besides the one that `flag` or the config names.
    pub async fn census(&self, flag: Option<&ObjectKey>) -> anyhow::Result<Census> {
        let leases = match self.search(None, NOT_OF_NODES).await {
            Err(error) if error.has_code(403) => return Ok(Census::Denied),
            leases => leases?,
        };
        let likely = self.config.leader.lease(self.namespace.as_str())?;
        // A config seldom says in which namespace its daemon runs.
        let namesakes = leases.iter().filter(|(key, lease)| lease.written_by_tgsync && key.name == likely.name);
        let namesake = namesakes.map(|(key, _)| key).max_by_key(|key| **key == likely).cloned();
        let own = self.named_lease(flag).or(namesake).unwrap_or(likely);
        Ok(Census::of(self.config.lease_trust(&own), own, leases, Now::read()))
    }

    /// The policy that the install follows now, and what a reader should know of LBC's part in that.
    pub async fn policy(&self, census: &Census) -> anyhow::Result<(Policy, Option<String>)> {
        let policy = Policy::of(self.config.mode);
        let Some(yielding) = policy.changed_for_lbc(&self.config, true) else { return Ok((policy, None)) };
        let own = self.config.leader.lease(self.namespace.as_str())?;
        let search = self.lbc_leases(&own).await?;
        let mut watched = search.found.iter().filter(|(key, _)| self.config.heeds_lbc_in(&key.namespace, &own));
        let Some((key, _)) = watched.find(|(_, lease)| seems_held(lease)) else { return Ok((policy, None)) };

        let running = format!("LBC is running, with the Lease {key}, and mode own behaves as assist until it stops.");
        let is_installed = !census.others().is_empty() || matches!(census, Census::Taken { own_is_at_work: true, .. });
        if self.configured || is_installed {
            return Ok((yielding, Some(format!("{running} This follows LBC's rules."))));
        }
        Ok((policy, Some(format!("{running} This shows what tgsync would do once LBC has stopped."))))
    }
}
