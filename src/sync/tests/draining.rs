//! Removals that have a deadline, and the evictions that are paced for them.

use std::ops::Range;

use super::{crowd::*, *};
use crate::aws::ErrorKind;

/// With the default propagation, that leaves 10 s.
const SLEEP: i64 = 30;

fn sleeper(number: u32, sleep: i64) -> Value {
    let mut pod = pod(number);
    pod["spec"]["containers"] = json!([{"lifecycle": {"preStop": {"sleep": {"seconds": sleep}}}}]);
    pod["spec"]["terminationGracePeriodSeconds"] = json!(600);
    pod
}

fn peer(app: u32) -> u32 {
    10_000 + app
}

/// Applications behind an ALB whose first pod sleeps. Those of `with_a_peer` have a second pod.
fn crowd(apps: u32, with_a_peer: Range<u32>) -> Crowd {
    let mut crowd = Crowd::with(apps, |_, [_, record, _]| record["spec"]["targetGroup"]["protocol"] = json!("HTTP"));
    for app in 0..apps {
        crowd.rig.see(applied(Change::Pod, &sleeper(app, SLEEP)));
    }
    for app in with_a_peer.clone() {
        crowd.rig.see(applied(Change::Pod, &pod(peer(app))));
        crowd.publish_with(app, [app, peer(app)], |_| {});
        crowd.healthy.insert(target(peer(app)));
    }
    crowd.time_until(|crowd| with_a_peer.clone().all(|app| crowd.has(app, target(peer(app)))));
    crowd.run_for(seconds(10));
    crowd.calls.clear();
    crowd
}

/// The rig's wall clock stands still, so that every deletion is dated now.
pub(super) fn deleted(number: u32, sleep: i64, now: Now) -> Change {
    let mut pod = sleeper(number, sleep);
    pod["metadata"]["deletionTimestamp"] = json!(now.wall + Duration::from_secs(600));
    pod["metadata"]["deletionGracePeriodSeconds"] = json!(600);
    applied(Change::Pod, &pod)
}

fn delete(crowd: &mut Crowd, app: u32, sleep: i64) {
    crowd.rig.see(deleted(app, sleep, crowd.rig.now));
}

fn add_pod(crowd: &mut Crowd, app: u32) {
    crowd.rig.see(applied(Change::Pod, &pod(20_000 + app)));
    crowd.publish_with(app, [app, peer(app), 20_000 + app], |_| {});
}

fn time_to_remove(crowd: &mut Crowd, apps: Range<u32>) -> Duration {
    crowd.time_until(|crowd| apps.clone().all(|app| !crowd.has(app, target(app))))
}

fn evict(crowd: &mut Crowd, app: u32) -> bool {
    let eviction = Eviction { pod: ObjectKey::new("shop", &format!("pod-{app}")), grace: None, is_dry_run: false };
    crowd.rig.engine.review_eviction(&eviction, crowd.rig.now).is_ok()
}

fn admitted(crowd: &mut Crowd, apps: Range<u32>) -> Vec<u32> {
    apps.filter(|app| evict(crowd, *app)).collect()
}

#[test]
fn removals_go_ahead_of_older_registrations_also_in_their_own_groups_and_after_a_takeover() {
    let mut crowd = crowd(55, 0..55);
    crowd.rig.engine.handle(Input::Leadership(None), crowd.rig.now);
    for app in 0..55 {
        add_pod(&mut crowd, app);
        delete(&mut crowd, app, SLEEP);
    }
    crowd.rig.lead(2, 3600);
    let first_calls = |crowd: &Crowd| {
        crowd
            .calls
            .iter()
            .filter_map(|(_, call)| match call {
                Call::Write(_, operation, ..) => Some(*operation),
                _ => None,
            })
            .take(40)
            .collect::<Vec<_>>()
    };
    time_to_remove(&mut crowd, 0..55);
    assert_eq!(first_calls(&crowd), [Operation::Deregister; 40]);
}

#[test]
fn the_earliest_deadline_goes_first_and_those_that_are_late_anyway_last() {
    let mut crowd = crowd(120, 0..120);
    for (apps, sleep) in [(0..60, 5), (60..100, 80), (100..120, SLEEP)] {
        apps.for_each(|app| delete(&mut crowd, app, sleep));
    }
    assert!(time_to_remove(&mut crowd, 100..120) < seconds(2));
    time_to_remove(&mut crowd, 60..100);
    assert!((0..60).filter(|app| crowd.has(*app, target(*app))).count() > 50);
}

#[test]
fn neither_a_registration_nor_a_rescue_starves_behind_removals() {
    let mut crowd = crowd(202, 0..201);
    (0..200).for_each(|app| delete(&mut crowd, app, SLEEP));
    crowd.publish(201, [30_000]);
    assert!(crowd.time_until(|crowd| crowd.has(201, target(30_000))) < seconds(3));
    add_pod(&mut crowd, 200);
    assert!(crowd.time_until(|crowd| crowd.has(200, target(20_200))) < seconds(20));
    assert!(time_to_remove(&mut crowd, 0..200) > seconds(15));
}

