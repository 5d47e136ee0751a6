//! Groups that several clusters or bindings put targets in.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::Api;

use crate::support::*;

async fn sharer(bed: &Testbed, name: &str, pods: usize, arn: &str) -> Result<App> {
    let app = unbound(bed, name, pods).await?;
    app.bind_with(json!({"targetGroupARN": arn, "multiClusterTargetGroup": true})).await?;
    Ok(app)
}

async fn ledger(app: &App) -> Option<ConfigMap> {
    app.api().get_opt(&format!("aws-lbc-targets-{}", app.name())).await.unwrap()
}

async fn listed(app: &App) -> BTreeSet<String> {
    let text = ledger(app).await.and_then(|it| it.data?.remove("targets")).unwrap_or_default();
    text.split_terminator(',').map(Into::into).collect()
}

fn spelled(targets: &BTreeSet<Target>) -> BTreeSet<String> {
    targets.iter().map(|target| format!("{}:{}", target.id, target.port)).collect()
}

#[tokio::test]
async fn two_clusters_share_a_group_through_churn_a_failover_and_a_deletion() -> Result<()> {
    let (east, west) = tokio::try_join!(bed(), bed())?;
    let arn = east.aws.create_group(GroupSpec::ip("both"));
    // Both testbeds hand out the same addresses, so the west's pods get others.
    let move_west = |pods: Vec<testbed::PodRef>| -> Vec<_> {
        pods.into_iter().map(|pod| testbed::PodRef { ip: pod.ip.replacen("10.64.", "10.99.", 1), ..pod }).collect()
    };
    let (ours, theirs) = (sharer(&east, "web", 2, &arn).await?, sharer(&west, "web", 0, &arn).await?);
    let config = json!({"audit": {"interval": "1s"}, "rateLimits": {"registration": {"perSecond": 2, "burst": 8}}});
    let (first, _second) =
        (leader_with(&east, "east-a", config.clone()).await?, east.daemon("east-b", config.clone()).await?);
    let other =
        west.daemon_with("west", config, DaemonOptions { env: east.aws.env("west"), ..Default::default() }).await?;
    for round in 0..4 {
        swap_pod(&ours).await?;
        theirs.publish(&move_west(theirs.add_pods(2).await?)).await?;
        if round == 1 {
            first.kill()?;
        }
        wait_members(&east, &arn, ours.wanted().into_iter().chain(theirs.wanted())).await?;
    }
    until("the ledger has shrunk", async || listed(&ours).await == spelled(&ours.wanted())).await?;

    delete_binding(&ours).await?;
    wait_binding_gone(&ours).await?;
    assert_eq!((east.aws.members(&arn), ledger(&ours).await), (theirs.wanted(), None));
    for call in writes(&east, 0) {
        assert!(call.targets.iter().all(|it| it.id.starts_with("10.99.") == (call.caller == "west")), "{call:?}");
    }
    assert_eq!(metric(&other, "tgsync_drift_total", &[]).await, 0.0, "another owner's changes are no drift");
    Ok(())
}

#[tokio::test]
async fn the_other_controllers_ledger_is_taken_over_and_ownership_is_stored_before_registering() -> Result<()> {
    let bed = bed().await?;
    let arn = bed.aws.create_group(GroupSpec::ip("both"));
    let (left_behind, foreign) = (Target::new("10.9.9.1", 80), Target::new("10.9.9.2", 80));
    bed.aws.set_members(&arn, [left_behind, foreign.clone()]);
    let app = sharer(&bed, "web", 1, &arn).await?;
    mark_as_served(&app).await?;
    let inherited = json!({"metadata": {"name": "aws-lbc-targets-web"}, "data": {"targets": "10.9.9.1:80,fd00::1:80"}});
    app.api::<ConfigMap>().create(&Default::default(), &serde_json::from_value(inherited)?).await?;

    let held = bed.aws.inject(Fault::new(Effect::HoldRequest).action(Action::RegisterTargets).times(1));
    let daemon = bed.daemon("a", no_audit()).await?;
    until("a registration has left", async || held.hits() == 1).await?;
    assert!(listed(&app).await.is_superset(&spelled(&app.wanted())) && listed(&app).await.contains("10.9.9.1:80"));
    held.release();
    daemon.wait_settled().await?;
    assert_eq!(bed.aws.members(&arn), app.wanted().into_iter().chain([foreign.clone()]).collect());
    assert_eq!(listed(&app).await, spelled(&app.wanted()));

    // Without the flag another's target goes once it fails, and the ConfigMap is only left behind.
    bed.aws.set_health(&arn, &foreign, Health::Unhealthy);
    patch(&app.bindings(), "web", json!({"spec": {"multiClusterTargetGroup": false}})).await?;
    wait_members(&bed, &arn, app.wanted()).await?;
    until("the ConfigMap is let go", async || ledger(&app).await.is_some_and(|it| it.metadata.finalizers.is_none()))
        .await
}

