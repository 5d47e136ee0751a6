//! A command's link to the cluster, with errors worded for the person who ran it.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, anyhow, bail, ensure};
use kube::{
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use serde::{Serialize, de::DeserializeOwned};

use super::{args::Common, exit::Exit, output};
use crate::{
    api::record::Record,
    aws,
    cluster::{
        Error,
        binding::Binding,
        feeds::Kind,
        objects::{Compact, StoredRecord},
        requests::{self, Requests},
    },
    config::Config,
    model::{Name, ObjectKey, Version},
};

pub const AUTO_MODE_API: &str = "eks.amazonaws.com/v1";

pub type Bindings = BTreeMap<ObjectKey, Binding>;
pub type Records = BTreeMap<ObjectKey, StoredRecord>;

/// The namespaces that a command covers. `None` is all of them.
#[derive(Clone, PartialEq, Serialize)]
pub struct Coverage(Option<Vec<Name>>);

impl Coverage {
    /// An empty list means all, as in the config.
    pub fn of(namespaces: Vec<Name>) -> Self {
        if namespaces.is_empty() { Self(None) } else { Self(Some(namespaces)) }
    }

    pub fn includes(&self, namespace: &Name) -> bool {
        self.0.as_ref().is_none_or(|list| list.contains(namespace))
    }

    pub fn is_all(&self) -> bool {
        self.0.is_none()
    }

    /// One entry for each request that it takes to cover it.
    pub fn parts(&self) -> Vec<Option<&Name>> {
        self.0.as_ref().map_or(vec![None], |list| list.iter().map(Some).collect())
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_deref() {
            None => f.write_str("all namespaces"),
            Some([only]) => write!(f, "namespace {only}"),
            Some(list) => write!(f, "namespaces {}", output::joined(list)),
        }
    }
}

/// A request to the API server that failed.
#[derive(Debug)]
pub struct Failed {
    what: String,
    error: Error,
}

pub fn failed(what: impl fmt::Display) -> impl FnOnce(Error) -> Failed {
    move |error| Failed { what: what.to_string(), error }
}

impl Failed {
    pub fn has_code(&self, code: u16) -> bool {
        self.error.has_code(code)
    }
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: ", self.what)?;
        match &self.error {
            Error::Refused(status) if status.code == 401 => {
                f.write_str("the API server does not accept these credentials; log in again, or check --context")
            }
            Error::Refused(status) if status.code == 403 => {
                f.write_str(&status.message)?;
                if status.message.contains("User \"system:serviceaccount:") {
                    f.write_str("; grant it that right, or run this on your own machine, with your own kubeconfig")?;
                }
                Ok(())
            }
            Error::TimedOut => f.write_str("no answer in time; check the network, or raise --request-timeout"),
            Error::Transport(cause) => write!(f, "{cause}; check the network, --kubeconfig and --context"),
            other => other.fmt(f),
        }
    }
}

impl std::error::Error for Failed {}

pub struct Session {
    pub config: Config,
    /// The config was given or discovered, and so describes one install.
    pub configured: bool,
    /// The Lease or Deployment that the config is from.
    pub discovered_in: Option<String>,
    /// Why the config may not be the right one.
    pub caveat: Option<String>,
    pub kube: Requests,
    /// The context's namespace.
    pub namespace: Name,
    settings: kube::Config,
}

impl Session {
    pub async fn open(common: &Common) -> anyhow::Result<Self> {
        Self::with_config(common, common.load_config()?).await
    }

    /// Fails unless the API server answers.
    pub async fn with_config(common: &Common, config: Config) -> anyhow::Result<Self> {
        let settings = settings(common).await?;
        let namespace = Name::label(&settings.default_namespace)
            .with_context(|| format!("the context's namespace {:?} is no valid name", settings.default_namespace))?;
        let kube = Requests { client: client(settings.clone())?, timeout: common.request_timeout };
        let session = Self {
            config,
            configured: common.config.is_some(),
            discovered_in: None,
            caveat: None,
            kube,
            namespace,
            settings,
        };
        let _spinner = output::spinner("Connecting");
        let probe = session.get::<serde_json::Value>("/api").await;
        probe.map_err(failed(format!("use the cluster at {}", session.server())))?;
        Ok(session)
    }

