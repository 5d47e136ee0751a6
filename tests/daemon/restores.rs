//! etcd is restored from a snapshot while the replicas run.

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use testbed::Versions;

use crate::support::*;

async fn groups_follow_a_restore(versions: Versions) -> Result<()> {
    let bed = bed().await?;
    let (web, still) = (app(&bed, "web", 2).await?, app(&bed, "still", 2).await?);
    let (gone, shared) = (app(&bed, "gone", 2).await?, unbound(&bed, "shared", 2).await?);
    shared.bind_with(json!({"targetGroupARN": shared.arn(), "multiClusterTargetGroup": true})).await?;
    let apps = [&web, &still, &gone, &shared];
    let replicas = [leader(&bed, "a").await?, standby(&bed, "b").await?];
    for app in apps {
        wait_reason(&bed, app, "Synced").await?;
    }
    let (backup, published) = (bed.cluster.back_up().await?, apps.map(App::pods));

    for app in [&web, &shared] {
        swap_pod(app).await?;
        app.wait_in_sync().await?;
    }
    delete_binding(&gone).await?;
    wait_binding_gone(&gone).await?;
    let mark = bed.aws.journal_len();
    bed.cluster.restore(&backup, versions).await?;
    for (app, pods) in apps.into_iter().zip(published) {
        app.assume_published(pods);
        app.wait_in_sync().await?;
    }
    for app in apps {
        until("the record is renewed", async || {
            let record = record(&bed, app).await;
            holdings(&record)["rewinds"] == 1 && record["status"]["conditions"][0]["reason"] == "Synced"
        })
        .await?;
    }
    assert!(actions_on(&bed, &still, mark).iter().all(|action| !action.is_write()));
    assert!(actions_on(&bed, &still, mark).contains(&Action::DescribeTargetHealth));

    // The standby trusts the new records, and its watches work.
    let [leader, standby] = if replicas[0].is_leader().await { [0, 1] } else { [1, 0] }.map(|it| &replicas[it]);
    standby.wait_ready().await?;
    leader.wait_settled().await?;
    let mark = bed.aws.journal_len();
    stop(leader).await?;
    standby.wait_settled().await?;
    swap_pod(&web).await?;
    web.wait_in_sync().await?;
    assert_eq!(actions_on(&bed, &still, mark), []);
    Ok(())
}

#[tokio::test]
async fn groups_follow_a_restore_after_which_versions_run_backwards() -> Result<()> {
    groups_follow_a_restore(Versions::RunBackwards).await
}

#[tokio::test]
async fn groups_follow_a_restore_with_a_bumped_revision() -> Result<()> {
    groups_follow_a_restore(Versions::Bumped).await
}

#[tokio::test]
async fn a_replica_that_starts_after_a_restore_trusts_no_record() -> Result<()> {
    let bed = bed().await?;
    let web = app(&bed, "web", 2).await?;
    let first = leader(&bed, "a").await?;
    wait_reason(&bed, &web, "Synced").await?;
    let (backup, pods) = (bed.cluster.back_up().await?, web.pods());
    web.publish(&pods[..1]).await?;
    web.wait_in_sync().await?;
    stop(&first).await?;

    bed.cluster.restore(&backup, Versions::RunBackwards).await?;
    web.assume_published(pods);
    // No real snapshot is only seconds old. The API server ignores a patch of nothing but these times.
    let leases = Api::<Lease>::namespaced(bed.cluster.client(), "default");
    let mut writers = json!(leases.get("tgsync").await?)["metadata"]["managedFields"].take();
    writers[0]["time"] = json!("2020-01-01T00:00:00Z");
    patch(&leases, "tgsync", json!({"metadata": {"managedFields": writers, "labels": {"aged": "yes"}}})).await?;
    let _second = bed.daemon("b", no_audit()).await?;
    web.wait_in_sync().await
}
