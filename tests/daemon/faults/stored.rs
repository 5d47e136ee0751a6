//! What one version stores and another finds. `tests/fixtures/README.md` says how to renew the fixtures.

use std::{collections::BTreeMap, fs, path::Path};

use k8s_openapi::api::{
    core::v1::{ConfigMap, Service},
    discovery::v1::EndpointSlice,
};
use kube::api::{DynamicObject, ListParams, PostParams};

use super::{RECORDS, drop_schema};
use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/stored");
/// The directory of fixtures that the daemon must write today.
const LATEST: &str = "unreleased";
const LEDGER: &str = "aws-lbc-targets-shared";
/// Their values differ from run to run.
const VOLATILE: [&str; 10] = [
    "at",
    "readAt",
    "uid",
    "bindingUID",
    "tgsync.dev/binding-uid",
    "writer",
    "term",
    "reconciledAt",
    "endpointsChangedAt",
    "lastTransitionTime",
];

/// Objects by name.
type Objects = BTreeMap<String, Value>;

fn config() -> Value {
    json!({"audit": {"enabled": false}, "aws": {"callTimeout": "2s", "readLag": "0s"}})
}

/// A binding for each kind of record. Addresses and ARNs are dealt in order, so new ones go last.
async fn bindings(bed: &Testbed) -> Result<BTreeMap<&'static str, App>> {
    let mut apps = BTreeMap::new();
    for name in ["synced", "intent", "failing", "shared", "instance", "ipv6-quic", "braked", "assisted"] {
        let app = unbound(bed, name, if name == "ipv6-quic" { 0 } else { 2 }).await?;
        let spec = match name {
            "failing" => json!({"targetGroupName": "absent"}),
            "shared" => json!({"targetGroupARN": app.arn(), "multiClusterTargetGroup": true}),
            "instance" => {
                let ports = json!([{"name": "http", "port": 80, "nodePort": 30080}]);
                patch(&app.api::<Service>(), name, json!({"spec": {"type": "NodePort", "ports": ports}})).await?;
                json!({"targetGroupARN": bed.aws.create_group(GroupSpec::instance("nodes"))})
            }
            "ipv6-quic" => {
                let with_id = |pod: &mut Value| {
                    pod["metadata"]["annotations"] =
                        json!({"service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers": "app"});
                    pod["spec"]["containers"][0]["env"] =
                        json!([{"name": "AWS_LBC_QUIC_SERVER_ID", "value": "AAECAwQFBgc="}]);
                };
                let pod = testbed::PodRef { ip: "fd00::a".into(), ..app.add_pods_with(1, with_id).await?.remove(0) };
                let ipv6 = |slice: &mut EndpointSlice| {
                    (slice.metadata.name, slice.address_type) = (Some("six".into()), "IPv6".into())
                };
                app.publish_with(&[pod], ipv6).await?;
                json!({"targetGroupARN": bed.aws.create_group(GroupSpec::ip("quic").ipv6().protocol("QUIC"))})
            }
            "assisted" => json!({"targetGroupARN": app.arn(), "targetType": "ip"}),
            _ => json!({"targetGroupARN": app.arn()}),
        };
        app.bind_with(spec).await?;
        apps.insert(name, app);
    }
    Ok(apps)
}

/// Every record and the ledger, without the API server's bookkeeping.
async fn stored(bed: &Testbed, app: &App) -> Result<Objects> {
    let records = records(bed, app).list(&Default::default()).await?.items.into_iter().map(|record| json!(record));
    let all = records.chain([json!(app.api::<ConfigMap>().get(LEDGER).await?)]).map(|mut object| {
        let kept = ["name", "namespace", "ownerReferences", "finalizers", "labels", "annotations"];
        object["metadata"].as_object_mut().unwrap().retain(|key, _| kept.contains(&key.as_str()));
        (object["metadata"]["name"].as_str().unwrap().to_owned(), object)
    });
    Ok(all.collect())
}

