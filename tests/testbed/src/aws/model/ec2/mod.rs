//! VPCs, network interfaces and security groups. All but the VPCs belong to the home account.

mod filters;
mod ingress;
mod select;

use std::collections::{BTreeMap, BTreeSet};

use crate::aws::api::ApiError;
use crate::aws::cidr::Cidr;
use crate::aws::network::{Instance, Interface, InterfaceSpec, Page, Rule, SecurityGroup, Selection, Vpc};
use crate::aws::settings::Settings;
use crate::aws::{ACCOUNT, VPC_ID, VPC_IPV4_CIDR, VPC_IPV6_CIDR};
use select::{Resource, select};

/// Everything is kept by id, which is the order of pages.
pub(super) struct Ec2 {
    vpcs: BTreeMap<String, Vpc>,
    instances: BTreeMap<String, Instance>,
    interfaces: BTreeMap<String, Interface>,
    security_groups: BTreeMap<String, SecurityGroup>,
    /// The instances of EKS Auto Mode.
    managed: BTreeSet<String>,
}

impl Ec2 {
    pub fn new() -> Self {
        let cidrs = [VPC_IPV4_CIDR, VPC_IPV6_CIDR].map(Cidr::known).into();
        let home = Vpc { id: VPC_ID.to_owned(), account: ACCOUNT.to_owned(), cidrs, subnets: Vec::new() };
        Self {
            vpcs: BTreeMap::from([(home.id.clone(), home)]),
            instances: BTreeMap::new(),
            interfaces: BTreeMap::new(),
            security_groups: BTreeMap::new(),
            managed: BTreeSet::new(),
        }
    }

    pub fn create_vpc(&mut self, account: &str, cidrs: &[&str]) -> String {
        let id = next_id("vpc", &self.vpcs);
        let cidrs = cidrs.iter().copied().map(Cidr::known).collect();
        self.vpcs.insert(id.clone(), Vpc { id: id.clone(), account: account.to_owned(), cidrs, subnets: Vec::new() });
        id
    }

    pub fn create_subnet(&mut self, vpc: &str, cidr: &str, zone: &str) {
        let vpc = self.vpcs.get_mut(vpc).unwrap_or_else(|| panic!("{vpc} was never created"));
        vpc.subnets.push((Cidr::known(cidr), zone.to_owned()));
    }

    pub fn manage_instance(&mut self, id: &str) {
        self.managed.insert(id.to_owned());
    }

    /// Whether a filter on the id shows one is unconfirmed, so here it does not.
    fn shows(&self, instance: &str, selection: &Selection) -> bool {
        !self.managed.contains(instance) || selection.includes_managed || !selection.ids.is_empty()
    }

    pub fn create_security_group(&mut self, name: String, tags: &[(&str, &str)]) -> String {
        let id = next_id("sg", &self.security_groups);
        let tags = tags.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        self.security_groups.insert(id.clone(), SecurityGroup { id: id.clone(), name, tags, rules: [].into() });
        id
    }

    pub fn create_interface(&mut self, spec: InterfaceSpec) -> String {
        let id = next_id("eni", &self.interfaces);
        let address = |text: &String| text.parse().unwrap_or_else(|_| panic!("{text} is not an address"));
        let named = |group: &String| (group.clone(), self.security_group(group).name.clone());
        let interface = Interface {
            id: id.clone(),
            instance: spec.instance,
            addresses: spec.addresses.iter().map(address).collect(),
            prefixes: spec.prefixes.iter().map(|prefix| Cidr::known(prefix)).collect(),
            security_groups: spec.security_groups.iter().map(named).collect(),
        };
        if let Some((instance, _)) = &interface.instance {
            let bare = Instance { id: instance.clone(), interfaces: Vec::new() };
            self.instances.entry(instance.clone()).or_insert(bare).interfaces.push(interface.clone());
        }
        self.interfaces.insert(id.clone(), interface);
        id
    }

    /// For a test's own look-ups, where an unknown id is a bug.
    pub fn vpc(&self, id: &str) -> &Vpc {
        self.vpcs.get(id).unwrap_or_else(|| panic!("{id} was never created"))
    }

    pub fn security_group(&self, id: &str) -> &SecurityGroup {
        self.security_groups.get(id).unwrap_or_else(|| panic!("{id} was never created"))
    }

    pub fn add_rule(&mut self, id: &str, rule: Rule) {
        let group = self.security_groups.get_mut(id).unwrap_or_else(|| panic!("{id} was never created"));
        group.rules.retain(|held| !held.is_same(&rule));
        group.rules.insert(rule);
    }

    pub fn describe_vpcs(&self, account: &str, selection: &Selection) -> Result<Page<Vpc>, ApiError> {
        select(&self.vpcs, |vpc| vpc.account == account, selection)
    }

    pub fn describe_instances(&self, account: &str, selection: &Selection) -> Result<Page<Instance>, ApiError> {
        select(&self.instances, |it| account == ACCOUNT && self.shows(&it.id, selection), selection)
    }

    pub fn describe_interfaces(&self, account: &str, selection: &Selection) -> Result<Page<Interface>, ApiError> {
        let is_shown = |it: &Interface| it.instance.as_ref().is_none_or(|(id, _)| self.shows(id, selection));
        select(&self.interfaces, |it| account == ACCOUNT && is_shown(it), selection)
    }

    pub fn describe_groups(&self, account: &str, selection: &Selection) -> Result<Page<SecurityGroup>, ApiError> {
        select(&self.security_groups, |_| account == ACCOUNT, selection)
    }

    pub fn authorize(&mut self, account: &str, id: &str, rules: &[Rule], settings: &Settings) -> Result<(), ApiError> {
        for rule in rules.iter().filter(|rule| rule.cidr().is_none()) {
            self.visible_group(account, &rule.source)?;
        }
        ingress::authorize(&mut self.visible_group(account, id)?.rules, rules, settings.rules_per_security_group)
    }

    pub fn revoke(&mut self, account: &str, id: &str, rules: &[Rule]) -> Result<(), ApiError> {
        ingress::revoke(&mut self.visible_group(account, id)?.rules, rules)
    }

    pub fn update_descriptions(&mut self, account: &str, id: &str, rules: &[Rule]) -> Result<(), ApiError> {
        ingress::update_descriptions(&mut self.visible_group(account, id)?.rules, rules)
    }

    fn visible_group(&mut self, account: &str, id: &str) -> Result<&mut SecurityGroup, ApiError> {
        self.security_groups.get_mut(id).filter(|_| account == ACCOUNT).ok_or_else(|| SecurityGroup::not_found(id))
    }
}

fn next_id<T>(prefix: &str, existing: &BTreeMap<String, T>) -> String {
    format!("{prefix}-{:017x}", existing.len() + 1)
}
