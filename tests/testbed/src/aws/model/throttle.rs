//! One account's token buckets, shared by every caller.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::aws::api::{Action, ApiError};
use crate::aws::settings::{Quota, Settings};

/// Keeps rounding from refusing a call that comes exactly when its token is due.
const TOLERANCE: f64 = 1e-9;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Bucket {
    Account,
    Registration,
    Reads,
    Tagging,
    Sts,
    Ec2Read(Action),
    Ec2Unfiltered(Action),
    Ec2Write(Action),
}

impl Bucket {
    const ALL: [Self; 15] = [
        Self::Account,
        Self::Registration,
        Self::Reads,
        Self::Tagging,
        Self::Sts,
        Self::Ec2Read(Action::DescribeVpcs),
        Self::Ec2Read(Action::DescribeSecurityGroups),
        Self::Ec2Read(Action::DescribeInstances),
        Self::Ec2Read(Action::DescribeNetworkInterfaces),
        Self::Ec2Unfiltered(Action::DescribeSecurityGroups),
        Self::Ec2Unfiltered(Action::DescribeInstances),
        Self::Ec2Unfiltered(Action::DescribeNetworkInterfaces),
        Self::Ec2Write(Action::AuthorizeSecurityGroupIngress),
        Self::Ec2Write(Action::RevokeSecurityGroupIngress),
        Self::Ec2Write(Action::UpdateSecurityGroupRuleDescriptionsIngress),
    ];

    fn charged_for(action: Action, unfiltered: bool) -> Vec<Self> {
        match action {
            Action::RegisterTargets | Action::DeregisterTargets => vec![Self::Account, Self::Registration],
            Action::DescribeTargetHealth | Action::DescribeTargetGroups | Action::DescribeTags => {
                vec![Self::Account, Self::Reads]
            }
            Action::GetResources => vec![Self::Tagging],
            Action::AssumeRole => vec![Self::Sts],
            Action::DescribeVpcs
            | Action::DescribeSecurityGroups
            | Action::DescribeInstances
            | Action::DescribeNetworkInterfaces => {
                vec![if unfiltered { Self::Ec2Unfiltered(action) } else { Self::Ec2Read(action) }]
            }
            Action::AuthorizeSecurityGroupIngress
            | Action::RevokeSecurityGroupIngress
            | Action::UpdateSecurityGroupRuleDescriptionsIngress => vec![Self::Ec2Write(action)],
        }
    }

    fn quota(self, settings: &Settings) -> Option<Quota> {
        match self {
            Self::Account => settings.account,
            Self::Registration => settings.registration,
            Self::Reads => settings.reads,
            Self::Tagging => settings.tagging,
            Self::Sts => settings.sts,
            Self::Ec2Read(_) => settings.ec2,
            Self::Ec2Unfiltered(_) => settings.ec2_unfiltered,
            Self::Ec2Write(_) => settings.ec2_writes,
        }
    }

    fn with_capacity(self, settings: &Settings) -> Option<(Self, f64)> {
        Some((self, self.quota(settings)?.capacity.into()))
    }
}

pub(super) struct Throttle {
    epoch: Instant,
    refilled: Instant,
    /// Tokens missing from each bucket, so that zero or no entry is full whatever the capacity.
    spent: BTreeMap<Bucket, f64>,
}

impl Throttle {
    pub fn new(now: Instant) -> Self {
        Self { epoch: now, refilled: now, spent: BTreeMap::new() }
    }

    pub fn admit(
        &mut self,
        now: Instant,
        action: Action,
        unfiltered: bool,
        settings: &Settings,
    ) -> Result<(), ApiError> {
        self.refill(now, settings);
        let buckets = Bucket::charged_for(action, unfiltered);
        let limited = buckets.iter().filter_map(|bucket| bucket.with_capacity(settings));
        let admitted = limited
            .clone()
            .all(|(bucket, capacity)| self.spent.get(&bucket).unwrap_or(&0.0) + 1.0 <= capacity + TOLERANCE);
        if admitted || settings.throttled_calls_cost_tokens {
            for (bucket, capacity) in limited {
                let spent = self.spent.entry(bucket).or_default();
                *spent = (*spent + 1.0).min(capacity);
            }
        }
        if admitted { Ok(()) } else { Err(throttled(action, settings)) }
    }

    pub fn refill(&mut self, now: Instant, settings: &Settings) {
        let now = now.max(self.refilled);
        let seconds = if settings.stepped_refill {
            ((now - self.epoch).as_secs() - (self.refilled - self.epoch).as_secs()) as f64
        } else {
            (now - self.refilled).as_secs_f64()
        };
        self.refilled = now;
        for (bucket, spent) in &mut self.spent {
            *spent = bucket
                .quota(settings)
                .map_or(0.0, |quota| (spent.min(quota.capacity.into()) - seconds * quota.per_second).max(0.0));
        }
    }

    pub fn empty(&mut self, now: Instant, settings: &Settings) {
        self.refilled = now;
        self.spent = Bucket::ALL.iter().filter_map(|bucket| bucket.with_capacity(settings)).collect();
    }

    pub fn fill(&mut self, now: Instant) {
        self.refilled = now;
        self.spent.clear();
    }
}

fn throttled(action: Action, settings: &Settings) -> ApiError {
    if action.is_ec2() {
        ApiError::new(503, "RequestLimitExceeded", "Request limit exceeded.")
    } else if action == Action::GetResources {
        ApiError::new(400, "ThrottledException", "Rate exceeded")
    } else {
        ApiError::new(400, &settings.throttle_code, "Rate exceeded")
    }
}
