//! Files that are made from others. With `TGSYNC_REGENERATE` set, the test writes them.

use std::{env, fs};

use crate::{reference, support::*};

const REGENERATE: &str = "TGSYNC_REGENERATE=1 cargo test --test deploy generated";

/// The paths of the files that differ from what they should be.
#[derive(Default)]
struct Stale(Vec<String>);

impl Stale {
    fn check(&mut self, file: &str, wanted: &str) -> Result<()> {
        if read(file).is_ok_and(|text| text == wanted) {
            return Ok(());
        }
        match env::var_os("TGSYNC_REGENERATE") {
            Some(_) => fs::write(path(file), wanted)?,
            None => self.0.push(file.to_owned()),
        }
        Ok(())
    }

    fn check_yaml(&mut self, file: &str, source: &str, wanted: &str) -> Result<()> {
        self.check(file, &format!("# Made from {source} by `{REGENERATE}`.\n{wanted}"))
    }
}

/// A mode's objects without the config, which an overlay brings, and without the webhooks, which that config may not turn on.
async fn manifests(mode: &str) -> Result<String> {
    let values = json!({"mode": mode, "existingConfigMap": "tgsync", "webhook": {"enabled": false}});
    let rendered = template(values, &["--namespace=kube-system"]).await?;
    let helms_own = ["# Source:", "app.kubernetes.io/managed-by:"];
    let mut manifests = String::new();
    // Helm's versions differ in blank lines.
    for document in rendered.split("---\n").filter(|it| !it.trim().is_empty()) {
        let wanted = |line: &&str| !line.is_empty() && !helms_own.iter().any(|it| line.trim_start().starts_with(it));
        manifests.extend(["---"].into_iter().chain(document.lines().filter(wanted)).flat_map(|line| [line, "\n"]));
    }
    Ok(manifests)
}

#[tokio::test]
async fn generated_files_equal_their_sources() -> Result<()> {
    let mut stale = Stale::default();
    let in_chart = |file| format!("{CHART}/files/{file}");
    let crds = tgsync(&["crds", "--with-binding"], "").await?;
    let (records, bindings) = crds.split_once("\n---\n").context("there are not two CRDs")?;
    stale.check_yaml(&in_chart("targetgroupsync.yaml"), "src/api", &format!("{records}\n"))?;
    stale.check_yaml(BINDING_CRD, "src/api", bindings)?;
    for (file, source) in [("defaults.yaml", "config/tgsync.yaml"), ("webhook.yaml", "config/webhook.yaml")] {
        stale.check_yaml(&in_chart(file), source, &read(source)?)?;
    }
    stale.check(&in_chart("dashboard.json"), &format!("{}\n", serde_json::from_str::<Value>(&read(DASHBOARD)?)?))?;
    stale.check("docs/configuration.md", &reference::page(&read("config/tgsync.yaml")?)?)?;
    for mode in ["own", "assist", "observe"] {
        stale.check_yaml(&format!("deploy/manifests/{mode}/tgsync.yaml"), "the chart", &manifests(mode).await?)?;
    }
    ensure!(stale.0.is_empty(), "{:?} are out of date: run `{REGENERATE}`", stale.0);
    Ok(())
}

/// The page and the chart know only the keys that the example spells out.
#[tokio::test]
async fn the_example_config_leaves_no_key_out() -> Result<()> {
    fn keys(value: &Value, path: &str) -> Vec<String> {
        let entries = value.as_object().into_iter().flatten();
        entries
            .flat_map(|(key, value)| [keys(value, &format!("{path}.{key}")), vec![format!("{path}.{key}")]])
            .flatten()
            .collect()
    }
    let settings = yaml(&tgsync(&["config", "check", "--print", "config/tgsync.yaml"], "").await?)?;
    let (mut known, mut shown) = (keys(&settings, ""), keys(&yaml(&read("config/tgsync.yaml")?)?, ""));
    known.sort();
    shown.sort();
    assert_eq!(known, shown);
    Ok(())
}
