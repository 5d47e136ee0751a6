use std::time::Duration;

use super::{Cloud, failed};
use crate::aws::{Filter, Identity, InterfaceSpec, Reply, Request, Rule, Selection, Settings};

fn rule(port: u16, source: &str) -> Rule {
    Rule { protocol: "tcp".into(), from: port, to: port, source: source.into(), description: None }
}

fn authorize(group: &str, rules: &[Rule]) -> Request {
    Request::AuthorizeSecurityGroupIngress { group: group.into(), rules: rules.into() }
}

fn revoke(group: &str, rules: &[Rule]) -> Request {
    Request::RevokeSecurityGroupIngress { group: group.into(), rules: rules.into() }
}

fn filtered(name: &str, values: &[&str]) -> Selection {
    let filter = Filter { name: name.into(), values: values.iter().map(ToString::to_string).collect() };
    Selection { filters: vec![filter], ..Selection::default() }
}

fn by_id(id: &str) -> Selection {
    Selection { ids: vec![id.into()], ..Selection::default() }
}

impl Cloud {
    fn ids(&mut self, request: Request) -> Result<Vec<String>, String> {
        Ok(match self.call(request)? {
            Reply::Instances(page) => page.items.into_iter().map(|item| item.id).collect(),
            Reply::Interfaces(page) => page.items.into_iter().map(|item| item.id).collect(),
            Reply::SecurityGroups(page) => page.items.into_iter().map(|item| item.id).collect(),
            other => panic!("{other:?}"),
        })
    }
}

#[test]
fn only_a_rule_that_exists_takes_a_new_description() {
    let mut cloud = Cloud::new(Settings::default());
    let group = cloud.model.create_security_group("nodes".into(), &[]);
    let described = |port, text: &str| Rule { description: Some(text.into()), ..rule(port, "10.0.0.0/8") };
    let update = |rule| Request::UpdateSecurityGroupRuleDescriptionsIngress { group: group.clone(), rules: vec![rule] };
    cloud.call(authorize(&group, &[described(80, "old")])).unwrap();
    assert_eq!(cloud.call(update(described(81, "new"))), failed("InvalidPermission.NotFound"));
    assert_eq!(cloud.call(update(described(80, &"x".repeat(256)))), failed("InvalidParameterValue"));
    assert_eq!(cloud.call(update(described(80, "new"))), Ok(Reply::Done));
    assert_eq!(cloud.model.rules(&group), [described(80, "new")].into());
}

#[test]
fn rules_change_all_or_not_at_all() {
    let mut cloud = Cloud::new(Settings::default());
    let group = cloud.model.create_security_group("nodes".into(), &[]);
    let (held, new) = (rule(80, "10.0.0.0/8"), rule(443, &group));
    let marked = Rule { description: Some("marked".into()), ..held.clone() };
    cloud.model.add_rule(&group, held.clone());
    for (request, code) in [
        (authorize(&group, &[new.clone(), marked.clone()]), "InvalidPermission.Duplicate"),
        (authorize(&group, &[new.clone(), new.clone()]), "InvalidParameterValue"),
        (authorize(&group, &[new.clone(), rule(80, "sg-0bad")]), "InvalidGroup.NotFound"),
        (revoke(&group, &[held.clone(), new.clone()]), "InvalidPermission.NotFound"),
        (revoke("sg-0bad", std::slice::from_ref(&held)), "InvalidGroup.NotFound"),
    ] {
        assert_eq!(cloud.call(request), failed(code));
        assert_eq!(cloud.model.rules(&group), [held.clone()].into());
    }
    cloud.call(authorize(&group, std::slice::from_ref(&new))).unwrap();
    cloud.call(revoke(&group, &[marked])).unwrap();
    assert_eq!(cloud.model.rules(&group), [new].into());
}

#[test]
fn the_rule_quota_holds_for_each_family() {
    let mut cloud = Cloud::new(Settings { rules_per_security_group: 2, ..Settings::default() });
    let group = cloud.model.create_security_group("nodes".into(), &[]);
    cloud.call(authorize(&group, &[rule(1, &group), rule(1, "10.0.0.0/8"), rule(1, "fd00::/8")])).unwrap();
    for source in [&group, "10.0.0.0/8", "fd00::/8"] {
        assert_eq!(cloud.call(authorize(&group, &[rule(2, source)])), failed("RulesPerSecurityGroupLimitExceeded"));
    }
}

