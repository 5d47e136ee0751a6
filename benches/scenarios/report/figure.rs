//! What is measured, in which unit, and what tgsync must reach.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A row of the table, in the table's order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Figure {
    SigtermLag,
    SigkillLag,
    SigstopLag,
    ShortSigkillLag,
    ShortSigstopLag,
    TakeoverUnchangedReads,
    TakeoverUnchangedCalls,
    TakeoverThrottled,
    LeakRepair,
    StuckLag,
    SlowWritesLag,
    SlowWritesRecovery,
    SlowLinkTakeover,
    CredentialsLag,
    WithheldLag,
    RestoreLag,
    RestoreReadAll,
    RestoreNeedlessWrites,
    StarvedLag,
    StarvedTakeovers,
    BusyRemovalLag,
    BusyRegistrationLag,
    BusySwapRate,
    BusyMissteps,
    FirstStartLag,
    FirstStartReadAll,
    FirstStartNeedlessWrites,
    FirstStartThrottled,
    LatencyP50,
    LatencyP99,
    BurstPace,
    BurstThrottled,
    BurstRescue,
    RollingSpan,
    RollingMeanLag,
    DrainCutOff,
    DrainSpan,
    DrainStoppedCutOff,
    DrainKilledCutOff,
    LargeDrainCutOff,
    RolloutCutOff,
    RolloutSpan,
    RolloutStoppedCutOff,
    RolloutKilledCutOff,
    NeighbourSpan,
    NeighbourThrottled,
    NeighbourRefused,
    GateLag,
    GatesOpenedEarly,
    GatedPace,
    DriftRepair,
    FleetDriftRepair,
    PeakMemory,
    IdleCpu,
    ChangeCpu,
    LeaseWrites,
    WritesAtRest,
    StatusTime,
    LargeSigtermLag,
    LargeSigkillLag,
    LargePeakMemory,
    LargeChangeCpu,
    AssistWrites,
    AssistSpan,
    AssistKilledLag,
    AssistFlaps,
    OldAssistWrites,
    OldAssistSpan,
    OldAssistKilledLag,
    OldAssistFlaps,
    RereadLag,
    RereadFlaps,
    MigrationMissteps,
    MigrationStuck,
    MigrationWrong,
    RefusedLag,
    FullGroupLag,
    BesideFailingWrites,
    BesideHangingRecords,
    BesideStuckGates,
    ManyRefusedLag,
    ManyRefusedRetries,
    ManyRefusedEvents,
    BesideManyRefused,
    BesideChurn,
    FlappingWrites,
    FlappingReturn,
    BesideFlapping,
    QuotaRetries,
    QuotaUnreported,
    ShedPagesReady,
    ShedPagesRequests,
    SlowAwsLag,
    UnobservedBesideHangingEvents,
    MassFailureLag,
    SharersCpu,
    SharersSettle,
    BesideSharers,
    RelabelCpu,
    RolesMemory,
    RolesDescriptors,
    PodsCpuGrowth,
    PodsMemoryGrowth,
    NodesCpuGrowth,
    NodesMemoryGrowth,
    SharersCpuGrowth,
    SharersMemoryGrowth,
    RolesCpuGrowth,
    RolesMemoryGrowth,
    ApiStoppedRecovery,
    ApiHangingRecovery,
    ApiOutageMissteps,
    AwsFailingRecovery,
    AwsHangingRecovery,
    AwsOutageMissteps,
    SoakKills,
    SoakBroken,
    SoakConvergence,
    SoakMemory,
}

pub struct Spec {
    pub label: &'static str,
    unit: Unit,
    pub goal: Goal,
}

#[derive(Clone, Copy)]
enum Unit {
    Seconds,
    Percent,
    Mebibytes,
    PerSecond,
    Count,
    Times,
}

#[derive(Clone, Copy)]
pub enum Goal {
    AtMost(f64),
    AtLeast(f64),
    /// Reported for context. Less is better.
    None,
}

