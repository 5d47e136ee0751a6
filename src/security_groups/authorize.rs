//! Adds the rules that groups lack.

use std::collections::BTreeSet;

use ipnet::IpNet;
use tracing::warn;

use super::{
    error::RetryableError,
    group::{Group, Refusal},
    group_calls::GroupCalls,
    groups::Groups,
    hold,
};
use crate::{
    aws::ec2::{Code, GroupId, MAX_FILTER_VALUES, Rule, Source},
    model::ObjectKey,
    schedule::Pace,
};

/// How many groups are served before the worker looks for new requests. One call can read this many.
const GROUPS_AT_ONCE: usize = MAX_FILTER_VALUES;

#[derive(Default)]
pub struct Summary {
    /// The bindings that need rules in the groups that were served.
    pub affected_bindings: Vec<ObjectKey>,
    pub a_group_is_full: bool,
}

pub async fn due_groups(calls: &mut GroupCalls<'_>, groups: &mut Groups, paused: &BTreeSet<ObjectKey>) -> Summary {
    let mut summary = Summary::default();
    let mut due = Vec::new();
    for id in groups.due_to_authorize(GROUPS_AT_ONCE) {
        match calls.check_can_read(&id) {
            Ok(()) => due.push(id),
            Err(error) => {
                summary.affected_bindings.extend(groups.get(&id).into_iter().flat_map(Group::bindings).cloned());
                groups.authorize_finished(&id, Err(error.into()));
            }
        }
    }
    let needs_a_read = |group: &Group| group.is_stale() || !group.missing_holders().is_empty();
    let to_read: Vec<_> = due.iter().filter(|id| groups.get(id).is_some_and(needs_a_read)).cloned().collect();
    let read = calls.read_many(&to_read, groups).await;
    for id in due {
        let Some(group) = groups.get_mut(&id) else {
            groups.authorize_finished(&id, Ok(()));
            continue;
        };
        let result = match &read {
            Err(error) if to_read.contains(&id) => Err(error.clone().into()),
            _ => {
                let served = serve_group(calls, &id, group, paused).await;
                let held = hold::add_missing_holders(calls, &id, group).await;
                served.and(held.map_err(RetryableError::from))
            }
        };
        if let Err(error) = &result {
            warn!(group = %id, "a security group may lack rules: {}", error.problem.message);
        }
        summary.a_group_is_full |= group.is_full();
        summary.affected_bindings.extend(group.bindings().cloned());
        groups.authorize_finished(&id, result);
    }
    summary
}

/// Each binding's rules go in a call of their own, because EC2 refuses a call as a whole.
async fn serve_group(
    calls: &mut GroupCalls<'_>,
    id: &GroupId,
    group: &mut Group,
    paused: &BTreeSet<ObjectKey>,
) -> Result<(), RetryableError> {
    let mut parts = group.wanted_by_binding();
    parts.retain(|(key, _)| !paused.contains(key));
    // Bindings that were refused before go last, so that they do not delay the others.
    parts.sort_by_key(|(key, _)| group.refusal(key).is_some());
    let mut refused = RefusedCalls::default();
    for (key, wanted) in parts {
        match serve_binding(calls, id, group, &wanted, &mut refused).await? {
            Some(refusal) => group.binding_refused(key, refusal),
            None => group.binding_served(&key),
        }
    }
    match refused.first() {
        Some(refusal) => Err(RetryableError { problem: refusal.problem().clone(), pace: Pace::Slow }),
        None => Ok(()),
    }
}

/// Returns EC2's refusal, if any. That concerns this binding alone, whereas an error stops the whole group.
async fn serve_binding(
    calls: &mut GroupCalls<'_>,
    id: &GroupId,
    group: &mut Group,
    wanted: &[Rule],
    refused: &mut RefusedCalls,
) -> Result<Option<Refusal>, RetryableError> {
    let mut reread = false;
    loop {
        let rules: Vec<_> = wanted.iter().filter(|rule| group.existing().lacks(rule)).cloned().collect();
        if rules.is_empty() {
            return Ok(None);
        }
        if let Some(refusal) = refused.predict(&rules) {
            return Ok(Some(refusal.clone()));
        }
        let Err(error) = calls.authorize(id, group, rules.clone()).await else { return Ok(None) };
        // Somebody else may have added these very rules since the last read.
        if matches!(error.code, Some(Code::DuplicateRule | Code::TooManyRules)) && !reread {
            calls.read(id, group).await?;
            reread = true;
            continue;
        }
        if !error.is_refusal() {
            return Err(error.into());
        }
        let refusal = match error.code {
            Some(Code::TooManyRules) => Refusal::GroupFull(error.problem),
            _ => Refusal::BadRules(error.problem),
        };
        refused.record(rules, refusal.clone());
        return Ok(Some(refusal));
    }
}

/// The calls that EC2 has just refused for one group, so that ones bound to fail alike are not made.
#[derive(Default)]
struct RefusedCalls(Vec<(Vec<Rule>, Refusal)>);

impl RefusedCalls {
    fn record(&mut self, rules: Vec<Rule>, refusal: Refusal) {
        self.0.push((rules, refusal));
    }

    fn first(&self) -> Option<&Refusal> {
        self.0.first().map(|(_, refusal)| refusal)
    }

    fn predict(&self, rules: &[Rule]) -> Option<&Refusal> {
        for (refused, refusal) in &self.0 {
            if refused == rules || (refusal.is_group_full() && quota_used(refused) == quota_used(rules)) {
                return Some(refusal);
            }
        }
        None
    }
}

/// The quota counts IPv4 and IPv6 apart, and a rule from a group in both.
fn quota_used(rules: &[Rule]) -> (usize, usize) {
    let v4 = rules.iter().filter(|rule| !matches!(rule.source, Source::Block(IpNet::V6(_))));
    let v6 = rules.iter().filter(|rule| !matches!(rule.source, Source::Block(IpNet::V4(_))));
    (v4.count(), v6.count())
}
