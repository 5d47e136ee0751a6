//! What is known of AWS apart from the members of groups: which groups exist, their tags and their VPCs.

mod lookups;
mod reach;
mod vpcs;

use std::sync::Arc;

pub use lookups::{Lookup, Lookups};
pub use reach::Reach;
use tracing::warn;
pub use vpcs::Vpcs;

use super::{
    context::Context,
    outbox::{AccountKey, AwsJob, Measurement, Outbox},
    worklist::Worklist,
};
use crate::{
    aws::{Action, Cache, Call, Error, ErrorKind, Reply, Source, Tags, Topic, Warmer},
    config,
    model::{Access, AccountId, Arn, GroupInfo, GroupRef, Instant, ObjectKey},
    schedule::{Queue, ReadRank},
};

/// What a reply means for a group that bindings may already have.
pub enum GroupNews {
    /// Its name has passed to a new group, so a read will find it gone.
    Replaced(Arn),
    /// The tenancy rules may now give another answer.
    Retagged(Arn),
    /// The ranges that its writes were waiting for are in.
    VpcFetched(Arn),
}

pub struct Catalog {
    cache: Cache,
    warmer: Warmer,
    lookups: Lookups,
    vpcs: Vpcs,
    reach: Reach,
    /// Learned from the first group that tgsync's own identity describes.
    own_account: Option<AccountId>,
}

impl Catalog {
    pub fn new(config: &config::Cache, now: Instant) -> Self {
        Self {
            cache: Cache::new((*config.max_groups).into()),
            warmer: Warmer::new(config, now),
            lookups: Lookups::default(),
            vpcs: Vpcs::default(),
            reach: Reach::default(),
            own_account: None,
        }
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub fn warmer(&self) -> &Warmer {
        &self.warmer
    }

    pub fn lookups(&self) -> &Lookups {
        &self.lookups
    }

    pub fn vpcs(&self) -> &Vpcs {
        &self.vpcs
    }

    pub fn reach(&self) -> &Reach {
        &self.reach
    }

    /// Finds a binding's group in the cache, and counts the hit or miss.
    pub fn find(&self, access: &Access, group: &GroupRef, out: &mut Outbox) -> Option<Arc<GroupInfo>> {
        let found = self.cache.get(access, group);
        out.measure(Measurement::CacheLookup { hit: found.is_some() });
        found
    }

    /// A role in tgsync's own account draws on the same buckets as tgsync itself.
    pub fn account_of(&self, access: &Access) -> AccountKey {
        let account = &access.as_ref()?.account;
        (self.own_account.as_ref() != Some(account)).then(|| account.clone())
    }

    /// The queues of the lookups that draw on an account's buckets.
    pub fn queued_lookups_in(&self, account: &AccountKey) -> impl Iterator<Item = &Queue<Lookup, ReadRank>> + use<'_> {
        let has_roles_at_home = account.is_none() && self.own_account.is_some();
        let of_roles_at_home = self.lookups.queues_of(&self.own_account).filter(move |_| has_roles_at_home);
        let is_merged_with_home = account.is_some() && *account == self.own_account;
        self.lookups.queues_of(account).filter(move |_| !is_merged_with_home).chain(of_roles_at_home)
    }

    pub fn lookup_wanted(&mut self, lookup: &Lookup, by: &ObjectKey, rank: ReadRank) {
        self.lookups.want(lookup, by, rank);
    }

    pub fn lookup_unwanted(&mut self, lookup: &Lookup, by: &ObjectKey) {
        self.lookups.forget(lookup, by);
    }

    /// Another call has just shown what this lookup would: that the group does not exist.
    pub fn lookup_known_to_fail(&mut self, lookup: &Lookup, cx: &Context) {
        self.lookups.missing(lookup, &cx.config.retry, cx.now);
    }

    pub fn group_vanished(&mut self, access: &Access, arn: &Arn) {
        self.cache.forget(access, arn);
    }

    pub fn vpc_wanted(&mut self, vpc: &str, by: &Arn) {
        self.vpcs.want(vpc, by);
    }

    pub fn fire_timers(&mut self, now: Instant) {
        self.lookups.wake(now);
    }

    /// The call for this lookup, and for those close behind it that can share one.
    pub fn start_lookup(&mut self, first: &Lookup) -> Call {
        Call::Lookup(first.topic, self.lookups.start_batch(first))
    }

    pub fn start_page(&mut self, source: Source) -> Call {
        self.warmer.start_page(source)
    }

    pub fn start_vpc(&mut self, vpc: Box<str>) -> Call {
        self.vpcs.started(&vpc);
        Call::Vpc(vpc)
    }

    pub fn start_probe(&mut self, now: Instant) -> Call {
        self.reach.probe_sent(now);
        Call::Probe
    }

