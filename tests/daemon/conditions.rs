//! The conditions `Ready` and `Serving` on the binding itself, and the metrics that count them.

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{Patch, PatchParams};
use testbed::{
    Crds, Options,
    tools::{self, Tool},
};

use crate::{commands::assert_has, support::*};

async fn kubectl(bed: &Testbed, line: &str) -> Result<String> {
    let mut command = tokio::process::Command::new(tools::find(Tool::Kubectl).await?);
    command.args(line.split(' ')).env("KUBECONFIG", bed.cluster.kubeconfig()).env("HOME", bed.cluster.dir());
    let output = command.output().await?;
    anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.split_whitespace().collect::<Vec<_>>().join(" "))
}

async fn serving(app: &App, reason: &str) -> Result<String> {
    Ok(wait_condition(app, "Serving", reason).await?["message"].to_string())
}

#[tokio::test]
async fn kubectl_waits_for_ready_and_shows_the_healthy_targets_and_rest_costs_no_write() -> Result<()> {
    let bed = bed().await?;
    let web = app(&bed, "web", 2).await?;
    let theirs = json!({"type": "Theirs", "status": "True", "reason": "Set", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    web.bindings()
        .patch_status("web", &PatchParams::default(), &Patch::Merge(json!({"status": {"conditions": [theirs]}})))
        .await?;
    let daemon = bed.daemon("a", quick_audit()).await?;
    kubectl(&bed, "-n shop wait targetgroupbinding/web --for=condition=Ready --timeout=60s").await?;
    assert!(web.is_in_sync());
    until("both targets are counted", async || binding(&web).await["status"]["healthyTargets"] == 2).await?;
    assert_has(
        &kubectl(&bed, "-n shop get targetgroupbindings").await?,
        &["READY SERVING HEALTHY", "web web 80 ip True True 2"],
    );
    assert_has(
        &kubectl(&bed, "-n shop get targetgroupsyncs -o wide").await?,
        &["Healthy", "2 of 2 targets healthy (as read at 20"],
    );
    assert_eq!(binding(&web).await["status"]["conditions"][0], theirs);

    daemon.wait_settled().await?;
    let writes = || {
        Ok::<_, anyhow::Error>(
            bed.cluster.writes_by(daemon.user())?.iter().filter(|it| it.resource != "leases").count(),
        )
    };
    wait_reread(&bed, web.arn()).await?;
    let before = writes()?;
    wait_reread(&bed, web.arn()).await?;
    assert_eq!(writes()?, before);
    Ok(())
}

#[tokio::test]
async fn each_way_of_having_no_target_is_named_with_its_fix() -> Result<()> {
    let bed = bed().await?;
    let idle = app(&bed, "idle", 0).await?;
    let by_hand = app(&bed, "by-hand", 0).await?;
    by_hand.publish_with(&by_hand.add_pods(1).await?, |slice| slice.endpoints[0].target_ref = None).await?;
    let unready = app(&bed, "unready", 0).await?;
    let pods = unready.add_pods(1).await?;
    unready.set_ready(&pods[0], false).await?;
    unready.publish_waiting(&[], &pods).await?;
    let portless = app(&bed, "portless", 0).await?;
    portless.publish_with(&portless.add_pods(1).await?, |slice| slice.ports = None).await?;
    let partly = app(&bed, "partly", 1).await?;
    let without_the_port = |slice: &mut EndpointSlice| (slice.metadata.name, slice.ports) = (Some("more".into()), None);
    partly.publish_with(&partly.add_pods(1).await?, without_the_port).await?;
    let six = unbound(&bed, "six", 1).await?;
    six.bind_with(json!({"targetGroupARN": bed.aws.create_group(GroupSpec::ip("v6").ipv6())})).await?;
    let emptied = app(&bed, "emptied", 1).await?;
    let config = json!({"audit": {"enabled": false}, "admin": {"failingBindingSeries": 3}});
    let daemon = leader_with(&bed, "a", config).await?;

    assert_has(&serving(&idle, "NoPods").await?, &["app=idle", "correct its selector"]);
    assert_has(&serving(&by_hand, "PodlessEndpoints").await?, &["tgsync.dev/podless-endpoints"]);
    assert_has(&serving(&unready, "NoReadyPods").await?, &["readiness probes"]);
    assert_has(&serving(&portless, "WrongPort").await?, &["targetPort"]);
    assert_has(&serving(&six, "UnusablePods").await?, &["no ipv6 address", "ipFamilies"]);
    assert_has(&wait_reason(&bed, &partly, "Unusable").await?, &[&partly.pods()[0].name, "targetPort"]);
    assert_eq!(wait_condition(&idle, "Ready", "Synced").await?["status"], "True");
    assert_eq!(wait_event(&idle, "NotServing").await?.type_.as_deref(), Some("Warning"));

    let pod = emptied.pods().remove(0);
    emptied.scale(0).await?;
    assert_eq!(wait_event(&emptied, "GroupEmptied").await?.type_.as_deref(), Some("Warning"));
    serving(&emptied, "NoPods").await?;
    assert_eq!(metric(&daemon, "tgsync_groups", &[("health", "empty")]).await, 6.0);
    assert_eq!(metric(&daemon, "tgsync_binding_failing", &[]).await, 3.0, "four cannot serve, and the cap is three");
    let labels = [("binding", "shop/by-hand"), ("reason", "PodlessEndpoints")];
    assert_eq!(metric(&daemon, "tgsync_binding_failing", &labels).await, 1.0);
    let log = daemon.log();
    for action in [" RegisterTargets", " DeregisterTargets"] {
        assert!(log.lines().any(|it| it.contains(action) && it.contains(&pod.name) && it.contains("why=")), "{log}");
    }

    emptied.scale(1).await?;
    assert_eq!(wait_condition(&emptied, "Serving", "NotRead").await?["status"], "Unknown");
    Ok(())
}

#[tokio::test]
async fn unhealthy_targets_are_reported_in_aws_words_through_a_failover_until_they_recover() -> Result<()> {
    let bed = bed().await?;
    let (sick, unused) = (app(&bed, "sick", 2).await?, app(&bed, "unused", 1).await?);
    let first = leader_with(&bed, "a", quick_audit()).await?;
    set_health(&bed, sick.arn(), [sick.pods()[0].target()], Health::Unhealthy);
    set_health(&bed, unused.arn(), unused.wanted(), Health::Unused);
    assert_has(&serving(&unused, "NoLoadBalancer").await?, &["listener", "Target.NotInUse"]);
    assert_has(&serving(&sick, "SomeUnhealthy").await?, &["1 of 2"]);
    set_health(&bed, sick.arn(), sick.wanted(), Health::Unhealthy);
    let said = serving(&sick, "Unhealthy").await?;
    assert_has(&said, &["0 of 2", "Target.FailedHealthChecks", "security groups", "as read at"]);
    assert_has(&wait_event(&sick, "NotServing").await?.message.unwrap_or_default(), &["Target.FailedHealthChecks"]);
    assert_eq!(metric(&first, "tgsync_binding_failing", &[]).await, 0.0);

    let second = standby(&bed, "b").await?;
    stop(&first).await?;
    second.wait_settled().await?;
    assert_eq!(serving(&sick, "Unhealthy").await?, said);
    for health in ["unhealthy", "unused"] {
        assert_eq!(metric(&second, "tgsync_groups", &[("health", health)]).await, 1.0);
    }
    stop(&second).await?;
    set_health(&bed, sick.arn(), sick.wanted(), Health::Healthy);
    let _third = bed.daemon("c", quick_audit()).await?;
    serving(&sick, "Healthy").await.map(drop)
}

#[tokio::test]
async fn a_crd_without_conditions_is_not_written_to_again_and_again() -> Result<()> {
    let printed = std::process::Command::new(TGSYNC).args(["crds", "--with-binding"]).output()?.stdout;
    let mut crd: Value = serde_saphyr::from_multiple(&String::from_utf8(printed)?)?.remove(1);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"] =
        json!({"observedGeneration": {"type": "integer"}});
    let bed = Testbed::start_with(TGSYNC.as_ref(), Options { crds: Crds::Yaml(crd.to_string()), ..Options::default() })
        .await?;
    let web = app(&bed, "web", 1).await?;
    let daemon = leader_with(&bed, "a", quick_audit()).await?;
    wait_reason(&bed, &web, "Healthy").await?;
    wait_reread(&bed, web.arn()).await?;
    assert_eq!(binding(&web).await["status"], json!({"observedGeneration": 1}));
    let of_status = bed.cluster.writes_by(daemon.user())?.into_iter().filter(|it| it.subresource == "status");
    assert!(of_status.count() <= 2);
    Ok(())
}
