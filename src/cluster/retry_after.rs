//! Honours `Retry-After`, with which the API server sheds load.
//!
//! kube's own retries forget the delay once a caller's timeout drops the request, and the caller then asks again
//! too soon. Here the delay holds for every request of that kind.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use http::{Method, Request, Response, StatusCode, header::RETRY_AFTER};
use kube::{Client, client::Body};

use crate::model::Instant;

/// Priority and Fairness asks for 32 s at most.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const MOST_REPEATS: usize = 3;

type MethodAndPath = (Method, String);

/// Until when each kind of request is to wait.
#[derive(Clone, Default)]
struct Pauses(Arc<Mutex<HashMap<MethodAndPath, Instant>>>);

impl Pauses {
    async fn wait(&self, kind: &MethodAndPath) {
        let until = self.lock().get(kind).copied();
        if let Some(until) = until {
            tokio::time::sleep_until(until).await;
        }
    }

    fn begin(&self, kind: &MethodAndPath, length: Duration) {
        let now = Instant::now();
        let mut pauses = self.lock();
        pauses.retain(|_, until| *until > now);
        pauses.insert(kind.clone(), now + length.min(LONGEST_PAUSE));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<MethodAndPath, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn honoured_by(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let pauses = Pauses::default();
    Client::new(tower::service_fn(move |request| send(client.clone(), pauses.clone(), request)), namespace)
}

async fn send(client: Client, pauses: Pauses, request: Request<Body>) -> Result<Response<Body>, kube::Error> {
    let kind = (request.method().clone(), request.uri().path().to_owned());
    let (head, mut body) = request.into_parts();
    let mut repeats_left = MOST_REPEATS;
    loop {
        pauses.wait(&kind).await;
        let copy = body.try_clone();
        let response = client.send(Request::from_parts(head.clone(), body)).await?;
        let Some(length) = pause_asked_for(&response) else { return Ok(response) };
        pauses.begin(&kind, length);
        // After any other status, the request may have been carried out.
        let was_shed = matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let Some(copy) = copy.filter(|_| was_shed && repeats_left > 0) else { return Ok(response) };
        body = copy;
        repeats_left -= 1;
    }
}

fn pause_asked_for(response: &Response<Body>) -> Option<Duration> {
    response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use axum::{Router, http::Uri, response::IntoResponse};
    use kube::api::ListParams;
    use serde_json::json;

    use super::*;
    use crate::cluster::pager::Pager;

    type Requests = Arc<Mutex<Vec<(Instant, String)>>>;

    /// Serves a list of 50 empty pages, and refuses every tenth request, beginning with the one at `first_refused`.
    fn server(first_refused: usize, status: StatusCode, retry_after: Option<&'static str>) -> (Client, Requests) {
        let requests = Requests::default();
        let seen = requests.clone();
        let router = Router::new().fallback(async move |uri: Uri| {
            let mut seen = seen.lock().unwrap();
            seen.push((Instant::now(), uri.to_string()));
            if (seen.len() - 1) % 10 == first_refused {
                return (status, retry_after.map(|delay| [(RETRY_AFTER, delay)]), "later").into_response();
            }
            let page = uri.to_string().split_once("continue=").map_or(0, |(_, page)| page.parse().unwrap());
            let next = (page < 49).then(|| (page + 1).to_string());
            axum::Json(json!({"metadata": {"resourceVersion": "1", "continue": next}, "items": []})).into_response()
        });
        (honoured_by(Client::new(router, "default")), requests)
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_page_is_asked_for_again_after_the_delay_and_the_list_goes_on() {
        let cases = [
            (StatusCode::TOO_MANY_REQUESTS, Some("2"), 2000),
            (StatusCode::TOO_MANY_REQUESTS, Some("32"), 32_000),
            (StatusCode::GATEWAY_TIMEOUT, Some("1"), 1000),
            (StatusCode::INTERNAL_SERVER_ERROR, None, 100),
        ];
        for (status, retry_after, millis) in cases {
            let (client, requests) = server(9, status, retry_after);
            let mut pager = Pager::new(client, "/api/v1/pods", ListParams::default(), Duration::from_secs(30));
            while pager.next_page().await.unwrap().is_some() {}
            let requests = requests.lock().unwrap();
            let ((refused_at, refused), (repeated_at, repeated)) = (&requests[9], &requests[10]);
            assert_eq!((requests.len(), repeated), (55, refused), "{status}");
            assert_eq!((*repeated_at - *refused_at).as_millis(), millis, "{status}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_delay_outlasts_a_callers_timeout_and_holds_up_no_other_kind_of_request() {
        let (client, requests) = server(0, StatusCode::TOO_MANY_REQUESTS, Some("8"));
        let start = Instant::now();
        let post = async |path: &str| {
            let request = client.request_text(Request::post(path).body(b"{}".to_vec()).unwrap());
            tokio::time::timeout(Duration::from_secs(5), request).await.is_ok()
        };
        assert_eq!([post("/events").await, post("/leases").await, post("/events").await], [false, true, true]);
        let times: Vec<_> = requests.lock().unwrap().iter().map(|(at, _)| (*at - start).as_secs()).collect();
        assert_eq!(times, [0, 5, 8]);
    }
}
