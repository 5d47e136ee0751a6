//! One signed request to EC2's query API.

use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4,
};
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, SharedHttpConnector},
    orchestrator::HttpRequest,
};
use aws_smithy_types::{body::SdkBody, byte_stream::ByteStream};

use super::{Failure, credentials, xml};
use crate::aws::{Error, ErrorKind};

const CONTENT_TYPE: (&str, &str) = ("content-type", "application/x-www-form-urlencoded; charset=utf-8");

/// Each partition's region prefix and domain, apart from the standard one.
const PARTITIONS: [(&str, &str); 6] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("us-isof-", "csp.hci.ic.gov"),
    ("eu-isoe-", "cloud.adc-e.uk"),
];

/// Where EC2 is, given a way to read environment variables.
pub fn endpoint(config: &SdkConfig, variable: impl Fn(&str) -> Option<String>) -> String {
    let set = ["AWS_ENDPOINT_URL_EC2", "AWS_ENDPOINT_URL"].into_iter().filter_map(variable).find(|url| !url.is_empty());
    if let Some(url) = set.as_deref().or(config.endpoint_url()) {
        return format!("{}/", url.trim_end_matches('/'));
    }
    let region = region(config);
    let domain = PARTITIONS.iter().find(|(prefix, _)| region.starts_with(prefix)).map_or("amazonaws.com", |it| it.1);
    // GovCloud's ordinary endpoints are its FIPS endpoints.
    let fips = if config.use_fips() == Some(true) && !region.starts_with("us-gov-") { "-fips" } else { "" };
    format!("https://ec2{fips}.{region}.{domain}/")
}

fn region(config: &SdkConfig) -> &str {
    config.region().map_or("", AsRef::as_ref)
}

pub struct Transport {
    endpoint: String,
    region: String,
    timeout: Duration,
    credentials: credentials::Cache,
    pool: SharedHttpConnector,
}

impl Transport {
    pub fn new(config: &SdkConfig, endpoint: String, pool: SharedHttpConnector, timeout: Duration) -> Self {
        let credentials = credentials::Cache::new(config.credentials_provider());
        Self { endpoint, region: region(config).into(), timeout, credentials, pool }
    }

    /// Makes one attempt, and returns the body of a successful reply.
    pub async fn post(&self, form: String) -> Result<String, Failure> {
        match tokio::time::timeout(self.timeout, self.attempt(form)).await {
            Ok(result) => result,
            Err(_) => Err(Error::timed_out().into()),
        }
    }

    async fn attempt(&self, form: String) -> Result<String, Failure> {
        let credentials = self.credentials.get(SystemTime::now()).await?;
        let request = self.signed(form, credentials).map_err(Failure::unavailable)?;
        let response = self.pool.call(request).await.map_err(Failure::unavailable)?;
        let status = response.status();
        let body = ByteStream::new(response.into_body()).collect().await.map_err(Failure::unavailable)?;
        let body = String::from_utf8_lossy(&body.into_bytes()).into_owned();
        if status.is_success() {
            return Ok(body);
        }
        let failure = xml::failure(status.as_u16(), &body);
        if failure.error.kind == ErrorKind::Credentials {
            self.credentials.forget().await;
        }
        Err(failure)
    }

    fn signed(&self, form: String, credentials: Credentials) -> anyhow::Result<HttpRequest> {
        let identity = credentials.into();
        let params = v4::SigningParams::builder().identity(&identity).region(&self.region).name("ec2");
        let params = params.time(SystemTime::now()).settings(SigningSettings::default()).build()?.into();
        let body = SignableBody::Bytes(form.as_bytes());
        let signable = SignableRequest::new("POST", &self.endpoint, [CONTENT_TYPE].into_iter(), body)?;
        let (signature, _) = sign(signable, &params)?.into_parts();
        let mut request = http::Request::post(&self.endpoint)
            .header(CONTENT_TYPE.0, CONTENT_TYPE.1)
            .header("content-length", form.len())
            .header("user-agent", concat!("tgsync/", env!("CARGO_PKG_VERSION")))
            .body(SdkBody::from(form))?;
        signature.apply_to_request_http1x(&mut request);
        Ok(request.try_into()?)
    }
}

#[cfg(test)]
mod tests {
    use aws_config::Region;

    use super::*;

    fn config(region: &'static str) -> SdkConfig {
        SdkConfig::builder().region(Region::new(region)).build()
    }

    #[test]
    fn the_endpoint_comes_from_the_environment_or_else_the_region() {
        let general = |name: &str| (name == "AWS_ENDPOINT_URL").then(|| "http://general".to_owned());
        assert_eq!(endpoint(&config("eu-west-1"), |it| Some(format!("http://{it}/"))), "http://AWS_ENDPOINT_URL_EC2/");
        assert_eq!(endpoint(&config("eu-west-1"), general), "http://general/");
        assert_eq!(endpoint(&config("eu-west-1"), |_| Some(String::new())), "https://ec2.eu-west-1.amazonaws.com/");
        assert_eq!(endpoint(&config("cn-north-1"), |_| None), "https://ec2.cn-north-1.amazonaws.com.cn/");
    }

    #[test]
    fn a_request_is_signed_for_ec2_with_its_session_token() {
        let pool = crate::aws::connections::pool();
        let transport = Transport::new(&config("eu-west-1"), "http://127.0.0.1/".into(), pool, Duration::ZERO);
        let credentials = Credentials::new("key", "secret", Some("token".into()), None, "test");
        let request = transport.signed("Action=DescribeVpcs".into(), credentials).unwrap();
        let scope = "/eu-west-1/ec2/aws4_request, SignedHeaders=content-type;host;x-amz-date;x-amz-security-token,";
        assert!(request.headers().get("authorization").unwrap().contains(scope));
        assert_eq!(request.headers().get("x-amz-security-token"), Some("token"));
    }
}
