//! What snapshots have shown about one binding, and for how long that holds.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    api::record::SliceVersion,
    cluster::index::Index,
    model::{Instant, Name, Operation, Target, Version},
    plan::{Desired, Diff},
};

/// How long a snapshot stands in for an index that has not caught up with it.
const LIFETIME: Duration = Duration::from_secs(10);

type Writes = BTreeSet<(Operation, Target)>;

#[derive(Debug, Default)]
pub struct SnapshotCheck {
    state: State,
    /// The plan has changed since the last snapshot was asked for.
    index_has_moved: bool,
    /// What the next snapshot must include, since the last one showed it to matter and was incomplete.
    more: Option<Box<More>>,
    /// A snapshot found the index right about this binding, after so many watch outages.
    vouched: Option<u64>,
    asked: Option<Box<Asked>>,
    findings: Option<Box<Findings>>,
}

#[derive(Debug, Default)]
pub struct More {
    pub pods: Vec<Name>,
    pub nodes: Vec<Name>,
}

/// What a snapshot says of the present plan as a whole.
#[derive(Debug, Default)]
enum State {
    #[default]
    Unchecked,
    Agreed,
    /// The index is behind, and these targets count until then.
    Overruled(Box<Desired>, Instant),
}

/// What was already so when the snapshot in flight was asked for. The snapshot is newer than all of it.
#[derive(Debug)]
struct Asked {
    /// The writes that have been pending ever since.
    writes: Writes,
    record: Option<Version>,
}

/// What the last snapshot showed that stays true when the index moves on.
#[derive(Debug)]
struct Findings {
    /// The writes that it agreed with, and that have been pending ever since.
    writes: Writes,
    until: Instant,
    /// Its slices, which are newer than those of the record at this version.
    slices: Vec<SliceVersion>,
    record: Option<Version>,
}

impl SnapshotCheck {
    pub fn overruling(&self) -> Option<&Desired> {
        match &self.state {
            State::Overruled(desired, _) => Some(desired),
            State::Unchecked | State::Agreed => None,
        }
    }

    pub fn expires_at(&self) -> Option<Instant> {
        match self.state {
            State::Overruled(_, until) => Some(until),
            State::Unchecked | State::Agreed => None,
        }
    }

    pub fn expire(&mut self, now: Instant) {
        if self.expires_at().is_some_and(|at| at <= now) {
            self.outdated();
        }
    }

    /// Something has changed that the last snapshot did not take into account.
    pub fn outdated(&mut self) {
        self.state = State::Unchecked;
        self.index_has_moved = true;
    }

    pub fn forget_findings(&mut self) {
        self.asked = None;
        self.findings = None;
    }

    /// A write that was called off needs a new snapshot if it comes up again.
    pub fn keep_pending(&mut self, diff: &Diff) {
        let is_pending = |(operation, target): &(Operation, Target)| diff.pending(*operation).contains_key(target);
        if let Some(asked) = &mut self.asked {
            asked.writes.retain(is_pending);
        }
        if let Some(findings) = &mut self.findings {
            findings.writes.retain(is_pending);
        }
    }

    pub fn asked(&mut self, diff: Option<&Diff>, record: Option<Version>) {
        let writes = diff.into_iter().flat_map(Diff::writes).collect();
        self.index_has_moved = false;
        self.asked = Some(Box::new(Asked { writes, record }));
    }

    pub(super) fn is_settled(&self) -> bool {
        !matches!(self.state, State::Unchecked)
    }

    pub(super) fn confirms(&self, operation: Operation, target: Target, now: Instant) -> bool {
        let is_found = |findings: &Findings| findings.until > now && findings.writes.contains(&(operation, target));
        self.is_settled() || self.findings.as_deref().is_some_and(is_found)
    }

    /// Whether a snapshot has found the index right, with no watch outage since, and none that withholds events.
    pub(super) fn vouches_for(&self, index: &Index) -> bool {
        self.vouched == Some(index.feeds.outages()) && index.feeds.is_warm()
    }

    /// Whether `indexed` has caught up with a snapshot that was taken after this version of the record.
    pub(super) fn shows_caught_up(&self, indexed: &Desired, record: Version) -> bool {
        self.findings.as_ref().is_some_and(|it| it.record == Some(record) && indexed.has_caught_up_with(&it.slices))
    }

    pub(super) fn index_has_moved(&self) -> bool {
        self.index_has_moved
    }

    pub(super) fn more(&self) -> Option<&More> {
        self.more.as_deref()
    }

    pub(super) fn writes_asked(&self) -> impl Iterator<Item = (Operation, Target)> {
        self.asked.iter().flat_map(|asked| &asked.writes).copied()
    }

    pub(super) fn answered(&mut self, confirmed: Writes, fresh: &Desired, more: Option<More>, now: Instant) {
        self.more = more.map(Box::new);
        self.findings = self.asked.take().map(|asked| {
            let slices = fresh.slices.clone();
            Box::new(Findings { writes: confirmed, until: now + LIFETIME, slices, record: asked.record })
        });
    }

    pub(super) fn agreed(&mut self, index: &Index) {
        self.state = State::Agreed;
        self.vouched = Some(index.feeds.outages());
    }

    pub(super) fn overrule(&mut self, fresh: Desired, now: Instant) {
        self.state = State::Overruled(Box::new(fresh), now + LIFETIME);
        self.vouched = None;
    }
}
