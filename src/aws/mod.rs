//! Calls to AWS in tgsync's own types, and the cache of what they return.

mod cache;
mod client;
mod error;
mod warmer;

pub use cache::{Cache, Tags};
pub use client::Client;
pub use error::{Error, ErrorKind};
pub use warmer::{Source, Warmer};

use crate::model::{Arn, GroupInfo, GroupRef, Operation, Target, Targets};

/// The most groups that one DescribeTargetGroups call may name.
pub const LOOKUP_BATCH: usize = 20;

/// One attempt at one API call.
#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Write(Arn, Operation, Vec<Target>),
    Members(Arn),
    /// Describes groups that are all given by ARN, or all by name.
    Lookup(Vec<GroupRef>),
    /// One page of every group, from the given marker.
    Page(Source, Option<String>),
}

#[derive(Debug)]
pub enum Reply {
    Written,
    Members(Targets),
    Groups { groups: Vec<GroupInfo>, next: Option<String> },
    Tags { groups: Vec<(Arn, Tags)>, next: Option<String> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::Display, strum::EnumIter)]
pub enum Action {
    RegisterTargets,
    DeregisterTargets,
    DescribeTargetHealth,
    DescribeTargetGroups,
    GetResources,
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
    pub fn action(&self) -> Action {
        match self {
            Self::Write(_, operation, _) => (*operation).into(),
            Self::Members(_) => Action::DescribeTargetHealth,
            Self::Lookup(_) | Self::Page(Source::Describe, _) => Action::DescribeTargetGroups,
            Self::Page(Source::Tagging, _) => Action::GetResources,
        }
    }
}
