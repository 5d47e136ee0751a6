//! Whether each binding's pods sleep for long enough to lose no request when they stop.

use std::time::Duration;

use super::{Check, Subject};
use crate::{
    cli::session::{Bindings, Coverage, Failed, Session},
    cluster::{
        View,
        binding::Binding,
        feeds::Kind,
        index::{Change, Index},
        objects::Compact,
        watch::Event,
    },
    model::{GroupInfo, ObjectKey, TargetType},
    plan::{self, Query, TargetRules},
};

const MOST_NAMED: usize = 20;

pub async fn check(session: &Session, coverage: &Coverage, bindings: &Bindings) -> Check {
    let subject = Subject::Sleeps;
    let findings = match find(session, coverage, bindings).await {
        Ok(findings) => findings,
        Err(error) => return subject.skipped(error),
    };
    if findings.is_empty() {
        return subject.ok("no binding has a pod that would stop while its load balancer still sends to it");
    }
    let mut detail = findings[..findings.len().min(MOST_NAMED)].join("; ");
    if findings.len() > MOST_NAMED {
        detail = format!("{detail}; and {} more, which --namespace narrows down", findings.len() - MOST_NAMED);
    }
    let fix = "label the namespace tgsync.dev/safe-drain=enabled and restart the pods. \
               A container with a preStop hook of its own needs the sleep in that hook";
    subject.warning(detail, fix)
}

async fn find(session: &Session, coverage: &Coverage, bindings: &Bindings) -> Result<Vec<String>, Failed> {
    let mut findings = Vec::new();
    if bindings.is_empty() {
        return Ok(findings);
    }
    let mut index = Index::default();
    fill(&mut index, Kind::Service, Change::Service, session, coverage).await?;
    fill(&mut index, Kind::Slice, Change::Slice, session, coverage).await?;
    fill(&mut index, Kind::Pod, Change::Pod, session, coverage).await?;
    let records = session.records(coverage).await?;
    let settings = &session.config.drain;
    for (key, binding) in bindings {
        let record = records.get(key).and_then(|stored| stored.record.as_deref());
        let group = record.and_then(|record| record.spec.target_group.as_deref());
        let needed = plan::propagation(binding, group, settings) + *settings.slack;
        match shortest_sleep(&index, key, binding, group) {
            Some(Duration::ZERO) => findings.push(format!("{key} has a pod with no sleep")),
            Some(sleep) if sleep < needed => {
                findings.push(format!("{key} has a pod that sleeps {} s of {} s", sleep.as_secs(), needed.as_secs()));
            }
            _ => {}
        }
    }
    Ok(findings)
}

async fn fill<T: Compact>(
    index: &mut Index,
    kind: Kind,
    change: fn(Event<T>) -> Change,
    session: &Session,
    coverage: &Coverage,
) -> Result<(), Failed> {
    for (key, object) in session.list(kind, coverage).await? {
        index.apply(None, change(Event::Applied(key, object)));
    }
    Ok(())
}

/// `None` if no pod is a target of the binding.
fn shortest_sleep(index: &Index, key: &ObjectKey, binding: &Binding, group: Option<&GroupInfo>) -> Option<Duration> {
    let spec = binding.spec.as_ref().ok()?;
    if group.map(|group| group.target_type).or(spec.target_type) == Some(TargetType::Instance) {
        return None;
    }
    let query = Query {
        service: &key.sibling(&spec.service),
        port: &spec.port,
        transport: group.map(GroupInfo::transport).unwrap_or_default(),
        family: None,
        fail_open: false,
        podless: false,
        quic: false,
        // These take the slices' word, and so need no nodes.
        rules: TargetRules::Lbc,
    };
    let desired = plan::desired(index, &query);
    let pods = desired.pods.iter().filter_map(|(target, name, _)| Some((target, index.pod(&key.namespace, name)?)));
    pods.map(|(target, pod)| pod.sleep_on(target.port).unwrap_or_default()).min()
}
