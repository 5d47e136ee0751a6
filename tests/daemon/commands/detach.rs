//! `tgsync detach`.

use k8s_openapi::api::core::v1::{ConfigMap, Service};

use super::*;

const OWNERSHIP: &str = "tgsync.dev/ownership";
const FOREIGN: &str = "example.com/keep";

async fn sharer(bed: &Testbed, name: &str) -> Result<App> {
    let app = unbound(bed, name, 1).await?;
    app.bind_with(json!({"targetGroupARN": app.arn(), "multiClusterTargetGroup": true})).await?;
    Ok(app)
}

fn ledger_name(app: &App) -> String {
    format!("aws-lbc-targets-{}", app.name())
}

async fn ledger(app: &App) -> Result<Value> {
    Ok(json!(app.api::<ConfigMap>().get_opt(&ledger_name(app)).await?))
}

async fn finalizers(app: &App) -> Value {
    binding(app).await["metadata"]["finalizers"].clone()
}

#[tokio::test]
async fn a_return_to_lbc_completes_the_bindings_and_keeps_their_finalizer() -> Result<()> {
    // With the CRD's own rules, which let each of the fields be set only once.
    let bed = Testbed::start(TGSYNC.as_ref()).await?;
    let (named, shared) = (unbound(&bed, "named", 2).await?, sharer(&bed, "shared").await?);
    named.bind_with(json!({"targetGroupName": "named"})).await?;
    let daemon = leader_with(&bed, "a", json!({"leader": {"leaseName": "blue"}})).await?;
    let shell = Shell::of(&bed).await?;

    // A Lease that is missing where the user looks for it is no proof that tgsync has stopped.
    shell.config("wrong.yaml", json!({"leader": {"namespace": "shop"}}))?;
    for flags in ["", "--lease shop/tgsync", "--config wrong.yaml"] {
        shell.run(&format!("detach {flags}")).await?.fails(5, "the Lease default/blue is held by a_");
    }
    stop(&daemon).await?;
    let unknown = unbound(&bed, "unknown", 0).await?;
    unknown.bind_with(json!({"targetGroupName": "unknown", "targetType": "ip"})).await?;
    let (lbc, mark, listed) = (lbc_running(&bed).await?, bed.aws.journal_len(), ledger(&shared).await?);
    assert_eq!(listed["metadata"]["finalizers"], json!([OWNERSHIP]));
    shell.run("detach --to none").await?.fails(5, "LBC is running");
    lbc_long_gone(&bed, lbc).await?;
    let preview = shell.run("detach --to lbc --dry-run").await?.text(3);
    assert_has(&preview, &["Successor: LBC", "3 bindings in all namespaces", "3 objects would change, 1 left to do"]);
    assert_eq!(bed.cluster.writes_by(USER)?, []);

    // LBC's Lease outlives LBC, so it is no ground for setting what cannot be unset.
    let guessed = shell.run("detach").await?.text(3);
    assert_has(
        &guessed,
        &[
            "--to none removes it",
            "ConfigMap shop/aws-lbc-targets-shared done take off the finalizer tgsync.dev/ownership",
            "shop/named to do pass --to lbc to fill in",
        ],
    );
    assert_eq!(binding(&named).await["spec"]["targetGroupARN"], Value::Null);

    let done = shell.run("detach --to lbc").await?.text(3);
    assert_has(
        &done,
        &[
            "TargetGroupBinding shop/named done fill in",
            "shop/unknown to do set targetGroupARN, ipAddressType, vpcID by hand",
        ],
    );
    let spec = &binding(&named).await["spec"];
    let filled = ["targetGroupARN", "targetType", "ipAddressType", "vpcID"].map(|field| spec[field].clone());
    assert_eq!(filled, [named.arn(), "ip", "ipv4", testbed::aws::VPC_ID]);
    assert_eq!([finalizers(&named).await, finalizers(&shared).await], [json!([FINALIZER]), json!([FINALIZER])]);
    let kept = ledger(&shared).await?;
    assert_eq!((&kept["metadata"]["finalizers"], &kept["data"]), (&Value::Null, &listed["data"]));
    assert_eq!([record(&bed, &named).await, record(&bed, &shared).await], [const { Value::Null }; 2]);

    delete_binding(&unknown).await?;
    assert_eq!(shell.run("detach --to lbc -o json").await?.json(0)["objects"], json!([]));
    assert!(bed.aws.journal_len() == mark && named.is_in_sync() && shared.is_in_sync());
    Ok(())
}

