//! What the mode means. Only the constructors here look at the mode itself.

use std::collections::BTreeSet;

use crate::{
    cluster::feeds::{Feed, Kind},
    config::{Config, Mode},
    model::ObjectKey,
    plan::TargetRules,
};

#[derive(Clone, Debug)]
pub struct Policy {
    pub targets: TargetRules,
    pub writes: WriteTiming,
    pub kube_writes: KubeWrites,
    pub gates: GatePolicy,
    pub manages_security_groups: bool,
    /// LBC is at work on the same groups, and on the same quota.
    pub runs_beside_lbc: bool,
    /// It would fight a running LBC over the targets.
    excludes_lbc: bool,
    /// The mode is `own`, and behaves as `assist` for as long as LBC runs.
    pub yields_to_lbc: bool,
    /// It audits the groups and lists their tags, which is of use only to a process that stays.
    pub does_background_work: bool,
    /// If given, only this binding's group is read.
    pub focus: Option<ObjectKey>,
    watches_records: bool,
}

/// When a target that is out of place is written to AWS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteTiming {
    AtOnce,
    /// Only if a read finds it still out of place once LBC has had its turn.
    AfterLbc,
    Never,
}

/// What is written to Kubernetes for a binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KubeWrites {
    All,
    /// The binding, its finalizer and its ledger are LBC's.
    RecordOnly,
    /// The same, but tgsync still takes its finalizer off the ledger and its conditions off the binding, which LBC would not.
    HandingBack,
    Nothing,
}

/// What is done with the readiness gates of pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GatePolicy {
    /// Each shows its target's health, and is released when its binding is gone.
    Manage,
    /// Those of healthy targets are opened once LBC is late. LBC writes every other state.
    OpenAfterLbc,
    Leave,
}

impl Policy {
    pub fn of(mode: Mode) -> Self {
        let own = Self {
            targets: TargetRules::Own,
            writes: WriteTiming::AtOnce,
            kube_writes: KubeWrites::All,
            gates: GatePolicy::Manage,
            manages_security_groups: true,
            runs_beside_lbc: false,
            excludes_lbc: true,
            yields_to_lbc: false,
            does_background_work: true,
            focus: None,
            watches_records: true,
        };
        match mode {
            Mode::Own => own,
            Mode::Assist => Self {
                targets: TargetRules::Lbc,
                writes: WriteTiming::AfterLbc,
                kube_writes: KubeWrites::RecordOnly,
                gates: GatePolicy::OpenAfterLbc,
                manages_security_groups: false,
                runs_beside_lbc: true,
                excludes_lbc: false,
                ..own
            },
            // It must work without the records' CRD.
            Mode::Observe => Self { runs_beside_lbc: true, watches_records: false, ..own.made_dry() },
        }
    }

    /// Whether a running LBC would change this policy.
    pub fn would_yield_to_lbc(&self, config: &Config) -> bool {
        self.excludes_lbc && config.lbc.refuse_while_live
    }

    /// The policy to change to, if LBC's coming or going calls for another.
    pub fn changed_for_lbc(&self, config: &Config, lbc_runs: bool) -> Option<Self> {
        if lbc_runs && self.would_yield_to_lbc(config) {
            return Some(Self { yields_to_lbc: true, kube_writes: KubeWrites::HandingBack, ..Self::of(Mode::Assist) });
        }
        (!lbc_runs && self.yields_to_lbc).then(|| Self::of(config.mode))
    }

    /// For a command that reads each group once, or only that of `focus`, and plans as this policy would.
    pub fn survey(self, focus: Option<ObjectKey>) -> Self {
        Self { runs_beside_lbc: false, does_background_work: false, focus, ..self.made_dry() }
    }

    fn made_dry(self) -> Self {
        Self {
            writes: WriteTiming::Never,
            kube_writes: KubeWrites::Nothing,
            gates: GatePolicy::Leave,
            manages_security_groups: false,
            excludes_lbc: false,
            ..self
        }
    }

    /// It writes nothing, anywhere.
    pub fn is_dry(&self) -> bool {
        self.writes == WriteTiming::Never
    }

    pub fn assists(&self) -> bool {
        self.writes == WriteTiming::AfterLbc
    }

    /// The watches that the engine needs.
    pub fn feeds(&self, config: &Config) -> BTreeSet<Feed> {
        let mut feeds = Feed::all(&config.scope.namespaces());
        if !self.watches_records {
            feeds.retain(|feed| feed.kind != Kind::Record);
        }
        feeds
    }
}
