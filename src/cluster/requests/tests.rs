//! What the engine relies on a real API server to do, and cannot be made to ask for from outside.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use k8s_openapi::api::core::v1 as core;
use kube::Api;
use serde_json::json;
use testbed::ControlPlane;

use super::*;
use crate::{
    cluster::{
        objects::Truth,
        pod::{GATE_PREFIX, Gate},
    },
    model::{Now, ObjectKey, Uid, Version},
};

fn requests(cluster: &ControlPlane) -> Requests {
    Requests { client: cluster.client(), timeout: Duration::from_secs(30) }
}

#[tokio::test]
async fn a_patch_from_an_old_view_does_not_close_an_open_gate() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let accounts = Api::<core::ServiceAccount>::namespaced(cluster.client(), "default");
    accounts.create(&post_params(), &serde_json::from_value(json!({"metadata": {"name": "app"}}))?).await?;
    let pods = Api::<core::Pod>::namespaced(cluster.client(), "default");
    let pod = json!({
        "metadata": {"name": "pod"},
        "spec": {
            "serviceAccountName": "app", "containers": [{"name": "app", "image": "app"}],
            "readinessGates": [{"conditionType": format!("{GATE_PREFIX}web")}],
        },
    });
    let created = pods.create(&post_params(), &serde_json::from_value(pod)?).await?.metadata;
    let uid: Uid = created.uid.unwrap().parse()?;
    let first = Version(created.resource_version.unwrap().parse()?);
    let set = async |status, over| {
        let gate = Gate { status, reason: "".into(), message: "".into() };
        let ask = Ask::SetGate { pod: "pod".into(), gate, is_transition: true, over };
        match requests(&cluster)
            .send(&ObjectKey::new("default", "web"), uid, ask, Now::read().wall, Duration::ZERO)
            .await
        {
            Ok(Answer::Gate { stored_at }) => stored_at,
            other => panic!("{other:?}"),
        }
    };

    let closed_at = set(Truth::False, Some(first)).await;
    assert!(closed_at > Some(first));
    assert!(set(Truth::True, None).await > closed_at);
    assert_eq!(set(Truth::False, closed_at).await, None);
    let conditions = pods.get("pod").await?.status.unwrap().conditions.unwrap();
    assert_eq!(conditions.iter().find(|it| it.type_.starts_with(GATE_PREFIX)).unwrap().status, "True");
    Ok(())
}

#[tokio::test]
async fn a_snapshot_reads_just_the_nodes_that_it_names() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    cluster.apply_yaml(&serde_saphyr::to_string_multiple(&crate::api::definitions(true))?).await?;
    for (name, ready) in [("a", "True"), ("b", "Unknown"), ("c", "True")] {
        let node = serde_json::from_value(json!({
            "metadata": {"name": name}, "status": {"conditions": [{"type": "Ready", "status": ready}]},
        }))?;
        Api::<core::Node>::all(cluster.client()).create(&post_params(), &node).await?;
    }
    let nodes = NodeChoice::Named(vec!["b".into(), "gone".into()]);
    let ask = Ask::Snapshot { service: None, pods: Vec::new(), nodes };
    let answer = requests(&cluster)
        .send(&ObjectKey::new("default", "web"), Uid::nil(), ask, Now::read().wall, Duration::ZERO)
        .await?;
    let Answer::Snapshot(snapshot) = answer else { panic!("{answer:?}") };
    let read: Vec<_> =
        snapshot.named_nodes.iter().map(|(name, node)| (name.as_str(), node.as_ref().map(|it| it.ready))).collect();
    assert_eq!(read, [("b", Some(Truth::Unknown)), ("gone", None)]);
    Ok(())
}

#[tokio::test]
async fn a_snapshot_of_many_pods_takes_a_few_lists_and_tells_which_are_gone() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    cluster.apply_yaml(&serde_saphyr::to_string_multiple(&crate::api::definitions(true))?).await?;
    let service = json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
    let services = Api::<core::Service>::namespaced(cluster.client(), "default");
    services.create(&post_params(), &serde_json::from_value(service)?).await?;
    for number in 0..80 {
        let pod = json!({
            "metadata": {"name": format!("pod-{number}"), "labels": {"app": if number < 78 { "web" } else { "relabelled" }}},
            "spec": {"containers": [{"name": "app", "image": "app"}]},
        });
        let pods = Api::<core::Pod>::namespaced(cluster.client(), "default");
        pods.create(&post_params(), &serde_json::from_value(pod)?).await?;
    }
    for (asked_for, most_requests) in [(82, 5), (900, 2)] {
        let (sent, upstream) = (Arc::new(AtomicUsize::new(0)), cluster.client());
        let counter = sent.clone();
        let counting = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            counter.fetch_add(usize::from(request.uri().path().contains("/pods")), Relaxed);
            let upstream = upstream.clone();
            async move { upstream.send(request).await }
        });
        let kube = Requests { client: kube::Client::new(counting, "default"), ..requests(&cluster) };
        let pods = (0..asked_for).map(|number| format!("pod-{number}").as_str().into()).collect();
        let ask = Ask::Snapshot { service: Some("web".into()), pods, nodes: NodeChoice::Named(Vec::new()) };
        let key = ObjectKey::new("default", "web");
        let answer = kube.send(&key, Uid::nil(), ask, Now::read().wall, Duration::ZERO).await?;
        let Answer::Snapshot(snapshot) = answer else { panic!("no snapshot") };
        let found = snapshot.pods.iter().filter(|(_, pod)| pod.is_some()).count();
        assert_eq!((snapshot.pods.len(), found, sent.load(Relaxed)), (asked_for, 80, most_requests));
    }
    Ok(())
}
