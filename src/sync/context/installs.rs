//! Which bindings another install of tgsync has.
//!
//! Of the installs that publish their scope, the most senior has a binding. One whose scope cannot
//! be seen is known only by its writes of the binding's record, and keeps the binding for as long as
//! it keeps that record up to date.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    api::record::Record,
    cluster::{View, binding::Binding, index::Index},
    leader::installs::{Census, Holders, Install},
    model::{Instant, ObjectKey, Term},
};

/// How long a record may be out of date before its binding is taken. This doubles each time that
/// the other install turns out to be at work after all, so that a fight dies down.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PATIENCE: Duration = Duration::from_secs(600);
/// The install that a binding has left may finish a write within this time.
const HANDOVER: Duration = Duration::from_secs(2);

/// The install that has a binding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Rival {
    #[strum(to_string = "the install with the Lease {0}")]
    Lease(ObjectKey),
    /// Its Lease is out of sight.
    #[strum(to_string = "the install of the replica {0}")]
    Replica(String),
}

#[derive(Debug)]
struct Concession {
    to: Rival,
    neglected_since: Option<Instant>,
}

#[derive(Debug, Default)]
pub struct OtherInstalls {
    census: Census,
    own_holders: Holders,
    /// The bindings that are left to an install whose scope cannot be seen.
    conceded: BTreeMap<ObjectKey, Concession>,
    /// How often a binding was conceded after this install had written its record.
    clashes: BTreeMap<ObjectKey, u32>,
    /// When bindings were relabelled, for as long as that matters.
    relabelled: BTreeMap<ObjectKey, Instant>,
}

/// The replica that a term is of. `tgsync resync` signs its requests too, and is none.
fn replica_of(term: &Term) -> Option<String> {
    let term = term.to_string();
    let (identity, _) = term.rsplit_once('/')?;
    (!identity.starts_with("resync_")).then(|| identity.to_owned())
}

impl OtherInstalls {
    pub fn rival_for(&self, key: &ObjectKey, index: &Index) -> Option<Rival> {
        let binding = index.binding(key)?;
        let covers = |install: &&Install| {
            install.is_senior && install.scope.as_ref().is_some_and(|it| it.covers(&key.namespace, &binding.labels))
        };
        match self.census.others().iter().find(covers) {
            Some(install) => Some(Rival::Lease(install.lease.clone())),
            None => self.conceded.get(key).map(|concession| concession.to.clone()),
        }
    }

    pub fn is_counted(&self) -> bool {
        self.census != Census::Pending
    }

    /// Whether no binding is another install's, for certain.
    pub fn has_no_rival(&self) -> bool {
        self.census.others().is_empty() && self.conceded.is_empty()
    }

    /// Whether there may be an install that only its writes give away.
    pub fn must_watch_writes(&self) -> bool {
        self.census == Census::Denied || self.unscoped().next().is_some()
    }

    fn unscoped(&self) -> impl Iterator<Item = &Install> {
        self.census.others().iter().filter(|install| install.scope.is_none())
    }

    pub fn own_holders_changed(&mut self, holders: Holders) {
        self.own_holders = holders;
    }

    /// Returns those of `bindings` that have changed hands.
    pub fn census_changed(&mut self, census: Census, bindings: &[ObjectKey], index: &Index) -> Vec<ObjectKey> {
        let before: Vec<Option<Rival>> = bindings.iter().map(|key| self.rival_for(key, index)).collect();
        self.census = census;
        let is_blind = self.census == Census::Denied;
        let unscoped: Vec<Rival> = self.unscoped().map(|install| Rival::Lease(install.lease.clone())).collect();
        let is_known_by_writes = |rival: &Rival| is_blind || unscoped.contains(rival);
        self.conceded.retain(|_, concession| is_known_by_writes(&concession.to));
        let mut changed = Vec::new();
        for (key, before) in bindings.iter().zip(before) {
            // Its scope has gone out of sight, as in a rollback, and that hands nothing over.
            if let Some(to) = before.clone().filter(is_known_by_writes) {
                self.conceded.entry(key.clone()).or_insert(Concession { to, neglected_since: None });
            }
            if self.rival_for(key, index) != before {
                changed.push(key.clone());
            }
        }
        changed
    }

