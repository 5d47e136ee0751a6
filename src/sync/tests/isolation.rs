//! Many sick bindings, and one that is well.

use super::{crowd::*, *};
use crate::{api::view::BindingState, aws::ErrorKind};

fn fail_writes(crowd: &mut Crowd, apps: std::ops::Range<u32>, kind: ErrorKind) {
    crowd.aws_does = Box::new(move |call| match writes_to(call, apps.clone()) {
        true => AwsDoes::Fail(kind, "no".into()),
        false => AwsDoes::Answer,
    });
}

fn add_a_pod_to_each(crowd: &mut Crowd, apps: std::ops::Range<u32>) {
    for app in apps {
        crowd.publish(app, [app, 1000 + app]);
    }
}

#[test]
fn failing_writes_keep_to_their_share_and_all_get_their_turn() {
    for kind in [ErrorKind::Unavailable, ErrorKind::Denied, ErrorKind::TooManyTargets, ErrorKind::Invalid] {
        let mut crowd = Crowd::new(41);
        fail_writes(&mut crowd, 0..40, kind);
        add_a_pod_to_each(&mut crowd, 0..40);
        crowd.run_for(seconds(15));
        let start = crowd.now();
        assert!(crowd.time_to_add_a_pod(40) < seconds(1), "{kind:?}");
        crowd.run_for(seconds(100));
        assert!(crowd.writes_since(start) <= 85, "{kind:?}");
        let was_retried = |app| crowd.calls.iter().any(|(at, call)| *at > start && writes_to(call, app..app + 1));
        assert!((0..40).all(was_retried), "{kind:?}");
    }
}

#[test]
fn failing_reads_keep_to_their_share() {
    let mut crowd = Crowd::new(101);
    crowd.aws_does = Box::new(|call| match call {
        Call::Write(arn, ..) | Call::Members(arn) if *arn == group(100) => AwsDoes::Answer,
        _ => AwsDoes::Fail(ErrorKind::Unavailable, "no".into()),
    });
    add_a_pod_to_each(&mut crowd, 0..100);
    crowd.run_for(seconds(40));
    let before = crowd.calls.len();
    crowd.run_for(seconds(30));
    assert!((55..=63).contains(&(crowd.calls.len() - before)), "{}", crowd.calls.len() - before);
    assert!(crowd.time_to_add_a_pod(100) < seconds(1));
}

#[test]
fn after_an_outage_retries_go_at_the_quotas_pace() {
    let mut crowd = Crowd::new(40);
    fail_writes(&mut crowd, 0..40, ErrorKind::Unavailable);
    add_a_pod_to_each(&mut crowd, 0..40);
    crowd.run_for(seconds(60));
    crowd.aws_does = Box::new(|_| AwsDoes::Answer);
    assert!(crowd.time_until(|crowd| (0..40).all(|app| crowd.has(app, target(1000 + app)))) < seconds(9));
}

#[test]
fn a_hiccup_is_retried_ahead_of_lasting_failures() {
    let mut crowd = Crowd::new(41);
    fail_writes(&mut crowd, 0..41, ErrorKind::Unavailable);
    add_a_pod_to_each(&mut crowd, 0..40);
    crowd.run_for(seconds(120));
    crowd.publish(40, [40, 1040]);
    crowd.time_until(|crowd| crowd.calls.iter().any(|(_, call)| writes_to(call, 40..41)));
    fail_writes(&mut crowd, 0..40, ErrorKind::Unavailable);
    assert!(crowd.time_until(|crowd| crowd.has(40, target(1040))) < seconds(2));
}

#[test]
fn hanging_records_delay_no_other_binding_and_their_writes_follow_once_they_work() {
    let mut crowd = Crowd::new(101);
    crowd.kube_does = Box::new(|about, ask| match ask {
        Ask::PutRecord { .. } if *about != key(100) => KubeDoes::Hang,
        _ => KubeDoes::Answer,
    });
    add_a_pod_to_each(&mut crowd, 0..100);
    for _ in 0..12 {
        assert!(crowd.time_to_add_a_pod(100) < seconds(3));
        crowd.run_for(seconds(4));
    }
    assert!(!crowd.calls.iter().any(|(_, call)| writes_to(call, 0..100)), "a write left without its intent");
    crowd.kube_does = Box::new(|_, _| KubeDoes::Answer);
    assert!(crowd.time_until(|crowd| (0..100).all(|app| crowd.has(app, target(1000 + app)))) < seconds(35));
}

