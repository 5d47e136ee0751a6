//! Keys, users and kubeconfigs.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, ensure};
use k8s_openapi::ByteString;
use serde_json::json;

/// The group of every user but the admin. The audit log covers its writes.
pub const AUDITED_GROUP: &str = "testbed:audited";
/// The API server reads its tokens once, so users are dealt from a pool.
const POOL_SIZE: usize = 256;
const ADMIN: &str = "admin";

#[derive(Debug)]
pub struct Access {
    dir: PathBuf,
    certificate: String,
    secret: String,
    /// The name that each account of the pool was dealt to.
    users: Mutex<Vec<String>>,
}

impl Access {
    /// Writes the files that [`Self::server_flags`] names into `dir`.
    pub fn create(dir: &Path) -> Result<Self> {
        let hosts = ["127.0.0.1".into(), "localhost".into(), super::API_SERVICE.to_string()];
        let serving = rcgen::generate_simple_self_signed(hosts)?;
        let signing = rcgen::KeyPair::generate()?;
        let access = Self {
            dir: dir.to_owned(),
            certificate: serving.cert.pem(),
            secret: format!("{:032x}", fastrand::u128(..)),
            users: Mutex::default(),
        };
        let mut tokens = format!("{},{ADMIN},{ADMIN},system:masters\n", access.token(ADMIN));
        for account in (0..POOL_SIZE).map(account_name) {
            let token = access.token(&account);
            tokens += &format!("{token},{account},{account},\"system:masters,{AUDITED_GROUP}\"\n");
        }
        fs::write(dir.join("tokens.csv"), tokens)?;
        fs::write(dir.join("serving.crt"), &access.certificate)?;
        fs::write(dir.join("serving.key"), serving.signing_key.serialize_pem())?;
        fs::write(dir.join("accounts.key"), signing.serialize_pem())?;
        fs::write(dir.join("accounts.pub"), signing.public_key_pem())?;
        Ok(access)
    }

    pub fn server_flags(&self) -> [String; 5] {
        [
            ("token-auth-file", "tokens.csv"),
            ("tls-cert-file", "serving.crt"),
            ("tls-private-key-file", "serving.key"),
            ("service-account-signing-key-file", "accounts.key"),
            ("service-account-key-file", "accounts.pub"),
        ]
        .map(|(flag, file)| format!("--{flag}={}", self.dir.join(file).display()))
    }

    /// What pods are to trust the API server by.
    pub fn certificate_file(&self) -> PathBuf {
        self.dir.join("serving.crt")
    }

    pub fn admin_kubeconfig(&self, server: SocketAddr) -> Result<PathBuf> {
        self.write_kubeconfig(ADMIN, &self.token(ADMIN), server)
    }

    pub fn user_kubeconfig(&self, user: &str, server: SocketAddr) -> Result<PathBuf> {
        let mut users = self.users.lock().expect("no holder panics");
        let slot = users.iter().position(|known| known == user).unwrap_or(users.len());
        ensure!(slot < POOL_SIZE, "a control plane has only {POOL_SIZE} users");
        if slot == users.len() {
            users.push(user.to_owned());
        }
        let account = account_name(slot);
        self.write_kubeconfig(&account, &self.token(&account), server)
    }

    /// The name by which the API server knows `user`.
    pub fn account_of(&self, user: &str) -> Option<String> {
        let users = self.users.lock().expect("no holder panics");
        users.iter().position(|known| known == user).map(account_name)
    }

    fn token(&self, account: &str) -> String {
        format!("{account}-{}", self.secret)
    }

    pub fn write_kubeconfig(&self, account: &str, token: &str, server: SocketAddr) -> Result<PathBuf> {
        let path = self.dir.join(format!("{account}-{}.kubeconfig", server.port()));
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testbed",
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": account}}],
            "users": [{"name": account, "user": {"token": token}}],
            "clusters": [{"name": "testbed", "cluster": {
                "server": format!("https://{server}"),
                "certificate-authority-data": ByteString(self.certificate.clone().into()),
            }}],
        });
        // A running process may be reading the file from an earlier call.
        if !path.exists() {
            fs::write(&path, format!("{kubeconfig:#}"))?;
        }
        Ok(path)
    }
}

fn account_name(slot: usize) -> String {
    format!("user-{slot}")
}
