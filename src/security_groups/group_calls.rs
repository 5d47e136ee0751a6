//! Reads and writes a security group's rules, and records in its `Group` what each call shows.

use std::{collections::BTreeMap, slice};

use super::{
    description::{self, Holder},
    existing::ExistingRules,
    gateway::{CallError, Gateway},
    group::Group,
    groups::Groups,
};
use crate::{
    aws::ec2::{Action, Described, Filter, GroupId, Rule},
    leader::Fence,
};

pub struct GroupCalls<'a> {
    gateway: &'a mut Gateway,
    fence: &'a Fence,
}

impl<'a> GroupCalls<'a> {
    pub fn new(gateway: &'a mut Gateway, fence: &'a Fence) -> Self {
        Self { gateway, fence }
    }

    pub fn check_can_read(&self, id: &GroupId) -> Result<(), CallError> {
        self.gateway.check_can_read(id)
    }

    /// A group that no longer exists has no rules.
    pub async fn read(&mut self, id: &GroupId, group: &mut Group) -> Result<(), CallError> {
        let mut found = self.fetch(slice::from_ref(id)).await?;
        group.was_read(found.remove(id).unwrap_or_default());
        Ok(())
    }

    /// Like `read`, for many groups in one call.
    pub async fn read_many(&mut self, ids: &[GroupId], groups: &mut Groups) -> Result<(), CallError> {
        if ids.is_empty() {
            return Ok(());
        }
        let mut found = self.fetch(ids).await?;
        for id in ids {
            if let Some(group) = groups.get_mut(id) {
                group.was_read(found.remove(id).unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Makes rules that this cluster holds.
    pub async fn authorize(&mut self, id: &GroupId, group: &mut Group, rules: Vec<Rule>) -> Result<(), CallError> {
        let text = description::of_rule(&[Holder::Cluster(self.gateway.cluster().clone())].into());
        let rules: Vec<_> = rules.into_iter().map(|rule| (rule, text.clone())).collect();
        let result = self.gateway.authorize(self.fence, id, &rules).await;
        match &result {
            Ok(()) => group.rules_authorized(&rules),
            Err(error) if error.is_refusal() => {}
            // Unlike a refused call, this one may have been applied.
            Err(_) => group.became_stale(),
        }
        result
    }

    pub async fn add_note(&mut self, id: &GroupId, group: &mut Group, note: Described) -> Result<(), CallError> {
        let result = self.gateway.authorize(self.fence, id, slice::from_ref(&note)).await;
        holders_written(group, &[note], result)
    }

    /// Replaces the descriptions of rules.
    pub async fn set_descriptions(
        &mut self,
        id: &GroupId,
        group: &mut Group,
        rules: &[Described],
    ) -> Result<(), CallError> {
        let result = self.gateway.set_descriptions(self.fence, id, rules).await;
        holders_written(group, rules, result)
    }

    pub async fn wait_for_revoke_token(&mut self) {
        self.gateway.wait_for_token(Action::RevokeSecurityGroupIngress).await;
    }

    pub async fn revoke(&mut self, id: &GroupId, group: &mut Group, rules: &[Described]) -> Result<(), CallError> {
        let result = self.gateway.revoke(self.fence, id, rules).await;
        // Even a failed call may have been applied, so nothing may count on these rules now.
        group.rules_revoked(rules);
        if result.is_err() {
            group.became_stale();
        }
        result
    }

    async fn fetch(&mut self, ids: &[GroupId]) -> Result<BTreeMap<GroupId, ExistingRules>, CallError> {
        ids.iter().try_for_each(|id| self.check_can_read(id))?;
        let found = self.gateway.groups(&[Filter::new("group-id", ids)]).await?;
        let cluster = self.gateway.cluster();
        Ok(found.into_iter().map(|group| (group.id.clone(), ExistingRules::new(cluster, group))).collect())
    }
}

fn holders_written(group: &mut Group, rules: &[Described], result: Result<(), CallError>) -> Result<(), CallError> {
    match &result {
        Ok(()) => group.holders_written(rules),
        Err(error) if error.is_final() => {}
        Err(_) => group.became_stale(),
    }
    result
}
