//! What detaching does to one object. No I/O.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{
    api::{
        binding::FINALIZER,
        record::{Condition, ConditionKind, Record},
    },
    cli::output::joined,
    cluster::{
        binding::Binding,
        ledger::{self, Ledger},
    },
    model::{GroupRef, Reason, TargetType},
    plan,
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Successor {
    /// The AWS Load Balancer Controller: keep the bindings' finalizer, and fill in what it needs
    Lbc,
    /// Nobody: take off every finalizer
    None,
}

#[derive(Clone, Copy)]
pub struct Course {
    pub to: Successor,
    /// The user chose the successor. If it was only guessed, nothing is done that cannot be undone.
    pub explicit: bool,
}

#[derive(Clone, Copy, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Disposal {
    Deleted,
    /// They lose their targets but keep their group, which a return to LBC would need after all.
    Voided,
}

#[derive(Default)]
pub struct Step {
    pub change: Option<Change>,
    pub todo: Option<String>,
}

pub struct Change {
    pub summary: String,
    /// A merge patch that holds only for the version that it was worked out from.
    pub patch: Value,
}

impl Step {
    fn todo(text: impl Into<String>) -> Self {
        Self { change: None, todo: Some(text.into()) }
    }

    fn add_todo(&mut self, text: &str) {
        self.todo = Some(match &self.todo {
            Some(earlier) => format!("{earlier}; {text}"),
            None => text.into(),
        });
    }
}

const UNFINISHED: &str = "it is being deleted and its cleanup is unfinished: start tgsync to finish that, or pass --to";

impl Course {
    pub fn for_ledger(self, ledger: &Ledger) -> Step {
        // Once this ConfigMap is gone, nothing says which targets of the shared group are this cluster's.
        let is_last_word = ledger.deleting && !ledger.targets.is_empty();
        if !ledger.held {
            return Step::default();
        }
        if is_last_word && !self.explicit {
            return Step::todo(UNFINISHED);
        }
        let patch = json!({"metadata": {"resourceVersion": ledger.version, "finalizers": ledger.other_finalizers}});
        Step {
            change: Some(Change { summary: format!("take off the finalizer {}", ledger::FINALIZER), patch }),
            todo: is_last_word
                .then(|| format!("it was being deleted: deregister {} from the shared group", joined(&ledger.targets))),
        }
    }

    pub fn for_binding(self, binding: &Binding, record: Option<&Record>) -> Step {
        let mut step = match self.to {
            Successor::Lbc if binding.is_released() || record.is_some_and(|it| it.spec.assisted) => Step::default(),
            Successor::Lbc => self.hand_over(binding, record),
            Successor::None if !binding.has_finalizer() => Step::default(),
            Successor::None => self.release(binding, record),
        };
        if let Some(todo) = record.and_then(|record| unfinished_move(binding, record)) {
            step.add_todo(&todo);
        }
        step
    }

    /// Whoever comes next may change the groups unseen, so no later tgsync may trust these records.
    pub fn for_records(self) -> Disposal {
        if self.explicit { Disposal::Deleted } else { Disposal::Voided }
    }

    /// Readies a binding for LBC, and names what LBC would do to it that tgsync would not.
    fn hand_over(self, binding: &Binding, record: Option<&Record>) -> Step {
        if binding.deleting && binding.keeps_targets {
            let why = "it is being deleted with tgsync.dev/keep-targets, and LBC would empty its group: pass --to lbc";
            return if self.explicit { self.release(binding, record) } else { Step::todo(why) };
        }
        if let Some(harm) = held_back(record) {
            return Step::todo(harm);
        }
        // A binding with a checkpoint has been synced by LBC before, so it lacks nothing that LBC needs.
        let mut step = if binding.checkpointed { Step::default() } else { complete(binding, record) };
        if !self.explicit
            && let Some(change) = step.change.take()
        {
            step.add_todo(&format!("pass --to lbc to {}, which cannot be changed afterwards", change.summary));
        }
        for harm in lost_protections(binding, record) {
            step.add_todo(harm);
        }
        step
    }

    fn release(self, binding: &Binding, record: Option<&Record>) -> Step {
        let leaks = binding.deleting && !binding.keeps_targets;
        if leaks && !self.explicit {
            return Step::todo(UNFINISHED);
        }
        let others: Vec<_> = binding.finalizers.iter().filter(|finalizer| ***finalizer != *FINALIZER).collect();
        let patch = json!({"metadata": {"resourceVersion": binding.version, "finalizers": others}});
        let recorded = record.and_then(|record| record.spec.target_group.as_ref()).map(|group| group.arn.as_str());
        let group = recorded.or(binding.group.as_ref().map(GroupRef::as_str)).unwrap_or("its group");
        // A shared group's record also lists the targets of the other bindings that share it.
        let listed = record.filter(|record| !record.spec.shared).and_then(|record| record.status.targets.as_ref());
        let targets = listed.filter(|it| !it.is_empty()).map(|it| format!(" (last recorded: {})", joined(it)));
        Step {
            change: Some(Change { summary: format!("take off the finalizer {FINALIZER}"), patch }),
            todo: leaks.then(|| {
                format!("it was being deleted: deregister its targets from {group}{}", targets.unwrap_or_default())
            }),
        }
    }
}

