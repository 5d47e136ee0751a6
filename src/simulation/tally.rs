//! What the runs went through, so that a pass can be told from an idle run.

use std::{collections::BTreeMap, fmt};

use super::{faults::Fault, workload::Change};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter)]
pub enum Count {
    Seconds,
    Processes,
    Terms,
    /// Terms that an impaired leader ended.
    GaveWay,
    /// Claims that made the Lease longer or shorter.
    ChangedDurations,
    NoticedRewinds,
    AwsWrites,
    RemovedTargets,
    KubernetesWrites,
    Snapshots,
    Relists,
    /// Dropped at the fence, before or after they left.
    FencedCalls,
    LostRequests,
    LostReplies,
    /// Took effect after their sender had given up on them, or had died.
    LateRequests,
    /// Answered in time, and handled by the engine only after its term had ended.
    RepliesAfterTheirTerm,
    ThrottledCalls,
    RefusedWrites,
    /// Refused because the group was full.
    WritesWithoutRoom,
    /// Registered targets that began to fail their health checks.
    UnhealthyTargets,
    /// Swaps and moves whose old targets had to stay until a new one was healthy.
    HoldsUntilReplaced,
    /// Pods replaced in a fast rollout.
    SwappedPods,
    HeldEvictions,
    ReusedAddresses,
    SkewedClocks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Count(Count),
    Fault(Fault),
    Change(Change),
}

#[derive(Debug, Default, PartialEq)]
pub struct Tally(BTreeMap<Item, u64>);

impl Tally {
    pub fn add(&mut self, item: Item, amount: u64) {
        *self.0.entry(item).or_default() += amount;
    }

    pub fn count(&mut self, count: Count) {
        self.add(Item::Count(count), 1);
    }

    pub fn get(&self, item: Item) -> u64 {
        self.0.get(&item).copied().unwrap_or(0)
    }

    pub fn absorb(&mut self, other: &Self) {
        for (item, amount) in &other.0 {
            self.add(*item, *amount);
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (item, amount) in &self.0 {
            writeln!(f, "{amount:>10} {item:?}")?;
        }
        Ok(())
    }
}
