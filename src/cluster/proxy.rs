//! Reaches the API server through a proxy where kubectl would.
//!
//! kube's own support fails on a `NO_PROXY` with an empty entry, and matches fewer names than kubectl does.

use std::net::IpAddr;

use http::Uri;
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioExecutor,
};
use kube::{Client, Config, client::ConfigExt};
use tower::{BoxError, ServiceBuilder};

/// `configured` is what kube has found: the kubeconfig's `proxy-url`, or else `HTTPS_PROXY`.
pub fn choose(configured: &Uri, server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<Intercept> {
    let setting = |name: &str| [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|it| !it.is_empty());
    let matcher = Matcher::builder().all(configured.to_string());
    let is_from_environment =
        setting("HTTPS_PROXY").is_some_and(|it| it.parse().is_ok_and(|it: Uri| it == *configured));
    if !is_from_environment {
        return matcher.build().intercept(server);
    }
    let no_proxy = setting("NO_PROXY").unwrap_or_default();
    let entries = || no_proxy.split(',').map(str::trim);
    if is_on_this_machine(server) || entries().any(|entry| entry == "*") {
        return None;
    }
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let hosts: Vec<&str> = entries().map(|entry| entry.trim_start_matches('*').trim_end_matches(&port)).collect();
    matcher.no(hosts.join(",")).build().intercept(server)
}

fn is_on_this_machine(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

pub fn client(config: &Config, proxy: &Intercept) -> Result<Client, kube::Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    if matches!(proxy.uri().scheme_str(), Some("socks5" | "socks5h")) {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return client_over(config.rustls_https_connector_with_connector(socks)?, config);
    }
    let mut tunnel = Tunnel::new(proxy.uri().clone(), config.rustls_https_connector_with_connector(tcp)?);
    if let Some(header) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(header.clone());
    }
    client_over(config.rustls_https_connector_with_connector(tunnel)?, config)
}

fn client_over(
    connector: impl legacy::connect::Connect + Clone + Send + Sync + 'static,
    config: &Config,
) -> Result<Client, kube::Error> {
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).build(connector));
    Ok(Client::new(service, &config.default_namespace))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(configured: &str, server: &str, no_proxy: &str) -> Option<String> {
        let variable = |name: &str| match name {
            "https_proxy" => Some("corporate:3128".to_owned()),
            "NO_PROXY" => Some(no_proxy.to_owned()),
            _ => None,
        };
        choose(&configured.parse().unwrap(), &server.parse().unwrap(), variable).map(|it| it.uri().to_string())
    }

    #[test]
    fn the_environments_proxy_is_used_unless_the_server_is_local_or_exempt() {
        let eks = "https://abc.eks.example.com";
        for no_proxy in ["", ",", "xample.com", "eks.example.com:80", "10.0.0.0/8"] {
            assert_eq!(chosen("corporate:3128", eks, no_proxy).as_deref(), Some("http://corporate:3128/"));
        }
        for (server, no_proxy) in [
            (eks, ",eks.example.com,"),
            (eks, "a, .example.com"),
            (eks, "*.eks.example.com"),
            (eks, "abc.eks.example.com:443"),
            ("https://10.1.2.3:6443", "10.0.0.0/8"),
            ("https://10.1.2.3", "*"),
            ("https://localhost:6443", ""),
            ("https://[::1]:6443", ""),
        ] {
            assert_eq!(chosen("corporate:3128", server, no_proxy), None, "{server} {no_proxy}");
        }
    }

    #[test]
    fn a_kubeconfigs_proxy_is_always_used() {
        assert_eq!(chosen("socks5://jump:1080", "https://127.0.0.1", "*").as_deref(), Some("socks5://jump:1080/"));
    }
}
