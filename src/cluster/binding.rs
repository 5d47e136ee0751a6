//! The compact form of a TargetGroupBinding, with its spec checked once.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::Condition, util::intstr::IntOrString};
use kube::core::Selector;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::objects::{Compact, Labelled, Meta, truth_of};
use crate::{
    api::{
        binding::{BindingSpec, BindingStatus, BindingTargetType, FINALIZER, GroupProtocol, IngressRule},
        holdings::BackendName,
        record::ConditionKind,
    },
    model::{
        Access, Arn, Family, GroupName, GroupRef, IamRole, Name, Problem, Reason, TargetType, Timestamp, Uid, Version,
    },
};

const LONGEST_PROPAGATION: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub uid: Uid,
    pub version: Version,
    pub generation: i64,
    pub created_at: Timestamp,
    pub deleting: bool,
    pub finalizers: Vec<Box<str>>,
    pub labels: BTreeMap<String, String>,
    /// The AWS Load Balancer Controller has synced this binding since tgsync last did.
    pub checkpointed: bool,
    pub observed_generation: Option<i64>,
    pub conditions: Box<[Condition]>,
    /// `None` when the spec names no group in a usable form.
    pub group: Option<GroupRef>,
    pub access: Access,
    /// Others put targets in the group too. Taken as true when the spec is unreadable.
    pub shared: bool,
    pub is_readable: bool,
    /// Its targets stay when it leaves their group.
    pub keeps_targets: bool,
    /// Targets that others put in its group count as its own.
    pub adopts: bool,
    /// Nothing is written to AWS for it.
    pub is_paused: bool,
    /// Endpoints with no pod behind them are targets too.
    pub podless: bool,
    /// How long its balancer goes on sending to a removed target, if that differs from the config.
    pub propagation: Option<Duration>,
    /// What has no effect, whatever the group.
    pub ignored: Vec<&'static str>,
    pub spec: Result<Spec, Problem>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub service: Name,
    pub port: PortRef,
    pub family: Option<Family>,
    pub vpc_id: Option<Box<str>>,
    pub target_type: Option<TargetType>,
    pub protocol: Option<GroupProtocol>,
    pub node_selector: Option<Selector>,
    pub ingress: Option<Arc<[IngressRule]>>,
}

impl Spec {
    pub fn backend(&self) -> BackendName {
        let text = match &self.port {
            PortRef::Name(port) => format!("{}:{port}", self.service),
            PortRef::Number(port) => format!("{}:{port}", self.service),
        };
        BackendName(text.into())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum PortRef {
    Name(Name),
    Number(i32),
}

impl fmt::Display for PortRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "{:?}", name.as_str()),
            Self::Number(number) => number.fmt(f),
        }
    }
}

impl Binding {
    /// A group's name is unique only within an account.
    pub fn names(&self, arn: &Arn) -> bool {
        let is_of_another_account = self.access.as_ref().is_some_and(|role| role.account != arn.account());
        self.group.as_ref().is_some_and(|named| named.matches(arn)) && (self.names_arn() || !is_of_another_account)
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| **finalizer == *FINALIZER)
    }

    /// tgsync or LBC has synced it in this cluster. A backup does not restore that.
    pub fn has_been_served(&self) -> bool {
        self.observed_generation.is_some()
    }

    pub fn names_arn(&self) -> bool {
        matches!(self.group, Some(GroupRef::Arn(_)))
    }

    pub fn condition(&self, kind: ConditionKind) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == <&str>::from(kind))
    }

    /// Its own `Ready` condition, if that gives this reason.
    pub fn ready_with(&self, reason: Reason) -> Option<&Condition> {
        self.condition(ConditionKind::Ready).filter(|ready| ready.reason == <&str>::from(reason))
    }

    /// The conditions that stay when tgsync stops serving it. LBC reports a failed cleanup in the same way.
    pub fn conditions_of_others(&self) -> Vec<Condition> {
        let own = [ConditionKind::Ready, ConditionKind::Serving].map(<&str>::from);
        let stays =
            |it: &&Condition| !own.contains(&it.type_.as_str()) || it.reason.parse() == Ok(Reason::FailedCleanup);
        self.conditions.iter().filter(stays).cloned().collect()
    }

    /// Deleted, with nothing left for tgsync to do.
    pub fn is_released(&self) -> bool {
        self.deleting && !self.has_finalizer()
    }
}

