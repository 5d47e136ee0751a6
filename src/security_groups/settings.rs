//! The part of the configuration that concerns security groups.

use std::{collections::BTreeMap, num::NonZeroU32};

use crate::config;

pub(super) const CLUSTER_TAG_PREFIX: &str = "kubernetes.io/cluster/";

pub struct Settings {
    pub cluster_name: String,
    /// Whether the rules from one group collapse into one port range.
    pub restricted_rules: bool,
    /// What singles out one of an interface's several groups, besides the cluster's tag.
    pub group_tags: BTreeMap<String, String>,
    /// The rate and burst of each reading action.
    pub reads: (f64, NonZeroU32),
    /// The rate and burst of each writing action.
    pub writes: (f64, NonZeroU32),
    pub retry: config::Retry,
}

impl Settings {
    pub(super) fn cluster_tag(&self) -> String {
        format!("{CLUSTER_TAG_PREFIX}{}", self.cluster_name)
    }
}