#[test]
fn interfaces_are_found_by_address_but_not_by_prefix() {
    let mut cloud = Cloud::new(Settings::default());
    cloud.model.create_interface(InterfaceSpec::default());
    let eni = cloud.model.create_interface(InterfaceSpec {
        instance: Some(("i-0a".into(), 0)),
        addresses: vec!["10.0.0.1".into(), "fd00::1".into()],
        prefixes: vec!["10.0.1.0/28".into()],
        ..InterfaceSpec::default()
    });
    for (selection, expected) in [
        (filtered("addresses.private-ip-address", &["10.0.0.9", "10.0.0.1"]), Ok(vec![eni.clone()])),
        (filtered("ipv6-addresses.ipv6-address", &["fd00::1"]), Ok(vec![eni.clone()])),
        (filtered("attachment.instance-id", &["i-0a"]), Ok(vec![eni.clone()])),
        (filtered("addresses.private-ip-address", &["10.0.1.1", "fd00::1"]), Ok(vec![])),
        (filtered("vpc-id", &["vpc-0"; 201]), failed("FilterLimitExceeded")),
        (filtered("colour", &["red"]), failed("InvalidParameterValue")),
        (by_id("eni-0bad"), failed("InvalidNetworkInterfaceID.NotFound")),
    ] {
        assert_eq!(cloud.ids(Request::DescribeNetworkInterfaces(selection)), expected);
    }
    let instances = filtered("instance-id", &["i-0a", "i-0b"]);
    assert_eq!(cloud.ids(Request::DescribeInstances(instances)).unwrap(), ["i-0a"]);
    assert_eq!(cloud.ids(Request::DescribeInstances(by_id("i-0b"))), failed("InvalidInstanceID.NotFound"));
}

#[test]
fn security_groups_are_filtered_and_paged() {
    let mut cloud = Cloud::new(Settings::default());
    for n in 0..5 {
        cloud.model.create_security_group(format!("other-{n}"), &[]);
    }
    let last = cloud.model.create_security_group("nodes".into(), &[("cluster/a", "owned")]);
    cloud.model.add_rule(&last, rule(80, "10.0.0.0/8"));
    let first_page = Selection { max_results: Some(5), ..Selection::default() };
    let Ok(Reply::SecurityGroups(page)) = cloud.call(Request::DescribeSecurityGroups(first_page.clone())) else {
        panic!("no first page");
    };
    for selection in [
        Selection { token: page.next_token, ..first_page },
        filtered("tag:cluster/a", &["shared", "owned"]),
        filtered("tag-key", &["cluster/*"]),
        filtered("ip-permission.cidr", &["10.0.0.0/8"]),
        by_id(&last),
    ] {
        assert_eq!(cloud.ids(Request::DescribeSecurityGroups(selection)), Ok(vec![last.clone()]));
    }
    let both = Selection { max_results: Some(5), ..by_id(&last) };
    assert_eq!(cloud.call(Request::DescribeSecurityGroups(both)), failed("InvalidParameterCombination"));
}

#[test]
fn each_action_has_a_bucket() {
    let mut cloud = Cloud::new(Settings::default());
    let home = Identity::permanent("home");
    let requests = [
        Request::DescribeInstances(by_id("i-0a")),
        Request::DescribeNetworkInterfaces(by_id("eni-0a")),
        Request::DescribeInstances(Selection::default()),
        authorize("sg-0a", &[]),
        revoke("sg-0a", &[]),
    ];
    assert_eq!(requests.each_ref().map(|request| cloud.burst(&home, request)), [100, 100, 50, 50, 50]);
    cloud.now += Duration::from_secs(1);
    assert_eq!(requests.each_ref().map(|request| cloud.burst(&home, request)), [20, 20, 10, 5, 5]);
    assert_eq!(cloud.call(revoke("sg-0a", &[])), failed("RequestLimitExceeded"));
}
