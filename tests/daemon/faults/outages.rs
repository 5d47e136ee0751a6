//! While something that tgsync needs is away, no replica exits or spins and no target goes. Then work resumes.

use std::time::{Duration, Instant};

use testbed::Proxy;

use super::{BINDINGS, RECORDS, definitions, install_definitions, removed};
use crate::support::*;

/// Fails if `count` is more than `burst`, and `rate` for each second since `began`. A loop without a
/// delay makes hundreds a second.
#[track_caller]
fn assert_paced(what: &str, count: usize, (burst, rate): (f64, f64), began: Instant) {
    let took = began.elapsed();
    assert!(count as f64 <= burst + rate * took.as_secs_f64(), "{what}: {count} in {took:?}");
}

async fn assert_alive(daemon: &Daemon) -> Result<()> {
    assert_eq!(daemon.get("/healthz").await?.0, 200, "{}", daemon.log_tail());
    Ok(())
}

async fn wait_unready(daemon: &Daemon, kind: &str) -> Result<()> {
    let what = format!("{} misses its {kind} watch", daemon.name());
    until(&what, async || daemon.get("/readyz").await.is_ok_and(|(status, why)| status == 503 && why.contains(kind)))
        .await
}

/// Swaps a pod, and returns the only target that may be removed for it.
async fn swap(app: &App) -> Result<Target> {
    let leaving = app.pods()[0].target();
    swap_pod(app).await.map(|()| leaving)
}

/// A replica with short timeouts, which reaches the API server through a proxy.
async fn proxied(bed: &Testbed, name: &str) -> Result<Daemon> {
    let config = json!({
        "audit": {"enabled": false},
        "leader": {"leaseDuration": "3s", "renewInterval": "500ms", "renewDeadline": "2500ms"},
        "aws": {"callTimeout": "2s", "readLag": "0s"},
        "kubernetes": {"watchTimeout": "2s", "requestTimeout": "2s"},
    });
    bed.daemon_with(name, config, DaemonOptions { proxy: true, ..Default::default() }).await
}

#[tokio::test]
async fn replicas_outlast_an_api_server_that_is_down_hangs_or_is_slow_and_watches_that_go_silent() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 3).await?;
    let first = proxied(&bed, "a").await?;
    first.wait_settled().await?;
    let replicas = [first, proxied(&bed, "b").await?];
    type Change = fn(&Proxy);
    let outages: [(&str, Change, Option<Change>); 4] = [
        ("down", Proxy::cut, Some(Proxy::restore)),
        ("hanging", Proxy::hold, Some(Proxy::restore)),
        ("silent", Proxy::silence, None),
        ("slow", |proxy| proxy.delay(Duration::from_millis(200)), None),
    ];
    for (name, begin, end) in outages {
        for daemon in &replicas {
            daemon.wait_ready().await?;
        }
        let (began, mark) = (Instant::now(), bed.aws.journal_len());
        let sends = replicas.each_ref().map(|daemon| daemon.proxy().sends());
        for daemon in &replicas {
            begin(daemon.proxy());
        }
        let leaving = swap(&apps[0]).await?;
        if let Some(end) = end {
            for daemon in &replicas {
                wait_unready(daemon, "slice").await?;
                until("nobody leads", async || !daemon.is_leader().await).await?;
                assert_alive(daemon).await?;
            }
            for daemon in &replicas {
                end(daemon.proxy());
            }
        }
        apps[0].wait_in_sync().await?;
        assert_eq!(removed(&bed, mark), [leaving].into(), "{name}");
        for (daemon, before) in replicas.iter().zip(sends) {
            assert_paced(name, daemon.proxy().sends() - before, (100.0, 30.0), began);
            assert_alive(daemon).await?;
        }
    }
    assert!(writes(&bed, 0).iter().all(|call| call.group.as_deref() == Some(apps[0].arn())));
    Ok(())
}

