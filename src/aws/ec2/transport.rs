//! One signed request to EC2's query API.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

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
use aws_smithy_types::{DateTime, body::SdkBody, byte_stream::ByteStream, date_time::Format};

use super::{Failure, xml};
use crate::aws::{Error, ErrorKind, credentials::Renewing};

const CONTENT_TYPE: (&str, &str) = ("content-type", "application/x-www-form-urlencoded; charset=utf-8");

/// Each partition's region prefix, domain and dual-stack domain. The first that matches counts.
const PARTITIONS: [(&str, &str, &str); 6] = [
    ("cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    ("eusc-", "amazonaws.eu", "api.amazonwebservices.eu"),
    ("us-iso-", "c2s.ic.gov", "api.aws.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov", "api.aws.scloud"),
    ("us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"),
    ("eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
];
const STANDARD_PARTITION: (&str, &str, &str) = ("", "amazonaws.com", "api.aws");

/// Where EC2 is, given a way to read environment variables.
pub fn endpoint(config: &SdkConfig, variable: impl Fn(&str) -> Option<String>) -> String {
    let set = ["AWS_ENDPOINT_URL_EC2", "AWS_ENDPOINT_URL"].into_iter().filter_map(variable).find(|url| !url.is_empty());
    if let Some(url) = set.as_deref().or(config.endpoint_url()) {
        return format!("{}/", url.trim_end_matches('/'));
    }
    let region = region(config);
    let partition = PARTITIONS.into_iter().find(|(prefix, ..)| region.starts_with(prefix));
    let (_, ipv4_domain, dual_stack_domain) = partition.unwrap_or(STANDARD_PARTITION);
    let is_dual_stack = config.use_dual_stack() == Some(true);
    let domain = if is_dual_stack { dual_stack_domain } else { ipv4_domain };
    // GovCloud's IPv4 endpoints are its FIPS endpoints.
    let is_always_fips = region.starts_with("us-gov-") && !is_dual_stack;
    let fips = if config.use_fips() == Some(true) && !is_always_fips { "-fips" } else { "" };
    format!("https://ec2{fips}.{region}.{domain}/")
}

fn region(config: &SdkConfig) -> &str {
    config.region().map_or("", AsRef::as_ref)
}

fn seconds_now() -> i64 {
    DateTime::from(SystemTime::now()).secs()
}

pub struct Transport {
    endpoint: String,
    region: String,
    timeout: Duration,
    credentials: Renewing,
    pool: SharedHttpConnector,
    /// By how many seconds EC2's clock is ahead of ours. It refuses a signature that is dated five minutes off.
    skew: AtomicI64,
}

impl Transport {
    pub(in crate::aws) fn new(
        config: &SdkConfig,
        endpoint: String,
        credentials: Renewing,
        pool: SharedHttpConnector,
        timeout: Duration,
    ) -> Self {
        Self { endpoint, region: region(config).into(), timeout, credentials, pool, skew: AtomicI64::new(0) }
    }

    /// Makes one attempt, and returns the body of a successful reply.
    pub async fn post(&self, form: String) -> Result<String, Failure> {
        match tokio::time::timeout(self.timeout, self.attempt(form)).await {
            Ok(result) => result,
            Err(_) => Err(Error::timed_out().into()),
        }
    }

    async fn attempt(&self, form: String) -> Result<String, Failure> {
        let credentials = self.credentials.get().await.map_err(|error| {
            Failure::new(ErrorKind::Credentials, format!("no AWS credentials: {:#}", anyhow::Error::from(error)))
        })?;
        let request = self.signed(form, credentials).map_err(Failure::unavailable)?;
        let response = self.pool.call(request).await.map_err(Failure::unavailable)?;
        let status = response.status();
        if let Some(Ok(date)) = response.headers().get("date").map(|text| DateTime::from_str(text, Format::HttpDate)) {
            self.skew.store(date.secs() - seconds_now(), Relaxed);
        }
        let body = ByteStream::new(response.into_body()).collect().await.map_err(Failure::unavailable)?;
        let body = String::from_utf8_lossy(&body.into_bytes()).into_owned();
        if status.is_success() {
            return Ok(body);
        }
        let failure = xml::failure(status.as_u16(), &body);
        if failure.error.kind == ErrorKind::Credentials {
            self.credentials.rejected();
        }
        Err(failure)
    }

    fn signed(&self, form: String, credentials: Credentials) -> anyhow::Result<HttpRequest> {
        let identity = credentials.into();
        let params = v4::SigningParams::builder().identity(&identity).region(&self.region).name("ec2");
        let time = SystemTime::try_from(DateTime::from_secs(seconds_now() + self.skew.load(Relaxed)))?;
        let params = params.time(time).settings(SigningSettings::default()).build()?.into();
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
    use aws_credential_types::provider::SharedCredentialsProvider;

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
    fn the_endpoint_follows_the_settings_for_dual_stack_and_fips() {
        for (region, dual_stack, fips, host) in [
            ("eu-west-1", true, false, "ec2.eu-west-1.api.aws"),
            ("cn-north-1", true, false, "ec2.cn-north-1.api.amazonwebservices.com.cn"),
            ("us-east-1", false, true, "ec2-fips.us-east-1.amazonaws.com"),
            ("us-gov-west-1", false, true, "ec2.us-gov-west-1.amazonaws.com"),
            ("us-gov-west-1", true, true, "ec2-fips.us-gov-west-1.api.aws"),
        ] {
            let config = config(region).into_builder().use_dual_stack(dual_stack).use_fips(fips).build();
            assert_eq!(endpoint(&config, |_| None), format!("https://{host}/"));
        }
    }

    fn transport(endpoint: String) -> Transport {
        let source = SharedCredentialsProvider::new(Credentials::new("key", "secret", None, None, "test"));
        let pool = crate::aws::connections::pool();
        Transport::new(&config("eu-west-1"), endpoint, Renewing::new(source), pool, Duration::from_secs(30))
    }

    #[tokio::test]
    async fn signatures_are_dated_by_ec2s_clock_once_it_has_answered() -> anyhow::Result<()> {
        let echo_date = async |headers: http::HeaderMap| {
            ([("date", "Sun, 06 Nov 1994 08:00:00 GMT")], headers["x-amz-date"].as_bytes().to_vec())
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let transport = transport(format!("http://{}/", listener.local_addr()?));
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(echo_date)).into_future());
        assert!(transport.post(String::new()).await.unwrap().starts_with("20"));
        assert!(transport.post(String::new()).await.unwrap().starts_with("19941106T08"));
        Ok(())
    }

    #[test]
    fn a_request_is_signed_for_ec2_with_its_session_token() {
        let transport = transport("http://127.0.0.1/".into());
        let credentials = Credentials::new("key", "secret", Some("token".into()), None, "test");
        let request = transport.signed("Action=DescribeVpcs".into(), credentials).unwrap();
        let scope = "/eu-west-1/ec2/aws4_request, SignedHeaders=content-type;host;x-amz-date;x-amz-security-token,";
        assert!(request.headers().get("authorization").unwrap().contains(scope));
        assert_eq!(request.headers().get("x-amz-security-token"), Some("token"));
    }
}
