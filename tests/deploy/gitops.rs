//! The chart as Argo CD and Flux use it, and the examples for them.

use std::path::Path;

use testbed::App;

use crate::support::*;

const HEALTH: &str = "deploy/gitops/argocd/health.yaml";

fn argo_values() -> Result<Value> {
    let mut source = yaml(&read("deploy/gitops/argocd/application.yaml")?)?["spec"]["source"].take();
    assert_eq!(source["path"], CHART);
    Ok(source["helm"]["valuesObject"].take())
}

fn flux_values() -> Result<Value> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&read("deploy/gitops/flux/tgsync.yaml")?)?;
    assert_eq!(objects[1]["spec"]["chart"]["spec"]["chart"], CHART);
    Ok(objects[1]["spec"]["values"].clone())
}

#[tokio::test]
async fn two_renders_are_equal_and_hold_no_key() -> Result<()> {
    for values in [json!({}), json!({"mode": "assist"}), argo_values()?, flux_values()?] {
        let rendered = template(values.clone(), &[]).await?;
        assert_eq!(rendered, template(values, &[]).await?);
        assert!(!rendered.contains("kind: Secret") && !rendered.contains("caBundle:"));
    }
    Ok(())
}

#[tokio::test]
async fn a_render_for_argo_cd_has_both_crds_and_no_tool_would_prune_one() -> Result<()> {
    let rendered = template(argo_values()?, &[]).await?;
    assert!(!rendered.contains("helm.sh/hook"));
    let bed = bare_bed().await?;
    bed.cluster.apply_yaml(&rendered).await?;
    App::new(&bed, "shop", "web").await?;

    let applied = get(&bed.cluster, &["crds"]).await?;
    let base: Vec<Value> = serde_saphyr::from_multiple(&read("deploy/manifests/own/tgsync.yaml")?)?;
    let in_base = base.iter().filter(|object| object["kind"] == "CustomResourceDefinition");
    let crds: Vec<_> = items(&applied["items"]).chain(in_base).collect();
    assert_eq!(crds.len(), 3);
    for annotations in crds.iter().map(|crd| &crd["metadata"]["annotations"]) {
        assert_eq!(annotations["helm.sh/resource-policy"], "keep");
        assert_eq!(annotations["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
        assert_eq!(annotations["kustomize.toolkit.fluxcd.io/prune"], "disabled");
    }
    Ok(())
}

/// A JSON value as a Lua expression.
fn lua(value: &Value) -> String {
    match value {
        Value::Null => "nil".into(),
        Value::Array(list) => format!("{{{}}}", list.iter().map(lua).collect::<Vec<_>>().join(", ")),
        Value::Object(map) => {
            let fields = map.iter().map(|(key, value)| format!("[{}] = {}", json!(key), lua(value)));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
        }
        plain => plain.to_string(),
    }
}

async fn health(app: &App) -> Result<String> {
    let patch = yaml(&read(HEALTH)?)?;
    let script = text(&patch["data"]["resource.customizations.health.elbv2.k8s.aws_TargetGroupBinding"]);
    let binding = lua(&json!(app.bindings().get(app.name()).await?));
    let program = format!("obj = {binding}\nlocal function check()\n{script}\nend\nio.write(check().status)");
    tool(Tool::Lua, &["-"], &program).await
}

async fn wait_health(app: &App, wanted: &str) -> Result<()> {
    until(&format!("the binding is {wanted}"), async || health(app).await.is_ok_and(|it| it == wanted)).await
}

#[tokio::test]
async fn argo_cds_health_check_follows_a_real_binding() -> Result<()> {
    let bed = Testbed::start(Path::new(TGSYNC)).await?;
    let app = App::new(&bed, "shop", "web").await?;
    app.scale(2).await?;
    assert_eq!(health(&app).await?, "Progressing");
    let daemon = bed.daemon("a", json!({})).await?;
    wait_health(&app, "Healthy").await?;

    let broken = App::unbound(&bed, "shop", "broken").await?;
    broken.bind_with(json!({"targetGroupName": "absent"})).await?;
    wait_health(&broken, "Degraded").await?;

    patch(&app.bindings(), "web", json!({"metadata": {"annotations": {"tgsync.dev/paused": "true"}}})).await?;
    app.scale(3).await?;
    wait_health(&app, "Suspended").await?;

    daemon.kill()?;
    patch(&app.bindings(), "web", json!({"spec": {"serviceRef": {"port": "http"}}})).await?;
    assert_eq!(health(&app).await?, "Progressing", "the condition is about an earlier spec");
    Ok(())
}
