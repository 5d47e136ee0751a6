//! Orders of events that real watches and replies produce only by chance.

use super::*;
use crate::api::view::BindingState;

#[test]
fn an_index_behind_the_record_lists_the_slices_afresh_and_follows_them() {
    // The last leader swapped pod 1 for pod 3, and our slice is older, or has not come at all.
    let lacking = Change::Slice(Event::Deleted(ObjectKey::new("shop", "web"), Version(1)));
    for lag in [vec![], vec![lacking]] {
        let mut rig = Rig::new(lag.into_iter().chain([applied(Change::Record, &record("web", 2, &[2, 3]))]).collect());
        rig.assert_idle_for(2000);
        assert_eq!(rig.version, 1, "the record that shows the lag was overwritten");
        rig.snapshot(&slice("web", 3, [3]), &[]);
        rig.write(Operation::Deregister, &[2]);
        rig.assert_idle_for(30_000);
    }
}

#[test]
fn a_pod_that_the_index_lacks_is_fetched_before_its_target_goes() {
    for exists in [true, false] {
        let mut rig = Rig::new(vec![Change::Pod(Event::Deleted(ObjectKey::new("shop", "pod-2"), Version(1)))]);
        rig.snapshot(&slice("web", 1, [1, 2]), &[(2, exists)]);
        if !exists {
            rig.write(Operation::Deregister, &[2]);
        }
        rig.assert_idle_for(5000);
    }
}

#[test]
fn a_replacement_whose_pod_only_a_snapshot_shows_is_still_registered_first() {
    let mut rig = Rig::new(vec![]);
    rig.see(applied(Change::Slice, &slice("web", 2, [2, 4])));
    rig.wait(100);
    rig.snapshot(&slice("web", 2, [2, 4]), &[(4, true)]);
    rig.write(Operation::Register, &[4]);
    rig.write(Operation::Deregister, &[1]);
}

#[test]
fn a_replacement_whose_pod_comes_after_an_outage_is_still_registered_first() {
    let mut rig = Rig::new(vec![]);
    rig.see(Change::Pod(Event::Failed));
    rig.see(applied(Change::Slice, &slice("web", 2, [2, 4])));
    rig.assert_idle_for(2000);
    rig.engine.handle(Input::Cluster(None, Change::Pod(Event::Live)), rig.now);
    rig.see(applied(Change::Pod, &pod(4)));
    rig.write(Operation::Register, &[4]);
    rig.snapshot(&slice("web", 2, [2, 4]), &[]);
    rig.write(Operation::Deregister, &[1]);
}

#[test]
fn a_replacement_whose_pod_the_first_list_lacks_is_still_registered_first() {
    let mut swapped = slice("web", 2, [2, 4]);
    swapped["metadata"]["creationTimestamp"] = json!("2020-01-01T00:00:00Z");
    let mut rig = Rig::new(vec![applied(Change::Slice, &swapped)]);
    rig.snapshot(&swapped, &[(4, true)]);
    rig.write(Operation::Register, &[4]);
    rig.write(Operation::Deregister, &[1]);
}

#[test]
fn a_late_pod_does_not_hold_back_a_removal_from_before_its_slice() {
    let mut rig = Rig::new(vec![]);
    rig.see(Change::Pod(Event::Failed));
    rig.see(applied(Change::Slice, &slice("web", 2, [2])));
    rig.assert_idle_for(1000);
    rig.see(applied(Change::Slice, &slice("web", 3, [2, 4])));
    rig.assert_idle_for(1000);
    rig.engine.handle(Input::Cluster(None, Change::Pod(Event::Live)), rig.now);
    rig.see(applied(Change::Pod, &pod(4)));
    rig.snapshot(&slice("web", 3, [2, 4]), &[]);
    rig.write(Operation::Deregister, &[1]);
    rig.write(Operation::Register, &[4]);
}

#[test]
fn a_service_that_the_index_lacks_empties_nothing_if_it_exists() {
    let mut rig = Rig::with(
        json!({"brake": {"enabled": false}}),
        vec![Change::Service(Event::Deleted(ObjectKey::new("shop", "web"), Version(1)))],
    );
    rig.snapshot(&slice("web", 1, [1, 2]), &[]);
    rig.assert_idle_for(30_000);
}

#[test]
fn nothing_is_removed_while_a_watch_is_down_or_half_relisted() {
    for (down, up) in [(Event::Relisting, Event::Relisted), (Event::Failed, Event::Live)] {
        let mut rig = Rig::new(vec![]);
        rig.see(Change::Node(down));
        rig.see(applied(Change::Slice, &slice("web", 2, [2, 3])));
        rig.write(Operation::Register, &[3]);
        rig.assert_idle_for(30_000);
        assert!(rig.snapshots.is_empty());
        rig.see(Change::Node(up));
        rig.snapshot(&slice("web", 2, [2, 3]), &[]);
        rig.write(Operation::Deregister, &[1]);
    }
}

