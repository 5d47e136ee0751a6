//! `tgsync plan`.

use std::collections::BTreeSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use super::*;

/// Every change of a plan, as its group, list and target.
fn planned(plan: &Value) -> BTreeSet<(String, &'static str, String)> {
    let mut changes = BTreeSet::new();
    for (row, list) in
        plan["bindings"].as_array().into_iter().flatten().flat_map(|it| [(it, "register"), (it, "deregister")])
    {
        let text = |value: &Value| value.as_str().expect("it is text").to_owned();
        changes
            .extend(row[list].as_array().into_iter().flatten().map(|it| (text(&row["targetGroup"]), list, text(it))));
    }
    changes
}

#[tokio::test]
async fn it_foretells_exactly_what_the_daemon_then_does() -> Result<()> {
    let bed = bed().await?;
    let shell = Shell::of(&bed).await?;
    assert_eq!(shell.run("plan").await?.text(0), "Nothing to do for 0 bindings in all namespaces.\n");
    let (web, right, going) = (app(&bed, "web", 2).await?, app(&bed, "right", 1).await?, app(&bed, "going", 1).await?);
    let (arn, foreign) = (bed.aws.create_group(GroupSpec::ip("both")), Target::new("10.9.9.9", 80));
    bed.aws.set_members(&arn, [foreign.clone()]);
    let (first, second) = (unbound(&bed, "first", 1).await?, App::unbound(&bed, "zone", "second").await?);
    for sharer in [&first, &second] {
        sharer.bind_with(json!({"targetGroupARN": arn, "multiClusterTargetGroup": true})).await?;
    }
    stop(&leader(&bed, "a").await?).await?;
    assert_has(&shell.run("plan").await?.text(0), &["Nothing to do for 5 bindings in all namespaces."]);

    // The records still call the first group right, and know nothing of what is done to it.
    set_health(&bed, right.arn(), right.wanted(), Health::Healthy);
    register_by_hand(&bed, right.arn(), std::slice::from_ref(&foreign), Health::Healthy);
    assert_has(&shell.run("plan").await?.text(0), &["shop/right ForeignTargets: ", "10.9.9.9:80"]);
    bed.aws.set_health(right.arn(), &foreign, Health::Unhealthy);
    assert_has(&shell.run("plan").await?.text(2), &["shop/right right deregister 10.9.9.9:80\n"]);
    right.preregister();
    let name = |arn: &str| json!({"spec": {"targetGroupARN": arn}});
    patch(&right.bindings(), "right", name(&bed.aws.create_group(GroupSpec::ip("next")))).await?;
    let moving = shell.run("plan").await?.text(2);
    assert_has(&moving, &["shop/right next register", "shop/right Waiting: the old group"]);
    assert!(!moving.contains("right deregister"), "{moving}");
    patch(&right.bindings(), "right", name(right.arn())).await?;
    swap_pod(&web).await?;
    let replaced = first.pods();
    swap_pod(&first).await?;
    first.delete_pods(&replaced).await?;
    second.scale(1).await?;
    delete_binding(&going).await?;
    let mark = bed.aws.journal_len();
    let plan = shell.run("plan -A -o json").await?.json(2);
    assert_eq!(
        plan["summary"],
        json!({"register": 3, "deregister": 3, "changing": 3, "notEvaluated": 0, "heldBack": 0, "leftToLbc": 0})
    );
    assert_eq!(actions_on(&bed, &web, mark), [Action::DescribeTargetHealth]);

    // One namespace costs the reads of its own groups, and still shows all that happens in a shared one.
    let mark = bed.aws.journal_len();
    let zone = shell.run("plan -n zone").await?.text(2);
    assert_has(&zone, &[&format!("both register {}", spelled(second.wanted())[0]), "in namespace zone"]);
    assert_eq!(actions_on(&bed, &web, mark), []);
    assert!(bed.cluster.writes_by(USER)?.is_empty() && writes(&bed, 0).iter().all(|call| call.caller != USER));

    let _daemon = leader(&bed, "b").await?;
    wait_binding_gone(&going).await?;
    wait_members(&bed, &arn, first.wanted().into_iter().chain(second.wanted()).chain([foreign])).await?;
    let made = writes(&bed, mark).into_iter().filter(|call| call.outcome == Outcome::Ok).flat_map(|call| {
        let list = if call.action == Action::RegisterTargets { "register" } else { "deregister" };
        spelled(call.targets).into_iter().map(move |target| (call.group.clone().unwrap_or_default(), list, target))
    });
    assert_eq!(made.collect::<BTreeSet<_>>(), planned(&plan));
    shell.run("plan").await?.text(0);

    // A pod that is swapped, and synced, between the cluster's list and a slow read is no pending change.
    shell.config("patient.yaml", json!({"aws": {"callTimeout": "50s"}, "leader": {"leaseDuration": "1m"}}))?;
    let held = bed.aws.inject(Fault::new(Effect::HoldRequest).caller(USER).group(web.arn()));
    let churn = async {
        until("the read has left", async || held.hits() > 0).await?;
        // This is how long a read takes to count as slow.
        let slow = tokio::time::sleep(std::time::Duration::from_secs(5));
        swap_pod(&web).await?;
        web.wait_in_sync().await?;
        slow.await;
        held.release();
        Ok(())
    };
    tokio::try_join!(shell.run("plan --config patient.yaml"), churn)?.0.text(0);
    Ok(())
}

