//! TargetGroupBinding, as the AWS Load Balancer Controller serves it, and with `status.healthyTargets`.

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{Condition, LabelSelector},
    util::intstr::IntOrString,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Family;

/// Holds a binding until its targets are gone. Both controllers use the same one.
pub const FINALIZER: &str = "elbv2.k8s.aws/resources";
/// The other controller skips a binding while this annotation matches what it wants.
pub const CHECKPOINT: &str = "elbv2.k8s.aws/checkpoint";

/// Ties one port of a Service to an existing target group.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "elbv2.k8s.aws",
    version = "v1beta1",
    kind = "TargetGroupBinding",
    namespaced,
    status = "BindingStatus",
    doc = "Keeps a target group equal to the endpoints of a Service.",
    printcolumn = r#"{"name":"SERVICE-NAME","type":"string","jsonPath":".spec.serviceRef.name"}"#,
    printcolumn = r#"{"name":"SERVICE-PORT","type":"string","jsonPath":".spec.serviceRef.port"}"#,
    printcolumn = r#"{"name":"TARGET-TYPE","type":"string","jsonPath":".spec.targetType"}"#,
    printcolumn = r#"{"name":"READY","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"SERVING","type":"string","jsonPath":".status.conditions[?(@.type==\"Serving\")].status"}"#,
    printcolumn = r#"{"name":"HEALTHY","type":"integer","jsonPath":".status.healthyTargets"}"#,
    printcolumn = r#"{"name":"ARN","type":"string","jsonPath":".spec.targetGroupARN","priority":1}"#,
    printcolumn = r#"{"name":"NAME","type":"string","jsonPath":".spec.targetGroupName","priority":2}"#,
    printcolumn = r#"{"name":"AGE","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct BindingSpec {
    /// The group to manage. Give this or targetGroupName; this one wins.
    #[serde(rename = "targetGroupARN")]
    pub target_group_arn: Option<String>,
    /// The group to manage, looked up by name.
    pub target_group_name: Option<String>,
    /// Whether pods or nodes are registered. Taken from the group when absent.
    pub target_type: Option<BindingTargetType>,
    /// The Service, in the binding's namespace, whose endpoints become targets.
    pub service_ref: ServiceRef,
    /// Must be the group's address family. Taken from the group when absent.
    pub ip_address_type: Option<Family>,
    /// Must be the group's VPC. Taken from the group when absent.
    #[serde(rename = "vpcID")]
    pub vpc_id: Option<String>,
    /// The group's protocol. Taken from the group when absent.
    pub target_group_protocol: Option<GroupProtocol>,
    /// Limits which nodes an instance binding registers.
    pub node_selector: Option<LabelSelector>,
    /// Set when other clusters or bindings put targets in the same group.
    pub multi_cluster_target_group: Option<bool>,
    /// A role in the account that owns the group.
    pub iam_role_arn_to_assume: Option<String>,
    /// The external id that the role's trust policy asks for.
    pub assume_role_external_id: Option<String>,
    /// Security group rules that let the load balancer reach the targets.
    pub networking: Option<Networking>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BindingTargetType {
    Instance,
    Ip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum GroupProtocol {
    Http,
    Https,
    Tcp,
    Tls,
    Udp,
    TcpUdp,
    Quic,
    TcpQuic,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServiceRef {
    /// The Service's name.
    pub name: String,
    /// One of its ports, by name or by number.
    pub port: IntOrString,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Networking {
    /// Who may reach the targets, and on which ports.
    pub ingress: Option<Vec<IngressRule>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IngressRule {
    /// The sources of the traffic.
    pub from: Vec<Peer>,
    /// The ports to open to each source.
    pub ports: Vec<RulePort>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    /// A range of addresses.
    pub ip_block: Option<IpBlock>,
    /// The members of a security group. Wins over ipBlock.
    pub security_group: Option<SecurityGroup>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IpBlock {
    pub cidr: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecurityGroup {
    #[serde(rename = "groupID")]
    pub group_id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RulePort {
    /// A number or a container port's name. Absent means every port.
    pub port: Option<IntOrString>,
    /// TCP when absent.
    pub protocol: Option<RuleProtocol>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum RuleProtocol {
    Tcp,
    Udp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingStatus {
    /// The last generation of the binding that was synced in full.
    pub observed_generation: Option<i64>,
    /// Ready says whether the group matches the endpoints, and Serving whether a target can take traffic.
    pub conditions: Option<Vec<Condition>>,
    /// How many of its targets were healthy at the read that Serving names.
    pub healthy_targets: Option<i64>,
}
