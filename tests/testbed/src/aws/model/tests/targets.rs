use super::{Cloud, failed};
use crate::aws::{ACCOUNT, GroupSpec, Reply, Request, Settings, Target, TargetDescription};

const FIRST: &str = "0x00000000000000a1";
const SECOND: &str = "0x00000000000000b2";

fn described(target: &Target, zone: Option<&str>, quic_id: Option<&str>) -> Vec<TargetDescription> {
    vec![TargetDescription {
        zone: zone.map(str::to_owned),
        quic_id: quic_id.map(str::to_owned),
        ..target.clone().into()
    }]
}

#[test]
fn zones_follow_the_vpc_of_the_group() {
    let mut cloud = Cloud::new(Settings::unlimited());
    let vpc = cloud.model.create_vpc(ACCOUNT, &["172.16.0.0/16"]);
    let on = cloud.model.create_group(GroupSpec::ip("on").in_vpc(&vpc));
    let off = cloud.model.create_group(GroupSpec::ip("off").in_vpc(&vpc).cross_zone_off());
    for (group, id, zone, reported) in [
        (&on, "172.16.0.1", Some("all"), None),
        (&on, "172.16.0.1", None, Some("us-east-1a")),
        (&on, "10.0.0.1", None, None),
        (&on, "10.0.0.1", Some("all"), Some("all")),
        (&off, "10.0.0.1", Some("all"), None),
        (&off, "10.0.0.1", Some("us-east-1b"), Some("us-east-1b")),
    ] {
        let target = Target::new(id, 80);
        let result =
            cloud.call(Request::RegisterTargets { group: group.clone(), targets: described(&target, zone, None) });
        assert_eq!(result, reported.map_or(failed("ValidationError"), |_| Ok(Reply::Done)), "{id} in {zone:?}");
        assert_eq!(cloud.model.zone_of(group, &target).as_deref(), reported);
    }
}

#[test]
fn a_server_id_is_part_of_a_quic_target_and_of_no_other() {
    let mut cloud = Cloud::new(Settings::unlimited());
    let http = cloud.model.create_group(GroupSpec::ip("http"));
    let quic = cloud.model.create_group(GroupSpec::ip("quic").protocol("TCP_QUIC"));
    let target = Target::new("10.0.0.1", 443);
    let register =
        |group: &str, id| Request::RegisterTargets { group: group.into(), targets: described(&target, None, id) };
    for (group, id) in [(&http, Some(FIRST)), (&quic, None), (&quic, Some("0xa1")), (&quic, Some("0x00000000000000A1"))]
    {
        assert_eq!(cloud.call(register(group, id)), failed("ValidationError"), "{id:?}");
    }
    cloud.call(register(&quic, Some(FIRST))).unwrap();
    cloud.call(register(&quic, Some(SECOND))).unwrap();
    assert_eq!(cloud.model.quic_ids_of(&quic, &target), [FIRST, SECOND]);
    cloud
        .call(Request::DeregisterTargets { group: quic.clone(), targets: described(&target, None, Some(FIRST)) })
        .unwrap();
    assert_eq!(cloud.model.quic_ids_of(&quic, &target), [SECOND]);
    assert_eq!(cloud.model.members(&quic), [target].into());
}
