//! The objects around an application's pods.

use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use super::{NODE, POD_PORT, PORT_NAME, PodRef, SERVICE_PORT, TRIGGER_TIME};
use crate::aws::VPC_ID;

const ZONE: &str = "us-east-1a";

/// TargetGroupBinding, for use with [`kube::api::DynamicObject`].
pub fn binding_resource() -> ApiResource {
    let kind = GroupVersionKind::gvk("elbv2.k8s.aws", "v1beta1", "TargetGroupBinding");
    ApiResource::from_gvk_with_plural(&kind, "targetgroupbindings")
}

pub fn node() -> Value {
    json!({
        "metadata": {"name": NODE, "labels": {"topology.kubernetes.io/zone": ZONE}},
        "spec": {"providerID": format!("aws:///{ZONE}/i-0123456789abcdef0")},
        "status": {"conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}]},
    })
}

pub fn service(app: &str) -> Value {
    json!({
        "metadata": {"name": app},
        "spec": {
            "selector": {"app": app},
            "ports": [{"name": PORT_NAME, "port": SERVICE_PORT, "targetPort": POD_PORT}],
        },
    })
}

/// Spells out what the AWS Load Balancer Controller's webhook would fill in.
pub fn binding_spec(app: &str, arn: &str) -> Value {
    json!({
        "serviceRef": {"name": app, "port": SERVICE_PORT},
        "targetGroupARN": arn,
        "targetType": "ip",
        "ipAddressType": "ipv4",
        "vpcID": VPC_ID,
    })
}

pub fn slice(namespace: &str, app: &str, pods: &[PodRef]) -> Value {
    let endpoints: Vec<_> = pods
        .iter()
        .map(|pod| {
            json!({
                "addresses": [pod.ip],
                "conditions": {"ready": true, "serving": true, "terminating": false},
                "nodeName": NODE,
                "zone": ZONE,
                "targetRef": {"kind": "Pod", "namespace": namespace, "name": pod.name, "uid": pod.uid},
            })
        })
        .collect();
    json!({
        "metadata": {
            "name": app,
            "labels": {
                "kubernetes.io/service-name": app,
                "endpointslice.kubernetes.io/managed-by": "testbed",
            },
            "annotations": {TRIGGER_TIME: Timestamp::now().to_string()},
        },
        "addressType": "IPv4",
        "ports": [{"name": PORT_NAME, "port": POD_PORT, "protocol": "TCP"}],
        "endpoints": endpoints,
    })
}
