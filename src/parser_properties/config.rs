//! The config file, with its scalars and selectors.

use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use super::{check, near, near_json};
use crate::config::{self, Config};

/// A key of each kind of value.
const FILE: &str = "clusterName: prod
scope:
  namespaces: [shop]
  bindingSelector:
    matchLabels: {example.com/shard: a}
    matchExpressions: [{key: tier, operator: NotIn, values: [x, y]}]
leader: {leaseDuration: 1m30s}
admin:
  listen: '[::]:9090' # a comment
rateLimits:
  reads: &bucket {perSecond: 2.5, burst: 9}
  account: *bucket
  floorPercent: 25
tenancy:
  enabled: true
  rules:
  - {namespaces: ['*'], groupTags: {team: '{namespace}'}, roles: ['arn:aws:iam::123456789012:role/shop']}
";

fn load(bytes: &[u8]) -> Result<Config, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    config::load(file.path()).map_err(|error| error.to_string())
}

/// A file is refused in one printable line, or gives a config that reads back as `config check` prints it.
fn accepted(bytes: impl AsRef<[u8]>) -> Option<Config> {
    let config =
        load(bytes.as_ref()).inspect_err(|error| assert!(!error.contains(char::is_control), "{error:?}")).ok()?;
    assert_eq!(load(serde_saphyr::to_string(&config).unwrap().as_bytes()).as_ref(), Ok(&config));
    Some(config)
}

#[test]
fn a_file_is_refused_in_one_line_or_reads_back() {
    check(400, near(&[FILE]), |text| accepted(text).is_some());
    check(200, near_json(&[serde_saphyr::from_str(FILE).unwrap()]), |text| accepted(text).is_some());
    check(100, (any::<prop::sample::Index>(), any::<u8>()), |(at, byte)| {
        let mut bytes = b"clusterName: production".to_vec();
        *at.get_mut(&mut bytes) = byte;
        accepted(bytes).is_some()
    });
}

#[test]
fn deep_nesting_is_refused_without_exhausting_the_stack() {
    for opening in ["[", "{a: ", "- ", "? "] {
        assert!(accepted(format!("scope:\n  {}", opening.repeat(100_000))).is_none(), "{opening}");
    }
}

/// Skips the YAML, so that there is time for many more values.
fn with(section: &str, key: &str, value: Value) -> Option<Config> {
    serde_json::from_value(json!({"clusterName": "prod", section: {key: value}})).ok()
}

#[test]
fn a_scalar_that_is_accepted_is_in_its_range() {
    check(2000, near(&["1m30s", "500ms", "23h 59m", "1.5s"]), |text| {
        let interval = with("audit", "interval", json!(text)).map(|config| config.audit.interval);
        interval
            .inspect(|interval| {
                assert!((10..=86_400_000).contains(&interval.as_millis()));
                assert_eq!(with("audit", "interval", json!(interval)).unwrap().audit.interval, *interval);
            })
            .is_some()
    });
    check(1000, (near(&["2.5", "1e+03"]), near(&["18", "18.0"])), |(rate, burst)| {
        let size = with("rateLimits", "reads", json!({"perSecond": rate, "burst": burst}))
            .map(|it| it.rate_limits.reads.size());
        size.inspect(|(rate, burst)| assert!((0.01..=1e5).contains(rate) && burst.get() <= 1_000_000)).is_some()
    });
    check(1000, near(&["25", "100"]), |text| {
        let share = with("audit", "readPercent", json!(text)).map(|config| config.audit.read_percent.share());
        share.inspect(|share| assert!((0.01..=1.0).contains(share))).is_some()
    });
}

#[test]
fn no_key_or_value_adds_a_term_to_a_selector() {
    let inputs = (near(&["example.com/shard"]), near(&["a-1.b"]), select(&["In", "NotIn"][..]));
    check(2000, inputs, |(key, value, operator)| {
        let selector = json!({"matchLabels": {&key: value}, "matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
        let Some(config) = with("scope", "bindingSelector", selector) else { return false };
        let query = config.scope.binding_selector.query().unwrap();
        assert_eq!(query.replace(|c: char| c.is_ascii_alphanumeric() || "._-/".contains(c), ""), "=,  ()");
        true
    });
}
