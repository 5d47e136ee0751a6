//! Probes, logs and metrics.

use std::{collections::BTreeSet, path::Path, process::Command};

use testbed::{Crds, Options};

use crate::support::*;

#[tokio::test]
async fn a_replica_is_alive_but_not_ready_until_its_crds_exist() -> Result<()> {
    let bed = Testbed::start_with(Path::new(TGSYNC), Options { crds: Crds::None, ..Options::default() }).await?;
    let daemon = bed.daemon("a", json!({})).await?;
    let waiting = (503, "waiting for the binding watch, the record watch\n".to_owned());
    until("only the CRDs are missing", async || daemon.get("/readyz").await.is_ok_and(|it| it == waiting)).await?;
    assert_eq!(daemon.get("/healthz").await?.0, 200);
    assert!(!daemon.is_leader().await);
    assert!(daemon.log().contains("are the CRDs installed?"), "{}", daemon.log());

    let crds = Command::new(TGSYNC).args(["crds", "--with-binding"]).output()?;
    bed.cluster.apply_yaml(&String::from_utf8(crds.stdout)?).await?;
    daemon.wait_ready().await?;
    daemon.wait_leader().await
}

#[tokio::test]
async fn json_logs_are_one_object_a_line_and_name_what_was_written() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 1).await?;
    let daemon = leader_with(&bed, "a", json!({"log": {"format": "json"}})).await?;
    let lines = daemon.log().lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let write = lines.iter().find(|line| line["message"] == "RegisterTargets").unwrap();
    assert_eq!((&write["binding"], &write["group"]), (&json!("shop/web"), &json!(app.arn())));
    assert_eq!(write["targets"], format!("{}:8080", app.pods()[0].ip));
    assert_eq!((&write["pods"], &write["why"]), (&json!(app.pods()[0].name), &json!("ready")));
    Ok(())
}

#[tokio::test]
async fn metrics_match_the_journal_and_the_manual_and_name_no_object() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 3).await?;
    unbound(&bed, "broken", 0).await?.bind_with(json!({})).await?;
    let daemon = leader(&bed, "a").await?;
    swap_pod(&apps[0]).await?;
    apps[0].wait_in_sync().await?;
    daemon.wait_settled().await?;

    let metrics = daemon.metrics().await?;
    assert_eq!(metrics.sum("tgsync_aws_calls_total", &[("outcome", "ok")]), bed.aws.journal_len() as f64);
    assert_eq!(metrics.sum("tgsync_sync_lag_seconds_count", &[]), 2.0);
    assert!(metrics.sum("tgsync_sync_lag_seconds_sum", &[]) >= 0.15, "two calls of 50 ms, one after the other");
    let states = ["synced", "failed", "pending"].map(|state| metrics.sum("tgsync_bindings", &[("state", state)]));
    assert_eq!(states, [3.0, 1.0, 0.0]);
    assert!(["app-", "fleet", "broken", "arn:"].iter().all(|name| !metrics.text().contains(name)));

    let served: BTreeSet<&str> =
        metrics.text().lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    let manual = include_str!("../../docs/metrics.md").lines();
    let documented: BTreeSet<&str> = manual
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
        .filter(|name| name.starts_with("tgsync_"))
        .collect();
    assert_eq!(&served | &["tgsync_binding_failing"].into(), documented, "that one is off by default");
    Ok(())
}

#[tokio::test]
async fn the_default_address_takes_ipv4_and_ipv6_and_knows_either_loopback() -> Result<()> {
    let bed = bed().await?;
    let port = testbed::Port::reserve()?;
    let mut address: std::net::SocketAddr = "[::]:0".parse()?;
    address.set_port(port.number());
    let _daemon = bed.daemon("a", json!({"admin": {"listen": address}})).await?;
    for loopback in ["127.0.0.1", "::1"] {
        address.set_ip(loopback.parse()?);
        until(loopback, async || matches!(testbed::loopback::get(address, "/v1/bindings").await, Ok((200, _)))).await?;
    }
    Ok(())
}