impl Compact for Binding {
    fn parse(meta: &Meta, json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object<'a> {
            metadata: Labelled,
            #[serde(borrow)]
            spec: Option<&'a RawValue>,
            status: Option<&'a RawValue>,
        }
        let object: Object = serde_json::from_str(json)?;
        let status: BindingStatus =
            object.status.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
        // serde's message could quote a secret such as the external id, so only the path is kept.
        let mut spec = serde_json::Deserializer::from_str(object.spec.map_or("{}", RawValue::get));
        let wire = serde_path_to_error::deserialize::<_, BindingSpec>(&mut spec).map_err(|error| {
            invalid(format!("the spec is incomplete or unreadable at {}: compare it with the CRD", error.path()))
        });
        let access = wire.as_ref().map_err(Clone::clone).and_then(access_of);
        // Without its role, a name would be looked up in the wrong account.
        let group = access.clone().and(wire.as_ref().map_err(Clone::clone)).and_then(group_of);
        let mut ignored = wire.as_ref().map(ignored).unwrap_or_default();
        // An unclear value is read in the way that removes less.
        let mut switch = |value: &Option<String>, if_unclear: bool, note| {
            let Some(value) = value else { return false };
            truth_of(value).unwrap_or_else(|| {
                ignored.push(note);
                if_unclear
            })
        };
        let keeps_targets = switch(
            &meta.annotations.keep_targets,
            true,
            "tgsync.dev/keep-targets is unclear, and counts as true: write \"true\" or \"false\"",
        );
        let podless = switch(
            &meta.annotations.podless_endpoints,
            true,
            "tgsync.dev/podless-endpoints is unclear, and counts as true: write \"true\" or \"false\"",
        );
        let is_paused = switch(
            &meta.annotations.paused,
            true,
            "tgsync.dev/paused is unclear, and counts as true: write \"true\" or \"false\"",
        );
        let adopts = switch(
            &meta.annotations.adopt,
            false,
            "tgsync.dev/adopt is unclear, and counts as false: write \"true\" or \"false\"",
        );
        let propagation = meta.annotations.propagation.as_ref().and_then(|text| {
            let time = humantime::parse_duration(text.trim()).ok().filter(|time| *time <= LONGEST_PROPAGATION);
            if time.is_none() {
                ignored.push(
                    "tgsync.dev/propagation is unclear, so the config counts: write a time of up to 1h, like \"30s\"",
                );
            }
            time
        });
        Ok(Self {
            uid: meta.uid,
            version: meta.resource_version,
            generation: meta.generation,
            created_at: meta.creation_timestamp.unwrap_or_default(),
            deleting: meta.deletion_timestamp.is_some(),
            finalizers: meta.finalizers.clone(),
            labels: object.metadata.labels,
            checkpointed: meta.annotations.checkpoint.as_ref().is_some_and(|text| !text.is_empty()),
            observed_generation: status.observed_generation,
            conditions: status.conditions.unwrap_or_default().into(),
            group: group.clone().ok(),
            access: access.unwrap_or_default(),
            shared: !wire.as_ref().is_ok_and(|wire| wire.multi_cluster_target_group != Some(true)),
            is_readable: wire.is_ok(),
            keeps_targets,
            adopts,
            is_paused,
            podless,
            propagation,
            ignored,
            spec: group.and(wire).and_then(check),
        })
    }
}

fn invalid(message: String) -> Problem {
    Problem::new(Reason::InvalidSpec, message)
}

fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

fn group_of(wire: &BindingSpec) -> Result<GroupRef, Problem> {
    match (given(&wire.target_group_arn), given(&wire.target_group_name)) {
        (Some(arn), _) => Arn::parse(arn).map(GroupRef::Arn).ok_or_else(|| {
            invalid(format!(
                "targetGroupARN must look like arn:aws:elasticloadbalancing:REGION:ACCOUNT:targetgroup/NAME/ID, not {arn:?}"
            ))
        }),
        (None, Some(name)) => GroupName::parse(name).map(GroupRef::Name).ok_or_else(|| {
            invalid(format!("targetGroupName must be up to 32 letters, digits and hyphens, not {name:?}"))
        }),
        (None, None) => Err(invalid("no group is named: set targetGroupARN or targetGroupName".into())),
    }
}

fn access_of(wire: &BindingSpec) -> Result<Access, Problem> {
    let Some(arn) = given(&wire.iam_role_arn_to_assume) else { return Ok(None) };
    let role = IamRole::parse(arn, given(&wire.assume_role_external_id)).map(Arc::new);
    role.map(Some).ok_or_else(|| {
        invalid(format!("iamRoleArnToAssume must look like arn:aws:iam::ACCOUNT:role/NAME, not {arn:?}"))
    })
}

fn ignored(wire: &BindingSpec) -> Vec<&'static str> {
    let lone_id = given(&wire.assume_role_external_id).is_some() && given(&wire.iam_role_arn_to_assume).is_none();
    let both = given(&wire.target_group_arn).zip(given(&wire.target_group_name));
    let other_name = both.is_some_and(|(arn, name)| !arn.contains(&format!("/{name}/")));
    let mut notes = Vec::new();
    if lone_id {
        notes.push("assumeRoleExternalId has no effect without iamRoleArnToAssume: set both or neither");
    }
    if other_name {
        notes.push("targetGroupName is not the name in targetGroupARN, which is what counts: remove it");
    }
    notes
}

fn check(wire: BindingSpec) -> Result<Spec, Problem> {
    let node_selector = wire.node_selector.map(Selector::try_from).transpose();
    let node_selector =
        node_selector.map_err(|error| invalid(format!("nodeSelector is no label selector ({error}): correct it")))?;
    let name = &wire.service_ref.name;
    let service = Name::label(name)
        .ok_or_else(|| invalid(format!("serviceRef.name must be the name of a Service, not {name:?}")))?;
    Ok(Spec {
        service,
        port: match &wire.service_ref.port {
            IntOrString::Int(number) => PortRef::Number(*number),
            IntOrString::String(name) => PortRef::Name(name.as_str().into()),
        },
        family: wire.ip_address_type,
        vpc_id: given(&wire.vpc_id).map(Into::into),
        target_type: wire.target_type.map(|kind| match kind {
            BindingTargetType::Instance => TargetType::Instance,
            BindingTargetType::Ip => TargetType::Ip,
        }),
        protocol: wire.target_group_protocol,
        node_selector,
        ingress: wire.networking.and_then(|it| it.ingress).filter(|rules| !rules.is_empty()).map(Into::into),
    })
}
