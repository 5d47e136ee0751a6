//! Stands in for a release's pods and its Service, with processes on loopback.

use k8s_openapi::api::core::v1::Pod;
use testbed::{App, Daemon, DaemonOptions, Port};

use crate::support::*;

pub async fn pod_env(bed: &Testbed) -> Result<Vec<(String, String)>> {
    let kubeconfig = bed.cluster.service_account_kubeconfig(NAMESPACE, "tgsync").await?.display().to_string();
    Ok(vec![("KUBECONFIG".into(), kubeconfig), ("POD_NAMESPACE".into(), NAMESPACE.into())])
}

/// Runs the release's config and flags under its ServiceAccount, with the webhooks on `port`.
pub async fn start(bed: &Testbed, name: &str, port: &Port) -> Result<Daemon> {
    let deployment = get(&bed.cluster, &["deployment/tgsync"]).await?;
    let mut config = yaml(mounted_config(&deployment)?)?;
    // This takes the testbed's own setting away.
    config["leader"]["namespace"] = Value::Null;
    config["webhook"]["listen"] = json!(port.address());
    let arguments = items(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]);
    let flags = arguments.skip(3).map(|it| text(it).to_owned()).collect();
    bed.daemon_with(name, config, DaemonOptions { env: pod_env(bed).await?, flags, ..Default::default() }).await
}

/// Has the API server call `port` for gates. It still checks the certificate against the Service's name.
pub async fn route_to(bed: &Testbed, port: &Port) -> Result<()> {
    // No kube-proxy runs, so the Service becomes an alias for loopback.
    let alias = json!({"spec": {"type": "ExternalName", "externalName": "127.0.0.1"}}).to_string();
    kubectl(&bed.cluster, &["patch", "--namespace", NAMESPACE, "service/tgsync", "-p", &alias]).await?;
    let ported = json!([{"op": "add", "path": "/webhooks/0/clientConfig/service/port", "value": port.number()}]);
    let arguments = ["patch", "mutatingwebhookconfiguration/tgsync", "--type=json", "-p", &ported.to_string()];
    kubectl(&bed.cluster, &arguments).await.map(drop)
}

/// Opts the application's namespace in, and waits until the webhook answers.
pub async fn wait_for_gates(bed: &Testbed, app: &App) -> Result<()> {
    let label = "elbv2.k8s.aws/pod-readiness-gate-inject=enabled";
    kubectl(&bed.cluster, &["label", "--overwrite", "namespace", app.namespace(), label]).await?;
    until("a new pod gets a gate", async || gets_a_gate(app).await.expect("a pod can be created")).await
}

pub async fn gets_a_gate(app: &App) -> Result<bool> {
    let name = app.add_pods(1).await?.remove(0).name;
    let pod = json!(app.api::<Pod>().get(&name).await?);
    Ok(pod["spec"]["readinessGates"][0]["conditionType"] == app.gate_type())
}
