//! Helm, kubectl and the files under test.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

pub use anyhow::{Context, Result, ensure};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
pub use serde_json::{Value, json};
use testbed::{ControlPlane, Crds, Options, tools};
pub use testbed::{Testbed, tools::Tool, wait::until};
use tokio::{io::AsyncWriteExt, process::Command};

pub const TGSYNC: &str = env!("CARGO_BIN_EXE_tgsync");
pub const CHART: &str = "deploy/helm/tgsync";
/// Where the releases go.
pub const NAMESPACE: &str = "tgsync";
pub const BINDING_CRD: &str = "deploy/helm/tgsync/files/targetgroupbinding.yaml";
pub const ALERTS: &str = "deploy/helm/tgsync/files/alerts.yaml";
pub const DASHBOARD: &str = "grafana/tgsync.json";

pub fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(file)
}

pub fn read(file: &str) -> Result<String> {
    fs::read_to_string(path(file)).with_context(|| format!("reading {file}"))
}

pub fn yaml(text: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(text)?)
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

/// Runs a program in the repository with `input`, and returns its output. It knows of no cluster but `kubeconfig`'s.
pub async fn run(program: &Path, arguments: &[&str], kubeconfig: Option<&Path>, input: &str) -> Result<String> {
    let home = tempfile::tempdir()?;
    let mut child = Command::new(program)
        .args(arguments)
        .current_dir(path(""))
        .env_clear()
        .env("HOME", home.path())
        .env("KUBECONFIG", kubeconfig.unwrap_or(Path::new("/dev/null")))
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("starting {}", program.display()))?;
    let mut stdin = child.stdin.take().expect("it is piped");
    // A program that does not read its input explains itself by its exit status.
    let feed = async move { drop(stdin.write_all(input.as_bytes()).await) };
    let output = tokio::join!(feed, child.wait_with_output()).1?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{} {arguments:?} failed: {stderr}{stdout}", program.display());
    Ok(stdout)
}

pub async fn tool(tool: Tool, arguments: &[&str], input: &str) -> Result<String> {
    run(&tools::find(tool).await?, arguments, None, input).await
}

pub async fn tgsync(arguments: &[&str], input: &str) -> Result<String> {
    run(Path::new(TGSYNC), arguments, None, input).await
}

pub async fn kubectl(cluster: &ControlPlane, arguments: &[&str]) -> Result<String> {
    run(&tools::find(Tool::Kubectl).await?, arguments, Some(cluster.kubeconfig()), "").await
}

/// `kubectl get` of one object or of a list, in [`NAMESPACE`] unless the arguments name another.
pub async fn get(cluster: &ControlPlane, arguments: &[&str]) -> Result<Value> {
    let arguments = [&["get", "--output=json", "--namespace", NAMESPACE], arguments].concat();
    Ok(serde_json::from_str(&kubectl(cluster, &arguments).await?)?)
}

pub async fn helm(cluster: &ControlPlane, arguments: &[&str], input: &str) -> Result<String> {
    let arguments = [arguments, &["--namespace", NAMESPACE]].concat();
    run(&tools::find(Tool::Helm).await?, &arguments, Some(cluster.kubeconfig()), input).await
}

/// Installs a release. Like the other functions that take values, it adds the cluster's name.
pub async fn install(cluster: &ControlPlane, release: &str, values: Value) -> Result<String> {
    helm(cluster, &["install", release, CHART, "--set=clusterName=test", "--values=-"], &values.to_string()).await
}

/// Changes some values of a release, and keeps the others.
pub async fn upgrade(cluster: &ControlPlane, release: &str, values: Value) -> Result<String> {
    helm(cluster, &["upgrade", release, CHART, "--reset-then-reuse-values", "--values=-"], &values.to_string()).await
}

pub async fn template(values: Value, flags: &[&str]) -> Result<String> {
    let command = ["template", "tgsync", CHART, "--namespace", NAMESPACE, "--set=clusterName=test", "--values=-"];
    tool(Tool::Helm, &[&command, flags].concat(), &values.to_string()).await
}

/// The config file that a kubelet would give the Deployment's pods.
pub fn mounted_config(deployment: &Value) -> Result<&str> {
    let pod = &deployment["spec"]["template"];
    let (container, volume) = (&pod["spec"]["containers"][0], &pod["spec"]["volumes"][0]);
    let (mount, file) = (&container["volumeMounts"][0], &volume["downwardAPI"]["items"][0]);
    let path = format!("{}/{}", text(&mount["mountPath"]), text(&file["path"]));
    ensure!(mount["name"] == volume["name"] && items(&container["args"]).take(3).eq(["run", "--config", &path]));
    let annotation = text(&file["fieldRef"]["fieldPath"]).split('\'').nth(1).context("the file is no annotation")?;
    Ok(text(&pod["metadata"]["annotations"][annotation]))
}

/// A testbed with no CRD, and with [`NAMESPACE`] at the `restricted` Pod Security level.
pub async fn bare_bed() -> Result<Testbed> {
    let bed = Testbed::start_with(Path::new(TGSYNC), Options { crds: Crds::None, ..Options::default() }).await?;
    let metadata = json!({"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
    bed.cluster.apply_yaml(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}).to_string()).await?;
    Ok(bed)
}

pub async fn patch<K>(api: &Api<K>, name: &str, patch: Value) -> Result<()>
where
    K: Clone + serde::de::DeserializeOwned + std::fmt::Debug,
{
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
}
