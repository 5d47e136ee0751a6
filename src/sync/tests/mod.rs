//! The engine against scripted events, in time that the test sets.

mod assist;
mod brake;
mod crowd;
mod decisions;
mod draining;
mod flapping;
mod gates;
mod handover;
mod isolation;
mod nodes;
mod pacing;
mod races;
mod reporting;
mod rollouts;
mod size;
mod slow_aws;
mod witnesses;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::*;
use crate::{
    aws::{self, Call, Reply},
    cluster::{
        self, View,
        fixtures::{applied, node, parse, pod, service, slice, target, uid},
        index::Change,
        ledger::{Ledger, LedgerAsk},
        objects::{StoredRecord, Truth},
        pod::GATE_PREFIX,
        requests::{Answer, Ask, Snapshot},
        watch::Event,
    },
    config::Config,
    leader::{Fence, Leadership, lbc::LbcLease},
    model::{Arn, Health, Instant, Now, ObjectKey, Operation, Reason, Term, Timestamp, Version},
    security_groups::{RuleRequest, Update},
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
            "writer": "earlier/1", "reconciledAt": time, "endpointsChangedAt": time,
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
    /// Requests about ledgers, left to the test.
    ledgers: Vec<(KubeJob, LedgerAsk)>,
    version: u64,
    /// Writes of the record time out.
    records_fail: bool,
    /// The API server no longer has the bindings.
    bindings_gone: bool,
    /// How many hosts security group rules were last asked for, and the fewest so far.
    hosts: usize,
    fewest_hosts: usize,
    /// What a gate was last set to.
    gate: Option<Truth>,
    /// Chooses the requests whose replies the test gives itself, when it likes.
    delays: fn(&Ask) -> bool,
    delayed: Vec<(KubeJob, Ask)>,
    /// When the engine has asked to be stepped. Time alone steps it at no other moment.
    wake: Option<Instant>,
    decisions: Vec<Action>,
}

impl Rig {
    fn new(changes: Vec<Change>) -> Self {
        Self::with(json!({}), changes)
    }

    fn with(config: Value, changes: Vec<Change>) -> Self {
        let mut rig = Self::standing_by(config, changes);
        if !rig.engine.context().policy.is_dry() {
            rig.lead(1, 3600);
        }
        rig.step();
        rig
    }

    fn standing_by(mut config: Value, changes: Vec<Change>) -> Self {
        config["clusterName"] = json!("test");
        let config: Config = serde_json::from_value(config).unwrap();
        let now = Now::read();
        let policy = Policy::of(config.mode);
        let mut engine = Engine::new(Arc::new(config), policy, now);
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
        for change in all.chain(changes).chain(listed) {
            engine.handle(Input::Cluster(None, change), now);
        }
        Self {
            engine,
            now,
            calls: Vec::new(),
            snapshots: Vec::new(),
            ledgers: Vec::new(),
            version: 1,
            records_fail: false,
            bindings_gone: false,
            hosts: 0,
            fewest_hosts: usize::MAX,
            gate: None,
            delays: |_| false,
            delayed: Vec::new(),
            wake: None,
            decisions: Vec::new(),
        }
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
        self.give(Input::Leadership(Some(Leadership { term: Term::new("me", term), fence, succeeds: None })));
    }

    /// Takes over from a leader that may have written until now.
    fn take_over(&mut self) {
        let term = Term::new("me", 2);
        let fence = Fence::new(self.now.mono + Duration::from_secs(3600));
        self.give(Input::Leadership(Some(Leadership { term, fence, succeeds: Some(self.now.mono) })));
    }

    fn see(&mut self, change: Change) {
        self.give(Input::Cluster(None, change));
    }

    fn give(&mut self, input: Input) {
        self.engine.handle(input, self.now);
        self.step();
    }

    /// Calls on groups are left to the test.
    fn step(&mut self) {
        let outbox = self.engine.step(self.now);
        self.wake = outbox.wake;
        self.decisions.extend(outbox.decisions.into_iter().map(|decision| decision.action));
        self.calls.extend(outbox.aws.into_iter().filter(|job| !matches!(job.call, Call::Page(..) | Call::Probe)));
        for update in outbox.rules {
            if let Update::Request { request: RuleRequest::Rules(access), .. } = update {
                self.hosts = access.hosts.len();
                self.fewest_hosts = self.fewest_hosts.min(self.hosts);
            }
        }
        for (job, ask) in outbox.kube {
            self.serve(job, ask);
        }
    }

    /// Answers a request at once, unless it is delayed. Snapshots and ledgers are left to the test.
    fn serve(&mut self, job: KubeJob, ask: Ask) {
        let result = match ask {
            _ if (self.delays)(&ask) => return self.delayed.push((job, ask)),
            Ask::Snapshot { .. } => return self.snapshots.push(job),
            Ask::Ledger(ask) => return self.ledgers.push((job, ask)),
            Ask::PutRecord { .. } | Ask::SetStatus { .. } if self.records_fail => Err(cluster::Error::TimedOut),
            Ask::PutRecord { record, .. } => {
                self.version += 1;
                let current = Some(StoredRecord { version: Version(self.version), record: Some(record) });
                Ok(Answer::Record { applied: true, current })
            }
            Ask::SetStatus { .. } => {
                let unchanged = self.engine.context().index.binding(&job.key).unwrap().clone();
                Ok(Answer::StatusWithoutConditions(Box::new(unchanged)))
            }
            Ask::GetBinding if self.bindings_gone => Ok(Answer::Binding { applied: false, current: None }),
            Ask::SetGate { gate, .. } => {
                self.gate = Some(gate.status);
                Ok(Answer::Gate { stored_at: Some(Version(50)) })
            }
            _ => Ok(Answer::Done),
        };
        self.give(Input::Kube(job, result));
    }

    fn wait(&mut self, milliseconds: u64) {
        let end = self.now.mono + Duration::from_millis(milliseconds);
        while let Some(wake) = self.wake.filter(|wake| *wake <= end) {
            assert!(wake > self.now.mono, "the engine asks for a step that it has just had");
            self.now.mono = wake;
            self.step();
        }
        self.now.mono = end;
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
            ..Snapshot::default()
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

    fn read_health(&mut self, pods: &[(u32, Health)]) {
        let job = self.expect(Call::Members(Arn::parse(&arn("web")).unwrap()));
        let member =
            |(pod, health): &(u32, Health)| (target(*pod), aws::Member { health: *health, ..Default::default() });
        self.give(Input::Aws(job, Ok(Reply::Members(pods.iter().map(member).collect()))));
    }

    fn assert_idle_for(&mut self, milliseconds: u64) {
        self.wait(milliseconds);
        assert!(self.calls.is_empty(), "{:?}", self.calls);
    }

    fn intent_is_open(&self) -> bool {
        self.engine.context().index.record(&ObjectKey::new("shop", "web")).unwrap().status.intent.is_some()
    }
}
