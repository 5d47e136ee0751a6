//! The certificates that replicas issue to themselves, as the API server checks them.

use base64::prelude::{BASE64_STANDARD, Engine};
use testbed::{App, Port};

use crate::{replica, support::*};

const MUTATING: &str = "mutatingwebhookconfiguration/tgsync";
const VALIDATING: &str = "validatingwebhookconfiguration/tgsync";

async fn bundles(bed: &Testbed) -> Result<Vec<String>> {
    let configurations = get(&bed.cluster, &[MUTATING, VALIDATING]).await?;
    let webhooks = items(&configurations["items"]).flat_map(|it| items(&it["webhooks"]));
    let encoded = webhooks.map(|it| it["clientConfig"]["caBundle"].as_str().unwrap_or_default());
    encoded.map(|it| Ok(String::from_utf8(BASE64_STANDARD.decode(it)?)?)).collect()
}

async fn certificates_trusted(bed: &Testbed) -> Vec<usize> {
    bundles(bed).await.unwrap_or_default().iter().map(|it| it.matches("BEGIN CERTIFICATE").count()).collect()
}

async fn installed(values: Value) -> Result<(Testbed, App)> {
    let bed = bare_bed().await?;
    install(&bed.cluster, "tgsync", values).await?;
    kubectl(&bed.cluster, &["wait", "--for=condition=Established", "crds", "--all"]).await?;
    let app = App::new(&bed, "shop", "web").await?;
    Ok((bed, app))
}

#[tokio::test]
async fn every_new_pod_gets_its_gate_through_renewals_and_another_replicas_coming_and_going() -> Result<()> {
    let (bed, app) = installed(json!({"config": {"webhook": {"certificateValidity": "20s"}}})).await?;
    let ports = [Port::reserve()?, Port::reserve()?];
    let called = replica::start(&bed, "a", &ports[0]).await?;
    called.wait_ready().await?;
    replica::route_to(&bed, &ports[0]).await?;
    replica::wait_for_gates(&bed, &app).await?;

    let events = async {
        let other = replica::start(&bed, "b", &ports[1]).await?;
        other.wait_ready().await?;
        other.terminate()?;
        // By then the first certificate has expired.
        until("it has renewed twice", async || called.log().matches("renewed the webhook's").count() >= 2).await
    };
    let stream = async {
        while replica::gets_a_gate(&app).await? {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        anyhow::bail!("a pod got no gate")
    };
    tokio::select! {
        outcome = events => outcome,
        outcome = stream => outcome,
    }
}

#[tokio::test]
async fn replicas_keep_each_others_certificates_and_put_theirs_back_and_an_upgrade_leaves_them() -> Result<()> {
    let (bed, app) = installed(json!({})).await?;
    let ports = [Port::reserve()?, Port::reserve()?];
    let (mut first, second) =
        (replica::start(&bed, "a", &ports[0]).await?, replica::start(&bed, "b", &ports[1]).await?);
    tokio::try_join!(first.wait_ready(), second.wait_ready())?;
    assert_eq!(certificates_trusted(&bed).await, [2; 4]);

    let before = bundles(&bed).await?;
    upgrade(&bed.cluster, "tgsync", json!({"replicas": 3})).await?;
    helm(&bed.cluster, &["rollback", "tgsync"], "").await?;
    assert_eq!(bundles(&bed).await?, before);

    first.restart().await?;
    first.wait_ready().await?;
    assert_eq!(certificates_trusted(&bed).await, [2; 4], "a restarted container replaces its own");

    kubectl(&bed.cluster, &["delete", MUTATING, VALIDATING]).await?;
    upgrade(&bed.cluster, "tgsync", json!({})).await?;
    until("both are back", async || certificates_trusted(&bed).await == [2; 4]).await?;
    replica::route_to(&bed, &ports[0]).await?;
    replica::wait_for_gates(&bed, &app).await
}

#[tokio::test]
async fn a_replica_that_may_not_add_or_renew_its_certificate_is_unready_and_says_why() -> Result<()> {
    let (bed, _) = installed(json!({"config": {"webhook": {"certificateValidity": "10s"}}})).await?;
    let rules = get(&bed.cluster, &["clusterrole/tgsync"]).await?["rules"].take();
    let fewer: Value =
        items(&rules).filter(|rule| rule["apiGroups"][0] != "admissionregistration.k8s.io").cloned().collect();
    let grant = async |rules: &Value| {
        kubectl(&bed.cluster, &["patch", "clusterrole/tgsync", "-p", &json!({"rules": rules}).to_string()]).await
    };
    grant(&fewer).await?;
    let daemon = replica::start(&bed, "a", &Port::reserve()?).await?;
    let is_distrusted =
        async || daemon.get("/readyz").await.is_ok_and(|(status, why)| status == 503 && why.contains("certificate"));
    daemon.wait_leader().await?;
    until("it logs the cause", async || daemon.log().contains("cannot have the API server trust")).await?;
    assert!(is_distrusted().await);
    grant(&rules).await?;
    daemon.wait_ready().await?;

    grant(&fewer).await?;
    until("its certificate has expired", is_distrusted).await?;
    grant(&rules).await?;
    daemon.wait_ready().await
}

#[tokio::test]
async fn helm_can_put_the_authority_of_an_existing_secret_in_the_place_of_the_replicas_own() -> Result<()> {
    let (bed, _) = installed(json!({})).await?;
    let daemon = replica::start(&bed, "a", &Port::reserve()?).await?;
    daemon.wait_ready().await?;
    let authority = "-----BEGIN CERTIFICATE-----";
    let values = json!({"webhook": {"existingSecret": "ours", "caBundle": authority}}).to_string();
    let is_helm_4 = tool(Tool::Helm, &["version", "--short"], "").await?.starts_with("v4");
    let mut arguments = vec!["upgrade", "tgsync", CHART, "--reset-then-reuse-values", "--values=-"];
    arguments.extend(is_helm_4.then_some("--force-conflicts"));
    helm(&bed.cluster, &arguments, &values).await?;
    assert!(bundles(&bed).await?.iter().all(|bundle| bundle.ends_with(authority)));
    Ok(())
}
