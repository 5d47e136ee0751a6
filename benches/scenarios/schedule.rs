//! The order of a run. What is short of CPU runs alone; what only waits for the quota overlaps.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::options::Options;
use crate::report::Report;
use crate::rig::{Contender, Peers, Rig};
use crate::run::Run;
use crate::scenario::Scenario;

/// Keeps scenarios that run side by side from making their opening changes at the same moment.
const STAGGER: Duration = Duration::from_secs(5);

pub async fn run_all(options: &Options, contenders: &[Contender], peers: &Peers, report: &Arc<Report>) {
    let schedule = Schedule { options, peers, report };
    for contender in contenders {
        schedule.side_by_side(&[(Scenario::Latency, contender)]).await;
    }

    // A fleet's drift takes up to a quarter of an hour to repair, and is left to it meanwhile.
    let mut drifting = JoinSet::new();
    for contender in contenders {
        if let Some(rig) = schedule.fleet(contender).await
            && options.includes(Scenario::FleetDrift)
        {
            drifting.spawn(schedule.begin(Scenario::FleetDrift, contender).measure(rig));
        }
    }

    let small = [
        Scenario::Burst,
        Scenario::Rolling,
        Scenario::Neighbour,
        Scenario::Drift,
        Scenario::Gates,
        Scenario::Drain,
        Scenario::DrainStopped,
        Scenario::DrainKilled,
        Scenario::Rollout,
        Scenario::RolloutStopped,
        Scenario::RolloutKilled,
        Scenario::Refusals,
        Scenario::AwsOutage,
        Scenario::Stuck,
        Scenario::SlowWrites,
        Scenario::SlowLink,
        Scenario::Credentials,
        Scenario::Withheld,
        Scenario::FailingWrites,
        Scenario::HangingRecords,
        Scenario::StuckGates,
        Scenario::ManyRefused,
        Scenario::Churn,
        Scenario::Flapping,
        Scenario::Quota,
        Scenario::ShedPages,
        Scenario::SlowAws,
        Scenario::HangingEvents,
        Scenario::Assist,
        Scenario::AssistOld,
        Scenario::Migration,
    ];
    let small: Vec<_> = small
        .into_iter()
        .flat_map(|scenario| contenders.iter().map(move |contender| (scenario, contender)))
        .filter(|(scenario, contender)| schedule.runs(*scenario, contender))
        .collect();
    for wave in small.chunks(options.jobs.get()) {
        schedule.side_by_side(wave).await;
    }
    drifting.join_all().await;

    let alone = [
        Scenario::ApiOutage,
        Scenario::BusyTakeover,
        Scenario::LargeDrain,
        Scenario::Sharers,
        Scenario::Pods,
        Scenario::Nodes,
        Scenario::Roles,
        Scenario::Reread,
        Scenario::Large,
        Scenario::Soak,
    ];
    for scenario in alone {
        for contender in contenders {
            schedule.side_by_side(&[(scenario, contender)]).await;
        }
    }
}

struct Schedule<'a> {
    options: &'a Options,
    peers: &'a Peers,
    report: &'a Arc<Report>,
}

impl Schedule<'_> {
    fn runs(&self, scenario: Scenario, contender: &Contender) -> bool {
        let has_peer = scenario.peer().is_none_or(|release| self.peers.get(release).is_some());
        self.options.includes(scenario) && scenario.suits(contender) && has_peer
    }

    fn begin(&self, scenario: Scenario, contender: &Contender) -> Run {
        Run::begin(scenario, contender.clone(), self.peers, self.options, self.report.clone())
    }

    /// All are set up before any is measured, because starting an API server takes every core.
    async fn side_by_side(&self, wave: &[(Scenario, &Contender)]) {
        let runs: Vec<_> = wave
            .iter()
            .filter(|(scenario, contender)| self.runs(*scenario, contender))
            .map(|(scenario, contender)| self.begin(*scenario, contender))
            .collect();
        let rigs = join_all(runs.iter().map(Run::prepare)).await;
        let mut measuring = JoinSet::new();
        for ((run, rig), place) in runs.into_iter().zip(rigs).zip(0..) {
            let Some(rig) = rig else { continue };
            measuring.spawn(async move {
                sleep(STAGGER * place).await;
                run.measure(rig).await;
            });
        }
        measuring.join_all().await;
    }

    /// The scenarios that share one fleet. All of them need its first start.
    async fn fleet(&self, contender: &Contender) -> Option<Rig> {
        let in_turn = [
            Scenario::Failover,
            Scenario::Footprint,
            Scenario::Leak,
            Scenario::ShortLease,
            Scenario::Starved,
            Scenario::Restore,
        ];
        let mut shared = in_turn.into_iter().chain([Scenario::FirstStart, Scenario::FleetDrift]);
        if !shared.any(|scenario| self.runs(scenario, contender)) {
            return None;
        }
        let first = self.begin(Scenario::FirstStart, contender);
        let rig = first.prepare().await?;
        let mut rig = first.measure(rig).await?;
        for scenario in in_turn {
            if self.runs(scenario, contender) {
                rig = self.begin(scenario, contender).measure(rig).await?;
            }
        }
        Some(rig)
    }
}
