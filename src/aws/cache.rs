//! Target groups, as far as this replica knows them. A miss means unknown.

use std::sync::Arc;

use moka::policy::EvictionPolicy;

use crate::model::{Access, AccountId, Arn, GroupInfo, GroupRef, Instant};

pub type Tags = Arc<[(Box<str>, Box<str>)]>;

/// Names repeat between accounts. `None` is tgsync's own.
type Key = (Option<AccountId>, GroupRef);

fn key(access: &Access, reference: GroupRef) -> Key {
    (access.as_ref().map(|role| role.account.clone()), reference)
}

#[derive(Clone, Debug, Default)]
struct Entry {
    /// From DescribeTargetGroups, the only proof that the group exists.
    info: Option<Arc<GroupInfo>>,
    /// With when they were read. The tagging API also lists groups that were deleted hours ago.
    tags: Option<(Tags, Instant)>,
}

/// Nothing expires, since only an ARN's tags can change. A deleted group is dropped when a call
/// on it fails.
#[derive(Debug)]
pub struct Cache(moka::sync::Cache<Key, Entry>);

impl Cache {
    pub fn new(groups: u64) -> Self {
        // A described group has two entries: by ARN and by name.
        let builder = moka::sync::Cache::builder().max_capacity(groups.saturating_mul(2));
        Self(builder.eviction_policy(EvictionPolicy::lru()).build())
    }

    pub fn get(&self, access: &Access, reference: &GroupRef) -> Option<Arc<GroupInfo>> {
        self.0.get(&key(access, reference.clone()))?.info
    }

    pub fn tags(&self, access: &Access, arn: &Arn) -> Option<(Tags, Instant)> {
        self.0.get(&key(access, GroupRef::Arn(arn.clone())))?.tags
    }

    pub fn describe(&self, access: &Access, info: GroupInfo) {
        let info = Arc::new(info);
        for key in GroupRef::all(&info.arn).map(|reference| key(access, reference)) {
            let known = self.0.get(&key).unwrap_or_default();
            self.0.insert(key, Entry { info: Some(info.clone()), tags: known.tags });
        }
    }

    /// Returns whether this is the first that the cache hears of the group.
    pub fn tag(&self, access: &Access, arn: Arn, tags: Tags, now: Instant) -> bool {
        let key = key(access, GroupRef::Arn(arn));
        let known = self.0.get(&key);
        let is_news = known.is_none();
        self.0.insert(key, Entry { tags: Some((tags, now)), ..known.unwrap_or_default() });
        is_news
    }

    /// The group no longer exists. Its name may already belong to a new one.
    pub fn forget(&self, access: &Access, arn: &Arn) {
        for reference in GroupRef::all(arn) {
            if self.get(access, &reference).is_some_and(|info| info.arn == *arn) {
                self.0.invalidate(&key(access, reference));
            }
        }
    }

    /// Whether tgsync's own account has such a group, without any tag.
    pub fn is_untagged(&self, reference: &GroupRef) -> bool {
        self.get(&None, reference).is_some_and(|it| self.tags(&None, &it.arn).is_none_or(|(tags, _)| tags.is_empty()))
    }

    /// How many groups are described, and how many have their tags.
    pub fn sizes(&self) -> (usize, usize) {
        let mut described = 0;
        let mut tagged = 0;
        for (_, entry) in self.0.iter().filter(|(key, _)| matches!(key.1, GroupRef::Arn(_))) {
            if entry.info.is_some() {
                described += 1;
            }
            if entry.tags.is_some() {
                tagged += 1;
            }
        }
        (described, tagged)
    }
}
