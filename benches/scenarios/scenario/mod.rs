//! The scenarios. All but the soak run two replicas with default settings, at AWS's published quotas.

mod assist;
mod burst;
mod busy_takeover;
mod drain;
mod drift;
mod failover;
mod first_start;
mod footprint;
mod gates;
mod impaired;
mod large;
mod latency;
mod leak;
mod migration;
mod neighbour;
mod outage;
mod refusals;
mod reread;
mod restore;
mod rolling;
mod size;
mod soak;
mod starved;
mod stuck;
mod trouble;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use self::drain::Disruption;
use crate::rig::{Contender, Release, Rig, Setup, Stop};
use crate::run::Run;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Scenario {
    /// One pod is added at a time, in a quiet account
    Latency,
    /// 1,500 bindings, never seen before; builds the fleet that the next seven use
    FirstStart,
    /// The fleet's leader is stopped, killed and frozen
    Failover,
    /// The fleet's peak memory and idle CPU
    Footprint,
    /// The fleet's leader is killed before it hears that it registered a target; tgsync only
    Leak,
    /// The fleet's leader is killed and frozen, with a Lease of 1 s; tgsync only
    ShortLease,
    /// Eight busy processes share the cores with the fleet; tgsync only
    Starved,
    /// The fleet's etcd is restored from a snapshot; tgsync only
    Restore,
    /// Targets of the fleet are removed from outside; takes up to 15 minutes
    FleetDrift,
    /// 200 groups swap a pod at once, then another loses every target
    Burst,
    /// 30 groups replace 10 pods each
    Rolling,
    /// Another client takes three quarters of the write quota
    Neighbour,
    /// Targets of 20 groups are removed from outside
    Drift,
    /// Pods wait for their readiness gates in 10 groups, then in 200 while 200 others swap a pod
    Gates,
    /// A node with one pod of each of 150 Deployments is drained
    Drain,
    /// 150 Deployments get a new image at once
    Rollout,
    /// That drain, with the leader stopped halfway; tgsync only
    DrainStopped,
    /// That drain, with the leader killed halfway; tgsync only
    DrainKilled,
    /// That rollout, with the leader stopped halfway; tgsync only
    RolloutStopped,
    /// That rollout, with the leader killed halfway; tgsync only
    RolloutKilled,
    /// A drain of 1,000 pods in as many groups; tgsync only
    LargeDrain,
    /// AWS refuses one address of five, and a full group swaps two pods; tgsync only
    Refusals,
    /// The API server is stopped for 25 s, then hangs for as long; tgsync only
    ApiOutage,
    /// AWS fails for 15 s, then hangs for as long; tgsync only
    AwsOutage,
    /// The leader's engine stops while the rest of it runs; tgsync only
    Stuck,
    /// Every write to the API server takes 2 to 5 s; tgsync only
    SlowWrites,
    /// The leader is 1.6 s away from the API server; tgsync only
    SlowLink,
    /// The leader's AWS credentials expire; tgsync only
    Credentials,
    /// The leader's API server withholds events; tgsync only
    Withheld,
    /// 1,000 pods swap ten a second through a takeover, with the API server 150 ms away; tgsync only
    BusyTakeover,
    /// Writes to 40 groups always fail; tgsync only
    FailingWrites,
    /// Writes of 100 records hang; tgsync only
    HangingRecords,
    /// 150 gated pods never turn healthy; tgsync only
    StuckGates,
    /// AWS refuses 150 of a group's 155 new addresses; tgsync only
    ManyRefused,
    /// 40 groups replace their only pod over and over; tgsync only
    Churn,
    /// A node flaps under 60 instance bindings; tgsync only
    Flapping,
    /// A ResourceQuota refuses the records of 100 new bindings; tgsync only
    Quota,
    /// One page in ten of a list gets 429; tgsync only
    ShedPages,
    /// Every AWS call takes 3.5 s; tgsync only
    SlowAws,
    /// Writes of Events hang; tgsync only
    HangingEvents,
    /// The cost of 30 to 300 bindings on one group; tgsync only
    Sharers,
    /// The cost of 100 and 1,000 pods in one Service, and most of them failing; tgsync only
    Pods,
    /// The cost of 100 and 1,000 nodes under 200 instance bindings; tgsync only
    Nodes,
    /// The cost of 10 and 100 roles; tgsync only
    Roles,
    /// tgsync assists a healthy LBC, which is then killed; needs --lbc
    Assist,
    /// The same beside v2.5; needs --old-lbc
    AssistOld,
    /// tgsync assists while a new v2.5 leader rereads 1,500 groups; needs --old-lbc
    Reread,
    /// From LBC to `own` and back, while pods and bindings come and go; needs --lbc
    Migration,
    /// Failover and memory with 15,000 bindings; tgsync only, and only when named
    Large,
    /// 20 minutes of faults, with every promise checked; tgsync only, and only when named
    Soak,
}

