//! Each mode at work with the chart's config and ServiceAccount, held against its role and its IAM policy.

use std::{collections::BTreeSet, path::Path, process::Output};

use k8s_openapi::api::core::v1::Pod;
use testbed::{
    App, Port,
    aws::{ACCOUNT, Action, GroupSpec, Health, InterfaceSpec},
};

use crate::{replica, support::*};

const OTHER_ACCOUNT: &str = "210987654321";
/// Rights that only a lost race or a repeated failure calls for.
const RARELY_USED: [&str; 2] = ["get targetgroupsyncs", "patch events"];

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum Mode {
    Own,
    Assist,
    Observe,
}

/// Bindings that between them use every feature that takes a right.
struct Estate {
    web: App,
    shared: App,
    /// Applications whose binding names a group other than their own, and that group.
    elsewhere: Vec<(App, String)>,
    guarded: Vec<App>,
    security_group: String,
}

/// A binding as LBC leaves it: with every default filled in, and its finalizer.
async fn bound(bed: &Testbed, namespace: &str, name: &str, extra: Value) -> Result<App> {
    let app = App::unbound(bed, namespace, name).await?;
    app.scale(2).await?;
    let mut spec = json!({"targetGroupARN": app.arn(), "targetType": "ip", "ipAddressType": "ipv4", "vpcID": testbed::aws::VPC_ID});
    spec.as_object_mut().unwrap().extend(extra.as_object().cloned().unwrap_or_default());
    app.bind_with(spec).await?;
    patch(&app.bindings(), name, json!({"metadata": {"finalizers": ["elbv2.k8s.aws/resources"]}})).await?;
    Ok(app)
}

impl Estate {
    async fn create(bed: &Testbed, role: &str) -> Result<Self> {
        let aws = &bed.aws;
        let web = bound(bed, "shop", "web", json!({})).await?;
        let shared = bound(bed, "shop", "shared", json!({"multiClusterTargetGroup": true})).await?;
        // The tagging API does not list this group, so the tenancy policy has to ask for its tags.
        let untagged = aws.create_group(GroupSpec::ip("untagged").untagged());
        bound(bed, "blog", "refused", json!({"targetGroupARN": untagged})).await?;

        let vpc = aws.create_vpc(ACCOUNT, &["172.16.0.0/16"]);
        let peered = aws.create_group(GroupSpec::ip("peered-group").in_vpc(&vpc));
        let far = aws.create_group(GroupSpec::ip("far-group").in_account(OTHER_ACCOUNT));
        let elsewhere = vec![
            (bound(bed, "shop", "peered", json!({"targetGroupARN": peered, "vpcID": vpc})).await?, peered),
            (bound(bed, "shop", "far", json!({"targetGroupARN": far, "iamRoleArnToAssume": role})).await?, far),
        ];

        let security_group = aws.create_security_group("nodes", &[("kubernetes.io/cluster/test", "owned")]);
        let interface = |instance, addresses, prefixes| {
            let security_groups = vec![security_group.clone()];
            aws.create_interface(InterfaceSpec { instance, addresses, prefixes, security_groups })
        };
        interface(Some(("i-0123456789abcdef0".into(), 0)), vec!["10.0.0.1".into()], vec!["10.64.0.0/16".into()]);
        let mut guarded = Vec::new();
        for (name, port) in [("on-node", 80), ("trunked", 81)] {
            let ingress = json!([{"from": [{"ipBlock": {"cidr": "10.1.0.0/16"}}], "ports": [{"port": port}]}]);
            guarded.push(bound(bed, "shop", name, json!({"networking": {"ingress": ingress}})).await?);
        }
        let pod = guarded[1].pods().remove(0);
        let eni = json!([{"eniId": interface(None, vec![pod.ip.clone()], Vec::new()), "privateIp": pod.ip}]);
        let annotation = json!({"metadata": {"annotations": {"vpc.amazonaws.com/pod-eni": eni.to_string()}}});
        patch(&guarded[1].api::<Pod>(), &pod.name, annotation).await?;
        Ok(Self { web, shared, elsewhere, guarded, security_group })
    }

    async fn change_targets_and_open_a_gate(&self, bed: &Testbed) -> Result<()> {
        let web = &self.web;
        web.wait_in_sync().await?;
        for (app, group) in &self.elsewhere {
            until("a distant group is filled", async || bed.aws.members(group) == app.wanted()).await?;
        }
        // A pod that goes while its slice still lists it is looked up before its target is removed.
        let pods = web.pods();
        web.delete_pods(&pods[..1]).await?;
        until("its target is removed", async || bed.aws.members(web.arn()) == [pods[1].target()].into()).await?;

        let gated = web.add_gated_pods(1).await?;
        web.publish_waiting(&pods[1..], &gated).await?;
        web.wait_in_sync().await?;
        bed.aws.set_health(web.arn(), &gated[0].target(), Health::Healthy);
        until("the gate opens", async || web.gate(&gated[0]).await.is_some_and(|gate| gate.status == "True")).await
    }

