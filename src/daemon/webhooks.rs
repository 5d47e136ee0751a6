//! Starts the webhooks' server, and tells operators of the pods that it has missed.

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
    model::{Instant, ObjectKey},
    server,
    sync::Lack,
    webhook::{self, Certificate, Files, Injections, Registration, SelfSigned},
};

pub struct Webhooks {
    pub injections: Injections,
    /// For a replica that issues its own certificate: until when the API server accepts it.
    pub trusted_until: Option<watch::Receiver<Instant>>,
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
        let mut webhooks =
            Self { injections: Injections::default(), trusted_until: None, is_leaving: watch::Sender::new(false) };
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
                let own = SelfSigned::new(registration, &owner, config.clone())?;
                webhooks.trusted_until = Some(own.trusted_until());
                Certificate::SelfSigned(own)
            }
        };
        let router = webhook::router(webhooks.injections.clone(), engine, webhooks.is_leaving.subscribe());
        tasks.spawn(server::secure(listener, router, certificate.config()));
        tasks.spawn(certificate.keep_fresh());
        Ok(webhooks)
    }
}

pub fn warning_of_missed_pods(lack: Lack, bindings: &[&ObjectKey]) -> Option<String> {
    const MOST_NAMED: usize = 5;
    if bindings.is_empty() {
        return None;
    }
    let named: Vec<String> = bindings.iter().take(MOST_NAMED).map(ToString::to_string).collect();
    let others = if bindings.len() > MOST_NAMED { " and other bindings" } else { "" };
    let what = match lack {
        Lack::Gate => "readiness gate",
        Lack::Sleep => "preStop sleep",
    };
    Some(format!(
        "pods of {}{others} were created without their {what}, before their namespace was labelled or while \
         the API server could not call the webhook: replace them, as with `kubectl rollout restart`",
        named.join(", ")
    ))
}
