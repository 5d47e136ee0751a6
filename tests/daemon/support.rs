//! Shorthands that the tests share.

use std::{collections::BTreeSet, path::Path, time::Duration};

pub use anyhow::Result;
use k8s_openapi::api::{core::v1::Event, discovery::v1::EndpointSlice};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
pub use serde_json::{Value, json};
pub use testbed::{
    App, Daemon, DaemonOptions, Testbed,
    aws::{Action, Call, Effect, Fault, GroupSpec, Health, Outcome, Settings, Target},
    wait::until,
};
use testbed::{Crds, Options};

pub const TGSYNC: &str = env!("CARGO_BIN_EXE_tgsync");
pub const FINALIZER: &str = "elbv2.k8s.aws/resources";

pub async fn bed() -> Result<Testbed> {
    bed_with(Settings::default()).await
}

/// `TGSYNC_TEST_BINDING_CRD` names a TargetGroupBinding CRD to install in place of tgsync's own.
/// That one goes in without its validation rules, as the daemon must be right without them.
pub async fn bed_with(aws: Settings) -> Result<Testbed> {
    let crd = match std::env::var_os("TGSYNC_TEST_BINDING_CRD") {
        Some(path) => std::fs::read_to_string(path)?,
        None => {
            let printed = std::process::Command::new(TGSYNC).args(["crds", "--with-binding"]).output()?.stdout;
            let mut crd: Value = serde_saphyr::from_multiple(&String::from_utf8(printed)?)?.remove(1);
            let spec = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
            spec["x-kubernetes-validations"] = json!([]);
            crd.to_string()
        }
    };
    Testbed::start_with(Path::new(TGSYNC), Options { aws, crds: Crds::Yaml(crd) }).await
}

/// With the audit off, nothing but the mechanism under test can make a call or mend a group.
pub fn no_audit() -> Value {
    json!({"audit": {"enabled": false}})
}

/// Every group is read each second.
pub fn quick_audit() -> Value {
    json!({"audit": {"interval": "1s", "readPercent": 100}})
}

/// A bound application with ready pods, in the namespace `shop`.
pub async fn app(bed: &Testbed, name: &str, pods: usize) -> Result<App> {
    let app = unbound(bed, name, pods).await?;
    app.bind().await?;
    Ok(app)
}

pub async fn unbound(bed: &Testbed, name: &str, pods: usize) -> Result<App> {
    let app = App::unbound(bed, "shop", name).await?;
    app.scale(pods).await?;
    Ok(app)
}

/// Applications of two pods whose groups are already right.
pub async fn fleet(bed: &Testbed, apps: usize) -> Result<Vec<App>> {
    let spec = testbed::FleetSpec { apps, pods_each: 2, pod_size: testbed::PodSize::Small, preregistered: true };
    testbed::Fleet::create(bed, spec, |_| {}).await
}

pub async fn leader(bed: &Testbed, name: &str) -> Result<Daemon> {
    leader_with(bed, name, no_audit()).await
}

pub async fn leader_with(bed: &Testbed, name: &str, config: Value) -> Result<Daemon> {
    let daemon = bed.daemon(name, config).await?;
    daemon.wait_settled().await?;
    Ok(daemon)
}

pub async fn standby(bed: &Testbed, name: &str) -> Result<Daemon> {
    let daemon = bed.daemon(name, no_audit()).await?;
    daemon.wait_ready().await?;
    Ok(daemon)
}

pub async fn stop(daemon: &Daemon) -> Result<()> {
    daemon.terminate()?;
    assert!(daemon.exited().await?.success(), "{}", daemon.log_tail());
    Ok(())
}

pub async fn metric(daemon: &Daemon, name: &str, labels: &[(&str, &str)]) -> f64 {
    daemon.metrics().await.map_or(f64::NAN, |metrics| metrics.sum(name, labels))
}

/// The calls on one group since the journal had `mark` entries.
pub fn calls_on(bed: &Testbed, app: &App, mark: usize) -> Vec<Call> {
    bed.aws.journal_since(mark).into_iter().filter(|call| call.group.as_deref() == Some(app.arn())).collect()
}

pub fn actions_on(bed: &Testbed, app: &App, mark: usize) -> Vec<Action> {
    calls_on(bed, app, mark).iter().map(|call| call.action).collect()
}

pub fn writes(bed: &Testbed, mark: usize) -> Vec<Call> {
    bed.aws.journal_since(mark).into_iter().filter(|call| call.action.is_write()).collect()
}

pub async fn wait_members(bed: &Testbed, arn: &str, wanted: impl IntoIterator<Item = Target>) -> Result<()> {
    let wanted: BTreeSet<Target> = wanted.into_iter().collect();
    let waited = until("the group has the wanted members", async || bed.aws.members(arn) == wanted).await;
    waited.map_err(|error| error.context(format!("wanted {wanted:?}, has {:?}", bed.aws.members(arn))))
}

/// Replaces the application's first pod in one write of its slice.
pub async fn swap_pod(app: &App) -> Result<()> {
    let mut pods = app.pods();
    pods.remove(0);
    pods.extend(app.add_pods(1).await?);
    app.publish(&pods).await
}

/// New targets stay `initial` until the test says otherwise.
pub async fn bed_with_manual_health() -> Result<Testbed> {
    bed_with(Settings { health_check_delay: Duration::from_secs(3600), ..Settings::default() }).await
}

