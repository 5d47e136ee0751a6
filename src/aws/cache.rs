//! The account's target groups, as far as this replica knows them. A miss means unknown.

use std::sync::Arc;

use moka::policy::EvictionPolicy;

use crate::model::{Arn, GroupInfo, GroupRef};

pub type Tags = Arc<[(Box<str>, Box<str>)]>;

#[derive(Clone, Debug, Default)]
struct Entry {
    /// From DescribeTargetGroups, the only proof that the group exists.
    info: Option<Arc<GroupInfo>>,
    /// From the tagging API, which also lists groups that were deleted hours ago.
    tags: Option<Tags>,
}

/// Nothing expires, since what AWS says of an ARN cannot change. A deleted group is dropped
/// when a call on it fails.
#[derive(Debug)]
pub struct Cache(moka::sync::Cache<GroupRef, Entry>);

impl Cache {
    pub fn new(groups: u64) -> Self {
        // A described group has two entries: by ARN and by name.
        let builder = moka::sync::Cache::builder().max_capacity(groups.saturating_mul(2));
        Self(builder.eviction_policy(EvictionPolicy::lru()).build())
    }

    pub fn get(&self, reference: &GroupRef) -> Option<Arc<GroupInfo>> {
        self.0.get(reference)?.info
    }

    pub fn describe(&self, info: GroupInfo) {
        let info = Arc::new(info);
        for reference in GroupRef::all(&info.arn) {
            let known = self.0.get(&reference).unwrap_or_default();
            self.0.insert(reference, Entry { info: Some(info.clone()), tags: known.tags });
        }
    }

    /// Returns whether this is the first that the cache hears of the group.
    pub fn tag(&self, arn: Arn, tags: Tags) -> bool {
        let reference = GroupRef::Arn(arn);
        let known = self.0.get(&reference);
        let is_news = known.is_none();
        self.0.insert(reference, Entry { tags: Some(tags), ..known.unwrap_or_default() });
        is_news
    }

    /// The group no longer exists. Its name may already belong to a new one.
    pub fn forget(&self, arn: &Arn) {
        for reference in GroupRef::all(arn) {
            if self.get(&reference).is_some_and(|info| info.arn == *arn) {
                self.0.invalidate(&reference);
            }
        }
    }

    /// How many groups are described, and how many have their tags.
    pub fn sizes(&self) -> (usize, usize) {
        let by_arn = self.0.iter().filter(|(reference, _)| matches!(**reference, GroupRef::Arn(_)));
        by_arn.fold((0, 0), |(described, tagged), (_, entry)| {
            (described + usize::from(entry.info.is_some()), tagged + usize::from(entry.tags.is_some()))
        })
    }
}