    async fn clean_up_rules_and_a_shared_group(&self, bed: &Testbed) -> Result<()> {
        self.shared.wait_in_sync().await?;
        until("both rules are made", async || bed.aws.rules(&self.security_group).len() == 2).await?;
        // A rule's description remembers targets that stay. This group is empty by the time that anyone looks.
        let kept = &self.guarded[0];
        patch(&kept.bindings(), kept.name(), json!({"metadata": {"annotations": {"tgsync.dev/keep-targets": "true"}}}))
            .await?;
        bed.aws.set_members(kept.arn(), []);
        for app in self.guarded.iter().chain([&self.shared]) {
            app.bindings().delete(app.name(), &Default::default()).await?;
            until("the binding is gone", async || matches!(app.bindings().get_opt(app.name()).await, Ok(None))).await?;
        }
        until("the rules are revoked", async || bed.aws.rules(&self.security_group).is_empty()).await
    }
}

/// Whether an ARN fits a policy's pattern, in which `*` stands for any text.
fn fits(pattern: &str, arn: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == arn,
        Some((head, tail)) => {
            arn.strip_prefix(head).is_some_and(|rest| (0..=rest.len()).any(|at| fits(tail, &rest[at..])))
        }
    }
}

fn iam_name(action: Action) -> String {
    use Action::*;
    let service = match action {
        RegisterTargets | DeregisterTargets | DescribeTargetHealth | DescribeTargetGroups | DescribeTags => {
            "elasticloadbalancing"
        }
        GetResources => "tag",
        AssumeRole => "sts",
        _ => "ec2",
    };
    format!("{service}:{action:?}")
}

async fn assert_policy_is_the_journal(bed: &Testbed, mode: Mode, role: &str) -> Result<()> {
    let policy: Value = serde_json::from_str(&read(&format!("deploy/iam/{}.json", <&str>::from(mode)))?)?;
    let statements = || items(&policy["Statement"]);
    let mut allowed: BTreeSet<_> =
        statements().flat_map(|it| items(&it["Action"])).map(|it| text(it).to_owned()).collect();
    // It is no call. Under Pod Identity, AssumeRole needs it.
    assert!(allowed.remove("sts:TagSession"));
    let called = || bed.aws.journal().iter().map(|call| iam_name(call.action)).collect::<BTreeSet<_>>();
    let waited = until("every action of the policy has been called", async || called().is_superset(&allowed)).await;
    assert_eq!(called(), allowed);
    for call in bed.aws.journal() {
        let resource = match call.group {
            Some(id) if id.starts_with("sg-") => format!("arn:aws:ec2:us-east-1:{ACCOUNT}:security-group/{id}"),
            Some(arn) => arn,
            None if call.action == Action::AssumeRole => role.into(),
            None => "*".into(),
        };
        let action = iam_name(call.action);
        let statement = statements().find(|it| items(&it["Action"]).any(|it| *it == action)).unwrap();
        assert!(statement["Effect"] == "Allow" && fits(text(&statement["Resource"]), &resource), "{action} {resource}");
    }
    waited
}

/// Returns the rights that the release grants and the replica never used.
async fn assert_nothing_was_forbidden(bed: &Testbed) -> Result<Vec<String>> {
    let requests = bed.cluster.requests_by_service_account(NAMESPACE, "tgsync")?;
    assert_eq!(requests.iter().find(|request| request.code == 403), None);
    let used: BTreeSet<_> =
        requests.iter().map(|it| format!("{} {}/{}", it.verb, it.resource, it.subresource)).collect();
    let roles = get(&bed.cluster, &["clusterroles,roles", "-A", "-l", "app.kubernetes.io/name=tgsync"]).await?;
    let mut granted = BTreeSet::new();
    for rule in items(&roles["items"]).flat_map(|role| items(&role["rules"])) {
        for resource in items(&rule["resources"]) {
            granted.extend(items(&rule["verbs"]).map(|verb| format!("{} {}", text(verb), text(resource))));
        }
    }
    granted.retain(|right| !used.iter().any(|it| it.trim_end_matches('/') == right));
    Ok(granted.into_iter().filter(|right| !RARELY_USED.contains(&right.as_str())).collect())
}

/// Runs a command as `kubectl exec` would in a replica's pod.
async fn in_pod(bed: &Testbed, arguments: &[&str]) -> Result<Output> {
    let mut command = tokio::process::Command::new(TGSYNC);
    command.args(arguments).env_clear().envs(bed.aws.env("exec")).envs(replica::pod_env(bed).await?);
    Ok(command.output().await?)
}

