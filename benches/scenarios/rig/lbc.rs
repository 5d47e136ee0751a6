//! The peer: the AWS Load Balancer Controller, from a binary that the user supplies.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use kube::{Client, Config};
use testbed::aws::{REGION, VPC_ID};
use testbed::{Crds, Metrics, Options, Port, Process, Testbed};

/// Its scaling guide adds three workers for every 100 bindings to the default three.
const ADVISED_WORKERS: u32 = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    Current,
    /// v2.5, from before checkpoints: each new leader rereads every group.
    Old,
}

/// The releases at hand for tgsync to run beside.
#[derive(Clone)]
pub struct Peers {
    pub current: Option<Lbc>,
    pub old: Option<Lbc>,
}

impl Peers {
    pub fn get(&self, release: Release) -> Option<&Lbc> {
        match release {
            Release::Current => self.current.as_ref(),
            Release::Old => self.old.as_ref(),
        }
    }
}

#[derive(Clone)]
pub struct Lbc {
    release: Release,
    binary: PathBuf,
    crds: PathBuf,
    workers: Option<u32>,
}

impl Lbc {
    /// This is the only way to get an `Lbc`, so none can run where it could reach a network.
    pub fn new(release: Release, binary: PathBuf, crds: PathBuf) -> anyhow::Result<Self> {
        require_isolation()?;
        Ok(Self { release, binary, crds, workers: None })
    }

    /// With its defaults, and tuned as its docs advise.
    pub fn configurations(&self) -> [Self; 2] {
        [None, Some(ADVISED_WORKERS)].map(|workers| Self { workers, ..self.clone() })
    }

    pub fn name(&self) -> String {
        self.workers.map_or("lbc".to_owned(), |workers| format!("lbc-{workers}-workers"))
    }

    pub async fn testbed(&self) -> anyhow::Result<Testbed> {
        let bed = Testbed::start_with(&self.binary, Options { crds: Crds::None, ..Options::default() }).await?;
        bed.cluster.apply_yaml(&self.crds()?).await?;
        Ok(bed)
    }

    /// A testbed on which tgsync can run too.
    pub async fn testbed_with(&self, tgsync: &Path) -> anyhow::Result<Testbed> {
        Testbed::start_with(tgsync, Options { crds: Crds::Yaml(self.crds()?), ..Options::default() }).await
    }

    fn crds(&self) -> anyhow::Result<String> {
        fs::read_to_string(&self.crds).with_context(|| format!("reading {}", self.crds.display()))
    }

    pub async fn start(&self, bed: &Testbed, name: &str) -> anyhow::Result<LbcProcess> {
        let (webhook, metrics, probes) = (Port::reserve()?, Port::reserve()?, Port::reserve()?);
        let kubeconfig = bed.cluster.kubeconfig_for(name).await?;
        let aws = bed.aws.url();
        let (endpoints, probe) = match self.release {
            Release::Current => (format!("Elastic Load Balancing v2={aws},EC2={aws}"), "/readyz"),
            Release::Old => (format!("elasticloadbalancing={aws},ec2={aws}"), "/healthz"),
        };
        let process = Process::spawn(
            name,
            Command::new(&self.binary)
                .env_clear()
                .envs(bed.aws.env(name))
                .args(["--cluster-name=bench", "--leader-election-namespace=default"])
                .args(["--enable-shield=false", "--enable-waf=false", "--enable-wafv2=false"])
                .arg("--enable-endpoint-slices=true")
                .arg(format!("--kubeconfig={}", kubeconfig.display()))
                .arg(format!("--aws-region={REGION}"))
                .arg(format!("--aws-vpc-id={VPC_ID}"))
                .arg(format!("--aws-api-endpoints={endpoints}"))
                .arg(format!("--metrics-bind-addr={}", metrics.address()))
                .arg(format!("--health-probe-bind-addr={}", probes.address()))
                .arg(format!("--webhook-bind-port={}", webhook.number()))
                // Nothing calls its webhook, but it needs a certificate. The API server's will do.
                .arg(format!("--webhook-cert-dir={}", bed.cluster.dir().display()))
                .args(["--webhook-cert-file=serving.crt", "--webhook-key-file=serving.key"])
                .args(self.workers.map(|n| format!("--targetgroupbinding-max-concurrent-reconciles={n}"))),
        )?;
        Ok(LbcProcess { process, metrics, probes, probe, _webhook: webhook })
    }
}

pub struct LbcProcess {
    pub process: Process,
    metrics: Port,
    probes: Port,
    probe: &'static str,
    _webhook: Port,
}

impl LbcProcess {
    pub async fn is_ready(&self) -> bool {
        get(&self.probes, self.probe).await.is_ok()
    }

    pub async fn is_leader(&self) -> bool {
        let scrape = get(&self.metrics, "/metrics").await.map(Metrics::new);
        scrape.is_ok_and(|metrics| metrics.sum("leader_election_master_status", &[]) > 0.0)
    }
}

async fn get(port: &Port, path: &str) -> anyhow::Result<String> {
    let mut config = Config::new(format!("http://{}", port.address()).parse()?);
    config.default_retry = false;
    let client = Client::try_from(config)?;
    Ok(client.request_text(http::Request::get(path).body(Vec::new())?).await?)
}

fn require_isolation() -> anyhow::Result<()> {
    let devices = fs::read_to_string("/proc/self/net/dev").context("--lbc needs Linux, for a network namespace")?;
    let names = devices.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
    let others: Vec<_> = names.filter(|name| *name != "lo").collect();
    ensure!(
        others.is_empty(),
        "refusing to run LBC with the interfaces {others:?} in reach: its webhook listens on all of \
         them, and it calls the real AWS for any service that is not overridden.\n\
         Run the benchmark once without --lbc, so that everything is downloaded, and then in a \
         network namespace with only loopback:\n  \
         unshare --net --map-root-user sh -c 'ip link set lo up && cargo bench --offline --bench scenarios -- ...'"
    );
    Ok(())
}
