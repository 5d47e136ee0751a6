//! The webhooks, as the API server calls them over TLS, and the CRD's own rules.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use testbed::{Port, Webhooks};

use crate::support::*;

const QUIC: &str = "service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers";

pub async fn certify(bed: &Testbed, port: &Port) -> Result<Value> {
    Webhooks::register_at(&bed.cluster, port.address()).await
}

pub async fn label_namespace(bed: &Testbed, label: &str) -> Result<()> {
    patch(&Api::<Namespace>::all(bed.cluster.client()), "shop", json!({"metadata": {"labels": {label: "enabled"}}}))
        .await
}

pub async fn new_pod(app: &App, edit: impl Fn(&mut Value)) -> Value {
    let name = app.add_pods_with(1, edit).await.expect("a pod can be created").remove(0).name;
    json!(app.api::<Pod>().get(&name).await.unwrap())
}

pub async fn gates_of_a_new_pod(app: &App) -> Vec<String> {
    let declared =
        json!([{"conditionType": "target-health.alb.ingress.k8s.aws/old"}, {"conditionType": "example.com/own"}]);
    let pod = new_pod(app, |pod| pod["spec"]["readinessGates"] = declared.clone()).await;
    pod["spec"]["readinessGates"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["conditionType"].as_str().unwrap().to_owned())
        .collect()
}

#[tokio::test]
async fn a_standby_injects_gates_takes_a_new_certificate_and_its_death_blocks_no_pod() -> Result<()> {
    let (bed, port) = (bed().await?, Port::reserve()?);
    let (web, unselected) = (app(&bed, "web", 0).await?, unbound(&bed, "unselected", 0).await?);
    let service = json!({"name": "web", "port": 80});
    let (second, nodes) = (unbound(&bed, "second", 0).await?, unbound(&bed, "nodes", 0).await?);
    second.bind_with(json!({"targetGroupName": "second", "serviceRef": service})).await?;
    nodes
        .bind_with(json!({"targetGroupARN": bed.aws.create_group(GroupSpec::instance("vm")), "serviceRef": service}))
        .await?;
    let first = leader(&bed, "a").await?;
    let standby = bed.daemon("b", certify(&bed, &port).await?).await?;
    standby.wait_ready().await?;
    let untouched = ["target-health.alb.ingress.k8s.aws/old", "example.com/own"];
    assert_eq!(gates_of_a_new_pod(&web).await, untouched, "the namespace has not opted in");

    label_namespace(&bed, "elbv2.k8s.aws/pod-readiness-gate-inject").await?;
    let injected = ["example.com/own", "target-health.elbv2.k8s.aws/second", "target-health.elbv2.k8s.aws/web"];
    until("gates are injected", async || gates_of_a_new_pod(&web).await == injected).await?;
    assert_eq!(gates_of_a_new_pod(&unselected).await, untouched);

    std::fs::write(bed.cluster.dir().join("tls.key"), "broken")?;
    until("the broken key is noticed", async || standby.log().contains("last good certificate")).await?;
    assert_eq!(gates_of_a_new_pod(&web).await, injected);
    certify(&bed, &port).await?;
    until("the certificate is reloaded", async || standby.log().contains("reloaded")).await?;
    until("gates are injected again", async || gates_of_a_new_pod(&web).await == injected).await?;

    tokio::try_join!(stop(&first), stop(&standby))?;
    assert_eq!(gates_of_a_new_pod(&web).await, untouched);
    Ok(())
}

#[tokio::test]
async fn injected_quic_ids_are_registered_and_a_pod_without_one_is_reported() -> Result<()> {
    let (bed, port) = (bed().await?, Port::reserve()?);
    let app = unbound(&bed, "web", 1).await?;
    let arn = bed.aws.create_group(GroupSpec::ip("quic").protocol("QUIC"));
    app.bind_with(json!({"targetGroupARN": arn})).await?;
    let _daemon = leader_with(&bed, "a", certify(&bed, &port).await?).await?;
    label_namespace(&bed, "elbv2.k8s.aws/quic-server-id-inject").await?;
    let annotate = |pod: &mut Value| pod["metadata"]["annotations"] = json!({QUIC: "other, app"});
    until("ids are injected", async || new_pod(&app, annotate).await["spec"]["containers"][0]["env"].is_array())
        .await?;

    let (plain, pods) = (app.pods().remove(0), app.add_pods_with(2, annotate).await?);
    app.publish(&[&pods[..], std::slice::from_ref(&plain)].concat()).await?;
    wait_members(&bed, &arn, pods.iter().map(|pod| pod.target())).await?;
    let mut ids = Vec::new();
    for pod in &pods {
        let env = json!(app.api::<Pod>().get(&pod.name).await?)["spec"]["containers"][0]["env"][0].take();
        assert_eq!(env["name"], "AWS_LBC_QUIC_SERVER_ID");
        let bytes: [u8; 8] = BASE64_STANDARD.decode(env["value"].as_str().unwrap())?.try_into().unwrap();
        ids.push(format!("0x{:016x}", u64::from_be_bytes(bytes)));
        assert_eq!(bed.aws.quic_ids_of(&arn, &pod.target()), ids[ids.len() - 1..]);
    }
    assert_ne!(ids[0], ids[1]);
    assert!(wait_reason(&bed, &app, "Unusable").await?.contains(&plain.name));

    // A new pod takes over an address, which must be out under the old id before it is in again.
    let heir = testbed::PodRef { ip: pods[0].ip.clone(), ..app.add_pods_with(1, annotate).await?.remove(0) };
    let mark = bed.aws.journal_len();
    app.publish(&[heir.clone(), pods[1].clone()]).await?;
    until("the id has changed", async || bed.aws.quic_ids_of(&arn, &heir.target()).iter().any(|id| *id != ids[0]))
        .await?;
    assert_eq!(
        writes(&bed, mark).iter().map(|call| call.action).collect::<Vec<_>>(),
        [Action::DeregisterTargets, Action::RegisterTargets]
    );
    Ok(())
}

