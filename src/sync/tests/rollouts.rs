//! A Service that changes faster than a snapshot returns.

use super::*;

impl Rig {
    /// Pods 4 and 5 exist too. Nothing has yet shown this term that its index is up to date.
    fn rolling(config: Value, changes: Vec<Change>) -> Self {
        let pods = [4, 5].map(|number| applied(Change::Pod, &pod(number)));
        Self::with(config, pods.into_iter().chain(changes).collect())
    }
}

#[test]
fn a_removal_on_which_the_snapshot_and_a_newer_index_agree_goes_ahead() {
    let mut rig = Rig::rolling(json!({}), vec![]);
    rig.see(applied(Change::Slice, &slice("web", 2, [2])));
    rig.wait(100);
    rig.see(applied(Change::Slice, &slice("web", 4, [2, 3, 4])));
    rig.snapshot(&slice("web", 3, [2, 3]), &[]);
    rig.write(Operation::Deregister, &[1]);
}

#[test]
fn a_pod_that_the_snapshot_did_not_fetch_holds_up_only_its_own_removal() {
    let mut rig = Rig::rolling(json!({}), vec![applied(Change::Slice, &slice("web", 2, []))]);
    let mut newer = slice("web", 3, [2, 3]);
    newer["endpoints"][0]["conditions"] = json!({"ready": false, "terminating": true});
    rig.snapshot(&newer, &[]);
    rig.write(Operation::Deregister, &[1]);
    assert_eq!((rig.snapshots.len(), rig.calls.len()), (1, 0));
}

#[test]
fn a_removal_that_the_snapshot_contradicts_waits_and_is_asked_about_less_and_less() {
    let mut rig = Rig::rolling(json!({}), vec![applied(Change::Slice, &slice("web", 2, [2]))]);
    for (generation, pause) in [(3, 100), (4, 200), (5, 400)] {
        rig.see(applied(Change::Slice, &slice("web", generation, [2])));
        rig.snapshot(&slice("web", 9, [1, 2]), &[]);
        rig.assert_idle_for(pause - 1);
        assert!(rig.snapshots.is_empty());
        rig.wait(1);
    }
}

#[test]
fn a_snapshot_confirms_no_removal_that_is_newer_than_the_request_for_it() {
    let mut rig = Rig::rolling(json!({}), vec![applied(Change::Slice, &slice("web", 2, [2]))]);
    rig.wait(100);
    rig.see(applied(Change::Slice, &slice("web", 4, [])));
    rig.snapshot(&slice("web", 3, []), &[]);
    rig.write(Operation::Deregister, &[1]);
    assert_eq!((rig.snapshots.len(), rig.calls.len()), (1, 0));
}

#[test]
fn a_record_that_lists_a_deleted_slice_does_not_stop_the_writes() {
    let mut stored = record("web", 1, &[1, 2]);
    stored["status"]["slices"].as_array_mut().unwrap().push(json!({"uid": uid(50), "generation": 1}));
    let changes = vec![applied(Change::Record, &stored), applied(Change::Slice, &slice("web", 2, [1, 2, 3]))];
    let mut rig = Rig::rolling(json!({}), changes);
    rig.see(applied(Change::Slice, &slice("web", 4, [1, 2, 3, 4, 5])));
    rig.snapshot(&slice("web", 3, [1, 2, 3, 4]), &[]);
    rig.write(Operation::Register, &[3, 4, 5]);
}

#[test]
fn assist_makes_the_registrations_on_which_the_snapshot_and_a_newer_index_agree() {
    let mut rig = Rig::assisting(LbcLease::Silent);
    rig.see(applied(Change::Slice, &slice("web", 2, [1, 2, 3])));
    rig.read(&[1, 2]);
    rig.see(applied(Change::Slice, &slice("web", 4, [1, 2, 3])));
    rig.snapshot(&slice("web", 3, [1, 2, 3]), &[]);
    rig.write(Operation::Register, &[3]);
}
