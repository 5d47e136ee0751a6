//! A cache in front of the SDK's credentials chain, which by itself asks STS on every use.

use std::time::{Duration, SystemTime};

use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider},
};
use tokio::sync::Mutex;

use super::Failure;
use crate::aws::ErrorKind;

/// Covers a request's time on its way, and a clock that is a little behind.
const MARGIN: Duration = Duration::from_secs(60);

pub struct Cache {
    provider: Option<SharedCredentialsProvider>,
    held: Mutex<Option<Credentials>>,
}

impl Cache {
    pub fn new(provider: Option<SharedCredentialsProvider>) -> Self {
        Self { provider, held: Mutex::default() }
    }

    pub async fn get(&self, now: SystemTime) -> Result<Credentials, Failure> {
        let mut held = self.held.lock().await;
        if let Some(good) = &*held
            && good.expiry().is_none_or(|expiry| expiry > now + MARGIN)
        {
            return Ok(good.clone());
        }
        let lacking = |why: String| Failure::new(ErrorKind::Credentials, format!("no AWS credentials: {why}"));
        let provider = self.provider.as_ref().ok_or_else(|| lacking("no provider is configured".into()))?;
        let fresh = provider.provide_credentials().await;
        let fresh = fresh.map_err(|error| lacking(format!("{:#}", anyhow::Error::from(error))))?;
        *held = Some(fresh.clone());
        Ok(fresh)
    }

    /// Drops credentials that EC2 has rejected.
    pub async fn forget(&self) {
        *self.held.lock().await = None;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use aws_credential_types::credential_fn::provide_credentials_fn;

    use super::*;

    #[tokio::test]
    async fn credentials_are_kept_until_they_near_expiry_or_are_rejected() {
        let start = SystemTime::now();
        let expiry = start + Duration::from_secs(900);
        let issued = AtomicU32::new(0);
        let provider = provide_credentials_fn(move || {
            let key = issued.fetch_add(1, Relaxed).to_string();
            async move { Ok(Credentials::new(key, "secret", None, Some(expiry), "test")) }
        });
        let cache = Cache::new(Some(SharedCredentialsProvider::new(provider)));
        let key = async |now| cache.get(now).await.unwrap().access_key_id().to_owned();
        assert_eq!([key(start).await, key(expiry - MARGIN * 2).await, key(expiry - MARGIN).await], ["0", "0", "1"]);
        cache.forget().await;
        assert_eq!(key(start).await, "2");
    }
}
