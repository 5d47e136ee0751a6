//! The leader goes away while pods keep coming, at half the write quota.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use testbed::aws::Call;
use tokio::time::{interval, sleep};

use crate::lag::{self, Window};
use crate::report::{Figure, Point, Trace};
use crate::rig::{Edit, Rates, Replica, Rig, Setup, Stop};
use crate::run::Run;
use crate::stream::Stream;
use crate::wait::Patience;

const CHANGE_EVERY: Duration = Duration::from_millis(500);
/// Changes before the signal, and again after the successor has caught up.
const CALM_CHANGES: usize = 4;
/// tgsync is judged by its worst round. The peer, whose rounds are long, runs the risk only once.
const TGSYNC_ROUNDS: usize = 5;
/// Longer than a call takes to be answered and counted.
const CALL_ENDED: Duration = Duration::from_millis(100);

/// A controller's own count of its calls, by purpose. The peer has none.
type Purposes = BTreeMap<String, usize>;

/// Totals over one or more rounds.
#[derive(Default)]
pub struct Tally {
    /// From the journal.
    unchanged_reads: usize,
    unchanged_writes: usize,
    throttled: usize,
    purposes: Purposes,
}

pub async fn measure(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let mut tally = Tally::default();
    run.record(Figure::SigtermLag, worst_lag(run, rig, Stop::Sigterm, &mut tally).await?);
    run.record(Figure::SigkillLag, worst_lag(run, rig, Stop::Sigkill, &mut tally).await?);
    run.record(Figure::SigstopLag, worst_lag(run, rig, Stop::Sigstop, &mut tally).await?);

    // On the wire an audit is a read like any other, so only the controller can tell them apart.
    let audits = tally.purposes.get("audit").copied().unwrap_or_default();
    run.record(Figure::TakeoverUnchangedReads, tally.unchanged_reads);
    run.record(Figure::TakeoverUnchangedCalls, tally.unchanged_reads.saturating_sub(audits) + tally.unchanged_writes);
    run.record(Figure::TakeoverThrottled, tally.throttled);
    if !tally.purposes.is_empty() {
        run.note(format!("the successors' calls, by their own labels: {:?}", tally.purposes));
    }
    Ok(())
}

pub async fn measure_with_a_short_lease(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    rig.redeploy(Setup::OneSecondLease).await?;
    let mut tally = Tally::default();
    run.record(Figure::ShortSigkillLag, worst_lag(run, rig, Stop::Sigkill, &mut tally).await?);
    run.record(Figure::ShortSigstopLag, worst_lag(run, rig, Stop::Sigstop, &mut tally).await?);
    rig.redeploy(Setup::Plain).await
}

/// In seconds. Each round leaves two warm replicas and full buckets behind.
pub async fn worst_lag(run: &Run, rig: &mut Rig, signal: Stop, tally: &mut Tally) -> anyhow::Result<f64> {
    let rounds = if run.contender.is_tgsync() { run.scaled(TGSYNC_ROUNDS) } else { 1 };
    let mut worst = 0.0;
    for number in 1..=rounds {
        run.status(format!("{signal}, round {number} of {rounds}"));
        if rig.replicas.until_lease_is_short().await? {
            run.note(format!("{signal}, round {number}: waited for the Lease to shrink"));
        }
        let trace = round(rig, signal, tally).await?;
        worst = trace.worst().max(worst);
        run.trace(trace);
        rig.start_replicas(Rates::Default).await?;
        rig.rest().await?;
    }
    Ok(worst)
}

async fn round(rig: &mut Rig, signal: Stop, tally: &mut Tally) -> anyhow::Result<Trace> {
    let whole = Window::open(rig.aws());
    let mut stream = Stream::start(rig, Edit::ADD).await?;
    let mut pace = interval(CHANGE_EVERY);
    for _ in 0..CALM_CHANGES {
        pace.tick().await;
        stream.change(rig).await?;
    }
    whole.served(&stream.changes).await?;
    let leader = rig.replicas.take_leader().await?;
    let before = rig.replicas.only()?.calls_by_purpose().await?;

    pace.reset();
    pace.tick().await;
    let takeover = Window::open(rig.aws());
    let signalled = Instant::now();
    leader.signal(signal)?;
    let patience = Patience::new("the successor to catch up");
    let mut calm = 0;
    while calm < CALM_CHANGES {
        stream.change(rig).await?;
        pace.tick().await;
        let caught_up = whole.lags(&stream.changes).iter().all(Option::is_some);
        calm += usize::from(caught_up);
        patience.check()?;
        rig.replicas.check_alive()?;
    }
    let lags = whole.served(&stream.changes).await?;
    if signal == Stop::Sigstop {
        leader.signal(Stop::Sigkill)?;
    }
    leader.exited().await?;

    let successor = rig.replicas.only()?;
    let (mut calls, after) = between_calls(successor, &takeover).await?;
    tally.throttled += lag::throttled(&calls);
    calls.retain(|call| call.caller == successor.name());
    let unchanged = lag::for_unchanged_groups(&calls, &stream.changes);
    let writes = unchanged.iter().filter(|call| call.action.is_write()).count();
    tally.unchanged_writes += writes;
    tally.unchanged_reads += unchanged.len() - writes;
    for (purpose, count) in after {
        let earlier = before.get(&purpose).copied().unwrap_or_default();
        *tally.purposes.entry(purpose).or_default() += count - earlier;
    }

    let point = |(at, lag): &(Instant, Duration)| Point {
        at: at.duration_since(signalled).as_secs_f64() - signalled.duration_since(*at).as_secs_f64(),
        lag: lag.as_secs_f64(),
    };
    Ok(Trace { signal, points: lags.0.iter().map(point).collect() })
}

/// The journal and the replica's counters at a moment with no call in flight, so that they agree.
async fn between_calls(replica: &Replica, window: &Window) -> anyhow::Result<(Vec<Call>, Purposes)> {
    let start = Instant::now();
    loop {
        let calls = window.calls();
        sleep(CALL_ENDED).await;
        let purposes = replica.calls_by_purpose().await?;
        // A replica that never pauses is far from zero calls anyway.
        if window.calls().len() == calls.len() || start.elapsed() > 50 * CALL_ENDED {
            return Ok((calls, purposes));
        }
    }
}
