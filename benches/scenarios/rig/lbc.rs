//! The peer: the AWS Load Balancer Controller, from a binary that the user supplies.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, ensure};
use kube::{Client, Config};
use testbed::aws::{REGION, VPC_ID};
use testbed::{Crds, Metrics, Options, Port, Process, Testbed};

/// Its scaling guide adds three workers for every 100 bindings to the default three.
const ADVISED_WORKERS: u32 = 48;

#[derive(Clone)]
pub struct Lbc {
    binary: PathBuf,
    crds: PathBuf,
    workers: Option<u32>,
}

impl Lbc {
    /// With its defaults, and tuned as its docs advise. This is the only way to get an `Lbc`,
    /// so none can run where it could reach a network.
    pub fn configurations(binary: PathBuf, crds: PathBuf) -> anyhow::Result<[Self; 2]> {
        require_isolation()?;
        Ok([None, Some(ADVISED_WORKERS)].map(|workers| Self { binary: binary.clone(), crds: crds.clone(), workers }))
    }

    pub fn name(&self) -> String {
        self.workers.map_or("lbc".to_owned(), |workers| format!("lbc-{workers}-workers"))
    }

    pub async fn testbed(&self) -> anyhow::Result<Testbed> {
        let crds = fs::read_to_string(&self.crds).with_context(|| format!("reading {}", self.crds.display()))?;
        let bed = Testbed::start_with(&self.binary, Options { crds: Crds::None, ..Options::default() }).await?;
        bed.cluster.apply_yaml(&crds).await?;
        Ok(bed)
    }

    pub async fn start(&self, bed: &Testbed, name: &str) -> anyhow::Result<LbcProcess> {
        let (webhook, metrics, probes) = (Port::reserve()?, Port::reserve()?, Port::reserve()?);
        let kubeconfig = bed.cluster.kubeconfig_for(name).await?;
        let aws = bed.aws.url();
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
                .arg(format!("--aws-api-endpoints=Elastic Load Balancing v2={aws},EC2={aws}"))
                .arg(format!("--metrics-bind-addr={}", metrics.address()))
                .arg(format!("--health-probe-bind-addr={}", probes.address()))
                .arg(format!("--webhook-bind-port={}", webhook.number()))
                // Nothing calls its webhook, but it needs a certificate. The API server's will do.
                .arg(format!("--webhook-cert-dir={}", bed.cluster.dir().display()))
                .args(["--webhook-cert-file=serving.crt", "--webhook-key-file=serving.key"])
                .args(self.workers.map(|n| format!("--targetgroupbinding-max-concurrent-reconciles={n}"))),
        )?;
        Ok(LbcProcess { process, metrics, probes, _webhook: webhook })
    }
}

pub struct LbcProcess {
    pub process: Process,
    metrics: Port,
    probes: Port,
    _webhook: Port,
}

impl LbcProcess {
    pub async fn is_ready(&self) -> bool {
        get(&self.probes, "/readyz").await.is_ok()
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
