//! Runs the seeds. `TGSYNC_SEEDS=7` or `TGSYNC_SEEDS=0..10000` chooses them, and `TGSYNC_TRACE=1` prints each history.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use strum::IntoEnumIterator;

use super::{
    Sim,
    checker::{Promise, Violation},
    faults::Fault,
    tally::{Count, Item, Tally},
    workload::Change,
};
use crate::model::Safeguard;

const USUAL_SEEDS: Range<u64> = 0..250;

#[derive(Debug, PartialEq)]
struct Outcome {
    violations: Vec<Violation>,
    panicked: bool,
    tally: Tally,
    trace: Vec<String>,
}

fn run(seed: u64, traced: bool) -> Outcome {
    let mut sim = Sim::new(seed, traced);
    let panicked = catch_unwind(AssertUnwindSafe(|| sim.play())).is_err();
    Outcome { violations: sim.checker.violations, panicked, tally: sim.tally, trace: sim.trace.unwrap_or_default() }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("TGSYNC_SEEDS").ok()?;
    let seeds = match text.split_once("..") {
        Some((first, end)) => first.parse().ok().zip(end.parse().ok()).map(|(first, end)| first..end),
        None => text.parse().ok().map(|seed: u64| seed..seed.saturating_add(1)),
    };
    let seeds = seeds.filter(|seeds| !seeds.is_empty());
    Some(seeds.unwrap_or_else(|| panic!("TGSYNC_SEEDS must be a seed like 7 or a range like 0..1000, not {text:?}")))
}

/// Of the whole process, so it says most when this test runs alone.
fn resident_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("VmRSS:")).map_or("unknown", str::trim).to_owned()
}

#[test]
fn no_seed_breaks_a_promise() {
    let chosen = chosen_seeds();
    let traced = std::env::var_os("TGSYNC_TRACE").is_some();
    let seeds = chosen.clone().unwrap_or(USUAL_SEEDS);
    let started = Instant::now();
    let tenth = (seeds.end - seeds.start).div_ceil(10);
    let mut tally = Tally::default();
    let mut failed = Vec::new();
    for (done, seed) in (1..).zip(seeds) {
        let outcome = run(seed, traced);
        for line in &outcome.trace {
            println!("{line}");
        }
        tally.absorb(&outcome.tally);
        if let Some(why) =
            outcome.violations.first().map(ToString::to_string).or(outcome.panicked.then(|| "panicked".into()))
        {
            println!("seed {seed}: {why}");
            failed.push(seed);
        }
        if done % tenth == 0 {
            println!("{done} seeds in {:.0?}, resident memory {}", started.elapsed(), resident_memory());
        }
    }
    print!("{tally}");
    if let Some(seed) = failed.first() {
        panic!(
            "{} seeds failed. Replay the first with:\n\
             TGSYNC_SEEDS={seed} TGSYNC_TRACE=1 cargo test --lib no_seed_breaks_a_promise -- --nocapture",
            failed.len()
        );
    }
    if chosen.is_none() {
        let all = Count::iter()
            .map(Item::Count)
            .chain(Fault::iter().map(Item::Fault))
            .chain(Change::iter().map(Item::Change));
        let unmet: Vec<Item> = all.filter(|item| tally.get(*item) == 0).collect();
        assert!(unmet.is_empty(), "no seed met {unmet:?}");
    }
}

/// Finds a seed that keeps every promise with the safeguard, and breaks `promise` without it.
/// The search begins at `likely_seed`, which only saves time: any of the usual seeds will do.
fn assert_needed(safeguard: Safeguard, promise: Promise, likely_seed: u64) {
    let breaks = |seed: &u64| {
        let outcome = safeguard.without(|| run(*seed, false));
        let violation = outcome.violations.iter().find(|violation| violation.promise == promise);
        violation.inspect(|violation| println!("without {safeguard:?}, seed {seed}: {violation}")).is_some()
    };
    let (before, from_likely): (Vec<u64>, Vec<u64>) =
        chosen_seeds().unwrap_or(USUAL_SEEDS).partition(|seed| *seed < likely_seed);
    let seed = from_likely.into_iter().chain(before).find(breaks);
    let seed = seed.unwrap_or_else(|| panic!("no seed misses {safeguard:?}"));
    assert_eq!(run(seed, false).violations, []);
}

#[test]
fn without_the_intent_a_target_leaks() {
    assert_needed(Safeguard::Intent, Promise::NoLeak, 52);
}

#[test]
fn without_the_fence_a_deposed_leader_writes() {
    assert_needed(Safeguard::Fence, Promise::OneLeader, 8);
}

#[test]
fn without_the_set_comparison_a_removal_is_skipped() {
    assert_needed(Safeguard::SetComparison, Promise::NoLeak, 15);
}

#[test]
fn without_the_relist_guard_a_live_target_is_removed() {
    assert_needed(Safeguard::RelistGuard, Promise::LiveTarget, 28);
}

#[test]
fn without_the_roster_a_working_target_of_another_is_removed() {
    assert_needed(Safeguard::ForeignTargets, Promise::OtherOwner, 0);
}

#[test]
fn without_the_hold_the_last_working_targets_are_removed() {
    assert_needed(Safeguard::LastWorkingTargets, Promise::LastWorking, 16);
}

#[test]
fn if_a_shorter_deadline_counts_only_from_its_reply_a_deposed_leader_writes() {
    assert_needed(Safeguard::EarlyShortening, Promise::OneLeader, 35);
}

#[test]
fn if_restored_records_are_trusted_a_group_stays_wrong() {
    assert_needed(Safeguard::RestoredRecords, Promise::Convergence, 2);
}

#[test]
fn without_a_share_for_retries_sick_bindings_delay_a_healthy_one() {
    assert_needed(Safeguard::RetryShare, Promise::Isolation, 134);
}

#[test]
fn without_deadlines_a_drained_pod_is_cut_off() {
    assert_needed(Safeguard::Deadlines, Promise::Drain, 61);
}

#[test]
fn if_deadlines_always_go_first_a_registration_starves() {
    assert_needed(Safeguard::OverdueChanges, Promise::Drain, 9);
}

#[test]
fn if_delays_are_not_reported_a_wrong_group_passes_for_synced() {
    assert_needed(Safeguard::ReportedDelays, Promise::TrueStatus, 119);
}

#[test]
fn an_engine_that_lives_long_does_not_grow() {
    let mut sim = (0..).map(|seed| Sim::new(seed, false)).find(|sim| sim.setup.brake).unwrap();
    let sizes = sim.wear(4);
    assert_eq!(sim.checker.violations, []);
    println!("{sizes:?}");
    assert!(sizes[3] < sizes[0] * 11 / 10, "{sizes:?}");
}

#[test]
fn a_seed_replays_line_for_line_and_tracing_changes_nothing() {
    let first = run(1, true);
    assert!(first.trace.len() > 100);
    assert_ne!(run(2, true).trace, first.trace);
    // Another thread has other hash keys and other addresses.
    assert_eq!(std::thread::spawn(move || run(1, true)).join().unwrap(), first);
    assert_eq!(run(1, false).tally, first.tally);
}
