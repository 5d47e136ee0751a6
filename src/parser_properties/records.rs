//! What tgsync stores, as each version has written it. `tests/fixtures/README.md` says where these come from.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::{check, near_json};
use crate::{
    api::record::{FORMAT, Record},
    cluster::{
        fixtures::parse,
        ledger::Ledger,
        objects::{Compact, StoredRecord},
    },
};

fn fixtures(kind: &str) -> Vec<Value> {
    let list = |directory: &Path| {
        let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    };
    let versions = list(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/stored"));
    let files = versions.iter().flat_map(|version| list(version));
    let objects = files.map(|file| serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap());
    let found: Vec<Value> = objects.filter(|object| object["kind"] == kind).collect();
    assert!(found.len() >= versions.len(), "a version lacks a {kind}");
    found
}

fn open(json: &Value) -> Option<Box<Record>> {
    parse::<StoredRecord>(json).1.record
}

#[test]
fn what_any_version_stored_opens_whole() {
    for stored in fixtures("TargetGroupSync") {
        assert_eq!(json!(open(&stored)), json!({"spec": stored["spec"], "status": stored["status"]}));
        let holdings = stored["metadata"]["annotations"]["tgsync.dev/holdings"].as_str().unwrap_or("null");
        assert_eq!(json!(open(&stored).unwrap().holdings), serde_json::from_str::<Value>(holdings).unwrap());
    }
    for stored in fixtures("ConfigMap") {
        let ledger = parse::<Ledger>(&stored).1;
        let listed: Vec<String> = ledger.targets.iter().map(|target| format!("{target:#}")).collect();
        assert_eq!((json!(listed.join(",")), ledger.held), (stored["data"]["targets"].clone(), true));
    }
}

#[test]
fn a_later_versions_fields_are_passed_over_and_its_format_is_not_believed() {
    for stored in fixtures("TargetGroupSync") {
        let mut later = stored.clone();
        for place in
            ["", "/spec", "/spec/targetGroup", "/status", "/status/intent", "/status/slices/0", "/status/conditions/0"]
        {
            if let Some(object) = later.pointer_mut(place) {
                object["fromLater"] = json!({"a": [1]});
            }
        }
        assert_eq!(open(&later), open(&stored));
        later["spec"]["format"] = json!(FORMAT + 1);
        assert_eq!(open(&later), None);
    }
}

#[test]
fn a_damaged_record_is_unknown_or_reads_back() {
    check(2000, near_json(&fixtures("TargetGroupSync")), |json| {
        let Some(record) = StoredRecord::from_json(&json).ok().and_then(|(_, stored)| stored.record) else {
            return false;
        };
        assert_eq!(record.spec.format, FORMAT);
        let holdings = record.holdings.as_ref().map(|holdings| json!(holdings).to_string());
        let annotations = json!({"tgsync.dev/holdings": holdings, "tgsync.dev/history": record.history.text()});
        let metadata = json!({"creationTimestamp": record.stored_at, "annotations": annotations});
        assert_eq!(open(&json!({"metadata": metadata, "spec": record.spec, "status": record.status})), Some(record));
        true
    });
}
