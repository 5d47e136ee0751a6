//! Finds out when targets that a binding left behind no longer need to hold its rules.
//!
//! That is so once their target group is gone, or has no target but those of bindings whose rules
//! are in place. Only AWS can tell, since nothing in the cluster remembers those targets.

use std::{collections::BTreeSet, time::Duration};

use tracing::{info, warn};

use super::{
    description::ShortId,
    error::{RetryableError, problem},
    gateway::Gateway,
    retry_queue::RetryQueue,
};
use crate::{
    config,
    model::{Arn, Instant, Targets},
    schedule::Pace,
};

/// These reads draw on the quota that the engine needs, so they are spread out.
const BETWEEN_CHECKS: Duration = Duration::from_secs(1);

pub struct KeptTargets {
    /// The target groups whose targets hold rules.
    known: BTreeSet<ShortId>,
    to_check: RetryQueue<ShortId>,
    not_before: Instant,
    /// The account's target groups, as last listed.
    listed: Vec<Arn>,
}

impl KeptTargets {
    pub fn new(retry: &config::Retry) -> Self {
        Self {
            known: BTreeSet::new(),
            to_check: RetryQueue::new(retry),
            not_before: Instant::now(),
            listed: Vec::new(),
        }
    }

    /// Queues a check of those that are new.
    pub fn holders_are(&mut self, ids: BTreeSet<ShortId>) {
        for id in ids.difference(&self.known) {
            self.to_check.add(id);
        }
        for id in self.known.difference(&ids) {
            self.to_check.remove(id);
        }
        self.known = ids;
    }

    /// A binding of this target group has its rules, and so may have taken it over.
    pub fn request_met(&mut self, arn: &Arn) {
        let id = ShortId::of(arn);
        if self.known.contains(&id) {
            self.to_check.add(&id);
        }
    }

    pub fn reread_due(&mut self) {
        for id in &self.known {
            self.to_check.add(id);
        }
        self.listed.clear();
    }

    pub fn next_due(&self) -> Option<Instant> {
        Some(self.to_check.next_due()?.max(self.not_before))
    }

    /// Checks one target group if that is due, and returns it if its targets need hold no rule.
    ///
    /// `served` gives a target group's targets that bindings see to, or `None` if no binding does.
    pub async fn check_next(&mut self, gateway: &Gateway, served: impl Fn(&Arn) -> Option<Targets>) -> Option<ShortId> {
        if Instant::now() < self.not_before {
            return None;
        }
        let id = self.to_check.due().next()?;
        let finding = self.check(gateway, &id, served).await;
        self.not_before = Instant::now() + BETWEEN_CHECKS;
        match finding {
            Ok(Finding::NoneLeft) => {
                info!(target_group = %id, "no target that a binding left behind needs its rules any more");
                self.to_check.remove(&id);
                self.known.remove(&id);
                return Some(id);
            }
            Ok(Finding::Left) => self.to_check.remove(&id),
            Ok(Finding::BeingReplaced) => {
                self.to_check.failed(&id, RetryableError { problem: problem("targets are left"), pace: Pace::Slow });
            }
            Err(error) => {
                warn!(target_group = %id, "cannot tell whether kept rules are needed: {}", error.problem.message);
                self.to_check.failed(&id, error);
            }
        }
        None
    }

    async fn check(
        &mut self,
        gateway: &Gateway,
        id: &ShortId,
        served: impl Fn(&Arn) -> Option<Targets>,
    ) -> Result<Finding, RetryableError> {
        let has_the_id = |arn: &&Arn| ShortId::of(arn) == *id;
        // Only a fresh listing shows that a group is gone.
        if !self.listed.iter().any(|arn| has_the_id(&arn)) {
            self.listed = gateway.target_groups().await?;
        }
        for arn in self.listed.iter().filter(has_the_id) {
            let registered = gateway.registered_targets(arn).await?;
            match served(arn) {
                _ if registered.is_empty() => {}
                Some(served) if registered.iter().all(|target| target.has_place_in(&served)) => {}
                Some(_) => return Ok(Finding::BeingReplaced),
                None => return Ok(Finding::Left),
            }
        }
        Ok(Finding::NoneLeft)
    }
}

enum Finding {
    NoneLeft,
    /// Some are left, in a group that a binding has, and so may go soon.
    BeingReplaced,
    Left,
}
