//! `tgsync plan -f`.

use std::fs::File;

use super::*;

fn binding_manifest(name: &str, service: &str, arn: &str) -> String {
    format!(
        "apiVersion: elbv2.k8s.aws/v1beta1\nkind: TargetGroupBinding\nmetadata:\n  name: {name}\n  annotations:\n\
         spec:\n  targetGroupARN: {arn}\n  serviceRef: {{name: {service}, port: 80}}\n"
    )
}

fn service_manifest(name: &str, app: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Service\nmetadata: {{name: {name}}}\n\
         spec:\n  selector: {{app: {app}}}\n  ports:\n  - {{name: http, port: 80, targetPort: http}}\n"
    )
}

#[tokio::test]
async fn it_previews_new_and_changed_objects_and_says_what_would_be_held_back() -> Result<()> {
    let bed = bed().await?;
    let (blue, green) = (app(&bed, "blue", 1).await?, unbound(&bed, "green", 2).await?);
    let _daemon = leader(&bed, "a").await?;
    set_health(&bed, blue.arn(), blue.wanted(), Health::Healthy);
    let (shell, mark) = (Shell::of(&bed).await?, bed.aws.journal_len());
    let plan = async |manifests: String, code| -> Result<Value> {
        shell.write("next.yaml", manifests)?;
        Ok(shell.run("plan -n shop -f next.yaml -o json").await?.json(code))
    };

    let same =
        plan(binding_manifest("blue", "blue", blue.arn()) + "---\n" + &service_manifest("blue", "blue"), 0).await?;
    assert_eq!(column(&same["bindings"], "registered"), [1]);

    let fresh =
        plan(service_manifest("new", "green") + "---\n" + &binding_manifest("new", "new", green.arn()), 2).await?;
    assert_eq!(column(&fresh["bindings"], "name"), ["new"]);
    assert_eq!(fresh["bindings"][0]["register"], json!(spelled(green.wanted())));

    // Only the Service is in the file, and the old pod would stay until a new one is healthy.
    let swapped = plan(service_manifest("blue", "green"), 2).await?;
    assert_eq!((&swapped["summary"]["register"], &swapped["summary"]["deregister"]), (&json!(2), &json!(0)));

    let moved = plan(binding_manifest("blue", "blue", green.arn()), 2).await?;
    assert_eq!(moved["bindings"][0]["secondGroup"]["register"], json!(spelled(blue.wanted())));

    let theirs = bed.aws.create_group(GroupSpec::ip("theirs"));
    register_by_hand(&bed, &theirs, &[Target::new("10.9.9.9", 80)], Health::Healthy);
    for (arn, service, reason) in [
        (&*theirs, "green", "ForeignTargets"),
        (blue.arn(), "green", "Conflict"),
        (green.arn(), "typo", "BackendNotFound"),
    ] {
        let held =
            plan(binding_manifest("new", service, arn) + "---\n" + &service_manifest("blue", "green"), 3).await?;
        assert_eq!(held["summary"]["heldBack"], 1, "{held:#}");
        assert_has(&held["bindings"][1]["note"].to_string(), &[reason]);
    }
    assert!(writes(&bed, mark).is_empty() && bed.cluster.writes_by(USER)?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_file_as_people_save_it_gives_the_same_plan_as_a_clean_one() -> Result<()> {
    let bed = bed().await?;
    let web = unbound(&bed, "web", 2).await?;
    let shell = Shell::of(&bed).await?;
    let (service, binding) = (service_manifest("new", "web"), binding_manifest("new", "new", web.arn()));
    let clean = format!("{service}---\n{binding}");
    let path = shell.write("clean.yaml", &clean)?;
    let expected = shell.run("plan -n shop -f clean.yaml").await?.text(2);
    assert_eq!(shell.run_with_input("plan -n shop -f -", File::open(&path)?.into()).await?.text(2), expected);

    let items: Vec<Value> = serde_saphyr::from_multiple(&clean)?;
    let others = "# Source: chart/templates/other.yaml\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a, name: a}\n\
                  data: {9000: \"shop/web:80\", script: \"---\"}\n---\napiVersion: serving.knative.dev/v1\nkind: Service\n";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [Vec<u8>; 7] = [
        clean.replace('\n', "\r\n").into(),
        format!("\u{feff}{clean}").into(),
        format!("---\n# nothing\n---\n{service}---\n\n---\n{binding}# é\n---\n{}", "---\n".repeat(2000)).into(),
        json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string().into(),
        format!("{others}---\n{clean}").into(),
        [b"# caf\xe9\n", clean.as_bytes()].concat(),
        utf16,
    ];
    for bytes in variants {
        std::fs::write(&path, &bytes)?;
        assert_eq!(
            shell.run("plan -n shop -f clean.yaml").await?.text(2),
            expected,
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }

    for (content, words) in [
        ("", "holds no Kubernetes object"),
        ("kind: [", "is not YAML or JSON"),
        ("replicaCount: 2", "has a document with no kind"),
        ("{apiVersion: v1, kind: Service}", "without a valid metadata.name"),
        ("{apiVersion: elbv2.k8s.aws/v1, kind: TargetGroupBinding}", "write elbv2.k8s.aws/v1beta1"),
    ] {
        shell.write("bad.yaml", content)?;
        shell.run("plan -f bad.yaml").await?.fails(1, words);
    }
    shell.run("plan -f absent.yaml").await?.fails(1, "absent.yaml: cannot be read");
    // It never ends, so only a limit can end the command.
    shell.run("plan -f /dev/zero").await?.fails(1, "is larger than 16 MiB");
    Ok(())
}
