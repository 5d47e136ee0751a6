//! Matches changes in Kubernetes with the journalled calls that carried them out.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::ensure;
use testbed::aws::{Action, Aws, Call, Outcome, Target};

use crate::report::Value;
use crate::wait::{POLL, TIMEOUT};

/// A write that a controller owes AWS.
#[derive(Clone, Debug)]
pub struct Change {
    pub action: Action,
    pub group: String,
    pub target: Target,
    /// Just before the slice was sent to the API server, whose time therefore counts as lag.
    pub at: Instant,
}

/// The journal from some moment on.
pub struct Window {
    aws: Aws,
    start: usize,
}

impl Window {
    pub fn open(aws: &Aws) -> Self {
        Self { aws: aws.clone(), start: aws.journal_len() }
    }

    pub fn calls(&self) -> Vec<Call> {
        self.aws.journal_since(self.start)
    }

    /// The time from each change to its effect in AWS, or `None` if it has had none yet.
    pub fn lags(&self, changes: &[Change]) -> Vec<Option<Duration>> {
        let calls = self.calls();
        let mut effects: HashMap<_, Vec<Instant>> = HashMap::new();
        for call in calls.iter().filter(|call| call.action.is_write()) {
            for target in &call.targets {
                effects.entry((call.action, call.group.as_deref(), target)).or_default().extend(call.applied);
            }
        }
        let lag = |change: &Change| {
            let times = effects.get(&(change.action, Some(change.group.as_str()), &change.target))?;
            times.iter().filter_map(|time| time.checked_duration_since(change.at)).min()
        };
        changes.iter().map(lag).collect()
    }

    /// Like [`Self::lags`], once every change is served or `patience` has run out.
    pub async fn lags_within(&self, changes: &[Change], patience: Duration) -> Vec<Option<Duration>> {
        let start = Instant::now();
        loop {
            let lags = self.lags(changes);
            if lags.iter().all(Option::is_some) || start.elapsed() > patience {
                return lags;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// The worst lag, or that some change was not served within `patience`.
    pub async fn worst_within(&self, changes: &[Change], patience: Duration) -> Value {
        let lags: Option<Vec<_>> = self.lags_within(changes, patience).await.into_iter().collect();
        lags.map_or(Value::Over(patience.as_secs_f64()), |lags| lags.into_iter().max().unwrap_or_default().into())
    }

    /// Waits until every change is served.
    pub async fn served(&self, changes: &[Change]) -> anyhow::Result<Lags> {
        let lags: Vec<_> = self.lags_within(changes, TIMEOUT).await.into_iter().flatten().collect();
        let unserved = changes.len() - lags.len();
        ensure!(unserved == 0, "{unserved} of {} changes never reached AWS", changes.len());
        Ok(Lags(changes.iter().map(|change| change.at).zip(lags).collect()))
    }
}

/// When each change was made, and how long it took.
pub struct Lags(pub Vec<(Instant, Duration)>);

impl Lags {
    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> Duration {
        let mut sorted: Vec<_> = self.0.iter().map(|(_, lag)| *lag).collect();
        sorted.sort();
        let rank = (sorted.len() * percent).div_ceil(100);
        sorted.get(rank.saturating_sub(1)).copied().unwrap_or_default()
    }

    pub fn worst(&self) -> Duration {
        self.percentile(100)
    }

    pub fn mean(&self) -> Duration {
        self.0.iter().map(|(_, lag)| *lag).sum::<Duration>() / self.0.len().max(1) as u32
    }

    /// From the first change to the last effect.
    pub fn span(&self) -> Duration {
        let first = self.0.iter().map(|(at, _)| *at).min();
        let last = self.0.iter().map(|(at, lag)| *at + *lag).max();
        first.zip(last).map_or(Duration::ZERO, |(first, last)| last - first)
    }
}

pub fn throttled<'a>(calls: impl IntoIterator<Item = &'a Call>) -> usize {
    calls.into_iter().filter(|call| call.outcome == Outcome::Throttled).count()
}

/// The writes that took effect.
pub fn writes(calls: &[Call]) -> impl Iterator<Item = &Call> {
    calls.iter().filter(|call| call.action.is_write() && call.applied.is_some())
}

/// Says who made how many writes, reads and throttled calls.
pub fn by_caller(calls: &[Call]) -> String {
    let mut callers: BTreeMap<&str, Vec<Call>> = BTreeMap::new();
    for call in calls {
        callers.entry(&call.caller).or_default().push(call.clone());
    }
    let summary = |(caller, calls): (&str, Vec<Call>)| {
        let (writes, reads, throttled) = (writes(&calls).count(), groups_read(&calls).count(), throttled(&calls));
        format!("{caller} made {writes} writes and {reads} reads, and was throttled {throttled} times")
    };
    callers.into_iter().map(summary).collect::<Vec<_>>().join("; ")
}

/// The targets that a write moved the wrong way, in a workload whose pods never come back: those deregistered
/// though no change had asked for it, and those registered again after their removal.
pub fn missteps(calls: &[Call], changes: &[Change]) -> Vec<String> {
    let removals = changes.iter().filter(|change| change.action == Action::DeregisterTargets);
    let due: HashMap<_, _> = removals.map(|change| ((change.group.as_str(), &change.target), change.at)).collect();
    let mut writes: Vec<_> = writes(calls).collect();
    writes.sort_by_key(|call| call.applied);

    let mut removed = HashSet::new();
    let mut found = Vec::new();
    for call in writes {
        let group = call.group.as_deref().unwrap_or_default();
        for target in &call.targets {
            let wrong = if call.action == Action::RegisterTargets {
                removed.remove(&(group, target))
            } else {
                removed.insert((group, target));
                due.get(&(group, target)).is_none_or(|due| call.arrived < *due)
            };
            if wrong {
                found.push(format!("{}: {:?} of {target:?} in {group}", call.caller, call.action));
            }
        }
    }
    found
}

/// The calls about a group that none of the changes touched.
pub fn for_unchanged_groups<'a>(calls: &'a [Call], changes: &[Change]) -> Vec<&'a Call> {
    let changed: HashSet<_> = changes.iter().map(|change| &change.group).collect();
    calls.iter().filter(|call| call.group.as_ref().is_some_and(|group| !changed.contains(group))).collect()
}

/// The groups whose members were read, oldest read first, repeats included.
pub fn groups_read(calls: &[Call]) -> impl DoubleEndedIterator<Item = &str> {
    calls
        .iter()
        .filter(|call| call.action == Action::DescribeTargetHealth && call.outcome == Outcome::Ok)
        .filter_map(|call| call.group.as_deref())
}
