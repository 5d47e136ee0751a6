//! Who a call comes from, and the temporary credentials that change it.

use std::time::Instant;

use super::ACCOUNT;

/// Who is behind an access key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The permanent access key id, also behind an assumed role.
    pub caller: String,
    pub account: String,
    /// `None` for a permanent key.
    pub expires: Option<Instant>,
}

impl Identity {
    pub fn permanent(caller: &str) -> Self {
        Self { caller: caller.to_owned(), account: ACCOUNT.to_owned(), expires: None }
    }
}

/// The input of AssumeRole.
#[derive(Clone, Debug, Default)]
pub struct RoleRequest {
    pub role: String,
    pub session_name: String,
    pub external_id: Option<String>,
    pub seconds: Option<u64>,
}

/// One successful AssumeRole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session {
    /// The role's ARN.
    pub role: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    pub access_key: String,
    pub expires: Instant,
    /// The ARN of the assumed role's session.
    pub principal: String,
}

impl Credentials {
    pub(super) const KEY_PREFIX: &str = "ASIASIM";

    /// The session token that has to accompany a temporary key.
    pub(super) fn token_of(access_key: &str) -> String {
        format!("token/{access_key}+==")
    }
}
