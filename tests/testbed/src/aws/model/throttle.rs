//! AWS's token buckets, shared by every caller.

use std::time::Instant;

use crate::aws::api::{Action, ApiError};
use crate::aws::settings::{Quota, Settings};

/// Keeps rounding from refusing a call that comes exactly when its token is due.
const TOLERANCE: f64 = 1e-9;

#[derive(Clone, Copy)]
enum Bucket {
    Account,
    Registration,
    Reads,
    Tagging,
    Vpcs,
    SecurityGroups,
}

impl Bucket {
    const ALL: [Self; 6] =
        [Self::Account, Self::Registration, Self::Reads, Self::Tagging, Self::Vpcs, Self::SecurityGroups];

    fn charged_for(action: Action) -> &'static [Self] {
        match action {
            Action::RegisterTargets | Action::DeregisterTargets => &[Self::Account, Self::Registration],
            Action::DescribeTargetHealth | Action::DescribeTargetGroups | Action::DescribeTags => {
                &[Self::Account, Self::Reads]
            }
            Action::GetResources => &[Self::Tagging],
            Action::DescribeVpcs => &[Self::Vpcs],
            Action::DescribeSecurityGroups => &[Self::SecurityGroups],
        }
    }

    fn quota(self, settings: &Settings) -> Option<Quota> {
        match self {
            Self::Account => settings.account,
            Self::Registration => settings.registration,
            Self::Reads => settings.reads,
            Self::Tagging => settings.tagging,
            Self::Vpcs | Self::SecurityGroups => settings.ec2,
        }
    }
}

pub(super) struct Throttle {
    epoch: Instant,
    refilled: Instant,
    /// Tokens missing from each bucket, so that zero is full whatever the capacity.
    spent: [f64; Bucket::ALL.len()],
}

impl Throttle {
    pub fn new(now: Instant) -> Self {
        Self { epoch: now, refilled: now, spent: Default::default() }
    }

    pub fn admit(&mut self, now: Instant, action: Action, settings: &Settings) -> Result<(), ApiError> {
        self.refill(now, settings);
        let mut limited = Bucket::charged_for(action)
            .iter()
            .filter_map(|&bucket| Some((bucket as usize, f64::from(bucket.quota(settings)?.capacity))));
        let admitted = limited.clone().all(|(bucket, capacity)| self.spent[bucket] + 1.0 <= capacity + TOLERANCE);
        if admitted || settings.throttled_calls_cost_tokens {
            for (bucket, capacity) in &mut limited {
                self.spent[bucket] = (self.spent[bucket] + 1.0).min(capacity);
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
        for (spent, bucket) in self.spent.iter_mut().zip(Bucket::ALL) {
            *spent = bucket
                .quota(settings)
                .map_or(0.0, |quota| (spent.min(quota.capacity.into()) - seconds * quota.per_second).max(0.0));
        }
    }

    pub fn empty(&mut self, now: Instant, settings: &Settings) {
        self.refilled = now;
        self.spent = Bucket::ALL.map(|bucket| bucket.quota(settings).map_or(0.0, |quota| quota.capacity.into()));
    }

    pub fn fill(&mut self, now: Instant) {
        self.refilled = now;
        self.spent = Default::default();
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
