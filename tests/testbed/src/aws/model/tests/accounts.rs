use std::time::Duration;

use super::{Cloud, OTHER, failed};
use crate::aws::{
    GroupFilter, GroupSpec, Identity, Reply, Request, ResourceQuery, RoleRequest, Selection, Session, Settings, VPC_ID,
};

fn health(group: &str) -> Request {
    Request::DescribeTargetHealth { group: group.to_owned(), targets: Vec::new() }
}

#[test]
fn a_role_needs_its_external_id_and_a_legal_request() {
    let mut cloud = Cloud::new(Settings::default());
    let role = cloud.model.create_role(OTHER, "sync", Some("secret"));
    let good = RoleRequest {
        role: role.clone(),
        session_name: "prod".into(),
        external_id: Some("secret".into()),
        seconds: None,
    };
    for (request, code) in [
        (RoleRequest { external_id: None, ..good.clone() }, "AccessDenied"),
        (RoleRequest { external_id: Some("wrong".into()), ..good.clone() }, "AccessDenied"),
        (RoleRequest { role: format!("{role}-unknown"), ..good.clone() }, "AccessDenied"),
        (RoleRequest { session_name: "a b".into(), ..good.clone() }, "ValidationError"),
        (RoleRequest { seconds: Some(899), ..good.clone() }, "ValidationError"),
        (RoleRequest { seconds: Some(3601), ..good.clone() }, "ValidationError"),
    ] {
        assert_eq!(cloud.assume(request.clone()), failed(code), "{request:?}");
    }
    let who = cloud.assume(good).unwrap();
    assert_eq!((who.caller.as_str(), who.account.as_str()), ("home", OTHER));
    assert_eq!(cloud.model.sessions(), [Session { role, name: "prod".into() }]);
}

#[test]
fn credentials_expire() {
    let mut cloud = Cloud::new(Settings { session_lifetime: Duration::from_secs(10), ..Settings::default() });
    let group = cloud.model.create_group(GroupSpec::ip("web").in_account(OTHER));
    let guest = cloud.guest();
    cloud.now += Duration::from_secs(9);
    assert!(cloud.call_as(&guest, health(&group)).is_ok());
    cloud.now += Duration::from_secs(1);
    assert_eq!(cloud.call_as(&guest, health(&group)), failed("ExpiredToken"));
}

#[test]
fn an_account_sees_only_its_own() {
    let mut cloud = Cloud::new(Settings::default());
    let ours = cloud.model.create_group(GroupSpec::ip("web"));
    let theirs = cloud.model.create_group(GroupSpec::ip("web").in_account(OTHER));
    let vpc = cloud.model.create_vpc(OTHER, &["172.16.0.0/16"]);
    let guest = cloud.guest();
    assert_eq!(cloud.call(health(&theirs)), failed("TargetGroupNotFound"));
    assert_eq!(cloud.call_as(&guest, health(&ours)), failed("TargetGroupNotFound"));

    for filter in [GroupFilter::All, GroupFilter::Names(vec!["web".into()])] {
        let reply = cloud.call_as(&guest, Request::DescribeTargetGroups { filter, marker: None, page_size: None });
        assert!(matches!(reply, Ok(Reply::TargetGroups { groups, .. }) if groups.len() == 1 && groups[0].0 == theirs));
    }
    let reply = cloud.call(Request::GetResources(ResourceQuery::default()));
    assert!(
        matches!(reply, Ok(Reply::Resources { resources, .. }) if resources.len() == 1 && resources[0].arn == ours)
    );

    let describe = |id: &str| Request::DescribeVpcs(Selection { ids: vec![id.into()], ..Selection::default() });
    assert_eq!(cloud.call(describe(&vpc)), failed("InvalidVpcID.NotFound"));
    assert_eq!(cloud.call_as(&guest, describe(VPC_ID)), failed("InvalidVpcID.NotFound"));
    assert!(cloud.call_as(&guest, describe(&vpc)).is_ok());
}

#[test]
fn each_account_has_its_own_buckets() {
    let mut cloud = Cloud::new(Settings::default());
    let (first, second) = (cloud.guest(), cloud.guest());
    let bursts = [Identity::permanent("home"), first, second].map(|who| cloud.burst(&who, &health("any")));
    assert_eq!(bursts, [40, 40, 0]);
}
