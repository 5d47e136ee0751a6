//! What the chart is taken through. Each step leaves the shop in sync, and says what it has shown.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use testbed::{
    Metrics,
    aws::{Health, Settings},
    loopback,
};

use crate::{
    admissions, balancer,
    cluster::{Cluster, until},
    shop::{self, has_condition, is_terminating},
};

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/tgsync/leases/tgsync";
const UPGRADE: &str = "helm upgrade tgsync deploy/helm/tgsync --namespace tgsync --reset-then-reuse-values";
/// Longer than any wait here.
const NEVER: Duration = Duration::from_secs(3600);

pub async fn run(cluster: &Cluster) -> Result<()> {
    let began = Instant::now();
    let tell = |shown: String| println!("{:>4} s  {shown}", began.elapsed().as_secs());
    let steps = async {
        tell(install(cluster).await?);
        tell(confinement(cluster).await?);
        tell(commands_in_a_pod(cluster).await?);
        tell(gated_rollout(cluster).await?);
        tell(safe_draining(cluster).await?);
        tell(config_change(cluster).await?);
        tell(deleted_replica_and_renewal(cluster).await?);
        tell(killed_container(cluster).await?);
        tell(uninstall(cluster).await?);
        tell(upgrade(cluster).await?);
        tell(lost_node(cluster).await?);
        anyhow::Ok(())
    };
    if let Err(error) = steps.await {
        let logs = "kubectl --namespace tgsync logs --prefix --tail 40 --selector app.kubernetes.io/name=tgsync";
        let state = cluster.sh(&format!("kubectl get pods --all-namespaces --output wide; {logs} || true")).await;
        eprintln!("{}", state.unwrap_or_else(|error| error.to_string()));
        return Err(error);
    }
    println!("Every step has passed.");
    Ok(())
}

/// The README's own command.
fn install_command() -> Result<&'static str> {
    let blocks = include_str!("../../README.md").split("```");
    let mut scripts = blocks.filter_map(|block| block.strip_prefix("sh\n"));
    scripts.find(|script| script.starts_with("helm install")).context("the README has no `helm install`")
}

async fn wait_for_replicas(cluster: &Cluster) -> Result<()> {
    cluster.sh("kubectl --namespace tgsync rollout status deployment/tgsync --timeout 5m").await?;
    until("two replicas are ready, and one leads", async || {
        let pods = cluster.pods("tgsync").await?;
        let are_ready = pods.iter().all(|pod| has_condition(pod, "Ready") && !is_terminating(pod));
        Ok(pods.len() == 2 && are_ready && leader(cluster).await.is_ok())
    })
    .await
}

struct Leader {
    /// A restarted container has a new one.
    identity: String,
    pod: String,
    node: String,
}

async fn leader(cluster: &Cluster) -> Result<Leader> {
    let text = |value: &Value| value.as_str().map(String::from).context("nobody leads");
    let identity = text(&cluster.get(LEASE).await?["spec"]["holderIdentity"])?;
    let (pod, _) = identity.split_once('_').context("nobody leads")?;
    let node = text(&cluster.get(&format!("/api/v1/namespaces/tgsync/pods/{pod}")).await?["spec"]["nodeName"])?;
    Ok(Leader { pod: pod.into(), node, identity })
}

async fn wait_for_a_successor(cluster: &Cluster, of: &Leader) -> Result<Leader> {
    until("another process leads", async || Ok(leader(cluster).await?.identity != of.identity)).await?;
    leader(cluster).await
}

async fn install(cluster: &Cluster) -> Result<String> {
    cluster.sh(install_command()?).await?;
    wait_for_replicas(cluster).await?;
    shop::bind(cluster).await?;
    shop::wait_in_sync(cluster, 2).await?;
    Ok("Installed the chart as the README does. The shop's two pods are registered.".into())
}

