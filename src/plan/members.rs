//! What this replica believes a group holds, and how far that can be trusted.

use std::{collections::BTreeMap, time::Duration};

use crate::model::{Instant, Operation, Target, Targets};

#[derive(Debug, Default)]
pub struct Members {
    /// `None` is unknown, never empty.
    known: Option<Targets>,
    /// A read must come before the next write.
    stale: bool,
    /// A write may still land, or show, until then. A read sent later settles the matter.
    recheck_at: Option<Instant>,
    /// Our own writes, each with the time until which a read might not show it.
    recent: BTreeMap<Target, (Operation, Instant)>,
    /// This term has itself read or written the group, so records no longer replace the belief.
    firsthand: bool,
}

impl Members {
    pub fn known(&self) -> Option<&Targets> {
        self.known.as_ref()
    }

    /// The members, if they are good enough to write against.
    pub fn trusted(&self) -> Option<&Targets> {
        if self.stale { None } else { self.known() }
    }

    pub fn recheck_at(&self) -> Option<Instant> {
        self.recheck_at
    }

    pub fn is_firsthand(&self) -> bool {
        self.firsthand
    }

    /// Takes over what a closed record says.
    pub fn recorded(targets: Targets) -> Self {
        Self { known: Some(targets), ..Self::default() }
    }

    /// The term has ended. What it learned stands only until the record replaces it.
    pub fn disown(&mut self) {
        self.firsthand = false;
    }

    pub fn forget(&mut self) {
        self.known = None;
    }

    /// Whether no read is owed, now or later.
    pub fn is_certain(&self) -> bool {
        self.trusted().is_some() && self.recheck_at.is_none()
    }

    /// Drops the targets that are others' business, since they may remove them at any time.
    pub fn retain(&mut self, ours: impl Fn(&Target) -> bool) {
        if let Some(known) = &mut self.known {
            known.retain(ours);
        }
    }

    pub fn require_read(&mut self) {
        self.stale = true;
    }

    /// A write of unknown fate may land up to `until`: read now, and again then.
    pub fn doubt(&mut self, until: Instant) {
        self.stale = true;
        self.recheck(until);
    }

    pub fn recheck(&mut self, at: Instant) {
        self.recheck_at = self.recheck_at.max(Some(at));
    }

    /// From when a read shows every write that this replica knows of.
    pub fn settles_at(&self) -> Option<Instant> {
        self.recent.values().map(|(_, visible_at)| *visible_at).chain(self.recheck_at).max()
    }

    /// A write of ours succeeded. Reads sent before `visible_at` may not show it.
    pub fn wrote(&mut self, operation: Operation, targets: &[Target], now: Instant, read_lag: Duration) {
        self.firsthand = true;
        self.recent.retain(|_, (_, visible_at)| *visible_at > now);
        for target in targets {
            self.recent.insert(*target, (operation, now + read_lag));
            if let Some(known) = &mut self.known {
                apply(known, operation, target);
            }
        }
    }

    /// A write of ours may or may not have been applied, and may still be up to `until`.
    pub fn wrote_perhaps(&mut self, targets: &[Target], until: Instant) {
        self.firsthand = true;
        self.recent.retain(|target, _| !targets.contains(target));
        self.doubt(until);
    }

    /// Takes in a read that left at `sent`. Returns how many targets were not as believed.
    pub fn read(&mut self, mut listed: Targets, sent: Instant) -> usize {
        self.firsthand = true;
        self.stale = false;
        self.recheck_at = self.recheck_at.filter(|at| *at > sent);
        self.recent.retain(|_, (_, visible_at)| *visible_at > sent);
        for (target, (operation, visible_at)) in &self.recent {
            // Probably a lagging read, but someone may have undone the write: look again later.
            if apply(&mut listed, *operation, target) {
                self.recheck_at = self.recheck_at.max(Some(*visible_at));
            }
        }
        let surprises = self.known.as_ref().map_or(0, |known| known.symmetric_difference(&listed).count());
        self.known = Some(listed);
        surprises
    }
}

/// Returns whether the set changed.
fn apply(set: &mut Targets, operation: Operation, target: &Target) -> bool {
    match operation {
        Operation::Register => set.insert(*target),
        Operation::Deregister => set.remove(target),
    }
}
