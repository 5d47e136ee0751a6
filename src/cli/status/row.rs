//! One binding's line of `status`: from its record, or from a replica's view.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    api::{
        record::{Condition, ConditionKind, ConditionStatus, Record},
        view::{BindingState, BindingView, ServingView},
    },
    cli::{
        installs::{Attendance, ONLY_LBCS, UNSERVED},
        output::{self, Tone},
    },
    cluster::binding::Binding,
    model::{Arn, Name, ObjectKey, Reason, ServingReason, Timestamp},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: Name,
    pub name: Name,
    pub state: BindingState,
    reason: Box<str>,
    message: Box<str>,
    target_group: Option<Arn>,
    pub registered: Option<usize>,
    serving: Option<ServingView>,
    /// About how much longer it will wait for the quota.
    wait_seconds: Option<u64>,
    /// The other conditions that hold, with their messages.
    warnings: BTreeMap<Box<str>, Box<str>>,
    /// Only records have this.
    pub reconciled_at: Option<Timestamp>,
    /// Only a replica has these two.
    pub wanted: Option<usize>,
    pub out_of_sync_seconds: Option<f64>,
}

impl Row {
    pub fn new(key: &ObjectKey, binding: &Binding, record: Option<&Record>, attendance: Attendance) -> Self {
        let (state, reason, message) = match (attendance, standing(binding, record)) {
            (Attendance::Unserved, _) => (BindingState::Unserved, "Unserved", UNSERVED),
            (Attendance::LeftToLbc, _) => (BindingState::LeftToLbc, Reason::LeftToLbc.into(), ONLY_LBCS),
            (Attendance::Paused, (BindingState::Synced | BindingState::Pending, ..)) => {
                (BindingState::Paused, Reason::Paused.into(), "nothing is written for it, until `tgsync resume`")
            }
            (Attendance::Leaderless, (BindingState::Synced, ..)) => {
                (BindingState::Pending, "NoLeader", "it was in sync when a leader last looked")
            }
            (_, standing) => standing,
        };
        // Its record is as the last install left it.
        let record = record.filter(|_| !matches!(attendance, Attendance::Unserved | Attendance::LeftToLbc));
        let is_a_warning = |it: &&Condition| {
            it.status == ConditionStatus::True && !it.is(ConditionKind::Ready) && !it.is(ConditionKind::Serving)
        };
        let warnings = record.into_iter().flat_map(|record| &record.status.conditions).filter(is_a_warning);
        let expected_at = record.and_then(|record| record.holdings().expected_at);
        Self {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            state,
            reason: reason.into(),
            message: message.into(),
            target_group: record.and_then(|record| record.spec.target_group.as_ref()).map(|group| group.arn.clone()),
            registered: record.and_then(|record| record.status.targets.as_ref()).map(|targets| targets.len()),
            serving: record.and_then(Record::serving).map(Into::into),
            wait_seconds: expected_at.filter(|_| state == BindingState::Pending).map(output::seconds_until),
            warnings: warnings.map(|it| (it.kind.clone(), it.message.clone())).collect(),
            reconciled_at: record.map(|record| record.status.reconciled_at),
            wanted: None,
            out_of_sync_seconds: None,
        }
    }

    pub fn is_not_serving(&self) -> bool {
        self.serving.as_ref().is_some_and(|serving| serving.status == ConditionStatus::False)
    }

    pub fn needs_attention(&self) -> bool {
        let is_braked = self.warnings.contains_key(<&str>::from(ConditionKind::Braked));
        // One that only waits for its first write is pending, and no more.
        let reason = self.serving.as_ref().and_then(ServingView::known_reason);
        let cannot_serve = reason.is_some_and(|reason| reason.is_a_fault() && reason != ServingReason::NotRegistered);
        matches!(self.state, BindingState::Failed | BindingState::Paused | BindingState::Unserved)
            || self.reason.parse() == Ok(Reason::FailedCleanup)
            || is_braked
            || cannot_serve
    }

