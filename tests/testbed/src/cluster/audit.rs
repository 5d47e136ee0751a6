//! The API server's audit log: what a client asked for, on the server's own word.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::access::AUDITED_GROUP;

/// One request, whether or not it succeeded. Fields that do not apply are empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditEntry {
    /// As in RBAC, such as `create` or `watch`.
    pub verb: String,
    /// The plural, such as `leases`.
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    /// The HTTP status of the reply.
    pub code: u16,
}

#[derive(Debug)]
pub struct AuditLog {
    policy: PathBuf,
    log: PathBuf,
}

impl AuditLog {
    pub fn create(dir: &Path) -> Result<Self> {
        let audit = Self { policy: dir.join("audit-policy.json"), log: dir.join("audit.log") };
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [{
                // With the body, which has the Lease's duration.
                "level": "Request",
                "userGroups": [AUDITED_GROUP],
                "verbs": ["create", "patch"],
                "resources": [{"group": "coordination.k8s.io", "resources": ["leases"]}],
            }, {
                "level": "Metadata",
                "userGroups": [AUDITED_GROUP],
                "verbs": ["create", "update", "patch", "delete", "deletecollection"],
            }, {
                "level": "Metadata",
                "userGroups": ["system:serviceaccounts"],
            }],
        });
        fs::write(&audit.policy, policy.to_string())?;
        fs::write(&audit.log, "")?;
        Ok(audit)
    }

    pub fn server_flags(&self) -> [String; 3] {
        [
            format!("--audit-policy-file={}", self.policy.display()),
            format!("--audit-log-path={}", self.log.display()),
            // In megabytes. A rotation would lose entries.
            "--audit-log-maxsize=100000".to_owned(),
        ]
    }

    pub fn entries_of(&self, account: &str) -> Result<Vec<AuditEntry>> {
        let log = fs::read_to_string(&self.log)?;
        let username = format!(r#""username":"{account}""#);
        log.split_inclusive('\n')
            // The last line may be half written.
            .filter(|line| line.ends_with('\n') && line.contains(&username))
            .map(parse)
            .collect()
    }
}

fn parse(line: &str) -> Result<AuditEntry> {
    let event: Value = serde_json::from_str(line)?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let object = &event["objectRef"];
    Ok(AuditEntry {
        verb: text(&event["verb"]),
        resource: text(&object["resource"]),
        subresource: text(&object["subresource"]),
        namespace: text(&object["namespace"]),
        name: text(&object["name"]),
        code: event["responseStatus"]["code"].as_u64().unwrap_or_default().try_into()?,
    })
}
