//! The last release and this build take over from each other, on that release's CRDs and rights.
//!
//! It builds the release from the repository's history, which a checkout may lack. So it runs only on request:
//! `cargo test --test upgrade -- --ignored`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Service;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use serde_json::{Value, json};
use testbed::{
    App, Crds, Daemon, DaemonOptions, Options, Process, Testbed,
    aws::{Action, Effect, Fault, GroupSpec, InterfaceSpec},
    wait::until,
};

const RELEASE: &str = "baf3178";
/// Where the release's manifest puts it.
const NAMESPACE: &str = "kube-system";
const RULE_WRITES: [Action; 3] = [
    Action::AuthorizeSecurityGroupIngress,
    Action::RevokeSecurityGroupIngress,
    Action::UpdateSecurityGroupRuleDescriptionsIngress,
];

type End = fn(&Process) -> Result<()>;

fn run(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// Returns its source, in which `bin/tgsync` is its build.
fn build_release() -> Result<PathBuf> {
    let lasting = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (source, archive) = (lasting.join(RELEASE), lasting.join("release.tar"));
    if source.join("bin/tgsync").exists() {
        return Ok(source);
    }
    fs::create_dir_all(&source)?;
    run(Command::new("git").args(["archive", RELEASE, "--output"]).arg(&archive))?;
    run(Command::new("tar").arg("xmf").arg(&archive).current_dir(&source))?;
    run(Command::new(env!("CARGO"))
        .args(["install", "--debug", "--locked", "--root", ".", "--path", "."])
        .env("CARGO_TARGET_DIR", lasting.join("install"))
        .current_dir(&source))?;
    Ok(source)
}

struct Estate {
    bed: Testbed,
    security_group: String,
    /// Each with the group of its pods, which for the `instance` binding is none.
    apps: Vec<(App, Option<String>)>,
}

impl Estate {
    async fn install(release: &Path) -> Result<Self> {
        let options = Options { crds: Crds::None, ..Options::default() };
        let bed = Testbed::start_with(Path::new(env!("CARGO_BIN_EXE_tgsync")), options).await?;
        for file in ["deploy/helm/tgsync/files/targetgroupbinding.yaml", "deploy/manifests/own/tgsync.yaml"] {
            bed.cluster.apply_yaml(&fs::read_to_string(release.join(file))?).await?;
        }
        let security_group = bed.aws.create_security_group("nodes", &[("kubernetes.io/cluster/test", "owned")]);
        bed.aws.create_interface(InterfaceSpec {
            instance: Some(("i-0123456789abcdef0".into(), 0)),
            addresses: vec!["10.0.0.1".into()],
            prefixes: vec!["10.64.0.0/16".into()],
            security_groups: vec![security_group.clone()],
        });
        Ok(Self { bed, security_group, apps: Vec::new() })
    }

    /// One binding of each kind. Their rule opens `port`, which also tells them from the others.
    async fn bind_each_kind(&mut self, port: u16) -> Result<()> {
        let aws = &self.bed.aws;
        for kind in ["plain", "shared", "far", "guarded", "instance"] {
            let name = format!("{kind}-{port}");
            let app = App::unbound(&self.bed, "shop", &name).await?;
            app.scale(2).await?;
            let ingress = json!([{"from": [{"ipBlock": {"cidr": "10.1.0.0/16"}}], "ports": [{"port": port}]}]);
            let (group, mut spec) = match kind {
                "shared" => (app.arn().to_owned(), json!({"multiClusterTargetGroup": true})),
                "guarded" => (app.arn().to_owned(), json!({"networking": {"ingress": ingress}})),
                "far" => (
                    aws.create_group(GroupSpec::ip(&name).in_account("210987654321")),
                    json!({"iamRoleArnToAssume": aws.create_role("210987654321", &name, None)}),
                ),
                "instance" => (aws.create_group(GroupSpec::instance(format!("nodes-{port}"))), json!({})),
                _ => (app.arn().to_owned(), json!({})),
            };
            let node_port = Patch::Merge(json!({"spec": {"type": "NodePort"}}));
            app.api::<Service>().patch(&name, &PatchParams::default(), &node_port).await?;
            spec["targetGroupARN"] = json!(group);
            app.bind_with(spec).await?;
            until("the binding is served", async || is_served(&app).await).await?;
            self.apps.push((app, (kind != "instance").then_some(group)));
        }
        Ok(())
    }

    async fn replica(&self, name: &str, binary: Option<PathBuf>) -> Result<Daemon> {
        let kubeconfig = self.bed.cluster.service_account_kubeconfig(NAMESPACE, "tgsync").await?;
        let env = vec![("KUBECONFIG".into(), kubeconfig.display().to_string())];
        let config = json!({"leader": {"namespace": NAMESPACE}, "audit": {"enabled": false}});
        let daemon = self.bed.daemon_with(name, config, DaemonOptions { env, binary, ..Default::default() }).await?;
        daemon.wait_ready().await?;
        Ok(daemon)
    }

    /// Each costs one registration and one removal.
    async fn replace_a_pod_of_each(&self) -> Result<()> {
        for (app, group) in &self.apps {
            let Some(group) = group else { continue };
            let mark = self.bed.aws.journal_len();
            app.scale(3).await?;
            until("the new pod is in", async || self.bed.aws.members(group) == app.wanted()).await?;
            app.scale(2).await?;
            until("one is out", async || self.bed.aws.members(group) == app.wanted()).await?;
            assert_eq!(self.aws_writes(mark), [Action::RegisterTargets, Action::DeregisterTargets]);
        }
        Ok(())
    }

    fn aws_writes(&self, mark: usize) -> Vec<Action> {
        let actions = self.bed.aws.journal_since(mark).into_iter().map(|call| call.action);
        actions.filter(|action| action.is_write() || RULE_WRITES.contains(action)).collect()
    }

    fn kubernetes_writes(&self) -> Result<Vec<String>> {
        let requests = self.bed.cluster.requests_by_service_account(NAMESPACE, "tgsync")?.into_iter();
        let writes = requests.filter(|it| !["get", "list", "watch"].contains(&&*it.verb) && it.resource != "leases");
        Ok(writes.map(|it| format!("{} {} {}", it.verb, it.resource, it.name)).collect())
    }

    async fn record(&self, app: &App) -> Result<Value> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("tgsync.dev", "v1", "TargetGroupSync"));
        let records = Api::<DynamicObject>::namespaced_with(self.bed.cluster.client(), app.namespace(), &kind);
        Ok(json!(records.get(app.name()).await?))
    }

    /// The release cannot keep the condition `Serving` true, and takes it off the record.
    async fn write_of_the_release(&self, app: &App) -> Result<Option<String>> {
        let has_serving = serving_reason(&self.record(app).await?).is_some();
        Ok(has_serving.then(|| format!("update targetgroupsyncs {}", app.name())))
    }

    /// This build brings the binding's conditions in line with its record.
    async fn write_of_this_build(&self, app: &App) -> Result<Option<String>> {
        let of_record = serving_reason(&self.record(app).await?).unwrap_or("NotRead".into());
        let of_binding = serving_reason(&json!(app.bindings().get(app.name()).await?));
        Ok((of_binding != Some(of_record)).then(|| format!("patch targetgroupbindings {}", app.name())))
    }

    async fn hand_over(&self, leader: Daemon, end: End, name: &str, binary: Option<PathBuf>) -> Result<Daemon> {
        leader.wait_settled().await?;
        let (mark, written) = (self.bed.aws.journal_len(), self.kubernetes_writes()?);
        assert!(!written.is_empty(), "the audit log shows no write at all");
        let mut expected = Vec::new();
        for (app, _) in &self.apps {
            expected.extend(if binary.is_some() {
                self.write_of_the_release(app).await?
            } else {
                self.write_of_this_build(app).await?
            });
        }
        let next = self.replica(name, binary).await?;
        assert!(leader.is_leader().await && !next.is_leader().await);
        end(&leader)?;
        next.wait_leader().await?;
        next.wait_settled().await?;
        assert_eq!(self.aws_writes(mark), [], "{name}");
        let mut writes = self.kubernetes_writes()?.split_off(written.len());
        writes.sort();
        expected.sort();
        assert_eq!(writes, expected, "{name}");
        Ok(next)
    }
}