#[test]
fn a_renamed_port_keeps_its_targets_while_the_slices_catch_up() {
    let mut rig = Rig::new(vec![]);
    rig.see(applied(Change::Service, &service("web", "renamed")));
    rig.assert_idle_for(25_000);
    assert!(rig.snapshots.is_empty());
    rig.wait(6000);
    rig.read_health(&[(1, Health::Healthy), (2, Health::Unhealthy)]);
    assert_eq!(rig.snapshots.len(), 1, "a port that the slices never get holds only the targets that work");
}

#[test]
fn a_write_that_returns_after_its_term_brings_two_reads_and_never_overlaps_one() {
    let mut rig = Rig::new(vec![]);
    rig.lead(2, 1);
    rig.see(applied(Change::Slice, &slice("web", 2, [1, 2, 3])));
    let late = rig.expect_write(Operation::Register, &[3]);
    rig.wait(1000);
    rig.lead(3, 3600);
    rig.assert_idle_for(10_000);

    rig.give(Input::Aws(late, Ok(Reply::Written)));
    rig.read(&[1, 2, 3]);
    // So slow a call has stretched the timeout to 12 s.
    rig.assert_idle_for(13_950);
    assert!(rig.intent_is_open());
    rig.wait(50);
    rig.read(&[1, 2, 3]);
    assert!(!rig.intent_is_open());
}

#[test]
fn a_leader_past_its_deadline_starts_nothing() {
    let mut rig = Rig::new(vec![]);
    rig.lead(2, 1);
    rig.wait(1000);
    rig.see(applied(Change::Slice, &slice("web", 2, [1, 2, 3])));
    rig.assert_idle_for(10_000);
    assert_eq!(rig.version, 1);
}

#[test]
fn a_close_of_unknown_fate_voids_the_intent_until_it_is_written_again() {
    let mut rig = Rig::new(vec![]);
    rig.see(applied(Change::Slice, &slice("web", 2, [1, 2, 3])));
    rig.write(Operation::Register, &[3]);
    rig.records_fail = true;
    rig.wait(2000);
    assert!(rig.intent_is_open());

    rig.see(applied(Change::Pod, &pod(4)));
    rig.see(applied(Change::Slice, &slice("web", 3, [1, 2, 3, 4])));
    rig.assert_idle_for(2000);
    rig.records_fail = false;
    rig.wait(5000);
    rig.write(Operation::Register, &[4]);
}

#[test]
fn an_open_intent_that_a_relist_brings_back_is_not_trusted() {
    let mut rig = Rig::new(vec![]);
    let key = ObjectKey::new("shop", "web");
    rig.see(applied(Change::Slice, &slice("web", 2, [1, 2, 3])));
    let open = rig.engine.context().index.stored_record(&key).unwrap().clone();
    rig.write(Operation::Register, &[3]);
    rig.wait(2000);
    assert!(!rig.intent_is_open());

    rig.records_fail = true;
    rig.engine.handle(Input::Cluster(None, Change::Record(Event::Listed(key, open))), rig.now);
    rig.engine.handle(Input::Cluster(None, applied(Change::Pod, &pod(4))), rig.now);
    rig.see(applied(Change::Slice, &slice("web", 3, [1, 2, 3, 4])));
    rig.assert_idle_for(2000);
}

#[test]
fn an_intent_of_another_term_that_arrives_late_is_restamped_and_read() {
    let mut rig = Rig::new(vec![]);
    let mut open = record("web", 1, &[1, 2]);
    open["status"]["intent"] = json!({"term": "earlier/1"});
    rig.see(applied(Change::Record, &open));
    let stored = rig.engine.context().index.record(&ObjectKey::new("shop", "web")).unwrap();
    assert!(stored.has_intent_of(&Term::new("me", 1)));
    rig.wait(100);
    rig.read(&[1, 2]);
    rig.wait(5000);
    rig.read(&[1, 2]);
}

#[test]
fn a_target_that_is_still_registered_keeps_its_security_group_rules() {
    let mut networked = binding("web");
    networked["spec"]["networking"] =
        json!({"ingress": [{"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}], "ports": [{}]}]});
    let mut rig = Rig::new(vec![applied(Change::Binding, &networked)]);
    assert_eq!(rig.hosts, 2);
    rig.see(applied(Change::Service, &service("web", "renamed")));
    rig.see(applied(Change::Service, &service("web", "http")));
    rig.see(applied(Change::Slice, &slice("web", 2, [2, 3])));
    assert_eq!((rig.hosts, rig.fewest_hosts), (3, 2));
    rig.write(Operation::Register, &[3]);
    rig.snapshot(&slice("web", 2, [2, 3]), &[]);
    rig.write(Operation::Deregister, &[1]);
    assert_eq!(rig.hosts, 2);
}

#[test]
fn a_binding_is_pending_until_its_intent_is_closed_even_between_steps() {
    let mut rig = Rig::new(vec![]);
    rig.see(applied(Change::Slice, &slice("web", 2, [1, 2, 3])));
    rig.write(Operation::Register, &[3]);
    rig.now.mono += Duration::from_secs(2);
    assert_eq!(rig.engine.reporter(rig.now).report().bindings[BindingState::Pending as usize], 1);
    rig.step();
    assert_eq!(rig.engine.reporter(rig.now).report().bindings[BindingState::Synced as usize], 1);
}
