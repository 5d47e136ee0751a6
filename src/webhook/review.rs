//! The API server's question to a webhook, and the answers to it.

use axum::Json;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::model::Name;

#[derive(Deserialize)]
pub struct Review {
    pub request: Request,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Request {
    uid: String,
    operation: String,
    pub namespace: Name,
    /// Empty for a pod whose name is yet to be generated.
    pub name: Name,
    pub dry_run: bool,
    object: Option<Box<RawValue>>,
}

impl Request {
    /// The JSON of the object, if it is being created.
    pub fn created(&self) -> Option<&str> {
        self.object.as_deref().filter(|_| self.operation == "CREATE").map(RawValue::get)
    }

    pub fn allow(&self, patch: Vec<Value>) -> Json<Value> {
        let mut response = json!({"uid": self.uid, "allowed": true});
        if !patch.is_empty() {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(BASE64_STANDARD.encode(json!(patch).to_string()));
        }
        answer(response)
    }

    /// Evictors take this as they take a disruption budget. With a time to retry, client-go would do so unseen by them.
    pub fn put_off(&self, message: String) -> Json<Value> {
        let status = json!({"code": 429, "reason": "TooManyRequests", "message": message});
        answer(json!({"uid": self.uid, "allowed": false, "status": status}))
    }
}

fn answer(response: Value) -> Json<Value> {
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}
