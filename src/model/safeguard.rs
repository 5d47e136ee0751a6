//! The safeguards that a test can take out, to show that the simulation misses them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// Without it, no intent is stored or waited for.
    Intent,
    /// Without it, a term has no deadline.
    Fence,
    /// Without it, endpoints that are older than the record are skipped whatever they list.
    SetComparison,
    /// Without it, a relist empties its kind and refills it, and removals go on meanwhile. The
    /// snapshot that follows a watch's failure goes too, as it would stop the same removals.
    RelistGuard,
    /// Without it, every binding adopts the targets that are not its own.
    ForeignTargets,
    /// Without it, a live target goes at once, and a move empties the old group at once.
    LastWorkingTargets,
    /// Without it, the deadline of a shorter Lease counts only from the reply to its write.
    EarlyShortening,
    /// Without it, the records that a restore of etcd brings back are trusted.
    RestoredRecords,
    /// Without it, a write that failed keeps its rank, and rescues go first however many there are.
    RetryShare,
    /// Without it, the removal of a stopping pod waits its turn like any other write.
    Deadlines,
    /// Without it, no ordinary change passes a removal that has a deadline.
    OverdueChanges,
    /// Without it, a binding whose change has to wait goes on being reported as synced.
    ReportedDelays,
}

#[cfg(not(test))]
impl Safeguard {
    pub const fn is_removed(self) -> bool {
        false
    }
}

#[cfg(test)]
thread_local!(static REMOVED: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) });

#[cfg(test)]
impl Safeguard {
    pub fn is_removed(self) -> bool {
        REMOVED.get() == Some(self)
    }

    pub fn without<T>(self, run: impl FnOnce() -> T) -> T {
        REMOVED.set(Some(self));
        let outcome = run();
        REMOVED.set(None);
        outcome
    }
}