    pub fn server(&self) -> &http::Uri {
        &self.settings.cluster_url
    }

    pub fn impersonating(&self, user: &str) -> anyhow::Result<kube::Client> {
        let mut settings = self.settings.clone();
        settings.auth_info.impersonate = Some(user.into());
        settings.auth_info.impersonate_uid = None;
        settings.auth_info.impersonate_groups = None;
        client(settings)
    }

    /// Every namespace that the install serves.
    pub fn scope(&self) -> Coverage {
        Coverage::of(self.config.scope.namespaces())
    }

    /// The one namespace if there is one, or else the whole scope.
    pub fn cover(&self, namespace: Option<&Name>) -> anyhow::Result<Coverage> {
        let Some(namespace) = namespace else { return Ok(self.scope()) };
        ensure!(
            self.scope().includes(namespace),
            "namespace {namespace} is outside the config's scope, which is {}",
            self.scope()
        );
        Ok(Coverage::of(vec![namespace.clone()]))
    }

    /// The namespace of a binding that was asked for by name.
    pub fn cover_binding(&self, key: &ObjectKey) -> anyhow::Result<Coverage> {
        let unknown = |error| Exit::UnknownBinding.because(format!("there is no binding {key} to look at: {error}"));
        Ok(self.cover(Some(&key.namespace)).map_err(unknown)?)
    }

    pub async fn bounded<T, E>(&self, request: impl Future<Output = Result<T, E>>) -> Result<T, Error>
    where
        Error: From<E>,
    {
        Ok(tokio::time::timeout(self.kube.timeout, request).await??)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        let request = http::Request::get(path).body(Vec::new()).map_err(|error| Error::Transport(error.to_string()))?;
        Ok(serde_json::from_str(&self.bounded(self.kube.client.request_text(request)).await?)?)
    }

    /// The object as it is now, if it exists.
    pub async fn fetch<T: Compact>(&self, collection: String, name: &Name) -> Result<Option<T>, Error> {
        self.bounded(self.kube.fetch(Request::new(collection).get(name.as_str(), &Default::default())?)).await
    }

    pub fn list_params(&self) -> ListParams {
        ListParams::default().limit(*self.config.kubernetes.page_size)
    }

    /// For bindings, only those that the config's selector matches.
    pub async fn list<T: Compact>(&self, kind: Kind, coverage: &Coverage) -> Result<BTreeMap<ObjectKey, T>, Failed> {
        let label_selector = if kind == Kind::Binding { self.config.scope.binding_selector.query() } else { None };
        self.list_matching(kind, coverage, label_selector).await
    }

    /// Whatever their labels.
    pub async fn all_bindings(&self, coverage: &Coverage) -> Result<Bindings, Failed> {
        self.list_matching(Kind::Binding, coverage, None).await
    }

    /// How many bindings EKS Auto Mode has, which are of another API group. 0 if they cannot be listed.
    pub async fn count_auto_mode_bindings(&self, coverage: &Coverage) -> usize {
        let mut count = 0;
        for namespace in coverage.parts() {
            let place = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
            let path = format!("/apis/{AUTO_MODE_API}{place}/targetgroupbindings");
            let listed = self.kube.pager(&path, self.list_params()).objects::<Version>().await;
            count += listed.map_or(0, |listed| listed.len());
        }
        count
    }

    async fn list_matching<T: Compact>(
        &self,
        kind: Kind,
        coverage: &Coverage,
        label_selector: Option<String>,
    ) -> Result<BTreeMap<ObjectKey, T>, Failed> {
        let what = format!("{}s in {coverage}", <&str>::from(kind));
        let _spinner = output::spinner(format!("Listing {what}"));
        let mut all = BTreeMap::new();
        for namespace in coverage.parts() {
            let params = ListParams { label_selector: label_selector.clone(), ..self.list_params() };
            let listed = self.kube.pager(&requests::path(kind, namespace), params).objects().await;
            all.extend(listed.map_err(failed(format!("list {what}")))?);
        }
        Ok(all)
    }

