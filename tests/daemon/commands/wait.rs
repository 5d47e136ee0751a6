//! `tgsync wait`.

use super::*;

#[tokio::test]
async fn it_returns_once_the_group_matches_the_endpoints_as_they_are_now() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let web = app(&bed, "web", 2).await?;
    let (shell, keyless) = (Shell::of(&bed).await?, Shell::of(&bed).await?.without("AWS_"));
    shell.run("wait shop/web").await?.fails(5, "no leader serves shop/web");
    shell.run("wait shop/wbe").await?.fails(4, "did you mean shop/web?");
    let _daemon = leader(&bed, "a").await?;
    assert_has(&keyless.run("wait shop/web").await?.text(0), &["shop/web matches its endpoints: 2 targets."]);

    // The record still says `Synced` when the wait begins.
    let outage = bed.aws.inject(refusal(503, "ServiceUnavailable").caller("a").group(web.arn()));
    web.scale(3).await?;
    let given_up = keyless.run("wait shop/web --timeout 1s -o json").await?.json(3);
    assert!(given_up["waitingFor"].is_string() && given_up["wanted"] == 3, "{given_up}");
    outage.release();
    let done = keyless.run("wait shop/web -o json").await?.json(0);
    assert!(web.is_in_sync() && done["waitingFor"].is_null() && done["targetGroup"] == web.arn(), "{done}");

    keyless.run("wait shop/web --healthy").await?.fails(1, "--healthy reads the group");
    assert_has(&shell.run("wait shop/web --healthy --timeout 1s").await?.text(3), &["Gave up", "initial"]);
    let mark = bed.aws.journal_len();
    let recover = async {
        until("the command has read the group", async || !calls_on(&bed, &web, mark).is_empty()).await?;
        set_health(&bed, web.arn(), web.wanted(), Health::Healthy);
        Ok(())
    };
    let (ran, ()) = tokio::try_join!(shell.run("wait shop/web --healthy -o json"), recover)?;
    assert_eq!(ran.json(0)["healthy"], 3);

    // Only AWS can show what someone else has done.
    bed.aws.set_members(web.arn(), []);
    assert_has(
        &shell.run("wait shop/web --timeout 1s").await?.text(3),
        &["AWS does not list", "tgsync resync shop/web"],
    );
    let idle = app(&bed, "idle", 0).await?;
    shell.run(&format!("wait shop/{}", idle.name())).await?.text(0);
    assert_has(&shell.run("wait shop/idle --healthy --timeout 1s").await?.text(3), &["has no pods"]);
    assert_eq!(bed.cluster.writes_by(USER)?, []);
    Ok(())
}
