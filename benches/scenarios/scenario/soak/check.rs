//! Holds every write against the promises. It knows the workload, the journal and the audit log, and nothing of tgsync.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use testbed::aws::{Action, Call, Target};

use super::churn::{GROUPS, Role};
use super::diary::Diary;
use super::faults::ClusterFault;
use super::history::{History, Object, Write};
use super::truth::Truth;
use crate::rig::{Rig, foreign_target};

/// The default of `leader.renewDeadline`, as a share of the Lease's duration.
const DEADLINE_SHARE: f64 = 0.8;
/// The default of `leader.maxLeaseDuration`.
const LONGEST_LEASE: Duration = Duration::from_secs(30);
/// What a request may take from the process to the simulator, on a busy machine.
const TRANSIT: Duration = Duration::from_millis(250);
/// A leader that is cut off works from what it last saw, until its deadline.
const REMOVAL_STALENESS: Duration = Duration::from_secs(5);
/// Registrations go on while a watch is down or silent, which `kubernetes.watchTimeout` bounds.
const REGISTRATION_STALENESS: Duration = Duration::from_secs(15);
/// A replica that starts while the Lease is gone cannot know of its holder, and may overlap it.
const DELETION_OVERLAP: Duration = Duration::from_secs(6);

/// Numbered as in docs/reliability.md.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    NoLiveRemoval = 1,
    Converges,
    Fenced,
    Isolation,
    Ownership,
    NoNeedlessWrite,
}

#[derive(Debug)]
pub struct Breach {
    pub promise: Promise,
    pub what: String,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "promise {}: {}", self.promise as u8, self.what)
    }
}

#[derive(Clone, Copy)]
pub struct Checker<'a> {
    pub rig: &'a Rig,
    pub truth: &'a Truth,
    pub history: &'a History,
    pub diary: &'a Diary,
    /// The end of the first sync.
    pub started: Instant,
    /// From here on nothing changed, and everything was right.
    pub quiet_from: Instant,
}