async fn confinement(cluster: &Cluster) -> Result<String> {
    let Leader { pod, node, .. } = leader(cluster).await?;
    let process = cluster.sh_on(&node, r#"cd /proc/$(pidof tgsync); grep Uid: status; grep " / " mounts"#).await?;
    ensure!(process.starts_with("Uid:\t65532\t65532") && process.contains(" overlay ro,"), "{process}");
    let programs = cluster.sh_on(&node, "cd /proc/$(pidof tgsync)/root; find . -xdev -type f -path \"*bin/*\"").await?;
    ensure!(programs == "./usr/local/bin/tgsync\n", "{pod} has other programs: {programs}");
    Ok("A replica runs as user 65532 on a read-only filesystem, which has no shell.".into())
}

async fn commands_in_a_pod(cluster: &Cluster) -> Result<String> {
    let tgsync = "kubectl --namespace tgsync exec deployment/tgsync -- tgsync";
    for command in ["resync shop/web", "status --all-namespaces", "explain shop/web", "plan"] {
        cluster.sh(&format!("{tgsync} {command}")).await?;
    }
    let doctor: Value = serde_json::from_str(&cluster.sh(&format!("{tgsync} doctor --output json")).await?)?;
    let checks = doctor["checks"].as_array().context("doctor has made no checks")?;
    // Nothing can check a write without making one.
    for check in checks.iter().filter(|it| it["result"] == "skipped" && it["check"] != "aws-writes") {
        let names_the_right_and_the_place = |it: &str| it.contains("cannot list") && it.contains("your own kubeconfig");
        ensure!(check["detail"].as_str().is_some_and(names_the_right_and_the_place), "{check}");
    }
    Ok("resync, status, explain, plan and doctor work under `kubectl exec`.".into())
}

async fn gated_rollout(cluster: &Cluster) -> Result<String> {
    cluster.sh("kubectl label namespace shop elbv2.k8s.aws/pod-readiness-gate-inject=enabled").await?;
    let rollout = async {
        let old = cluster.aws.members(&cluster.group);
        cluster.aws.configure(|aws| aws.health_check_delay = NEVER);
        for target in &old {
            cluster.aws.set_health(&cluster.group, target, Health::Healthy);
        }
        shop::restart(cluster).await?;
        until("the new pods are registered", async || Ok(cluster.aws.members(&cluster.group).len() == 4)).await?;
        for pod in cluster.pods("shop").await? {
            let is_old = shop::target(&pod).is_some_and(|target| old.contains(&target));
            ensure!(has_condition(&pod, "Ready") == is_old && !is_terminating(&pod), "the rollout has not waited");
        }
        cluster.aws.configure(|aws| aws.health_check_delay = Settings::default().health_check_delay);
        for target in cluster.aws.members(&cluster.group) {
            cluster.aws.set_health(&cluster.group, &target, Health::Healthy);
        }
        shop::wait_rolled_out(cluster).await
    };
    let requests = balancer::during(cluster, rollout).await?;
    // This also shows that the next step's count can be other than zero.
    ensure!(requests.lost > 0, "pods with no sleep should have lost requests: {requests:?}");
    Ok(format!("A rollout waited for its gates. Its pods had no sleep, and lost {} requests.", requests.lost))
}

async fn safe_draining(cluster: &Cluster) -> Result<String> {
    cluster.sh("kubectl label namespace shop tgsync.dev/safe-drain=enabled").await?;
    let warns =
        async || Ok(cluster.sh("tgsync status --all-namespaces").await?.contains("without their preStop sleep"));
    until("the pods that have no sleep are reported", warns).await?;
    shop::restart(cluster).await?;
    shop::wait_rolled_out(cluster).await?;

    let node = leader(cluster).await?.node;
    cluster.sh(&format!("kubectl drain {node} --pod-selector app=web --dry-run=server")).await?;
    ensure!(evictions_admitted(cluster).await? > 0.0, "the API server has not asked tgsync about an eviction");
    let drain_and_rollout = async {
        cluster.sh(&format!("kubectl drain {node} --ignore-daemonsets && kubectl uncordon {node}")).await?;
        shop::wait_rolled_out(cluster).await?;
        wait_for_replicas(cluster).await?;
        shop::restart(cluster).await?;
        shop::wait_rolled_out(cluster).await
    };
    let requests = balancer::during(cluster, drain_and_rollout).await?;
    ensure!(requests.lost == 0 && requests.answered > 0, "{requests:?}");
    Ok(format!(
        "With safe draining, a drain of the leader's node and a rollout lost 0 of {} requests.",
        requests.answered
    ))
}

async fn evictions_admitted(cluster: &Cluster) -> Result<f64> {
    let mut count = 0.0;
    for pod in cluster.pods("tgsync").await? {
        let address = pod["status"]["podIP"].as_str().context("a replica has no address")?;
        let (_, text) = loopback::get(SocketAddr::new(address.parse()?, 9090), "/metrics").await?;
        count += Metrics::new(text).sum("tgsync_evictions_total", &[("verdict", "admitted")]);
    }
    Ok(count)
}

async fn config_change(cluster: &Cluster) -> Result<String> {
    // From here on, a replica that comes to lead cannot have waited the Lease out.
    let seconds = NEVER.as_secs();
    let change = async {
        let values = format!("config.leader.leaseDuration={seconds}s,config.webhook.certificateValidity=30s");
        cluster.sh(&format!("{UPGRADE} --set {values}")).await?;
        wait_for_replicas(cluster).await?;
        until("the new config is in force", async || {
            Ok(cluster.get(LEASE).await?["spec"]["leaseDurationSeconds"] == seconds)
        })
        .await
    };
    let pods = admissions::all_get_gates_during(cluster, change).await?;
    Ok(format!("A change of the config replaced both replicas. All {pods} pods made meanwhile got their gate."))
}

async fn deleted_replica_and_renewal(cluster: &Cluster) -> Result<String> {
    let work = async {
        let first = leader(cluster).await?;
        cluster.sh(&format!("kubectl --namespace tgsync delete pod {}", first.pod)).await?;
        wait_for_a_successor(cluster, &first).await?;
        wait_for_replicas(cluster).await?;
        // By its second renewal a replica has outlived its first certificate.
        for pod in cluster.pods("tgsync").await? {
            let logs = format!("kubectl --namespace tgsync logs {}", pod["metadata"]["name"]);
            let renewals = async || anyhow::Ok(cluster.sh(&logs).await?.matches("renewed the webhook's").count());
            until("a replica has renewed its certificate twice", async || Ok(renewals().await? >= 2)).await?;
        }
        Ok(())
    };
    let pods = admissions::all_get_gates_during(cluster, work).await?;
    Ok(format!("The leader's pod was deleted, and certificates were renewed. All {pods} new pods got their gate."))
}

async fn killed_container(cluster: &Cluster) -> Result<String> {
    let killed = leader(cluster).await?;
    cluster.sh_on(&killed.node, "kill -9 $(pidof tgsync)").await?;
    ensure!(wait_for_a_successor(cluster, &killed).await?.pod == killed.pod, "the standby has not honoured the Lease");
    wait_for_replicas(cluster).await?;
    cluster.sh("tgsync resync shop/web").await?;
    Ok("The leader's process was killed. Its restarted container did not wait for the Lease to run out.".into())
}

async fn uninstall(cluster: &Cluster) -> Result<String> {
    cluster.sh("helm uninstall tgsync --namespace tgsync").await?;
    until("the replicas are gone", async || Ok(cluster.pods("tgsync").await?.is_empty())).await?;
    let leases = cluster.sh("kubectl --namespace tgsync get leases --output name").await?;
    ensure!(leases.is_empty(), "the uninstall has left {leases}");
    cluster.sh("tgsync detach --to none").await?;
    shop::wait_in_sync(cluster, 2).await?;
    Ok("An uninstall left no Lease, and left the targets in place.".into())
}

async fn upgrade(cluster: &Cluster) -> Result<String> {
    let chart = cluster.release.join("deploy/helm/tgsync");
    let values = r#"clusterName=prod,image.repository="$IMAGE""#;
    cluster.sh(&format!("helm install tgsync '{}' --namespace tgsync --set {values}", chart.display())).await?;
    wait_for_replicas(cluster).await?;

    // The release's replicas fail a call as they exit. The pause sets that apart from the change of certificates.
    let mark = cluster.aws.journal_len();
    cluster.sh("kubectl --namespace tgsync rollout pause deployment/tgsync").await?;
    let change_of_chart = async {
        cluster.sh(UPGRADE).await?;
        cluster.sh("tgsync resync shop/web").await.map(drop)
    };
    admissions::all_get_gates_during(cluster, change_of_chart).await?;
    cluster.sh("kubectl --namespace tgsync rollout resume deployment/tgsync").await?;
    wait_for_replicas(cluster).await?;
    admissions::all_get_gates_during(cluster, async { cluster.sh("tgsync resync shop/web").await.map(drop) }).await?;

    let writes = cluster.aws.journal_since(mark).into_iter().filter(|call| call.action.is_write()).count();
    ensure!(writes == 0, "the upgrade has made {writes} writes to AWS");
    Ok("An upgrade from baf3178's chart wrote nothing to AWS. The API server trusted old and new replicas.".into())
}

async fn lost_node(cluster: &Cluster) -> Result<String> {
    let lost = leader(cluster).await?;
    cluster.pull_the_plug(&lost.node)?;
    ensure!(wait_for_a_successor(cluster, &lost).await?.node != lost.node);
    shop::wait_in_sync(cluster, 1).await?;
    Ok("The leader's node was lost. The standby took over, and removed that node's target.".into())
}