/// The record that `assist` leaves for this binding alone.
async fn assisted(bed: &Testbed, app: &App) -> Result<Value> {
    patch(&app.bindings(), app.name(), json!({"metadata": {"labels": {"by": "assist"}}})).await?;
    let config = json!({"mode": "assist", "scope": {"bindingSelector": {"matchLabels": {"by": "assist"}}}});
    let daemon = leader_with(bed, "assistant", config).await?;
    until("the record is rewritten", async || record(bed, app).await["spec"]["assisted"] == true).await?;
    wait_reason(bed, app, "Synced").await?;
    stop(&daemon).await?;
    Ok(stored(bed, app).await?[app.name()].clone())
}

fn read(directory: &Path) -> Result<Objects> {
    let read =
        |file: &Path| Ok((file.file_stem().unwrap().display().to_string(), serde_json::from_slice(&fs::read(file)?)?));
    fs::read_dir(directory)?.map(|entry| read(&entry?.path())).collect()
}

fn steady(value: &Value) -> Value {
    let field = |(key, value): (&String, &Value)| {
        (key.clone(), if VOLATILE.contains(&key.as_str()) { json!("*") } else { steady(value) })
    };
    match value {
        Value::Object(fields) => fields.iter().map(field).collect(),
        Value::Array(items) => items.iter().map(steady).collect(),
        // Annotations hold JSON, and a message may end with a time.
        Value::String(text)
            if text.starts_with(['{', '['])
                && let Ok(inner) = serde_json::from_str(text) =>
        {
            steady(&inner)
        }
        Value::String(text) => json!(text.split(" (as read at ").next()),
        other => other.clone(),
    }
}

fn assert_matches_fixtures(written: &Objects) -> Result<()> {
    let fresh = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stored");
    drop(fs::remove_dir_all(&fresh));
    fs::create_dir_all(&fresh)?;
    for (name, object) in written {
        fs::write(fresh.join(format!("{name}.json")), format!("{object:#}\n"))?;
    }
    let kept = read(&Path::new(FIXTURES).join(LATEST))?;
    assert_eq!(steady(&json!(written)), steady(&json!(kept)), "if this is meant, add {fresh:?} to {FIXTURES}");
    Ok(())
}

/// Stores a fixture in place of this cluster's object, under this cluster's UIDs and no older than its pods.
async fn restore(bed: &Testbed, app: &App, name: &str, mut fixture: Value) -> Result<()> {
    if name == LEDGER {
        return patch(&app.api::<ConfigMap>(), name, fixture).await;
    }
    let (records, live) = (records(bed, app), object(&records(bed, app), name).await);
    let annotations = fixture["metadata"]["annotations"].take();
    for place in ["/metadata", "/spec/bindingUID", "/status/reconciledAt"] {
        *fixture.pointer_mut(place).unwrap() = live.pointer(place).unwrap().clone();
    }
    fixture["metadata"]["annotations"] = annotations;
    if let Some(time) = fixture.pointer_mut("/status/endpointsChangedAt") {
        *time = live["status"]["endpointsChangedAt"].clone();
    }
    let slices = app
        .api::<EndpointSlice>()
        .list(&ListParams::default().labels(&format!("kubernetes.io/service-name={name}")))
        .await?;
    let family = if fixture["spec"]["targetGroup"]["ipAddressType"] == "ipv6" { "IPv6" } else { "IPv4" };
    if let Some(uid) = fixture.pointer_mut("/status/slices/0/uid") {
        *uid = json!(slices.iter().find(|slice| slice.address_type == family).unwrap().metadata.uid);
    }
    records.replace(name, &PostParams::default(), &serde_json::from_value::<DynamicObject>(fixture)?).await?;
    Ok(())
}