impl Figure {
    #[rustfmt::skip]
    pub fn spec(self) -> Spec {
        use Goal::{AtLeast, AtMost};
        use Unit::{Count, Mebibytes, PerSecond, Percent, Seconds, Times};
        let (label, unit, goal) = match self {
            Self::SigtermLag => ("Failover, 1,500 bindings: worst lag after SIGTERM", Seconds, AtMost(0.2)),
            Self::SigkillLag => ("Failover: worst lag after SIGKILL", Seconds, AtMost(2.5)),
            Self::SigstopLag => ("Failover: worst lag after SIGSTOP", Seconds, AtMost(2.5)),
            Self::ShortSigkillLag => ("With a Lease of 1 s: worst lag after SIGKILL", Seconds, AtMost(1.4)),
            Self::ShortSigstopLag => ("With a Lease of 1 s: worst lag after SIGSTOP", Seconds, AtMost(1.4)),
            Self::TakeoverUnchangedReads => ("Failover: reads of unchanged groups, audit included", Count, Goal::None),
            Self::TakeoverUnchangedCalls => ("Failover: calls for unchanged groups, audit aside", Count, AtMost(0.0)),
            Self::TakeoverThrottled => ("Failover: calls throttled", Count, AtMost(0.0)),
            Self::LeakRepair => ("SIGKILL during a registration, then undone: target removed", Seconds, AtMost(10.0)),
            Self::StuckLag => ("The leader's engine is stuck: worst lag", Seconds, AtMost(10.0)),
            Self::SlowWritesLag => ("Every write to the API server takes 2 to 5 s: worst lag", Seconds, AtMost(30.0)),
            Self::SlowWritesRecovery => ("After those slow writes: the Lease is short again", Seconds, AtMost(120.0)),
            Self::SlowLinkTakeover => ("The leader's requests take 1.6 s: the standby leads", Seconds, AtMost(15.0)),
            Self::CredentialsLag => ("The leader's credentials expire: worst lag", Seconds, AtMost(15.0)),
            Self::WithheldLag => ("The leader's API server withholds events: worst lag", Seconds, AtMost(60.0)),
            Self::RestoreLag => ("etcd is restored, 1,500 bindings: changed groups are right", Seconds, AtMost(30.0)),
            Self::RestoreReadAll => ("etcd is restored: every group read", Seconds, Goal::None),
            Self::RestoreNeedlessWrites => ("etcd is restored: writes to unchanged groups", Count, AtMost(0.0)),
            Self::StarvedLag => ("Eight busy processes share the cores: worst lag", Seconds, AtMost(2.5)),
            Self::StarvedTakeovers => ("Eight busy processes: takeovers", Count, AtMost(1.0)),
            Self::BusyRemovalLag => ("Takeover in a rollout of 1,000 pods: longest stay of a replaced pod", Seconds, AtMost(3.0)),
            Self::BusyRegistrationLag => ("Takeover in a rollout: longest wait of a new pod", Seconds, Goal::None),
            Self::BusySwapRate => ("Takeover in a rollout: pods swapped", PerSecond, AtLeast(9.5)),
            Self::BusyMissteps => ("Takeover in a rollout: wrong writes", Count, AtMost(0.0)),
            Self::FirstStartLag => ("First start, 1,500 bindings: worst lag", Seconds, AtMost(2.0)),
            Self::FirstStartReadAll => ("First start: every group read", Seconds, Goal::None),
            Self::FirstStartNeedlessWrites => ("First start: writes to groups already right", Count, AtMost(0.0)),
            Self::FirstStartThrottled => ("First start: calls throttled", Count, Goal::None),
            Self::LatencyP50 => ("One pod added, quiet account: median lag", Seconds, AtMost(0.05)),
            Self::LatencyP99 => ("One pod added: 99th percentile", Seconds, AtMost(0.08)),
            Self::BurstPace => ("200 groups swap a pod at once: share of the quota's pace", Percent, AtLeast(98.0)),
            Self::BurstThrottled => ("200 groups swap a pod: calls throttled", Count, AtMost(4.0)),
            Self::BurstRescue => ("In that backlog a group loses every target: first new one", Seconds, AtMost(1.0)),
            Self::RollingSpan => ("30 groups replace 10 pods, one every 2 s: all done", Seconds, AtMost(34.0)),
            Self::RollingMeanLag => ("30 groups replace 10 pods: mean lag", Seconds, AtMost(7.8)),
            Self::DrainCutOff => ("A node with 150 pods is drained: pods cut off", Count, AtMost(0.0)),
            Self::DrainSpan => ("Drain: every pod replaced", Seconds, AtMost(97.5)),
            Self::DrainStoppedCutOff => ("Drain, with the leader stopped halfway: pods cut off", Count, AtMost(0.0)),
            Self::DrainKilledCutOff => ("Drain, with the leader killed halfway: pods cut off", Count, Goal::None),
            Self::LargeDrainCutOff => ("A drain of 1,000 pods in as many groups: pods cut off", Count, AtMost(0.0)),
            Self::RolloutCutOff => ("150 Deployments of two pods get a new image: pods cut off", Count, AtMost(0.0)),
            Self::RolloutSpan => ("Rollout: every pod replaced", Seconds, AtMost(191.3)),
            Self::RolloutStoppedCutOff => ("Rollout, with the leader stopped halfway: pods cut off", Count, AtMost(0.0)),
            Self::RolloutKilledCutOff => ("Rollout, with the leader killed halfway: pods cut off", Count, Goal::None),
            Self::NeighbourSpan => ("A neighbour takes 3 of 4 writes a second: 40 groups gain a pod", Seconds, AtMost(40.0)),
            Self::NeighbourThrottled => ("Neighbour: our calls throttled", Count, AtMost(20.0)),
            Self::NeighbourRefused => ("Neighbour: its calls refused", Percent, AtMost(25.0)),
            Self::GateLag => ("10 groups with a gated pod: worst time from healthy to open", Seconds, AtMost(2.5)),
            Self::GatesOpenedEarly => ("10 groups with a gated pod: gates opened before healthy", Count, AtMost(0.0)),
            Self::GatedPace => ("200 groups wait, 200 swap a pod: share of the quota's pace", Percent, AtLeast(98.0)),
            Self::DriftRepair => ("A target removed from outside, 20 groups: worst repair", Seconds, AtMost(70.0)),
            Self::FleetDriftRepair => ("A target removed from outside, 1,500 groups: worst repair", Seconds, AtMost(900.0)),
            Self::PeakMemory => ("1,500 bindings, 15,000 pods of 5 KB: peak memory", Mebibytes, AtMost(50.0)),
            Self::IdleCpu => ("1,500 bindings: idle CPU, of one core", Percent, AtMost(1.0)),
            Self::ChangeCpu => ("1,500 bindings: CPU for one swap of a pod", Seconds, AtMost(0.01)),
            Self::LeaseWrites => ("At rest: writes of the Lease", PerSecond, AtMost(3.0)),
            Self::WritesAtRest => ("At rest: other writes to Kubernetes", Count, AtMost(0.0)),
            Self::StatusTime => ("1,500 bindings: `status -A`", Seconds, AtMost(5.0)),
            Self::LargeSigtermLag => ("15,000 bindings, 150,000 pods: worst lag after SIGTERM", Seconds, AtMost(0.5)),
            Self::LargeSigkillLag => ("15,000 bindings: worst lag after SIGKILL", Seconds, AtMost(2.5)),
            Self::LargePeakMemory => ("15,000 bindings: peak memory, a relist included", Mebibytes, AtMost(300.0)),
            Self::LargeChangeCpu => ("15,000 bindings: CPU for one swap of a pod", Seconds, AtMost(0.01)),
            Self::AssistWrites => ("Assisting a healthy LBC, 100 groups swap a pod: writes, of LBC's alone", Percent, AtMost(110.0)),
            Self::AssistSpan => ("Assisting a healthy LBC: time to finish, of LBC's alone", Percent, AtMost(110.0)),
            Self::AssistKilledLag => ("Assisting, that LBC is killed: worst lag", Seconds, AtMost(4.0)),
            Self::AssistFlaps => ("Assisting: targets that flapped", Count, AtMost(0.0)),
            Self::OldAssistWrites => ("Assisting a healthy v2.5: writes, of its alone", Percent, AtMost(110.0)),
            Self::OldAssistSpan => ("Assisting a healthy v2.5: time to finish, of its alone", Percent, AtMost(110.0)),
            Self::OldAssistKilledLag => ("Assisting, that v2.5 is killed: worst lag", Seconds, AtMost(4.0)),
            Self::OldAssistFlaps => ("Assisting v2.5: targets that flapped", Count, AtMost(0.0)),
            Self::RereadLag => ("A new v2.5 leader rereads 1,500 groups: worst lag", Seconds, AtMost(6.0)),
            Self::RereadFlaps => ("A new v2.5 leader rereads: targets that flapped", Count, AtMost(0.0)),
            Self::MigrationMissteps => ("LBC to `own` and back: live targets removed, or dead ones put back", Count, AtMost(0.0)),
            Self::MigrationStuck => ("LBC to `own` and back: stuck finalizers", Count, AtMost(0.0)),
            Self::MigrationWrong => ("LBC to `own` and back: groups wrong at the end", Count, AtMost(0.0)),
            Self::RefusedLag => ("One address of five is refused: the other four registered", Seconds, AtMost(5.0)),
            Self::FullGroupLag => ("A full group swaps two pods", Seconds, AtMost(3.0)),
            Self::BesideFailingWrites => ("Writes to 40 groups always fail: worst lag of the others", Seconds, AtMost(3.0)),
            Self::BesideHangingRecords => ("Writes of 100 records hang: worst lag of the others", Seconds, AtMost(3.0)),
            Self::BesideStuckGates => ("150 gates never open; another pod is healthy after 2 s: its gate opens", Seconds, AtMost(6.0)),
            Self::ManyRefusedLag => ("150 of 155 new addresses are refused: the other five registered", Seconds, AtMost(33.5)),
            Self::ManyRefusedRetries => ("150 refused: retries from then on", PerSecond, AtMost(1.0)),
            Self::ManyRefusedEvents => ("150 refused: Events", Count, AtMost(1.0)),
            Self::BesideManyRefused => ("150 refused: worst lag of other groups from then on", Seconds, AtMost(1.0)),
            Self::BesideChurn => ("40 groups replace their only pod over and over: worst lag of the others", Seconds, AtMost(30.0)),
            Self::FlappingWrites => ("A node flips every 8 s under 60 bindings: writes", Count, AtMost(120.0)),
            Self::FlappingReturn => ("That node is steady again: back in every group", Seconds, AtMost(120.0)),
            Self::BesideFlapping => ("While it flips: worst lag of other groups", Seconds, AtMost(3.0)),
            Self::QuotaRetries => ("A ResourceQuota refuses 100 records: retries", PerSecond, AtMost(2.5)),
            Self::QuotaUnreported => ("That quota: bindings that do not name it", Count, AtMost(0.0)),
            Self::ShedPagesReady => ("One page in ten of 50 gets 429: ready", Seconds, AtMost(10.0)),
            Self::ShedPagesRequests => ("One page in ten gets 429: pages asked for", Count, AtMost(56.0)),
            Self::SlowAwsLag => ("Every AWS call takes 3.5 s: worst lag", Seconds, AtMost(60.0)),
            Self::UnobservedBesideHangingEvents => ("Writes of Events hang: bindings of 100 with no status after 30 s", Count, AtMost(0.0)),
            Self::MassFailureLag => ("900 of 1,000 pods fail, with the API server 100 ms away: all out", Seconds, AtMost(5.0)),
            Self::SharersCpu => ("30 to 300 bindings share a group: most CPU for one swap", Seconds, AtMost(0.1)),
            Self::SharersSettle => ("300 bindings share a group at a first start: settled", Seconds, AtMost(30.0)),
            Self::BesideSharers => ("While those 300 settle: worst lag of another group", Seconds, AtMost(3.0)),
            Self::RelabelCpu => ("200 bindings of 1,000 nodes: CPU for a label that nothing selects on", Seconds, AtMost(0.005)),
            Self::RolesMemory => ("100 bindings use 100 roles: memory beyond that for none", Mebibytes, AtMost(10.0)),
            Self::RolesDescriptors => ("100 roles: the leader's open descriptors", Count, AtMost(100.0)),
            Self::PodsCpuGrowth => ("Ten times the pods in one Service: CPU for one change", Times, AtMost(10.0)),
            Self::PodsMemoryGrowth => ("Ten times the pods: peak memory", Times, AtMost(10.0)),
            Self::NodesCpuGrowth => ("Ten times the nodes: CPU for one change", Times, AtMost(10.0)),
            Self::NodesMemoryGrowth => ("Ten times the nodes: peak memory", Times, AtMost(10.0)),
            Self::SharersCpuGrowth => ("Ten times the bindings on one group: CPU for one change", Times, AtMost(10.0)),
            Self::SharersMemoryGrowth => ("Ten times the bindings on one group: peak memory", Times, AtMost(10.0)),
            Self::RolesCpuGrowth => ("Ten times the roles: CPU for one change", Times, AtMost(1.5)),
            Self::RolesMemoryGrowth => ("Ten times the roles: peak memory", Times, AtMost(1.5)),
            Self::ApiStoppedRecovery => ("API server stopped for 25 s: caught up after its return", Seconds, AtMost(10.0)),
            Self::ApiHangingRecovery => ("API server hanging for 25 s: caught up after its return", Seconds, AtMost(10.0)),
            Self::ApiOutageMissteps => ("API server outages: wrong writes", Count, AtMost(0.0)),
            Self::AwsFailingRecovery => ("AWS failing for 15 s: caught up after its return", Seconds, AtMost(10.0)),
            Self::AwsHangingRecovery => ("AWS hanging for 15 s: caught up after its return", Seconds, AtMost(10.0)),
            Self::AwsOutageMissteps => ("AWS outages: wrong writes", Count, AtMost(0.0)),
            Self::SoakKills => ("Soak, 20 minutes: leaders killed", Count, AtLeast(100.0)),
            Self::SoakBroken => ("Soak: broken promises", Count, AtMost(0.0)),
            Self::SoakConvergence => ("Soak: worst time to converge once faults stop", Seconds, Goal::None),
            Self::SoakMemory => ("Soak: the long-lived replica's memory, last quarter over second", Percent, AtMost(105.0)),
        };
        Spec { label, unit, goal }
    }