    /// The binding was there before this process watched, so only its record can say whose it is.
    pub fn binding_found(&mut self, key: &ObjectKey, record: &Record) {
        let Census::Taken { own_since, .. } = self.census else { return };
        let predates_this_install = own_since.is_none_or(|since| record.status.reconciled_at < since);
        let senior = || self.unscoped().find(|install| install.is_senior && predates_this_install);
        if let Some(install) = self.unscoped_writer_of(record).or_else(senior) {
            let to = Rival::Lease(install.lease.clone());
            self.conceded.insert(key.clone(), Concession { to, neglected_since: None });
        }
    }

    fn unscoped_writer_of(&self, record: &Record) -> Option<&Install> {
        // A copy of this install's own Lease names its replicas too.
        let writer = replica_of(&record.status.writer).filter(|writer| !self.own_holders.includes(writer))?;
        self.unscoped().find(|install| install.holders.includes(&writer))
    }

    /// The record has been written, over one by `earlier_writer`. `term` is this replica's, if it leads.
    pub fn record_written(
        &mut self,
        key: &ObjectKey,
        record: &Record,
        earlier_writer: Option<&Term>,
        term: Option<&Term>,
        now: Instant,
    ) {
        if self.relabelled.get(key).is_some_and(|at| now < *at + HANDOVER) {
            return;
        }
        let Some(writer) = replica_of(&record.status.writer) else { return };
        let is_ours = |replica: &String| self.own_holders.includes(replica);
        let to = match self.unscoped_writer_of(record) {
            Some(install) => Rival::Lease(install.lease.clone()),
            None if is_ours(&writer) => {
                self.conceded.remove(key);
                return;
            }
            // A standby may hear of a write before it hears that its own install has a new leader.
            None if self.census == Census::Denied && term.is_some() => Rival::Replica(writer),
            None => return,
        };
        if earlier_writer.and_then(replica_of).is_some_and(|earlier| is_ours(&earlier)) {
            *self.clashes.entry(key.clone()).or_default() += 1;
        }
        self.conceded.insert(key.clone(), Concession { to, neglected_since: None });
    }

    /// It may have come from the other install's scope, so it is tried at once.
    pub fn binding_relabelled(&mut self, key: &ObjectKey, now: Instant) {
        self.conceded.remove(key);
        self.relabelled.retain(|_, at| now < *at + HANDOVER);
        self.relabelled.insert(key.clone(), now);
    }

    pub fn binding_gone(&mut self, key: &ObjectKey) {
        self.conceded.remove(key);
        self.clashes.remove(key);
    }

    pub fn has_concessions(&self) -> bool {
        !self.conceded.is_empty()
    }

    /// Takes back the bindings whose records have been out of date for too long, and returns them.
    pub fn take_neglected(&mut self, index: &Index, now: Instant) -> Vec<ObjectKey> {
        let clashes = &self.clashes;
        let has_run_out = |key: &ObjectKey, concession: &mut Concession| {
            let Some(binding) = index.binding(key) else { return true };
            if index.record(key).is_some_and(|record| is_up_to_date(key, binding, record, index)) {
                concession.neglected_since = None;
                return false;
            }
            let factor = 2u32.saturating_pow(clashes.get(key).copied().unwrap_or_default());
            now - *concession.neglected_since.get_or_insert(now) >= (FIRST_PATIENCE * factor).min(LONGEST_PATIENCE)
        };
        self.conceded.extract_if(.., has_run_out).map(|(key, _)| key).collect()
    }
}

/// Whether the record plainly lists the Service's ready endpoints. Where that is less plain, as with
/// nodes, the binding is taken, which costs no write if the skip rule finds it in sync.
fn is_up_to_date(key: &ObjectKey, binding: &Binding, record: &Record, index: &Index) -> bool {
    let (Ok(spec), Some(targets), Some(group)) = (&binding.spec, &record.status.targets, &record.spec.target_group)
    else {
        return false;
    };
    let mut slices = index.slices(&key.sibling(&spec.service));
    slices.retain(|slice| slice.family == Some(group.ip_address_type));
    let ready = slices.iter().flat_map(|slice| &slice.endpoints).filter(|endpoint| endpoint.ready);
    let ready: BTreeSet<_> = ready.map(|endpoint| Some(endpoint.address)).collect();
    let has_port = |port: u16| slices.iter().flat_map(|slice| &slice.ports).any(|it| it.port == Some(port.into()));
    (record.spec.binding_uid, record.spec.binding_generation) == (binding.uid, binding.generation)
        && !binding.deleting
        && record.status.intent.is_none()
        && index.gated_pods(key).next().is_none()
        && targets.iter().all(|target| has_port(target.port))
        && targets.iter().map(|target| target.address()).collect::<BTreeSet<_>>() == ready
}
