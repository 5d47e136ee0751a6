//! The config as a leader shows it in its Lease, where the commands find it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Config;

/// It is sent with every renewal.
const MOST_BYTES: usize = 8 * 1024;

/// The sections that differ from the defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published(Map<String, Value>);

impl Published {
    /// `None` if it would be too long.
    pub fn of(config: &Config) -> Option<Self> {
        let defaults: Config = serde_json::from_value(json!({"clusterName": config.cluster_name})).ok()?;
        let defaults = serde_json::to_value(defaults).ok()?;
        let Ok(Value::Object(mut sections)) = serde_json::to_value(config) else { return None };
        sections.retain(|key, section| key == "clusterName" || defaults.get(key) != Some(section));
        (serde_json::to_vec(&sections).ok()?.len() <= MOST_BYTES).then_some(Self(sections))
    }

    pub fn config(&self) -> anyhow::Result<Config> {
        Ok(super::load_text(&serde_json::to_string(self)?, "its Lease")?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(keys: Value) -> Config {
        serde_json::from_value(keys).unwrap()
    }

    #[test]
    fn it_gives_the_same_config_back_and_holds_no_section_of_defaults() {
        let keys = json!({
            "clusterName": "prod", "mode": "assist", "leader": {"leaseDuration": "10s"},
            "scope": {"namespaces": ["shop"], "bindingSelector": {"matchLabels": {"shard": "1"}}},
            "tenancy": {"enabled": true, "rules": [{"namespaces": ["*"], "groupTags": {"team": "{namespace}"}}]},
        });
        let published = Published::of(&config(keys.clone())).unwrap();
        assert_eq!(published.config().unwrap(), config(keys));
        assert_eq!(published.0.len(), 5);
    }

    #[test]
    fn a_long_config_stays_out_of_the_lease() {
        let namespaces: Vec<String> = (0..1000).map(|number| format!("namespace-{number}")).collect();
        assert_eq!(Published::of(&config(json!({"clusterName": "prod", "scope": {"namespaces": namespaces}}))), None);
    }
}
