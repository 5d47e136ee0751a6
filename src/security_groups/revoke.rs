//! Gives up rules. One is revoked only if a fresh read shows no other holder, and a fresh list nobody who may need it.

use tracing::warn;

use super::{
    bindings::Bindings,
    error::RetryableError,
    gateway::CallError,
    group::Group,
    group_calls::GroupCalls,
    groups::Groups,
    inbox::Inbox,
    kube_lists::{self, ListedBinding},
    revocable::RevokeCheck,
};
use crate::{
    aws::ec2::{Code, GroupId, Rule},
    cluster::requests::Requests,
};

/// How many groups one list of bindings serves. This bounds the list's age, and how long new requests wait.
const GROUPS_AT_ONCE: usize = 20;

/// One round of revoking. It keeps nothing between rounds.
pub struct Revoker<'a> {
    calls: GroupCalls<'a>,
    kube: &'a Requests,
    inbox: &'a mut Inbox,
    bindings: &'a Bindings,
    groups: &'a mut Groups,
}

impl<'a> Revoker<'a> {
    pub fn new(
        calls: GroupCalls<'a>,
        kube: &'a Requests,
        inbox: &'a mut Inbox,
        bindings: &'a Bindings,
        groups: &'a mut Groups,
    ) -> Self {
        Self { calls, kube, inbox, bindings, groups }
    }

    pub async fn due_groups(mut self) {
        if !self.inbox.is_complete() {
            return;
        }
        let mut batch = Vec::new();
        for id in self.groups.due_to_revoke() {
            if !self.may_have_unneeded_rules(&id) {
                self.finish(&id, Ok(()));
            } else if batch.len() < GROUPS_AT_ONCE {
                batch.push(id);
            }
        }
        if batch.is_empty() {
            return;
        }
        let listed = match kube_lists::bindings_with_networking(self.kube).await {
            Ok(Some(listed)) => listed,
            Ok(None) => {
                warn!("no rule is revoked, since the TargetGroupBinding CRD is being deleted");
                for id in &batch {
                    self.finish(id, Ok(()));
                }
                return;
            }
            Err(error) => {
                let message =
                    format!("no rule is revoked, since the bindings of all namespaces cannot be listed: {error}");
                // An install that may not list them never will, and its deletions must still finish.
                let result = if error.has_code(403) {
                    warn!("{message}");
                    Ok(())
                } else {
                    Err(RetryableError::temporary(message))
                };
                for id in &batch {
                    self.finish(id, result.clone());
                }
                return;
            }
        };
        for id in batch {
            let result = self.clean_group(&id, &listed).await;
            // Rules are spared while some binding may be unknown, so the group has to stay queued.
            if !self.inbox.is_complete() {
                return;
            }
            self.finish(&id, result.map_err(RetryableError::from));
        }
    }

    fn may_have_unneeded_rules(&self, id: &GroupId) -> bool {
        let Some(group) = self.groups.get(id) else { return false };
        group.is_stale() || !self.check().unneeded(group).is_empty() || !group.cleanup(&[]).is_empty()
    }

    fn finish(&mut self, id: &GroupId, result: Result<(), RetryableError>) {
        for rule in self.groups.get_mut(id).map(Group::take_unreported_orphans).unwrap_or_default() {
            warn!(group = %id, %rule, "no binding here needs a rule, but it names no cluster and may be another's");
        }
        match result {
            Ok(()) => self.groups.revoke_succeeded(id),
            Err(error) => {
                warn!(group = %id, "a security group keeps rules that are not needed: {}", error.problem.message);
                self.groups.revoke_failed(id, error);
            }
        }
    }

    /// Starts over once if EC2 shows that the group has changed since it was read.
    async fn clean_group(&mut self, id: &GroupId, listed: &[ListedBinding]) -> Result<(), CallError> {
        let mut retried = false;
        loop {
            // EC2 revokes a rule whatever its description, so nothing may wait between reading its holders and that.
            self.calls.wait_for_revoke_token().await;
            let Some(group) = self.groups.get_mut(id) else { return Ok(()) };
            self.calls.read(id, group).await?;
            match self.authorize_replacements(id, listed).await {
                Ok(()) => {}
                Err(error) if error.code == Some(Code::DuplicateRule) && !retried => {
                    retried = true;
                    continue;
                }
                Err(error) if error.is_refusal() => {
                    warn!(group = %id, "a rule stays wider than needed: {}", error.problem.message);
                }
                Err(error) => return Err(error),
            }
            match self.give_up_rules(id, listed).await {
                Err(error) if error.code == Some(Code::NoSuchRule) && !retried => retried = true,
                result => return result,
            }
        }
    }

    /// A wide rule can go only once the narrower ones that it stands in for exist.
    async fn authorize_replacements(&mut self, id: &GroupId, listed: &[ListedBinding]) -> Result<(), CallError> {
        let revocable = self.revocable_now(id, listed);
        let Some(group) = self.groups.get(id) else { return Ok(()) };
        let wanted = group.wanted();
        let replacements = group.existing().replacements(&wanted, &revocable);
        if wanted.iter().any(|rule| group.existing().lacks(rule)) || !group.missing_holders().is_empty() {
            self.groups.rules_found_missing(id);
        }
        if replacements.is_empty() {
            return Ok(());
        }
        let Some(group) = self.groups.get_mut(id) else { return Ok(()) };
        self.calls.authorize(id, group, replacements).await
    }

    async fn give_up_rules(&mut self, id: &GroupId, listed: &[ListedBinding]) -> Result<(), CallError> {
        let revocable = self.revocable_now(id, listed);
        let Some(group) = self.groups.get_mut(id) else { return Ok(()) };
        let cleanup = group.cleanup(&group.existing().dispensable(&group.wanted(), revocable));
        if !cleanup.revoke.is_empty() {
            self.calls.revoke(id, group, &cleanup.revoke).await?;
            if group.is_full() {
                self.groups.room_made(id);
            }
        }
        let Some(group) = self.groups.get_mut(id).filter(|_| !cleanup.reword.is_empty()) else { return Ok(()) };
        match self.calls.set_descriptions(id, group, &cleanup.reword).await {
            // These rules stay for others anyway, and go at a later read if this cluster is then their last holder.
            Err(error) if error.is_final() => {
                warn!(group = %id, "a rule names a holder that no longer needs it: {}", error.problem.message);
                Ok(())
            }
            result => result,
        }
    }

    /// Takes in the latest requests first, since one that came during the last call may need a rule.
    fn revocable_now(&mut self, id: &GroupId, listed: &[ListedBinding]) -> Vec<Rule> {
        self.inbox.catch_up();
        let Some(group) = self.groups.get(id) else { return Vec::new() };
        let revocable = self.check().revocable(group, listed);
        for key in revocable.kept_for {
            self.groups.rule_kept_for(key, id);
        }
        revocable.rules
    }

    fn check(&self) -> RevokeCheck<'_> {
        RevokeCheck::new(self.inbox, self.bindings, self.groups)
    }
}