/// Lets a new replica lead until it is idle. Returns its calls on groups, and the objects that it wrote.
/// A binding's status does not count, since it follows whatever record was put in place.
async fn take_over(bed: &Testbed) -> Result<(Vec<(String, Action)>, Vec<String>)> {
    let mark = bed.aws.journal_len();
    let daemon = leader_with(bed, "next", config()).await?;
    stop(&daemon).await?;
    let on_group = |call: Call| Some((call.group?.split('/').nth(1)?.to_owned(), call.action));
    let mut calls: Vec<_> = bed.aws.journal_since(mark).into_iter().filter_map(on_group).collect();
    let writes = bed.cluster.writes_by(daemon.user())?.into_iter();
    let mut written: Vec<_> = writes
        .filter(|it| !["leases", "events"].contains(&&*it.resource) && it.subresource != "status")
        .map(|it| it.name)
        .collect();
    calls.sort_by(|a, b| a.0.cmp(&b.0));
    calls.dedup();
    written.sort();
    written.dedup();
    Ok((calls, written))
}

#[tokio::test]
async fn the_fixtures_are_what_is_written_and_any_versions_records_are_taken_over() -> Result<()> {
    let bed = bed().await?;
    let apps = bindings(&bed).await?;
    let (daemon, any) = (leader_with(&bed, "a", config()).await?, &apps["synced"]);
    for pod in apps["braked"].pods() {
        apps["braked"].set_ready(&pod, false).await?;
    }
    apps["braked"].publish_waiting(&[], &apps["braked"].pods()).await?;
    wait_reason(&bed, &apps["braked"], "TooFewReady").await?;
    daemon.wait_settled().await?;
    let held = bed.aws.inject(Fault::new(Effect::HoldRequest).action(Action::RegisterTargets));
    apps["intent"].scale(3).await?;
    until("a write is on its way", async || held.hits() > 0).await?;
    let mut written = stored(&bed, any).await?;
    held.release();
    apps["intent"].wait_in_sync().await?;
    daemon.wait_settled().await?;
    stop(&daemon).await?;
    written.insert("assisted".into(), assisted(&bed, &apps["assisted"]).await?);
    assert_matches_fixtures(&written)?;

    let read_of = |group: &str| (group.to_owned(), Action::DescribeTargetHealth);
    for entry in fs::read_dir(FIXTURES)? {
        let version = entry?.path();
        for (name, fixture) in read(&version)? {
            restore(&bed, any, &name, fixture).await?;
        }
        // These two say themselves that their group may have changed.
        let unsure = ["assisted", "intent"];
        let expected = (unsure.map(read_of).to_vec(), unsure.map(String::from).to_vec());
        assert_eq!(take_over(&bed).await?, expected, "{version:?}");
    }

    // A later version has run, and its CRD is still installed.
    drop_schema(&bed, RECORDS).await?;
    let (records, extra) = (records(&bed, any), json!({"spec": {"later": 1}, "status": {"later": {"a": ["b"]}}}));
    until("the CRD keeps unknown fields", async || {
        patch(&records, "synced", extra.clone()).await.is_ok() && record(&bed, any).await["spec"]["later"] == 1
    })
    .await?;
    let mut conditions = object(&records, "instance").await["status"]["conditions"].take();
    let unknown = json!({"type": "Later", "status": "True", "reason": "Later", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
    conditions.as_array_mut().unwrap().push(unknown);
    patch(&records, "instance", json!({"status": {"conditions": conditions}})).await?;
    patch(&records, "intent", json!({"spec": {"format": 2}, "status": {"targets": {"packed": "AAEC"}}})).await?;
    let before = record(&bed, any).await;
    assert_eq!(take_over(&bed).await?, (vec![read_of("intent")], vec!["instance".into(), "intent".into()]));
    assert_eq!(record(&bed, any).await, before, "left whole");
    let rebuilt = object(&records, "intent").await;
    assert_eq!((&rebuilt["spec"]["format"], &rebuilt["status"]["targetCount"]), (&json!(1), &json!(3)));

    // A field that this version cannot keep true must not outlive a change.
    let _daemon = leader_with(&bed, "last", config()).await?;
    swap_pod(any).await?;
    any.wait_in_sync().await?;
    assert!(!record(&bed, any).await.to_string().contains("later"));
    Ok(())
}
