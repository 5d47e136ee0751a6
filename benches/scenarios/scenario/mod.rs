//! The scenarios. Each runs two replicas with default settings, at AWS's published quotas.

mod burst;
mod drift;
mod failover;
mod first_start;
mod footprint;
mod gates;
mod large;
mod latency;
mod leak;
mod neighbour;
mod rolling;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::rig::{Contender, Rig};
use crate::run::Run;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Scenario {
    /// One pod is added at a time, in a quiet account
    Latency,
    /// 1,500 bindings, never seen before; builds the fleet that the next four use
    FirstStart,
    /// The fleet's leader is stopped, then killed
    Failover,
    /// The fleet's peak memory and idle CPU
    Footprint,
    /// The fleet's leader is killed before it hears that it registered a target; tgsync only
    Leak,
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
    /// Failover and memory with 15,000 bindings; tgsync only, and only when named
    Large,
}

impl Scenario {
    pub fn suits(self, contender: &Contender) -> bool {
        contender.is_tgsync() || !matches!(self, Self::Leak | Self::Large)
    }

    pub async fn prepare(self, run: &Run) -> anyhow::Result<Rig> {
        match self {
            Self::Latency => latency::prepare(run).await,
            Self::FirstStart | Self::Failover | Self::Footprint | Self::Leak | Self::FleetDrift => {
                first_start::prepare(run).await
            }
            Self::Burst => burst::prepare(run).await,
            Self::Rolling => rolling::prepare(run).await,
            Self::Neighbour => neighbour::prepare(run).await,
            Self::Drift => drift::prepare(run).await,
            Self::Gates => gates::prepare(run).await,
            Self::Large => large::prepare(run).await,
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
            Self::Large => large::measure(run, rig).await,
        }?;
        rig.replicas.check_alive()
    }
}
