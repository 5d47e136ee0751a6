//! Roles, and the sessions that STS has granted for them.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use crate::aws::api::ApiError;
use crate::aws::identity::{Credentials, Identity, RoleRequest, Session};
use crate::aws::settings::Settings;

/// The lowest cap that a role can have, and the cap on a role assumed by another.
const HOUR: Duration = Duration::from_secs(3600);
const SECONDS: RangeInclusive<u64> = 900..=43_200;

struct Role {
    account: String,
    name: String,
    external_id: Option<String>,
}

#[derive(Default)]
pub(super) struct Roles {
    by_arn: HashMap<String, Role>,
    keys: HashMap<String, Identity>,
    sessions: Vec<Session>,
}

impl Roles {
    pub fn create(&mut self, account: &str, name: &str, external_id: Option<&str>) -> String {
        let arn = format!("arn:aws:iam::{account}:role/{name}");
        let role = Role { account: account.into(), name: name.into(), external_id: external_id.map(str::to_owned) };
        self.by_arn.insert(arn.clone(), role);
        arn
    }

    pub fn identify(&self, access_key: &str) -> Identity {
        self.keys.get(access_key).cloned().unwrap_or_else(|| Identity::permanent(access_key))
    }

    pub fn sessions(&self) -> &[Session] {
        &self.sessions
    }

    /// An unknown role is denied like any other, and a role that asks for no external id ignores one.
    pub fn assume(
        &mut self,
        now: Instant,
        who: &Identity,
        request: &RoleRequest,
        settings: &Settings,
    ) -> Result<Credentials, ApiError> {
        check_syntax(request)?;
        let trusts = |role: &&Role| role.external_id.is_none() || role.external_id == request.external_id;
        let role = self.by_arn.get(&request.role).filter(trusts).ok_or_else(|| {
            let message = format!(
                "User: {} is not authorized to perform: sts:AssumeRole on resource: {}",
                who.caller, request.role
            );
            ApiError::new(403, "AccessDenied", message)
        })?;
        let cap = if who.expires.is_some() { HOUR } else { settings.session_lifetime.max(HOUR) };
        let asked = request.seconds.map(Duration::from_secs).unwrap_or(cap);
        if asked > cap {
            return Err(ApiError::validation(
                "The requested DurationSeconds exceeds the MaxSessionDuration set for this role.",
            ));
        }
        let credentials = Credentials {
            access_key: format!("{}{:013}", Credentials::KEY_PREFIX, self.sessions.len()),
            expires: now + asked.min(settings.session_lifetime),
            principal: format!("arn:aws:sts::{}:assumed-role/{}/{}", role.account, role.name, request.session_name),
        };
        let identity =
            Identity { caller: who.caller.clone(), account: role.account.clone(), expires: Some(credentials.expires) };
        self.keys.insert(credentials.access_key.clone(), identity);
        self.sessions.push(Session { role: request.role.clone(), name: request.session_name.clone() });
        Ok(credentials)
    }
}

/// The error quotes the value, even an external id.
fn check_syntax(request: &RoleRequest) -> Result<(), ApiError> {
    let fits = |text: &str, longest: usize, punctuation: &str| {
        (2..=longest).contains(&text.len())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
    };
    let (field, value) = if !(20..=2048).contains(&request.role.len()) {
        ("roleArn", request.role.clone())
    } else if !fits(&request.session_name, 64, "_+=,.@-") {
        ("roleSessionName", request.session_name.clone())
    } else if let Some(id) = request.external_id.as_ref().filter(|id| !fits(id, 1224, "_+=,.@:/-")) {
        ("externalId", id.clone())
    } else if let Some(seconds) = request.seconds.filter(|seconds| !SECONDS.contains(seconds)) {
        ("durationSeconds", seconds.to_string())
    } else {
        return Ok(());
    };
    Err(ApiError::validation(format!(
        "1 validation error detected: Value '{value}' at '{field}' failed to satisfy constraint"
    )))
}
