//! Whether the AWS Load Balancer Controller (LBC) is there, and whether that fits the mode.

use serde_json::Value;

use super::{Check, Subject};
use crate::{
    cli::{
        leases::{self, Care, Sighting},
        output::joined,
        session::{Failed, Session, failed},
    },
    config::{Config, Mode},
    model::ObjectKey,
};

pub async fn check(session: &Session, own: &ObjectKey) -> [Check; 2] {
    let unread = |error| {
        let fix = "run this as a user who may get that Lease";
        [Subject::Lbc.warning(error, fix), Subject::LbcWebhooks.skipped("needs LBC's Lease")]
    };
    let search = match session.lbc_leases(own).await {
        Ok(search) => search,
        Err(error) => return unread(error),
    };
    let seen = match session.sight(&search.keys(), Care::Quick).await {
        Ok(seen) => seen,
        Err(error) => return unread(error),
    };
    // With a namespace in the config, the daemon looks only there.
    let is_conclusive = search.has_looked && session.config.lbc.lease_namespace.is_some();
    match search.denied {
        Some(error) if !is_conclusive && !seen.iter().any(Sighting::is_in_force) => {
            let detail = format!("LBC may be running unseen: {error}");
            let fix = "grant get, list and watch on that Lease in all namespaces, or set lbc.leaseNamespace";
            [Subject::Lbc.warning(detail, fix), Subject::LbcWebhooks.skipped("needs LBC's Lease")]
        }
        _ => [presence(&session.config, own, &seen), webhooks(session, seen.iter().any(Sighting::is_live)).await],
    }
}

fn presence(config: &Config, own: &ObjectKey, seen: &[Sighting]) -> Check {
    let subject = Subject::Lbc;
    let is_watched = |lease: &Sighting| config.heeds_lbc_in(&lease.namespace, own);
    let Some(running) = seen.iter().filter(|lease| lease.is_in_force()).max_by_key(|lease| is_watched(lease)) else {
        let detail = if seen.is_empty() {
            format!("LBC is not running: the Lease {} does not exist", config.lbc.lease_name.0)
        } else {
            format!("LBC is not running: {}", leases::describe(seen))
        };
        return match config.mode {
            Mode::Assist if !seen.iter().any(is_watched) => subject
                .failed(detail, "set lbc.leaseName and lbc.leaseNamespace to LBC's Lease. Without LBC, use mode own"),
            Mode::Assist => subject.warning(detail, "start LBC, which alone handles deletions; or use mode own"),
            Mode::Own | Mode::Observe => subject.ok(detail),
        };
    };
    let detail = format!("LBC is running: {running}");
    match config.mode {
        Mode::Observe => subject.ok(detail),
        Mode::Own if !config.lbc.refuse_while_live => {
            subject.warning(detail, "make sure that LBC's --watch-namespace is outside tgsync's scope")
        }
        Mode::Own | Mode::Assist if !is_watched(running) => subject.failed(
            format!("{detail}, where tgsync does not look"),
            format!("set lbc.leaseNamespace to {}", running.namespace),
        ),
        Mode::Own => subject.failed(format!("{detail}, so mode own behaves as assist"), "use mode assist, or stop LBC"),
        Mode::Assist => subject.ok(detail),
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
