//! `tgsync doctor`.

use testbed::{Crds, Options};

use super::*;

const ACCOUNT: &str = "system:serviceaccount:default:tgsync";

/// The checks that did not pass, each as one line. Every one of them must come with a fix.
#[track_caller]
fn findings(ran: Ran, code: i32) -> String {
    let report = ran.json(code);
    let bad = report["checks"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|it| it["result"] != "ok" && it["result"] != "skipped");
    let line = |check: &Value| {
        let [name, result, detail, fix] = ["check", "result", "detail", "fix"].map(|it| check[it].as_str().expect(it));
        format!("{name} {result}: {detail} => {fix}\n")
    };
    bad.map(line).collect()
}

#[tokio::test]
async fn it_follows_an_install_from_no_crds_to_enough_rights() -> Result<()> {
    let bed = Testbed::start_with(TGSYNC.as_ref(), Options { crds: Crds::None, ..Options::default() }).await?;
    let shell = Shell::of(&bed).await?;
    shell.config("typo.yaml", json!({"mdoe": "own"}))?;
    let empty = findings(shell.run("doctor -o json --config typo.yaml").await?, 3);
    assert_has(
        &empty,
        &["config failed: typo.yaml:1: mdoe", "binding-crd failed", "record-crd failed", "--with-binding"],
    );

    let current = shell.run("crds --with-binding").await?.out;
    bed.cluster.apply_yaml(&current.replace("driftStreak", "older").replace("lastTransitionTime", "since")).await?;
    let lacks = "it lacks status.conditions.lastTransitionTime, status.driftStreak => tgsync crds | kubectl apply";
    assert_has(&findings(shell.run("doctor -o json").await?, 3), &[lacks]);
    // The daemon's own account may not read CRDs, and must get the same answer.
    shell.kubeconfig("pod", &bed, |it| it["users"][0]["user"]["as"] = ACCOUNT.into())?;
    until("the pod sees the old schema", async || {
        shell.run("doctor -o json --kubeconfig pod").await.is_ok_and(|ran| findings(ran, 3).contains(lacks))
    })
    .await?;
    bed.cluster.apply_yaml(&current).await?;
    let web = app(&bed, "web", 0).await?;
    let healthy = shell.run("doctor").await?.text(0);
    assert_has(
        &healthy,
        &["record-crd ok", "rbac ok", "lbc ok", "tagging-api ok", "without writing", "0 failed, 0 warnings"],
    );

    let rule = |group: &str, resources: &[&str], verbs: &str| json!({"apiGroups": [group], "resources": resources, "verbs": verbs.split(' ').collect::<Vec<_>>()});
    let mut rules = vec![
        rule("", &["services", "pods", "nodes"], "list watch"),
        rule("discovery.k8s.io", &["endpointslices"], "list watch"),
        rule("elbv2.k8s.aws", &["targetgroupbindings"], "list watch"),
    ];
    grant(&bed, ACCOUNT, None, json!(rules)).await?;
    shell.config("observe.yaml", json!({"mode": "observe"}))?;
    let observing = findings(shell.run(&format!("doctor -o json --as {ACCOUNT} --config observe.yaml")).await?, 0);
    assert!(observing.lines().count() == 1 && observing.contains("may not get configmaps"), "{observing}");
    let owning = findings(shell.run(&format!("doctor -o json --as {ACCOUNT}")).await?, 3);
    assert_has(
        &owning,
        &[
            "may not get, patch targetgroupbindings.elbv2.k8s.aws across the cluster",
            "leases.coordination.k8s.io (tgsync) in namespace default",
            &format!("rbac warning: {ACCOUNT} may not patch pods/status"),
        ],
    );
    rules.extend([
        rule("", &["services", "pods"], "get"),
        rule("", &["events"], "create patch"),
        rule("", &["pods/status"], "patch"),
        rule("", &["configmaps"], "get create patch delete"),
        rule("elbv2.k8s.aws", &["targetgroupbindings", "targetgroupbindings/status"], "get patch"),
        rule("tgsync.dev", &["targetgroupsyncs"], "get list watch create update"),
    ]);
    grant(&bed, ACCOUNT, None, json!(rules)).await?;
    let leases = rule("coordination.k8s.io", &["leases"], "get list watch create patch");
    grant(&bed, ACCOUNT, Some("default"), json!([leases])).await?;
    let near_sighted = findings(shell.run(&format!("doctor -o json --as {ACCOUNT}")).await?, 0);
    assert_has(&near_sighted, &["=> for finding LBC in any namespace", "=> for finding other installs"]);
    assert_has(&findings(shell.run("doctor -o json --kubeconfig pod").await?, 0), &["LBC may be running unseen"]);
    rules.push(rule("coordination.k8s.io", &["leases"], "list watch"));
    grant(&bed, ACCOUNT, None, json!(rules)).await?;
    assert_eq!(findings(shell.run(&format!("doctor -o json --as {ACCOUNT}")).await?, 0), "");
    assert!(bed.cluster.writes_by(USER)?.iter().all(|write| write.resource == "selfsubjectaccessreviews"));
    assert_eq!(writes(&bed, 0).len(), 0);

    // What it calls enough is enough.
    let env = vec![("KUBECONFIG".into(), shell.home.path().join("pod").display().to_string())];
    let daemon = bed.daemon_with("a", no_audit(), DaemonOptions { env, ..Default::default() }).await?;
    daemon.wait_settled().await?;
    assert!(web.is_in_sync());
    assert_has(&shell.run("status -A --kubeconfig pod").await?.text(0), &["Leader: a_", "shop/web synced"]);
    Ok(())
}

