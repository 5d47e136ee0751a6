//! The compact form of a TargetGroupBinding, with its spec checked once.

use std::fmt;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::objects::{Compact, Meta};
use crate::{
    api::binding::{BindingSpec, BindingStatus, BindingTargetType, FINALIZER, GroupProtocol},
    model::{Arn, Family, GroupName, GroupRef, Name, Problem, Reason, Timestamp, Uid, Version},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub uid: Uid,
    pub version: Version,
    pub generation: i64,
    pub created_at: Timestamp,
    pub deleting: bool,
    pub finalizers: Vec<Box<str>>,
    /// The AWS Load Balancer Controller has synced this binding since tgsync last did.
    pub checkpointed: bool,
    pub observed_generation: Option<i64>,
    pub cleanup_failed: bool,
    /// `None` when the spec names no group in a usable form.
    pub group: Option<GroupRef>,
    pub spec: Result<Spec, Problem>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub service: Name,
    pub port: PortRef,
    pub family: Option<Family>,
    pub vpc_id: Option<Box<str>>,
    pub has_networking: bool,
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
    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| **finalizer == *FINALIZER)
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
        let group = wire.as_ref().map_err(Clone::clone).and_then(group_of);
        Ok(Self {
            uid: meta.uid,
            version: meta.resource_version,
            generation: meta.generation,
            created_at: meta.creation_timestamp.unwrap_or_default(),
            deleting: meta.deletion_timestamp.is_some(),
            finalizers: meta.finalizers.clone(),
            checkpointed: meta.annotations.checkpoint.as_ref().is_some_and(|text| !text.is_empty()),
            observed_generation: status.observed_generation,
            cleanup_failed: status.conditions.iter().flatten().any(|c| c.reason == "FailedCleanup"),
            group: group.clone().ok(),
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

fn check(wire: BindingSpec) -> Result<Spec, Problem> {
    // Syncing these as plain ip bindings would remove targets that must stay.
    let quic = matches!(wire.target_group_protocol, Some(GroupProtocol::Quic | GroupProtocol::TcpQuic));
    let unsupported = [
        (wire.target_type == Some(BindingTargetType::Instance), "targetType instance"),
        (wire.multi_cluster_target_group == Some(true), "multiClusterTargetGroup"),
        (given(&wire.iam_role_arn_to_assume).is_some(), "iamRoleArnToAssume"),
        (quic, "a QUIC targetGroupProtocol"),
    ];
    if let Some((_, what)) = unsupported.iter().find(|(present, _)| *present) {
        return Err(Problem::unsupported(what));
    }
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
        has_networking: wire.networking.is_some_and(|rules| rules.ingress.is_some_and(|all| !all.is_empty())),
    })
}