#[tokio::test]
async fn it_never_calls_a_binding_fine_that_it_could_not_evaluate() -> Result<()> {
    let bed = bed().await?;
    let (web, denied, lost) = (app(&bed, "web", 1).await?, app(&bed, "denied", 1).await?, app(&bed, "lost", 1).await?);
    web.preregister();
    bed.aws.delete_group(lost.arn());
    bed.aws.inject(refusal(403, "AccessDenied").group(denied.arn()).action(Action::DescribeTargetHealth));
    // As before tgsync is installed.
    let crds = Api::<CustomResourceDefinition>::all(bed.cluster.client());
    crds.delete("targetgroupsyncs.tgsync.dev", &Default::default()).await?;
    until("records are not served", async || records(&bed, &web).list(&Default::default()).await.is_err()).await?;
    let shell = Shell::of(&bed).await?;
    let text = shell.run("plan").await?.text(3);
    assert_has(
        &text,
        &["shop/denied AccessDenied", "shop/lost TargetGroupNotFound", "2 of 3 bindings in all namespaces could not"],
    );
    assert!(!text.contains("Nothing to do"), "{text}");

    let throttled = bed.aws.inject(refusal(400, "Throttling").group(web.arn()).action(Action::DescribeTargetHealth));
    assert_has(&shell.run("plan --timeout 5s").await?.text(3), &["shop/web its group was not read in time"]);
    throttled.release();

    // An older binding in another namespace keeps the group, and `-n` must not hide it.
    let late = App::unbound(&bed, "zone", "late").await?;
    late.scale(1).await?;
    late.bind_with(json!({"targetGroupARN": web.arn()})).await?;
    assert_has(&shell.run("plan -n zone").await?.text(0), &["zone/late Conflict: the older binding shop/web"]);
    let rule = |resource| json!([{"apiGroups": ["*"], "resources": [resource], "verbs": ["list"]}]);
    grant(&bed, "tenant", None, rule("nodes")).await?;
    grant(&bed, "tenant", Some("zone"), rule("*")).await?;
    shell.kubeconfig("tenant", &bed, |it| it["users"][0]["user"]["as"] = "tenant".into())?;
    let partial = shell.run("plan -n zone --kubeconfig tenant").await?.text(0);
    assert_has(&partial, &["Only namespace zone could be listed", "zone/late ForeignTargets: nothing is written"]);

    // The config's rules apply: assist keeps away from a binding that LBC has not adopted.
    bed.aws.set_members(web.arn(), []);
    assert_has(&shell.run("plan -n shop").await?.text(2), &["shop/web web register", "This plan is incomplete"]);
    shell.config("assist.yaml", json!({"mode": "assist"}))?;
    assert_has(
        &shell.run("plan -n shop --config assist.yaml").await?.text(0),
        &["shop/web LeftToLbc", "leaves 3 of them to LBC"],
    );
    Ok(())
}