    pub fn format(self, value: Value) -> String {
        match value {
            Value::Exactly(number) => self.quantity(number),
            Value::Over(number) => format!("not in {}", self.quantity(number)),
        }
    }

    pub fn format_goal(self) -> String {
        match self.spec().goal {
            Goal::AtMost(0.0) => "0".to_owned(),
            Goal::AtMost(limit) => format!("≤ {}", self.quantity(limit)),
            Goal::AtLeast(limit) => format!("≥ {}", self.quantity(limit)),
            Goal::None => String::new(),
        }
    }

    /// Whether `value` reaches the goal, if there is one.
    pub fn is_met(self, value: Value) -> Option<bool> {
        match (self.spec().goal, value) {
            (Goal::None, _) => None,
            (_, Value::Over(_)) => Some(false),
            (Goal::AtMost(limit), Value::Exactly(number)) => Some(number <= limit),
            (Goal::AtLeast(limit), Value::Exactly(number)) => Some(number >= limit),
        }
    }

    /// Orders values of this figure, the best first.
    pub fn rank(self, value: Value) -> f64 {
        match (self.spec().goal, value) {
            (_, Value::Over(_)) => f64::INFINITY,
            (Goal::AtLeast(_), Value::Exactly(number)) => -number,
            (_, Value::Exactly(number)) => number,
        }
    }