/// How LBC would come to remove targets of this binding that tgsync keeps.
pub fn harm_from_lbc(binding: &Binding, record: Option<&Record>) -> Vec<String> {
    // LBC has the one already, and never sees the other, which is let go with its targets in place.
    let is_lbcs = binding.is_released() || record.is_some_and(|record| record.spec.assisted);
    if is_lbcs || (binding.deleting && binding.keeps_targets) {
        return Vec::new();
    }
    held_back(record).into_iter().chain(lost_protections(binding, record).into_iter().map(String::from)).collect()
}

fn held_back(record: Option<&Record>) -> Option<String> {
    let is_refusal = |ready: &&Condition| ready.has_reason(Reason::Conflict) || ready.has_reason(Reason::Forbidden);
    let reason = &record?.ready().filter(is_refusal)?.reason;
    Some(format!("tgsync held it back ({reason}), but LBC would let it change the group: remove it, finalizer first"))
}

fn lost_protections(binding: &Binding, record: Option<&Record>) -> Vec<&'static str> {
    let mut harms = Vec::new();
    let conditions = record.map_or(&[][..], |record| &record.status.conditions);
    let has_reason = |reason| conditions.iter().any(|condition| condition.has_reason(reason));
    if conditions.iter().any(|condition| condition.is(ConditionKind::Braked)) {
        harms.push("LBC has no brake, and would deregister the targets that the brake keeps");
    }
    if has_reason(Reason::ForeignTargets) {
        harms.push("LBC would deregister the targets that this binding did not register");
    }
    if has_reason(Reason::LastWorkingTargets) {
        harms.push("LBC would deregister the last working targets, though no replacement is healthy yet");
    }
    if binding.podless {
        harms.push("LBC ignores tgsync.dev/podless-endpoints, and would deregister the endpoints that have no pod");
    }
    if binding.keeps_targets {
        harms.push("LBC ignores tgsync.dev/keep-targets, and would empty the group when the binding is deleted");
    }
    harms
}

/// Fills in what LBC's webhook would have, had it been there when the binding was created.
fn complete(binding: &Binding, record: Option<&Record>) -> Step {
    let spec = match &binding.spec {
        Ok(spec) => spec,
        Err(problem) => return Step::todo(&*problem.message),
    };
    let recorded = record.and_then(|record| record.spec.target_group.as_deref());
    let group = recorded.filter(|group| binding.names(&group.arn));
    // The fields cannot be changed once set, so they are never taken from a group that does not fit the others.
    let fitting = group.filter(|group| plan::check_group(binding, group).is_ok());
    let kind = fitting.map(|it| it.target_type).filter(|it| matches!(it, TargetType::Ip | TargetType::Instance));
    let fields = [
        ("targetGroupARN", binding.names_arn(), fitting.map(|it| it.arn.to_string())),
        ("targetType", spec.target_type.is_some(), kind.map(|kind| kind.to_string())),
        ("ipAddressType", spec.family.is_some(), fitting.map(|it| it.ip_address_type.to_string())),
        ("vpcID", spec.vpc_id.is_some(), fitting.and_then(|it| it.vpc_id.as_deref()).map(Into::into)),
    ];
    let mut filled = Map::new();
    let mut lacking = Vec::new();
    for (field, is_given, value) in fields {
        if is_given {
            continue;
        }
        match value {
            Some(value) => {
                filled.insert(field.into(), value.into());
            }
            None => lacking.push(field),
        }
    }
    let mut step = Step::default();
    if !filled.is_empty() {
        step.change = Some(Change {
            summary: format!("fill in {}", joined(filled.keys())),
            patch: json!({"metadata": {"resourceVersion": binding.version}, "spec": filled}),
        });
    }
    if !lacking.is_empty() {
        step.add_todo(&format!("set {} by hand: LBC needs that, and no record has it", joined(lacking)));
    }
    step
}

/// Only the record knows of the targets in a group that the spec no longer names.
fn unfinished_move(binding: &Binding, record: &Record) -> Option<String> {
    let old = &record.spec.target_group.as_ref()?.arn;
    let is_moving = binding.group.is_some() && !binding.names(old);
    let has_targets = record.status.targets.as_ref().is_some_and(|it| !it.is_empty()) || record.status.intent.is_some();
    (has_targets && is_moving && !binding.keeps_targets && !record.spec.assisted).then(|| {
        format!("its move to another group is unfinished: deregister its targets from {old}, then delete its record")
    })
}