#[tokio::test]
async fn it_weighs_aws_and_lbc_against_the_mode() -> Result<()> {
    let bed = bed().await?;
    let (web, edge) = (app(&bed, "web", 0).await?, unbound(&bed, "edge", 0).await?);
    let role = bed.aws.create_role("210987654321", "edge", Some("right"));
    let networking = json!({"ingress": [{"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}], "ports": [{"port": 80}]}]});
    let spec = json!({"targetGroupName": "edge", "iamRoleArnToAssume": role, "networking": networking});
    edge.bind_with(spec).await?;
    let shell = Shell::of(&bed).await?;
    let faults = [Action::DescribeTargetHealth, Action::GetResources, Action::DescribeSecurityGroups]
        .map(|action| bed.aws.inject(refusal(403, "AccessDenied").action(action)));
    bed.aws.inject(refusal(400, "Throttling").action(Action::DescribeTargetGroups).times(1));
    let denied = findings(shell.run("doctor -o json").await?, 3);
    assert_has(
        &denied,
        &[
            "=> allow elasticloadbalancing:DescribeTargetHealth in the IAM policy",
            "tagging-api warning: tag:GetResources failed",
            "ec2 failed: ec2:DescribeSecurityGroups",
            &format!("aws-roles failed: as {role}"),
        ],
    );
    assert_eq!(denied.lines().count(), 4, "{denied}");
    faults.iter().for_each(|fault| fault.release());
    patch(&edge.bindings(), "edge", json!({"spec": {"assumeRoleExternalId": "right"}})).await?;
    assert_eq!(findings(shell.run("doctor -o json").await?, 0), "");
    let keyless = Shell::of(&bed).await?.without("AWS_ACCESS").run("doctor").await?.text(3);
    assert_has(&keyless, &["aws-credentials failed no AWS credentials were found", "Fix: ", "rbac ok"]);

    shell.config("lost.yaml", json!({"mode": "assist", "lbc": {"leaseNamespace": "default"}}))?;
    shell.config("assist.yaml", json!({"mode": "assist"}))?;
    let check =
        async |flags: &str, code| anyhow::Ok(findings(shell.run(&format!("doctor -o json {flags}")).await?, code));
    assert_has(&check("--config assist.yaml", 3).await?, &["lbc failed: LBC is not running", "does not exist"]);
    // No binding is written from here on, so the API server never calls this webhook.
    let closed = testbed::Port::reserve()?;
    let webhooks = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "left-behind"},
        "webhooks": [{
            "name": "bindings.elbv2.k8s.aws", "clientConfig": {"url": format!("https://{}", closed.address())},
            "rules": [{"apiGroups": ["elbv2.k8s.aws"], "apiVersions": ["v1beta1"], "resources": ["targetgroupbindings"], "operations": ["UPDATE"]}],
            "failurePolicy": "Fail", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        }],
    });
    bed.cluster.apply_yaml(&webhooks.to_string()).await?;
    let lbc = lbc_running(&bed).await?;
    assert_has(&check("", 3).await?, &["lbc failed: LBC is running", "=> use mode assist"]);
    assert_has(&check("--config lost.yaml", 3).await?, &["=> set lbc.leaseNamespace to kube-system"]);
    assert_eq!(check("--config assist.yaml", 0).await?, "");
    lbc_long_gone(&bed, lbc).await?;
    assert_has(&check("--config assist.yaml", 0).await?, &["lbc warning", "lbc-webhooks warning"]);
    bed.aws.delete_group(web.arn());
    let stuck = check("", 3).await?;
    assert_has(&stuck, &["=> kubectl delete validatingwebhookconfiguration/left-behind", "no group here: shop/web"]);
    Ok(())
}

#[tokio::test]
async fn it_names_the_bindings_whose_pods_have_no_sleep_or_too_short_a_one() -> Result<()> {
    let bed = bed().await?;
    for (name, command) in [("restless", "true"), ("brief", "sleep 15"), ("sound", "sleep 30 && stop")] {
        let app = app(&bed, name, 0).await?;
        let hook = json!({"preStop": {"exec": {"command": ["sh", "-c", command]}}});
        app.publish(&app.add_pods_with(1, |pod| pod["spec"]["containers"][0]["lifecycle"] = hook.clone()).await?)
            .await?;
    }
    let _daemon = leader(&bed, "a").await?;
    let found = findings(Shell::of(&bed).await?.run("doctor -o json").await?, 0);
    let named =
        "sleeps warning: shop/brief has a pod that sleeps 15 s of 30 s; shop/restless has a pod with no sleep =>";
    assert_has(&found, &[named, "tgsync.dev/safe-drain=enabled"]);
    Ok(())
}
