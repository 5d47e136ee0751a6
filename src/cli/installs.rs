//! The installs of tgsync in a cluster, as their Leases show them, and which of them serves a binding.

use super::{
    leases::{Care, Sighting},
    neighbours::seems_held,
    session::{Failed, Session},
};
use crate::{
    cluster::{
        binding::Binding,
        lease::{Lease, NOT_OF_NODES},
    },
    config::Scope,
    leader::installs::is_abandoned,
    model::{Now, ObjectKey},
};

pub const UNSERVED: &str = "no install of tgsync has it in scope, so nobody keeps its group in sync: \
                            correct its labels, or an install's scope";

pub const ONLY_LBCS: &str = "no install of tgsync has it in scope, so only LBC can serve it";

pub struct Install {
    pub key: ObjectKey,
    pub lease: Lease,
    pub is_at_work: bool,
}

impl Install {
    /// `None` for a release that does not publish it.
    pub fn scope(&self) -> Option<&Scope> {
        let profile =
            if self.lease.holder.is_some() { self.lease.holders_profile() } else { self.lease.profile.as_deref() };
        profile.map(|profile| &profile.scope)
    }

    fn may_serve(&self, key: &ObjectKey, binding: &Binding) -> bool {
        self.scope().is_none_or(|scope| scope.covers(&key.namespace, &binding.labels))
    }
}

pub struct Installs {
    pub all: Vec<Install>,
    /// The user may list the Leases of every namespace.
    is_complete: bool,
    lbc_is_at_work: bool,
}

/// Whether anyone looks after a binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attendance {
    Served,
    Paused,
    /// Its install, if there is any, has no leader.
    Leaderless,
    /// Installs are at work, and none has it in scope.
    Unserved,
    /// The same, but LBC is running.
    LeftToLbc,
    /// The user may not read the Leases.
    Unknown,
}

impl Installs {
    /// What a Lease was seen to do overrules what this machine's clock makes of it.
    pub fn take_in(&mut self, sightings: &[Sighting]) {
        for install in &mut self.all {
            if let Some(seen) = sightings.iter().find(|seen| seen.key() == install.key) {
                install.is_at_work = seen.is_live();
            }
        }
    }

    pub fn attendance(&self, key: &ObjectKey, binding: &Binding) -> Attendance {
        let covering = || self.all.iter().filter(|install| install.may_serve(key, binding));
        if let Some(install) = covering().find(|install| install.is_at_work) {
            return if install.lease.is_paused || binding.is_paused { Attendance::Paused } else { Attendance::Served };
        }
        if !self.is_complete {
            return Attendance::Unknown;
        }
        let has_had_an_install = covering().any(|install| install.scope().is_some());
        if has_had_an_install || !self.all.iter().any(|install| install.is_at_work) {
            Attendance::Leaderless
        } else if self.lbc_is_at_work {
            Attendance::LeftToLbc
        } else {
            Attendance::Unserved
        }
    }
}

impl Session {
    /// A user who may not search all namespaces gets those of `known` that can be read.
    pub async fn installs(&self, known: &[ObjectKey]) -> Result<Installs, Failed> {
        let (mut leases, is_complete) = match self.search(None, NOT_OF_NODES).await {
            Ok(leases) => (leases, true),
            Err(error) if error.has_code(403) => (Vec::new(), false),
            Err(error) => return Err(error),
        };
        for key in known.iter().filter(|_| !is_complete) {
            leases.extend(self.lease(key).await.ok().flatten().map(|lease| (key.clone(), lease)));
        }
        let lbc_is_at_work =
            leases.iter().any(|(key, lease)| key.name == self.config.lbc.lease_name.0 && seems_held(lease));
        let install = |(key, lease): (ObjectKey, Lease)| {
            let is_at_work = lease.holder.is_some() && !is_abandoned(&lease, Now::read());
            Install { key, lease, is_at_work }
        };
        let all = leases.into_iter().filter(|(_, lease)| lease.written_by_tgsync).map(install).collect();
        Ok(Installs { all, is_complete, lbc_is_at_work })
    }

    /// For one binding, after watching the Leases that matter to it.
    pub async fn attendance(&self, key: &ObjectKey, binding: &Binding, care: Care) -> Result<Attendance, Failed> {
        let mut installs = self.installs(self.named_lease(None).as_slice()).await?;
        let covering = installs.all.iter().filter(|install| install.may_serve(key, binding));
        let keys: Vec<ObjectKey> = covering.map(|install| install.key.clone()).collect();
        match self.sight(&keys, care).await {
            Err(error) if error.has_code(403) => {}
            sightings => installs.take_in(&sightings?),
        }
        Ok(installs.attendance(key, binding))
    }
}
