//! Orders of events that real watches and replies produce only by chance, scripted one by one.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::*;
use crate::{
    aws::{Call, Reply},
    cluster::{
        fixtures::{applied, node, parse, pod, service, slice, target, uid},
        objects::StoredRecord,
        requests::Snapshot,
        watch::Event,
    },
    model::{Operation, Timestamp, Version},
};

fn arn(name: &str) -> String {
    format!("arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/{name}/1")
}

fn binding(name: &str) -> Value {
    json!({
        "metadata": {"namespace": "shop", "name": name, "uid": uid(7), "generation": 1, "finalizers": [crate::api::binding::FINALIZER]},
        "spec": {"targetGroupARN": arn(name), "serviceRef": {"name": name, "port": 80}},
        "status": {"observedGeneration": 1},
    })
}

/// A closed record of an earlier leader, which had the slice at `generation`.
fn record(name: &str, generation: i64, pods: &[u32]) -> Value {
    let time = Timestamp::default();
    json!({
        "metadata": {"namespace": "shop", "name": name, "resourceVersion": "1"},
        "spec": {
            "format": 1, "bindingUID": uid(7), "bindingGeneration": 1,
            "targetGroup": {"arn": arn(name), "targetType": "ip", "ipAddressType": "ipv4"},
        },
        "status": {
            "writer": "earlier/1", "reconciledAt": time,
            "targets": pods.iter().map(|pod| target(*pod)).collect::<Vec<_>>(),
            "slices": [{"uid": uid(0), "generation": generation}],
            "conditions": [{"type": "Ready", "status": "True", "reason": "Synced", "message": "", "lastTransitionTime": time}],
        },
    })
}

fn members(pods: &[u32]) -> Reply {
    Reply::Members(pods.iter().map(|pod| (target(*pod), Default::default())).collect())
}

/// A leading engine whose group `web` holds pods 1 and 2, of the pods 1 to 3 that exist.
struct Rig {
    engine: Engine,
    now: Now,
    calls: Vec<AwsJob>,
    snapshots: Vec<KubeJob>,
    version: u64,
    /// Writes of the record time out.
    records_fail: bool,
    /// How many hosts security group rules were last asked for, and the fewest so far.
    hosts: usize,
    fewest_hosts: usize,
}

impl Rig {
    fn new(changes: Vec<Change>) -> Self {
        let config: Config = serde_json::from_value(json!({"clusterName": "test"})).unwrap();
        let now = Now::read();
        let mut engine = Engine::new(Arc::new(config), Arc::new(Metrics::new("test").unwrap()), now.mono);
        let listed = [
            Change::Binding(Event::Relisted),
            Change::Record(Event::Relisted),
            Change::Service(Event::Relisted),
            Change::Slice(Event::Relisted),
            Change::Pod(Event::Relisted),
            Change::Node(Event::Relisted),
        ];
        let pods = (1..=3).map(|number| applied(Change::Pod, &pod(number)));
        let all = Self::app("web").into_iter().chain(pods).chain([applied(Change::Node, &node("True"))]);
        all.chain(changes).chain(listed).for_each(|change| engine.handle(Input::Cluster(None, change), now));
        let mut rig = Self {
            engine,
            now,
            calls: Vec::new(),
            snapshots: Vec::new(),
            version: 1,
            records_fail: false,
            hosts: 0,
            fewest_hosts: usize::MAX,
        };
        rig.lead(1, 3600);
        rig
    }

    fn app(name: &str) -> Vec<Change> {
        vec![
            applied(Change::Binding, &binding(name)),
            applied(Change::Record, &record(name, 1, &[1, 2])),
            applied(Change::Service, &service(name, "http")),
            applied(Change::Slice, &slice(name, 1, [1, 2])),
        ]
    }

    fn lead(&mut self, term: u64, seconds: u64) {
        let fence = Fence::new(self.now.mono + Duration::from_secs(seconds));
        self.give(Input::Leadership(Some(Leadership { term: Term::new("me", term), fence })));
    }

    fn see(&mut self, change: Change) {
        self.give(Input::Cluster(None, change));
    }

    fn give(&mut self, input: Input) {
        self.engine.handle(input, self.now);
        self.step();
    }

    /// Answers writes to Kubernetes at once. Snapshots and calls on groups are left to the test.
    fn step(&mut self) {
        for command in self.engine.step(self.now).0 {
            match command {
                Command::Aws(job) if matches!(job.call, Call::Page(..)) => {}
                Command::Network(network::Update::Wish { wish: network::Wish::Rules(need), .. }) => {
                    self.hosts = need.hosts.len();
                    self.fewest_hosts = self.fewest_hosts.min(self.hosts);
                }
                Command::Network(_) => {}
                Command::Aws(job) => self.calls.push(job),
                Command::Kube(job, Ask::Snapshot { .. }, _) => self.snapshots.push(job),
                Command::Kube(job, Ask::PutRecord { .. }, _) if self.records_fail => {
                    self.give(Input::Kube(job, Err(watch::Error::TimedOut)));
                }
                Command::Kube(job, Ask::PutRecord { record, .. }, _) => {
                    self.version += 1;
                    let current = Some(StoredRecord { version: Version(self.version), record: Some(record) });
                    self.give(Input::Kube(job, Ok(Answer::Record { applied: true, current })));
                }
                Command::Kube(job, ..) => self.give(Input::Kube(job, Ok(Answer::Done))),
            }
        }
    }