#[tokio::test]
async fn bindings_that_share_give_the_union_and_one_that_does_not_is_in_conflict() -> Result<()> {
    let bed = bed().await?;
    let arn = bed.aws.create_group(GroupSpec::ip("both"));
    let (blue, green) = (sharer(&bed, "blue", 2, &arn).await?, sharer(&bed, "green", 1, &arn).await?);
    green.publish(&[green.pods()[0].clone(), blue.pods()[0].clone()]).await?;
    let _daemon = leader(&bed, "a").await?;
    assert_eq!(bed.aws.members(&arn), blue.wanted().union(&green.wanted()).cloned().collect());
    assert_eq!(binding(&green).await["status"]["observedGeneration"], 1);

    let loner = unbound(&bed, "loner", 1).await?;
    loner.bind_with(json!({"targetGroupARN": arn})).await?;
    wait_reason(&bed, &loner, "Conflict").await?;
    let mark = bed.aws.journal_len();
    delete_binding(&blue).await?;
    wait_binding_gone(&blue).await?;
    assert_eq!(bed.aws.members(&arn), green.wanted());
    assert_eq!(
        writes(&bed, mark).into_iter().flat_map(|call| call.targets).collect::<Vec<_>>(),
        [blue.pods()[1].target()]
    );
    swap_pod(&green).await?;
    wait_members(&bed, &arn, green.wanted()).await
}

#[tokio::test]
async fn the_ledger_outlives_its_namespaces_deletion_until_the_targets_are_out() -> Result<()> {
    let bed = bed().await?;
    let (arn, foreign) = (bed.aws.create_group(GroupSpec::ip("both")), Target::new("10.9.9.2", 80));
    bed.aws.set_members(&arn, [foreign.clone()]);
    let app = sharer(&bed, "web", 2, &arn).await?;
    stop(&leader(&bed, "a").await?).await?;

    Api::<Namespace>::all(bed.cluster.client()).delete("shop", &Default::default()).await?;
    app.api::<ConfigMap>().delete("aws-lbc-targets-web", &Default::default()).await?;
    records(&bed, &app).delete("web", &Default::default()).await?;
    delete_binding(&app).await?;
    let _daemon = bed.daemon("b", no_audit()).await?;
    wait_binding_gone(&app).await?;
    assert_eq!((bed.aws.members(&arn), ledger(&app).await), ([foreign].into(), None));
    Ok(())
}

#[tokio::test]
async fn a_deleted_binding_that_was_in_conflict_empties_nothing_though_its_rival_is_gone() -> Result<()> {
    let bed = bed().await?;
    let (arn, foreign) = (bed.aws.create_group(GroupSpec::ip("both")), Target::new("10.9.9.2", 80));
    bed.aws.set_members(&arn, [foreign.clone()]);
    let older = sharer(&bed, "a-older", 1, &arn).await?;
    let loner = unbound(&bed, "loner", 1).await?;
    loner.bind_with(json!({"targetGroupARN": arn})).await?;
    patch(&loner.bindings(), "loner", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    stop(&leader(&bed, "a").await?).await?;
    wait_reason(&bed, &loner, "Conflict").await?;

    patch(&older.bindings(), "a-older", json!({"metadata": {"finalizers": null}})).await?;
    tokio::try_join!(delete_binding(&older), delete_binding(&loner))?;
    let _daemon = bed.daemon("b", no_audit()).await?;
    wait_binding_gone(&loner).await?;
    assert!(bed.aws.members(&arn).contains(&foreign));
    Ok(())
}

#[tokio::test]
async fn a_ledger_that_cannot_be_written_is_reported_and_nothing_is_registered() -> Result<()> {
    let bed = bed().await?;
    let arn = bed.aws.create_group(GroupSpec::ip("both"));
    let app = sharer(&bed, "web", 1, &arn).await?;
    let sealed = json!({"metadata": {"name": "aws-lbc-targets-web"}, "immutable": true});
    app.api::<ConfigMap>().create(&Default::default(), &serde_json::from_value(sealed)?).await?;
    let _daemon = bed.daemon("a", no_audit()).await?;
    assert!(wait_reason(&bed, &app, "KubernetesError").await?.contains("ownership ConfigMap"));
    assert!(writes(&bed, 0).is_empty());

    app.api::<ConfigMap>().delete("aws-lbc-targets-web", &Default::default()).await?;
    wait_reason(&bed, &app, "Synced").await?;
    assert_eq!(bed.aws.members(&arn), app.wanted());
    Ok(())
}

#[tokio::test]
async fn shared_bindings_with_the_longest_names_are_served_and_have_a_ledger_each() -> Result<()> {
    let bed = bed().await?;
    let apps = [unbound(&bed, "web", 1).await?, unbound(&bed, "api", 1).await?];
    let name = |app: &App| format!("{}{}", "n".repeat(250), app.name());
    for app in &apps {
        let service = json!({"name": app.name(), "port": 80});
        let spec = json!({"targetGroupARN": apps[0].arn(), "multiClusterTargetGroup": true, "serviceRef": service});
        let binding = kube::api::DynamicObject::new(&name(app), &testbed::workload::binding_resource());
        app.bindings().create(&Default::default(), &binding.data(json!({"spec": spec}))).await?;
    }
    let _daemon = leader(&bed, "a").await?;
    wait_members(&bed, apps[0].arn(), apps.iter().flat_map(App::wanted)).await?;
    let maps = apps[0].api::<k8s_openapi::api::core::v1::ConfigMap>();
    let listed = maps.list(&Default::default()).await?.items;
    let owners = listed.iter().map(|map| kube::ResourceExt::annotations(map)["tgsync.dev/binding"].clone());
    assert_eq!(owners.collect::<std::collections::BTreeSet<_>>(), apps.iter().map(name).collect());

    apps[0].bindings().delete(&name(&apps[0]), &Default::default()).await?;
    wait_members(&bed, apps[0].arn(), apps[1].wanted()).await?;
    until("its ledger is gone", async || maps.list(&Default::default()).await.is_ok_and(|it| it.items.len() == 1)).await
}