    /// Comes first, whatever the call.
    pub fn call_ended(&mut self, job: &AwsJob, error: Option<ErrorKind>, cx: &Context) {
        match job.call {
            Call::Probe => self.reach.probe_ended(error, &cx.config.retry, cx.now),
            // No target waits for these other services.
            Call::Page(Source::Tagging, _) | Call::Vpc(_) => {}
            _ if job.access.is_some() => self.reach.call_in_a_role_ended(error, cx.now),
            _ => self.reach.call_ended(error, cx.now),
        }
    }

    pub fn vpc_answered(&mut self, vpc: &str, result: Result<Reply, Error>, now: Instant) -> Vec<GroupNews> {
        self.vpcs.answered(vpc, result, now).into_iter().map(GroupNews::VpcFetched).collect()
    }

    pub fn lookups_answered(
        &mut self,
        batch: &[Lookup],
        action: Action,
        result: Result<Reply, Error>,
        cx: &Context,
        work: &mut Worklist,
    ) -> Vec<GroupNews> {
        let mut news = Vec::new();
        let Some(first) = batch.first() else { return news };
        match result {
            Ok(reply) => {
                match reply {
                    Reply::Groups { groups, .. } => news = self.learn_groups(&first.access, groups, work),
                    Reply::Tags { groups, .. } => (news, _) = self.learn_tags(&first.access, groups, cx, work),
                    _ => {}
                }
                // Those that were found are no longer listed, and are not affected.
                for lookup in batch {
                    self.lookups.missing(lookup, &cx.config.retry, cx.now);
                }
            }
            Err(error) => self.lookups.failed(batch, &error, action, &cx.config.retry, cx.now),
        }
        for lookup in batch {
            work.replan_all(self.lookups.waiting_for(lookup));
        }
        news
    }

    pub fn page_answered(
        &mut self,
        source: Source,
        result: Result<Reply, Error>,
        cx: &Context,
        work: &mut Worklist,
    ) -> Vec<GroupNews> {
        let (news, next) = match result {
            Ok(Reply::Groups { groups, next }) => (self.learn_groups(&None, groups, work), next),
            Ok(Reply::Tags { groups, next }) => {
                let (news, any_new) = self.learn_tags(&None, groups, cx, work);
                if any_new || (next.is_none() && self.has_an_untagged_group_bound_by_name(cx)) {
                    self.warmer.heard_of_new_group();
                }
                (news, next)
            }
            Ok(_) => (Vec::new(), None),
            Err(error) => {
                if self.warmer.page_failed(source, error.kind.pace(), &cx.config.retry, cx.now) {
                    let source: &str = source.into();
                    warn!(source, error = error.message, "cannot list target groups; syncing goes on without");
                }
                return Vec::new();
            }
        };
        self.warmer.page_done(source, next, cx.role.is_active(), cx.now);
        news
    }

    /// The tagging API would not show that such a group has been made again.
    fn has_an_untagged_group_bound_by_name(&self, cx: &Context) -> bool {
        let groups = cx.index.bindings().filter(|it| it.access.is_none()).filter_map(|it| it.group.as_ref());
        groups.filter(|group| matches!(group, GroupRef::Name(_))).any(|group| self.cache.is_untagged(group))
    }

    fn learn_groups(&mut self, access: &Access, groups: Vec<GroupInfo>, work: &mut Worklist) -> Vec<GroupNews> {
        let mut news = Vec::new();
        for info in groups {
            for group in GroupRef::all(&info.arn) {
                work.replan_all(&self.lookups.found(&Lookup { access: access.clone(), topic: Topic::Group, group }));
            }
            if let Some(former) = self.cache.get(access, &GroupRef::Name(info.arn.name()))
                && former.arn != info.arn
            {
                news.push(GroupNews::Replaced(former.arn.clone()));
            }
            if access.is_none() && self.own_account.is_none() {
                self.own_account = Some(info.arn.account());
            }
            self.cache.describe(access, info);
        }
        news
    }

    /// Also returns whether any of the groups is new to the cache.
    fn learn_tags(
        &mut self,
        access: &Access,
        groups: Vec<(Arn, Tags)>,
        cx: &Context,
        work: &mut Worklist,
    ) -> (Vec<GroupNews>, bool) {
        let mut news = Vec::new();
        let mut any_new = false;
        for (arn, tags) in groups {
            let lookup = Lookup { access: access.clone(), topic: Topic::Tags, group: GroupRef::Arn(arn.clone()) };
            work.replan_all(&self.lookups.found(&lookup));
            if cx.config.tenancy.enabled && self.cache.tags(access, &arn).is_none_or(|(known, _)| known != tags) {
                news.push(GroupNews::Retagged(arn.clone()));
            }
            any_new |= self.cache.tag(access, arn, tags, cx.now);
        }
        (news, any_new)
    }
}
