//! Whether the AWS Load Balancer Controller (LBC) is there, and whether that fits the mode.

use serde_json::Value;

use super::{Check, Subject};
use crate::{
    cli::{
        leases::{self, Care, Sighting, State},
        output::joined,
        session::{Failed, Session, failed},
    },
    config::{Config, Mode},
    model::ObjectKey,
};

pub async fn check(session: &Session, own: &ObjectKey) -> [Check; 2] {
    // The daemon watches only the configured Lease, so finding LBC's anywhere else shows a mistake in the config.
    let expected = session.config.lbc.lease(own);
    let elsewhere = session.lbc_leases().await.unwrap_or_default().into_iter().filter(|key| *key != expected);
    let keys: Vec<ObjectKey> = [expected.clone()].into_iter().chain(elsewhere).collect();
    match session.sight(&keys, Care::Quick).await {
        Ok(seen) => [presence(&session.config, &seen), webhooks(session, seen.iter().any(Sighting::is_live)).await],
        Err(error) => [
            Subject::Lbc.warning(error, "run this as a user who may get that Lease"),
            Subject::LbcWebhooks.skipped("needs LBC's Lease"),
        ],
    }
}

/// The first of `seen` is the Lease that the daemon watches.
fn presence(config: &Config, seen: &[Sighting]) -> Check {
    let subject = Subject::Lbc;
    let Some(running) = seen.iter().find(|lease| lease.is_in_force()) else {
        let detail = format!("LBC is not running: {}", leases::describe(seen));
        return match config.mode {
            Mode::Assist if seen.first().is_some_and(|lease| lease.state == State::Missing) => subject
                .failed(detail, "set lbc.leaseNamespace and lbc.leaseName to LBC's Lease. Without LBC, use mode own"),
            Mode::Assist => subject.warning(detail, "start LBC, which alone handles deletions; or use mode own"),
            Mode::Own | Mode::Observe => subject.ok(detail),
        };
    };
    let detail = format!("LBC is running: {running}");
    let is_watched = seen.first().is_some_and(Sighting::is_in_force);
    match config.mode {
        Mode::Own if config.lbc.refuse_while_live => subject.failed(detail, "use mode assist, or stop LBC"),
        Mode::Own => subject.warning(detail, "make sure that LBC's --watch-namespace is outside tgsync's scope"),
        Mode::Assist if !is_watched => subject.failed(
            format!("{detail}, where tgsync does not look"),
            format!("set lbc.leaseNamespace to {}", running.namespace),
        ),
        Mode::Assist | Mode::Observe => subject.ok(detail),
    }
}

async fn webhooks(session: &Session, lbc_is_live: bool) -> Check {
    let subject = Subject::LbcWebhooks;
    let blocking = match fail_closed(session).await {
        Ok(blocking) => blocking,
        Err(error) => return subject.skipped(error),
    };
    if blocking.is_empty() {
        return subject.ok("no webhook of LBC's guards the bindings");
    }
    if lbc_is_live {
        return subject.ok("LBC is there to answer its webhooks");
    }
    let detail = format!("LBC is down, so these refuse every change of a binding: {}", joined(&blocking));
    match session.config.mode {
        Mode::Own => subject.failed(detail, format!("kubectl delete {}", blocking.join(" "))),
        Mode::Assist | Mode::Observe => subject.warning(detail, "start LBC"),
    }
}

/// LBC's webhook configurations that refuse an update of a binding when they get no answer.
async fn fail_closed(session: &Session) -> Result<Vec<String>, Failed> {
    fn each(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let has = |list: &Value, word: &str| each(list).any(|item| item == word || item == "*");
    let blocks = |webhook: &Value| {
        let on_bindings =
            |rule: &Value| has(&rule["resources"], "targetgroupbindings") && has(&rule["operations"], "UPDATE");
        webhook["name"].as_str().is_some_and(|name| name.ends_with(".elbv2.k8s.aws"))
            && webhook["failurePolicy"] != "Ignore"
            && each(&webhook["rules"]).any(on_bindings)
    };
    let mut found = Vec::new();
    for kind in ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"] {
        let list = session.get::<Value>(&format!("/apis/admissionregistration.k8s.io/v1/{kind}s")).await;
        let list = list.map_err(failed(format!("list {kind}s")))?;
        let blocking = each(&list["items"]).filter(|item| each(&item["webhooks"]).any(blocks));
        found.extend(blocking.filter_map(|item| Some(format!("{kind}/{}", item["metadata"]["name"].as_str()?))));
    }
    Ok(found)
}
