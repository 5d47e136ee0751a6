//! TargetGroupSync: what the leader last did for a binding, shared with every replica.

use std::sync::{Arc, LazyLock};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    history::History,
    holdings::{GroupHoldings, Holdings, SecondGroup},
};
use crate::model::{Arn, GroupInfo, Reason, Serving, Target, Term, Timestamp, Uid};

/// Raised only when a reader of the previous format would misread the new one.
pub const FORMAT: i32 = 1;

/// Which binding and group a record is about.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tgsync.dev",
    version = "v1",
    kind = "TargetGroupSync",
    shortname = "tgs",
    namespaced,
    status = "RecordStatus",
    doc = "What tgsync last did for the TargetGroupBinding of the same name. Safe to delete; not meant to be edited.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Targets","type":"integer","jsonPath":".status.targetCount"}"#,
    printcolumn = r#"{"name":"Serving","type":"string","jsonPath":".status.conditions[?(@.type==\"Serving\")].reason"}"#,
    printcolumn = r#"{"name":"Reconciled","type":"date","jsonPath":".status.reconciledAt"}"#,
    printcolumn = r#"{"name":"Group","type":"string","jsonPath":".spec.targetGroup.arn","priority":1}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message","priority":1}"#,
    printcolumn = r#"{"name":"Health","type":"string","jsonPath":".status.conditions[?(@.type==\"Serving\")].message","priority":1}"#
)]
#[serde(rename_all = "camelCase")]
pub struct RecordSpec {
    /// The layout of this record. A replica rebuilds one whose format it does not know.
    pub format: i32,
    #[serde(rename = "bindingUID")]
    #[schemars(with = "String")]
    pub binding_uid: Uid,
    pub binding_generation: i64,
    /// Absent until the binding's group has been found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_group: Option<Arc<GroupInfo>>,
    /// The group is shared, and the record lists only this cluster's targets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// Written beside another controller, so the group may have changed without the record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub assisted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecordStatus {
    /// The leader's term that wrote this record.
    pub writer: Term,
    #[schemars(with = "String")]
    pub reconciled_at: Timestamp,
    /// The group's members that are the binding's own. Absent means unknown, which is not the same as empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub targets: Option<Box<[Target]>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_count: Option<i64>,
    /// The EndpointSlices that the leader was working from.
    #[serde(default)]
    pub slices: Vec<SliceVersion>,
    /// The newest time found on those slices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub endpoints_changed_at: Option<Timestamp>,
    /// Present while a write may be on its way to AWS, so that targets cannot be trusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intent: Option<Intent>,
    /// How many audits in a row found the group changed by someone else.
    #[serde(default)]
    pub drift_streak: i32,
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SliceVersion {
    #[schemars(with = "String")]
    pub uid: Uid,
    pub generation: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Intent {
    pub term: Term,
}

/// Type and reason are free text here, so that those of a later release still parse.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: Box<str>,
    pub status: ConditionStatus,
    pub reason: Box<str>,
    pub message: Box<str>,
    #[schemars(with = "String")]
    pub last_transition_time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl From<Option<bool>> for ConditionStatus {
    fn from(holds: Option<bool>) -> Self {
        match holds {
            Some(true) => Self::True,
            Some(false) => Self::False,
            None => Self::Unknown,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
pub enum ConditionKind {
    /// The binding's own targets in the group are exactly the wanted ones.
    Ready,
    /// One of the binding's targets can take traffic.
    Serving,
    /// Something else keeps changing the group.
    Contested,
    /// Targets are synced, but part of the spec has no effect.
    FieldIgnored,
    /// Some nodes or pods are left out for a fault of their own.
    TargetsSkipped,
    /// The brake keeps targets that the endpoints no longer call for.
    Braked,
    /// The group has targets that are not the binding's own, and they stay.
    ForeignTargets,
    /// Working targets stay until their replacements are healthy.
    Waiting,
}

impl Condition {
    pub fn is(&self, kind: ConditionKind) -> bool {
        *self.kind == *<&str>::from(kind)
    }

    pub fn has_reason(&self, reason: Reason) -> bool {
        *self.reason == *<&str>::from(reason)
    }

    /// Equal but for the transition time.
    pub fn says_the_same(&self, other: &Self) -> bool {
        (&self.kind, self.status, &self.reason, &self.message)
            == (&other.kind, other.status, &other.reason, &other.message)
    }
}

/// A record without its Kubernetes metadata.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub spec: RecordSpec,
    pub status: RecordStatus,
    /// Stored as an annotation. `None` when there is nothing to say.
    #[serde(skip)]
    pub holdings: Option<Box<Holdings>>,
    /// Stored as an annotation too.
    #[serde(skip)]
    pub history: History,
    /// When the API server stored it, by the clock that dates pods too.
    #[serde(skip)]
    pub stored_at: Option<Timestamp>,
}

impl Record {
    pub fn holdings(&self) -> &Holdings {
        static NONE: LazyLock<Holdings> = LazyLock::new(Holdings::default);
        self.holdings.as_deref().unwrap_or(&NONE)
    }

    /// Whether `spec.targetGroup`, and so the status, is about this group.
    pub fn is_about(&self, arn: &Arn) -> bool {
        self.spec.target_group.as_ref().is_some_and(|group| group.arn == *arn)
    }

    pub fn second_group(&self) -> Option<&SecondGroup> {
        self.holdings().second_group.as_deref()
    }

    /// The listed members and the other holdings in a group, if the binding has it or is moving there.
    pub fn holdings_in(&self, arn: &Arn) -> Option<(&[Target], &GroupHoldings)> {
        if self.is_about(arn) {
            return Some((self.status.targets.as_deref().unwrap_or_default(), &self.holdings().here));
        }
        let second_group = self.second_group().filter(|second_group| second_group.target_group.arn == *arn)?;
        Some((&[], &second_group.there))
    }

    /// Whether it shows the target to be the binding's own in that group.
    pub fn vouches_for(&self, arn: &Arn, target: &Target) -> bool {
        self.holdings_in(arn).is_some_and(|(listed, holdings)| {
            listed.binary_search(target).is_ok() || holdings.unconfirmed.contains(target)
        })
    }

    pub fn ready(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.is(ConditionKind::Ready))
    }

    pub fn serving(&self) -> Option<Serving> {
        let condition = self.status.conditions.iter().find(|condition| condition.is(ConditionKind::Serving))?;
        Serving::of_condition(&condition.reason, &condition.message, self.holdings().health)
    }

    /// Whether it says that the tenancy policy refuses the binding.
    pub fn is_refused(&self) -> bool {
        self.ready().is_some_and(|ready| ready.has_reason(Reason::Forbidden))
    }

    pub fn has_intent_of(&self, term: &Term) -> bool {
        self.status.intent.as_ref().is_some_and(|intent| intent.term == *term)
    }
}
