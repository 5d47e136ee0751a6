//! Test-only: keeps the modules in layers, so that no two depend on each other.

use std::{fs, path::Path};

/// A module may use only those before it.
const MODULES: &[&str] = &[
    "model",
    "config",
    "api",
    "cluster",
    "plan",
    "schedule",
    "aws",
    "leader",
    "security_groups",
    "sync",
    "metrics",
    "server",
    "admin",
    "webhook",
    "daemon",
    "cli",
];
const PARTS_OF_SYNC: &[&str] = &[
    "context",
    "outbox",
    "worklist",
    "failures",
    "catalog",
    "lbc",
    "binding",
    "group",
    "rules",
    "waits",
    "problem",
    "kube",
    "pods",
    "dispatch",
    "evictions",
    "report",
    "engine",
];

/// Every path that a `use` in `text` names, with its braces multiplied out.
fn imports(text: &str) -> Vec<Vec<String>> {
    let statements = text.split(';').filter_map(|statement| Some(statement.split_once("use ")?.1));
    let mut paths = Vec::new();
    for statement in statements {
        let mut prefixes = vec![Vec::new()];
        let mut path: Vec<String> = Vec::new();
        for token in
            statement.replace("::", " ").replace('{', " { ").replace('}', " } ").replace(',', " , ").split_whitespace()
        {
            match token {
                "{" => prefixes.push(path.clone()),
                "," | "}" => {
                    paths.push(path);
                    if token == "}" {
                        prefixes.pop();
                    }
                    path = prefixes.last().cloned().unwrap_or_default();
                }
                name => path.push(name.to_owned()),
            }
        }
        paths.push(path);
    }
    paths
}

/// Each product file of `module`, as its module path and its text without tests.
fn sources(path: &Path, module: Vec<String>) -> Vec<(Vec<String>, String)> {
    if module.last().is_some_and(|name| name == "tests" || name == "properties") {
        return Vec::new();
    }
    if !path.is_dir() {
        let text = fs::read_to_string(path.with_extension("rs")).unwrap();
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code: Vec<&str> = product.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        return vec![(module, code.join("\n"))];
    }
    let mut all = Vec::new();
    for entry in fs::read_dir(path).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let inner = if name == "mod" { module.clone() } else { [module.clone(), vec![name]].concat() };
        all.extend(sources(&path, inner));
    }
    all
}

/// The path from the crate's root, for an import in the module `from`.
fn absolute(import: &[String], from: &[String]) -> Vec<String> {
    let ups = import.iter().take_while(|segment| *segment == "super").count();
    match import.first().map(String::as_str) {
        Some("crate") => import[1..].to_vec(),
        Some("super") => [&from[..from.len() - ups], &import[ups..]].concat(),
        _ => Vec::new(),
    }
}

/// The imports by which one of the children of `parent` uses a later one of `order`.
fn imports_against(order: &[&str], parent: &[&str]) -> Vec<String> {
    let mut found = Vec::new();
    for (position, name) in order.iter().enumerate() {
        let module: Vec<String> = parent.iter().chain([name]).map(ToString::to_string).collect();
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module.join("/"));
        for (file, text) in sources(&path, module) {
            for import in imports(&text).iter().map(|import| absolute(import, &file)) {
                let is_later = |child: &String| order[position + 1..].contains(&child.as_str());
                if import.iter().take(parent.len()).eq(parent) && import.get(parent.len()).is_some_and(is_later) {
                    found.push(format!("{} uses {}", file.join("::"), import.join("::")));
                }
            }
        }
    }
    found
}

#[test]
fn a_module_uses_only_those_before_it() {
    assert_eq!(imports_against(MODULES, &[]), [""; 0]);
    assert!(!imports_against(&["cluster", "model"], &[]).is_empty());
}

#[test]
fn a_part_of_the_engine_uses_only_those_before_it() {
    assert_eq!(imports_against(PARTS_OF_SYNC, &["sync"]), [""; 0]);
    assert!(!imports_against(&["group", "binding"], &["sync"]).is_empty());
}
