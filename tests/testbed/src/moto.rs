//! moto: an independent imitation of AWS, as a check on the simulator's authors.

use std::process::Command;

use anyhow::Result;

use crate::tools::{self, Tool};
use crate::wait::{self, Patience};
use crate::{Port, Process, loopback};

/// A moto server on loopback.
#[derive(Debug)]
pub struct Moto {
    _process: Process,
    port: Port,
}

impl Moto {
    pub async fn start() -> Result<Self> {
        let port = Port::reserve()?;
        let process = Process::spawn(
            "moto",
            Command::new(tools::find(Tool::Moto).await?)
                .args(["--host", "127.0.0.1", "--port", &port.number().to_string()])
                .env("AWS_EC2_METADATA_DISABLED", "true"),
        )?;
        let patience = Patience::new(wait::TIMEOUT, "moto answers");
        while loopback::get(port.address(), "/moto-api/").await.is_err() {
            process.pause(&patience).await?;
        }
        Ok(Self { _process: process, port })
    }

    /// The value for `AWS_ENDPOINT_URL`.
    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }
}
