//! The account's behaviour, as a state machine that is told the time.

mod group;
mod inventory;
mod tagging;
#[cfg(test)]
mod tests;
mod throttle;
mod validate;

use std::collections::{BTreeSet, HashSet};
use std::time::Instant;

use super::VPC_ID;
use super::api::{Action, ApiError, Reply, Request};
use super::settings::Settings;
use super::target::{GroupSpec, Health, Target};
use inventory::Inventory;
use throttle::Throttle;

/// A call is [`Model::admit`] when it arrives, then [`Model::apply`] when it takes effect.
///
/// The other methods are those of [`Aws`](super::Aws), which documents them.
pub struct Model {
    settings: Settings,
    epoch: Instant,
    throttle: Throttle,
    inventory: Inventory,
    refused: HashSet<String>,
}

impl Model {
    pub fn new(settings: Settings, now: Instant) -> Self {
        Self {
            settings,
            epoch: now,
            throttle: Throttle::new(now),
            inventory: Inventory::default(),
            refused: HashSet::new(),
        }
    }

    /// Takes the call's tokens, or throttles it.
    pub fn admit(&mut self, now: Instant, action: Action) -> Result<(), ApiError> {
        self.throttle.admit(now, action, &self.settings)
    }

    /// Carries out an admitted call: all of it, or on an error none of it.
    pub fn apply(&mut self, now: Instant, request: &Request) -> Result<Reply, ApiError> {
        let settings = &self.settings;
        match request {
            Request::RegisterTargets { group, targets } => {
                let group = self.inventory.live_mut(group)?;
                let targets = validate::registration(&group.spec, targets, &self.refused)?;
                group.register(now, targets, settings)?;
                Ok(Reply::Done)
            }
            Request::DeregisterTargets { group, targets } => {
                let group = self.inventory.live_mut(group)?;
                validate::not_empty(targets)?;
                group.deregister(now, validate::identities(&group.spec, targets)?, settings);
                Ok(Reply::Done)
            }
            Request::DescribeTargetHealth { group, targets } => {
                let group = self.inventory.live(group)?;
                let targets = validate::identities(&group.spec, targets)?;
                Ok(Reply::TargetHealth(group.health(now, targets, settings)))
            }
            Request::DescribeTargetGroups { filter, marker, page_size } => {
                self.inventory.describe_groups(filter, marker.as_deref(), *page_size)
            }
            Request::DescribeTags { arns } => self.inventory.describe_tags(arns),
            Request::GetResources(query) => tagging::get_resources(&self.inventory, query, settings, self.epoch, now),
            Request::DescribeVpcs { ids } => match ids.iter().find(|id| *id != VPC_ID) {
                Some(id) => {
                    Err(ApiError::new(400, "InvalidVpcID.NotFound", format!("The vpc ID '{id}' does not exist")))
                }
                None => Ok(Reply::Vpc),
            },
            Request::DescribeSecurityGroups => Ok(Reply::NoSecurityGroups),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn configure(&mut self, now: Instant, change: impl FnOnce(&mut Settings)) {
        // The time up to now earns tokens at the old rates.
        self.throttle.refill(now, &self.settings);
        change(&mut self.settings);
    }

    pub fn create_group(&mut self, spec: GroupSpec) -> String {
        self.inventory.create(spec)
    }

    pub fn delete_group(&mut self, now: Instant, arn: &str) {
        self.inventory.delete(now, arn);
    }

    pub fn members(&self, arn: &str) -> BTreeSet<Target> {
        self.inventory.known(arn).members()
    }

    pub fn draining(&self, now: Instant, arn: &str) -> BTreeSet<Target> {
        self.inventory.known(arn).draining(now, &self.settings)
    }

    pub fn set_members(&mut self, arn: &str, targets: impl IntoIterator<Item = Target>) {
        self.inventory.known_mut(arn).set_members(targets);
    }

    pub fn set_health(&mut self, arn: &str, target: &Target, health: Health) {
        self.inventory.known_mut(arn).set_health(target, health);
    }

    pub fn refuse_target(&mut self, id: String) {
        self.refused.insert(id);
    }

    pub fn accept_target(&mut self, id: &str) {
        self.refused.remove(id);
    }

    pub fn empty_buckets(&mut self, now: Instant) {
        self.throttle.empty(now, &self.settings);
    }

    pub fn fill_buckets(&mut self, now: Instant) {
        self.throttle.fill(now);
    }
}
