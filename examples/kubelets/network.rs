//! The nodes' network: a bridge in this process's own network namespace, with a tap for each node.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
};

/// This side of the bridge. Like the nodes and the pods, it is within the simulated VPC.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its tap's too.
    pub name: &'static str,
    pub address: Ipv4Addr,
    pub pods: &'static str,
}

pub const NODES: [Node; 2] = [
    Node { name: "node-a", address: Ipv4Addr::new(10, 1, 0, 11), pods: "10.11.0.0/24" },
    Node { name: "node-b", address: Ipv4Addr::new(10, 1, 0, 12), pods: "10.12.0.0/24" },
];

async fn ip(arguments: &str) -> Result<String> {
    let output = Command::new("ip").args(arguments.split(' ')).output().await.context("cannot run ip")?;
    ensure!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// No kube-proxy runs, so the bridge itself takes `api_service`, the address at which pods look for the API server.
pub async fn create(api_service: Ipv4Addr) -> Result<()> {
    let is_new = ip("-oneline address show").await?.is_empty();
    ensure!(is_new, "this is not a new network namespace: leave out --prepared");
    ip("link set lo up").await?;
    ip("link add nodes up type bridge").await?;
    ip(&format!("address add {GATEWAY}/24 dev nodes")).await?;
    ip(&format!("address add {api_service}/32 dev nodes")).await?;
    for Node { name, address, pods } in NODES {
        ip(&format!("tuntap add {name} mode tap")).await.context("this needs the right to open /dev/net/tun")?;
        ip(&format!("link set {name} up master nodes")).await?;
        ip(&format!("route add {pods} via {address}")).await?;
    }
    Ok(())
}

/// Offers a server on loopback to the nodes, for as long as the runtime lasts.
pub async fn forward(from: SocketAddr, to: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(from).await?;
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut server = TcpStream::connect(to).await?;
                client.set_nodelay(true)?;
                server.set_nodelay(true)?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    Ok(())
}
