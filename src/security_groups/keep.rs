//! Makes the targets that a binding leaves behind holders of its rules, before the binding may go.

use tracing::warn;

use super::{
    bindings::Bindings,
    description::{Holder, ShortId},
    error::RetryableError,
    group::Group,
    group_calls::GroupCalls,
    groups::Groups,
    hold,
    inbox::Inbox,
    kube_lists::{self, ListedBinding},
    leftovers::LeftoverSearch,
    locator::Locator,
    messages::{LeftBehind, TargetGroup},
    progress::Progress,
    rules::RuleSet,
    spec,
};
use crate::{
    aws::ec2::{GroupId, MAX_FILTER_VALUES, Rule},
    cluster::requests::Requests,
    model::ObjectKey,
    schedule::Pace,
};

pub struct Keeper<'a> {
    pub calls: GroupCalls<'a>,
    pub kube: &'a Requests,
    pub inbox: &'a mut Inbox,
    pub bindings: &'a Bindings,
    pub groups: &'a mut Groups,
    pub search: &'a mut LeftoverSearch,
    pub locator: &'a Locator,
}

pub enum Outcome {
    Kept,
    AwaitsSearch,
}

impl Keeper<'_> {
    pub async fn keep(mut self, key: &ObjectKey, left_behind: &LeftBehind) -> Result<Outcome, RetryableError> {
        let holders: Vec<Holder> = left_behind.groups.iter().map(holder).collect();
        if self.bindings.was_met_this_term(key) {
            let ids = self.groups.ids_of(key).cloned().collect();
            return self.keep_rules(ids, &holders, |group, rule| group.carries_traffic_of(key, rule)).await;
        }
        // Its rules are an earlier leader's, so all that could be its own are kept, in every group.
        let fetched = kube_lists::binding_with_rules(self.kube, key, left_behind.has_had_rules).await;
        let fetched =
            fetched.map_err(|error| RetryableError::temporary(format!("cannot read the binding: {error}")))?;
        let Some(binding) = fetched else { return Ok(Outcome::Kept) };
        self.inbox.networking_seen();
        if let Some(vpc) = &left_behind.vpc {
            self.search.plan_for_kept_targets(vpc, self.locator.cluster_vpcs());
        }
        match self.search.progress() {
            Progress::Done => {
                self.keep_rules(self.groups.ids(), &holders, |group, rule| may_need(&binding, group, rule)).await
            }
            Progress::Pending => Ok(Outcome::AwaitsSearch),
            Progress::Failed(problem) => Err(RetryableError { problem, pace: Pace::Quick }),
        }
    }

    async fn keep_rules(
        &mut self,
        ids: Vec<GroupId>,
        holders: &[Holder],
        is_needed: impl Fn(&Group, &Rule) -> bool,
    ) -> Result<Outcome, RetryableError> {
        for ids in ids.chunks(MAX_FILTER_VALUES) {
            self.calls.read_many(ids, self.groups).await?;
            for id in ids {
                let Some(group) = self.groups.get_mut(id) else { continue };
                let rules: RuleSet = group.relied_on().into_iter().filter(|rule| is_needed(group, rule)).collect();
                for holder in holders {
                    group.keep(holder, rules.clone());
                }
                match hold::add_missing_holders(&mut self.calls, id, group).await {
                    Ok(()) => {}
                    // The deletion must not hang on this. The group keeps the rules for this term, and tries again.
                    Err(error) if error.is_final() => {
                        warn!(group = %id, "only this leader knows that a rule is kept: {}", error.problem.message);
                        self.groups.rules_found_missing(id);
                    }
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(Outcome::Kept)
    }
}

fn holder(group: &TargetGroup) -> Holder {
    match group {
        TargetGroup::InOwnAccount(arn) => Holder::TargetsOf(ShortId::of(arn)),
        TargetGroup::BehindRole => Holder::UnknownTargets,
    }
}

fn may_need(binding: &ListedBinding, group: &Group, rule: &Rule) -> bool {
    group.carries_traffic_of(&binding.key, rule)
        || binding.rules.as_deref().is_none_or(|rules| spec::may_need(rules, rule))
        || (binding.has_unfinished_edit && !group.was_made_this_term(rule))
}
