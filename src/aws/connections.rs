//! The one pool of connections that every service and every role shares.

use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::client::http::SharedHttpConnector;

/// For each endpoint. A burst in many accounts at once opens more, which are closed after use.
const MOST_IDLE: usize = 16;

pub fn pool() -> SharedHttpConnector {
    let builder = Connector::builder().tls_provider(Provider::Rustls(CryptoMode::AwsLc));
    SharedHttpConnector::new(builder.proxy_config(ProxyConfig::from_env()).pool_max_idle_per_host(MOST_IDLE).build())
}
