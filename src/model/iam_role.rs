//! Whose credentials a call is made with.

use std::{fmt, sync::Arc};

use super::Name;

/// `None` is tgsync's own identity.
pub type Access = Option<Arc<IamRole>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AccountId(pub Name);

/// A role to assume.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IamRole {
    pub arn: Box<str>,
    pub account: AccountId,
    pub external_id: Option<Box<str>>,
}

impl IamRole {
    pub fn parse(arn: &str, external_id: Option<&str>) -> Option<Self> {
        let ["arn", _, "iam", "", account, resource] = arn.split(':').collect::<Vec<_>>()[..] else { return None };
        let well_formed = arn.len() <= 2048
            && arn.bytes().all(|byte| byte.is_ascii_graphic())
            && !account.is_empty()
            && account.bytes().all(|byte| byte.is_ascii_digit())
            && resource.strip_prefix("role/").is_some_and(|name| !name.is_empty());
        well_formed.then(|| Self {
            arn: arn.into(),
            account: AccountId(account.into()),
            external_id: external_id.map(Into::into),
        })
    }
}

/// Leaves out the external id, which is a secret of sorts.
impl fmt::Debug for IamRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.arn)
    }
}