#[tokio::test]
async fn a_missing_certificate_stops_the_start_with_the_key_to_fix() -> Result<()> {
    let bed = bed().await?;
    let daemon =
        bed.daemon("a", json!({"webhook": {"enabled": true, "listen": "127.0.0.1:0", "certFile": "/absent"}})).await?;
    assert_eq!(daemon.exited().await?.code(), Some(1));
    assert!(daemon.log().contains("change webhook.certFile"), "{}", daemon.log());
    Ok(())
}

#[tokio::test]
async fn the_crd_refuses_contradictions_and_changes_to_immutable_fields() -> Result<()> {
    let bed = Testbed::start(Path::new(TGSYNC)).await?;
    let app = unbound(&bed, "web", 1).await?;
    for (spec, fix) in [
        (json!({}), "set targetGroupARN or targetGroupName"),
        (json!({"targetGroupName": "a", "targetType": "ip", "nodeSelector": {}}), "nodeSelector needs"),
        (
            json!({"targetGroupName": "a", "targetType": "instance", "iamRoleArnToAssume": "r"}),
            "iamRoleArnToAssume needs",
        ),
        (
            json!({"targetGroupName": "a", "targetType": "instance", "targetGroupProtocol": "TCP_QUIC"}),
            "QUIC protocols need",
        ),
        (json!({"targetGroupName": "a", "targetType": "null"}), "Unsupported value"),
        (json!({"targetGroupARN": "${TARGET_GROUP_ARN}"}), "targetGroupARN must be like"),
        (
            json!({"targetGroupARN": "arn:aws:elasticloadbalancing:REGION:ACCOUNT:targetgroup/NAME/ID"}),
            "targetGroupARN must be like",
        ),
        (json!({"targetGroupName": "a", "vpcID": "vpc-123"}), "vpcID must be"),
    ] {
        let refusal = format!("{:#}", app.bind_with(spec).await.unwrap_err());
        assert!(refusal.contains(fix), "{refusal}");
    }

    // The older version is served too, and a field that was left out can be filled in once.
    let alpha = ApiResource::from_gvk(&GroupVersionKind::gvk("elbv2.k8s.aws", "v1alpha1", "TargetGroupBinding"));
    let spec = json!({"spec": {"targetGroupName": "web", "serviceRef": {"name": "web", "port": "http"}}});
    let old_api = Api::<DynamicObject>::namespaced_with(bed.cluster.client(), "shop", &alpha);
    old_api.create(&Default::default(), &DynamicObject::new("web", &alpha).data(spec)).await?;
    for (field, value, other) in [
        ("targetType", "ip", "instance"),
        ("ipAddressType", "ipv4", "ipv6"),
        ("vpcID", testbed::aws::VPC_ID, "vpc-00000000"),
    ] {
        patch(&app.bindings(), "web", json!({"spec": {field: value}})).await?;
        for changed in [json!(other), Value::Null] {
            let refusal =
                patch(&app.bindings(), "web", json!({"spec": {field: changed}})).await.unwrap_err().to_string();
            assert!(refusal.contains(&format!("{field} cannot change")), "{refusal}");
        }
    }
    edit_spec(&app, json!({"targetGroupARN": app.arn()})).await?;
    let _daemon = leader(&bed, "a").await?;
    assert!(app.is_in_sync());

    // The ARN can be edited, and what describes the group with it.
    let vpc = bed.aws.create_vpc(testbed::aws::ACCOUNT, &["10.0.0.0/8"]);
    let other = bed.aws.create_group(GroupSpec::ip("other").in_vpc(&vpc));
    edit_spec(&app, json!({"targetGroupARN": other, "vpcID": vpc})).await?;
    wait_members(&bed, &other, app.wanted()).await
}

#[tokio::test]
async fn kubectl_shows_the_columns_of_bindings_and_records() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let _daemon = leader(&bed, "a").await?;
    let table = async |path: &str| -> Result<Vec<(Value, Value)>> {
        let request = http::Request::get(path).header("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io");
        let table: Value = bed.cluster.client().request(request.body(Vec::new())?).await?;
        let names = table["columnDefinitions"].as_array().unwrap().iter().map(|column| column["name"].clone());
        Ok(names.zip(table["rows"][0]["cells"].as_array().unwrap().clone()).collect())
    };
    let bindings = table("/apis/elbv2.k8s.aws/v1beta1/targetgroupbindings").await?;
    let expected = json!([
        ["SERVICE-NAME", "web"],
        ["SERVICE-PORT", "80"],
        ["TARGET-TYPE", "ip"],
        ["READY", "True"],
        ["SERVING", "Unknown"],
        ["HEALTHY", null],
        ["ARN", app.arn()],
        ["NAME", null]
    ]);
    assert_eq!(json!(bindings[1..9]), expected);
    let records = table("/apis/tgsync.dev/v1/targetgroupsyncs").await?;
    assert_eq!(json!(records[1..4]), json!([["Ready", "True"], ["Reason", "Synced"], ["Targets", 2]]));
    Ok(())
}