impl Scenario {
    pub fn suits(self, contender: &Contender) -> bool {
        let compares = matches!(
            self,
            Self::Latency
                | Self::FirstStart
                | Self::Failover
                | Self::Footprint
                | Self::FleetDrift
                | Self::Burst
                | Self::Rolling
                | Self::Neighbour
                | Self::Drift
                | Self::Gates
                | Self::Drain
                | Self::Rollout
        );
        contender.is_tgsync() || compares
    }

    /// The LBC that tgsync shares the testbed with.
    pub fn peer(self) -> Option<Release> {
        match self {
            Self::Assist | Self::Migration => Some(Release::Current),
            Self::AssistOld | Self::Reread => Some(Release::Old),
            _ => None,
        }
    }

    pub async fn prepare(self, run: &Run) -> anyhow::Result<Rig> {
        match self {
            Self::Latency => latency::prepare(run).await,
            Self::FirstStart
            | Self::Failover
            | Self::Footprint
            | Self::Leak
            | Self::ShortLease
            | Self::Starved
            | Self::Restore
            | Self::FleetDrift => first_start::prepare(run).await,
            Self::Burst => burst::prepare(run).await,
            Self::Rolling => rolling::prepare(run).await,
            Self::Neighbour => neighbour::prepare(run).await,
            Self::Drift => drift::prepare(run).await,
            Self::Gates => gates::prepare(run).await,
            Self::Drain | Self::DrainStopped | Self::DrainKilled => drain::prepare(run, drain::APPS).await,
            Self::Rollout | Self::RolloutStopped | Self::RolloutKilled => drain::prepare(run, drain::APPS).await,
            Self::LargeDrain => drain::prepare(run, drain::MANY_APPS).await,
            Self::Refusals => refusals::prepare(run).await,
            Self::ApiOutage | Self::AwsOutage => outage::prepare(run).await,
            Self::Stuck => stuck::prepare(run).await,
            Self::SlowWrites | Self::Credentials => impaired::prepare(run, Setup::Plain).await,
            Self::SlowLink => impaired::prepare(run, Setup::Proxied).await,
            Self::Withheld => impaired::prepare(run, Setup::Filtered).await,
            Self::BusyTakeover => busy_takeover::prepare(run).await,
            Self::FailingWrites => trouble::prepare(run, trouble::aws::FAILING_GROUPS).await,
            Self::HangingRecords => trouble::prepare(run, trouble::kubernetes::BINDINGS).await,
            Self::StuckGates => gates::prepare_stuck(run).await,
            Self::ManyRefused => trouble::prepare(run, 1).await,
            Self::Churn => trouble::unsteady::prepare_churn(run).await,
            Self::Flapping => trouble::unsteady::prepare_flapping(run).await,
            Self::Quota | Self::SlowAws => trouble::prepare(run, 0).await,
            Self::ShedPages | Self::HangingEvents => trouble::kubernetes::prepare_unsynced(run).await,
            Self::Sharers => size::sharers::prepare(run).await,
            Self::Pods => size::pods::prepare(run).await,
            Self::Nodes => size::nodes::prepare(run).await,
            Self::Roles => size::roles::prepare(run).await,
            Self::Assist | Self::AssistOld => assist::prepare(run).await,
            Self::Reread => reread::prepare(run).await,
            Self::Migration => migration::prepare(run).await,
            Self::Large => large::prepare(run).await,
            Self::Soak => soak::prepare(run).await,
        }
    }

