//! The testbed's own guarantees, which every test of the daemon leans on.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ListParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::json;
use testbed::workload::{App, Fleet, FleetSpec, PodSize};
use testbed::{ControlPlane, Crds, Moto, Options, Process, Testbed, wait};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

const BINDING_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: targetgroupbindings.elbv2.k8s.aws}
spec:
  group: elbv2.k8s.aws
  scope: Namespaced
  names: {kind: TargetGroupBinding, plural: targetgroupbindings}
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: elbv2.k8s.aws/v1beta1
kind: TargetGroupBinding
metadata: {name: follows-its-definition}
";

async fn bed_without_daemon() -> Result<Testbed> {
    let options = Options { crds: Crds::None, ..Options::default() };
    let bed = Testbed::start_with(Path::new("tgsync"), options).await?;
    bed.cluster.apply_yaml(BINDING_CRD).await?;
    Ok(bed)
}

async fn client(kubeconfig: &Path) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    Ok(Client::try_from(config)?)
}

fn config_map(name: &str) -> Result<ConfigMap> {
    Ok(serde_json::from_value(json!({"metadata": {"name": name}}))?)
}

fn is_alive(pid: &str) -> bool {
    let ps = Command::new("ps").args(["-o", "stat=", "-p", pid]).output().expect("ps runs");
    ps.status.success() && !ps.stdout.trim_ascii().starts_with(b"Z")
}

#[tokio::test]
async fn faults_reach_a_client_and_its_writes_are_audited() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let (kubeconfig, proxy) = cluster.proxied_kubeconfig_for("writer").await?;
    cluster.kubeconfig_for("bystander").await?;
    let maps = Api::<ConfigMap>::default_namespaced(client(&kubeconfig).await?);
    let (post, map) = (PostParams::default(), config_map("a")?);
    let version = maps.create(&post, &map).await?.metadata.resource_version.context("version")?;
    maps.create(&post, &map).await.unwrap_err();

    proxy.hold();
    let mut held = Box::pin(maps.get("a"));
    assert!(timeout(Duration::from_millis(300), &mut held).await.is_err());
    proxy.restore();
    held.await?;
    proxy.cut();
    maps.get("a").await.unwrap_err();
    proxy.restore();
    wait::until("the proxy is back", async || maps.get("a").await.is_ok()).await?;

    cluster.compact_and_restart().await?;
    maps.get("a").await?;
    let event = maps.watch(&WatchParams::default(), &version).await?.boxed().try_next().await?;
    assert!(matches!(&event, Some(WatchEvent::Error(status)) if status.code == 410), "{event:?}");

    let writes = cluster.writes_by("writer")?;
    let seen: Vec<_> = writes.iter().map(|w| (&*w.verb, &*w.resource, &*w.name, w.code)).collect();
    assert_eq!(seen, [("create", "configmaps", "a", 201), ("create", "configmaps", "a", 409)]);
    assert_eq!(cluster.writes_by("bystander")?, []);
    Ok(())
}

