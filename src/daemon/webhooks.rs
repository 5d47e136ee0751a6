//! Starts the webhooks' server, and keeps it answering for a moment after the replica's other work has ended.

use std::sync::Arc;

use anyhow::Context;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use crate::{
    admin::Question,
    cluster::lease::ListenerId,
    config::Config,
    leader::former_self,
    server,
    webhook::{self, Certificate, Files, Injections, Registration, SelfSigned},
};

pub struct Webhooks {
    pub injections: Injections,
    /// False while the API server would refuse this replica's certificate.
    pub is_trusted: watch::Sender<bool>,
    /// Has each connection closed after its next reply, so that the caller goes to another replica.
    pub is_leaving: watch::Sender<bool>,
}

impl Webhooks {
    /// Binds the port and gets a certificate, so that a fault shows at start. With a `registration`, the replica
    /// issues its own.
    pub fn start(
        config: &Arc<Config>,
        registration: Option<Registration>,
        engine: mpsc::Sender<Question>,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<Self> {
        let webhooks = Self {
            injections: Injections::default(),
            is_trusted: watch::Sender::new(true),
            is_leaving: watch::Sender::new(false),
        };
        if !config.webhook.enabled {
            return Ok(webhooks);
        }
        let address = config.webhook.listen.0;
        let listener =
            server::listen(address).with_context(|| format!("cannot listen on {address}: change webhook.listen"))?;
        let certificate = match registration {
            None => Certificate::Files(Files::load(&config.webhook)?),
            Some(registration) => {
                let owner = former_self::listener_id(listener.local_addr()?);
                let owner = owner.unwrap_or_else(|| ListenerId(fastrand::u64(..).to_string().into()));
                let is_trusted = webhooks.is_trusted.clone();
                Certificate::SelfSigned(SelfSigned::new(registration, &owner, config.clone(), is_trusted)?)
            }
        };
        let router = webhook::router(webhooks.injections.clone(), engine, webhooks.is_leaving.subscribe());
        tasks.spawn(server::secure(listener, router, certificate.config()));
        tasks.spawn(certificate.keep_fresh());
        Ok(webhooks)
    }
}
