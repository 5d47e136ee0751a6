//! Turns the commented example config into the reference page.

use crate::support::*;

const HEAD: &str = "\
<!-- Made from config/tgsync.yaml. CONTRIBUTING.md says how. -->
# Configuration

`tgsync run --config FILE` reads one YAML file, once, at start. Only `clusterName` is required, and an unknown key is an
error. Durations look like `500ms`, `6s` or `1m30s`. With the chart, the keys go [under `config`](chart.md#values).

```sh
tgsync config check config/tgsync.yaml           # names the line, the key and the fix of a fault
tgsync config check --print config/tgsync.yaml   # the settings that a file gives, defaults included
```

[`config/tgsync.yaml`](../config/tgsync.yaml) is this page as a file.
";
const TABLE: &str = "\n| Key | Default | Meaning |\n|---|---|---|\n";

/// A value as it could be written on one line of the file.
fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(list) => format!("[{}]", list.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(map) => {
            let entries: Vec<_> = map.iter().map(|(key, value)| format!("{key}: {}", flow(value))).collect();
            format!("{{{}}}", entries.join(", "))
        }
        other => other.to_string(),
    }
}

fn row(key: &str, default: &Value, comment: &[&str]) -> String {
    let default = match default {
        _ if key == "clusterName" => "required".into(),
        Value::Null => "unset".into(),
        value => format!("`{}`", flow(value)),
    };
    // A commented-out list is an example, and keeps its shape.
    let (prose, example) =
        comment.split_at(comment.iter().position(|it| it.starts_with("- ")).unwrap_or(comment.len()));
    let example = yaml(&example.join("\n")).ok().filter(Value::is_array).map(|it| format!("For example `{it}`"));
    let meaning: Vec<_> = prose.iter().copied().chain(example.as_deref()).collect();
    format!("| `{key}` | {default} | {} |\n", meaning.join(" ").replace('|', "\\|"))
}

pub fn page(example: &str) -> Result<String> {
    let defaults = yaml(example)?;
    let (mut top, mut sections) = (format!("{HEAD}{TABLE}"), String::new());
    let (mut section, mut comment) = ("", Vec::new());
    for line in example.lines() {
        let content = line.trim_start();
        if let Some(words) = content.strip_prefix("# ") {
            comment.push(words);
            continue;
        }
        match (line.len() - content.len(), content.split_once(':')) {
            (0, Some((key, ""))) => {
                section = key;
                let about = if comment.is_empty() { String::new() } else { format!("\n{}\n", comment.join("\n")) };
                sections += &format!("\n## {key}\n{about}{TABLE}");
            }
            (0, Some((key, _))) => top += &row(key, &defaults[key], &comment),
            (2, Some((key, _))) => sections += &row(key, &defaults[section][key], &comment),
            _ => {}
        }
        comment.clear();
    }
    Ok(top + &sections)
}
