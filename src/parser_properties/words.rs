//! Names, ids and the other one-line formats.

use std::net::IpAddr;

use proptest::prelude::*;

use super::{check, near};
use crate::{
    aws::ec2,
    model::{Arn, Cursor, GroupName, IamRole, InstanceId, Name, QuicId, Target, TargetId, Version},
};

const CASES: u32 = 2000;
pub const ARN: &str = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/web/0a1b2c3d4e5f6a7b";

/// Nothing that means something in a URL, a selector, a filter or a terminal.
#[track_caller]
fn assert_plain(text: &str, punctuation: &str) {
    assert!(!text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c)), "{text:?}");
}

#[test]
fn an_arn_is_plain_text_that_holds_its_account_and_name() {
    check(CASES, near(&[ARN]), |text| {
        let Some(arn) = Arn::parse(&text) else { return false };
        assert_plain(&text, ":/-");
        let name = crate::model::GroupRef::Name(arn.name());
        assert!(text.contains(&format!(":{}:targetgroup/{}/", arn.account().0, name.as_str())));
        assert_eq!(Arn::parse(&arn.to_string()).as_ref(), Some(&arn));
        assert_eq!(serde_json::from_value::<Arn>(serde_json::json!(arn)).unwrap(), arn);
        true
    });
}

#[test]
fn names_and_ids_carry_no_syntax() {
    let named = |samples: &[&str], longest: usize, punctuation: &str, accepts: fn(&str) -> bool| {
        check(CASES, near(samples), |text| {
            if accepts(&text) {
                assert_plain(&text, punctuation);
                assert!(text.len() <= longest && !text.contains(".."));
            }
            accepts(&text)
        });
    };
    named(&["web-0"], 63, "-", |text| Name::label(text).is_some());
    named(&["web-0.shop.example"], 253, "-.", |text| Name::subdomain(text).is_some());
    named(&["Web-0"], 32, "-", |text| GroupName::parse(text).is_some());
    named(&["sg-0123abcd"], 67, "-", |text| ec2::is_id(text, "sg-"));
    named(&["i-0123456789abcdef0"], 22, "-", |text| {
        InstanceId::parse(text).inspect(|id| assert_eq!(id.to_string(), text)).is_some()
    });
    named(&["0x00ff00FF00ff00ff"], 18, "", |text| {
        QuicId::parse(text).inspect(|id| assert_eq!(id.to_string(), text.to_lowercase())).is_some()
    });
}

#[test]
fn a_role_is_one_printable_line_that_never_shows_its_external_id() {
    check(CASES, near(&["arn:aws:iam::123456789012:role/path/shop"]), |text| {
        let Some(role) = IamRole::parse(&text, Some("hush hush")) else { return false };
        assert!(text.bytes().all(|byte| byte.is_ascii_graphic()));
        assert!(text.contains(&format!(":iam::{}:role/", role.account.0)));
        assert_eq!(format!("{role:?}"), text);
        true
    });
}

fn assert_reads_back(target: Target) {
    assert_eq!([format!("{target}"), format!("{target:#}")].map(|text| Target::parse(&text)), [Some(target); 2]);
    assert_eq!(serde_json::from_value::<Target>(serde_json::json!(target)).unwrap(), target);
}

#[test]
fn whatever_parses_as_a_target_reads_back_in_both_forms() {
    let samples = ["10.0.0.1:80", "[fd00::1]:80", "fd00::1:443:0x00ff00ff00ff00ff", "i-0123456789abcdef0:30080"];
    check(CASES, near(&samples), |text| Target::parse(&text).map(assert_reads_back).is_some());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(CASES) })]

    /// Without brackets, a port looks like the last group of an IPv6 address.
    #[test]
    fn every_address_reads_back_as_a_target(address: IpAddr, port: u16, quic: Option<[u8; 8]>) {
        assert_reads_back(Target { id: TargetId::Ip(address), port, quic: quic.map(QuicId) });
    }
}

#[test]
fn versions_and_cursors_read_back() {
    check(CASES, near(&["1234", "18446744073709551615"]), |text| {
        Version::try_from(text).map(|version| assert_eq!(Version::try_from(String::from(version)), Ok(version))).is_ok()
    });
    check(CASES, near(&[format!("7 {ARN}"), format!("{} {ARN}", u64::MAX)]), |text| {
        Cursor::parse(&text).map(|cursor| assert_eq!(Cursor::parse(&cursor.to_string()), Some(cursor))).is_some()
    });
}
