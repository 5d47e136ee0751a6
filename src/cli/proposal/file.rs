//! Reads the Kubernetes objects in a file of manifests.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, anyhow, ensure};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

const MOST_MEBIBYTES: usize = 16;
const MOST_BYTES: usize = MOST_MEBIBYTES << 20;

/// `-` is standard input.
pub fn read(file: &Path) -> anyhow::Result<Vec<Value>> {
    let mut bytes = Vec::new();
    let source: io::Result<Box<dyn Read>> =
        if file == Path::new("-") { Ok(Box::new(io::stdin())) } else { File::open(file).map(|it| Box::new(it) as _) };
    source
        .and_then(|source| source.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes))
        .context("cannot be read; check the path, and give each file of a directory its own -f")?;
    ensure!(bytes.len() <= MOST_BYTES, "is larger than {MOST_MEBIBYTES} MiB; keep only its bindings and Services");
    parse(&encoding_rs::UTF_8.decode(&bytes).0)
}

pub fn parse(text: &str) -> anyhow::Result<Vec<Value>> {
    // The size of the file bounds these. The limits on aliases stay.
    let budget = serde_saphyr::budget! {
        max_documents: MOST_BYTES,
        max_nodes: MOST_BYTES,
        max_events: MOST_BYTES,
        max_buffered_comment_events: MOST_BYTES,
    };
    let options = serde_saphyr::options! {
        budget: budget,
        with_snippet: false,
        strict_booleans: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
    };
    let mut pending: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| anyhow!("is not YAML or JSON ({error}); correct it"))?;
    pending.reverse();
    let mut objects = Vec::new();
    while let Some(mut document) = pending.pop() {
        match document["kind"].as_str() {
            Some(kind) if kind.ends_with("List") && document.get("items").is_some() => {
                if let Value::Array(items) = document["items"].take() {
                    pending.extend(items.into_iter().rev());
                }
            }
            Some(_) => objects.push(document),
            None => ensure!(
                document.is_null() || document.as_object().is_some_and(|fields| fields.is_empty()),
                "has a document with no kind, as its object number {}; give it manifests, such as `helm template` prints",
                objects.len() + 1
            ),
        }
    }
    ensure!(!objects.is_empty(), "holds no Kubernetes object; check the command that made it");
    Ok(objects)
}
