//! What the chart makes of its values, with no cluster.

use crate::support::*;

struct Rendered(Vec<Value>);

impl Rendered {
    async fn with(values: Value) -> Result<Self> {
        Ok(Self(serde_saphyr::from_multiple(&template(values, &[]).await?)?))
    }

    fn all(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|object| object["kind"] == kind).collect()
    }

    fn one(&self, kind: &str) -> &Value {
        self.all(kind).first().unwrap_or_else(|| panic!("no {kind} is rendered"))
    }

    fn pod(&self) -> &Value {
        &self.one("Deployment")["spec"]["template"]["spec"]
    }

    /// The settings that the daemon takes from the rendered config.
    async fn settings(&self) -> Result<Value> {
        settings(mounted_config(self.one("Deployment"))?).await
    }
}

async fn settings(config: &str) -> Result<Value> {
    yaml(&tgsync(&["config", "check", "--print", "/dev/stdin"], config).await?)
}

#[tokio::test]
async fn the_name_of_the_cluster_is_enough_in_each_mode() -> Result<()> {
    tool(Tool::Helm, &["lint", "--strict", CHART, "--set=clusterName=test"], "").await?;
    let chart = yaml(&read(&format!("{CHART}/Chart.yaml"))?)?;
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);

    for (mode, replicas, crds) in [("own", 2, 1), ("assist", 2, 1), ("observe", 1, 0)] {
        let rendered = Rendered::with(json!({"mode": mode})).await?;
        let settings = rendered.settings().await?;
        assert_eq!([&settings["clusterName"], &settings["mode"]], ["test", mode]);
        assert_eq!(settings["webhook"]["enabled"], mode != "observe");
        assert_eq!(rendered.one("Deployment")["spec"]["replicas"], replicas);
        assert_eq!(rendered.pod()["priorityClassName"] == "system-cluster-critical", mode != "observe");
        assert_eq!(rendered.pod()["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
        // Whoever applies this output cannot overwrite a TargetGroupBinding CRD with it.
        assert_eq!(rendered.all("CustomResourceDefinition").len(), crds);
    }
    Ok(())
}

#[tokio::test]
async fn every_key_of_the_config_reaches_the_daemon() -> Result<()> {
    let mut file = yaml(&read("config/tgsync.yaml")?)?;
    let changes = [
        ("/clusterName", json!("test")),
        ("/webhook/enabled", json!(true)),
        ("/webhook/listen", json!("[::]:8443")),
        ("/admin/listen", json!("[::]:8080")),
        ("/leader/leaseName", json!("other")),
        ("/sync/failOpen", json!(false)),
        ("/cache/maxGroups", json!(10_000_000)),
        ("/rateLimits/takeoverBurst", json!(0)),
        ("/rateLimits/reads/perSecond", json!(0.5)),
        ("/nodes/departureTaints", json!([])),
        ("/scope/bindingSelector/matchLabels", json!({"shard": "no"})),
        ("/tenancy", json!({"enabled": true, "rules": [{"namespaces": ["*"], "groupTags": {"a": "{namespace}"}}]})),
    ];
    for (key, value) in changes {
        *file.pointer_mut(key).context(key)? = value;
    }
    let mut config = file.clone();
    config.as_object_mut().unwrap().retain(|key, _| key != "clusterName" && key != "mode");
    config["webhook"].as_object_mut().unwrap().remove("enabled");
    config["lbc"]["leaseNamespace"] = json!("lbc");
    file["lbc"]["leaseNamespace"] = json!("lbc");

    let rendered = Rendered::with(json!({"config": config})).await?;
    assert_eq!(rendered.settings().await?, settings(&file.to_string()).await?);
    let ports: Vec<_> = items(&rendered.pod()["containers"][0]["ports"]).map(|port| &port["containerPort"]).collect();
    assert_eq!(ports, [8080, 8443]);
    let roles = rendered.all("Role").into_iter();
    let leases: Vec<_> = roles.map(|it| [&it["metadata"]["namespace"], &it["rules"][0]["resourceNames"][0]]).collect();
    assert_eq!(leases, [[NAMESPACE, "other"], ["lbc", "aws-load-balancer-controller-leader"]]);
    Ok(())
}

#[tokio::test]
async fn a_bad_value_is_refused_by_name() -> Result<()> {
    let unnamed = tool(Tool::Helm, &["template", CHART], "").await.unwrap_err().to_string();
    assert!(unnamed.contains("--set clusterName=NAME"), "{unnamed}");
    for (values, complaint) in [
        (json!({"replicaCount": 3}), "replicaCount"),
        (json!({"replicas": -1}), "replicas"),
        (json!({"mode": "Own"}), "mode"),
        (json!({"aws": {"roleArn": "tgsync"}}), "roleArn"),
        (json!({"config": {"leader": {"leaseTime": "9s"}}}), "config.leader.leaseTime is not a key"),
        (json!({"config": {"scope": {"namespaces": "shop"}}}), "config.scope.namespaces must be a list"),
        (json!({"config": {"mode": "observe"}}), "set mode, not config.mode"),
        (json!({"config": {"webhook": {"enabled": true}}}), "set webhook.enabled"),
        (json!({"mode": "observe", "webhook": {"enabled": true}}), "serves no webhook"),
        (json!({"mode": "assist", "crds": {"targetGroupBinding": "always"}}), "CRD is LBC's"),
        (json!({"webhook": {"existingSecret": "ours"}}), "--set-file webhook.caBundle"),
        (json!({"webhook": {"caBundle": "-----BEGIN CERTIFICATE-----"}}), "set both"),
        (json!({"webhook": {"existingSecret": "ours", "caBundle": "LS0tLS1C"}}), "caBundle"),
        (json!({"webhook": {"existingSecret": "ours", "certManager": {"enabled": true}}}), "one source"),
        (json!({"prometheusRule": {"enabled": true}}), "set serviceMonitor.enabled or prometheusRule.matchers"),
        (json!({"prometheusRule": {"enabled": true, "matchers": "a='b'", "without": ["Down"]}}), "Down is not one of"),
    ] {
        let error = template(values.clone(), &[]).await.expect_err(&values.to_string()).to_string();
        assert!(error.contains(complaint), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn the_webhooks_suit_the_mode_and_the_cluster_and_know_how_many_replicas_serve_them() -> Result<()> {
    for (mode, version, expected) in [
        ("own", "1.34.0", "readiness-gates quic-server-ids sleeps evictions"),
        ("assist", "1.34.0", "sleeps evictions"),
        ("own", "1.29.0", "readiness-gates quic-server-ids evictions"),
    ] {
        let values = json!({"mode": mode, "rbac": {"admissionPolicy": version != "1.29.0"}});
        let rendered = template(values, &["--kube-version", version]).await?;
        let names = rendered.lines().filter_map(|line| line.trim().strip_prefix("name: ")?.strip_suffix(".tgsync.dev"));
        let names: Vec<_> = names.filter(|name| *name != "targetgroupsyncs").collect();
        assert_eq!(names.join(" "), expected);
    }
    assert_eq!(Rendered::with(json!({"replicas": 3})).await?.settings().await?["webhook"]["replicas"], 3);
    Ok(())
}

#[tokio::test]
async fn a_cluster_with_no_admission_policies_gets_no_unconfined_right_by_default() -> Result<()> {
    let old = ["--kube-version", "1.29.0"];
    for mode in ["own", "assist"] {
        let error = template(json!({"mode": mode}), &old).await.expect_err(mode).to_string();
        assert!(error.contains("rbac.admissionPolicy=false"), "{error}");
    }
    let narrow = json!({"rbac": {"sharedGroups": false}, "webhook": {"certManager": {"enabled": true}}});
    template(narrow, &old).await.map(drop)
}

#[tokio::test]
async fn with_cert_manager_the_chart_holds_no_key_and_its_parts_name_each_other() -> Result<()> {
    let rendered = Rendered::with(json!({"webhook": {"certManager": {"enabled": true}}})).await?;
    let named = |kind, name: &Value| rendered.all(kind).into_iter().find(|it| it["metadata"]["name"] == *name).unwrap();
    let webhooks = rendered.one("MutatingWebhookConfiguration");
    assert!(rendered.all("Secret").is_empty() && !webhooks.to_string().contains("caBundle"));
    assert!(!rendered.pod().to_string().contains("--self-signed"));
    assert_eq!(webhooks["metadata"]["annotations"]["cert-manager.io/inject-ca-from"], "tgsync/tgsync");
    let serving = &named("Certificate", &json!("tgsync"))["spec"];
    assert_eq!(serving["dnsNames"], json!(["tgsync.tgsync.svc"]));
    assert_eq!(serving["secretName"], rendered.pod()["volumes"][1]["secret"]["secretName"]);
    let authority = &named("Certificate", &json!("tgsync-ca"))["spec"];
    assert_eq!(named("Issuer", &serving["issuerRef"]["name"])["spec"]["ca"]["secretName"], authority["secretName"]);
    assert!(named("Issuer", &authority["issuerRef"]["name"])["spec"]["selfSigned"].is_object());

    let issuer = json!({"name": "ours", "kind": "ClusterIssuer"});
    let rendered = Rendered::with(json!({"webhook": {"certManager": {"enabled": true, "issuerRef": issuer}}})).await?;
    assert!(rendered.one("Certificate")["spec"]["issuerRef"] == issuer && rendered.all("Issuer").is_empty());
    Ok(())
}

#[tokio::test]
async fn an_existing_secret_is_mounted_and_its_authority_trusted_and_tgsync_may_then_edit_no_webhook() -> Result<()> {
    let rendered =
        Rendered::with(json!({"webhook": {"existingSecret": "ours", "caBundle": "-----BEGIN CERTIFICATE-----"}}))
            .await?;
    assert_eq!(rendered.pod()["volumes"][1]["secret"]["secretName"], "ours");
    assert_eq!(items(&rendered.pod()["containers"][0]["args"]).count(), 3);
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let mut bundles = items(&rendered.one(kind)["webhooks"]).map(|it| &it["clientConfig"]["caBundle"]);
        assert!(bundles.all(|bundle| bundle == "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0t"));
    }
    assert!(!rendered.one("ClusterRole").to_string().contains("webhookconfigurations"));
    Ok(())
}

#[tokio::test]
async fn the_monitoring_objects_cover_this_release_alone() -> Result<()> {
    let on = json!({"enabled": true, "labels": {"release": "monitoring"}});
    let values = json!({"serviceMonitor": on, "prometheusRule": on, "dashboard": on, "replicas": 1});
    let rendered = Rendered::with(values).await?;
    let (monitor, service) = (rendered.one("ServiceMonitor"), rendered.one("Service"));
    assert_eq!(monitor["metadata"]["labels"]["release"], "monitoring");
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    let selector = monitor["spec"]["selector"]["matchLabels"].as_object().unwrap();
    assert!(selector.iter().all(|(key, value)| service["metadata"]["labels"][key] == *value));

    let rules = &rendered.one("PrometheusRule")["spec"];
    tool(Tool::Promtool, &["check", "rules", "/dev/stdin"], &rules.to_string()).await?;
    let (kept, all) = (items(&rules["groups"][0]["rules"]), yaml(&read(ALERTS)?)?);
    assert_eq!(kept.clone().count() + 1, items(&all["groups"][0]["rules"]).count());
    for rule in kept {
        assert_ne!(rule["alert"], "TgsyncNoWarmStandby", "one replica was asked for");
        assert!(text(&rule["expr"]).contains(r#"tgsync_build_info{namespace="tgsync", job="tgsync"}"#), "{rule}");
    }

    let dashboard: Value = serde_json::from_str(text(&rendered.one("ConfigMap")["data"]["tgsync.json"]))?;
    assert_eq!(dashboard, serde_json::from_str::<Value>(&read(DASHBOARD)?)?);
    Ok(())
}
