//! Whether a user has the Kubernetes rights that the configured mode needs.

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::Api;

use super::{Check, Subject};
use crate::{
    cli::{
        output::{self, joined},
        session::{Coverage, Session, failed},
    },
    config::{Config, LbcPlaces, Mode},
    model::{Name, ObjectKey},
};

const AT_ONCE: usize = 16;

/// A resource as kubectl spells it, its verbs, and what it is for if tgsync runs without it.
type Rule = (&'static str, &'static str, Option<&'static str>);

const GATES: Option<&str> = Some("readiness gates");
const SHARING: Option<&str> = Some("shared groups");
const FINDING_LBC: Option<&str> = Some("finding LBC in any namespace");
const FINDING_INSTALLS: Option<&str> = Some("finding other installs");
const COUNTING_MISSES: Option<&str> = Some("counting the pods that the webhook has missed");
const LEASES: &str = "leases.coordination.k8s.io";

const OWN: &[Rule] = &[
    ("targetgroupbindings.elbv2.k8s.aws", "get list watch patch", None),
    ("targetgroupbindings.elbv2.k8s.aws/status", "patch", None),
    ("targetgroupsyncs.tgsync.dev", "get list watch create update", None),
    ("services", "get list watch", None),
    ("endpointslices.discovery.k8s.io", "list watch", None),
    ("pods", "get list watch", None),
    ("nodes", "list watch", None),
    ("events", "create patch", None),
    ("pods/status", "patch", GATES),
    ("configmaps", "get create patch delete", SHARING),
];

const ASSIST: &[Rule] = &[
    ("targetgroupbindings.elbv2.k8s.aws", "get list watch", None),
    ("targetgroupsyncs.tgsync.dev", "get list watch create update", None),
    ("services", "get list watch", None),
    ("endpointslices.discovery.k8s.io", "list watch", None),
    ("pods", "get list watch", None),
    ("nodes", "list watch", None),
    ("pods/status", "patch", GATES),
];

const OBSERVE: &[Rule] = &[
    ("targetgroupbindings.elbv2.k8s.aws", "list watch", None),
    ("services", "list watch", None),
    ("endpointslices.discovery.k8s.io", "list watch", None),
    ("pods", "list watch", None),
    ("nodes", "list watch", None),
    ("configmaps", "get", SHARING),
];

struct Need {
    rule: Rule,
    namespace: Option<Name>,
    /// A role may be limited to the one Lease.
    name: Option<Name>,
}

fn needs(config: &Config, coverage: &Coverage, lease: &ObjectKey) -> Vec<Need> {
    let rules = match config.mode {
        Mode::Own => OWN,
        Mode::Assist => ASSIST,
        Mode::Observe => OBSERVE,
    };
    let mut needs = Vec::new();
    for &rule in rules {
        let places = if rule.0 == "nodes" { vec![None] } else { coverage.parts() };
        needs.extend(places.into_iter().map(|namespace| Need { rule, namespace: namespace.cloned(), name: None }));
    }
    if config.mode != Mode::Observe {
        let ObjectKey { namespace, name } = lease.clone();
        let rule = (LEASES, "get list watch create patch", None);
        needs.push(Need { rule, namespace: Some(namespace), name: Some(name) });
        let LbcPlaces { name, namespace, .. } = config.lbc.places(lease);
        let purpose = if namespace.is_none() { FINDING_LBC } else { None };
        needs.push(Need { rule: (LEASES, "list watch", purpose), namespace, name: Some(name) });
        needs.push(Need { rule: (LEASES, "list watch", FINDING_INSTALLS), namespace: None, name: None });
    }
    if config.webhook.enabled {
        needs.push(Need { rule: ("namespaces", "list watch", COUNTING_MISSES), namespace: None, name: None });
    }
    needs
}

impl Need {
    fn review(&self, verb: &str) -> SelfSubjectAccessReview {
        let (resource, subresource) = self.rule.0.split_once('/').unwrap_or((self.rule.0, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let attributes = ResourceAttributes {
            verb: Some(verb.into()),
            group: Some(group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            namespace: self.namespace.as_ref().map(Name::to_string),
            // A create is authorised before the object's name is known.
            name: if verb == "create" { None } else { self.name.as_ref().map(Name::to_string) },
            ..Default::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        SelfSubjectAccessReview { spec, ..Default::default() }
    }

    fn lacking(&self, who: &str, verbs: &[&str]) -> Check {
        let (resource, _, purpose) = self.rule;
        let (place, role) = match &self.namespace {
            Some(namespace) => (format!("in namespace {namespace}"), "a Role there"),
            None => ("across the cluster".into(), "a ClusterRole"),
        };
        let object = self.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let detail = format!("{who} may not {} {resource}{object} {place}", joined(verbs));
        let fix = format!("grant that to the daemon's service account in {role}");
        match purpose {
            Some(purpose) => Subject::Rbac.warning(detail, format!("for {purpose}, {fix}")),
            None => Subject::Rbac.failed(detail, fix),
        }
    }
}

pub async fn check(session: &Session, user: Option<&str>, coverage: &Coverage, lease: &ObjectKey) -> Vec<Check> {
    let _spinner = output::spinner("Checking rights");
    review(session, user, coverage, lease).await.unwrap_or_else(|error| {
        vec![Subject::Rbac.failed(error, "run this again. --as needs the right to impersonate that user")]
    })
}

async fn review(
    session: &Session,
    user: Option<&str>,
    coverage: &Coverage,
    lease: &ObjectKey,
) -> anyhow::Result<Vec<Check>> {
    let client = match user {
        Some(user) => session.impersonating(user)?,
        None => session.kube.client.clone(),
    };
    let reviews = &Api::<SelfSubjectAccessReview>::all(client);
    let who = user.unwrap_or("the user who runs this");
    let ask = |need: Need| async move {
        let mut denied = Vec::new();
        for verb in need.rule.1.split(' ') {
            let answer = session.bounded(reviews.create(&Default::default(), &need.review(verb))).await;
            let status = answer.map_err(failed(format!("ask what {who} may do")))?.status;
            if !status.is_some_and(|status| status.allowed) {
                denied.push(verb);
            }
        }
        anyhow::Ok((!denied.is_empty()).then(|| need.lacking(who, &denied)))
    };
    let answers = stream::iter(needs(&session.config, coverage, lease)).map(ask).buffered(AT_ONCE);
    let mut checks: Vec<Check> = answers.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
    if checks.is_empty() {
        let mode = <&str>::from(session.config.mode);
        let hint = if user.is_none() { "; --as checks the daemon's service account" } else { "" };
        checks.push(Subject::Rbac.ok(format!("{who} has every right of mode {mode} in {coverage}{hint}")));
    }
    Ok(checks)
}
