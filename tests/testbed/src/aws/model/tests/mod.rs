//! The model's rules, without the wire and without waiting.

mod accounts;
mod ec2;
mod targets;
mod time;

use std::time::Instant;

use crate::aws::{ApiError, Identity, Model, Reply, Request, RoleRequest, Settings};

const OTHER: &str = "210987654321";

/// A model whose clock stands still until a test moves it.
struct Cloud {
    model: Model,
    now: Instant,
}

impl Cloud {
    fn new(settings: Settings) -> Self {
        let now = Instant::now();
        Self { model: Model::new(settings, now), now }
    }

    fn call(&mut self, request: Request) -> Result<Reply, String> {
        self.call_as(&Identity::permanent("home"), request)
    }

    fn call_as(&mut self, who: &Identity, request: Request) -> Result<Reply, String> {
        let admitted = self.model.admit_as(self.now, who, &request);
        admitted.and_then(|()| self.model.apply_as(self.now, who, &request)).map_err(|ApiError { code, .. }| code)
    }

    /// How many calls get through before the first is throttled.
    fn burst(&mut self, who: &Identity, request: &Request) -> usize {
        (0..1000).take_while(|_| self.model.admit_as(self.now, who, request).is_ok()).count()
    }

    fn assume(&mut self, request: RoleRequest) -> Result<Identity, String> {
        match self.call(Request::AssumeRole(request))? {
            Reply::Credentials(credentials) => Ok(self.model.identify(&credentials.access_key)),
            other => panic!("{other:?}"),
        }
    }

    /// A session in the other account.
    fn guest(&mut self) -> Identity {
        let role = self.model.create_role(OTHER, "guest", None);
        self.assume(RoleRequest { role, session_name: "visit".into(), ..RoleRequest::default() }).unwrap()
    }
}

fn failed<T>(code: &str) -> Result<T, String> {
    Err(code.to_owned())
}
