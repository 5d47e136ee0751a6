//! Reads a replica's admin port, at an address that the user gives.

use std::{fmt, time::Duration};

use anyhow::{Context, anyhow};
use http::{Uri, uri::Scheme};
use serde::de::DeserializeOwned;

use crate::cluster::Error;

#[derive(Clone)]
pub struct Replica(Uri);

impl Replica {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let url = if text.contains("://") { text.parse() } else { format!("http://{text}").parse::<Uri>() };
        let usable = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none();
        url.ok().filter(usable).map(Self).ok_or("write a URL such as http://localhost:9090")
    }

    /// `None` is a 404.
    pub async fn get<T: DeserializeOwned>(&self, path: &str, timeout: Duration) -> anyhow::Result<Option<T>> {
        // kube's client is the HTTP client at hand. Set up like this, it has no credentials to send.
        let mut settings = kube::Config::new(self.0.clone());
        settings.default_retry = false;
        // Plain HTTP must work on a machine that has no trust store.
        if self.0.scheme() == Some(&Scheme::HTTP) {
            settings.root_cert = Some(Vec::new());
        }
        let client = kube::Client::try_from(settings)?;
        let request = http::Request::get(path).body(Vec::new())?;
        let cause = match tokio::time::timeout(timeout, client.request_text(request)).await {
            Ok(Ok(text)) => return serde_json::from_str(&text).map(Some).with_context(|| self.is_no_replica()),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => return Ok(None),
            Ok(Err(kube::Error::Api(status))) => {
                format!("it answered {}: {}", status.code, status.message.chars().take(200).collect::<String>())
            }
            Ok(Err(other)) => format!("{}; is `kubectl port-forward` still running?", Error::from(other)),
            Err(_) => "no answer within --request-timeout".into(),
        };
        Err(anyhow!("cannot read the admin port at {self}: {cause}"))
    }

    pub fn is_no_replica(&self) -> String {
        format!("{self} does not serve tgsync's bindings; --admin must lead to a replica's admin.listen")
    }
}

impl fmt::Display for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.to_string().trim_end_matches('/'))
    }
}
