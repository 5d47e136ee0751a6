//! Calls to AWS in tgsync's own types, and the cache of what they return.

mod cache;
mod client;
mod connections;
mod credentials;
pub mod ec2;
mod error;
mod role;
pub mod translate;
mod warmer;

use std::collections::BTreeMap;

pub use cache::{Cache, Tags};
pub use client::Client;
pub use error::{Error, ErrorKind};
use ipnet::IpNet;
pub use warmer::{Source, Warmer};

use crate::model::{Arn, GroupInfo, GroupRef, Health, Name, Operation, Target};

/// The most groups that one DescribeTargetGroups or DescribeTags call may name.
pub const LOOKUP_BATCH: usize = 20;

/// Listings are large and nothing unsafe follows from a slow one, so they get this many times as long.
pub const LISTING_PATIENCE: u32 = 5;

/// What a lookup is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    Group,
    Tags,
}

/// One attempt at one API call.
#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// The last part has the zones of those targets that need one.
    Write(Arn, Operation, Vec<Target>, BTreeMap<Target, Name>),
    Members(Arn),
    /// Describes groups that are all given by ARN, or all by name.
    Lookup(Topic, Vec<GroupRef>),
    /// One page of every group, from the given marker.
    Page(Source, Option<String>),
    Vpc(Box<str>),
    /// Shows whether AWS can be used at all.
    Probe,
}

#[derive(Debug)]
pub enum Reply {
    Written,
    Members(BTreeMap<Target, Member>),
    Groups {
        groups: Vec<GroupInfo>,
        next: Option<String>,
    },
    Tags {
        groups: Vec<(Arn, Tags)>,
        next: Option<String>,
    },
    /// `None` for a VPC that this account cannot see.
    Vpc(Option<Vec<IpNet>>),
}

/// A registered target, as a read shows it.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub health: Health,
    /// AWS's own word for it.
    pub state: Box<str>,
    pub reason: Box<str>,
    pub description: Box<str>,
    pub zone: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::Display)]
pub enum Action {
    RegisterTargets,
    DeregisterTargets,
    DescribeTargetHealth,
    DescribeTargetGroups,
    DescribeTags,
    GetResources,
    DescribeVpcs,
}

impl From<Operation> for Action {
    fn from(operation: Operation) -> Self {
        match operation {
            Operation::Register => Self::RegisterTargets,
            Operation::Deregister => Self::DeregisterTargets,
        }
    }
}

impl Call {
    pub fn is_listing(&self) -> bool {
        matches!(self, Self::Lookup(..) | Self::Page(..) | Self::Vpc(_))
    }

    pub fn action(&self) -> Action {
        match self {
            Self::Write(_, operation, ..) => (*operation).into(),
            Self::Members(_) => Action::DescribeTargetHealth,
            Self::Lookup(Topic::Group, _) | Self::Page(Source::Describe, _) | Self::Probe => {
                Action::DescribeTargetGroups
            }
            Self::Lookup(Topic::Tags, _) => Action::DescribeTags,
            Self::Page(Source::Tagging, _) => Action::GetResources,
            Self::Vpc(_) => Action::DescribeVpcs,
        }
    }
}
