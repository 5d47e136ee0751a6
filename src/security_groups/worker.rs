//! One term of leadership: routes requests and results between the parts, which hold the state.
//!
//! It waits for one call at a time, and no group has two writes on their way. All that it knows of EC2 ends with
//! the term, since another leader may write before the next.

use std::{collections::BTreeSet, time::Duration};

use tokio::sync::mpsc;

use super::{
    authorize,
    bindings::Bindings,
    gateway::Gateway,
    group_calls::GroupCalls,
    groups::Groups,
    inbox::Inbox,
    keep::{Keeper, Outcome},
    kept_targets::KeptTargets,
    leftovers::LeftoverSearch,
    locator::Locator,
    messages::{EarlierRules, RuleReply, RuleRequest, TargetGroup},
    progress::Progress,
    replies::{self, Replies},
    retry_queue::RetryQueue,
    revocable::RevokeCheck,
    revoke::Revoker,
    settings::Settings,
};
use crate::{
    cluster::requests::Requests,
    leader::Fence,
    model::{Instant, ObjectKey},
};

/// How many bindings have their rules kept before the worker looks for new requests.
const KEEPS_AT_ONCE: usize = 20;

pub struct Worker<'a> {
    gateway: &'a mut Gateway,
    kube: &'a Requests,
    fence: &'a Fence,
    inbox: &'a mut Inbox,
    locator: Locator,
    bindings: Bindings,
    groups: Groups,
    leftovers: LeftoverSearch,
    /// The bindings whose rules are still to be handed to the targets that they leave behind.
    to_keep: RetryQueue<ObjectKey>,
    kept_targets: KeptTargets,
    paused: BTreeSet<ObjectKey>,
    replies: Replies,
}

impl<'a> Worker<'a> {
    pub fn new(
        settings: &Settings,
        gateway: &'a mut Gateway,
        kube: &'a Requests,
        inbox: &'a mut Inbox,
        replies: mpsc::UnboundedSender<RuleReply>,
        fence: &'a Fence,
    ) -> Self {
        Self {
            gateway,
            kube,
            fence,
            inbox,
            locator: Locator::new(settings),
            bindings: Bindings::new(&settings.retry),
            groups: Groups::new(settings),
            leftovers: LeftoverSearch::new(settings),
            to_keep: RetryQueue::new(&settings.retry),
            kept_targets: KeptTargets::new(&settings.retry),
            paused: BTreeSet::new(),
            replies: Replies::new(replies),
        }
    }

    /// Returns when no more updates will come.
    pub async fn run(mut self, reread: Duration) {
        let mut reread_at = Instant::now() + reread;
        loop {
            self.pass().await;
            let wake_at = self.next_due().map_or(reread_at, |due| due.min(reread_at));
            tokio::select! {
                biased;
                open = self.inbox.wait() => if !open { return },
                () = tokio::time::sleep_until(wake_at) => {}
            }
            if reread_at <= Instant::now() {
                self.locator.reread_due();
                self.bindings.reread_due();
                self.groups.reread_due();
                self.kept_targets.reread_due();
                reread_at = Instant::now() + reread;
            }
        }
    }

    /// Does all the work that is due.
    async fn pass(&mut self) {
        self.take_requests();
        self.locate_hosts().await;
        let a_group_is_full = self.authorize().await;
        if a_group_is_full {
            // Its bindings hear of that only if revoking makes no room.
            self.revoke().await;
            self.authorize().await;
        }
        // Bindings that have their rules need not wait for the cleaning up.
        self.reply();
        self.find_leftovers().await;
        self.keep().await;
        self.release_kept_targets().await;
        self.revoke().await;
        self.reply();
        self.groups.recheck_holders();
    }

    fn next_due(&self) -> Option<Instant> {
        if self.inbox.has_changes() {
            return Some(Instant::now());
        }
        let mut due = vec![self.bindings.next_lookup(), self.groups.next_authorize(), self.groups.next_recheck()];
        // These wait until every binding is known, and waking for them sooner would spin.
        if self.inbox.is_complete() {
            due.extend([
                self.groups.next_revoke(),
                self.leftovers.next_due(),
                self.to_keep.next_due(),
                self.kept_targets.next_due(),
            ]);
        }
        due.into_iter().flatten().min()
    }

    fn take_requests(&mut self) {
        let changes = self.inbox.take_changes();
        for key in &changes.forgotten {
            self.groups.binding_forgotten(key);
            self.bindings.binding_forgotten(key);
            self.replies.binding_forgotten(key);
            self.paused.remove(key);
            self.to_keep.remove(key);
        }
        for key in &changes.changed {
            self.to_keep.remove(key);
            if self.paused.remove(key) {
                self.groups.binding_resumed(key);
            }
            match self.inbox.latest(key) {
                Some(RuleRequest::Paused) => _ = self.paused.insert(key.clone()),
                Some(RuleRequest::Rules(_)) => self.bindings.rules_requested(key),
                Some(RuleRequest::Withdrawn) => {
                    self.groups.request_withdrawn(key);
                    self.bindings.request_withdrawn(key);
                    self.replies.result_may_change(key);
                }
                Some(RuleRequest::Keep(_)) => self.to_keep.add(key),
                Some(RuleRequest::Unknown | RuleRequest::Earlier) | None => {}
            }
        }
    }

