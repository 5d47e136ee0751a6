//! Work that must not grow with what has not changed.

use super::{crowd::*, flapping::instance_crowd, nodes::machine, *};

#[test]
fn a_change_of_a_node_plans_only_the_bindings_that_it_matters_to() {
    for (labels, matters) in [(json!({"rack": "7"}), false), (json!({"batch": ""}), true)] {
        let mut rig = instance_crowd(40, 3).rig;
        rig.engine.handle(Input::Cluster(None, applied(Change::Node, &machine(1, "True", labels))), rig.now);
        assert_eq!(rig.engine.plan_ahead(rig.now), matters);
    }
}

#[test]
fn a_swap_in_a_group_of_many_asks_nothing_about_the_bindings_that_it_does_not_concern() {
    let mut crowd = Crowd::with(40, |_, [binding, record, _]| {
        binding["spec"]["targetGroupARN"] = json!(group(0));
        binding["spec"]["multiClusterTargetGroup"] = json!(true);
        record["spec"]["targetGroup"]["arn"] = json!(group(0));
        record["spec"]["shared"] = json!(true);
    });
    crowd.time_until(|crowd| (0..40).all(|app| crowd.has(0, target(app))));
    crowd.run_for(seconds(20));
    crowd.asks.clear();
    crowd.rig.see(Change::Pod(Event::Deleted(ObjectKey::new("shop", "pod-30"), Version(1))));
    crowd.publish(30, [1030]);
    crowd.time_until(|crowd| crowd.has(0, target(1030)) && !crowd.has(0, target(30)));
    crowd.run_for(seconds(5));
    let asked_about: std::collections::BTreeSet<_> = crowd.asks.into_iter().map(|(_, about, _)| about).collect();
    assert_eq!(asked_about, [key(0), key(30)].into());
}

#[test]
fn a_report_counts_a_slice_of_the_bindings_at_a_time_and_each_once() {
    let mut rig = Crowd::new(599).rig;
    let mut report = rig.engine.reporter(rig.now).report();
    let mut counts = vec![report.bindings.iter().sum::<usize>()];
    while !report.is_complete() {
        report = rig.engine.reporter(rig.now).continue_report(report);
        counts.push(report.bindings.iter().sum());
    }
    assert_eq!(counts, [250, 500, 600]);
}

#[test]
fn the_account_of_a_role_is_forgotten_once_nothing_uses_it() {
    const ACCOUNT: &str = "210987654321";
    let mut abroad = binding("abroad");
    abroad["spec"]["iamRoleArnToAssume"] = json!(format!("arn:aws:iam::{ACCOUNT}:role/shop"));
    let mut rig = Rig::with(json!({"audit": {"enabled": false}}), vec![applied(Change::Binding, &abroad)]);
    let knows_it = |rig: &Rig| rig.engine.dump().iter().any(|(_, text)| text.contains(ACCOUNT));
    rig.wait(1000);
    let lookup = rig.calls.remove(0);
    rig.give(Input::Aws(lookup, Err(aws::Error { kind: aws::ErrorKind::RoleDenied, message: "no".into() })));
    rig.see(Change::Binding(Event::Deleted(ObjectKey::new("shop", "abroad"), Version(9))));
    assert!(knows_it(&rig));
    rig.wait(61_000);
    rig.step();
    assert!(!knows_it(&rig));
}