#[tokio::test]
async fn a_leader_outlasts_an_aws_that_is_down_hangs_or_is_slow_and_credentials_that_have_expired() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 3).await?;
    let config = json!({
        "audit": {"interval": "1s"}, "cache": {"refreshInterval": "1s"}, "retry": {"outageMaxDelay": "1s"},
        "aws": {"callTimeout": "500ms", "readLag": "0s"},
    });
    let daemon = leader_with(&bed, "a", config).await?;
    for (name, fault, reason, says) in [
        ("down", refusal(503, "ServiceUnavailable"), "AwsError", "ServiceUnavailable"),
        ("hanging", Fault::new(Effect::HoldRequest), "AwsError", "aws.callTimeout"),
        ("slow", Fault::new(Effect::Delay(Duration::from_secs(3))), "AwsError", "aws.callTimeout"),
        ("expired", refusal(403, "ExpiredToken"), "AccessDenied", "check the pod's AWS credentials"),
    ] {
        let (mark, outage) = (bed.aws.journal_len(), bed.aws.inject(fault));
        let leaving = swap(&apps[0]).await?;
        assert!(wait_reason(&bed, &apps[0], reason).await?.contains(says), "{name}");
        assert_eq!(daemon.get("/readyz").await?.0, 200, "{name}");
        let five_attempts = || {
            let calls = calls_on(&bed, &apps[0], mark);
            calls.iter().find_map(|first| {
                Some(calls.iter().filter(|it| it.action == first.action).nth(4)?.arrived - first.arrived)
            })
        };
        until("one call has been made five times", async || five_attempts().is_some()).await?;
        // The buckets would allow them at once.
        assert!(five_attempts() >= Some(Duration::from_millis(100 + 200 + 400 + 800)), "{name}: {:?}", five_attempts());
        outage.release();
        apps[0].wait_in_sync().await?;
        wait_reason(&bed, &apps[0], "Synced").await?;
        assert_eq!(removed(&bed, mark), [leaving].into(), "{name}");
    }
    assert!(writes(&bed, 0).iter().all(|call| call.group.as_deref() == Some(apps[0].arn())));
    Ok(())
}

#[tokio::test]
async fn a_leader_outlasts_the_deletion_of_its_records_and_of_both_crds() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 2).await?;
    let daemon = proxied(&bed, "a").await?;
    let link = daemon.proxy();
    daemon.wait_settled().await?;
    let wait_recorded = async || {
        for app in &apps {
            wait_reason(&bed, app, "Synced").await?;
        }
        anyhow::Ok(())
    };
    let remove = async |definition: &str, kind: &str| {
        definitions(&bed).delete(definition, &Default::default()).await?;
        until("the CRD is gone", async || matches!(definitions(&bed).get_opt(definition).await, Ok(None))).await?;
        wait_unready(&daemon, kind).await
    };
    let linger = async || {
        let (began, sends) = (Instant::now(), link.sends());
        until("it has tried again and again", async || link.sends() > sends + 40).await?;
        assert_paced("without a CRD", link.sends() - sends, (30.0, 20.0), began);
        assert_alive(&daemon).await
    };

    records(&bed, &apps[0]).delete_collection(&Default::default(), &Default::default()).await?;
    wait_recorded().await?;
    remove(RECORDS, "record").await?;
    let leaving = swap(&apps[0]).await?;
    linger().await?;
    assert!(writes(&bed, 0).is_empty(), "nothing is written without an intent");
    install_definitions(&bed).await?;
    apps[0].wait_in_sync().await?;
    wait_recorded().await?;

    // The API server deletes a CRD's objects with it, which is no order to empty their groups.
    remove(BINDINGS, "binding").await?;
    linger().await?;
    assert_eq!(removed(&bed, 0), [leaving.clone()].into());
    install_definitions(&bed).await?;
    until("the binding can be made again", async || apps[1].bind().await.is_ok()).await?;
    let next = swap(&apps[1]).await?;
    apps[1].wait_in_sync().await?;
    assert_eq!(removed(&bed, 0), [leaving, next].into());
    Ok(())
}

#[tokio::test]
async fn calls_that_take_longer_than_the_timeout_get_more_time_and_the_lease_says_so() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 1).await?;
    let _daemon = leader_with(&bed, "a", json!({"aws": {"callTimeout": "1s", "readLag": "0s"}})).await?;
    bed.aws.inject(Fault::new(Effect::Delay(Duration::from_millis(1200))));
    swap(&apps[0]).await?;
    apps[0].wait_in_sync().await?;
    let leases = kube::Api::<k8s_openapi::api::coordination::v1::Lease>::default_namespaced(bed.cluster.client());
    assert_eq!(leases.get("tgsync").await?.metadata.annotations.unwrap()["tgsync.dev/write-timeout-ms"], "4000");
    Ok(())
}
