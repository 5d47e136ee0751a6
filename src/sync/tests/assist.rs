//! When `assist` reads, when it steps in, and when it keeps out of the way.

use super::*;

const OTHERS: [&str; 3] = ["a", "b", "c"];

fn lbc_binding(name: &str, checkpoint: &str) -> Value {
    let mut binding = binding(name);
    binding["spec"]["targetType"] = json!("ip");
    binding["metadata"]["annotations"] = json!({"elbv2.k8s.aws/checkpoint": checkpoint});
    binding
}

fn assisted(name: &str) -> Vec<Change> {
    let mut record = record(name, 1, &[1, 2]);
    record["spec"]["assisted"] = json!(true);
    let own = [applied(Change::Binding, &lbc_binding(name, "digest")), applied(Change::Record, &record)];
    Rig::app(name).into_iter().chain(own).collect()
}

impl Rig {
    pub(super) fn assisting(lease: LbcLease) -> Self {
        let apps = ["web"].into_iter().chain(OTHERS).flat_map(assisted).collect();
        let mut rig = Self::with(json!({"mode": "assist", "audit": {"enabled": false}}), apps);
        rig.give(Input::Lbc(lease));
        rig.assert_idle_for(10_000);
        rig
    }

    /// Answers every read: groups in `done` hold pods 2 and 3, the others still 1 and 2.
    fn answer_reads(&mut self, done: &[&str]) {
        while let Some(position) = self.calls.iter().position(|job| matches!(job.call, Call::Members(_))) {
            let job = self.calls.remove(position);
            let is_done = done.iter().any(|name| job.call == Call::Members(Arn::parse(&arn(name)).unwrap()));
            self.give(Input::Aws(job, Ok(members(if is_done { &[2, 3] } else { &[1, 2] }))));
        }
    }

    fn wait_answering(&mut self, milliseconds: u64, done: &[&str]) {
        for _ in 0..milliseconds / 50 {
            self.wait(50);
            self.answer_reads(done);
        }
    }

    /// Whether a write to `web` is being prepared, which starts with a snapshot.
    fn steps_in(&self) -> bool {
        self.snapshots.iter().any(|job| job.key.name.as_str() == "web")
    }

    fn swap(&mut self, name: &str) {
        self.see(applied(Change::Slice, &slice(name, 2, [2, 3])));
    }

    /// LBC shows its progress on the other groups, twice a second.
    fn lbc_works_for(&mut self, milliseconds: u64) {
        for round in 0..milliseconds / 500 {
            let checkpoint = if round % 2 == 0 { "" } else { "digest" };
            for name in &OTHERS {
                self.see(applied(Change::Binding, &lbc_binding(name, checkpoint)));
            }
            self.wait_answering(500, &[]);
        }
    }
}

#[test]
fn a_change_that_lbc_makes_in_time_costs_one_read() {
    let mut rig = Rig::assisting(LbcLease::Live);
    rig.swap("web");
    rig.assert_idle_for(1950);
    rig.wait(50);
    rig.read(&[2, 3]);
    rig.assert_idle_for(60_000);
    assert!(rig.snapshots.is_empty());
}

#[test]
fn only_what_is_still_missing_is_written_and_a_missing_lease_gets_the_grace_too() {
    for lease in [LbcLease::Live, LbcLease::Unknown] {
        let mut rig = Rig::assisting(lease);
        rig.swap("web");
        rig.assert_idle_for(1950);
        rig.wait(50);
        rig.read(&[2]);
        rig.snapshot(&slice("web", 2, [2, 3]), &[]);
        assert!(rig.intent_is_open());
        rig.write(Operation::Register, &[3]);
        rig.assert_idle_for(60_000);
    }
}

#[test]
fn a_silent_lbc_gets_no_grace() {
    let mut rig = Rig::assisting(LbcLease::Silent);
    rig.swap("web");
    rig.read(&[1, 2]);
    rig.snapshot(&slice("web", 2, [2, 3]), &[]);
    rig.write(Operation::Register, &[3]);
    rig.write(Operation::Deregister, &[1]);
}

#[test]
fn what_an_lbc_with_fresher_watches_did_is_not_undone() {
    let mut rig = Rig::assisting(LbcLease::Silent);
    rig.see(applied(Change::Slice, &slice("web", 2, [1])));
    rig.read(&[3]);
    rig.snapshot(&slice("web", 3, [3]), &[]);
    rig.assert_idle_for(5000);
}

#[test]
fn a_target_that_came_and_went_within_the_grace_is_still_looked_for() {
    let mut rig = Rig::assisting(LbcLease::Live);
    rig.see(applied(Change::Slice, &slice("web", 2, [1, 2, 3])));
    rig.see(applied(Change::Slice, &slice("web", 3, [1, 2])));
    for _ in 0..2 {
        rig.wait(2000);
        rig.read(&[1, 2, 3]);
    }
    rig.snapshot(&slice("web", 3, [1, 2]), &[]);
    rig.write(Operation::Deregister, &[3]);
}

#[test]
fn a_backlog_is_left_to_lbc_until_its_progress_stops() {
    let mut rig = Rig::assisting(LbcLease::Live);
    for name in OTHERS.into_iter().chain(["web"]) {
        rig.swap(name);
    }
    rig.lbc_works_for(30_000);
    assert!(rig.snapshots.is_empty() && rig.calls.is_empty());
    rig.wait_answering(2500, &[]);
    assert!(rig.steps_in());
}

