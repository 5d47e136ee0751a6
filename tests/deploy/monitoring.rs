//! The dashboard and the alerts, against a real Prometheus and Grafana's own models.

use std::{collections::BTreeSet, path::Path};

use testbed::{
    App, Daemon, Prometheus,
    aws::{Action, Effect, Fault},
};

use crate::support::*;

fn alerts() -> Result<Vec<Value>> {
    Ok(items(&yaml(&read(ALERTS)?)?["groups"][0]["rules"]).cloned().collect())
}

/// Every selector of tgsync's series in an expression, with its matchers.
fn selectors(expression: &str) -> impl Iterator<Item = &str> {
    expression.match_indices("tgsync_").map(|(at, _)| {
        let rest = &expression[at..];
        let name = rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(rest.len());
        let end = if rest[name..].starts_with('{') { rest.find('}').map_or(name, |brace| brace + 1) } else { name };
        &rest[..end]
    })
}

/// Fills in the variables as Grafana would.
fn filled(query: &str, cluster: &str) -> String {
    query.replace("$cluster", cluster).replace("$job", "tgsync").replace("$__rate_interval", "5m")
}

async fn wait_for(prometheus: &Prometheus, query: &str) -> Result<()> {
    until(query, async || prometheus.instant(query).await.is_ok_and(|series| !series.is_empty())).await
}

