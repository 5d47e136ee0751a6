//! Groups in other accounts and other VPCs.

use std::time::Duration;

use testbed::aws::ACCOUNT;

use crate::support::*;

const OTHER: &str = "210987654321";
const SECRET: &str = "a-secret-external-id";

fn zone_lookups(bed: &Testbed) -> usize {
    bed.aws.journal().iter().filter(|call| call.action == Action::DescribeVpcs).count()
}

#[tokio::test]
async fn a_role_reaches_another_account_with_its_external_id_and_is_assumed_again_in_time() -> Result<()> {
    let bed = bed_with(Settings { session_lifetime: Duration::from_secs(4), ..Settings::default() }).await?;
    let role = bed.aws.create_role(OTHER, "shop", Some(SECRET));
    // The application's own group has the same name, in tgsync's account.
    let (app, arn) = (unbound(&bed, "web", 1).await?, bed.aws.create_group(GroupSpec::ip("web").in_account(OTHER)));
    app.bind_with(
        json!({"targetGroupName": "web", "iamRoleArnToAssume": role, "assumeRoleExternalId": format!("not-{SECRET}")}),
    )
    .await?;
    let daemon = bed.daemon("a", json!({"audit": {"interval": "1s"}, "log": {"level": "debug"}})).await?;
    assert!(wait_reason(&bed, &app, "AccessDenied").await?.contains("assumeRoleExternalId"));

    patch(&app.bindings(), "web", json!({"spec": {"assumeRoleExternalId": SECRET}})).await?;
    wait_members(&bed, &arn, app.wanted()).await?;
    until("the role has been assumed again", async || bed.aws.sessions().len() >= 3).await?;
    swap_pod(&app).await?;
    wait_members(&bed, &arn, app.wanted()).await?;
    assert!(bed.aws.sessions().iter().all(|session| session.name == "AWS-LBC-test"));
    assert_eq!(bed.aws.members(app.arn()), [].into());
    let published = [daemon.log(), record(&bed, &app).await.to_string(), daemon.metrics().await?.text().into()];
    assert!(published.iter().all(|text| !text.contains(SECRET)));

    delete_binding(&app).await?;
    wait_binding_gone(&app).await?;
    assert_eq!(bed.aws.members(&arn), [].into());
    Ok(())
}

#[tokio::test]
async fn each_account_has_buckets_of_its_own_whichever_role_leads_there() -> Result<()> {
    let bed = bed().await?;
    let mut apps = Vec::new();
    for (name, account) in [("plain", None), ("same", Some(ACCOUNT)), ("other", Some(OTHER))] {
        let app = unbound(&bed, name, 0).await?;
        let arn = bed.aws.create_group(GroupSpec::ip(format!("{name}-group")).in_account(account.unwrap_or(ACCOUNT)));
        let role = account.map(|account| bed.aws.create_role(account, name, None));
        app.bind_with(json!({"targetGroupARN": arn, "iamRoleArnToAssume": role})).await?;
        apps.push((app, arn));
    }
    let one_write = json!({"rateLimits": {"registration": {"perSecond": 0.01, "burst": 1}}});
    let daemon = leader_with(&bed, "a", one_write).await?;
    apps[0].0.scale(1).await?;
    wait_members(&bed, &apps[0].1, apps[0].0.wanted()).await?;
    apps[1].0.scale(1).await?;
    apps[2].0.scale(1).await?;
    wait_members(&bed, &apps[2].1, apps[2].0.wanted()).await?;
    assert_eq!(metric(&daemon, "tgsync_queue_depth", &[("class", "no_live_target")]).await, 1.0);
    assert_eq!(writes(&bed, 0).len(), 2);
    Ok(())
}

#[tokio::test]
async fn only_addresses_outside_the_vpc_get_a_zone() -> Result<()> {
    let bed = bed().await?;
    let inside = app(&bed, "inside", 1).await?;
    let _daemon = leader(&bed, "a").await?;
    assert_eq!(
        (bed.aws.zone_of(inside.arn(), &inside.pods()[0].target()).as_deref() == Some("all"), zone_lookups(&bed)),
        (false, 0)
    );

    let vpc = bed.aws.create_vpc(ACCOUNT, &["172.16.0.0/16"]);
    let cases = [
        (GroupSpec::ip("all").in_vpc(&vpc), "all"),
        (GroupSpec::ip("zonal").in_vpc(&vpc).cross_zone_off(), "us-east-1a"),
    ];
    for (number, (group, zone)) in cases.into_iter().enumerate() {
        let (app, arn) = (unbound(&bed, &format!("mixed-{number}"), 2).await?, bed.aws.create_group(group));
        let mut pods = app.pods();
        pods[1].ip = "172.16.0.9".into();
        app.publish(&pods).await?;
        app.bind_with(json!({"targetGroupARN": arn})).await?;
        wait_members(&bed, &arn, app.wanted()).await?;
        assert_eq!(bed.aws.zone_of(&arn, &pods[0].target()).as_deref(), Some(zone));
        assert_ne!(bed.aws.zone_of(&arn, &pods[1].target()).as_deref(), Some("all"));
        app.publish(&[]).await?;
        wait_members(&bed, &arn, []).await?;
    }
    assert_eq!(zone_lookups(&bed), 1);
    Ok(())
}