    pub async fn measure(self, run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
        match self {
            Self::Latency => latency::measure(run, rig).await,
            Self::FirstStart => first_start::measure(run, rig).await,
            Self::Failover => failover::measure(run, rig).await,
            Self::Footprint => footprint::measure(run, rig).await,
            Self::Leak => leak::measure(run, rig).await,
            Self::FleetDrift => drift::measure(run, rig, drift::FLEET).await,
            Self::Burst => burst::measure(run, rig).await,
            Self::Rolling => rolling::measure(run, rig).await,
            Self::Neighbour => neighbour::measure(run, rig).await,
            Self::Drift => drift::measure(run, rig, drift::SMALL).await,
            Self::Gates => gates::measure(run, rig).await,
            Self::Drain => drain::measure(run, rig, Disruption::Drain).await,
            Self::Rollout => drain::measure(run, rig, Disruption::Rollout).await,
            Self::DrainStopped => drain::measure_through(run, rig, Disruption::Drain, Stop::Sigterm).await,
            Self::DrainKilled => drain::measure_through(run, rig, Disruption::Drain, Stop::Sigkill).await,
            Self::RolloutStopped => drain::measure_through(run, rig, Disruption::Rollout, Stop::Sigterm).await,
            Self::RolloutKilled => drain::measure_through(run, rig, Disruption::Rollout, Stop::Sigkill).await,
            Self::LargeDrain => drain::measure_large(run, rig).await,
            Self::Refusals => refusals::measure(run, rig).await,
            Self::ApiOutage => outage::measure(run, rig, outage::API_SERVER).await,
            Self::AwsOutage => outage::measure(run, rig, outage::AWS).await,
            Self::Stuck => stuck::measure(run, rig).await,
            Self::ShortLease => failover::measure_with_a_short_lease(run, rig).await,
            Self::Starved => starved::measure(run, rig).await,
            Self::Restore => restore::measure(run, rig).await,
            Self::SlowWrites => impaired::slow_writes(run, rig).await,
            Self::SlowLink => impaired::slow_link(run, rig).await,
            Self::Credentials => impaired::expired_credentials(run, rig).await,
            Self::Withheld => impaired::withheld_events(run, rig).await,
            Self::BusyTakeover => busy_takeover::measure(run, rig).await,
            Self::FailingWrites => trouble::aws::failing_writes(run, rig).await,
            Self::HangingRecords => trouble::kubernetes::hanging_records(run, rig).await,
            Self::StuckGates => gates::measure_stuck(run, rig).await,
            Self::ManyRefused => trouble::aws::many_refused(run, rig).await,
            Self::Churn => trouble::unsteady::churn(run, rig).await,
            Self::Flapping => trouble::unsteady::flapping(run, rig).await,
            Self::Quota => trouble::kubernetes::quota(run, rig).await,
            Self::ShedPages => trouble::kubernetes::shed_pages(run, rig).await,
            Self::SlowAws => trouble::aws::slow_calls(run, rig).await,
            Self::HangingEvents => trouble::kubernetes::hanging_events(run, rig).await,
            Self::Sharers => size::sharers::measure(run, rig).await,
            Self::Pods => size::pods::measure(run, rig).await,
            Self::Nodes => size::nodes::measure(run, rig).await,
            Self::Roles => size::roles::measure(run, rig).await,
            Self::Assist => assist::measure(run, rig, assist::CURRENT).await,
            Self::AssistOld => assist::measure(run, rig, assist::OLD).await,
            Self::Reread => reread::measure(run, rig).await,
            Self::Migration => migration::measure(run, rig).await,
            Self::Large => large::measure(run, rig).await,
            Self::Soak => soak::measure(run, rig).await,
        }?;
        rig.replicas.check_alive()
    }
}
