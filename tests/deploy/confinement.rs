//! What the admission policy takes away from the rights that RBAC can only grant whole.

use crate::support::*;

async fn as_tgsync(bed: &Testbed, arguments: &[&str]) -> Result<String> {
    kubectl(&bed.cluster, &[arguments, &["--as=system:serviceaccount:tgsync:tgsync"]].concat()).await
}

async fn is_denied(bed: &Testbed, arguments: &[&str]) -> bool {
    let outcome = as_tgsync(bed, &[arguments, &["--dry-run=server"]].concat()).await;
    outcome.is_err_and(|error| error.to_string().contains("ValidatingAdmissionPolicy 'tgsync'"))
}

#[tokio::test]
async fn tgsync_may_write_only_the_lists_of_shared_groups_and_the_certificates_of_its_webhooks() -> Result<()> {
    let bed = bare_bed().await?;
    install(&bed.cluster, "tgsync", json!({})).await?;
    let change = r#"--patch={"data": {"a": "b"}}"#;
    until("the policy is in force", async || is_denied(&bed, &["create", "configmap", "other"]).await).await?;
    kubectl(&bed.cluster, &["create", "configmap", "aws-auth", "--namespace=kube-system"]).await?;
    assert!(is_denied(&bed, &["patch", "configmap/aws-auth", "--namespace=kube-system", change]).await);
    assert!(is_denied(&bed, &["delete", "configmap/aws-auth", "--namespace=kube-system"]).await);
    as_tgsync(&bed, &["create", "configmap", "aws-lbc-targets-web"]).await?;
    as_tgsync(&bed, &["patch", "configmap/aws-lbc-targets-web", change]).await?;
    as_tgsync(&bed, &["delete", "configmap/aws-lbc-targets-web", "--wait=false"]).await?;

    for configuration in ["mutatingwebhookconfiguration/tgsync", "validatingwebhookconfiguration/tgsync"] {
        let set = |field: &str, value: Value| {
            format!("--patch={}", json!([{"op": "add", "path": format!("/webhooks/0/{field}"), "value": value}]))
        };
        for patch in [
            set("rules/0/resources", json!(["secrets"])),
            set("namespaceSelector", json!({})),
            set("clientConfig/service/name", json!("other")),
            set("failurePolicy", json!("Fail")),
            r#"--patch=[{"op": "add", "path": "/metadata/annotations/other", "value": ""}]"#.into(),
            set("name", json!("other.tgsync.dev")),
        ] {
            assert!(is_denied(&bed, &["patch", configuration, "--type=json", &patch]).await, "{patch}");
        }
        as_tgsync(&bed, &["patch", configuration, "--type=json", &set("clientConfig/caBundle", json!("YQ=="))]).await?;
    }
    Ok(())
}
