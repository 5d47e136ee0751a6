//! Where the real scheduler puts the replicas, and how the real controllers replace them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams},
};
use testbed::ControlPlane;

use crate::support::*;

/// Makes a node for each letter of `zones`, named POOL-ZONE-NUMBER.
async fn add_pool(cluster: &ControlPlane, pool: &str, zones: &str) -> Result<()> {
    for (number, zone) in zones.chars().enumerate() {
        let name = format!("{pool}-{zone}-{number}");
        let labels = json!({"pool": pool, "kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone});
        // The first zone has the roomiest nodes, so that only the chart draws replicas to the others.
        let room = json!({"cpu": if zone == 'a' { "64" } else { "1" }, "memory": "8Gi", "pods": "20"});
        let node = json!({
            "metadata": {"name": name, "labels": labels},
            "status": {"capacity": room, "conditions": [{"type": "Ready", "status": "True"}]},
        });
        let nodes = Api::<k8s_openapi::api::core::v1::Node>::all(cluster.client());
        nodes.create(&Default::default(), &serde_json::from_value(node)?).await?;
    }
    Ok(())
}

fn node(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

fn is_warm(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none() && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

/// The worst that was seen while waiting.
#[derive(Debug, PartialEq)]
struct Seen {
    fewest_warm: usize,
    shared_a_node: bool,
}

/// The pods of one release, for which the test plays the kubelet.
struct Replicas {
    pods: Api<Pod>,
    deployments: Api<Deployment>,
    name: String,
    selector: ListParams,
}

impl Replicas {
    fn of(cluster: &ControlPlane, namespace: &str, release: &str) -> Self {
        Self {
            pods: Api::namespaced(cluster.client(), namespace),
            deployments: Api::namespaced(cluster.client(), namespace),
            name: if release == "tgsync" { release.into() } else { format!("{release}-tgsync") },
            selector: ListParams::default().labels(&format!("app.kubernetes.io/instance={release}")),
        }
    }

    /// Installs a release that has a pool of nodes to itself.
    async fn install(cluster: &ControlPlane, pool: &str, zones: &str, replicas: Option<u32>) -> Result<Self> {
        add_pool(cluster, pool, zones).await?;
        let values = json!({"replicas": replicas, "nodeSelector": {"pool": pool}, "crds": {"targetGroupSync": false}});
        install(cluster, pool, values).await?;
        Ok(Self::of(cluster, NAMESPACE, pool))
    }

    async fn list(&self) -> Result<Vec<Pod>> {
        Ok(self.pods.list(&self.selector).await?.items)
    }

    /// Starts and stops the pods until `done` holds of them and of the Deployment.
    async fn run_until(&self, what: &str, done: impl Fn(&[Pod], &Value) -> bool) -> Result<Seen> {
        let mut seen = Seen { fewest_warm: usize::MAX, shared_a_node: false };
        let ready =
            Patch::Merge(json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}));
        let mut step = async || -> Result<bool> {
            let (deployment, pods) = (json!(self.deployments.get(&self.name).await?), self.list().await?);
            let nodes: Vec<_> = pods.iter().filter_map(node).collect();
            seen.shared_a_node |= BTreeSet::from_iter(&nodes).len() < nodes.len();
            seen.fewest_warm = seen.fewest_warm.min(pods.iter().filter(|pod| is_warm(pod)).count());
            // A pod that has just been placed stays cold for one more look, as it would while it lists.
            for pod in pods.iter().filter(|pod| node(pod).is_some() && !is_warm(pod)) {
                let name = pod.name_any();
                if pod.metadata.deletion_timestamp.is_some() {
                    self.pods.delete(&name, &DeleteParams::default().grace_period(0)).await?;
                } else if pod.annotations().contains_key("started") {
                    self.pods.patch_status(&name, &PatchParams::default(), &ready).await?;
                } else {
                    patch(&self.pods, &name, json!({"metadata": {"annotations": {"started": ""}}})).await?;
                }
            }
            Ok(done(&pods, &deployment))
        };
        let waited = until(what, async || step().await.expect("the API server answers")).await;
        waited.context(json!(self.deployments.get(&self.name).await?.status))?;
        Ok(seen)
    }

    async fn roll_out(&self) -> Result<Seen> {
        self.run_until(&format!("{} is rolled out", self.name), |pods, deployment| {
            let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
            status["observedGeneration"] == deployment["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == *wanted)
                && *wanted == pods.len()
        })
        .await
    }

    async fn names(&self) -> Result<BTreeSet<String>> {
        Ok(self.list().await?.iter().map(ResourceExt::name_any).collect())
    }

    /// Upgrades the release, and sees that every pod is replaced.
    async fn update(&self, cluster: &ControlPlane, values: Value) -> Result<Seen> {
        let before = self.names().await?;
        upgrade(cluster, self.name.trim_end_matches("-tgsync"), values).await?;
        let seen = self.roll_out().await?;
        assert!(before.is_disjoint(&self.names().await?));
        Ok(seen)
    }

    /// How many replicas each zone in use has, fewest first.
    async fn per_zone(&self) -> Result<Vec<usize>> {
        let mut zones = BTreeMap::new();
        for pod in self.list().await? {
            *zones.entry(node(&pod).and_then(|it| it.split('-').nth(1)).map(str::to_owned)).or_default() += 1;
        }
        let mut counts: Vec<_> = zones.into_values().collect();
        counts.sort();
        Ok(counts)
    }

    /// Evicts pods as a drain does, each once the budget has been worked out, and counts those that it lets go.
    async fn drain(&self, cluster: &ControlPlane) -> Result<usize> {
        let (budget, pods) = (format!("pdb/{}", self.name), self.names().await?);
        let healthy = format!("--for=jsonpath={{.status.currentHealthy}}={}", pods.len());
        kubectl(cluster, &["wait", "--namespace", NAMESPACE, &healthy, &budget]).await?;
        let mut config = kube::Config::from_custom_kubeconfig(
            kube::config::Kubeconfig::read_from(cluster.kubeconfig())?,
            &Default::default(),
        )
        .await?;
        // The client would repeat a refused eviction for minutes.
        (config.default_retry, config.proxy_url) = (false, None);
        let (api, mut evicted) = (Api::<Pod>::namespaced(config.try_into()?, NAMESPACE), 0);
        for pod in pods {
            match api.evict(&pod, &EvictParams::default()).await {
                Err(kube::Error::Api(status)) if status.code == 429 => {}
                outcome => evicted += outcome.map(|_| 1)?,
            }
        }
        Ok(evicted)
    }
}

fn debug_logs() -> Value {
    json!({"config": {"log": {"level": "debug"}}})
}

/// Each zone has a node to spare. One without would be passed over while its old pod is still stopping.
async fn spreads(cluster: &ControlPlane) -> Result<()> {
    let cases: [(_, _, &[usize]); 3] =
        [("one", "aaa", &[3]), ("two", "aaabb", &[1, 2]), ("three", "aaabbcc", &[1, 1, 1])];
    for (pool, zones, spread) in cases {
        let replicas = Replicas::install(cluster, pool, zones, Some(3)).await?;
        assert!(!replicas.roll_out().await?.shared_a_node);
        assert_eq!(replicas.per_zone().await?, spread);
        assert_eq!(replicas.update(cluster, debug_logs()).await?, Seen { fewest_warm: 2, shared_a_node: false });
        assert_eq!(replicas.per_zone().await?, spread);
    }
    Ok(())
}

async fn two_nodes(cluster: &ControlPlane) -> Result<()> {
    let replicas = Replicas::install(cluster, "pair", "aa", None).await?;
    assert!(!replicas.roll_out().await?.shared_a_node);
    assert_eq!(replicas.update(cluster, debug_logs()).await?, Seen { fewest_warm: 1, shared_a_node: false });
    assert_eq!(replicas.drain(cluster).await?, 1);
    helm(cluster, &["uninstall", "pair"], "").await?;
    assert!(replicas.deployments.get_opt(&replicas.name).await?.is_none());
    Ok(())
}

async fn one_node(cluster: &ControlPlane) -> Result<()> {
    let replicas = Replicas::install(cluster, "lone", "a", None).await?;
    let is_refused = |pod: &Pod| json!(pod.status).to_string().contains("anti-affinity");
    let stuck = |pods: &[Pod], _: &Value| pods.iter().any(is_warm) && pods.iter().any(is_refused);
    assert!(!replicas.run_until("the second replica finds no node", stuck).await?.shared_a_node);
    let together = |fewest_warm| Seen { fewest_warm, shared_a_node: true };
    assert_eq!(replicas.update(cluster, json!({"antiAffinity": false})).await?, together(1));
    assert_eq!(replicas.update(cluster, debug_logs()).await?, together(2));

    upgrade(cluster, "lone", json!({"replicas": 1, "antiAffinity": true})).await?;
    replicas.roll_out().await?;
    assert_eq!(replicas.update(cluster, json!({"config": {"log": {"level": "warn"}}})).await?, together(1));
    assert_eq!(replicas.drain(cluster).await?, 1);
    Ok(())
}

async fn plain_manifests(cluster: &ControlPlane) -> Result<()> {
    for mode in ["own", "assist", "observe"] {
        kubectl(cluster, &["apply", "--dry-run=server", "-k", &format!("deploy/manifests/{mode}")]).await?;
    }
    kubectl(cluster, &["label", "namespace", "kube-system", "pod-security.kubernetes.io/enforce=restricted"]).await?;
    kubectl(cluster, &["apply", "-k", "deploy/manifests/example"]).await?;
    let replicas = Replicas::of(cluster, "kube-system", "tgsync");
    assert!(!replicas.roll_out().await?.shared_a_node);

    let pod = json!(replicas.list().await?[0].spec);
    let mounted = text(&pod["volumes"][0]["configMap"]["name"]);
    assert!(mounted.starts_with("tgsync-"), "a hash in the name rolls the pods when the config changes");
    let config = get(cluster, &["--namespace=kube-system", "configmap", mounted]).await?;
    tgsync(&["config", "check", "/dev/stdin"], text(&config["data"]["tgsync.yaml"])).await?;
    Ok(())
}

#[tokio::test]
async fn replicas_pass_pod_security_are_spread_and_leave_one_warm_through_updates_and_drains() -> Result<()> {
    let bed = bare_bed().await?;
    let cluster = &bed.cluster;
    let controllers = ["deployment-controller", "replicaset-controller", "disruption-controller"];
    let _processes = tokio::try_join!(cluster.start_scheduler(), cluster.start_controller_manager(&controllers))?;
    let careless = kubectl(cluster, &["run", "careless", "--image=none", "--namespace", NAMESPACE]).await;
    assert!(careless.unwrap_err().to_string().contains("violates PodSecurity"));

    // The first release makes the TargetGroupBinding CRD, which the others must not race for.
    two_nodes(cluster).await?;
    tokio::try_join!(spreads(cluster), one_node(cluster))?;
    plain_manifests(cluster).await
}
