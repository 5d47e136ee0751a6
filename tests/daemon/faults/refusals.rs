//! What refused batches and broken bindings cost, and what they never hold up.

use std::time::Duration;

use super::{BINDINGS, drop_schema};
use crate::support::*;

/// Waits for three such calls, and checks that the pause between them starts at a second and doubles.
async fn assert_retried_slowly(bed: &Testbed, mark: usize, is_retry: impl Fn(&Call) -> bool) -> Result<()> {
    let times = || {
        bed.aws.journal_since(mark).iter().filter(|call| is_retry(call)).map(|call| call.arrived).collect::<Vec<_>>()
    };
    until("there have been three attempts", async || times().len() >= 3).await?;
    let pauses: Vec<Duration> = times().windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(pauses.iter().zip(0..).all(|(pause, number)| pause.as_secs() >= 1 << number), "{pauses:?}");
    Ok(())
}

#[tokio::test]
async fn a_bad_target_is_found_in_few_calls_and_neither_it_nor_a_full_group_holds_up_a_removal() -> Result<()> {
    let bed = bed_with(Settings { names_invalid_targets: false, targets_per_group: 16, ..Settings::default() }).await?;
    let app = app(&bed, "web", 16).await?;
    let mut good = app.pods();
    let bad = good.remove(10);
    bed.aws.refuse_target(&bad.ip);
    let daemon = bed.daemon("a", no_audit()).await?;
    wait_members(&bed, app.arn(), good.iter().map(|pod| pod.target())).await?;
    let is_alone = |call: &Call| call.targets == [bad.target()];
    let search = writes(&bed, 0).into_iter().filter(|call| !is_alone(call)).count();
    assert!(search <= 9, "two calls for each halving, and the first: {search}");
    assert!(wait_reason(&bed, &app, "TargetsRefused").await?.contains(&bad.ip));

    let mark = bed.aws.journal_len();
    good.splice(..2, app.add_pods(2).await?);
    app.publish(&[&good[..], std::slice::from_ref(&bad)].concat()).await?;
    wait_members(&bed, app.arn(), good.iter().map(|pod| pod.target())).await?;
    assert!(writes(&bed, mark).iter().all(|call| is_alone(call) || !call.targets.contains(&bad.target())));
    assert_retried_slowly(&bed, 0, is_alone).await?;
    bed.aws.accept_target(&bad.ip);
    app.wait_in_sync().await?;
    daemon.wait_settled().await?;

    // The group is now full.
    let (mark, mut pods) = (bed.aws.journal_len(), app.pods());
    pods.splice(..2, app.add_pods(2).await?);
    app.publish(&pods).await?;
    app.wait_in_sync().await?;
    assert!(writes(&bed, mark).len() <= 4, "{:?}", actions_on(&bed, &app, mark));

    for fault in [refusal(403, "AccessDenied"), refusal(500, "InternalFailure")] {
        let (failing, leaving) = (bed.aws.inject(fault.action(Action::RegisterTargets)), app.pods()[0].target());
        swap_pod(&app).await?;
        until("the old pod is out", async || !bed.aws.members(app.arn()).contains(&leaving)).await?;
        assert!(failing.hits() > 0);
        failing.release();
        app.wait_in_sync().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_broken_binding_keeps_its_targets_is_retried_slowly_and_can_be_deleted_once_its_group_is_gone() -> Result<()>
{
    let bed = bed().await?;
    drop_schema(&bed, BINDINGS).await?;
    let (garbled, unrecorded) = (app(&bed, "garbled", 1).await?, app(&bed, "unrecorded", 1).await?);
    let (shared, named) = (unbound(&bed, "shared", 1).await?, unbound(&bed, "named", 1).await?);
    shared.bind_with(json!({"targetGroupARN": shared.arn(), "multiClusterTargetGroup": true})).await?;
    named.bind_with(json!({"targetGroupName": "named"})).await?;
    let first = leader(&bed, "a").await?;

    let (denied, mark) = (unbound(&bed, "denied", 1).await?, bed.aws.journal_len());
    let denial = bed.aws.inject(refusal(403, "AccessDenied").group(denied.arn()));
    denied.bind().await?;
    let garble = json!({"spec": {"serviceRef": ["web"], "assumeRoleExternalId": "hush"}});
    until("the CRD takes anything", async || patch(&garbled.bindings(), "garbled", garble.clone()).await.is_ok())
        .await?;
    let message = wait_reason(&bed, &garbled, "InvalidSpec").await?;
    assert!(message.contains("at serviceRef: compare it with the CRD"), "{message}");
    let message = wait_reason(&bed, &denied, "AccessDenied").await?;
    assert!(message.contains("DescribeTargetHealth") && message.contains("IAM policy"), "{message}");
    bed.aws.delete_group(named.arn());
    named.scale(2).await?;
    assert!(wait_reason(&bed, &named, "TargetGroupNotFound").await?.contains("create it, or correct the binding"));
    assert_retried_slowly(&bed, mark, |call| call.group.as_deref() == Some(denied.arn())).await?;
    assert_retried_slowly(&bed, mark, |call| {
        call.action == Action::DescribeTargetGroups && call.outcome != Outcome::Ok
    })
    .await?;
    assert!(garbled.is_in_sync() && calls_on(&bed, &garbled, mark).is_empty());
    denial.release();
    denied.wait_in_sync().await?;

    // The next leader finds the groups gone and the bindings deleted.
    stop(&first).await?;
    records(&bed, &unrecorded).delete("unrecorded", &Default::default()).await?;
    [&garbled, &unrecorded, &shared].iter().for_each(|app| bed.aws.delete_group(app.arn()));
    let doomed = [garbled, unrecorded, shared, named];
    for app in &doomed {
        delete_binding(app).await?;
    }
    let _second = bed.daemon("b", no_audit()).await?;
    for app in &doomed {
        wait_binding_gone(app).await.map_err(|error| error.context(app.name().to_owned()))?;
    }
    let ledger = doomed[0].api::<k8s_openapi::api::core::v1::ConfigMap>().get_opt("aws-lbc-targets-shared").await?;
    assert_eq!(ledger, None);
    Ok(())
}
