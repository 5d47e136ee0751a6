//! The AWS client against moto, an implementation that this project did not write. It confirms
//! how requests are encoded and replies are parsed, and nothing about rates or draining.

use std::collections::BTreeSet;

use aws_sdk_elasticloadbalancingv2::{
    Client, Config,
    config::{BehaviorVersion, Credentials, Region},
    types::{ProtocolEnum, Tag, TargetDescription, TargetTypeEnum},
};
use testbed::{Moto, aws::REGION};

use crate::support::*;

fn client(server: &Moto) -> Client {
    let config = Config::builder().behavior_version(BehaviorVersion::latest()).region(Region::new(REGION));
    let keys = Credentials::new("testing", "testing", None, None, "test");
    Client::from_conf(config.credentials_provider(keys).endpoint_url(server.url()).build())
}

/// moto loads each service at its first call, which takes seconds.
async fn daemon(bed: &Testbed, server: &Moto, mut config: Value) -> Result<Daemon> {
    (config["leader"], config["aws"]) = (json!({"leaseDuration": "1m"}), json!({"callTimeout": "30s"}));
    let env = vec![("AWS_ENDPOINT_URL".to_owned(), server.url())];
    bed.daemon_with("a", config, DaemonOptions { env, ..Default::default() }).await
}

async fn create_group(moto: &Client, vpc: &str, name: &str) -> Result<String> {
    let request = moto.create_target_group().name(name).target_type(TargetTypeEnum::Ip).vpc_id(vpc);
    let tag = Tag::builder().key("team").value("shop").build();
    let created = request.protocol(ProtocolEnum::Tcp).port(80).tags(tag).send().await?;
    Ok(created.target_groups()[0].target_group_arn().unwrap().to_owned())
}

async fn wait_moto_members(moto: &Client, arn: &str, wanted: BTreeSet<Target>) -> Result<()> {
    until("moto has the wanted members", async || {
        let health = moto.describe_target_health().target_group_arn(arn).send().await.unwrap();
        let targets = health.target_health_descriptions().iter().filter_map(|entry| entry.target());
        wanted == targets.map(|it| Target::new(it.id().unwrap(), it.port().unwrap() as u16)).collect()
    })
    .await
}

#[tokio::test]
async fn every_call_that_the_daemon_makes_works_against_moto() -> Result<()> {
    let (bed, server) = tokio::try_join!(bed(), Moto::start())?;
    let moto = client(&server);
    let vpc = server.ec2_value("CreateVpc", &[("CidrBlock", "10.64.0.0/16")], "vpcId").await?;
    let first = create_group(&moto, &vpc, "first").await?;
    let stray = TargetDescription::builder().id("10.9.9.9").port(80).build();
    moto.register_targets().target_group_arn(&first).targets(stray).send().await?;
    let by_arn = unbound(&bed, "by-arn", 3).await?;
    by_arn.bind_with(json!({"targetGroupARN": first})).await?;

    let daemon = daemon(&bed, &server, json!({"sync": {"foreignTargets": "remove"}})).await?;
    wait_moto_members(&moto, &first, by_arn.wanted()).await?;
    until("tags are cached", async || metric(&daemon, "tgsync_cache_groups", &[("source", "tagging")]).await == 1.0)
        .await?;

    let by_name = unbound(&bed, "by-name", 2).await?;
    by_name.bind_with(json!({"targetGroupName": "second"})).await?;
    wait_reason(&bed, &by_name, "TargetGroupNotFound").await?;
    let second = create_group(&moto, &vpc, "second").await?;
    wait_moto_members(&moto, &second, by_name.wanted()).await?;

    delete_binding(&by_arn).await?;
    wait_binding_gone(&by_arn).await?;
    wait_moto_members(&moto, &first, [].into()).await?;
    assert_eq!(bed.aws.journal_len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_role_is_assumed_and_tags_are_read_against_moto() -> Result<()> {
    let (bed, server) = tokio::try_join!(bed(), Moto::start())?;
    let moto = client(&server);
    let vpc = server.ec2_value("CreateVpc", &[("CidrBlock", "10.64.0.0/16")], "vpcId").await?;
    let arn = create_group(&moto, &vpc, "web").await?;
    let role = "arn:aws:iam::123456789012:role/shop";
    let app = unbound(&bed, "web", 2).await?;
    app.bind_with(json!({"targetGroupName": "web", "iamRoleArnToAssume": role, "assumeRoleExternalId": "id"})).await?;

    let tenancy =
        json!({"enabled": true, "rules": [{"namespaces": ["*"], "groupTags": {"team": "shop"}, "roles": [role]}]});
    let daemon = daemon(&bed, &server, json!({"tenancy": tenancy})).await?;
    wait_moto_members(&moto, &arn, app.wanted()).await?;
    assert_eq!(metric(&daemon, "tgsync_aws_calls_total", &[("action", "DescribeTags"), ("outcome", "ok")]).await, 1.0);
    Ok(())
}