    /// `observe` runs without the records' CRD, so that its absence only means that there are none.
    pub async fn records(&self, coverage: &Coverage) -> Result<Records, Failed> {
        match self.list(Kind::Record, coverage).await {
            Err(error) if error.has_code(404) => Ok(Records::new()),
            listed => listed,
        }
    }

    /// Fails unless there are credentials and a region.
    pub async fn aws(config: &Config) -> anyhow::Result<aws::Client> {
        let _spinner = output::spinner("Looking for AWS credentials");
        let client = aws::Client::from_env(&config.cluster_name.0, *config.aws.call_timeout).await?;
        let fix =
            "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; for an SSO profile, run `aws sso login`";
        client.find_credentials().await.map_err(|error| anyhow!("no AWS credentials were found ({error}): {fix}"))?;
        Ok(client)
    }

    /// The binding, or an error that suggests the nearest name.
    pub fn find<'a>(&self, bindings: &'a Bindings, key: &ObjectKey) -> anyhow::Result<&'a Binding> {
        if let Some(binding) = bindings.get(key) {
            return Ok(binding);
        }
        let distance = |other: &&ObjectKey| strsim::damerau_levenshtein(key.name.as_str(), other.name.as_str());
        let nearest = bindings.keys().min_by_key(distance).filter(|it| distance(it) <= key.name.as_str().len() / 3);
        let hint = nearest.map_or("`tgsync status -A` lists them".into(), |nearest| format!("did you mean {nearest}?"));
        let has_selector = self.config.scope.binding_selector.query().is_some();
        let scope = if has_selector { " that scope.bindingSelector matches" } else { "" };
        bail!(Exit::UnknownBinding.because(format!("there is no binding {key}{scope}; {hint}")))
    }
}

pub fn about_auto_mode(bindings: usize) -> String {
    format!(
        "EKS Auto Mode has {} of its own ({AUTO_MODE_API}). AWS serves those, and they are not tgsync's",
        output::count(bindings, "binding")
    )
}

/// The binding's record, unless it is unreadable or that of an earlier binding of the same name.
pub fn record_of<'a>(records: &'a Records, key: &ObjectKey, binding: &Binding) -> Option<&'a Record> {
    records.get(key)?.record.as_deref().filter(|record| record.spec.binding_uid == binding.uid)
}

async fn settings(common: &Common) -> anyhow::Result<kube::Config> {
    // Only an error's first line is shown, because the others quote the kubeconfig, which holds credentials.
    let first_line = |error: &dyn fmt::Display| error.to_string().lines().next().unwrap_or_default().to_owned();
    let options = KubeConfigOptions { context: common.context.clone(), ..Default::default() };
    let named = match (&common.kubeconfig, &common.context) {
        (Some(file), _) => match Kubeconfig::read_from(file) {
            Ok(kubeconfig) => kube::Config::from_custom_kubeconfig(kubeconfig, &options).await,
            Err(error) => Err(error),
        },
        (None, Some(_)) => kube::Config::from_kubeconfig(&options).await,
        (None, None) => {
            return kube::Config::infer().await.map_err(|error| {
                let cause = std::error::Error::source(&error).map_or_else(|| first_line(&error), |it| first_line(&it));
                anyhow!("no Kubernetes cluster is configured ({cause}): pass --kubeconfig, or set KUBECONFIG")
            });
        }
    };
    named.map_err(|error| {
        anyhow!("the kubeconfig is unusable ({}): check --kubeconfig and --context", first_line(&error))
    })
}

fn client(settings: kube::Config) -> anyhow::Result<kube::Client> {
    crate::cluster::client(settings)
        .map_err(|error| anyhow!("the Kubernetes client settings are unusable ({error}): check the kubeconfig"))
}
