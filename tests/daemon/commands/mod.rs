//! The commands that look at a cluster or change it.

mod detach;
mod discovery;
mod doctor;
mod explain;
mod failures;
mod pause;
mod plan;
mod preview;
mod resync;
mod status;
mod verdicts;
mod wait;
mod workstation;

use std::{path::PathBuf, process::Stdio};

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use tempfile::TempDir;
use tokio::{process::Command, task::JoinSet};

use crate::support::*;

/// The commands' Kubernetes user, and their caller name in AWS.
const USER: &str = "operator";
pub const LBC_LEASE: &str = "aws-load-balancer-controller-leader";

/// Someone's shell, with no more in its environment than a test gives it.
pub struct Shell {
    home: TempDir,
    env: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Shell {
    fn bare() -> Result<Self> {
        Ok(Self { home: tempfile::tempdir()?, env: Vec::new() })
    }

    /// With access to the testbed's cluster and its AWS.
    pub async fn of(bed: &Testbed) -> Result<Self> {
        let kubeconfig = bed.cluster.kubeconfig_for(USER).await?;
        Ok(Self { env: bed.aws.env(USER), ..Self::bare()? }.with("KUBECONFIG", kubeconfig.display()))
    }

    fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.into(), value.to_string()));
        self
    }

    fn without(mut self, prefix: &str) -> Self {
        self.env.retain(|(name, _)| !name.starts_with(prefix));
        self
    }

    /// Puts a file in the directory in which the commands run.
    fn write(&self, name: &str, content: impl ToString) -> Result<PathBuf> {
        let path = self.home.path().join(name);
        std::fs::write(&path, content.to_string())?;
        Ok(path)
    }

    /// Writes a config file with these keys and a cluster name.
    pub fn config(&self, name: &str, mut keys: Value) -> Result<()> {
        keys["clusterName"] = "test".into();
        self.write(name, keys).map(drop)
    }

    /// Writes the testbed's kubeconfig, after `edit`.
    fn kubeconfig(&self, name: &str, bed: &Testbed, edit: impl FnOnce(&mut Value)) -> Result<()> {
        let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(bed.cluster.kubeconfig())?)?;
        edit(&mut kubeconfig);
        self.write(name, kubeconfig).map(drop)
    }

    /// Runs `tgsync` with the words of `line`.
    pub async fn run(&self, line: &str) -> Result<Ran> {
        self.run_with_input(line, Stdio::null()).await
    }

    async fn run_with_input(&self, line: &str, input: Stdio) -> Result<Ran> {
        let mut command = Command::new(TGSYNC);
        command.stdin(input);
        command.args(line.split_whitespace()).current_dir(&self.home).env_clear().kill_on_drop(true);
        command.envs(self.env.clone()).env("HOME", self.home.path()).env("AWS_EC2_METADATA_DISABLED", "true");
        let output = tokio::time::timeout(testbed::wait::TIMEOUT, command.output()).await??;
        let (out, err) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        assert!(!out.contains('\u{1b}') && !err.contains('\u{1b}'), "`{line}` sent escapes down a pipe: {out}{err}");
        Ok(Ran { code: output.status.code(), out, err })
    }
}

impl Ran {
    /// The report of a command that exited with `code`, with single spaces between its columns.
    #[track_caller]
    pub fn text(&self, code: i32) -> String {
        assert_eq!((self.code, self.err.as_str()), (Some(code), ""), "{}", self.out);
        self.out.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
    }

    #[track_caller]
    pub fn json(&self, code: i32) -> Value {
        self.text(code);
        serde_json::from_str(&self.out).expect("the output is JSON")
    }

