//! A control plane on this machine, two emulated nodes, and the shell of someone who looks after them.

use std::{
    env, fs,
    net::SocketAddr,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::{
    API_SERVICE, ControlPlane, Process,
    aws::{Aws, GroupSpec, Settings},
    tools::{self, Tool},
    wait,
};
use tokio::process::Command;

use crate::{
    REPOSITORY,
    network::{self, GATEWAY, NODES, Node},
};

/// The nodes have imported it under this name.
pub const IMAGE: &str = "registry.example.com/tgsync";
/// Emulation makes times meaningless, so only a failure waits this long.
const PATIENCE: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(500);

pub struct Cluster {
    machines: Vec<Process>,
    _controllers: [Process; 2],
    pub control_plane: ControlPlane,
    pub aws: Aws,
    /// The shop's target group.
    pub group: String,
    /// A target group that no binding names.
    spare_group: String,
    /// The source of the last release.
    pub release: PathBuf,
}

impl Cluster {
    pub async fn boot(prepared: &Path) -> Result<Self> {
        network::create(API_SERVICE).await?;
        let control_plane = ControlPlane::start_for_kubelets().await?;
        let aws = Aws::start(Settings::default()).await?;
        let (api_server, aws_endpoint) = (SocketAddr::from((API_SERVICE, 443)), SocketAddr::from((GATEWAY, 80)));
        network::forward(api_server, control_plane.address()).await?;
        network::forward(aws_endpoint, aws.address()).await?;

        let kubeconfig = control_plane.kubeconfig_at(api_server)?;
        let bin = control_plane.dir().join("bin");
        fs::create_dir(&bin)?;
        symlink(prepared.join("bin/tgsync"), bin.join("tgsync"))?;
        for tool in [Tool::Kubectl, Tool::Helm] {
            symlink(tools::find(tool).await?, bin.join(tool.name()))?;
        }
        let cluster = Self {
            machines: NODES.iter().map(|node| start_machine(node, prepared, &kubeconfig)).collect::<Result<_>>()?,
            _controllers: [
                control_plane.start_controller_manager(&["*"]).await?,
                control_plane.start_scheduler().await?,
            ],
            group: aws.create_group(GroupSpec::ip("web")),
            spare_group: aws.create_group(GroupSpec::ip("web-new")),
            release: prepared.join("release"),
            control_plane,
            aws,
        };
        cluster.give_pods_an_identity(aws_endpoint).await?;
        let consoles = || cluster.machines.iter().map(Process::log_tail).collect::<Vec<_>>().join("\n");
        cluster.open_the_shop().await.with_context(consoles)?;
        Ok(cluster)
    }

    async fn open_the_shop(&self) -> Result<()> {
        for Node { name, .. } in NODES {
            self.sh(&format!("kubectl wait --timeout 3m --for create node/{name}")).await?;
        }
        self.sh("kubectl wait --timeout 3m --for condition=Ready nodes --all").await?;
        self.control_plane.apply_yaml(include_str!("shop.yaml")).await?;
        self.sh("kubectl --namespace shop rollout status --timeout 3m deployment/web").await?;
        self.sh("kubectl --namespace kube-system rollout status --timeout 3m daemonset/shell").await.map(drop)
    }

    /// Stands in for EKS Pod Identity, which gives a pod its region and credentials as it is created.
    async fn give_pods_an_identity(&self, endpoint: SocketAddr) -> Result<()> {
        let mut variables = self.aws.env("pod");
        variables.retain(|(name, _)| name != "AWS_ENDPOINT_URL");
        variables.push(("AWS_ENDPOINT_URL".into(), format!("http://{endpoint}")));
        let add = |(name, value): &(String, String)| {
            let variable = json!({"name": name, "value": value});
            format!("JSONPatch{{op: 'add', path: '/spec/containers/0/env/-', value: {variable}}}")
        };
        let patch = format!("[{}]", variables.iter().map(add).collect::<Vec<_>>().join(", "));
        self.control_plane.apply_yaml(&include_str!("identity.yaml").replace("PATCH", &json!(patch).to_string())).await
    }

    /// A command in the repository, with kubectl, helm and tgsync set up for this cluster alone.
    fn command(&self, program: &str) -> Result<Command> {
        let dir = self.control_plane.dir();
        let path = env::var_os("PATH").unwrap_or_default();
        let mut command = Command::new(program);
        command
            .current_dir(REPOSITORY)
            .env_clear()
            .envs(env::var_os("TERM").map(|it| ("TERM", it)))
            .env("PATH", env::join_paths([dir.join("bin")].into_iter().chain(env::split_paths(&path)))?)
            .env("HOME", dir)
            .env("KUBECONFIG", self.control_plane.kubeconfig())
            .envs(self.aws.env("operator"))
            .envs([("IMAGE", IMAGE), ("GROUP_ARN", &self.group), ("NEW_GROUP_ARN", &self.spare_group)])
            .kill_on_drop(true);
        Ok(command)
    }

    pub async fn hand_over(&self, command: &[String]) -> Result<()> {
        println!("The cluster is up, with the Deployment and the Service shop/web.");
        println!("IMAGE names tgsync's image, and GROUP_ARN and NEW_GROUP_ARN two empty target groups.");
        let (program, arguments) = command.split_first().context("there is no command")?;
        let status = self.command(program)?.args(arguments).status().await?;
        ensure!(status.success(), "{program} ended with {status}");
        Ok(())
    }

    /// Runs a script, and returns what it prints.
    pub async fn sh(&self, script: &str) -> Result<String> {
        let mut bash = self.command("bash")?;
        let running = bash.args(["-euo", "pipefail", "-c", script]).stdin(Stdio::null()).output();
        let output =
            tokio::time::timeout(PATIENCE * 2, running).await.with_context(|| format!("`{script}` hangs"))??;
        let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8_lossy(&output.stderr));
        ensure!(output.status.success(), "`{script}` failed:\n{stdout}{stderr}");
        Ok(stdout)
    }

    /// Runs a script as root among a node's processes.
    pub async fn sh_on(&self, node: &str, script: &str) -> Result<String> {
        let pods =
            format!("kubectl --namespace kube-system get pods --output name --field-selector spec.nodeName={node}");
        self.sh(&format!("kubectl --namespace kube-system exec $({pods}) -- sh -c '{script}'")).await
    }

    /// One object, or a list, by its path in the API.
    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(self.control_plane.client().request(http::Request::get(path).body(Vec::new())?).await?)
    }

    pub async fn pods(&self, namespace: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(&format!("/api/v1/namespaces/{namespace}/pods")).await?["items"].take())?)
    }

    pub fn pull_the_plug(&self, node: &str) -> Result<()> {
        self.machines.iter().find(|machine| machine.name() == node).context("there is no such node")?.kill()
    }
}

