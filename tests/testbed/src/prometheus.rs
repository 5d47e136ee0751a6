//! A real Prometheus that scrapes replicas.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::tools::{self, Tool};
use crate::wait::{self, Patience};
use crate::{Port, Process, loopback};

/// A Prometheus server on loopback, removed with its data on drop.
#[derive(Debug)]
pub struct Prometheus {
    _process: Process,
    port: Port,
    started: u64,
    _dir: TempDir,
}

impl Prometheus {
    /// Scrapes `targets` once a second as `job`, from a few seconds after it returns.
    pub async fn start(job: &str, targets: &[SocketAddr]) -> Result<Self> {
        let (port, dir, started) = (Port::reserve()?, tempfile::tempdir()?, now()?);
        let config = json!({
            "global": {"scrape_interval": "1s"},
            "scrape_configs": [{"job_name": job, "static_configs": [{"targets": targets}]}],
        });
        fs::write(dir.path().join("prometheus.yml"), config.to_string())?;
        let process = Process::spawn(
            "prometheus",
            Command::new(tools::find(Tool::Prometheus).await?)
                .env_clear()
                .current_dir(&dir)
                .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
                .arg(format!("--web.listen-address={}", port.address())),
        )?;
        let patience = Patience::new(wait::TIMEOUT, "Prometheus is ready");
        while !matches!(loopback::get(port.address(), "/-/ready").await, Ok((200, _))) {
            process.pause(&patience).await?;
        }
        Ok(Self { _process: process, port, started, _dir: dir })
    }

    /// The value of each series that `query` gives now.
    pub async fn instant(&self, query: &str) -> Result<Vec<f64>> {
        let data = self.api("query", &[("query", query)]).await?;
        list(&data["result"]).map(|series| sample(&series["value"])).collect()
    }

    /// The values of each series that `query` gives, for every second since the start.
    pub async fn history(&self, query: &str) -> Result<Vec<Vec<f64>>> {
        let (start, end) = (self.started.to_string(), (now()? + 1).to_string());
        let data =
            self.api("query_range", &[("query", query), ("start", &start), ("end", &end), ("step", "1")]).await?;
        list(&data["result"]).map(|series| list(&series["values"]).map(sample).collect()).collect()
    }

    /// What Grafana's `label_values(selector, label)` gives.
    pub async fn label_values(&self, selector: &str, label: &str) -> Result<Vec<String>> {
        Ok(serde_json::from_value(self.api(&format!("label/{label}/values"), &[("match[]", selector)]).await?)?)
    }

    async fn api(&self, path: &str, parameters: &[(&str, &str)]) -> Result<Value> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        let (status, body) = loopback::get(self.port.address(), &format!("/api/v1/{path}?{query}")).await?;
        ensure!(status == 200, "Prometheus refused {parameters:?}: {body}");
        Ok(serde_json::from_str::<Value>(&body)?["data"].take())
    }
}

fn now() -> Result<u64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_secs())
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn sample(pair: &Value) -> Result<f64> {
    Ok(pair[1].as_str().unwrap_or_default().parse()?)
}