    fn wait(&mut self, milliseconds: u64) {
        for _ in 0..milliseconds / 50 {
            self.now.mono += Duration::from_millis(50);
            self.step();
        }
    }

    /// Answers the one snapshot that has been asked for.
    fn snapshot(&mut self, slice: &Value, pods: &[(u32, bool)]) {
        assert_eq!((self.snapshots.len(), self.calls.len()), (1, 0), "{:?}", self.calls);
        let fetched = |(number, exists): &(u32, bool)| {
            let (key, pod) = parse(&pod(*number));
            (key.name, exists.then_some(pod))
        };
        let snapshot = Snapshot {
            binding: Some(parse(&binding("web")).1),
            service: Some(parse(&service("web", "http")).1),
            slices: vec![parse(slice).1],
            pods: pods.iter().map(fetched).collect(),
            nodes: None,
        };
        let job = self.snapshots.remove(0);
        self.give(Input::Kube(job, Ok(Answer::Snapshot(Box::new(snapshot)))));
    }

    /// Takes the one call that has left, which must be `expected`.
    fn expect(&mut self, expected: Call) -> AwsJob {
        assert_eq!(self.calls.iter().map(|job| &job.call).collect::<Vec<_>>(), [&expected]);
        self.calls.remove(0)
    }

    fn expect_write(&mut self, operation: Operation, pods: &[u32]) -> AwsJob {
        self.expect(Call::Write(
            Arn::parse(&arn("web")).unwrap(),
            operation,
            pods.iter().map(|pod| target(*pod)).collect(),
            BTreeMap::new(),
        ))
    }

    fn write(&mut self, operation: Operation, pods: &[u32]) {
        let job = self.expect_write(operation, pods);
        self.give(Input::Aws(job, Ok(Reply::Written)));
    }

    fn read(&mut self, pods: &[u32]) {
        let job = self.expect(Call::Members(Arn::parse(&arn("web")).unwrap()));
        self.give(Input::Aws(job, Ok(members(pods))));
    }

    fn assert_idle_for(&mut self, milliseconds: u64) {
        self.wait(milliseconds);
        assert!(self.calls.is_empty(), "{:?}", self.calls);
    }

    fn intent_is_open(&self) -> bool {
        self.engine.index.record(&ObjectKey::new("shop", "web")).unwrap().status.intent.is_some()
    }
}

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
fn a_replacement_whose_pod_is_late_is_still_registered_first() {
    let mut rig = Rig::new(vec![]);
    rig.see(applied(Change::Slice, &slice("web", 2, [2, 4])));
    rig.snapshot(&slice("web", 2, [2, 4]), &[(4, true)]);
    rig.write(Operation::Register, &[4]);
    rig.write(Operation::Deregister, &[1]);
}

#[test]
fn a_service_that_the_index_lacks_empties_nothing_if_it_exists() {
    let mut rig = Rig::new(vec![Change::Service(Event::Deleted(ObjectKey::new("shop", "web"), Version(1)))]);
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
    assert_eq!(rig.snapshots.len(), 1, "a port that the slices never get must not hold them for ever");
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
    rig.assert_idle_for(4950);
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
    let open = rig.engine.index.stored_record(&key).unwrap().clone();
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
    let stored = rig.engine.index.record(&ObjectKey::new("shop", "web")).unwrap();
    assert!(stored.has_intent_of(&Term::new("me", 1)));
    rig.wait(100);
    rig.read(&[1, 2]);
    rig.wait(5000);
    rig.read(&[1, 2]);
}

#[test]
fn the_audit_keeps_to_a_fifth_of_the_reads_and_to_once_a_minute() {
    for (groups, expected) in [(10, 30..=30), (400, 355..=360)] {
        let mut rig = Rig::new((1..groups).flat_map(|number| Rig::app(&format!("app-{number}"))).collect());
        let mut audits = BTreeMap::<Arn, Vec<Instant>>::new();
        for _ in 0..239 * 20 {
            rig.wait(50);
            for job in std::mem::take(&mut rig.calls) {
                let Call::Members(arn) = &job.call else { panic!("{job:?}") };
                audits.entry(arn.clone()).or_default().push(rig.now.mono);
                rig.give(Input::Aws(job, Ok(members(&[1, 2]))));
            }
        }
        assert!(expected.contains(&audits.values().map(Vec::len).sum::<usize>()), "{groups}: {}", audits.len());
        let gaps = audits.values().flat_map(|times| times.windows(2).map(|pair| pair[1] - pair[0]));
        assert!(gaps.min().is_none_or(|gap| gap >= Duration::from_secs(60)));
        assert_eq!(rig.version, 1);
    }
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