#[tokio::test]
async fn an_uninstall_frees_what_is_in_scope_and_reports_unfinished_deletions() -> Result<()> {
    let bed = bed().await?;
    let (web, going) = (app(&bed, "web", 2).await?, app(&bed, "going", 1).await?);
    let (orphan, green, doomed) =
        (sharer(&bed, "orphan").await?, sharer(&bed, "green").await?, sharer(&bed, "doomed").await?);
    let far = App::new(&bed, "other", "far").await?;
    far.scale(1).await?;
    stop(&leader(&bed, "a").await?).await?;
    patch(&far.bindings(), "far", json!({"spec": {"targetGroupARN": bed.aws.create_group(GroupSpec::ip("next"))}}))
        .await?;
    patch(&web.bindings(), "web", json!({"metadata": {"finalizers": [FOREIGN, FINALIZER]}})).await?;
    patch(&green.bindings(), "green", json!({"metadata": {"labels": {"shard": "green"}}})).await?;
    patch(&orphan.bindings(), "orphan", json!({"metadata": {"finalizers": []}})).await?;
    delete_binding(&orphan).await?;
    delete_binding(&going).await?;
    doomed.api::<ConfigMap>().delete(&ledger_name(&doomed), &Default::default()).await?;

    let (shell, mark) = (Shell::of(&bed).await?.without("AWS_"), bed.aws.journal_len());
    let unsharded = json!({"matchExpressions": [{"key": "shard", "operator": "DoesNotExist"}]});
    shell.config("c.yaml", json!({"scope": {"bindingSelector": unsharded}}))?;
    let guessed = shell.run("detach --config c.yaml -n shop").await?.text(3);
    assert_has(&guessed, &["Successor: none", "3 bindings in namespace shop", "shop/going to do it is being deleted"]);
    assert_eq!(finalizers(&web).await, json!([FOREIGN]));
    assert_eq!(ledger(&orphan).await?["metadata"]["finalizers"], Value::Null);
    // The guess may be wrong, so a return to LBC can still be had from the record.
    let voided = record(&bed, &web).await;
    assert_eq!(
        (&voided["status"]["targets"], &voided["spec"]["targetGroup"]["arn"]),
        (&Value::Null, &json!(web.arn()))
    );
    for untouched in [&going, &green, &far] {
        assert!(record(&bed, untouched).await["status"]["targets"].is_array(), "{}", untouched.name());
        assert_eq!(finalizers(untouched).await, json!([FINALIZER]), "{}", untouched.name());
    }
    for untouched in [&green, &doomed] {
        assert_eq!(ledger(untouched).await?["metadata"]["finalizers"], json!([OWNERSHIP]), "{}", untouched.name());
    }

    // One object that cannot be changed holds up no other.
    let rule = |resource, verbs| json!({"apiGroups": ["*"], "resources": [resource], "verbs": verbs});
    grant(&bed, "clerk", None, json!([rule("*", ["get", "list"])])).await?;
    grant(&bed, "clerk", Some("other"), json!([rule("targetgroupbindings", ["get", "patch"])])).await?;
    shell.kubeconfig("clerk", &bed, |it| it["users"][0]["user"]["as"] = "clerk".into())?;
    let partial = shell.run("detach --to none --kubeconfig clerk").await?.text(1);
    assert_has(&partial, &["other/far done", "shop/green failed cannot take off the finalizer", "1 object changed"]);

    assert_has(&partial, &[&format!("move to another group is unfinished: deregister its targets from {}", far.arn())]);
    records(&bed, &far).delete("far", &Default::default()).await?;

    let told = shell.run("detach --to none").await?.text(3);
    let [left, left_shared] = [&going, &doomed].map(|app| spelled(app.wanted()).remove(0));
    assert_has(
        &told,
        &[&format!("{} (last recorded: {left})", going.arn()), &format!("deregister {left_shared} from")],
    );
    assert_eq!([binding(&going).await, ledger(&doomed).await?, finalizers(&green).await], [const { Value::Null }; 3]);
    assert_eq!(record(&bed, &web).await, Value::Null);
    assert_has(&shell.run("detach").await?.text(0), &["0 objects changed"]);
    assert!(bed.aws.journal_len() == mark && [&web, &going, &doomed].iter().all(|app| app.is_in_sync()));
    Ok(())
}