#[tokio::test]
async fn in_a_vpc_that_tgsync_cannot_see_every_address_gets_the_zone_all() -> Result<()> {
    let bed = bed().await?;
    let vpc = bed.aws.create_vpc(OTHER, &["172.16.0.0/16"]);
    let arn = bed.aws.create_group(GroupSpec::ip("far").in_account(OTHER).in_vpc(vpc));
    let app = unbound(&bed, "web", 1).await?;
    app.bind_with(json!({"targetGroupARN": arn, "iamRoleArnToAssume": bed.aws.create_role(OTHER, "shop", None)}))
        .await?;
    let _daemon = leader(&bed, "a").await?;
    assert_eq!(bed.aws.zone_of(&arn, &app.pods()[0].target()).as_deref(), Some("all"));
    Ok(())
}

#[tokio::test]
async fn a_newer_binding_does_not_take_a_group_while_the_older_is_still_assuming_its_role() -> Result<()> {
    let bed = bed().await?;
    let (older, newer) = (unbound(&bed, "a-older", 1).await?, unbound(&bed, "newer", 1).await?);
    older.preregister();
    older
        .bind_with(
            json!({"targetGroupARN": older.arn(), "iamRoleArnToAssume": bed.aws.create_role(ACCOUNT, "shop", None)}),
        )
        .await?;
    newer.bind_with(json!({"targetGroupARN": older.arn()})).await?;
    let slow = bed.aws.inject(Fault::new(Effect::HoldReply).action(Action::AssumeRole));
    let bystander = app(&bed, "bystander", 1).await?;
    let _daemon = bed.daemon("a", no_audit()).await?;
    wait_reason(&bed, &bystander, "Synced").await?;
    slow.release();
    wait_reason(&bed, &newer, "Conflict").await?;
    assert!(older.is_in_sync() && actions_on(&bed, &older, 0).iter().all(|action| !action.is_write()));
    Ok(())
}

#[tokio::test]
async fn roles_share_one_pool_of_connections() -> Result<()> {
    const ROLES: usize = 30;
    let bed = bed().await?;
    let mut apps = Vec::new();
    for number in 0..ROLES {
        apps.push(unbound(&bed, &format!("app-{number}"), 0).await?);
    }
    let daemon = leader(&bed, "a").await?;
    let before = daemon.open_descriptors()?;
    for (number, app) in apps.iter().enumerate() {
        let account = format!("2{number:011}");
        let arn = bed.aws.create_group(GroupSpec::ip(app.name()).in_account(&account));
        let role = bed.aws.create_role(&account, "shop", None);
        app.bind_with(json!({"targetGroupARN": arn, "iamRoleArnToAssume": role})).await?;
    }
    wait_reason(&bed, &apps[ROLES - 1], "Synced").await?;
    daemon.wait_settled().await?;
    assert_eq!(bed.aws.sessions().len(), ROLES);
    assert!(daemon.open_descriptors()? < before + ROLES, "{before}, then {}", daemon.open_descriptors()?);
    Ok(())
}

#[tokio::test]
async fn changes_go_on_while_sts_hangs_and_the_credentials_are_still_good() -> Result<()> {
    let bed = bed_with(Settings { session_lifetime: Duration::from_secs(40), ..Settings::default() }).await?;
    let role = bed.aws.create_role(OTHER, "shop", None);
    let (app, arn) = (unbound(&bed, "web", 2).await?, bed.aws.create_group(GroupSpec::ip("far").in_account(OTHER)));
    app.bind_with(json!({"targetGroupARN": arn, "iamRoleArnToAssume": role})).await?;
    let daemon = leader_with(&bed, "a", json!({"audit": {"interval": "1s"}})).await?;
    let hang = bed.aws.inject(Fault::new(Effect::HoldRequest).action(Action::AssumeRole));
    testbed::wait::until_within(Duration::from_secs(60), "a renewal hangs", async || hang.hits() > 0).await?;
    swap_pod(&app).await?;
    wait_members(&bed, &arn, app.wanted()).await?;
    assert_eq!(bed.aws.sessions().len(), 1);
    assert!(!daemon.log().contains("no answer in time"), "{}", daemon.log_tail());
    Ok(())
}
