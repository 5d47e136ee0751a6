//! Where the background audit stands. The Lease carries it from one leader to the next.

use std::fmt;

use super::Arn;

/// The last group audited, and a count of audits. Without the count, a full round would look like no progress.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub count: u64,
    pub arn: Arn,
}

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        let (count, arn) = text.split_once(' ')?;
        Some(Self { count: count.parse().ok()?, arn: Arn::parse(arn)? })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.count, self.arn)
    }
}
