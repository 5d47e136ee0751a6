//! What an install, an upgrade and an uninstall do to the objects that must outlast them.

use std::{fs, path::Path};

use testbed::{App, ControlPlane};

use crate::support::*;

const BINDINGS: &str = "crd/targetgroupbindings.elbv2.k8s.aws";
const RECORDS: &str = "crd/targetgroupsyncs.tgsync.dev";

async fn deployment(cluster: &ControlPlane) -> Result<Value> {
    Ok(get(cluster, &["deployment/tgsync"]).await?["spec"].take())
}

/// Makes the TargetGroupBinding CRD another maker's, as applying LBC's would.
async fn replace_binding_crd(cluster: &ControlPlane) -> Result<Value> {
    let change = json!([
        {"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/description", "value": "another's"},
        {"op": "add", "path": "/metadata/annotations", "value": {}},
    ]);
    kubectl(cluster, &["patch", BINDINGS, "--type=json", "-p", &change.to_string()]).await?;
    get(cluster, &[BINDINGS]).await
}

/// A copy of the chart whose TargetGroupSync CRD differs.
async fn older_chart(cluster: &ControlPlane) -> Result<String> {
    let copy = cluster.dir().join("older").display().to_string();
    run(Path::new("/bin/cp"), &["-R", CHART, &copy], None, "").await?;
    let file = format!("{copy}/files/targetgroupsync.yaml");
    let mut crd = yaml(&fs::read_to_string(&file)?)?;
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = json!("older");
    fs::write(file, crd.to_string())?;
    Ok(copy)
}

#[tokio::test]
async fn a_release_keeps_its_replicas_and_an_uninstall_leaves_crds_bindings_and_targets_but_no_lease() -> Result<()> {
    let bed = bare_bed().await?;
    let cluster = &bed.cluster;
    let on = json!({"enabled": true});
    let values = json!({"clusterName": "test", "replicas": 3, "networkPolicy": on, "dashboard": on});
    helm(cluster, &["install", "tgsync", &older_chart(cluster).await?, "--values=-"], &values.to_string()).await?;
    kubectl(cluster, &["wait", "--for=condition=Established", BINDINGS, RECORDS]).await?;
    let app = App::new(&bed, "shop", "web").await?;
    app.scale(2).await?;
    let daemon = bed.daemon("a", json!({"leader": {"namespace": NAMESPACE}})).await?;
    daemon.wait_settled().await?;

    let (first, records) = (deployment(cluster).await?, get(cluster, &[RECORDS]).await?);
    let foreign = replace_binding_crd(cluster).await?;
    upgrade(cluster, "tgsync", json!({})).await?;
    let current = yaml(&read(&format!("{CHART}/files/targetgroupsync.yaml"))?)?;
    let schema = |crd: &Value| crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"].clone();
    assert_eq!([schema(&records), schema(&get(cluster, &[RECORDS]).await?)], [json!("older"), schema(&current)]);
    assert_eq!(deployment(cluster).await?, first, "the same config restarts nothing");

    let mut last = first;
    let role = "arn:aws:iam::123456789012:role/tgsync";
    for change in [json!({"config": {"log": {"level": "debug"}}}), json!({"aws": {"roleArn": role}})] {
        upgrade(cluster, "tgsync", change.clone()).await?;
        let next = deployment(cluster).await?;
        assert!(next["template"] != last["template"] && next["replicas"] == 3, "{change} did not roll three pods");
        last = next;
    }
    assert_eq!(get(cluster, &["sa/tgsync"]).await?["metadata"]["annotations"]["eks.amazonaws.com/role-arn"], role);

    helm(cluster, &["rollback", "tgsync", "1"], "").await?;
    upgrade(cluster, "tgsync", json!({"mode": "observe"})).await?;
    upgrade(cluster, "tgsync", json!({"mode": "own"})).await?;
    daemon.kill()?;
    daemon.exited().await?;
    helm(cluster, &["uninstall", "tgsync"], "").await?;
    let kinds = "deploy,svc,cm,secret,sa,pdb,netpol,role,rolebinding,clusterrole,clusterrolebinding,\
                 mutatingwebhookconfiguration,validatingwebhookconfiguration,\
                 validatingadmissionpolicy,validatingadmissionpolicybinding";
    assert_eq!(get(cluster, &["leases"]).await?["items"], json!([]));
    assert_eq!(get(cluster, &[kinds, "-A", "-l", "app.kubernetes.io/name=tgsync"]).await?["items"], json!([]));
    let left = get(cluster, &["--namespace=shop", "targetgroupbinding/web", "targetgroupsync/web"]).await?;
    assert!(items(&left["items"]).all(|object| object["metadata"]["deletionTimestamp"].is_null()));
    assert!(app.is_in_sync());

    install(cluster, "tgsync", json!({})).await?;
    assert_eq!(get(cluster, &[BINDINGS]).await?, foreign, "nothing has touched the cluster's own CRD");
    assert_eq!(get(cluster, &[RECORDS]).await?["metadata"]["uid"], records["metadata"]["uid"]);
    Ok(())
}
