//! The flags that the commands share.

use std::{path::PathBuf, time::Duration};

use anyhow::bail;
use clap::{Args, ValueEnum, ValueHint};

use super::exit::Exit;
use crate::{
    config::{self, Config},
    model::{Name, ObjectKey},
};

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Cover only this namespace
    #[arg(short, long, value_parser = namespace)]
    pub namespace: Option<Name>,
    /// Cover every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,
    /// A table for people, or JSON for scripts
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub output: Format,
    /// The daemon's config file, for its mode, scope, Lease and rules [default: the install's, as found in the cluster]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub config: Option<PathBuf>,
    /// The kubeconfig to use [default: KUBECONFIG, ~/.kube/config, or the pod's own access]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// How long to wait for one answer from Kubernetes. A page of a list gets six times as long
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub request_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(Args)]
pub struct LeaseFlag {
    /// tgsync's Lease [default: the config's, or else every Lease that tgsync has written]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = object_key)]
    pub lease: Option<ObjectKey>,
}

#[derive(Args)]
pub struct BindingArg {
    /// The binding. A bare NAME is looked for in -n, or else in the context's namespace
    #[arg(value_name = "NAMESPACE/NAME", value_parser = reference)]
    pub reference: Reference,
}

#[derive(Clone)]
pub struct Reference {
    pub namespace: Option<Name>,
    pub name: Name,
}

impl Common {
    pub fn load_config(&self) -> anyhow::Result<Config> {
        match &self.config {
            Some(file) => Ok(config::load(file)?),
            None => default_config(),
        }
    }
}

pub fn default_config() -> anyhow::Result<Config> {
    Ok(serde_json::from_str(r#"{"clusterName": "tgsync"}"#)?)
}

impl Reference {
    /// `fallback` is the context's namespace.
    pub fn key(&self, common: &Common, fallback: &Name) -> anyhow::Result<ObjectKey> {
        let Self { namespace, name } = self;
        let namespace = match (namespace, &common.namespace) {
            (Some(own), Some(flag)) if own != flag => {
                bail!(Exit::Usage.because(format!("{own}/{name} is not in namespace {flag}: leave out -n")))
            }
            (None, _) if common.all_namespaces => {
                bail!(Exit::Usage.because(format!("-A does not say which {name} is meant: write NAMESPACE/{name}")))
            }
            (own, flag) => own.as_ref().or(flag.as_ref()).unwrap_or(fallback),
        };
        Ok(ObjectKey { namespace: namespace.clone(), name: name.clone() })
    }
}

fn namespace(text: &str) -> Result<Name, &'static str> {
    Name::label(text).ok_or("a namespace is up to 63 lower-case letters, digits and inner hyphens")
}

pub fn service(text: &str) -> Result<Name, &'static str> {
    Name::label(text).ok_or("a Service's name is up to 63 lower-case letters, digits and inner hyphens")
}

pub fn reference(text: &str) -> Result<Reference, &'static str> {
    let (namespace, name) = match text.split_once('/') {
        Some((first, name)) => (Some(namespace(first)?), name),
        None => (None, text),
    };
    Ok(Reference {
        namespace,
        name: Name::subdomain(name).ok_or("a name is lower-case letters, digits, and inner dots and hyphens")?,
    })
}

fn object_key(text: &str) -> Result<ObjectKey, &'static str> {
    let Reference { namespace, name } = reference(text)?;
    Ok(ObjectKey { namespace: namespace.ok_or("write it as NAMESPACE/NAME")?, name })
}

/// The limit of a day also catches `1M`, which humantime reads as a month and not as a minute.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const FIX: &str = "write a duration with its unit, from 10ms to 24h, such as 30s or 5m";
    // humantime panics if the parts add up to just over the longest duration, which takes over 18 digits.
    if text.bytes().filter(u8::is_ascii_digit).count() > 18 {
        return Err(FIX);
    }
    let range = Duration::from_millis(10)..=Duration::from_secs(24 * 3600);
    match humantime::parse_duration(text) {
        Ok(duration) if range.contains(&duration) => Ok(duration),
        _ => Err(FIX),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::replica::Replica,
        parser_properties::{check, near},
    };

    #[test]
    fn no_argument_panics_or_carries_syntax() {
        let key = |text: String| object_key(&text).map(|key| assert_eq!(key.to_string(), text)).is_ok();
        check(2000, near(&["1m30s", "18446744073709551615s 1000000000ns"]), |text| duration(&text).is_ok());
        check(2000, near(&["shop/web-0"]), key);
        check(2000, near(&["http://localhost:9090", "[::1]:9090"]), |text| Replica::parse(&text).is_ok());
    }
}