fn serving_reason(object: &Value) -> Option<String> {
    let serving = object["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == "Serving")?;
    serving["reason"].as_str().map(str::to_owned)
}

async fn is_served(app: &App) -> bool {
    let binding = app.bindings().get(app.name()).await.map_or(Value::Null, |binding| json!(binding));
    binding["status"]["observedGeneration"] == 1
}

#[tokio::test]
#[ignore = "needs the last release in git's history"]
async fn the_last_release_and_this_build_take_over_from_each_other_with_no_needless_write() -> Result<()> {
    let release = build_release()?;
    let old = || Some(release.join("bin/tgsync"));
    let mut estate = Estate::install(&release).await?;
    // The release's IAM policy lacks this action.
    let denial = Effect::Error { status: 403, code: "UnauthorizedOperation".into() };
    let _denied = estate.bed.aws.inject(Fault::new(denial).action(Action::UpdateSecurityGroupRuleDescriptionsIngress));

    let mut leader = estate.replica("old-1", old()).await?;
    estate.bind_each_kind(80).await?;
    leader = estate.hand_over(leader, Process::terminate, "new-1", None).await?;
    estate.bind_each_kind(81).await?;
    estate.replace_a_pod_of_each().await?;
    leader = estate.hand_over(leader, Process::terminate, "old-2", old()).await?;
    estate.replace_a_pod_of_each().await?;
    leader = estate.hand_over(leader, Process::kill, "new-2", None).await?;
    leader = estate.hand_over(leader, Process::kill, "old-3", old()).await?;
    let _leader = estate.hand_over(leader, Process::terminate, "new-3", None).await?;

    for (app, group) in &estate.apps {
        app.bindings().delete(app.name(), &Default::default()).await?;
        until("the binding is gone", async || matches!(app.bindings().get_opt(app.name()).await, Ok(None))).await?;
        assert!(group.iter().all(|group| estate.bed.aws.members(group).is_empty()));
    }
    assert_eq!(estate.bed.aws.rules(&estate.security_group), [].into());
    Ok(())
}