#[tokio::test]
async fn the_real_controller_agrees_with_the_published_slices() -> Result<()> {
    let bed = bed_without_daemon().await?;
    let spec = FleetSpec { apps: 3, pods_each: 4, pod_size: PodSize::Realistic, preregistered: true };
    let mut apps = Fleet::create(&bed, spec, |_| {}).await?;
    assert!(apps.iter().all(|app| app.is_in_sync() && app.wanted().len() == 4));
    let seeded = apps[1].api::<Pod>().get(&apps[1].pods()[0].name).await?;
    let size = serde_json::to_string(&seeded)?.len();
    assert!((4_500..6_000).contains(&size), "a realistic pod has {size} bytes");

    apps[0].scale(2).await?;
    apps.push(App::new(&bed, "shop", "web").await?);
    apps[3].scale(3).await?;
    assert!(!apps[0].is_in_sync());

    let _manager = bed.cluster.start_controller_manager(&["endpointslice-controller"]).await?;
    for app in &apps {
        let published: BTreeSet<_> = app.pods().into_iter().map(|pod| (pod.ip, pod.uid)).collect();
        let theirs = ListParams::default().labels(&format!(
            "kubernetes.io/service-name={},endpointslice.kubernetes.io/managed-by!=testbed",
            app.name()
        ));
        wait::until("the controller lists the same ready pods", async || {
            let slices = app.api::<EndpointSlice>().list(&theirs).await.expect("slices");
            let slices = serde_json::to_value(slices.items).expect("JSON");
            let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
            let ready = slices[0]["endpoints"].as_array().into_iter().flatten();
            ready
                .filter(|endpoint| endpoint["conditions"]["ready"] == true)
                .map(|endpoint| (text(&endpoint["addresses"][0]), text(&endpoint["targetRef"]["uid"])))
                .collect::<BTreeSet<_>>()
                == published
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_process_outlives_its_thread_but_not_its_handle() -> Result<()> {
    let spawn = || Process::spawn("sleeper", Command::new("sh").args(["-c", "echo up; exec sleep 600"]));
    let process = std::thread::spawn(spawn).join().expect("no panic")?;
    wait::until("it logs", async || process.log() == "up\n").await?;
    if cfg!(target_os = "linux") {
        assert!(process.peak_rss_bytes()? > 0);
        assert!(process.cpu_time()? < Duration::from_secs(1));
    }
    process.freeze()?;
    let pid = process.pid().to_string();
    assert!(is_alive(&pid));
    drop(process);
    assert!(!is_alive(&pid));

    let process = spawn()?;
    process.terminate()?;
    assert!(!process.exited().await?.success());
    assert!(process.kill().is_err());
    Ok(())
}

/// Runs itself again to have an owner that it can kill.
#[tokio::test]
async fn a_process_dies_with_its_owner() -> Result<()> {
    const AS_OWNER: &str = "TESTBED_AS_OWNER";
    if std::env::var_os(AS_OWNER).is_some() {
        let process = Process::spawn("sleeper", Command::new("sleep").arg("600"))?;
        eprintln!("{}", process.pid());
        process.exited().await?;
        return Ok(());
    }
    let mut owner = tokio::process::Command::new(std::env::current_exe()?)
        .args(["--exact", "a_process_dies_with_its_owner", "--nocapture"])
        .env(AS_OWNER, "1")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(owner.stderr.take().context("stderr")?).lines();
    let pid = lines.next_line().await?.context("the owner printed nothing")?;
    assert!(is_alive(&pid));
    owner.kill().await?;
    wait::until("the orphan dies", async || !is_alive(&pid)).await
}

#[tokio::test]
async fn moto_listens_on_loopback() -> Result<()> {
    let moto = Moto::start().await?;
    let url = moto.url();
    let port = url.strip_prefix("http://127.0.0.1:").context("a loopback URL")?;
    tokio::net::TcpStream::connect(("127.0.0.1", port.parse()?)).await?;
    Ok(())
}

#[tokio::test]
async fn a_gated_pod_waits_until_its_condition_is_written() -> Result<()> {
    let bed = bed_without_daemon().await?;
    let app = App::new(&bed, "shop", "web").await?;
    let ready = app.add_pods_with(1, |pod| pod["metadata"]["name"] = "edited".into()).await?;
    let waiting = app.add_gated_pods(1).await?;
    app.publish_waiting(&ready, &waiting).await?;
    assert_eq!(ready[0].name, "edited");
    assert_eq!(app.gate(&waiting[0]).await, None);

    let open = json!({"status": {"conditions": [{"type": app.gate_type(), "status": "True"}]}});
    let pod = app.api::<Pod>().patch_status(&waiting[0].name, &PatchParams::default(), &Patch::Strategic(open)).await?;
    assert_eq!(pod.spec.and_then(|spec| spec.readiness_gates).unwrap()[0].condition_type, app.gate_type());
    assert_eq!(app.gate(&waiting[0]).await.unwrap().status, "True");
    Ok(())
}