#[tokio::test]
async fn a_return_to_lbc_changes_nothing_while_lbc_would_remove_targets_unless_it_is_forced() -> Result<()> {
    let bed = bed().await?;
    let (podless, kept, going) =
        (app(&bed, "podless", 1).await?, app(&bed, "kept", 1).await?, app(&bed, "going", 1).await?);
    for (app, switch) in [(&podless, "podless-endpoints"), (&kept, "keep-targets"), (&going, "keep-targets")] {
        let annotations = json!({"metadata": {"annotations": {format!("tgsync.dev/{switch}"): "true"}}});
        patch(&app.bindings(), app.name(), annotations).await?;
    }
    let (daemon, rival) = (leader(&bed, "a").await?, unbound(&bed, "rival", 0).await?);
    rival.bind_with(json!({"targetGroupARN": kept.arn()})).await?;
    wait_reason(&bed, &rival, "Conflict").await?;
    let braked = app(&bed, "braked", 1).await?;
    wait_reason(&bed, &braked, "Synced").await?;
    braked.api::<Service>().delete("braked", &Default::default()).await?;
    wait_reason(&bed, &braked, "BackendMissing").await?;
    let restored = unbound(&bed, "restored", 1).await?;
    register_by_hand(&bed, restored.arn(), &[Target::new("10.200.0.1", 8080)], Health::Healthy);
    restored.bind().await?;
    wait_reason(&bed, &restored, "ForeignTargets").await?;
    stop(&daemon).await?;
    delete_binding(&going).await?;
    lbc_long_gone(&bed, JoinSet::new()).await?;

    let shell = Shell::of(&bed).await?;
    for command in ["detach", "detach --to lbc"] {
        for named in [
            "of 5 bindings",
            "shop/restored: LBC would deregister the targets that this binding did not register",
            "shop/braked: LBC has no brake",
            "shop/podless: LBC ignores",
            "shop/kept: LBC ignores",
            "shop/rival: tgsync held",
        ] {
            shell.run(command).await?.fails(5, named);
        }
    }
    assert_has(&shell.run("detach --to lbc --dry-run").await?.text(3), &["shop/podless to do LBC ignores"]);
    assert_eq!(bed.cluster.writes_by(USER)?, []);

    assert_has(&shell.run("detach --force").await?.text(3), &["shop/going to do it is being deleted with"]);
    assert_has(
        &shell.run("detach --to lbc --force").await?.text(3),
        &[
            "shop/podless to do LBC ignores tgsync.dev/podless-endpoints",
            "shop/kept to do LBC ignores tgsync.dev/keep-targets",
            "shop/rival to do tgsync held it back (Conflict)",
            "shop/going done take off the finalizer",
        ],
    );
    assert!(binding(&going).await.is_null() && going.is_in_sync());
    assert_eq!(binding(&rival).await["spec"]["targetType"], Value::Null);
    for flagged in [&podless, &kept, &rival] {
        assert!(record(&bed, flagged).await.is_object(), "{}", flagged.name());
    }
    Ok(())
}

#[tokio::test]
async fn a_namespace_without_a_config_map_is_detached() -> Result<()> {
    let bed = bed().await?;
    let web = app(&bed, "web", 1).await?;
    stop(&leader(&bed, "a").await?).await?;
    let shell = Shell::of(&bed).await?;
    shell.config("shop.yaml", json!({"leader": {"namespace": "default"}, "scope": {"namespaces": ["shop"]}}))?;
    shell.run("detach --to none --config shop.yaml").await?.text(0);
    assert_eq!(finalizers(&web).await, Value::Null);
    Ok(())
}
