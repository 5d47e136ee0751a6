//! AWS's behaviour, as a state machine that is told the time.

mod ec2;
mod group;
mod inventory;
mod roles;
mod tagging;
#[cfg(test)]
mod tests;
mod throttle;
mod validate;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Instant;

use super::ACCOUNT;
use super::api::{Action, ApiError, Reply, Request};
use super::identity::{Identity, Session};
use super::network::{InterfaceSpec, Rule};
use super::settings::Settings;
use super::target::{GroupSpec, Health, Target};
use ec2::Ec2;
use inventory::Inventory;
use roles::Roles;
use throttle::Throttle;

/// A call is [`Model::admit`] when it arrives, then [`Model::apply`] when it takes effect.
///
/// The other methods are those of [`Aws`](super::Aws), which documents them.
pub struct Model {
    settings: Settings,
    epoch: Instant,
    /// By account.
    throttles: HashMap<String, Throttle>,
    roles: Roles,
    ec2: Ec2,
    inventory: Inventory,
    refused: HashSet<String>,
}

impl Model {
    pub fn new(settings: Settings, now: Instant) -> Self {
        Self {
            settings,
            epoch: now,
            throttles: HashMap::from([(ACCOUNT.to_owned(), Throttle::new(now))]),
            roles: Roles::default(),
            ec2: Ec2::new(),
            inventory: Inventory::default(),
            refused: HashSet::new(),
        }
    }

    /// Takes the tokens of a call in the home account, or throttles it.
    pub fn admit(&mut self, now: Instant, action: Action) -> Result<(), ApiError> {
        self.charge(now, ACCOUNT, action, false)
    }

    /// Carries out an admitted call in the home account: all of it, or on an error none of it.
    pub fn apply(&mut self, now: Instant, request: &Request) -> Result<Reply, ApiError> {
        self.apply_as(now, &Identity::permanent("anonymous"), request)
    }

    /// A key that STS did not issue is a permanent one of the home account.
    pub fn identify(&self, access_key: &str) -> Identity {
        self.roles.identify(access_key)
    }

    /// Like [`Self::admit`], for any caller. Expired credentials are refused, at no cost in tokens.
    pub fn admit_as(&mut self, now: Instant, who: &Identity, request: &Request) -> Result<(), ApiError> {
        if who.expires.is_some_and(|expires| expires <= now) {
            return Err(ApiError::new(403, "ExpiredToken", "The security token included in the request is expired"));
        }
        self.charge(now, &who.account, request.action(), request.is_unfiltered())
    }

    /// Like [`Self::apply`], for any caller.
    pub fn apply_as(&mut self, now: Instant, who: &Identity, request: &Request) -> Result<Reply, ApiError> {
        let (settings, account) = (&self.settings, who.account.as_str());
        match request {
            Request::RegisterTargets { group, targets } => {
                let group = self.inventory.live_mut(account, group)?;
                let targets = validate::registration(
                    &group.spec,
                    self.ec2.vpc(&group.spec.vpc),
                    targets,
                    &self.refused,
                    settings,
                )?;
                group.register(now, targets, settings)?;
                Ok(Reply::Done)
            }
            Request::DeregisterTargets { group, targets } => {
                let group = self.inventory.live_mut(account, group)?;
                validate::not_empty(targets)?;
                if settings.deregistration_needs_zone {
                    validate::zones(&group.spec, self.ec2.vpc(&group.spec.vpc), targets)?;
                }
                group.deregister(now, validate::identities(&group.spec, targets)?, settings);
                Ok(Reply::Done)
            }
            Request::DescribeTargetHealth { group, targets } => {
                let group = self.inventory.live(account, group)?;
                let targets = validate::identities(&group.spec, targets)?;
                Ok(Reply::TargetHealth(group.health(now, targets, settings)))
            }
            Request::DescribeTargetGroups { filter, marker, page_size } => {
                self.inventory.describe_groups(account, filter, marker.as_deref(), *page_size)
            }
            Request::DescribeTags { arns } => self.inventory.describe_tags(account, arns),
            Request::GetResources(query) => {
                tagging::get_resources(&self.inventory, account, query, settings, self.epoch, now)
            }
            Request::DescribeVpcs(selection) => self.ec2.describe_vpcs(account, selection).map(Reply::Vpcs),
            Request::DescribeSecurityGroups(selection) => {
                self.ec2.describe_groups(account, selection).map(Reply::SecurityGroups)
            }
            Request::DescribeInstances(selection) => {
                self.ec2.describe_instances(account, selection).map(Reply::Instances)
            }
            Request::DescribeNetworkInterfaces(selection) => {
                self.ec2.describe_interfaces(account, selection).map(Reply::Interfaces)
            }
            Request::AuthorizeSecurityGroupIngress { group, rules } => {
                self.ec2.authorize(account, group, rules, settings).map(|()| Reply::Done)
            }
            Request::RevokeSecurityGroupIngress { group, rules } => {
                self.ec2.revoke(account, group, rules).map(|()| Reply::Done)
            }
            Request::UpdateSecurityGroupRuleDescriptionsIngress { group, rules } => {
                self.ec2.update_descriptions(account, group, rules).map(|()| Reply::Done)
            }
            Request::AssumeRole(request) => self.roles.assume(now, who, request, settings).map(Reply::Credentials),
        }
    }