    fn quantity(self, number: f64) -> String {
        let rounded = |number: f64, places: i32| (number * 10f64.powi(places)).round() / 10f64.powi(places);
        match self.spec().unit {
            Unit::Seconds if number < 0.01 => format!("{} ms", rounded(number * 1000.0, 1)),
            Unit::Seconds if number < 1.0 => format!("{:.0} ms", number * 1000.0),
            Unit::Seconds if number < 10.0 => format!("{} s", rounded(number, 2)),
            Unit::Seconds if number < 300.0 => format!("{} s", rounded(number, 1)),
            Unit::Seconds => format!("{} min", rounded(number / 60.0, 1)),
            Unit::Percent => format!("{}%", rounded(number, if number < 10.0 { 2 } else { 1 })),
            Unit::Mebibytes => format!("{} MiB", rounded(number, 1)),
            Unit::PerSecond => format!("{}/s", rounded(number, 1)),
            Unit::Times => format!("× {}", rounded(number, 1)),
            Unit::Count => format!("{number:.0}"),
        }
    }
}

/// A measurement in its figure's unit. Times are in seconds.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Value {
    /// The scenario stopped waiting after this long.
    Over(f64),
    #[serde(untagged)]
    Exactly(f64),
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Exactly(number)
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Exactly(count as f64)
    }
}

impl From<Duration> for Value {
    fn from(time: Duration) -> Self {
        Self::Exactly(time.as_secs_f64())
    }
}
