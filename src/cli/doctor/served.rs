//! Whether the cluster has bindings that tgsync does not serve.

use super::{Check, Subject, listed};
use crate::{
    cli::{
        installs::Attendance,
        session::{Coverage, Failed, Session, about_auto_mode},
    },
    model::{Name, ObjectKey},
};

/// Looks past the config's scope, since the point is to find what is in none.
pub async fn check(session: &Session, namespace: Option<&Name>, lease: &ObjectKey) -> Vec<Check> {
    let coverage = Coverage::of(namespace.into_iter().cloned().collect());
    let mut checks =
        vec![unserved(session, &coverage, lease).await.unwrap_or_else(|error| Subject::Unserved.skipped(error))];
    let of_auto_mode = session.count_auto_mode_bindings(&coverage).await;
    if of_auto_mode > 0 {
        let fix =
            "leave them to AWS, or for tgsync to serve a group, bind it with apiVersion elbv2.k8s.aws/v1beta1 instead";
        checks.push(Subject::AutoMode.warning(about_auto_mode(of_auto_mode), fix));
    }
    checks
}

async fn unserved(session: &Session, coverage: &Coverage, lease: &ObjectKey) -> Result<Check, Failed> {
    let installs = session.installs(std::slice::from_ref(lease)).await?;
    if !installs.all.iter().any(|install| install.is_at_work) {
        return Ok(Subject::Unserved.skipped("no install was found at work"));
    }
    let mut bindings = session.all_bindings(coverage).await?;
    bindings.retain(|key, binding| installs.attendance(key, binding) == Attendance::Unserved);
    if bindings.is_empty() {
        return Ok(Subject::Unserved.ok("no binding is known to be left to nobody"));
    }
    let keys: Vec<String> = bindings.keys().map(ToString::to_string).collect();
    let detail = format!("no install of tgsync has these bindings in scope: {}", listed(&keys));
    Ok(Subject::Unserved.failed(detail, "correct their labels, or an install's scope"))
}
