//! The certificate that the webhooks serve with, which changes without a restart.

mod bundle;
mod files;
mod self_signed;

use std::sync::Arc;

use axum_server::tls_rustls::RustlsConfig;
pub use files::Files;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer},
};
pub use self_signed::{Registration, SelfSigned};

pub enum Certificate {
    /// Somebody else issues it, and has the API server trust it.
    Files(Files),
    SelfSigned(SelfSigned),
}

impl Certificate {
    /// It follows every renewal.
    pub fn config(&self) -> RustlsConfig {
        match self {
            Self::Files(files) => files.config.clone(),
            Self::SelfSigned(own) => own.config.clone(),
        }
    }

    /// Never returns.
    pub async fn keep_fresh(self) {
        match self {
            Self::Files(files) => files.keep_fresh().await,
            Self::SelfSigned(own) => own.keep_fresh().await,
        }
    }
}

fn server_config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<Arc<ServerConfig>, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key).map(Arc::new)
}
