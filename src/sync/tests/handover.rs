//! What one term, or one binding, leaves behind for the next.

use super::*;

fn gone<T>(change: fn(Event<T>) -> Change) -> Change {
    change(Event::Deleted(ObjectKey::new("shop", "web"), Version(99)))
}

impl Rig {
    /// A standby that sees `changes` and then takes over.
    fn succeed(changes: Vec<Change>) -> Self {
        let mut rig = Self::new(vec![]);
        rig.give(Input::Leadership(None));
        for change in changes {
            rig.see(change);
        }
        rig.take_over();
        rig
    }
}

#[test]
fn a_request_that_was_fenced_costs_the_next_term_no_write() {
    let mut rig = Rig::new(vec![]);
    rig.lead(2, 1);
    rig.engine.handle(Input::Cluster(None, applied(Change::Slice, &slice("web", 2, [1, 2, 3]))), rig.now);
    let requests = rig.engine.step(rig.now).kube;
    rig.see(applied(Change::Slice, &slice("web", 3, [1, 2])));
    rig.wait(1000);
    for (job, _) in requests {
        rig.give(Input::Kube(job, Err(cluster::Error::Fenced)));
    }
    assert!(rig.engine.bindings().iter().all(|tracked| tracked.term.notices.is_empty()));
    rig.lead(3, 3600);
    rig.assert_idle_for(10_000);
    assert_eq!(rig.version, 1);
}

#[test]
fn a_reply_from_an_earlier_term_does_not_show_that_the_binding_still_exists() {
    let mut rig = Rig::new(vec![]);
    rig.delays = |ask| matches!(ask, Ask::GetBinding);
    rig.see(applied(Change::Slice, &slice("web", 2, [1, 2, 3])));
    let (job, _) = rig.delayed.remove(0);

    // Another replica leads for a while, and lets the binding go.
    rig.give(Input::Leadership(None));
    rig.give(Input::Kube(job, Ok(Answer::Binding { applied: true, current: None })));
    rig.delays = |_| false;
    rig.bindings_gone = true;
    rig.lead(2, 3600);
    rig.read(&[1, 2]);
    rig.assert_idle_for(1000);
}

#[test]
fn a_snapshot_from_an_earlier_term_confirms_no_removal() {
    let mut rig = Rig::new(vec![applied(Change::Slice, &slice("web", 2, [2]))]);
    rig.lead(2, 3600);
    rig.read(&[1, 2]);
    rig.snapshot(&slice("web", 2, [2]), &[]);
    assert!(rig.calls.is_empty(), "{:?}", rig.calls);
    rig.snapshot(&slice("web", 2, [2]), &[]);
    rig.write(Operation::Deregister, &[1]);
}

#[test]
fn a_lost_record_is_read_once_when_the_last_leaders_writes_must_show() {
    let mut rig = Rig::succeed(vec![gone(Change::Record)]);
    rig.assert_idle_for(4950);
    rig.wait(50);
    rig.read(&[1, 2]);
    rig.assert_idle_for(30_000);
}

#[test]
fn a_change_does_not_wait_for_that_and_costs_a_second_read() {
    let mut rig = Rig::succeed(vec![gone(Change::Record), applied(Change::Slice, &slice("web", 2, [1, 2, 3]))]);
    rig.read(&[1, 2]);
    rig.write(Operation::Register, &[3]);
    rig.assert_idle_for(4950);
    rig.wait(50);
    rig.read(&[2, 3]);
    rig.write(Operation::Register, &[1]);
}

#[test]
fn a_new_binding_knows_of_the_last_writes_to_its_group() {
    let mut rig = Rig::new(vec![]);
    rig.wait(5000);
    rig.see(applied(Change::Slice, &slice("web", 2, [1, 2, 3])));
    rig.write(Operation::Register, &[3]);
    rig.see(gone(Change::Binding));
    rig.see(gone(Change::Record));
    rig.see(applied(Change::Slice, &slice("web", 3, [1, 2])));
    rig.see(applied(Change::Binding, &binding("web")));
    let group = serde_json::from_value(record("web", 1, &[])["spec"]["targetGroup"].clone()).unwrap();
    let lookup = rig.calls.remove(0);
    rig.give(Input::Aws(lookup, Ok(Reply::Groups { groups: vec![group], next: None })));
    rig.read(&[1, 2]);
    rig.snapshot(&slice("web", 3, [1, 2]), &[]);
    rig.write(Operation::Deregister, &[3]);
}

