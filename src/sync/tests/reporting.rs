//! What records and bindings say while a change waits, and what a pause holds back.

use super::{crowd::*, *};
use crate::api::{record::ConditionKind, view::BindingState};

impl Crowd {
    fn ready_reason(&self, app: u32) -> Option<String> {
        let binding = self.rig.engine.context().index.binding(&key(app)).unwrap();
        binding.condition(ConditionKind::Ready).map(|ready| ready.reason.clone())
    }

    fn settled(apps: u32) -> Self {
        let mut crowd = Self::new(apps);
        crowd.time_until(|crowd| (0..apps).all(|app| crowd.ready_reason(app).is_some_and(|it| it == "Synced")));
        crowd.run_for(seconds(10));
        crowd.asks.clear();
        crowd
    }

    fn status_writes(&self) -> usize {
        self.asks.iter().filter(|(.., ask)| matches!(ask, Ask::SetStatus { .. })).count()
    }
}

#[test]
fn a_change_that_is_served_within_moments_writes_no_condition() {
    let mut crowd = Crowd::settled(3);
    crowd.time_to_add_a_pod(0);
    crowd.run_for(seconds(30));
    assert_eq!(crowd.status_writes(), 0);
    let records = crowd.asks.iter().filter(|(.., ask)| matches!(ask, Ask::PutRecord { .. }));
    assert_eq!(records.count(), 2, "one opens the intent, and one closes it");
}

#[test]
fn a_backlog_is_recorded_at_once_with_a_fair_estimate_and_costs_two_conditions_each() {
    let mut crowd = Crowd::settled(78);
    for app in 0..78 {
        crowd.publish(app, [app, 1000 + app]);
    }
    let (began, wall) = (crowd.now(), crowd.rig.now.wall);
    crowd.run_for(Duration::from_millis(2500));
    let index = &crowd.rig.engine.context().index;
    for app in (0..78).filter(|app| !crowd.has(*app, target(1000 + app))) {
        assert!(index.record(&key(app)).unwrap().ready().unwrap().has_reason(Reason::Syncing), "{app}");
        assert_eq!(crowd.ready_reason(app).unwrap(), "Syncing");
    }
    let estimates = (0..78).filter_map(|app| index.record(&key(app))?.holdings().expected_at);
    let estimate = estimates.max().unwrap().duration_since(wall).as_secs_f64();

    crowd.time_until(|crowd| (0..78).all(|app| crowd.has(app, target(1000 + app))));
    let took = (crowd.now() - began).as_secs_f64();
    assert!((estimate - took).abs() < took / 4.0, "{estimate} s was estimated, and it took {took} s");
    crowd.run_for(seconds(10));
    assert!((0..78).all(|app| crowd.ready_reason(app).unwrap() == "Synced"));
    assert!(crowd.status_writes() <= 2 * 78, "{}", crowd.status_writes());
}

#[test]
fn a_binding_with_a_lost_record_is_not_ready_once_its_read_has_waited_for_more_than_a_moment() {
    let mut crowd = Crowd::settled(1);
    crowd.rig.give(Input::Leadership(None));
    crowd.rig.see(Change::Record(Event::Deleted(key(0), Version(1_000_000))));
    crowd.rig.take_over();
    crowd.run_for(Duration::from_millis(1900));
    assert_eq!(crowd.ready_reason(0).unwrap(), "Synced");
    crowd.run_for(Duration::from_millis(200));
    assert_eq!(crowd.ready_reason(0).unwrap(), "Syncing");
    crowd.time_until(|crowd| crowd.ready_reason(0).unwrap() == "Synced");
}

#[test]
fn no_gate_speaks_of_a_registration_while_the_group_is_anothers() {
    let mut crowd = Crowd::with(1, |_, [binding, record, _]| {
        binding["status"] = json!({});
        record["spec"]["bindingUID"] = json!(uid(8));
        record["status"]["targets"] = json!([target(9)]);
    });
    crowd.healthy.insert(target(9));
    let mut gated = pod(0);
    gated["spec"]["readinessGates"] = json!([{"conditionType": format!("{GATE_PREFIX}{}", name(0))}]);
    crowd.rig.see(applied(Change::Pod, &gated));
    crowd.run_for(seconds(30));
    assert_eq!(crowd.ready_reason(0).unwrap(), "ForeignTargets");
    assert!(!crowd.asks.iter().any(|(.., ask)| matches!(ask, Ask::SetGate { .. })));
}

