//! moto: an independent imitation of AWS, as a check on the simulator's authors.

use std::process::Command;

use anyhow::{Context, Result, ensure};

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

    /// Makes an EC2 call, and returns the XML of its reply.
    pub async fn ec2(&self, action: &str, parameters: &[(&str, &str)]) -> Result<String> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        let body = form.extend_pairs([("Action", action), ("Version", "2016-11-15")]).extend_pairs(parameters).finish();
        // moto checks no signature, but takes the service and region from it.
        let headers = format!(
            "Content-Type: application/x-www-form-urlencoded\r\n\
             Authorization: AWS4-HMAC-SHA256 Credential=test/20260101/{}/ec2/aws4_request, Signature=0\r\n",
            crate::aws::REGION
        );
        let (status, reply) = loopback::post(self.port.address(), "/", &headers, &body).await?;
        ensure!(status == 200, "moto refused {action}: {reply}");
        Ok(reply)
    }

    /// Makes an EC2 call, and returns the text of the first `element` of its reply.
    pub async fn ec2_value(&self, action: &str, parameters: &[(&str, &str)], element: &str) -> Result<String> {
        let reply = self.ec2(action, parameters).await?;
        let value = reply.split_once(&format!("<{element}>")).and_then(|(_, rest)| rest.split('<').next());
        Ok(value.with_context(|| format!("no {element} in {reply}"))?.to_owned())
    }

    /// The value for `AWS_ENDPOINT_URL`.
    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }
}