#[test]
fn nothing_is_registered_for_a_binding_that_the_last_leader_let_go() {
    let mut rig = Rig::new(vec![]);
    rig.bindings_gone = true;
    rig.see(applied(Change::Slice, &slice("web", 2, [1, 2, 3])));
    rig.assert_idle_for(30_000);
}

#[test]
fn a_binding_that_vanishes_with_a_write_queued_leaves_nothing_behind() {
    let mut rig = Rig::new(vec![]);
    rig.records_fail = true;
    rig.see(applied(Change::Slice, &slice("web", 2, [1, 2, 3])));
    rig.see(gone(Change::Binding));
    rig.see(gone(Change::Record));
    for (part, text) in rig.engine.dump() {
        assert!(!text.contains("targetgroup"), "{part}: {text}");
    }
}

#[test]
fn the_intent_of_a_frozen_group_is_not_restamped() {
    let mut misfit = binding("web");
    let mut open = record("web", 1, &[1, 2]);
    misfit["spec"]["targetType"] = json!("instance");
    // With targets of its own there, it would read the group to take the dead ones out.
    open["status"]["targets"] = Value::Null;
    open["status"]["intent"] = json!({"term": "earlier/1"});
    let mut rig = Rig::new(vec![applied(Change::Binding, &misfit), applied(Change::Record, &open)]);
    rig.assert_idle_for(10_000);
    let version = rig.version;
    rig.lead(2, 3600);
    rig.assert_idle_for(10_000);
    assert!(rig.intent_is_open());
    assert_eq!(rig.version, version);
}

#[test]
fn a_removal_that_is_called_off_takes_its_failed_snapshots_with_it() {
    let is_ready =
        |rig: &Rig| rig.engine.context().is_recorded_as(&ObjectKey::new("shop", "web"), crate::model::Reason::Synced);
    let mut rig = Rig::new(vec![applied(Change::Slice, &slice("web", 2, [2]))]);
    for _ in 0..3 {
        rig.wait(1000);
        let job = rig.snapshots.remove(0);
        rig.give(Input::Kube(job, Err(cluster::Error::TimedOut)));
    }
    assert!(!is_ready(&rig));
    rig.see(applied(Change::Slice, &slice("web", 3, [1, 2])));
    rig.assert_idle_for(5000);
    assert!(is_ready(&rig));
}

#[test]
fn a_late_reply_does_not_hide_that_the_record_was_deleted() {
    for news in [gone(Change::Record), Change::Record(Event::Relisting)] {
        let mut rig = Rig::new(vec![]);
        let mut edited = binding("web");
        edited["metadata"]["generation"] = json!(2);
        edited["status"]["observedGeneration"] = json!(2);
        rig.engine.handle(Input::Cluster(None, applied(Change::Binding, &edited)), rig.now);
        let requests = rig.engine.step(rig.now).kube;
        rig.see(news);
        for (job, ask) in requests {
            if let Ask::PutRecord { record, .. } = ask {
                let current = Some(StoredRecord { version: Version(1), record: Some(record) });
                rig.give(Input::Kube(job, Ok(Answer::Record { applied: true, current })));
            }
        }
        rig.wait(3000);
        if !rig.calls.is_empty() {
            rig.read(&[1, 2]);
        }
        assert!(rig.version > 1, "the record was not written again");
    }
}

fn shared() -> Change {
    let mut shared = binding("web");
    shared["spec"]["multiClusterTargetGroup"] = json!(true);
    applied(Change::Binding, &shared)
}

