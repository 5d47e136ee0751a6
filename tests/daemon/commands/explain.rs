//! `tgsync explain`.

use k8s_openapi::api::core::v1::{Node, Service};
use testbed::{aws::Health, workload::NODE};

use super::*;

#[tokio::test]
async fn it_gives_the_reason_and_health_of_each_target_and_the_last_pass() -> Result<()> {
    let bed = bed().await?;
    let (web, other) = (app(&bed, "web", 2).await?, app(&bed, "other", 1).await?);
    let shell = Shell::of(&bed).await?;
    assert_has(
        &shell.run("explain shop/web").await?.text(0),
        &["Record: none", "would be run", "(no_record)", "2 to change"],
    );

    // The replica ran a pass, while the record that it left would let the next be skipped.
    let daemon = leader(&bed, "a").await?;
    let asked = shell.run(&format!("explain shop/web -o json --admin {}", daemon.admin_address())).await?.json(0);
    let pass = &asked["lastPass"];
    assert_eq!(
        (&pass["source"], &pass["skipped"], &pass["reason"]),
        (&json!("admin"), &json!(false), &json!("no_record"))
    );
    assert_has(&shell.run("explain shop/web").await?.text(0), &["by a_", "Ready=True, Synced", "would be skipped"]);
    stop(&daemon).await?;

    let (old, new) = (web.pods(), web.add_pods(2).await?);
    web.publish(&[old.clone(), new.clone()].concat()).await?;
    web.delete_pods(&new[1..]).await?;
    let stray = Target::new("10.9.9.9", 80);
    bed.aws.set_members(web.arn(), [old[0].target(), old[1].target()]);
    register_by_hand(&bed, web.arn(), &[stray], Health::Unhealthy);
    register_by_hand(&bed, web.arn(), &[Target::new("10.9.9.8", 80)], Health::Healthy);
    bed.aws.set_health(web.arn(), &old[0].target(), Health::Healthy);
    bed.aws.set_health(web.arn(), &old[1].target(), Health::Unhealthy);
    let mark = bed.aws.journal_len();
    let text = shell.run("explain web -n shop").await?.text(0);
    let line = |start: &str| text.lines().find(|line| line.starts_with(start)).unwrap_or_else(|| panic!("{text}"));
    assert_has(line(&old[0].name), &[&spelled([old[0].target()])[0], " in ", " healthy -"]);
    assert_has(line(&old[1].name), &[" in ", " unhealthy (Target."]);
    assert_has(line(&new[0].name), &[" in ", "not registered register"]);
    assert_has(line(&new[1].name), &[" out ", "pod", "not registered -"]);
    assert_has(line("- 10.9.9.9:80"), &["out not registered by this binding", "deregister"]);
    assert_has(line("- 10.9.9.8:80"), &["out kept as a foreign target", " healthy -"]);
    assert_has(line("Foreign"), &["10.9.9.8:80", "tgsync.dev/adopt"]);
    assert_has(line("Last pass"), &["would be run", "(targets_differ"]);
    assert_eq!(
        (actions_on(&bed, &web, mark), actions_on(&bed, &other, mark)),
        (vec![Action::DescribeTargetHealth], vec![])
    );

    // What the cluster says is still worth showing when AWS will not say anything.
    bed.aws.inject(refusal(403, "AccessDenied").group(web.arn()));
    let blind = shell.run("explain shop/web -o json").await?.json(3);
    assert_eq!(column(&blind["targets"], "registered"), [const { Value::Null }; 4]);
    assert_has(&blind["notEvaluated"].to_string(), &["DescribeTargetHealth failed"]);

    let nodes = unbound(&bed, "nodes", 0).await?;
    let ports = json!([{"name": "http", "port": 80, "nodePort": 30080}]);
    patch(&nodes.api::<Service>(), "nodes", json!({"spec": {"type": "NodePort", "ports": ports}})).await?;
    let master = json!({"metadata": {"name": "master", "labels": {"node-role.kubernetes.io/control-plane": ""}}});
    Api::<Node>::all(bed.cluster.client()).create(&Default::default(), &serde_json::from_value(master)?).await?;
    let arn = bed.aws.create_group(GroupSpec::instance("hosts"));
    bed.aws.set_members(&arn, [Target::new("i-0000000000000000f", 30080)]);
    nodes.bind_with(json!({"targetGroupARN": arn, "multiClusterTargetGroup": true})).await?;
    assert_has(
        &shell.run("explain shop/nodes").await?.text(0),
        &[
            "master - out of the control plane",
            &format!("{NODE} i-0123456789abcdef0:30080 in Ready not registered register"),
            "i-0000000000000000f:30080 out another owner's",
            "1 to change",
        ],
    );
    assert!(bed.cluster.writes_by(USER)?.is_empty() && writes(&bed, 0).iter().all(|call| call.caller != USER));
    Ok(())
}