    /// Asserts that it printed no report, and an error that has `words`.
    #[track_caller]
    fn fails(&self, code: i32, words: &str) {
        assert!(self.code == Some(code) && self.out.is_empty() && self.err.contains(words), "{words:?}: {self:#?}");
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}

/// One field of every item of a JSON list.
fn column(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().expect("it is a list").iter().map(|item| item[field].clone()).collect()
}

/// Installs the CRD of EKS Auto Mode's bindings, and one of those.
async fn add_an_auto_mode_binding(bed: &Testbed) -> Result<()> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "targetgroupbindings.eks.amazonaws.com"},
        "spec": {
            "group": "eks.amazonaws.com", "scope": "Namespaced",
            "names": {"kind": "TargetGroupBinding", "plural": "targetgroupbindings"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    bed.cluster.apply_yaml(&crd.to_string()).await?;
    let metadata = json!({"name": "auto", "namespace": "default"});
    let binding = json!({"apiVersion": "eks.amazonaws.com/v1", "kind": "TargetGroupBinding", "metadata": metadata});
    bed.cluster.apply_yaml(&binding.to_string()).await
}

fn spelled(targets: impl IntoIterator<Item = Target>) -> Vec<String> {
    targets.into_iter().map(|target| format!("{}:{}", target.id, target.port)).collect()
}

pub async fn write_lease(leases: &Api<Lease>, name: &str, seconds: u32, renewed: Timestamp) -> Result<()> {
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name},
        "spec": {"holderIdentity": "other", "leaseDurationSeconds": seconds, "renewTime": format!("{renewed:.6}")},
    });
    leases.patch(name, &PatchParams::apply("other").force(), &Patch::Apply(lease)).await?;
    Ok(())
}

/// Renews LBC's Lease in `kube-system`, until the result is shut down.
async fn lbc_running(bed: &Testbed) -> Result<JoinSet<()>> {
    let leases = Api::namespaced(bed.cluster.client(), "kube-system");
    write_lease(&leases, LBC_LEASE, 15, Timestamp::now()).await?;
    let mut renewals = JoinSet::new();
    renewals.spawn(async move {
        while write_lease(&leases, LBC_LEASE, 15, Timestamp::now()).await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        }
    });
    Ok(renewals)
}

/// Leaves LBC's Lease as it is long after LBC has gone.
async fn lbc_long_gone(bed: &Testbed, mut renewals: JoinSet<()>) -> Result<()> {
    renewals.shutdown().await;
    write_lease(&Api::namespaced(bed.cluster.client(), "kube-system"), LBC_LEASE, 15, Timestamp::UNIX_EPOCH).await
}

/// Gives the user `name` these rules, in one namespace or in all.
pub async fn grant(bed: &Testbed, name: &str, namespace: Option<&str>, rules: Value) -> Result<()> {
    let (group, kind) = ("rbac.authorization.k8s.io", if namespace.is_some() { "Role" } else { "ClusterRole" });
    let (version, metadata) = (format!("{group}/v1"), json!({"name": name.replace(':', "-"), "namespace": namespace}));
    let role = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules});
    let binding = json!({
        "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
        "roleRef": {"apiGroup": group, "kind": kind, "name": metadata["name"]},
        "subjects": [{"apiGroup": group, "kind": "User", "name": name}],
    });
    bed.cluster.apply_yaml(&format!("{role}\n---\n{binding}")).await
}

/// Options for a daemon that may do anything, except that of Leases it may use only those of these namespaces.
pub async fn with_leases_of(bed: &Testbed, user: &str, namespaces: &[&str]) -> Result<DaemonOptions> {
    let everything_in = |groups: &[&str]| json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]);
    grant(bed, user, None, everything_in(&["", "discovery.k8s.io", "elbv2.k8s.aws", "tgsync.dev"])).await?;
    for namespace in namespaces {
        grant(bed, user, Some(namespace), everything_in(&["coordination.k8s.io"])).await?;
    }
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(bed.cluster.kubeconfig())?)?;
    kubeconfig["users"][0]["user"]["as"] = user.into();
    let path = bed.cluster.dir().join(format!("{user}.kubeconfig"));
    std::fs::write(&path, kubeconfig.to_string())?;
    Ok(DaemonOptions { env: vec![("KUBECONFIG".into(), path.display().to_string())], ..Default::default() })
}
