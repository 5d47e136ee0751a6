//! The form-encoded body of a Query request, with its numbered lists.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::str::FromStr;

use crate::aws::api::ApiError;

pub(super) struct Form(BTreeMap<String, String>);

impl Form {
    pub fn parse(body: &[u8]) -> Self {
        Self(form_urlencoded::parse(body).into_owned().collect())
    }

    pub fn action(&self) -> &str {
        self.0.get("Action").map_or("", String::as_str)
    }

    pub fn unknown_action(&self) -> ApiError {
        ApiError::new(400, "InvalidAction", format!("The simulator has no action '{}'", self.action()))
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.0.get(key).cloned()
    }

    /// Each service has its own `error` for a value that does not fit.
    pub fn number<T: FromStr>(&self, key: &str, error: fn(String) -> ApiError) -> Result<Option<T>, ApiError> {
        let parse =
            |text: &String| text.parse().map_err(|_| error(format!("Value '{text}' at '{key}' is out of range")));
        self.0.get(key).map(parse).transpose()
    }

    pub fn list(&self, prefix: &str) -> Vec<String> {
        (1..).map_while(|n| self.text(&format!("{prefix}.{n}"))).collect()
    }

    /// The structures in a list, each as a form of its own.
    pub fn structures(&self, prefix: &str) -> Vec<Self> {
        let structure = |n: usize| {
            let prefix = format!("{prefix}.{n}.");
            let rest = self.0.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
            let fields = rest.map_while(|(key, value)| Some((key.strip_prefix(&prefix)?.to_owned(), value.clone())));
            Some(Self(fields.collect())).filter(|form| !form.0.is_empty())
        };
        (1..).map_while(structure).collect()
    }
}
