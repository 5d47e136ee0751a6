//! The documented webhook registrations, with a stand-in for the Service in front of the replicas.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::{ControlPlane, Port};

const REGISTRATIONS: &str = include_str!("../../../config/webhook.yaml");

/// Hands each new connection to the next replica that takes it.
pub struct Webhooks {
    settings: Value,
    replicas: Arc<Mutex<Vec<Port>>>,
    task: JoinHandle<()>,
    _port: Port,
}

impl Webhooks {
    pub async fn register(cluster: &ControlPlane) -> Result<Self> {
        let port = Port::reserve()?;
        let replicas = Arc::default();
        let task = tokio::spawn(balance(TcpListener::bind(port.address()).await?, Arc::clone(&replicas)));
        Ok(Self { settings: Self::register_at(cluster, port.address()).await?, replicas, task, _port: port })
    }

    /// Writes a new certificate, and has the API server trust only that and call `address`. Returns the config
    /// of a replica that listens there.
    pub async fn register_at(cluster: &ControlPlane, address: SocketAddr) -> Result<Value> {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let [cert, key]: [PathBuf; 2] = ["tls.crt", "tls.key"].map(|file| cluster.dir().join(file));
        std::fs::write(&cert, issued.cert.pem())?;
        std::fs::write(&key, issued.signing_key.serialize_pem())?;
        for mut configuration in serde_saphyr::from_multiple::<Value>(REGISTRATIONS)? {
            for webhook in configuration["webhooks"].as_array_mut().context("a configuration has no webhooks")? {
                let path = webhook["clientConfig"]["service"]["path"].as_str().context("a webhook has no path")?;
                let trusted = ByteString(issued.cert.pem().into_bytes());
                webhook["clientConfig"] = json!({"url": format!("https://{address}{path}"), "caBundle": trusted});
            }
            cluster.apply_yaml(&configuration.to_string()).await?;
        }
        Ok(json!({"webhook": {"enabled": true, "listen": address, "certFile": cert, "keyFile": key}}))
    }

    /// The config of one more replica behind the Service.
    pub fn config(&self) -> Result<Value> {
        let port = Port::reserve()?;
        let mut config = self.settings.clone();
        config["webhook"]["listen"] = json!(port.address());
        self.replicas.lock().expect("no holder panics").push(port);
        Ok(config)
    }
}

impl Drop for Webhooks {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn balance(listener: TcpListener, replicas: Arc<Mutex<Vec<Port>>>) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        let addresses: Vec<SocketAddr> = {
            let mut replicas = replicas.lock().expect("no holder panics");
            let first = replicas.len().min(1);
            replicas.rotate_left(first);
            replicas.iter().map(Port::address).collect()
        };
        connections.spawn(async move {
            let mut replica = TcpStream::connect(&addresses[..]).await?;
            client.set_nodelay(true)?;
            replica.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut replica).await
        });
        while connections.try_join_next().is_some() {}
    }
}