#[test]
fn a_failed_snapshot_is_retried_until_its_removal_can_leave() {
    let mut crowd = Crowd::new(1);
    add_a_pod_to_each(&mut crowd, 0..1);
    crowd.run_for(seconds(5));
    crowd.kube_does =
        Box::new(|_, ask| if matches!(ask, Ask::Snapshot { .. }) { KubeDoes::Hang } else { KubeDoes::Answer });
    crowd.publish(0, [0]);
    crowd.run_for(seconds(50));
    assert!(crowd.has(0, target(1000)));
    crowd.kube_does = Box::new(|_, _| KubeDoes::Answer);
    assert!(crowd.time_until(|crowd| !crowd.has(0, target(1000))) < seconds(17));
}

#[test]
fn refused_records_back_off_and_are_reported_until_they_are_taken() {
    let mut crowd = Crowd::new(100);
    crowd.kube_does = Box::new(|_, ask| match ask {
        Ask::PutRecord { .. } => KubeDoes::Refuse("exceeded quota: objects"),
        _ => KubeDoes::Answer,
    });
    add_a_pod_to_each(&mut crowd, 0..100);
    crowd.run_for(seconds(10));
    let before = crowd.asks.len();
    crowd.run_for(seconds(30));
    assert!(crowd.asks.len() - before <= 62);
    for view in
        crowd.rig.engine.reporter(crowd.rig.now).overview().bindings.iter().filter(|it| it.name.as_str() != "web")
    {
        assert_eq!(view.state, BindingState::Failed);
        assert!(view.message.contains("exceeded quota: objects (raise that ResourceQuota)"), "{}", view.message);
    }
    let says_so = |crowd: &Crowd, app| {
        crowd.rig.engine.context().index.binding(&key(app)).unwrap().ready_with(Reason::KubernetesError).is_some()
    };
    assert!((0..100).all(|app| says_so(&crowd, app)));

    crowd.kube_does = Box::new(|_, _| KubeDoes::Answer);
    crowd.time_until(|crowd| (0..100).all(|app| crowd.has(app, target(1000 + app)) && !says_so(crowd, app)));
}

#[test]
fn hanging_events_hold_up_no_status() {
    let mut crowd = Crowd::with(100, |_, [binding, ..]| binding["metadata"]["generation"] = json!(2));
    crowd.kube_does = Box::new(|_, ask| if matches!(ask, Ask::Publish(_)) { KubeDoes::Hang } else { KubeDoes::Answer });
    let is_observed = |crowd: &Crowd, app| {
        crowd.rig.engine.context().index.binding(&key(app)).unwrap().observed_generation == Some(2)
    };
    assert!(crowd.time_until(|crowd| (0..100).all(|app| is_observed(crowd, app))) < seconds(1));
    assert!(crowd.asks.iter().any(|(.., ask)| matches!(ask, Ask::Publish(_))));
}

fn add_a_gated_pod(crowd: &mut Crowd, app: u32) {
    let mut gated = pod(1000 + app);
    gated["spec"]["readinessGates"] = json!([{"conditionType": format!("{GATE_PREFIX}{}", name(app))}]);
    crowd.rig.see(applied(Change::Pod, &gated));
    crowd.publish_with(app, [app, 1000 + app], |slice| slice["endpoints"][1]["conditions"] = json!({"ready": false}));
}

fn gate_is_open(crowd: &Crowd, app: u32) -> bool {
    let opens = |ask: &Ask| matches!(ask, Ask::SetGate { gate, .. } if gate.status == Truth::True);
    crowd.asks.iter().any(|(_, about, ask)| opens(ask) && *about == key(app))
}

#[test]
fn gates_that_never_open_delay_no_new_one_and_are_still_polled() {
    for stuck_for in [0, 20, 100] {
        let mut crowd = Crowd::new(151);
        (0..150).for_each(|app| add_a_gated_pod(&mut crowd, app));
        crowd.time_until(|crowd| (0..150).all(|app| crowd.has(app, target(1000 + app))));
        crowd.run_for(seconds(stuck_for));
        add_a_gated_pod(&mut crowd, 150);
        crowd.run_for(seconds(2));
        crowd.healthy.insert(target(1150));
        assert!(crowd.time_until(|crowd| gate_is_open(crowd, 150)) < seconds(4), "{stuck_for}");
        crowd.healthy.insert(target(1000));
        assert!(crowd.time_until(|crowd| gate_is_open(crowd, 0)) < seconds(55), "{stuck_for}");
    }
}

