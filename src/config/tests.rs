use std::time::Duration;

use super::{Config, load::parse};

const EXAMPLE: &str = include_str!("../../config/tgsync.yaml");

fn minimal() -> Config {
    parse("clusterName: prod").unwrap()
}

fn keys(value: &serde_json::Value, prefix: &str) -> Vec<String> {
    let entries = value.as_object().into_iter().flatten();
    entries
        .flat_map(|(key, below)| [vec![format!("{prefix}{key}")], keys(below, &format!("{prefix}{key}."))].concat())
        .collect()
}

#[test]
fn the_example_has_every_key_at_its_default() {
    assert_eq!(parse(EXAMPLE).unwrap(), minimal());
    let written: serde_json::Value = serde_saphyr::from_str(EXAMPLE).unwrap();
    let (mut written, mut known) = (keys(&written, ""), keys(&serde_json::to_value(minimal()).unwrap(), ""));
    written.sort();
    known.sort();
    assert_eq!(written, known);
}

#[test]
fn files_as_editors_and_templates_save_them_read_the_same() {
    for text in [
        EXAMPLE.replace('\n', "\r\n"),
        format!("\u{feff}{EXAMPLE}"),
        format!("---\n{EXAMPLE}...\n"),
        EXAMPLE.replace("burst: 18", "burst: \"18\"").replace("perSecond: 4", "perSecond: '4.0'"),
        EXAMPLE.replace("50000", "5e+04").replace("interval: 1m", "interval: 60s # comment"),
        "clusterName: prod\nleader:\n  # namespace: x\nscope:\n  namespaces:\n".into(),
        serde_json::to_string(&minimal()).unwrap(),
    ] {
        assert_eq!(parse(&text), Ok(minimal()), "{text}");
    }
}

#[test]
fn values_are_read_right() {
    let text = "clusterName: 007\nrateLimits: {registration: {perSecond: 0.5}}\naudit: {interval: 1m30s}\nscope:\n  bindingSelector:\n    matchLabels: {shard: 1.10}\n    matchExpressions: [{key: a.io/b, operator: NotIn, values: [x, y]}, {key: c, operator: DoesNotExist}]";
    let config = parse(text).unwrap();
    assert_eq!(config.cluster_name.0, "007");
    assert_eq!(config.rate_limits.registration.size(), (0.5, 18.try_into().unwrap()));
    assert_eq!(*config.audit.interval, Duration::from_secs(90));
    assert_eq!(config.scope.binding_selector.query().unwrap(), "shard=1.10,a.io/b notin (x,y),!c");
}