    /// Works out which rules the due bindings need in which groups, with their lookups batched.
    async fn locate_hosts(&mut self) {
        let mut lookups = Vec::new();
        for key in self.bindings.due_for_lookup() {
            let Some(RuleRequest::Rules(access)) = self.inbox.latest(&key) else {
                self.bindings.lookup_cancelled(&key);
                continue;
            };
            self.replies.result_may_change(&key);
            if let Some(lookup) = self.bindings.start_lookup(&key, access, self.locator.cluster_vpcs().first()) {
                lookups.push(lookup);
            }
        }
        let queries = lookups.iter().flat_map(|lookup| lookup.queries.iter().cloned()).collect();
        let located = self.locator.locate(self.gateway, queries).await;
        for lookup in lookups {
            let needed = self.bindings.lookup_finished(&lookup, &located);
            self.groups.needs_changed(&lookup.key, &needed, lookup.needs);
        }
    }

    /// Says whether a group was at its quota.
    async fn authorize(&mut self) -> bool {
        let mut calls = GroupCalls::new(self.gateway, self.fence);
        let summary = authorize::due_groups(&mut calls, &mut self.groups, &self.paused).await;
        for key in &summary.affected_bindings {
            self.replies.result_may_change(key);
        }
        summary.a_group_is_full
    }

    async fn keep(&mut self) {
        if !self.inbox.is_complete() {
            return;
        }
        let due: Vec<_> = self.to_keep.due().take(KEEPS_AT_ONCE).collect();
        for key in due {
            let Some(RuleRequest::Keep(left_behind)) = self.inbox.latest(&key).cloned() else { continue };
            let keeper = Keeper {
                calls: GroupCalls::new(self.gateway, self.fence),
                kube: self.kube,
                inbox: self.inbox,
                bindings: &self.bindings,
                groups: &mut self.groups,
                search: &mut self.leftovers,
                locator: &self.locator,
            };
            match keeper.keep(&key, &left_behind).await {
                Ok(Outcome::Kept) => self.to_keep.remove(&key),
                Ok(Outcome::AwaitsSearch) => {}
                Err(error) => self.to_keep.failed(&key, error),
            }
            self.replies.result_may_change(&key);
        }
    }

    async fn release_kept_targets(&mut self) {
        self.kept_targets.holders_are(self.groups.kept_target_groups());
        if !self.inbox.is_complete() {
            return;
        }
        let check = RevokeCheck::new(self.inbox, &self.bindings, &self.groups);
        if let Some(id) = self.kept_targets.check_next(self.gateway, |arn| check.served_targets(arn)).await {
            self.groups.targets_released(id);
        }
    }

    async fn revoke(&mut self) {
        let calls = GroupCalls::new(self.gateway, self.fence);
        Revoker::new(calls, self.kube, self.inbox, &self.bindings, &mut self.groups).due_groups().await;
    }

    async fn find_leftovers(&mut self) {
        if !self.inbox.was_ever_used() {
            return;
        }
        self.leftovers.plan(self.locator.cluster_vpcs());
        if self.inbox.is_complete() {
            self.leftovers.search(self.gateway, self.kube, &mut self.locator, &mut self.groups).await;
        }
    }

    fn reply(&mut self) {
        // Once the term has run out, another leader may have changed the groups.
        if !self.fence.is_open(Instant::now()) {
            return;
        }
        for key in self.replies.take_to_check() {
            let Some(received) = self.inbox.taken(&key) else { continue };
            let progress = match received.request {
                RuleRequest::Rules(_) => replies::rules_progress(&key, &self.bindings, &self.groups),
                RuleRequest::Withdrawn => {
                    replies::withdrawal_progress(&key, self.inbox, &self.bindings, &self.groups, &self.leftovers)
                }
                RuleRequest::Keep(_) => self.to_keep.progress(&key),
                RuleRequest::Unknown | RuleRequest::Paused | RuleRequest::Earlier => continue,
            };
            let is_moving =
                matches!(&received.request, RuleRequest::Rules(access) if access.earlier_rules == EarlierRules::Stay);
            if progress == Progress::Done && !is_moving {
                self.groups.request_met(&key);
                self.bindings.request_met(&key);
                if let RuleRequest::Rules(access) = &received.request
                    && let TargetGroup::InOwnAccount(arn) = &access.target_group
                {
                    self.kept_targets.request_met(arn);
                }
            } else if received.request == RuleRequest::Withdrawn {
                // No group lists a withdrawn binding, so no event would bring it up again.
                self.replies.result_may_change(&key);
            }
            self.replies.report(key, received.revision, progress);
        }
    }
}
