//! A ResourceQuota on tgsync's records.

use anyhow::Result;
use k8s_openapi::api::core::v1::ResourceQuota;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::ControlPlane;

impl ControlPlane {
    /// Allows `most` more TargetGroupSyncs in the namespace, by the quota `objects`.
    pub async fn limit_records(&self, namespace: &str, most: u32) -> Result<()> {
        let count = |number: u32| json!({"count/targetgroupsyncs.tgsync.dev": number.to_string()});
        let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "objects"}, "spec": {"hard": count(most)}});
        let quotas = Api::<ResourceQuota>::namespaced(self.client(), namespace);
        quotas.patch("objects", &PatchParams::apply("testbed"), &Patch::Apply(quota)).await?;
        // No quota controller runs, and admission goes by the status.
        let status = json!({"status": {"hard": count(most), "used": count(0)}});
        quotas.patch_status("objects", &PatchParams::default(), &Patch::Merge(status)).await?;
        Ok(())
    }
}