/// An error counts as not yet.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    wait::until_within(PATIENCE, what, async || {
        tokio::time::sleep(POLL).await;
        condition().await.unwrap_or(false)
    })
    .await
}

fn start_machine(node: &Node, prepared: &Path, kubeconfig: &Path) -> Result<Process> {
    let Node { name, address, pods } = node;
    let settings = format!("node={name} address={address} gateway={GATEWAY} pods={pods}");
    let mut qemu = std::process::Command::new("qemu-system-x86_64");
    qemu.current_dir(prepared)
        .args(["-accel", "tcg", "-cpu", "Westmere", "-m", "1536", "-nodefaults", "-display", "none", "-no-reboot"])
        .args(["-serial", "stdio", "-kernel", "kernel", "-append"])
        .arg(format!(
            "console=ttyS0 quiet panic=-1 mitigations=off root=/dev/nvme0n1 rootwait rw init=/init {settings}"
        ))
        // Each node writes to a copy that goes when it does.
        .args(["-drive", "file=disk,format=raw,if=none,id=disk,snapshot=on", "-device", "nvme,drive=disk,serial=disk"])
        .args(["-netdev", &format!("tap,id=net,ifname={name},script=no,downscript=no")])
        .args(["-device", &format!("virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:{}", address.octets()[3])])
        .args(["-fw_cfg", &format!("name=opt/kubeconfig,file={}", kubeconfig.display())]);
    Process::spawn(name, &mut qemu)
}
