//! A certificate that the replica issues to itself, and adds to what the API server trusts.
//!
//! The key never leaves the process, so replicas share no Secret and need not agree on anything. A replica serves
//! with a certificate only once the API server has had time to learn of it, so a renewal fails no call.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum_server::tls_rustls::RustlsConfig;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::ServerConfig;
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use super::{
    bundle::{self, Entry},
    server_config,
};
use crate::{
    cluster::{
        Error,
        lease::ListenerId,
        requests::Requests,
        watch::{Event, Rewinds, Watch},
        webhooks::{Configuration, ConfigurationKind},
    },
    config::Config,
    model::{Instant, ObjectKey, Timestamp, Version},
};

/// How long every API server gets to see a change of a webhook configuration.
const TIME_TO_SPREAD: Duration = Duration::from_secs(2);
/// How far an API server's clock may be behind.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_secs(1);
/// Replicas that write at once go again straight away, this often.
const RACES: usize = 8;

/// How the API server knows the webhooks.
pub struct Registration {
    /// Both webhook configurations have this Service's name.
    pub service: ObjectKey,
    pub kube: Requests,
    pub rewinds: Rewinds,
}

pub struct SelfSigned {
    registration: Registration,
    settings: Arc<Config>,
    first: Issued,
    trusted_until: watch::Sender<Instant>,
    pub(super) config: RustlsConfig,
}

struct Issued {
    entry: Entry,
    server: Arc<ServerConfig>,
    renew_at: Instant,
    good_until: Instant,
}

fn issue(service: &ObjectKey, owner: &ListenerId, validity: Duration) -> anyhow::Result<Issued> {
    let host = format!("{}.{}.svc", service.name, service.namespace);
    let now = SystemTime::now();
    let mut params = CertificateParams::new([host])?;
    params.distinguished_name.push(DnType::CommonName, "tgsync");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.not_before = (now - CLOCK_SKEW).into();
    params.not_after = (now + validity).into();
    let key = KeyPair::generate()?;
    let certificate = params.self_signed(&key)?;
    Ok(Issued {
        entry: Entry { expires_at: (now + validity).try_into()?, owner: owner.clone(), pem: certificate.pem() },
        server: server_config(vec![certificate.der().clone()], key.into())?,
        renew_at: Instant::now() + validity / 2,
        good_until: Instant::now() + validity,
    })
}

impl SelfSigned {
    pub fn new(registration: Registration, owner: &ListenerId, settings: Arc<Config>) -> anyhow::Result<Self> {
        let first = issue(&registration.service, owner, *settings.webhook.certificate_validity)?;
        let trusted_until = watch::Sender::new(Instant::now());
        Ok(Self {
            config: RustlsConfig::from_config(first.server.clone()),
            registration,
            settings,
            first,
            trusted_until,
        })
    }

    /// The API server accepts the certificate in use before this time. At the start, that has passed.
    pub fn trusted_until(&self) -> watch::Receiver<Instant> {
        self.trusted_until.subscribe()
    }

    /// Never returns.
    pub(super) async fn keep_fresh(self) {
        let (sink, changes) = mpsc::channel(16);
        let watches = ConfigurationKind::ALL.map(|kind| {
            let watch = Watch {
                client: self.registration.kube.client.clone(),
                rewinds: self.registration.rewinds.clone(),
                source: kind.source(&self.registration.service.name),
                page_size: *self.settings.kubernetes.page_size,
                sink: sink.clone(),
                wrap: |event: Event<Version>| event,
            };
            watch.run(*self.settings.kubernetes.watch_timeout)
        });
        let Self { registration, settings, first, trusted_until, config } = self;
        let mut keeper = Keeper { registration, changes };
        let renewals = async {
            keeper.introduce(&[&first.entry]).await;
            let mut serving = first;
            loop {
                trusted_until.send_replace(serving.good_until);
                keeper.keep_listed(&[&serving.entry], serving.renew_at).await;
                let validity = *settings.webhook.certificate_validity;
                match issue(&keeper.registration.service, &serving.entry.owner, validity) {
                    Ok(next) => {
                        keeper.introduce(&[&serving.entry, &next.entry]).await;
                        config.reload_from_config(next.server.clone());
                        info!(until = next.entry.expires_at.to_string(), "renewed the webhook's certificate");
                        serving = next;
                    }
                    Err(error) => {
                        warn!(error = format!("{error:#}"), "cannot renew the webhook's certificate yet");
                        serving.renew_at = Instant::now() + RETRY;
                    }
                }
            }
        };
        tokio::join!(futures::future::join_all(watches), renewals);
    }
}

/// Keeps certificates in the webhook configurations, whoever else writes those.
struct Keeper {
    registration: Registration,
    changes: mpsc::Receiver<Event<Version>>,
}

impl Keeper {
    /// Returns once the API server trusts all of `entries`.
    async fn introduce(&mut self, entries: &[&Entry]) {
        self.list(entries).await;
        self.keep_listed(entries, Instant::now() + TIME_TO_SPREAD).await;
    }

    async fn keep_listed(&mut self, entries: &[&Entry], until: Instant) {
        while let Ok(Some(event)) = tokio::time::timeout_at(until, self.changes.recv()).await {
            if matches!(event, Event::Listed(..) | Event::Applied(..)) {
                self.list(entries).await;
            }
        }
    }

    /// Tries until it works.
    async fn list(&self, entries: &[&Entry]) {
        for kind in ConfigurationKind::ALL {
            let mut failures = 0;
            while let Err(error) = self.list_in(kind, entries).await {
                failures += 1;
                if error.has_code(409) && failures <= RACES {
                    continue;
                }
                if failures % 60 == 1 {
                    warn!(error = error.to_string(), "cannot have the API server trust the webhook's certificate");
                }
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    async fn list_in(&self, kind: ConfigurationKind, entries: &[&Entry]) -> Result<(), Error> {
        let Registration { service, kube, .. } = &self.registration;
        // Where there is no configuration, nothing calls. The watch tells when one is made.
        let Some(mut configuration) = Configuration::read(kube, kind, &service.name).await? else { return Ok(()) };
        let mut has_changed = false;
        for bundle in configuration.bundles() {
            if let Some(longer) = bundle::with_entries(&String::from_utf8_lossy(bundle), entries, Timestamp::now()) {
                *bundle = longer.into_bytes();
                has_changed = true;
            }
        }
        if has_changed { configuration.write_bundles(kube, kind).await } else { Ok(()) }
    }
}