/// Swaps a pod, twice, so that whatever series the first time creates is seen to grow.
async fn churn(app: &App, leader: &Daemon, prometheus: &Prometheus) -> Result<()> {
    for _ in 0..2 {
        let pods = [&app.pods()[1..], &app.add_pods(1).await?].concat();
        app.publish(&pods).await?;
        app.wait_in_sync().await?;
        leader.wait_settled().await?;
        let calls = leader.metrics().await?.sum("tgsync_aws_calls_total", &[]);
        let scraped = format!(r#"sum(tgsync_aws_calls_total{{instance="{}"}}) >= {calls}"#, leader.admin_address());
        wait_for(prometheus, &scraped).await?;
        let idle = format!(r#"tgsync_bindings{{instance="{}", state="pending"}} == 0"#, leader.admin_address());
        wait_for(prometheus, &idle).await?;
    }
    Ok(())
}

async fn assert_dashboard_has_data(prometheus: &Prometheus) -> Result<()> {
    let dashboard: Value = serde_json::from_str(&read(DASHBOARD)?)?;
    let mut choices = Vec::new();
    for variable in items(&dashboard["templating"]["list"]).filter(|it| it["type"] == "query") {
        let query = filled(text(&variable["query"]), "test");
        let arguments = query.strip_prefix("label_values(").and_then(|it| it.strip_suffix(')')?.rsplit_once(", "));
        let (selector, label) = arguments.context("a variable does not use label_values")?;
        choices.push(prometheus.label_values(selector, label).await?);
    }
    assert_eq!(choices, [["test"], ["tgsync"]]);

    let mut first_row = Vec::new();
    for panel in items(&dashboard["panels"]).filter(|panel| panel["type"] != "row") {
        assert_eq!(panel["datasource"]["uid"], "${datasource}");
        assert!(items(&panel["targets"]).count() > 0);
        for target in items(&panel["targets"]) {
            let query = text(&target["expr"]);
            let values = match target["instant"] == true {
                true => prometheus.instant(&filled(query, "test")).await?,
                false => prometheus.history(&filled(query, "test")).await?.concat(),
            };
            assert!(values.iter().any(|value| value.is_finite()), "{} shows nothing: {query}", panel["title"]);
            assert!(prometheus.history(&filled(query, "another")).await?.is_empty(), "{query} ignores the cluster");
            first_row.extend((panel["type"] == "stat").then(|| format!("{} {values:?}", text(&panel["title"]))));
        }
    }
    let expected = "In sync [1.0], Out of sync [0.0], Longest wait [0.0], Failing [1.0], Braked [0.0], Leader [1.0], \
                    Warm standbys [0.0]";
    assert_eq!(first_row.join(", "), expected);
    Ok(())
}

/// The alerts whose expression holds now, however briefly.
async fn pending(prometheus: &Prometheus) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for alert in alerts()? {
        if !prometheus.instant(text(&alert["expr"])).await?.is_empty() {
            names.push(text(&alert["alert"]).to_owned());
        }
    }
    Ok(names)
}

#[tokio::test]
async fn every_query_has_data_after_two_replicas_were_scraped_through_a_failover() -> Result<()> {
    let bed = Testbed::start(Path::new(TGSYNC)).await?;
    let app = App::new(&bed, "shop", "web").await?;
    app.scale(2).await?;
    let first = bed.daemon("a", json!({})).await?;
    first.wait_settled().await?;
    let second = bed.daemon("b", json!({})).await?;
    let prometheus = Prometheus::start("tgsync", &[first.admin_address(), second.admin_address()]).await?;
    wait_for(&prometheus, "sum(tgsync_ready) == 2").await?;
    churn(&app, &first, &prometheus).await?;
    assert_eq!(pending(&prometheus).await?, [""; 0]);

    first.kill()?;
    App::unbound(&bed, "shop", "broken").await?.bind_with(json!({"targetGroupName": "absent"})).await?;
    second.wait_leader().await?;
    let outage = Effect::Error { status: 503, code: "ServiceUnavailable".into() };
    bed.aws.inject(Fault::new(outage).action(Action::RegisterTargets).times(1));
    churn(&app, &second, &prometheus).await?;
    let leadership = prometheus.history("max(tgsync_leader)").await?.concat();
    assert!(leadership.contains(&0.0) && leadership.ends_with(&[1.0]), "the gap was not scraped: {leadership:?}");
    assert_dashboard_has_data(&prometheus).await?;
    assert_eq!(pending(&prometheus).await?, ["TgsyncNoWarmStandby", "TgsyncBindingsFailing"]);

    // The alerts' unit tests make their series up, so here they are held against real ones.
    for alert in alerts()? {
        for selector in selectors(text(&alert["expr"])) {
            let series = prometheus.instant(&selector.replace(r#"mode="observe""#, r#"mode="own""#)).await?;
            assert!(!series.is_empty(), "there is no {selector}");
        }
    }
    tool(Tool::Promtool, &["check", "metrics"], second.metrics().await?.text()).await.map(drop)
}

#[tokio::test]
async fn each_alert_fires_in_a_unit_test_and_has_a_runbook_entry() -> Result<()> {
    const TESTS: &str = "tests/deploy/alerts.yaml";
    tool(Tool::Promtool, &["test", "rules", TESTS], "").await?;
    let (alerts, tests, manual) = (alerts()?, yaml(&read(TESTS)?)?, read("docs/alerts.md")?);
    let names: BTreeSet<_> = alerts.iter().map(|alert| text(&alert["alert"])).collect();
    let checks = items(&tests["tests"]).flat_map(|test| items(&test["alert_rule_test"]));
    let fired = checks.filter(|check| check["exp_alerts"] != json!([])).map(|check| text(&check["alertname"]));
    assert_eq!(fired.collect::<BTreeSet<_>>(), names);
    assert_eq!(manual.lines().filter_map(|line| line.strip_prefix("### ")).collect::<BTreeSet<_>>(), names);
    for alert in &alerts {
        let entry = format!("docs/alerts.md#{}", text(&alert["alert"]).to_lowercase());
        assert_eq!(alert["annotations"]["runbook"], entry);
    }
    Ok(())
}

#[tokio::test]
async fn grafanas_models_load_the_dashboard_whole_and_would_not_load_a_wrong_one() -> Result<()> {
    const LOADER: &str = "tests/deploy/load_dashboard.py";
    tool(Tool::GrafanaPython, &[LOADER, DASHBOARD], "").await?;
    let mut wrong: Value = serde_json::from_str(&read(DASHBOARD)?)?;
    wrong["panels"][1]["options"]["colorMode"] = json!("loud");
    wrong["panels"][2]["targets"][0]["legend"] = json!("misspelt");
    wrong["panels"][3]["type"] = json!("stats");
    let error = tool(Tool::GrafanaPython, &[LOADER, "/dev/stdin"], &wrong.to_string()).await.unwrap_err().to_string();
    assert!(["loud", "misspelt", "stats"].iter().all(|fault| error.contains(fault)), "{error}");
    Ok(())
}