/// `tgsync doctor` has a list of rights of its own.
async fn assert_doctor_accepts_the_role(bed: &Testbed, config: &Path) -> Result<()> {
    let output = in_pod(bed, &["doctor", "-o", "json", "--config", &config.display().to_string()]).await?;
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let rbac: Vec<_> = items(&report["checks"]).filter(|it| it["check"] == "rbac").map(|it| &it["result"]).collect();
    assert_eq!(rbac, ["ok"], "{report:#}");
    let refused =
        items(&report["checks"]).find(|it| it["check"] == "lbc-webhooks").context("there is no such check")?;
    assert!(
        ["needs LBC's Lease", "your own kubeconfig"].iter().any(|it| text(&refused["detail"]).ends_with(it)),
        "{refused}"
    );
    Ok(())
}

async fn exercise(mode: Mode, namespaces: &[&str]) -> Result<Testbed> {
    let (bed, port) = (bare_bed().await?, Port::reserve()?);
    bed.cluster.apply_yaml(&read(BINDING_CRD)?).await?;
    let role = bed.aws.create_role(OTHER_ACCOUNT, "tgsync-shop", None);
    let estate = Estate::create(&bed, &role).await?;
    let rules = json!([
        {"namespaces": ["shop"], "groupTags": {}, "roles": [role], "anyPort": true},
        {"namespaces": ["blog"], "groupTags": {"team": "blog"}},
    ]);
    let config = json!({
        "scope": {"namespaces": namespaces},
        "tenancy": {"enabled": true, "rules": rules},
    });
    install(&bed.cluster, "tgsync", json!({"mode": <&str>::from(mode), "config": config})).await?;
    if mode != Mode::Observe {
        kubectl(&bed.cluster, &["wait", "--for=condition=Established", "crd/targetgroupsyncs.tgsync.dev"]).await?;
    }

    let daemon = replica::start(&bed, "a", &port).await?;
    daemon.wait_ready().await?;
    if mode == Mode::Observe {
        let due = async || daemon.metrics().await.map_or(0.0, |it| it.sum("tgsync_pending_targets", &[]));
        until("it reports two targets for each of six bindings", async || due().await == 12.0).await?;
    } else {
        estate.change_targets_and_open_a_gate(&bed).await?;
        let resync = in_pod(&bed, &["resync", "shop/web"]).await?;
        assert!(resync.status.success(), "{resync:?}");
    }
    if mode == Mode::Own {
        estate.clean_up_rules_and_a_shared_group(&bed).await?;
        replica::route_to(&bed, &port).await?;
        replica::wait_for_gates(&bed, &estate.web).await?;
    }
    assert_policy_is_the_journal(&bed, mode, &role).await?;
    daemon.terminate()?;
    assert!(daemon.exited().await?.success());
    assert_eq!(assert_nothing_was_forbidden(&bed).await?, [""; 0], "these rights are not needed");
    if mode == Mode::Observe {
        let requests = bed.cluster.requests_by_service_account(NAMESPACE, "tgsync")?;
        assert!(requests.iter().all(|request| ["get", "list", "watch"].contains(&request.verb.as_str())));
    }
    assert_doctor_accepts_the_role(&bed, daemon.config_path()).await?;
    Ok(bed)
}

/// Asks the API server whether the release's ServiceAccount may do something.
async fn may(bed: &Testbed, what: &[&str]) -> Result<bool> {
    let arguments = [&["auth", "can-i", "--as=system:serviceaccount:tgsync:tgsync"], what].concat();
    match kubectl(&bed.cluster, &arguments).await {
        Err(refusal) if refusal.to_string().ends_with("no\n") => Ok(false),
        answer => answer.map(|_| true),
    }
}

#[tokio::test]
async fn own_uses_its_rights_and_no_others() -> Result<()> {
    let bed = exercise(Mode::Own, &[]).await?;
    assert!(may(&bed, &["patch", "leases/tgsync", "-n", NAMESPACE]).await?);
    assert!(!may(&bed, &["patch", "leases/another", "-n", NAMESPACE]).await?);
    assert!(!may(&bed, &["patch", "leases/aws-load-balancer-controller-leader", "-n", "kube-system"]).await?);
    assert!(may(&bed, &["get", "leases/aws-load-balancer-controller-leader", "-n", "anywhere"]).await?);
    Ok(())
}

#[tokio::test]
async fn own_in_some_namespaces_has_rights_only_there() -> Result<()> {
    let bed = exercise(Mode::Own, &["shop", "blog"]).await?;
    assert!(may(&bed, &["list", "pods", "-n", "shop"]).await?);
    for what in [["list", "pods"], ["get", "configmaps"], ["patch", "targetgroupbindings"]] {
        assert!(!may(&bed, &[what[0], what[1], "-n", "kube-system"]).await?);
    }
    Ok(())
}

#[tokio::test]
async fn assist_uses_its_rights_and_no_others() -> Result<()> {
    exercise(Mode::Assist, &[]).await.map(drop)
}

#[tokio::test]
async fn observe_only_reads_and_needs_no_crd_of_its_own() -> Result<()> {
    let bed = exercise(Mode::Observe, &[]).await?;
    assert_eq!(items(&get(&bed.cluster, &["crds"]).await?["items"]).count(), 1);
    Ok(())
}