#[test]
fn a_last_working_target_stays_until_its_deadline_or_a_healthy_replacement() {
    let mut crowd = crowd(3, 2..3);
    crowd.healthy.extend([target(0), target(1)]);
    (0..3).for_each(|app| delete(&mut crowd, app, SLEEP));
    assert!(time_to_remove(&mut crowd, 2..3) < seconds(1));
    add_pod(&mut crowd, 1);
    crowd.run_for(seconds(3));
    assert!(crowd.has(1, target(1)) && crowd.has(1, target(20_001)));

    crowd.healthy.insert(target(20_001));
    let relieved = time_to_remove(&mut crowd, 1..2);
    assert!(relieved < seconds(2));
    let last = seconds(3) + relieved + time_to_remove(&mut crowd, 0..1);
    assert!(seconds(6) < last && last < seconds(10), "{last:?}");
}

#[test]
fn many_last_working_targets_go_early_enough_for_all_to_be_in_time() {
    let mut crowd = crowd(50, 0..0);
    (0..50).for_each(|app| delete(&mut crowd, app, SLEEP));
    assert!(time_to_remove(&mut crowd, 0..50) < seconds(10));
}

#[test]
fn a_kept_target_goes_at_once_when_its_pod_does() {
    let mut crowd = crowd(1, 0..0);
    delete(&mut crowd, 0, 300);
    crowd.run_for(seconds(60));
    assert!(crowd.has(0, target(0)));
    crowd.rig.see(Change::Pod(Event::Deleted(ObjectKey::new("shop", "pod-0"), Version(1))));
    assert!(time_to_remove(&mut crowd, 0..1) < seconds(1));
}

#[test]
fn a_replica_admits_its_share_of_the_room_that_the_backlog_leaves() {
    let mut crowd = crowd(100, 0..100);
    crowd.aws_does = Box::new(|_| AwsDoes::Fail(ErrorKind::Unavailable, String::new()));
    let mut waves = Vec::new();
    // The pods before that one are in the rig's own group too.
    let mut next = 3;
    for _ in 0..9 {
        let wave = admitted(&mut crowd, next..100);
        wave.iter().for_each(|app| delete(&mut crowd, *app, SLEEP));
        next += wave.len() as u32;
        waves.push(wave.len());
        crowd.run_for(Duration::from_millis(4500));
    }
    assert_eq!(waves[..2], [14, 7]);
    assert!(waves[..8].iter().sum::<usize>() <= 28, "{waves:?}");
    assert_eq!(next, 100, "after 30 s without a removal, it holds nothing");
}

#[test]
fn a_removal_that_has_long_been_failing_does_not_turn_pacing_off() {
    let mut crowd = crowd(60, 0..60);
    crowd.aws_does = Box::new(|call| match writes_to(call, 59..60) {
        true => AwsDoes::Fail(ErrorKind::Denied, String::new()),
        false => AwsDoes::Answer,
    });
    delete(&mut crowd, 59, SLEEP);
    crowd.run_for(seconds(120));
    assert_eq!(admitted(&mut crowd, 3..59).len(), 14);
}

#[test]
fn groups_whose_removals_are_late_make_no_room_for_their_other_pods() {
    let mut crowd = crowd(100, 0..100);
    for app in 3..100 {
        crowd.rig.see(applied(Change::Pod, &sleeper(peer(app), SLEEP)));
        delete(&mut crowd, app, 5);
    }
    crowd.run_for(seconds(1));
    assert_eq!(admitted(&mut crowd, peer(3)..peer(100)).len(), 7);
}

#[test]
fn evictions_that_a_budget_refuses_leave_room_for_the_others() {
    let mut crowd = crowd(60, 0..60);
    assert_eq!(admitted(&mut crowd, 0..40).len(), 14);
    crowd.run_for(seconds(5));
    assert_eq!(admitted(&mut crowd, 0..14).len(), 7);
    assert_eq!(admitted(&mut crowd, 40..60).len(), 7);
}

#[test]
fn an_eviction_that_waiting_would_not_help_or_that_costs_no_call_is_admitted() {
    let mut crowd = crowd(40, 0..40);
    admitted(&mut crowd, 0..30);
    assert!(!evict(&mut crowd, 30));
    crowd.rig.see(applied(Change::Pod, &sleeper(30, 20)));
    crowd.rig.see(applied(Change::Pod, &sleeper(peer(0), SLEEP)));
    assert!(evict(&mut crowd, 30) && evict(&mut crowd, peer(31)) && evict(&mut crowd, 9999));
    assert!(evict(&mut crowd, peer(0)));
    let hurried = Eviction { pod: ObjectKey::new("shop", "pod-32"), grace: Some(seconds(1)), is_dry_run: false };
    assert!(crowd.rig.engine.review_eviction(&hurried, crowd.rig.now).is_ok());
}

#[test]
fn a_sleeping_pod_keeps_its_security_group_rules_after_its_removal() {
    let mut networked = binding("web");
    networked["spec"]["networking"] =
        json!({"ingress": [{"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}], "ports": [{}]}]});
    let mut rig = Rig::new(vec![applied(Change::Binding, &networked)]);
    rig.see(deleted(1, SLEEP, rig.now));
    rig.snapshot(&slice("web", 1, [1, 2]), &[(1, false)]);
    rig.write(Operation::Deregister, &[1]);
    rig.wait(15_000);
    assert_eq!((rig.hosts, rig.fewest_hosts), (2, 2));
    rig.see(Change::Pod(Event::Deleted(ObjectKey::new("shop", "pod-1"), Version(1))));
    assert_eq!(rig.hosts, 1);
}
