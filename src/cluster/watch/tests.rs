use std::sync::{Arc, Mutex};

use axum::{Router, body::Body, http::Uri};
use serde_json::json;

use super::*;
use crate::cluster::objects::Service;

const LIFETIME: Duration = Duration::from_secs(15);

/// An API server with one Service.
#[derive(Clone, Copy)]
struct Server {
    newest: u64,
    /// `None` once it is deleted.
    changed_at: Option<u64>,
    sends_bookmarks: bool,
    /// Takes the place of every watch.
    fault: Option<fn() -> Body>,
}

struct Rig {
    server: Arc<Mutex<Server>>,
    events: mpsc::Receiver<Event<Service>>,
    rewinds: Rewinds,
}

impl Rig {
    /// Returns once the first watch is open.
    async fn start(fault: Option<fn() -> Body>) -> Self {
        let server = Arc::new(Mutex::new(Server { newest: 100, changed_at: Some(1), sends_bookmarks: true, fault }));
        let shared = server.clone();
        let router = Router::new().fallback(async move |uri: Uri| answer(shared, &uri.to_string()));
        let (sink, events) = mpsc::channel(1);
        let source = Source { path: "/api/v1/services".into(), ..Source::default() };
        let (client, rewinds) = (Client::new(router, "default"), Rewinds::default());
        let watch = Watch { client, rewinds: rewinds.clone(), source, page_size: 1, sink, wrap: |it| it };
        tokio::spawn(watch.run(LIFETIME));
        let mut rig = Self { server, events, rewinds };
        assert_eq!(rig.next().await, ["Relisting", "web", "Relisted", "Live"]);
        rig
    }

    fn change(&self, change: impl FnOnce(&mut Server)) {
        change(&mut self.server.lock().unwrap());
    }

    async fn next<const N: usize>(&mut self) -> [String; N] {
        let mut names = Vec::new();
        for _ in 0..N {
            let event = self.events.recv().await.unwrap();
            names.push(event.key().map_or_else(|| format!("{event:?}"), |key| key.name.to_string()));
        }
        names.try_into().unwrap()
    }

    /// Everything but `Live` that comes within so many seconds.
    async fn news_within(&mut self, seconds: u64) -> Vec<String> {
        let end = Instant::now() + Duration::from_secs(seconds);
        let mut news = Vec::new();
        while let Ok([name]) = tokio::time::timeout_at(end, self.next()).await {
            news.extend(Some(name).filter(|name| name != "Live"));
        }
        news
    }
}

fn answer(server: Arc<Mutex<Server>>, uri: &str) -> Body {
    let state = move || *server.lock().unwrap();
    let metadata = |version: u64| json!({"namespace": "shop", "name": "web", "resourceVersion": version.to_string()});
    let Some((_, rest)) = uri.split_once("timeoutSeconds=") else {
        let items = Vec::from_iter(state().changed_at.map(|version| json!({"metadata": metadata(version)})));
        return json!({"metadata": metadata(state().newest), "items": items}).to_string().into();
    };
    if let Some(fault) = state().fault {
        return fault();
    }
    let lifetime = Duration::from_secs(rest.split('&').next().unwrap().parse().unwrap());
    Body::from_stream(futures::stream::once(async move {
        tokio::time::sleep(lifetime).await;
        let bookmark = json!({"type": "BOOKMARK", "object": {"metadata": metadata(state().newest)}});
        std::io::Result::Ok(if state().sends_bookmarks { format!("{bookmark}\n") } else { String::new() })
    }))
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_opens_but_brings_nothing_is_down_until_one_ends_on_time() {
    let faults: [fn() -> Body; 3] = [
        || Body::from_stream(futures::stream::pending::<std::io::Result<String>>()),
        || "not JSON\n".into(),
        Body::empty,
    ];
    for fault in faults {
        let began = Instant::now();
        let mut rig = Rig::start(Some(fault)).await;
        assert_eq!(rig.next().await, ["Failed"]);
        assert!(began.elapsed() <= Duration::from_secs(24));
        assert_eq!(rig.next().await, ["Failed", "Failed"]);
        rig.change(|server| server.fault = None);
        assert_eq!(rig.next().await, ["Live"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_kind_is_not_listed_again_while_bookmarks_come_or_the_store_stands_still() {
    let mut rig = Rig::start(None).await;
    for _ in 0..20 {
        rig.change(|server| server.newest += 1);
        assert_eq!(rig.news_within(7).await, [""; 0]);
    }
    assert_eq!(rig.news_within(30).await, [""; 0]);
    rig.change(|server| server.sends_bookmarks = false);
    assert_eq!(rig.news_within(300).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn withheld_events_are_found_by_a_list_and_reported_until_the_watch_moves_again() {
    let mut rig = Rig::start(None).await;
    rig.change(|server| *server = Server { newest: 102, changed_at: Some(101), sends_bookmarks: false, fault: None });
    assert_eq!(rig.news_within(27).await, ["Withholding", "Relisting", "web", "Relisted"]);
    rig.change(|server| *server = Server { newest: 103, sends_bookmarks: true, ..*server });
    assert_eq!(rig.news_within(60).await, ["Delivering"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_sends_no_bookmarks_is_blamed_only_for_a_missed_change_such_as_a_deletion() {
    let mut rig = Rig::start(None).await;
    rig.change(|server| *server = Server { newest: 102, sends_bookmarks: false, ..*server });
    assert_eq!(rig.news_within(300).await, [""; 0]);

    rig.change(|server| *server = Server { newest: 103, changed_at: None, ..*server });
    assert_eq!(rig.news_within(31).await[..3], ["Withholding", "Relisting", "Relisted"]);
}

#[tokio::test(start_paused = true)]
async fn versions_that_have_run_backwards_start_one_new_epoch_with_a_list() {
    let mut rig = Rig::start(None).await;
    rig.change(|server| *server = Server { newest: 50, sends_bookmarks: false, ..*server });
    assert_eq!(rig.news_within(60).await, ["Rewound(Epoch(1))", "Relisting", "web", "Relisted"]);

    rig.rewinds.noticed_in(Epoch::default());
    assert_eq!(rig.news_within(60).await, [""; 0], "another watch has noticed the same rewind");
    rig.rewinds.noticed_in(Epoch::default().next());
    assert_eq!(rig.news_within(1).await, ["Rewound(Epoch(2))", "Relisting", "web", "Relisted"]);
}
