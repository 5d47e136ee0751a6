//! Every account's target groups, and the ELBv2 calls that list them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::time::Instant;

use super::group::Group;
use crate::aws::REGION;
use crate::aws::api::{ApiError, GroupFilter, Reply, TaggedResource};
use crate::aws::target::GroupSpec;

const MAX_BATCH: usize = 20;
const MAX_PAGE: i64 = 400;

#[derive(Default)]
pub(super) struct Inventory {
    /// By ARN. Deleted groups stay, for the tagging API.
    groups: BTreeMap<String, Group>,
    /// ARNs by account and name.
    live_names: HashMap<(String, String), String>,
}

impl Inventory {
    /// As in AWS, repeating a creation returns the same group, and a reused name gets a new ARN.
    pub fn create(&mut self, spec: GroupSpec) -> String {
        let key = (spec.account.clone(), spec.name.clone());
        if let Some(arn) = self.live_names.get(&key) {
            assert_eq!(self.known(arn).spec, spec, "a different group has this name");
            return arn.clone();
        }
        let serial = self.groups.len() + 1;
        let (account, name) = &key;
        let arn = format!("arn:aws:elasticloadbalancing:{REGION}:{account}:targetgroup/{name}/{serial:016x}");
        self.live_names.insert(key, arn.clone());
        self.groups.insert(arn.clone(), Group::new(spec));
        arn
    }

    pub fn delete(&mut self, now: Instant, arn: &str) {
        self.known_mut(arn).delete(now);
        self.live_names.retain(|_, live| live != arn);
    }

    /// For a test's own look-ups, where an unknown ARN is a bug.
    pub fn known(&self, arn: &str) -> &Group {
        self.get(arn).unwrap_or_else(|| panic!("{arn} was never created"))
    }

    pub fn known_mut(&mut self, arn: &str) -> &mut Group {
        self.groups.get_mut(arn).unwrap_or_else(|| panic!("{arn} was never created"))
    }

    pub fn get(&self, arn: &str) -> Option<&Group> {
        self.groups.get(arn)
    }

    /// For API calls, where an unknown ARN is the caller's problem.
    pub fn live(&self, account: &str, arn: &str) -> Result<&Group, ApiError> {
        self.get(arn).filter(|group| group.is_live_in(account)).ok_or_else(|| missing(arn))
    }

    pub fn live_mut(&mut self, account: &str, arn: &str) -> Result<&mut Group, ApiError> {
        self.groups.get_mut(arn).filter(|group| group.is_live_in(account)).ok_or_else(|| missing(arn))
    }

    /// Every group, deleted or not, whose ARN sorts after `cursor`.
    pub fn after<'a>(&'a self, cursor: &str) -> impl Iterator<Item = (&'a String, &'a Group)> + use<'a> {
        self.groups.range::<str, _>((Bound::Excluded(cursor), Bound::Unbounded))
    }

    pub fn describe_groups(
        &self,
        account: &str,
        filter: &GroupFilter,
        marker: Option<&str>,
        page_size: Option<i64>,
    ) -> Result<Reply, ApiError> {
        let page_size = match page_size.unwrap_or(MAX_PAGE) {
            size @ 1..=MAX_PAGE => size as usize,
            _ => return Err(ApiError::validation("PageSize must be between 1 and 400")),
        };
        if marker.is_some_and(|marker| !self.groups.contains_key(marker)) {
            return Err(ApiError::validation("The marker is not valid"));
        }
        let chosen: Option<Vec<&String>> = match filter {
            GroupFilter::All => None,
            GroupFilter::Arns(arns) => Some(batch(arns, |arn| self.live(account, arn).map(|_| arn))?),
            GroupFilter::Names(names) => Some(batch(names, |name| {
                self.live_names.get(&(account.to_owned(), name.clone())).ok_or_else(not_found)
            })?),
            GroupFilter::LoadBalancer(arn) => {
                return Err(ApiError::new(400, "LoadBalancerNotFound", format!("Load balancer '{arn}' not found")));
            }
        };
        let mut matching = self.after(marker.unwrap_or_default()).filter(|(arn, group)| {
            group.is_live_in(account) && chosen.as_ref().is_none_or(|chosen| chosen.contains(arn))
        });
        let groups: Vec<_> =
            matching.by_ref().take(page_size).map(|(arn, group)| (arn.clone(), group.spec.clone())).collect();
        let next_marker = matching.next().and(groups.last()).map(|(arn, _)| arn.clone());
        Ok(Reply::TargetGroups { groups, next_marker })
    }

    pub fn describe_tags(&self, account: &str, arns: &[String]) -> Result<Reply, ApiError> {
        let describe = |arn: &String| {
            let tags = self.live(account, arn)?.spec.tags.clone().unwrap_or_default();
            Ok(TaggedResource { arn: arn.clone(), tags })
        };
        batch(arns, describe).map(Reply::Tags)
    }
}

/// One key that cannot be found fails them all.
fn batch<'a, T>(keys: &'a [String], find: impl Fn(&'a String) -> Result<T, ApiError>) -> Result<Vec<T>, ApiError> {
    if !(1..=MAX_BATCH).contains(&keys.len()) {
        return Err(ApiError::validation("Between 1 and 20 resources can be described at a time"));
    }
    keys.iter().map(find).collect()
}

fn missing(arn: &str) -> ApiError {
    if arn.starts_with("arn:") && arn.contains(":targetgroup/") {
        not_found()
    } else {
        ApiError::validation(format!("'{arn}' is not a valid target group ARN"))
    }
}

fn not_found() -> ApiError {
    ApiError::new(400, "TargetGroupNotFound", "One or more target groups not found")
}