#[test]
fn a_binding_turns_ready_though_its_record_names_a_slice_that_is_gone() {
    let mut crowd = Crowd::with(1, |_, [_, record, _]| {
        record["status"]["slices"].as_array_mut().unwrap().push(json!({"uid": uid(77), "generation": 1}));
    });
    crowd.run_for(seconds(5));
    assert_eq!(crowd.ready_reason(0).as_deref(), Some("Synced"));
}

#[test]
fn a_pause_of_the_install_stops_a_backlog_at_once_and_a_resume_finishes_it() {
    let mut crowd = Crowd::settled(40);
    for app in 0..40 {
        crowd.publish(app, [app, 1000 + app]);
    }
    crowd.run_for(seconds(1));
    crowd.rig.give(Input::Paused(true));
    crowd.run_for(Duration::from_millis(20));
    let paused_at = crowd.now();
    crowd.run_for(seconds(60));
    assert_eq!(crowd.writes_since(paused_at), 0);
    assert!((0..40).any(|app| crowd.ready_reason(app).unwrap() == "Paused"));
    assert!(crowd.rig.engine.term_for_security_groups().is_none());

    crowd.rig.give(Input::Paused(false));
    crowd.time_until(|crowd| (0..40).all(|app| crowd.has(app, target(1000 + app))));
}

#[test]
fn a_paused_sharer_holds_back_only_its_own_targets() {
    let mut crowd = Crowd::with(2, |app, [binding, record, _]| {
        binding["spec"]["targetGroupARN"] = json!(group(0));
        binding["spec"]["multiClusterTargetGroup"] = json!(true);
        binding["metadata"]["annotations"] = json!({"tgsync.dev/paused": if app == 0 { "yes" } else { "false" }});
        record["spec"]["targetGroup"]["arn"] = json!(group(0));
        record["spec"]["shared"] = json!(true);
    });
    crowd.publish(0, [0, 1000]);
    crowd.publish(1, [1, 1001]);
    crowd.time_until(|crowd| crowd.has(0, target(1001)));
    crowd.run_for(seconds(30));
    assert!(!crowd.has(0, target(1000)));
    let views = crowd.rig.engine.reporter(crowd.rig.now).overview().bindings;
    assert_eq!((views[0].state, views[1].state), (BindingState::Paused, BindingState::Synced));
    assert_eq!([0, 1].map(|app| crowd.ready_reason(app).unwrap()), ["Paused", "Synced"]);
}

#[test]
fn the_polls_of_a_rollout_do_not_rewrite_a_count_that_was_whole() {
    let mut rig = Rig::with(json!({"audit": {"interval": "10s"}}), vec![]);
    let serving = |rig: &Rig| rig.engine.context().index.record(&ObjectKey::new("shop", "web")).unwrap().serving();
    while rig.calls.is_empty() {
        rig.wait(100);
    }
    rig.read_health(&[(1, Health::Healthy), (2, Health::Healthy)]);
    assert_eq!(&*serving(&rig).unwrap().message, "2 of 2 targets healthy");
    let before = serving(&rig);

    let mut gated = pod(3);
    gated["spec"]["readinessGates"] = json!([{"conditionType": format!("{GATE_PREFIX}web")}]);
    rig.see(applied(Change::Pod, &gated));
    rig.see(applied(Change::Slice, &slice("web", 2, [1, 2, 3])));
    rig.write(Operation::Register, &[3]);
    while rig.calls.is_empty() {
        rig.wait(100);
    }
    rig.read_health(&[(1, Health::Healthy), (2, Health::Healthy), (3, Health::Initial)]);
    assert_eq!(serving(&rig), before);
}

#[test]
fn what_was_changed_by_hand_during_a_pause_is_read_before_any_write() {
    let mut rig = Rig::with(json!({"audit": {"enabled": false}}), vec![]);
    rig.give(Input::Paused(true));
    rig.see(applied(Change::Slice, &slice("web", 2, [2, 3])));
    rig.assert_idle_for(10_000);
    rig.give(Input::Paused(false));
    rig.read(&[1]);
    rig.write(Operation::Register, &[3, 2]);
}
