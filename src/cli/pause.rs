//! `tgsync pause` and `tgsync resume`, which set one annotation: on a binding, or on an install's Lease.

use std::time::Duration;

use anyhow::bail;
use k8s_openapi::api::coordination::v1 as api;
use kube::{
    Resource,
    api::{Patch, PatchParams},
    core::Request,
};
use serde::Serialize;
use serde_json::json;

use super::{
    args::{self, Common, LeaseFlag, Reference},
    exit::Exit,
    installs::Attendance,
    output::{self, Page, Report},
    session::{Coverage, Session, failed},
};
use crate::{
    api::PAUSED,
    cluster::{binding::Binding, feeds::Kind, requests},
    model::{Instant, ObjectKey, Version},
};

/// A leader confirms with its next renewal, and a successor with its claim.
const CONFIRMED_WITHIN: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);
/// Not the daemon's, whose writes of the Lease are signs of life.
const FIELD_MANAGER: &str = "tgsync-pause";

#[derive(clap::Args)]
pub struct Args {
    /// The binding. A bare NAME is looked for in -n, or else in the context's namespace
    #[arg(value_name = "NAMESPACE/NAME", value_parser = args::reference, required_unless_present = "all")]
    binding: Option<Reference>,
    /// The whole install, or every install unless --lease or --config names one
    #[arg(long, conflicts_with_all = ["binding", "namespace"])]
    all: bool,
    #[command(flatten)]
    lease: LeaseFlag,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Pause,
    Resume,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    paused: bool,
    /// `None` with `--all`.
    binding: Option<String>,
    installs: Vec<InstallOutcome>,
    /// What is paused all the same.
    still_paused: Vec<String>,
}

#[derive(Serialize)]
struct InstallOutcome {
    lease: String,
    /// Its leader has shown that it knows.
    confirmed: bool,
}

pub async fn run(args: &Args, order: Order) -> anyhow::Result<Outcome> {
    let session = Session::open(&args.common).await?;
    match &args.binding {
        Some(binding) => of_binding(&session, &binding.key(&args.common, &session.namespace)?, order).await,
        None => of_installs(&session, args.lease.lease.as_ref(), order).await,
    }
}

async fn of_binding(session: &Session, key: &ObjectKey, order: Order) -> anyhow::Result<Outcome> {
    let bindings = session.list(Kind::Binding, &session.cover_binding(key)?).await?;
    let binding = session.find(&bindings, key)?;
    annotate(session, requests::path(Kind::Binding, Some(&key.namespace)), key, order).await?;
    let mut still_paused = Vec::new();
    if order == Order::Resume {
        let resumed = Binding { is_paused: false, ..binding.clone() };
        if session.installs(&[]).await?.attendance(key, &resumed) == Attendance::Paused {
            still_paused.push("its whole install".into());
        }
    }
    Ok(Outcome { paused: order == Order::Pause, binding: Some(key.to_string()), installs: Vec::new(), still_paused })
}

async fn of_installs(session: &Session, flag: Option<&ObjectKey>, order: Order) -> anyhow::Result<Outcome> {
    let mut annotated = Vec::new();
    for key in session.own_leases(flag).await? {
        if annotate(session, api::Lease::url_path(&(), Some(key.namespace.as_str())), &key, order).await? {
            annotated.push(key);
        }
    }
    if annotated.is_empty() {
        bail!(
            Exit::Refused.because("no Lease of tgsync was found, so there is no install to tell: check --lease".into())
        );
    }
    let deadline = Instant::now() + CONFIRMED_WITHIN;
    let mut installs = Vec::new();
    for key in annotated {
        installs.push(InstallOutcome {
            confirmed: confirms(session, &key, order, deadline).await?,
            lease: key.to_string(),
        });
    }
    let mut still_paused = Vec::new();
    if order == Order::Resume {
        // The order is carried out, whether or not this user may list bindings.
        let bindings = session.all_bindings(&Coverage::of(Vec::new())).await.unwrap_or_default();
        still_paused.extend(bindings.iter().filter(|(_, binding)| binding.is_paused).map(|(key, _)| key.to_string()));
    }
    Ok(Outcome { paused: order == Order::Pause, binding: None, installs, still_paused })
}

/// Returns whether the object exists.
async fn annotate(session: &Session, collection: String, key: &ObjectKey, order: Order) -> anyhow::Result<bool> {
    let patch = json!({"metadata": {"annotations": {PAUSED: (order == Order::Pause).then_some("true")}}});
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    let request = Request::new(collection).patch(key.name.as_str(), &params, &Patch::Merge(patch))?;
    let stored = session.bounded(session.kube.fetch::<Version>(request)).await;
    Ok(stored.map_err(failed(format!("annotate {key}")))?.is_some())
}

async fn confirms(session: &Session, key: &ObjectKey, order: Order, deadline: Instant) -> anyhow::Result<bool> {
    let _spinner = output::spinner(format!("Waiting for the holder of {key}"));
    loop {
        let lease = session.lease(key).await?.unwrap_or_default();
        let is_confirmed = lease.holders_profile().is_some_and(|profile| profile.paused == (order == Order::Pause));
        if is_confirmed || Instant::now() >= deadline {
            return Ok(is_confirmed);
        }
        tokio::time::sleep(POLL).await;
    }
}

impl Report for Outcome {
    fn write(&self, page: &mut Page) {
        let done = if self.paused { "Paused" } else { "Resumed" };
        if let Some(binding) = &self.binding {
            page.line(format_args!("{done} {binding}."));
        }
        for InstallOutcome { lease, confirmed } in &self.installs {
            page.line(format_args!("{done} the install with the Lease {lease}."));
            if !confirmed {
                page.line("No leader has confirmed that. It holds for the next one, but older releases ignore it.");
            }
        }
        if self.paused {
            page.line("Targets of pods that stop now stay registered, until `tgsync resume`.");
        }
        if !self.still_paused.is_empty() {
            page.line(format_args!("Still paused: {}.", output::joined(&self.still_paused)));
        }
    }

    fn exit(&self) -> Exit {
        Exit::attention_if(!self.still_paused.is_empty() || self.installs.iter().any(|install| !install.confirmed))
    }
}