    fn charge(&mut self, now: Instant, account: &str, action: Action, unfiltered: bool) -> Result<(), ApiError> {
        let throttle = self.throttles.get_mut(account).unwrap_or_else(|| panic!("account {account} has no role"));
        throttle.admit(now, action, unfiltered, &self.settings)
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn configure(&mut self, now: Instant, change: impl FnOnce(&mut Settings)) {
        // The time up to now earns tokens at the old rates.
        self.throttles.values_mut().for_each(|throttle| throttle.refill(now, &self.settings));
        change(&mut self.settings);
    }

    pub fn create_group(&mut self, spec: GroupSpec) -> String {
        // Panics on an unknown VPC here, in the test, instead of in a later call.
        self.ec2.vpc(&spec.vpc);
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

    pub fn zone_of(&self, arn: &str, target: &Target) -> Option<String> {
        self.inventory.known(arn).zone_of(target)
    }

    pub fn quic_ids_of(&self, arn: &str, target: &Target) -> Vec<String> {
        self.inventory.known(arn).quic_ids_of(target)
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

    pub fn create_role(&mut self, account: &str, name: &str, external_id: Option<&str>) -> String {
        self.throttles.entry(account.to_owned()).or_insert_with(|| Throttle::new(self.epoch));
        self.roles.create(account, name, external_id)
    }

    pub fn sessions(&self) -> Vec<Session> {
        self.roles.sessions().to_vec()
    }

    pub fn create_vpc(&mut self, account: &str, cidrs: &[&str]) -> String {
        self.ec2.create_vpc(account, cidrs)
    }

    pub fn create_subnet(&mut self, vpc: &str, cidr: &str, zone: &str) {
        self.ec2.create_subnet(vpc, cidr, zone);
    }

    pub fn manage_instance(&mut self, id: &str) {
        self.ec2.manage_instance(id);
    }

    pub fn create_security_group(&mut self, name: String, tags: &[(&str, &str)]) -> String {
        self.ec2.create_security_group(name, tags)
    }

    pub fn create_interface(&mut self, spec: InterfaceSpec) -> String {
        self.ec2.create_interface(spec)
    }

    pub fn rules(&self, security_group: &str) -> BTreeSet<Rule> {
        self.ec2.security_group(security_group).rules.clone()
    }

    pub fn add_rule(&mut self, security_group: &str, rule: Rule) {
        self.ec2.add_rule(security_group, rule);
    }

    pub fn empty_buckets(&mut self, now: Instant) {
        self.throttles.values_mut().for_each(|throttle| throttle.empty(now, &self.settings));
    }

    pub fn fill_buckets(&mut self, now: Instant) {
        self.throttles.values_mut().for_each(|throttle| throttle.fill(now));
    }
}
