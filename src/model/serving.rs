//! Whether a binding's targets can take traffic, and if not, why.

use serde::{Deserialize, Serialize};

use super::{Timestamp, problem::printable};

/// The `reason` of the condition `Serving`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
pub enum ServingReason {
    Healthy,
    SomeUnhealthy,

    Unhealthy,
    WrongPort,
    NoLoadBalancer,
    NoBackend,
    NoPods,
    NoReadyPods,
    PodlessEndpoints,
    UnusablePods,
    NotRegistered,

    /// AWS has not finished its checks, or makes none.
    HealthUnknown,
    NotRead,
}

impl ServingReason {
    /// `None` if that is not known.
    pub fn is_serving(self) -> Option<bool> {
        match self {
            Self::Healthy | Self::SomeUnhealthy => Some(true),
            Self::HealthUnknown | Self::NotRead => None,
            Self::Unhealthy
            | Self::WrongPort
            | Self::NoLoadBalancer
            | Self::NoBackend
            | Self::NoPods
            | Self::NoReadyPods
            | Self::PodlessEndpoints
            | Self::UnusablePods
            | Self::NotRegistered => Some(false),
        }
    }

    /// A Service may be scaled to zero on purpose, and a group may be kept in reserve.
    pub fn is_a_fault(self) -> bool {
        self.is_serving() == Some(false) && !matches!(self, Self::NoPods | Self::NoLoadBalancer)
    }
}

/// What one read showed of a binding's targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthCount {
    pub healthy: u32,
    pub targets: u32,
    pub read_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Serving {
    pub reason: ServingReason,
    /// The cause and the fix.
    pub message: Box<str>,
    /// `None` unless it rests on a read.
    pub count: Option<HealthCount>,
}

impl Serving {
    pub fn new(reason: ServingReason, message: impl AsRef<str>) -> Self {
        Self { reason, message: printable(message.as_ref()), count: None }
    }

    pub fn not_read() -> Self {
        Self::new(ServingReason::NotRead, "no read has shown the health of its targets yet")
    }

    /// The message of its condition.
    pub fn dated_message(&self) -> String {
        format!("{}{}", self.message, date(self.count))
    }

    /// The reverse of [`Self::dated_message`]. `None` for a reason that only a later release has.
    pub fn of_condition(reason: &str, dated_message: &str, count: Option<HealthCount>) -> Option<Self> {
        let message = dated_message.strip_suffix(&date(count))?;
        Some(Self { reason: reason.parse().ok()?, message: message.into(), count })
    }

    pub fn group_health(&self) -> GroupHealth {
        match (self.reason, self.count) {
            (ServingReason::Healthy, _) => GroupHealth::Healthy,
            (ServingReason::SomeUnhealthy, _) => GroupHealth::Degraded,
            (ServingReason::NoLoadBalancer, _) => GroupHealth::Unused,
            (ServingReason::HealthUnknown | ServingReason::NotRead, _) => GroupHealth::Unknown,
            // Nodes with no pod behind them are as good as no target.
            (ServingReason::NoPods, _) | (_, None) => GroupHealth::Empty,
            (_, Some(_)) => GroupHealth::Unhealthy,
        }
    }
}

fn date(count: Option<HealthCount>) -> String {
    count.map(|count| format!(" (as read at {:.0})", count.read_at)).unwrap_or_default()
}

/// The label of `tgsync_groups`. The best comes first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::EnumIter, strum::EnumCount,
)]
#[strum(serialize_all = "snake_case")]
pub enum GroupHealth {
    Healthy,
    Degraded,
    Unknown,
    Unused,
    Unhealthy,
    Empty,
}
