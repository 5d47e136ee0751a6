//! `tgsync resync`.

use super::*;

#[tokio::test]
async fn the_leader_reads_the_group_again_and_drops_no_wanted_target() -> Result<()> {
    let bed = bed().await?;
    let (web, idle) = (app(&bed, "web", 3).await?, app(&bed, "idle", 1).await?);
    let (rival, arn) = (unbound(&bed, "zrival", 1).await?, bed.aws.create_group(GroupSpec::ip("both")));
    let (first, second) = (unbound(&bed, "first", 1).await?, unbound(&bed, "second", 1).await?);
    for sharer in [&first, &second] {
        sharer.bind_with(json!({"targetGroupARN": arn, "multiClusterTargetGroup": true})).await?;
    }
    let shell = Shell::of(&bed).await?;
    shell.run("resync shop/web").await?.fails(5, "there is no leader");
    let daemon = leader_with(&bed, "a", json!({"audit": {"enabled": false}, "aws": {"readLag": "0s"}})).await?;
    rival.bind_with(json!({"targetGroupARN": web.arn()})).await?;
    wait_reason(&bed, &rival, "Conflict").await?;
    shell.run("resync shop/zrival").await?.fails(3, "Conflict: the older binding shop/web");
    assert_eq!(bed.cluster.writes_by(USER)?, []);

    // Someone has swapped a target in each group, and no audit is there to notice.
    let (stray, missing) = (idle.pods()[0].target(), web.pods()[0].target());
    bed.aws.set_members(web.arn(), web.wanted().into_iter().filter(|it| *it != missing).chain([stray.clone()]));
    set_health(&bed, web.arn(), [web.pods()[1].target()], Health::Healthy);
    bed.aws.set_health(web.arn(), &stray, Health::Unhealthy);
    bed.aws.set_members(&arn, first.wanted().into_iter().chain([stray.clone()]));
    let (mark, no_aws) = (bed.aws.journal_len(), Shell::of(&bed).await?.without("AWS_ACCESS"));
    let (mended, shared, unchanged) = tokio::try_join!(
        shell.run("resync web -n shop"),
        shell.run("resync shop/second -o json"),
        no_aws.run("resync shop/idle"),
    )?;
    let [added, removed] = [missing, stray.clone()].map(|target| spelled([target]).remove(0));
    assert_has(&mended.text(0), &["State: Synced", "Targets: 3", &format!("Added: {added}\nRemoved: {removed}\n")]);
    let shared = &shared.json(0)["result"];
    assert_eq!((&shared["added"], &shared["removed"]), (&json!(spelled(second.wanted())), &json!([])));
    assert_has(&unchanged.text(0), &["Added: none\nRemoved: none", "AWS could not be read from here"]);
    assert!(web.is_in_sync() && bed.aws.members(&arn).contains(&stray));
    assert_eq!(actions_on(&bed, &idle, mark), [Action::DescribeTargetHealth; 2]);
    let removals = writes(&bed, mark).into_iter().filter(|call| call.action == Action::DeregisterTargets);
    assert_eq!(removals.flat_map(|call| call.targets).collect::<Vec<_>>(), [stray]);
    assert!(writes(&bed, 0).iter().all(|call| call.caller != USER));

    // The wait is bounded, and the request outlives it.
    let outage = bed.aws.inject(refusal(500, "InternalFailure").caller("a").group(idle.arn()));
    bed.aws.set_members(idle.arn(), []);
    shell.run("resync shop/idle --timeout 1s").await?.fails(1, "the request is stored, but after 1s");
    outage.release();
    idle.wait_in_sync().await?;

    bed.aws.set_members(web.arn(), []);
    assert_has(&shell.run("resync shop/web --no-wait").await?.text(0), &["Asked the leader"]);
    web.wait_in_sync().await?;
    stop(&daemon).await?;
    shell.run("resync shop/web").await?.fails(5, "default/tgsync has been released");
    Ok(())
}
