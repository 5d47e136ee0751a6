//! What every part of the engine goes by: the settings, the role, the cluster and the time.

mod installs;
mod policy;
mod role;
mod timeouts;

use std::sync::Arc;

use installs::OtherInstalls;
pub use installs::Rival;
pub use policy::{GatePolicy, KubeWrites, Policy, WriteTiming};
pub use role::Role;
use timeouts::CallTimeouts;

use crate::{
    api::record::Record,
    cluster::index::Index,
    config::{self, Config},
    leader::{Fitness, Impairment},
    model::{Instant, Now, ObjectKey, Problem, Reason, RewindCount, Safeguard, Timestamp},
    plan::TargetRules,
};

pub struct Context {
    pub config: Arc<Config>,
    pub policy: Policy,
    pub role: Role,
    pub index: Index,
    pub installs: OtherInstalls,
    pub timeouts: CallTimeouts,
    /// `None` until the Lease has been seen.
    pub rewinds: Option<RewindCount>,
    /// The time of the input or step that is being handled. No part reads a clock.
    pub now: Instant,
    /// The same moment, for dating records.
    pub wall: Timestamp,
    /// The process is about to exit: start nothing new, and close the open intents.
    pub stopping: bool,
    /// The Lease says that nothing is to be written to AWS.
    pub is_paused: bool,
}

impl Context {
    pub fn new(config: Arc<Config>, policy: Policy, now: Now) -> Self {
        let role = if policy.is_dry() { Role::DryRun } else { Role::Standby };
        let index = Index::new(policy.feeds(&config));
        Self {
            timeouts: CallTimeouts::new(*config.aws.call_timeout),
            installs: OtherInstalls::default(),
            config,
            policy,
            role,
            index,
            rewinds: None,
            now: now.mono,
            wall: now.wall,
            stopping: false,
            is_paused: false,
        }
    }

    /// As far as its view of the cluster goes.
    pub fn fitness(&self) -> Fitness {
        if self.stopping || !self.index.feeds.is_synced() || self.index.feeds.is_rewinding() {
            Fitness::Unfit
        } else if self.index.feeds.is_warm() {
            Fitness::Warm
        } else {
            Fitness::Impaired(Impairment::StaleView)
        }
    }

    /// From then on, a read shows every write that has left by now.
    pub fn writes_show_at(&self) -> Instant {
        self.now + self.timeouts.longest(self.now) + *self.config.aws.read_lag
    }

    /// From then on, a read shows every write of the term before this one.
    pub fn earlier_writes_show_at(&self) -> Option<Instant> {
        Some(self.role.leadership()?.succeeds? + self.timeouts.of_earlier_terms() + *self.config.aws.read_lag)
    }

    /// Places another machine's timestamp on the local clock.
    pub fn instant_of(&self, time: Timestamp) -> Instant {
        Now { mono: self.now, wall: self.wall }.instant_of(time)
    }

    /// Whether a binding is paused, by itself or with the whole install.
    pub fn has_paused(&self, key: &ObjectKey) -> bool {
        self.is_paused || self.index.binding(key).is_some_and(|binding| binding.is_paused)
    }

    /// The brake's settings, where it applies.
    pub fn brake(&self) -> Option<&config::Brake> {
        let applies = self.config.brake.enabled && self.policy.targets == TargetRules::Own;
        applies.then_some(&self.config.brake)
    }

    /// Who has the binding, if another install of tgsync does.
    pub fn other_install_of(&self, key: &ObjectKey) -> Option<Problem> {
        let rival = self.installs.rival_for(key, &self.index)?;
        let message = format!("{rival} has this binding: give each install a scope of its own, or uninstall one");
        Some(Problem::new(Reason::OtherInstall, message))
    }

    /// The binding's record, unless it is that of an earlier binding of the same name.
    pub fn own_record(&self, key: &ObjectKey) -> Option<&Record> {
        let binding = self.index.binding(key)?;
        self.index.record(key).filter(|record| record.spec.binding_uid == binding.uid)
    }

    /// Whether a restore of etcd may have brought the record back, so that its group has moved on without it.
    pub fn is_restored(&self, record: &Record) -> bool {
        let is_from_before = self.rewinds.is_some_and(|count| count != record.holdings().rewinds);
        (is_from_before || self.index.feeds.is_rewinding()) && !Safeguard::RestoredRecords.is_removed()
    }

    /// Whether the `Ready` condition of the binding's record gives this reason.
    pub fn is_recorded_as(&self, key: &ObjectKey, reason: Reason) -> bool {
        self.own_record(key).and_then(Record::ready).is_some_and(|ready| ready.has_reason(reason))
    }
}
