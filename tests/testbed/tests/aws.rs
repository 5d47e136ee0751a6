//! The simulator, as the real SDK sees it.

use std::collections::BTreeSet;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_elasticloadbalancingv2 as elb;
use aws_sdk_resourcegroupstagging as tagging;
use elb::config::Credentials;
use elb::error::ProvideErrorMetadata;
use elb::types::{TargetDescription, TargetGroupIpAddressTypeEnum, TargetTypeEnum};
use tagging::types::TagFilter;
use testbed::aws::{Action, Aws, Effect, Fault, GroupSpec, Health, Outcome, Quota, REGION, Settings, Target, VPC_ID};

const CALLER: &str = "sdk";

/// A simulator with no latency or limits and one group, and clients for it.
#[derive(Clone)]
struct Account {
    aws: Aws,
    config: SdkConfig,
    elb: elb::Client,
    tagging: tagging::Client,
    group: String,
}

impl Account {
    async fn start() -> Self {
        let aws = Aws::start(Settings { latency: Duration::ZERO, ..Settings::unlimited() }).await.unwrap();
        let credentials = Credentials::new(CALLER, "secret", None, None, "test");
        let config = aws_config::defaults(BehaviorVersion::latest())
            .region(Region::new(REGION))
            .endpoint_url(aws.url())
            .credentials_provider(credentials)
            .retry_config(RetryConfig::disabled())
            .load()
            .await;
        let group = aws.create_group(GroupSpec::ip("web"));
        Self { aws, elb: elb::Client::new(&config), tagging: tagging::Client::new(&config), config, group }
    }

    async fn register(&self, ids: &[&str]) -> Result<(), String> {
        self.register_in(&self.group, ids.iter().map(|id| description(id, None)).collect()).await
    }

    async fn register_in(&self, group: &str, targets: Vec<TargetDescription>) -> Result<(), String> {
        code(self.elb.register_targets().target_group_arn(group).set_targets(Some(targets)).send().await)
    }

    async fn deregister(&self, id: &str) -> Result<(), String> {
        code(self.elb.deregister_targets().target_group_arn(&self.group).targets(description(id, None)).send().await)
    }

    /// `ID STATE` for the target asked for, or for all.
    async fn health(&self, asked: Option<&str>) -> Vec<String> {
        let asked = asked.map(|id| vec![description(id, None)]);
        let reply =
            self.elb.describe_target_health().target_group_arn(&self.group).set_targets(asked).send().await.unwrap();
        let line = |entry: &elb::types::TargetHealthDescription| {
            Some(format!("{} {}", entry.target()?.id()?, entry.target_health()?.state()?))
        };
        reply.target_health_descriptions().iter().map(|entry| line(entry).unwrap()).collect()
    }

    fn members(&self) -> BTreeSet<Target> {
        self.aws.members(&self.group)
    }
}

fn description(id: &str, zone: Option<&str>) -> TargetDescription {
    TargetDescription::builder().id(id).port(8080).set_availability_zone(zone.map(str::to_owned)).build()
}

fn target(id: &str) -> Target {
    Target::new(id, 8080)
}

fn code<T>(result: Result<T, impl ProvideErrorMetadata>) -> Result<(), String> {
    result.map(drop).map_err(|error| error.code().unwrap_or("no code").to_owned())
}

fn failed(code: &str) -> Result<(), String> {
    Err(code.to_owned())
}

async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll).await.expect("the condition never held");
}

#[tokio::test]
async fn targets_are_registered_described_and_drained() {
    let account = Account::start().await;
    account.aws.configure(|settings| settings.health_check_delay = Duration::MAX);
    account.register(&["10.0.0.1", "10.0.0.2", "10.0.0.3"]).await.unwrap();
    account.aws.set_health(&account.group, &target("10.0.0.2"), Health::UnhealthyDraining);
    account.deregister("10.0.0.3").await.unwrap();
    account.deregister("10.0.0.9").await.unwrap();

    assert_eq!(account.health(None).await, ["10.0.0.1 initial", "10.0.0.2 unhealthy.draining", "10.0.0.3 draining"]);
    assert_eq!(account.health(Some("10.0.0.9")).await, ["10.0.0.9 unused"]);
    assert_eq!(account.members(), [target("10.0.0.1"), target("10.0.0.2")].into());
    assert_eq!(account.aws.draining(&account.group), [target("10.0.0.3")].into());

    let call = &account.aws.journal()[1];
    assert_eq!((call.caller.as_str(), call.action), (CALLER, Action::DeregisterTargets));
    assert_eq!(call.group.as_ref(), Some(&account.group));
    assert_eq!(call.targets, [target("10.0.0.3")]);
    assert!(call.outcome == Outcome::Ok && call.applied.is_some());
}