impl Rig {
    fn show_ledger(&mut self, current: Ledger) {
        let (job, ask) = self.ledgers.remove(0);
        assert!(matches!(ask, LedgerAsk::Get), "{ask:?}");
        self.give(Input::Kube(job, Ok(Answer::Ledger { applied: true, current })));
    }
}

#[test]
fn a_ledger_that_an_earlier_term_asked_for_is_read_again() {
    let mut rig = Rig::new(vec![shared()]);
    rig.lead(2, 3600);
    rig.show_ledger(Ledger::default().with(uid(7), [target(1), target(2)].into(), true));
    assert!(matches!(rig.ledgers[..], [(_, LedgerAsk::Get)]), "{:?}", rig.ledgers);
}

#[test]
fn no_ledger_is_made_for_a_binding_that_the_last_leader_let_go() {
    for gone in [false, true] {
        let mut rig = Rig::new(vec![shared()]);
        rig.bindings_gone = gone;
        rig.show_ledger(Ledger::default());
        rig.wait(5000);
        assert_eq!(rig.ledgers.is_empty(), gone);
    }
}

#[test]
fn a_ledger_is_read_again_once_the_last_leaders_writes_have_landed() {
    let ledger = Ledger::default().with(uid(7), [target(1), target(2)].into(), true);
    let mut rig = Rig::succeed(vec![shared()]);
    rig.show_ledger(ledger.clone());
    rig.wait(9950);
    assert!(rig.ledgers.is_empty());
    rig.wait(50);
    rig.show_ledger(ledger);
    rig.wait(30_000);
    assert!(rig.ledgers.is_empty());
}

#[test]
fn an_intent_from_outside_ends_the_wait_after_a_refusal() {
    let mut rig = Rig::new(vec![]);
    let mut open = record("web", 1, &[1, 2]);
    open["status"]["intent"] = json!({"term": "resync/1"});
    rig.wait(5000);
    for _ in 0..2 {
        open["metadata"]["resourceVersion"] = json!(rig.version.to_string());
        rig.see(applied(Change::Record, &open));
        let job = rig.expect(Call::Members(Arn::parse(&arn("web")).unwrap()));
        rig.give(Input::Aws(job, Err(aws::Error { kind: aws::ErrorKind::Denied, message: String::new() })));
        rig.assert_idle_for(500);
    }
}

#[test]
fn a_new_leader_writes_down_what_a_deleted_record_listed_before_it_reads_the_group() {
    let mut rig = Rig::standing_by(json!({}), Vec::new());
    rig.step();
    let key = ObjectKey::new("shop", "web");
    rig.see(Change::Record(Event::Deleted(key.clone(), Version(1))));
    rig.take_over();
    assert!(rig.calls.is_empty());
    let written = rig.engine.context().index.record(&key).unwrap();
    assert_eq!(
        (&written.status.targets, &written.holdings().here.unconfirmed),
        (&None, &[target(1), target(2)].into())
    );
}

#[test]
fn a_standby_that_lists_a_restored_cluster_before_it_hears_of_the_restore_still_knows_its_targets() {
    let later =
        vec![applied(Change::Slice, &slice("web", 2, 1..=3)), applied(Change::Record, &record("web", 2, &[1, 2, 3]))];
    let mut rig = Rig::standing_by(json!({}), later);
    rig.step();
    let mut restored = record("web", 1, &[1, 2]);
    restored["metadata"]["resourceVersion"] = json!("1000000");
    rig.see(Change::Pod(Event::Deleted(ObjectKey::new("shop", "pod-3"), Version(1))));
    rig.see(applied(Change::Slice, &slice("web", 1, [1, 2])));
    rig.see(applied(Change::Record, &restored));
    rig.wait(2000);

    let epoch = rig.engine.epoch().next();
    rig.see(Change::Pod(Event::Rewound(epoch)));
    let group = rig.engine.groups().get(&Arn::parse(&arn("web")).unwrap()).unwrap();
    assert!(group.roster.get(&target(3)).is_some_and(|own| own.may_be_registered));
}
