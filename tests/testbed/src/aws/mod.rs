//! A simulated AWS that the real SDKs can talk to.
//!
//! [`Model`] holds the behaviour. It reads no clock and does no I/O, so a paused-time simulation
//! can drive it directly. [`Aws`] serves it on loopback, and adds latency, faults and a journal.

mod api;
mod cidr;
mod fault;
mod identity;
mod journal;
mod model;
mod network;
mod server;
mod service;
mod settings;
mod target;
mod wire;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

pub use api::{
    Action, ApiError, GroupFilter, Reply, Request, ResourceQuery, TagFilter, TaggedResource, TargetDescription,
    TargetHealth, TargetState,
};
pub use cidr::Cidr;
pub use fault::{Effect, Fault, FaultHandle};
pub use identity::{Credentials, Identity, RoleRequest, Session};
pub use journal::{Call, Outcome};
pub use model::Model;
pub use network::{Filter, Instance, Interface, InterfaceSpec, Page, Rule, SecurityGroup, Selection, Vpc};
pub use settings::{Quota, Settings};
pub use target::{Family, GroupSpec, Health, Tags, Target, TargetType};

use server::Server;
use service::Service;

/// The home account, in which every caller acts until it assumes a role.
pub const ACCOUNT: &str = "123456789012";
/// Its only region.
pub const REGION: &str = "us-east-1";
/// The VPC of every interface and security group, and of target groups that name no other.
pub const VPC_ID: &str = "vpc-0123456789abcdef0";
/// The VPC's IPv4 range. Addresses outside it need an availability zone.
pub const VPC_IPV4_CIDR: &str = "10.0.0.0/8";
/// The VPC's IPv6 range.
pub const VPC_IPV6_CIDR: &str = "fd00::/8";

/// A running simulator. It stops when the last clone is dropped.
///
/// Methods that take an ARN or an id panic if no such resource was ever created: that is a bug in the test.
#[derive(Clone)]
pub struct Aws {
    service: Arc<Service>,
    server: Arc<Server>,
}