    pub fn tone(&self) -> Tone {
        match self.state {
            _ if self.needs_attention() => Tone::Bad,
            BindingState::Synced if !self.is_not_serving() => Tone::Good,
            _ => Tone::Notable,
        }
    }

    /// Lowest for the worst.
    pub fn rank(&self) -> impl Ord + use<> {
        let state = match self.state {
            BindingState::Failed => 0,
            BindingState::Unserved => 1,
            BindingState::Paused => 2,
            BindingState::Deleting => 3,
            BindingState::Pending => 4,
            BindingState::LeftToLbc => 5,
            BindingState::Synced => 6,
        };
        (!self.needs_attention(), state, !self.is_not_serving(), self.warnings.is_empty())
    }

    pub fn detail(&self) -> String {
        let mut parts = Vec::new();
        if self.state != BindingState::Synced {
            let wait = self.wait_seconds.map(|seconds| format!(" (about {} more)", output::span(seconds)));
            parts.push(output::headed(&self.reason, &self.message) + &wait.unwrap_or_default());
        }
        for (kind, message) in &self.warnings {
            parts.push(output::headed(kind, message));
        }
        if let Some(serving) =
            self.serving.as_ref().filter(|_| self.is_not_serving() || self.state == BindingState::Synced)
        {
            let heading = if self.is_not_serving() { "Not serving: " } else { "" };
            let age = serving.count.map(|count| format!(", read {}", output::ago(count.read_at)));
            parts.push(format!("{heading}{}{}", serving.message, age.unwrap_or_default()));
        }
        parts.join("; ")
    }
}

/// The state, reason and message that a binding and its record add up to.
fn standing<'a>(binding: &'a Binding, record: Option<&'a Record>) -> (BindingState, &'a str, &'a str) {
    use BindingState::*;
    if let Some(failure) = binding.ready_with(Reason::FailedCleanup) {
        return (Deleting, &failure.reason, &failure.message);
    }
    if binding.is_released() {
        return (Deleting, "Deleting", "only the finalizers of others are left");
    }
    if binding.deleting {
        return (Deleting, "Deleting", "its targets are still to be removed");
    }
    // Its record may be what cannot be written.
    if let Some(failure) = binding.ready_with(Reason::KubernetesError) {
        return (Failed, &failure.reason, &failure.message);
    }
    let current = record.filter(|record| record.spec.binding_generation == binding.generation);
    let Some(ready) = current.and_then(Record::ready) else {
        return match &binding.spec {
            Err(problem) => (Failed, problem.reason.into(), &problem.message),
            Ok(_) if record.is_none() => (Pending, "NoRecord", "no leader has synced it yet"),
            Ok(_) => (Pending, "BindingChanged", "no leader has synced its latest spec"),
        };
    };
    let state = match ready.reason.parse() {
        Ok(Reason::LeftToLbc) => LeftToLbc,
        Ok(Reason::Paused) => Paused,
        Ok(Reason::Syncing) => Pending,
        _ if ready.status != ConditionStatus::True => Failed,
        _ if record.is_some_and(|it| it.status.intent.is_some()) => return (Pending, Reason::Syncing.into(), ""),
        _ => Synced,
    };
    (state, &ready.reason, &ready.message)
}

impl From<BindingView> for Row {
    fn from(view: BindingView) -> Self {
        let conditions = [
            (ConditionKind::Braked, view.brake),
            (ConditionKind::Waiting, view.waiting),
            (ConditionKind::ForeignTargets, view.foreign_targets),
        ];
        Self {
            namespace: view.namespace,
            name: view.name,
            state: view.state,
            reason: view.reason,
            message: view.message,
            target_group: view.target_group,
            registered: view.registered,
            serving: view.serving,
            wait_seconds: view.expected_at.map(output::seconds_until),
            warnings: conditions
                .into_iter()
                .filter_map(|(kind, why)| Some((<&str>::from(kind).into(), why?)))
                .collect(),
            reconciled_at: None,
            wanted: Some(view.wanted),
            out_of_sync_seconds: view.out_of_sync_seconds,
        }
    }
}