impl Checker<'_> {
    /// A write counts once it was sent, whatever became of it.
    pub fn check(&self, calls: &[Call]) -> Vec<Breach> {
        let in_aws = calls.iter().filter(|call| call.action.is_write()).flat_map(|call| self.check_call(call));
        in_aws.chain(self.history.other_writes.iter().filter_map(|write| self.check_kubernetes(write))).collect()
    }

    /// Forges one write against each rule, and fails unless every one is caught.
    pub fn prove_it_bites(&self, calls: &[Call]) -> anyhow::Result<()> {
        let real = calls.iter().find(|call| call.action.is_write()).context("the replicas made no write")?;
        let first = |role| (0..GROUPS).find(|group| Role::of(*group) == role).context("no group has that role");
        let forge = |action, group, target| Call {
            action,
            group: Some(self.rig.arn(group).to_owned()),
            targets: vec![target],
            ..real.clone()
        };
        let (still, shared) = (first(Role::Still)?, first(Role::Shared)?);
        let live = self.rig.app(still).wanted().pop_first().context("a still group has no pod")?;
        let forgeries = [
            (Promise::NoLiveRemoval, forge(Action::DeregisterTargets, still, live.clone())),
            (Promise::Fenced, Call { arrived: Instant::now() + LONGEST_LEASE, ..real.clone() }),
            (Promise::Ownership, forge(Action::DeregisterTargets, shared, foreign_target())),
            (Promise::Ownership, forge(Action::RegisterTargets, shared, live.clone())),
            (Promise::NoNeedlessWrite, forge(Action::RegisterTargets, still, live)),
        ];
        for (promise, call) in forgeries {
            let caught = self.check_call(&call).iter().any(|breach| breach.promise == promise);
            ensure!(caught, "the checker let a forged breach of {promise:?} pass: {call:?}");
        }
        let object = Object { resource: "targetgroupsyncs".to_owned(), name: self.rig.app(still).name().to_owned() };
        let write = Write {
            replica: real.caller.clone(),
            received: self.diary.wall_time(real.arrived),
            object,
            lasts: Duration::ZERO,
        };
        ensure!(self.check_kubernetes(&write).is_some(), "the checker let a forged write of a record pass");
        Ok(())
    }

    fn check_call(&self, call: &Call) -> Vec<Breach> {
        let Call { caller, action, targets, arrived, .. } = call;
        let mut faults: Vec<_> = self.check_fence(call).map(|why| (Promise::Fenced, why)).into_iter().collect();
        match (0..GROUPS).find(|group| call.group.as_deref() == Some(self.rig.arn(*group))) {
            Some(group) => {
                faults.extend(targets.iter().filter_map(|target| self.check_target(call, group, target)));
                if self.is_needless(group, *arrived >= self.quiet_from) {
                    faults.push((Promise::NoNeedlessWrite, "nothing had changed".to_owned()));
                }
            }
            None => faults.push((Promise::Ownership, "no binding names that group".to_owned())),
        }
        let (at, group) = (self.diary.wall_time(*arrived), call.group.as_deref().unwrap_or_default());
        let breach = |(promise, why)| Breach {
            promise,
            what: format!("{at:.3} {caller} {action:?} {group} {targets:?}: {why}"),
        };
        faults.into_iter().map(breach).collect()
    }

    fn check_target(&self, call: &Call, group: usize, target: &Target) -> Option<(Promise, String)> {
        if call.action == Action::RegisterTargets {
            let alive = self.truth.was_wanted(group, target, call.arrived, REGISTRATION_STALENESS);
            (!alive).then(|| (Promise::Ownership, format!("{target:?} was no ready pod of that group")))
        } else if *target == foreign_target() {
            Some((Promise::Ownership, format!("{target:?} is another cluster's")))
        } else {
            let dead = self.truth.was_withdrawn(group, target, call.arrived, REMOVAL_STALENESS);
            (!dead).then(|| (Promise::NoLiveRemoval, format!("{target:?} was live")))
        }
    }

    /// The server received each renewal after it was sent, so this deadline is no earlier than the replica's own.
    fn check_fence(&self, call: &Call) -> Option<String> {
        let at = self.diary.wall_time(call.arrived);
        let earlier = &self.history.lease_writes[..self.history.lease_writes.partition_point(|it| it.received <= at)];
        let Some(own) = earlier.iter().rposition(|write| write.replica == call.caller) else {
            return Some("it had never held the Lease".to_owned());
        };
        let renewed = earlier[own].received;
        if renewed + earlier[own].lasts.mul_f64(DEADLINE_SHARE) + TRANSIT < at {
            return Some(format!("its last renewal was at {renewed:.3}"));
        }
        let rival = earlier.get(own + 1).filter(|rival| rival.received + TRANSIT < at)?;
        let deletions = self.diary.times_of(ClusterFault::LeaseDeleted);
        let excused = deletions.iter().any(|deleted| (*deleted..*deleted + DELETION_OVERLAP).contains(&call.arrived));
        (!excused).then(|| format!("{} had taken the Lease at {:.3}", rival.replica, rival.received))
    }

    fn check_kubernetes(&self, Write { replica, received, object, .. }: &Write) -> Option<Breach> {
        // An event is named after its binding and a suffix, and a ledger after a prefix and its binding.
        let name = object.name.split('.').next().unwrap_or_default().trim_start_matches("aws-lbc-targets-");
        let group = (0..GROUPS).find(|group| self.rig.app(*group).name() == name)?;
        let is_quiet = *received >= self.diary.wall_time(self.quiet_from);
        (*received >= self.diary.wall_time(self.started) && self.is_needless(group, is_quiet)).then(|| Breach {
            promise: Promise::NoNeedlessWrite,
            what: format!("{received:.3} {replica} wrote {} {}: nothing had changed", object.resource, object.name),
        })
    }

    /// What AWS refuses is tried again, even when all is quiet.
    fn is_needless(&self, group: usize, is_quiet: bool) -> bool {
        match Role::of(group) {
            Role::Still => true,
            Role::Plain | Role::Shared => is_quiet,
            Role::Refusing | Role::Broken => false,
        }
    }
}