#[tokio::test]
async fn one_bad_target_fails_its_batch() {
    let account = Account::start().await;
    account.aws.refuse_target("10.0.0.2");
    assert_eq!(account.register(&["10.0.0.1", "10.0.0.2"]).await, failed("InvalidTarget"));
    assert_eq!(account.register(&["10.0.0.1", "<&>"]).await, failed("ValidationError"));
    assert_eq!(account.members(), [].into());
    account.aws.accept_target("10.0.0.2");
    assert_eq!(account.register(&["10.0.0.1", "10.0.0.2"]).await, Ok(()));
}

#[tokio::test]
async fn addresses_zones_and_families_are_checked() {
    let account = Account::start().await;
    let v4 = &account.group;
    let v6 = &account.aws.create_group(GroupSpec::ip("v6").ipv6());
    let nodes = &account.aws.create_group(GroupSpec::instance("nodes"));
    for (group, id, zone, accepted) in [
        (v4, "10.0.0.1", Some("all"), false),
        (v4, "10.0.0.1", Some("us-east-1b"), true),
        (v4, "10.0.0.1", Some("eu-west-1a"), false),
        (v4, "100.64.0.1", None, false),
        (v4, "100.64.0.1", Some("all"), true),
        (v4, "203.0.113.1", Some("all"), false),
        (v4, "fd00::1", None, false),
        (v6, "10.0.0.1", None, false),
        (v6, "fd00:0::1", None, true),
        (nodes, "i-0123456789abcdef0", None, true),
        (nodes, "i-0123456789abcdef0", Some("all"), false),
        (nodes, "10.0.0.1", None, false),
    ] {
        let expected = if accepted { Ok(()) } else { failed("ValidationError") };
        let result = account.register_in(group, vec![description(id, zone)]).await;
        assert_eq!(result, expected, "{id} in {zone:?}");
    }
    assert_eq!(account.aws.members(v6), [target("fd00::1")].into());
}

#[tokio::test]
async fn groups_are_described_in_pages_and_batches() {
    let account = Account::start().await;
    let arns: Vec<_> = (0..21).map(|n| account.aws.create_group(GroupSpec::instance(format!("g{n}")).ipv6())).collect();
    let describe = || account.elb.describe_target_groups();

    let pages = describe().page_size(11).into_paginator().send().try_collect().await.unwrap();
    assert_eq!(pages.iter().map(|page| page.target_groups().len()).collect::<Vec<_>>(), [11, 11]);

    let named = describe().names("g3").send().await.unwrap();
    let [group] = named.target_groups() else { panic!("{named:?}") };
    assert_eq!(group.target_group_arn(), Some(arns[3].as_str()));
    assert_eq!(group.vpc_id(), Some(VPC_ID));
    assert_eq!(group.target_type(), Some(&TargetTypeEnum::Instance));
    assert_eq!(group.ip_address_type(), Some(&TargetGroupIpAddressTypeEnum::Ipv6));

    let by_arn = |count: usize| describe().set_target_group_arns(Some(arns[..count].to_vec())).send();
    assert_eq!(code(by_arn(21).await), failed("ValidationError"));
    assert_eq!(code(by_arn(20).await), Ok(()));
    account.aws.delete_group(&arns[0]);
    assert!(by_arn(20).await.unwrap_err().into_service_error().is_target_group_not_found_exception());
}

#[tokio::test]
async fn the_tagging_api_omits_untagged_groups_and_lists_deleted_ones() {
    let account = Account::start().await;
    account.aws.create_group(GroupSpec::ip("bare").untagged());
    let former = account.aws.create_group(GroupSpec::ip("former").formerly_tagged());
    let gone = account.aws.create_group(GroupSpec::ip("gone").tag("team", "a&b"));
    let tags = account.elb.describe_tags().resource_arns(&gone).send().await.unwrap();
    assert_eq!(tags.tag_descriptions()[0].tags()[1].value(), Some("a&b"));
    account.aws.delete_group(&gone);

    let query = || account.tagging.get_resources().resource_type_filters("elasticloadbalancing:targetgroup");
    let listed = query().resources_per_page(2).into_paginator().items().send().try_collect().await.unwrap();
    let arns: Vec<_> = listed.iter().filter_map(|resource| resource.resource_arn()).collect();
    assert_eq!(arns, [&former, &gone, &account.group]);

    let filtered = query().tag_filters(TagFilter::builder().key("team").values("a&b").build()).send().await.unwrap();
    assert_eq!(filtered.resource_tag_mapping_list().len(), 1);
    assert_eq!(filtered.pagination_token(), Some(""));
    assert_eq!(code(query().resource_arn_list(&gone).send().await), failed("InvalidParameterException"));
}