impl Aws {
    /// Starts serving on a free loopback port, with full buckets and no groups.
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        let service = Arc::new(Service::new(settings));
        let server = Arc::new(Server::start(service.clone()).await?);
        Ok(Self { service, server })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    /// The endpoint of every simulated service.
    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// The environment that points an SDK here, and makes the journal name it `caller`.
    pub fn env(&self, caller: &str) -> Vec<(String, String)> {
        [
            ("AWS_ENDPOINT_URL", self.url().as_str()),
            ("AWS_REGION", REGION),
            ("AWS_ACCESS_KEY_ID", caller),
            ("AWS_SECRET_ACCESS_KEY", "simulated"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into()
    }

    /// Changes the settings for calls from now on.
    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        self.service.model().configure(Instant::now(), change);
    }

    /// Creates a target group and returns its ARN.
    pub fn create_group(&self, spec: GroupSpec) -> String {
        self.service.model().create_group(spec)
    }

    /// Deletes a group. The tagging API goes on listing it for a while.
    pub fn delete_group(&self, arn: &str) {
        self.service.model().delete_group(Instant::now(), arn);
    }

    /// The registered targets, without those that are draining.
    pub fn members(&self, arn: &str) -> BTreeSet<Target> {
        self.service.model().members(arn)
    }

    /// The deregistered targets whose deregistration delay has not yet run out.
    pub fn draining(&self, arn: &str) -> BTreeSet<Target> {
        self.service.model().draining(Instant::now(), arn)
    }

    /// The zone that a registered target reports.
    pub fn zone_of(&self, arn: &str, target: &Target) -> Option<String> {
        self.service.model().zone_of(arn, target)
    }

    /// The QUIC server ids under which a target is registered, in order.
    pub fn quic_ids_of(&self, arn: &str, target: &Target) -> Vec<String> {
        self.service.model().quic_ids_of(arn, target)
    }

    /// Replaces the members behind everyone's back: no token, no journal entry, no draining.
    pub fn set_members(&self, arn: &str, targets: impl IntoIterator<Item = Target>) {
        let targets: Vec<_> = targets.into_iter().collect();
        self.service.model().set_members(arn, targets);
    }

    /// Fixes the health that a registered target reports.
    pub fn set_health(&self, arn: &str, target: &Target, health: Health) {
        self.service.model().set_health(arn, target, health);
    }

    /// Makes every registration that includes `id` fail with `InvalidTarget`.
    pub fn refuse_target(&self, id: impl ToString) {
        self.service.model().refuse_target(id.to_string());
    }

    /// Undoes [`Self::refuse_target`].
    pub fn accept_target(&self, id: impl ToString) {
        self.service.model().accept_target(&id.to_string());
    }

    /// Creates or replaces a role that any caller with the external id may assume, and returns its ARN.
    pub fn create_role(&self, account: &str, name: &str, external_id: Option<&str>) -> String {
        self.service.model().create_role(account, name, external_id)
    }

    /// Every successful AssumeRole so far, oldest first.
    pub fn sessions(&self) -> Vec<Session> {
        self.service.model().sessions()
    }

    /// Creates a VPC that only `account` can describe, and returns its id.
    pub fn create_vpc(&self, account: &str, cidrs: &[&str]) -> String {
        self.service.model().create_vpc(account, cidrs)
    }

    /// From a VPC's first subnet on, only addresses in a subnet count as within it.
    pub fn create_subnet(&self, vpc: &str, cidr: &str, zone: &str) {
        self.service.model().create_subnet(vpc, cidr, zone);
    }

    /// Makes an instance one of EKS Auto Mode's, which lists hide, with its interfaces, unless asked.
    pub fn manage_instance(&self, id: &str) {
        self.service.model().manage_instance(id);
    }

    /// Creates a security group with no rules, and returns its id.
    pub fn create_security_group(&self, name: impl ToString, tags: &[(&str, &str)]) -> String {
        self.service.model().create_security_group(name.to_string(), tags)
    }

    /// Creates a network interface, and its instance if that is new. Returns the interface's id.
    pub fn create_interface(&self, spec: InterfaceSpec) -> String {
        self.service.model().create_interface(spec)
    }

    /// The inbound rules of a security group.
    pub fn rules(&self, security_group: &str) -> BTreeSet<Rule> {
        self.service.model().rules(security_group)
    }

    /// Adds a rule or changes its description behind everyone's back: no token, no journal entry, no check.
    pub fn add_rule(&self, security_group: &str, rule: Rule) {
        self.service.model().add_rule(security_group, rule);
    }

    /// Takes every token of every account, as a busy neighbour would.
    pub fn empty_buckets(&self) {
        self.service.model().empty_buckets(Instant::now());
    }

    /// Refills every bucket, as a long quiet spell would.
    pub fn fill_buckets(&self) {
        self.service.model().fill_buckets(Instant::now());
    }

    /// Every call so far, in order of arrival.
    pub fn journal(&self) -> Vec<Call> {
        self.journal_since(0)
    }

    /// The number of calls so far: a mark for [`Self::journal_since`].
    pub fn journal_len(&self) -> usize {
        self.service.journal().len()
    }

    /// The calls from `index` on.
    pub fn journal_since(&self, index: usize) -> Vec<Call> {
        self.service.journal().since(index)
    }

    /// Starts a fault. Dropping the handle leaves it in force.
    pub fn inject(&self, fault: Fault) -> FaultHandle {
        self.service.faults().add(fault)
    }

    /// Makes a call as another client of the account would, with tokens, latency and journal.
    pub async fn call(&self, caller: &str, request: Request) -> Result<Reply, ApiError> {
        self.service.call(caller.to_owned(), request).await
    }
}
