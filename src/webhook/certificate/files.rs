//! A certificate from files, reloaded when they change.

use std::{fs, sync::Arc, time::Duration};

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tracing::{info, warn};

use super::server_config;
use crate::config;

/// Contents are compared, because a mounted Secret changes by a swap of links that watches miss.
const POLL: Duration = Duration::from_secs(1);

type Pem = (Vec<u8>, Vec<u8>);

pub struct Files {
    settings: config::Webhook,
    /// The files as last seen, usable or not.
    seen: Option<Pem>,
    pub(super) config: RustlsConfig,
}

fn read(settings: &config::Webhook) -> anyhow::Result<Pem> {
    let read = |key: &str, path: &std::path::Path| {
        fs::read(path).with_context(|| format!("cannot read {path:?}: mount it, or change webhook.{key}"))
    };
    Ok((read("certFile", &settings.cert_file)?, read("keyFile", &settings.key_file)?))
}

fn build((chain, key): &Pem) -> anyhow::Result<Arc<ServerConfig>> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().ok();
    let chain = chain.context("webhook.certFile must hold PEM certificates")?;
    // The parser's own error can quote the file.
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("webhook.keyFile must hold a PEM private key")?;
    server_config(chain, key).context("webhook.certFile and webhook.keyFile must be a certificate and its key")
}

impl Files {
    pub fn load(settings: &config::Webhook) -> anyhow::Result<Self> {
        let pem = read(settings)?;
        Ok(Self { settings: settings.clone(), config: RustlsConfig::from_config(build(&pem)?), seen: Some(pem) })
    }

    /// Never returns. A pair that is broken, or half replaced, leaves the last good one in use.
    pub(super) async fn keep_fresh(mut self) {
        loop {
            tokio::time::sleep(POLL).await;
            let pem = read(&self.settings);
            if pem.as_ref().ok() == self.seen.as_ref() {
                continue;
            }
            self.seen = pem.as_ref().ok().cloned();
            match pem.and_then(|pem| build(&pem)) {
                Ok(config) => {
                    self.config.reload_from_config(config);
                    info!("reloaded the webhook's certificate");
                }
                Err(error) => warn!(error = format!("{error:#}"), "keeping the webhook's last good certificate"),
            }
        }
    }
}
