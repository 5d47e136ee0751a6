//! `tgsync pause` and `tgsync resume`.

use super::*;
use crate::rule_support::*;

#[tokio::test]
async fn a_paused_binding_gets_no_write_while_others_do_and_keeps_its_rules() -> Result<()> {
    let bed = bed().await?;
    let (nodes, _) = simple_node(&bed);
    let (web, other) = (bound(&bed, "web", tcp(BLOCK, 80)).await?, bound(&bed, "other", tcp("10.2.0.0/16", 80)).await?);
    let first = leader(&bed, "a").await?;
    let second = standby(&bed, "b").await?;
    let shell = Shell::of(&bed).await?.without("AWS_");
    let paused = shell.run("pause shop/web -o json").await?.json(0);
    assert_eq!((&paused["paused"], &paused["binding"]), (&json!(true), &json!("shop/web")));
    assert_eq!(binding(&web).await["metadata"]["annotations"]["tgsync.dev/paused"], "true");

    let mark = bed.aws.journal_len();
    swap_pod(&web).await?;
    assert_has(&wait_condition(&web, "Ready", "Paused").await?["message"].to_string(), &["tgsync resume shop/web"]);
    stop(&first).await?;
    edit(&other, tcp("10.2.0.0/16", 82)).await?;
    let unchanged = [marked(BLOCK, 80, 80), marked("10.2.0.0/16", 82, 82)];
    wait_rules(&bed, &nodes, &unchanged).await?;
    edit(&web, tcp(BLOCK, 81)).await?;
    swap_pod(&other).await?;
    other.wait_in_sync().await?;
    second.wait_settled().await?;
    assert_eq!(bed.aws.rules(&nodes), unchanged.into());
    assert!(calls_on(&bed, &web, mark).iter().all(|call| !call.action.is_write()));
    assert_eq!(metric(&second, "tgsync_bindings", &[("state", "paused")]).await, 1.0);
    let status = shell.run("status -n shop -o json").await?.json(3);
    assert_eq!((&status["counts"]["paused"], &status["bindings"][0]["name"]), (&json!(1), &json!("web")));
    assert_has(&shell.run("resume --all").await?.text(3), &["Still paused: shop/web."]);

    assert_has(&shell.run("resume web -n shop").await?.text(0), &["Resumed shop/web."]);
    web.wait_in_sync().await?;
    wait_rules(&bed, &nodes, &[marked(BLOCK, 81, 81), marked("10.2.0.0/16", 82, 82)]).await?;

    // A deletion waits too.
    shell.run("pause shop/web").await?.text(0);
    delete_binding(&web).await?;
    wait_observed(&app(&bed, "later", 1).await?).await?;
    assert_eq!(actions_on(&bed, &web, 0).last(), Some(&Action::DescribeTargetHealth));
    assert!(web.is_in_sync());
    shell.run("resume shop/web").await?.text(0);
    wait_binding_gone(&web).await?;
    assert!(bed.aws.members(web.arn()).is_empty());
    Ok(())
}

#[tokio::test]
async fn a_paused_install_writes_nothing_through_a_crash_and_the_loss_of_its_lease() -> Result<()> {
    let bed = bed().await?;
    let shell = Shell::of(&bed).await?.without("AWS_");
    shell.run("pause --all").await?.fails(5, "no Lease of tgsync was found");
    let (nodes, _) = simple_node(&bed);
    let (web, idle) = (bound(&bed, "web", tcp(BLOCK, 80)).await?, app(&bed, "idle", 1).await?);
    let first = leader(&bed, "a").await?;
    let second = standby(&bed, "b").await?;
    let paused = shell.run("pause --all -o json").await?.json(0);
    assert_eq!(paused["installs"], json!([{"lease": "default/tgsync", "confirmed": true}]));

    let mark = bed.aws.journal_len();
    edit(&web, tcp(BLOCK, 81)).await?;
    swap_pod(&web).await?;
    wait_reason(&bed, &web, "Paused").await?;
    first.kill()?;
    second.wait_leader().await?;
    let leases = Api::<Lease>::namespaced(bed.cluster.client(), "default");
    leases.delete("tgsync", &Default::default()).await?;
    until("the Lease is back", async || leases.get("tgsync").await.is_ok()).await?;
    let late = app(&bed, "late", 1).await?;
    wait_reason(&bed, &late, "Paused").await?;
    let status = shell.run("status -A").await?.text(3);
    assert_has(&status, &["the install is paused", "shop/idle paused", "3 paused"]);
    assert_eq!(wait_condition(&idle, "Ready", "Synced").await?["status"], "True");
    assert_has(&shell.run("resume shop/web").await?.text(3), &["Still paused: its whole install."]);
    assert!(writes(&bed, mark).is_empty() && rule_writes(&bed, mark).is_empty());

    shell.run("resume --all").await?.text(0);
    web.wait_in_sync().await?;
    late.wait_in_sync().await?;
    wait_rules(&bed, &nodes, &[marked(BLOCK, 81, 81)]).await?;
    for line in ["pause", "pause shop/web --all", "resume --all -n shop"] {
        shell.run(line).await?.fails(64, "error:");
    }
    shell.run("pause shop/wbe").await?.fails(4, "did you mean shop/web?");
    Ok(())
}