#[test]
fn many_refused_addresses_cost_one_call_each_one_event_and_then_only_the_share() {
    let mut crowd = Crowd::new(2);
    let is_bad = |it: &&crate::model::Target| (target(1000)..target(1150)).contains(*it);
    crowd.aws_does = Box::new(move |call| match call {
        Call::Write(_, _, targets, _) if let Some(bad) = targets.iter().find(is_bad) => {
            AwsDoes::Fail(ErrorKind::Invalid, format!("'{}' is not valid", bad.id))
        }
        _ => AwsDoes::Answer,
    });
    crowd.run_for(seconds(5));
    let start = crowd.now();
    crowd.publish(0, [0].into_iter().chain(1000..1155));
    crowd.run_for(seconds(10));
    assert!(crowd.time_to_add_a_pod(1) < seconds(1));
    crowd.time_until(|crowd| (1150..1155).all(|good| crowd.has(0, target(good))));
    assert!(crowd.now() - start < seconds(34));

    let start = crowd.now();
    crowd.run_for(seconds(60));
    assert!((40..=50).contains(&crowd.writes_since(start)), "{}", crowd.writes_since(start));
    let events = crowd.asks.iter().filter(|(_, about, ask)| *about == key(0) && matches!(ask, Ask::Publish(_)));
    assert_eq!(events.count(), 1);
}

#[test]
fn groups_that_lose_their_only_pod_over_and_over_starve_neither_a_change_nor_each_other() {
    for period in [2, 5, 8, 12, 16] {
        let mut crowd = Crowd::new(41);
        let mut lag = None;
        let mut changed_at = crowd.now();
        for turn in 0..40 * 120 / period {
            let (app, round) = (turn % 40, turn / 40);
            let old = if round == 0 { app } else { 1000 + turn - 40 };
            let (gone, _): (_, cluster::pod::Pod) = parse(&pod(old));
            crowd.rig.see(Change::Pod(Event::Deleted(gone, Version(1))));
            crowd.publish(app, [1000 + turn]);
            if turn == 40 * 40 / period {
                crowd.publish(40, [40, 999]);
                changed_at = crowd.now();
            }
            crowd.run_for(Duration::from_millis(u64::from(period) * 1000 / 40));
            if crowd.has(40, target(999)) {
                lag.get_or_insert(crowd.now() - changed_at);
            }
        }
        assert!(lag.is_some_and(|lag| lag <= seconds(30)), "every {period} s: {lag:?}");
        let registers_in =
            |app, call: &Call| matches!(call, Call::Write(arn, Operation::Register, ..) if *arn == group(app));
        let was_rescued_lately = |app| crowd.calls.iter().any(|(at, call)| *at > changed_at && registers_in(app, call));
        assert!((0..40).all(was_rescued_lately), "every {period} s");
    }
}

/// The group's next write fails once. Returns how long the retry takes.
fn time_to_get_over_a_hiccup(crowd: &mut Crowd, app: u32) -> Duration {
    let others = std::mem::replace(&mut crowd.aws_does, Box::new(|_| AwsDoes::Answer));
    let has_failed = std::cell::Cell::new(false);
    crowd.aws_does = Box::new(move |call| match writes_to(call, app..app + 1) && !has_failed.replace(true) {
        true => AwsDoes::Fail(ErrorKind::Unavailable, "no".into()),
        false => others(call),
    });
    crowd.time_to_add_a_pod(app)
}

#[test]
fn a_hiccup_waits_neither_for_failures_that_are_as_fresh_nor_for_failing_rescues() {
    for (is_rescue, failing_for) in [(false, 12), (true, 20), (true, 200)] {
        let mut crowd = Crowd::new(41);
        fail_writes(&mut crowd, 0..40, ErrorKind::Unavailable);
        for app in 0..40 {
            crowd.publish(app, [1000 + app].into_iter().chain((!is_rescue).then_some(app)));
        }
        crowd.run_for(seconds(failing_for));
        let took = time_to_get_over_a_hiccup(&mut crowd, 40);
        assert!(took < seconds(4), "{is_rescue} {failing_for}: {took:?}");
    }
}

#[test]
fn a_hiccup_does_not_wait_for_each_refused_address_of_another_group() {
    let mut crowd = Crowd::new(2);
    fail_writes(&mut crowd, 0..1, ErrorKind::Invalid);
    crowd.publish(0, [0].into_iter().chain(1000..1050));
    crowd.run_for(seconds(40));
    assert!(time_to_get_over_a_hiccup(&mut crowd, 1) < seconds(3));
}

#[test]
fn a_removal_does_not_wait_for_the_retry_of_a_denied_registration() {
    let mut crowd = Crowd::new(50);
    crowd.aws_does = Box::new(|call| match call {
        Call::Write(_, crate::model::Operation::Register, ..) => AwsDoes::Fail(ErrorKind::Denied, "no".into()),
        _ => AwsDoes::Answer,
    });
    add_a_pod_to_each(&mut crowd, 0..50);
    crowd.run_for(seconds(20));
    crowd.rig.see(Change::Pod(Event::Deleted(ObjectKey::new("shop", "pod-7"), Default::default())));
    crowd.publish(7, [1007]);
    assert!(crowd.time_until(|crowd| !crowd.has(7, target(7))) < seconds(1));
}