#[tokio::test]
async fn an_empty_bucket_throttles_with_the_configured_code() {
    let account = Account::start().await;
    account.aws.configure(|settings| {
        settings.registration = Some(Quota::new(1, 0.0));
        settings.tagging = Some(Quota::new(1, 0.0));
    });
    account.aws.empty_buckets();
    assert_eq!(account.register(&["10.0.0.1"]).await, failed("Throttling"));
    account.aws.configure(|settings| settings.throttle_code = "ThrottlingException".into());
    assert_eq!(account.register(&["10.0.0.1"]).await, failed("ThrottlingException"));
    assert_eq!(code(account.tagging.get_resources().send().await), failed("ThrottledException"));
    assert!(account.aws.journal().iter().all(|call| call.outcome == Outcome::Throttled));
    account.aws.fill_buckets();
    assert_eq!(account.register(&["10.0.0.1"]).await, Ok(()));
}

#[tokio::test]
async fn a_fault_hits_only_the_calls_it_names() {
    let account = Account::start().await;
    let denied = || Fault::new(Effect::Error { status: 403, code: "AccessDenied".into() });
    let others = [denied().caller("other"), denied().group("other")].map(|fault| account.aws.inject(fault));
    let once =
        account.aws.inject(denied().action(Action::RegisterTargets).caller(CALLER).group(&account.group).times(1));
    assert_eq!(account.deregister("10.0.0.1").await, Ok(()));
    assert_eq!(account.register(&["10.0.0.1"]).await, failed("AccessDenied"));
    assert_eq!(account.register(&["10.0.0.1"]).await, Ok(()));
    assert_eq!([others[0].hits(), others[1].hits(), once.hits()], [0, 0, 1]);
    assert_eq!(account.aws.journal()[1].outcome, Outcome::Error("AccessDenied".into()));
}

#[tokio::test]
async fn a_held_reply_follows_its_effect() {
    let account = Account::start().await;
    let hold = account.aws.inject(Fault::new(Effect::HoldReply));
    let client = account.clone();
    let call = tokio::spawn(async move { client.register(&["10.0.0.1"]).await });
    until(|| hold.hits() == 1).await;
    assert_eq!(account.members(), [target("10.0.0.1")].into());
    assert!(!call.is_finished());
    hold.release();
    assert_eq!(call.await.unwrap(), Ok(()));
    assert_eq!(account.deregister("10.0.0.1").await, Ok(()));
    assert_eq!(hold.hits(), 1);
}

#[tokio::test]
async fn a_held_request_lands_after_its_client_has_gone() {
    let account = Account::start().await;
    let hold = account.aws.inject(Fault::new(Effect::HoldRequest).times(1));
    let client = account.clone();
    let call = tokio::spawn(async move { client.register(&["10.0.0.1"]).await });
    until(|| hold.hits() == 1).await;
    call.abort();
    assert!(call.await.is_err());
    assert!(account.health(None).await.is_empty());
    assert_eq!(account.aws.journal()[0].outcome, Outcome::Pending);
    hold.release();
    until(|| account.members() == [target("10.0.0.1")].into()).await;
}

#[tokio::test]
async fn an_assumed_role_registers_quic_targets_in_its_own_account() {
    const OTHER: &str = "210987654321";
    const SERVER_ID: &str = "0x0123456789abcdef";
    let account = Account::start().await;
    let role = account.aws.create_role(OTHER, "sync", Some("secret"));
    let group = account.aws.create_group(GroupSpec::ip("web").in_account(OTHER).protocol("QUIC"));
    let provider = AssumeRoleProvider::builder(role).session_name("prod").external_id("secret");
    let provider = provider.configure(&account.config).build().await;
    let config = elb::config::Builder::from(&account.config).credentials_provider(provider);
    let guest = elb::Client::from_conf(config.build());

    let sent = TargetDescription::builder()
        .id("10.0.0.1")
        .port(443)
        .availability_zone("us-east-1b")
        .quic_server_id(SERVER_ID)
        .build();
    guest.register_targets().target_group_arn(&group).targets(sent.clone()).send().await.unwrap();
    let health = guest.describe_target_health().target_group_arn(&group).send().await.unwrap();
    assert_eq!(health.target_health_descriptions()[0].target(), Some(&sent));
    assert_eq!(account.register_in(&group, vec![sent]).await, failed("TargetGroupNotFound"));

    let journal = account.aws.journal();
    assert_eq!(journal[0].action, Action::AssumeRole);
    assert_eq!((journal[1].caller.as_str(), journal[1].account.as_str()), (CALLER, OTHER));
}