pub fn set_health(bed: &Testbed, arn: &str, targets: impl IntoIterator<Item = Target>, health: Health) {
    for target in targets {
        bed.aws.set_health(arn, &target, health);
    }
}

/// Registers targets as someone else would.
pub fn register_by_hand(bed: &Testbed, arn: &str, targets: &[Target], health: Health) {
    let mut members = bed.aws.members(arn);
    members.extend(targets.iter().cloned());
    bed.aws.set_members(arn, members);
    set_health(bed, arn, targets.iter().cloned(), health);
}

/// Waits until the group has been read twice more, so that a write which the first read calls for has left.
pub async fn wait_reread(bed: &Testbed, arn: &str) -> Result<()> {
    let mark = bed.aws.journal_len();
    let is_its_read = |call: &&Call| call.action == Action::DescribeTargetHealth && call.group.as_deref() == Some(arn);
    until("the group is read again", async || bed.aws.journal_since(mark).iter().filter(is_its_read).count() >= 2).await
}

pub async fn annotate(app: &App, key: &str, value: &str) -> Result<()> {
    patch(&app.bindings(), app.name(), json!({"metadata": {"annotations": {key: value}}})).await
}

pub async fn edit_spec(app: &App, spec: Value) -> Result<()> {
    patch(&app.bindings(), app.name(), json!({"spec": spec})).await
}

/// Makes the binding look as LBC leaves one that it has synced.
pub async fn mark_as_served(app: &App) -> Result<()> {
    let status = Patch::Merge(json!({"status": {"observedGeneration": 1}}));
    app.bindings().patch_status(app.name(), &PatchParams::default(), &status).await?;
    Ok(())
}

pub fn records(bed: &Testbed, app: &App) -> Api<DynamicObject> {
    let kind = GroupVersionKind::gvk("tgsync.dev", "v1", "TargetGroupSync");
    Api::namespaced_with(bed.cluster.client(), app.namespace(), &ApiResource::from_gvk(&kind))
}

/// The object as JSON, or null if there is none.
pub async fn object(api: &Api<DynamicObject>, name: &str) -> Value {
    json!(api.get_opt(name).await.expect("the API server answers"))
}

pub async fn record(bed: &Testbed, app: &App) -> Value {
    object(&records(bed, app), app.name()).await
}

/// What the record's annotation says.
pub fn holdings(record: &Value) -> Value {
    let text = record["metadata"]["annotations"]["tgsync.dev/holdings"].as_str();
    text.map_or(Value::Null, |text| serde_json::from_str(text).expect("the annotation is JSON"))
}

pub async fn binding(app: &App) -> Value {
    object(&app.bindings(), app.name()).await
}

pub async fn patch<K>(api: &Api<K>, name: &str, patch: Value) -> Result<()>
where
    K: Clone + serde::de::DeserializeOwned + std::fmt::Debug,
{
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

pub async fn delete_slice(app: &App, name: &str) -> Result<()> {
    app.api::<EndpointSlice>().delete(name, &Default::default()).await?;
    Ok(())
}

pub async fn delete_binding(app: &App) -> Result<()> {
    app.bindings().delete(app.name(), &Default::default()).await?;
    Ok(())
}

pub async fn wait_binding_gone(app: &App) -> Result<()> {
    until("the binding is gone", async || binding(app).await.is_null()).await
}

/// Waits for a condition of the record with this reason, and returns its message.
pub async fn wait_reason(bed: &Testbed, app: &App, reason: &str) -> Result<String> {
    let mut message = None;
    let what = format!("the record of {} says {reason}", app.name());
    let waited = until(&what, async || {
        let record = record(bed, app).await;
        let mut conditions = record["status"]["conditions"].as_array().into_iter().flatten();
        message = conditions.find(|it| it["reason"] == reason).and_then(|it| Some(it["message"].as_str()?.to_owned()));
        message.is_some()
    });
    if let Err(error) = waited.await {
        return Err(error.context(record(bed, app).await["status"].to_string()));
    }
    Ok(message.unwrap_or_default())
}

/// Waits until the binding's own condition has this reason, and returns the condition.
pub async fn wait_condition(app: &App, kind: &str, reason: &str) -> Result<Value> {
    let mut found = Value::Null;
    let what = format!("{kind} of {} says {reason}", app.name());
    let waited = until(&what, async || {
        let binding = binding(app).await;
        let mut conditions = binding["status"]["conditions"].as_array().into_iter().flatten();
        found = conditions.find(|it| it["type"] == kind).cloned().unwrap_or_default();
        found["reason"] == reason
    });
    waited.await.map_err(|error| error.context(found.to_string()))?;
    Ok(found)
}

pub async fn wait_event(app: &App, reason: &str) -> Result<Event> {
    let params = ListParams::default().fields(&format!("involvedObject.name={},reason={reason}", app.name()));
    let events = app.api::<Event>();
    until(&format!("there is a {reason} event"), async || {
        events.list(&params).await.is_ok_and(|it| !it.items.is_empty())
    })
    .await?;
    Ok(events.list(&params).await?.items.remove(0))
}

pub fn refusal(status: u16, code: &str) -> Fault {
    Fault::new(Effect::Error { status, code: code.into() })
}
