//! What every command says when it cannot start.

use std::net::TcpListener;

use super::*;

/// Those that need a cluster. `doctor` reports on one that it cannot use, and has tests of its own.
const COMMANDS: [&str; 7] =
    ["plan", "status", "explain shop/web", "resync shop/web", "detach", "wait shop/web", "pause shop/web"];

fn kubeconfig(server: impl std::fmt::Display) -> Value {
    json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "users": [{"name": "u", "user": {"token": "secret"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("https://{server}"), "insecure-skip-tls-verify": true}}],
    })
}

#[tokio::test]
async fn a_cluster_that_is_not_configured_is_down_or_never_answers() -> Result<()> {
    let (shell, closed, mute) = (Shell::bare()?, testbed::Port::reserve()?, TcpListener::bind("127.0.0.1:0")?);
    shell.write("closed", kubeconfig(closed.address()))?;
    shell.write("mute", kubeconfig(mute.local_addr()?))?;
    shell.write("broken", "users:\n- name: u\n  user: {token: secret\n")?;
    for command in COMMANDS {
        let run = async |flags: &str| shell.run(&format!("{command} {flags}")).await;
        run("").await?.fails(1, "pass --kubeconfig, or set KUBECONFIG");
        run("--kubeconfig closed").await?.fails(1, &format!("cannot use the cluster at https://{}", closed.address()));
        run("--kubeconfig mute --request-timeout 100ms").await?.fails(1, "raise --request-timeout");
        run("--kubeconfig closed --context other").await?.fails(1, "context: other");
        run("--kubeconfig absent").await?.fails(1, "failed to read kubeconfig");
        run("--config absent").await?.fails(1, "absent: cannot be read");
        let broken = run("--kubeconfig broken").await?;
        broken.fails(1, "the kubeconfig is unusable");
        assert!(!broken.err.contains("secret"), "{broken:?}");
    }
    let report = shell.run("doctor --kubeconfig closed").await?.text(3);
    assert_has(
        &report,
        &["cluster failed cannot use the cluster", "rbac skipped", "aws-credentials failed no AWS region"],
    );
    shell.run(&format!("status --admin {}", closed.address())).await?.fails(1, "kubectl port-forward");
    shell.run(&format!("status --admin {} --request-timeout 100ms", mute.local_addr()?)).await?.fails(1, "no answer");
    Ok(())
}

#[tokio::test]
async fn missing_credentials_missing_rights_and_unknown_bindings() -> Result<()> {
    let bed = bed().await?;
    app(&bed, "web", 1).await?;
    let shell = Shell::of(&bed).await?;
    shell.kubeconfig("anonymous", &bed, |it| it["users"][0]["user"] = json!({}))?;
    shell.kubeconfig("nobody", &bed, |it| it["users"][0]["user"]["as"] = "nobody".into())?;
    for command in COMMANDS {
        shell.run(&format!("{command} --kubeconfig anonymous")).await?.fails(1, "does not accept these credentials");
        shell.run(&format!("{command} --kubeconfig nobody")).await?.fails(1, "User \"nobody\" cannot");
    }
    let report = shell.run("doctor --kubeconfig anonymous").await?.text(3);
    assert_has(&report, &["does not accept these credentials", "aws-reads ok"]);

    shell.config("elsewhere.yaml", json!({"scope": {"namespaces": ["other"]}}))?;
    shell.config("blue.yaml", json!({"scope": {"bindingSelector": {"matchLabels": {"shard": "blue"}}}}))?;
    for command in ["explain", "resync"] {
        let run = async |rest: &str| shell.run(&format!("{command} {rest}")).await;
        run("shop/wbe").await?.fails(4, "there is no binding shop/wbe; did you mean shop/web?");
        run("wbe").await?.fails(4, "there is no binding default/wbe");
        run("shop/web --config elsewhere.yaml").await?.fails(4, "outside the config's scope");
        run("shop/web --config blue.yaml").await?.fails(4, "scope.bindingSelector");
        run("shop/web -n other").await?.fails(64, "leave out -n");
        run("wbe -A").await?.fails(64, "write NAMESPACE/wbe");
    }

    let closed = testbed::Port::reserve()?;
    let keyless = Shell::of(&bed).await?.without("AWS_ACCESS");
    let nowhere = Shell::of(&bed).await?.without("AWS_REGION");
    let cut_off = Shell::of(&bed).await?.with("AWS_ENDPOINT_URL", format!("http://{}", closed.address()));
    bed.aws.inject(refusal(403, "ExpiredToken").caller(USER));
    for (shell, words) in [
        (keyless, "no AWS credentials were found"),
        (nowhere, "set AWS_REGION"),
        (cut_off, "cannot use AWS in us-east-1"),
        (shell, "ExpiredToken"),
    ] {
        shell.run("plan").await?.fails(1, words);
        assert_has(&shell.run("explain shop/web").await?.text(3), &["could not be checked in full", words]);
    }
    assert_eq!(bed.cluster.writes_by(USER)?, []);
    Ok(())
}

#[tokio::test]
async fn a_usage_error_never_looks_like_a_plan_with_changes() -> Result<()> {
    let shell = Shell::bare()?;
    for line in ["plan --nope", "plna", "-A plan", "plan -n a -A", "plan -o yaml", "status -n A/b", "completions dos"] {
        shell.run(line).await?.fails(64, "error:");
    }
    shell.run("resync a/b/c").await?.fails(64, "a name is lower-case letters");
    shell.run("resync a/b --timeout 5").await?.fails(64, "a duration with its unit");
    shell.run("plan --timeout 18446744073709551615s1000000000ns").await?.fails(64, "a duration with its unit");
    for line in ["", "run", "crds --nope", "config check"] {
        shell.run(line).await?.fails(2, "Usage:");
    }
    assert_has(&shell.run("detach --help").await?.text(0), &["--dry-run", "Exits 3"]);
    Ok(())
}

#[tokio::test]
async fn completions_cover_the_commands_and_their_flags() -> Result<()> {
    let shell = Shell::bare()?;
    for name in ["bash", "zsh", "fish"] {
        assert_has(&shell.run(&format!("completions {name}")).await?.text(0), &["resync", "all-namespaces"]);
    }
    let script = shell.run("completions bash").await?.out;
    let ask = r#"COMP_WORDS=(tgsync detach --dr); COMP_CWORD=2; _tgsync tgsync --dr detach; echo "${COMPREPLY[@]}""#;
    let completed = Command::new("bash").arg(shell.write("try.sh", script + ask)?).output().await?;
    assert_eq!(String::from_utf8(completed.stdout)?, "--dry-run\n");
    Ok(())
}