#[test]
fn reads_alone_show_the_progress_of_an_lbc_without_checkpoints() {
    let mut rig = Rig::assisting(LbcLease::Live);
    for name in OTHERS.into_iter().chain(["web"]) {
        rig.swap(name);
        rig.wait(50);
    }
    rig.wait_answering(3500, &OTHERS);
    assert!(!rig.steps_in());
    rig.wait_answering(1500, &OTHERS);
    assert!(rig.steps_in());
}

#[test]
fn a_group_with_no_live_target_or_that_lbc_passed_over_does_not_wait_for_the_backlog() {
    let mut rig = Rig::assisting(LbcLease::Live);
    for name in OTHERS {
        rig.swap(name);
    }
    rig.see(applied(Change::Slice, &slice("web", 2, [3])));
    rig.lbc_works_for(2500);
    assert!(rig.steps_in() && rig.snapshots.len() == 1);

    let mut rig = Rig::assisting(LbcLease::Live);
    rig.swap("a");
    rig.swap("web");
    rig.lbc_works_for(11_000);
    rig.wait_answering(1000, &["a"]);
    assert!(!rig.steps_in());
    rig.swap("b");
    rig.lbc_works_for(1500);
    assert!(rig.steps_in());
}

#[test]
fn instance_targets_follow_lbcs_rules_whatever_the_config_says() {
    let node = |name: &str, id: &str, ready: &str, labels: Value| {
        let mut node = node(ready);
        node["metadata"] = json!({"name": name, "labels": labels});
        node["spec"] = json!({"providerID": id, "unschedulable": true});
        applied(Change::Node, &node)
    };
    let mut binding = lbc_binding("web", "");
    let mut record = record("web", 1, &[]);
    let mut service = service("web", "http");
    binding["spec"]["targetType"] = json!("instance");
    record["spec"]["targetGroup"]["targetType"] = json!("instance");
    service["spec"]["ports"][0]["nodePort"] = json!(30080);
    let changes = vec![
        applied(Change::Binding, &binding),
        applied(Change::Record, &record),
        applied(Change::Service, &service),
        node("node", "i-1", "True", json!({"node-role.kubernetes.io/control-plane": ""})),
        node("master", "i-2", "True", json!({"node-role.kubernetes.io/master": ""})),
        node("joining", "", "False", json!({})),
    ];
    let mut rig = Rig::with(json!({"mode": "assist", "nodes": {"excludeCordoned": true}}), changes);
    let explain = |rig: &mut Rig| rig.engine.reporter(rig.now).explain(&ObjectKey::new("shop", "web")).unwrap();
    let explained = explain(&mut rig);
    let wanted: Vec<_> = explained.candidates.iter().filter(|it| it.wanted).map(|it| it.name.clone()).collect();
    assert_eq!((wanted, &*explained.binding.reason), (vec![Some("node".into())], "Syncing"));
    rig.see(node("joining", "", "True", json!({})));
    assert_eq!(&*explain(&mut rig).binding.reason, "LeftToLbc");
}

#[test]
fn own_does_not_trust_a_record_of_assist() {
    let mut rig = Rig::new(assisted("web").into_iter().chain([applied(Change::Binding, &binding("web"))]).collect());
    rig.wait(1000);
    rig.read(&[1, 2]);
    assert!(!rig.engine.context().index.record(&ObjectKey::new("shop", "web")).unwrap().spec.assisted);
}

#[test]
fn a_read_that_may_miss_the_last_leaders_write_is_repeated() {
    let mut rig = Rig::assisting(LbcLease::Live);
    rig.take_over();
    rig.swap("web");
    rig.wait_answering(4950, &["web"]);
    rig.wait(50);
    rig.read(&[2, 3]);
}

#[test]
fn a_doubt_about_a_group_that_is_left_to_lbc_costs_a_takeover_no_write() {
    let mut rig = Rig::assisting(LbcLease::Live);
    rig.give(Input::Leadership(None));
    let mut deleting = lbc_binding("web", "");
    let mut successor = lbc_binding("web", "");
    deleting["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    rig.see(applied(Change::Binding, &deleting));
    successor["spec"]["multiClusterTargetGroup"] = json!(true);
    rig.see(applied(Change::Binding, &successor));
    rig.lead(2, 3600);
    rig.assert_idle_for(10_000);
    assert!(!rig.intent_is_open());
}

#[test]
fn a_removal_with_a_deadline_does_not_wait_for_lbcs_backlog() {
    for has_a_deadline in [false, true] {
        let mut rig = Rig::assisting(LbcLease::Live);
        for name in OTHERS {
            rig.see(applied(Change::Slice, &slice(name, 2, [1, 2, 3])));
        }
        if has_a_deadline {
            rig.see(draining::deleted(1, 130, rig.now));
        }
        let mut slice = slice("web", 2, [1, 2]);
        slice["endpoints"][0]["conditions"] = json!({"ready": false, "terminating": true});
        rig.see(applied(Change::Slice, &slice));
        rig.lbc_works_for(5000);
        assert_eq!(rig.steps_in(), has_a_deadline);
    }
}