#[test]
fn a_fault_names_its_line_its_key_and_the_fix() {
    for (rest, line, key, fix) in [
        ("leader:\n  leaseDurtion: 6s", 3, "leader.leaseDurtion", "did you mean leaseDuration?"),
        ("zzz: 1", 2, "zzz", "use one of: clusterName, mode"),
        ("mode: Own", 2, "mode", "did you mean own?"),
        ("mode: observe\nwebhook: {enabled: true}", 3, "webhook.enabled", "serves no webhook"),
        ("leader:\n  leaseDuration: 6", 3, "leader.leaseDuration", "with its unit"),
        ("audit:\n  interval: 1M", 3, "audit.interval", "to 24h"),
        ("audit:\n\n  enabled: sometimes", 4, "audit.enabled", "write it like true"),
        (
            "admin: 9090",
            2,
            "admin",
            r#"write it like {"allowRemote":false,"failingBindingSeries":0,"listen":"[::]:9090"}"#,
        ),
        ("admin:\n  listen: 9090", 3, "admin.listen", "such as 0.0.0.0:9090"),
        ("rateLimits:\n  reads:\n    burst: [1]", 4, "rateLimits.reads.burst", "write it like 36"),
        ("rateLimits:\n  reads: {perSecond: 0}", 3, "rateLimits.reads.perSecond", "from 0.01"),
        ("rateLimits:\n  reads: {perSecond: NaN}", 3, "rateLimits.reads.perSecond", "from 0.01"),
        ("rateLimits:\n  reads: {burst: 1.5}", 3, "rateLimits.reads.burst", "a whole number"),
        ("scope:\n  namespaces:\n  - ok\n  - Not/ok", 5, "scope.namespaces[1]", "a Kubernetes name"),
        (
            "scope:\n  bindingSelector:\n    matchLabels: {a: 'b,c'}",
            4,
            "scope.bindingSelector.matchLabels.a",
            "a label value",
        ),
        (
            "leader:\n  renewDeadline: 7s\n  leaseDuration: 6s",
            3,
            "leader.renewDeadline",
            "shorter than leaseDuration (6s)",
        ),
        ("leader:\n  leaseDuration: 2s\n  renewInterval: 1s", 4, "leader.renewInterval", "less than half"),
        ("leader:\n  renewInterval: 3s\n  renewDeadline: 5s", 3, "leader.renewInterval", "at most half"),
        ("tenancy:\n  rules: [{namespaces: [a], groupTags: {}}]", 3, "tenancy.rules", "set tenancy.enabled to true"),
        (
            "tenancy:\n  rules:\n  - namespaces: [a]\n    groupTags:",
            5,
            "tenancy.rules[0].groupTags",
            "write {} to allow",
        ),
        ("webhook:\n  enabled: true\n  listen: 0.0.0.0:9090", 4, "webhook.listen", "change one"),
        ("aws:\n  callTimeout: stop at line 7", 3, "aws.callTimeout", "with its unit"),
        ("audit: &a {interval: 1s}\nleader: *a", 3, "leader.interval", "unknown key"),
        ("audit: {interval: &a 1s}\naws: {batchSize: *a}", 3, "aws.batchSize", "a whole number"),
    ] {
        let fault = parse(&format!("clusterName: prod\n{rest}\n")).unwrap_err();
        assert_eq!((fault.line, fault.key.as_deref()), (Some(line), Some(key)), "{fault:?}");
        assert!(fault.message.contains(fix), "{fault:?}");
    }
}

#[test]
fn a_non_breaking_space_is_named_unless_it_is_in_a_comment() {
    let fault = parse("# a\u{a0}b\nclusterName:\u{a0}prod\n").unwrap_err();
    assert_eq!((fault.line, fault.message.contains("non-breaking space")), (Some(2), true));
}

#[test]
fn a_file_without_a_cluster_name_says_to_add_one() {
    for text in ["", "# nothing\n", "mode: own\n"] {
        let fault = parse(text).unwrap_err();
        assert_eq!(fault.key.as_deref(), Some("clusterName"), "{fault:?}");
        assert!(fault.message.contains("add `clusterName"), "{fault:?}");
    }
}

#[test]
fn a_star_without_quotes_says_to_add_them() {
    for value in ["*", "*.example"] {
        let fault = parse(&format!("clusterName: prod\ntenancy:\n  rules: [{{namespaces: [{value}]}}]\n")).unwrap_err();
        assert_eq!((fault.line, fault.message.contains("put quotes around")), (Some(3), true), "{fault:?}");
    }
}

#[test]
fn duplicate_keys_second_documents_and_alias_bombs_are_refused() {
    let fault = parse("clusterName: a\nclusterName: b\n").unwrap_err();
    assert_eq!(fault.line, Some(2));
    assert!(fault.message.contains("clusterName") && fault.message.contains("keep one"), "{fault:?}");
    assert!(parse("clusterName: a\n---\nmode: observe\n").unwrap_err().message.contains("one YAML document"));

    let levels = (1..10).map(|level| format!("l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(9)));
    let fault = parse(&format!("l0: &l0 [x]\n{}", levels.collect::<String>())).unwrap_err();
    assert!(fault.message.contains("in place of aliases"), "{fault:?}");
}

#[test]
fn an_error_cuts_a_huge_key_or_value_short() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let huge = "é".repeat(450_000);
    for (text, says) in [
        (format!("clusterName: {huge}"), "clusterName"),
        (format!("clusterName: prod\nmode: {huge}"), "is not a choice"),
        (format!("clusterName: prod\n? {huge}\n: 1"), "unknown key"),
        (format!("clusterName: prod\nscope: {{namespaces: [{huge}]}}"), "scope.namespaces"),
    ] {
        std::fs::write(&file, text).unwrap();
        let error = super::load(file.path()).unwrap_err().to_string();
        assert!(error.len() < 1200 && error.contains(says), "{error:.2000}");
    }
}
