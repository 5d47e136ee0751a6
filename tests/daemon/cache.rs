//! Every replica knows the account's groups, with the tagging API or without it.

use crate::support::*;

async fn wait_cached(daemon: &Daemon, source: &str, groups: f64) -> Result<()> {
    let cached = async || metric(daemon, "tgsync_cache_groups", &[("source", source)]).await == groups;
    until(&format!("{groups} groups are cached from {source}"), cached).await
}

#[tokio::test]
async fn a_standby_pages_through_both_apis_and_later_needs_no_lookup() -> Result<()> {
    let bed = bed_with(Settings { short_tagging_pages: true, ..Settings::default() }).await?;
    for number in 0..450 {
        bed.aws.create_group(GroupSpec::ip(format!("other-{number}")));
    }
    bed.aws.create_group(GroupSpec::ip("untagged").untagged());
    let app = unbound(&bed, "web", 1).await?;
    let (first, second) = (leader(&bed, "a").await?, standby(&bed, "b").await?);
    wait_cached(&second, "tagging", 451.0).await?;
    wait_cached(&second, "describe", 452.0).await?;
    stop(&first).await?;

    let mark = bed.aws.journal_len();
    app.bind_with(json!({"targetGroupName": "web"})).await?;
    app.wait_in_sync().await?;
    let calls = bed.aws.journal_since(mark);
    assert!(calls.iter().all(|call| call.action != Action::DescribeTargetGroups), "{calls:?}");
    assert_eq!(metric(&second, "tgsync_cache_lookups_total", &[("result", "hit")]).await, 1.0);
    Ok(())
}

#[tokio::test]
async fn everything_works_while_the_tagging_api_is_denied() -> Result<()> {
    let bed = bed().await?;
    let denied = bed.aws.inject(refusal(400, "AccessDeniedException").action(Action::GetResources));
    let early = app(&bed, "early", 1).await?;
    let daemon = leader(&bed, "a").await?;
    assert!(early.is_in_sync() && denied.hits() > 0);
    app(&bed, "late", 1).await?.wait_in_sync().await?;
    assert_eq!(daemon.get("/readyz").await?.0, 200);
    Ok(())
}

#[tokio::test]
async fn a_deleted_group_that_the_tagging_api_still_lists_is_not_believed() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 1).await?;
    bed.aws.delete_group(app.arn());
    let daemon = bed.daemon("a", no_audit()).await?;
    wait_cached(&daemon, "tagging", 1.0).await?;
    wait_reason(&bed, &app, "TargetGroupNotFound").await?;
    assert_eq!(actions_on(&bed, &app, 0).iter().filter(|action| **action != Action::DescribeTargetGroups).count(), 0);
    Ok(())
}

#[tokio::test]
async fn a_group_that_is_made_again_under_its_name_is_filled_without_the_audit_tagged_or_not() -> Result<()> {
    let bed = bed().await?;
    let config = json!({"audit": {"enabled": false}, "cache": {"refreshInterval": "1s"}});
    let _daemon = bed.daemon("a", config).await?;
    for spec in [GroupSpec::ip("tagged-group"), GroupSpec::ip("untagged-group").untagged()] {
        let app = unbound(&bed, &spec.name.replace("-group", ""), 2).await?;
        let old = bed.aws.create_group(spec.clone());
        app.bind_with(json!({"targetGroupName": spec.name})).await?;
        wait_members(&bed, &old, app.wanted()).await?;
        wait_reason(&bed, &app, "Synced").await?;
        bed.aws.delete_group(&old);
        wait_members(&bed, &bed.aws.create_group(spec), app.wanted()).await?;
    }
    Ok(())
}
