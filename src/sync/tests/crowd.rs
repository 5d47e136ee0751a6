//! A rig with many applications, whose AWS and API server answer by themselves as a test has told them to.

use super::*;
use crate::{
    aws::{ErrorKind, Member},
    cluster::requests::NodeChoice,
    cluster::requests::StatusChange,
    model::{Target, Targets},
};

const LATENCY: Duration = Duration::from_millis(50);
const KUBE_TIMEOUT: Duration = Duration::from_secs(15);
const STEP: u64 = 10;

pub enum AwsDoes {
    Answer,
    AnswerAfter(Duration),
    Fail(ErrorKind, String),
}

pub enum KubeDoes {
    Answer,
    Hang,
    Refuse(&'static str),
}

type KubeRule = Box<dyn Fn(&ObjectKey, &Ask) -> KubeDoes>;

/// Its applications are numbered, and begin with one pod of the same number each.
pub struct Crowd {
    pub rig: Rig,
    pub aws_does: Box<dyn Fn(&Call) -> AwsDoes>,
    pub kube_does: KubeRule,
    pub members: BTreeMap<Arn, Targets>,
    /// Every other member is `initial`.
    pub healthy: Targets,
    pub calls: Vec<(Instant, Call)>,
    pub asks: Vec<(Instant, ObjectKey, Ask)>,
    replies: Vec<(Instant, Input)>,
    generation: i64,
}

pub fn name(app: u32) -> String {
    format!("app-{app}")
}

pub fn group(app: u32) -> Arn {
    Arn::parse(&arn(&name(app))).unwrap()
}

pub fn key(app: u32) -> ObjectKey {
    ObjectKey::new("shop", &name(app))
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Whether the call is a write for one of `apps`.
pub fn writes_to(call: &Call, mut apps: std::ops::Range<u32>) -> bool {
    matches!(call, Call::Write(arn, ..) if apps.any(|app| group(app) == *arn))
}

impl Crowd {
    pub fn new(apps: u32) -> Self {
        Self::with(apps, |_, _| {})
    }

    /// `edit` gets each application's binding, record and Service.
    pub fn with(apps: u32, edit: impl Fn(u32, &mut [Value; 3])) -> Self {
        let mut changes = Vec::new();
        let mut members = BTreeMap::new();
        for app in 0..apps {
            let mut objects = [binding(&name(app)), record(&name(app), 1, &[app]), service(&name(app), "http")];
            edit(app, &mut objects);
            let [binding, record, service] = objects;
            changes.extend([applied(Change::Binding, &binding), applied(Change::Service, &service)]);
            changes.extend([applied(Change::Slice, &slice(&name(app), 1, [app])), applied(Change::Pod, &pod(app))]);
            changes.push(applied(Change::Record, &record));
            members.insert(group(app), serde_json::from_value(record["status"]["targets"].clone()).unwrap());
        }
        let mut rig = Rig::standing_by(json!({"audit": {"enabled": false}}), changes);
        rig.delays = |_| true;
        rig.lead(1, 3600);
        Self {
            rig,
            aws_does: Box::new(|_| AwsDoes::Answer),
            kube_does: Box::new(|_, _| KubeDoes::Answer),
            members,
            healthy: Targets::new(),
            calls: Vec::new(),
            asks: Vec::new(),
            replies: Vec::new(),
            generation: 1,
        }
    }

    pub fn now(&self) -> Instant {
        self.rig.now.mono
    }

    /// Makes these the application's pods, all ready.
    pub fn publish(&mut self, app: u32, pods: impl IntoIterator<Item = u32> + Clone) {
        for number in pods.clone() {
            self.rig.engine.handle(Input::Cluster(None, applied(Change::Pod, &pod(number))), self.rig.now);
        }
        self.publish_with(app, pods, |_| {});
    }

    pub fn publish_with(&mut self, app: u32, pods: impl IntoIterator<Item = u32>, edit: impl FnOnce(&mut Value)) {
        self.generation += 1;
        let mut slice = slice(&name(app), self.generation, pods);
        edit(&mut slice);
        self.rig.see(applied(Change::Slice, &slice));
    }

    /// Gives the application a second pod, and returns how long that takes to reach its group.
    pub fn time_to_add_a_pod(&mut self, app: u32) -> Duration {
        let new = 50_000 + self.generation as u32;
        self.publish(app, [app, new]);
        self.time_until(|crowd| crowd.has(app, target(new)))
    }

    pub fn has(&self, app: u32, target: Target) -> bool {
        self.members[&group(app)].contains(&target)
    }

    pub fn writes_since(&self, start: Instant) -> usize {
        self.calls.iter().filter(|(at, call)| *at >= start && matches!(call, Call::Write(..))).count()
    }

    pub fn time_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Duration {
        let start = self.now();
        while !is_done(self) {
            assert!(self.now() - start < seconds(300), "it never happens");
            self.step();
        }
        self.now() - start
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.now() + span;
        while self.now() < end {
            self.step();
        }
    }

    fn step(&mut self) {
        for job in std::mem::take(&mut self.rig.calls) {
            self.call_aws(job);
        }
        for (job, ask) in std::mem::take(&mut self.rig.delayed) {
            self.call_kubernetes(job, ask);
        }
        self.rig.wait(STEP);
        let now = self.now();
        for (_, reply) in self.replies.extract_if(.., |(at, _)| *at <= now) {
            self.rig.give(reply);
        }
    }

    fn call_aws(&mut self, job: AwsJob) {
        self.calls.push((self.now(), job.call.clone()));
        let (took, result) = match (self.aws_does)(&job.call) {
            AwsDoes::Answer => (LATENCY, Ok(self.apply(&job.call))),
            AwsDoes::AnswerAfter(took) if took < job.timeout => (took, Ok(self.apply(&job.call))),
            AwsDoes::AnswerAfter(_) => (job.timeout, Err(aws::Error::timed_out())),
            AwsDoes::Fail(kind, message) => (LATENCY, Err(aws::Error { kind, message })),
        };
        self.replies.push((self.now() + took, Input::Aws(job, result)));
    }

    fn apply(&mut self, call: &Call) -> Reply {
        if let Call::Lookup(..) = call {
            let info = |arn| json!({"arn": arn, "targetType": "ip", "ipAddressType": "ipv4"});
            let groups = self.members.keys().map(|arn| serde_json::from_value(info(arn)).unwrap());
            return Reply::Groups { groups: groups.collect(), next: None };
        }
        let (Call::Write(arn, ..) | Call::Members(arn)) = call else { panic!("{call:?}") };
        let members = self.members.entry(arn.clone()).or_default();
        match call {
            Call::Write(_, Operation::Register, targets, _) => members.extend(targets),
            Call::Write(_, Operation::Deregister, targets, _) => members.retain(|member| !targets.contains(member)),
            _ => {
                let health = |it| if self.healthy.contains(it) { Health::Healthy } else { Health::Initial };
                let listed = members.iter().map(|it| (*it, Member { health: health(it), ..Member::default() }));
                return Reply::Members(listed.collect());
            }
        }
        Reply::Written
    }

    fn call_kubernetes(&mut self, job: KubeJob, ask: Ask) {
        self.asks.push((self.now(), job.key.clone(), ask.clone()));
        let (took, result) = match (self.kube_does)(&job.key, &ask) {
            KubeDoes::Answer => (Duration::ZERO, Ok(self.answer(&job.key, ask))),
            KubeDoes::Hang => (KUBE_TIMEOUT, Err(cluster::Error::TimedOut)),
            KubeDoes::Refuse(message) => {
                let status = serde_json::from_value(json!({"code": 403, "message": message})).unwrap();
                (Duration::ZERO, Err(cluster::Error::Refused(status)))
            }
        };
        self.replies.push((self.now() + took, Input::Kube(job, result)));
    }

    /// The index stands in for the API server's store.
    fn answer(&mut self, key: &ObjectKey, ask: Ask) -> Answer {
        self.rig.version += 1;
        let version = Version(self.rig.version);
        let index = &self.rig.engine.context().index;
        let mut binding = cluster::binding::Binding { version, ..index.binding(key).unwrap().clone() };
        match ask {
            Ask::PutRecord { record, .. } => {
                return Answer::Record { applied: true, current: Some(StoredRecord { version, record: Some(record) }) };
            }
            Ask::Snapshot { pods, nodes, .. } => return Answer::Snapshot(Box::new(self.snapshot(key, pods, nodes))),
            Ask::Ledger(LedgerAsk::Put(ledger)) => {
                return Answer::Ledger { applied: true, current: Ledger { version: Some(version), ..ledger } };
            }
            Ask::Ledger(_) => return Answer::Ledger { applied: true, current: Ledger::default() },
            Ask::SetGate { .. } => return Answer::Gate { stored_at: Some(version) },
            Ask::SetStatus { change: StatusChange { observed_generation, conditions, .. }, .. } => {
                binding.observed_generation = observed_generation.or(binding.observed_generation);
                binding.conditions = conditions.into();
            }
            _ => return Answer::Done,
        }
        Answer::Binding { applied: true, current: Some(Box::new(binding)) }
    }

    fn snapshot(&self, key: &ObjectKey, pods: Vec<crate::model::Name>, nodes: NodeChoice) -> Snapshot {
        let index = &self.rig.engine.context().index;
        let pod = |name: &_| index.pod(&key.namespace, name).cloned();
        let mut snapshot = Snapshot {
            binding: index.binding(key).cloned(),
            service: index.service(key).cloned(),
            slices: index.slices(key).into_iter().cloned().collect(),
            pods: pods.into_iter().map(|name| (name.clone(), pod(&name))).collect(),
            ..Snapshot::default()
        };
        match nodes {
            NodeChoice::All => {
                snapshot.nodes = Some(index.nodes().into_iter().map(|(name, it)| (name.clone(), it.clone())).collect());
            }
            NodeChoice::Named(names) => {
                snapshot.named_nodes =
                    names.into_iter().map(|name| (name.clone(), index.node(&name).cloned())).collect();
            }
        }
        snapshot
    }
}
