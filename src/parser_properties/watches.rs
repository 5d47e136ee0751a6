//! List pages and watch lines, as the real loop reads them from a server that says anything.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, http::Uri};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{check, near_json};
use crate::cluster::{
    objects::Service,
    watch::{Event, Source, Watch},
};

fn service(name: &str) -> Value {
    json!({"metadata": {"namespace": "shop", "name": name, "resourceVersion": "2"}, "spec": {"ports": [{"port": 80}]}})
}

fn page(items: Value) -> Value {
    json!({"metadata": {"resourceVersion": "1", "continue": ""}, "items": items})
}

/// Serves one page and one watch, and then nothing more. Returns the events, by name.
fn events(page: String, lines: String) -> Vec<String> {
    let replies = Arc::new(Mutex::new([Some(page), Some(lines)]));
    let server = Router::new().fallback(async move |uri: Uri| {
        let reply = replies.lock().unwrap()[usize::from(uri.to_string().contains("watch=true"))].take();
        match reply {
            Some(reply) => reply,
            None => std::future::pending().await,
        }
    });
    let wrap = |event: Event<Service>| match event {
        Event::Listed(key, _) | Event::Applied(key, _) | Event::Deleted(key, _) => key.name.to_string(),
        other => format!("{other:?}"),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let (sink, mut events) = mpsc::channel(1000);
        let source = Source { path: "/api/v1/services".into(), ..Source::default() };
        let watch = Watch {
            client: kube::Client::new(server, "default"),
            rewinds: Default::default(),
            source,
            page_size: 10,
            sink,
            wrap,
        };
        let ended = tokio::time::timeout(Duration::from_secs(1), watch.run(Duration::from_secs(60))).await;
        assert!(ended.is_err(), "a watch never gives up");
        std::iter::from_fn(|| events.try_recv().ok()).collect()
    })
}

#[test]
fn a_list_is_complete_only_if_its_page_is_whole() {
    let whole = page(json!([service("a"), service("b")]));
    assert_eq!(events(whole.to_string(), String::new()), ["Relisting", "a", "b", "Relisted", "Live"]);
    check(500, near_json(&[whole]), |text| {
        let complete = events(text.clone(), String::new()).contains(&"Relisted".into());
        let has_items = text.contains("\"items\":[") || text.contains("\"items\":null");
        assert!(!complete || (has_items && text.trim_end().ends_with('}')));
        complete
    });
}

#[test]
fn a_line_is_never_skipped_in_silence_unless_only_its_object_is_at_fault() {
    let line = |kind: &str, object: Value| json!({"type": kind, "object": object});
    let samples = [line("MODIFIED", service("a")), line("DELETED", service("a")), line("ERROR", json!({"code": 410}))];
    check(500, near_json(&samples), |text| {
        let events = events(page(json!([])).to_string(), format!("{text}\n{}\n", line("ADDED", service("next"))));
        let went_on = events.contains(&"next".into());
        assert_ne!(went_on, events.iter().any(|event| event == "Failed" || event == "Forbidden"), "{events:?}");
        assert!(!went_on || !text.contains("\"ERROR\""));
        went_on
    });
}

#[test]
fn an_object_that_does_not_parse_hides_no_other() {
    let mut bad = service("bad");
    bad["spec"]["ports"] = json!("http");
    let lines = [&bad, &service("b")].map(|object| json!({"type": "ADDED", "object": object}).to_string()).join("\n");
    assert_eq!(
        events(page(json!([bad, service("a")])).to_string(), lines),
        ["Relisting", "a", "Relisted", "Live", "b"]
    );
}
