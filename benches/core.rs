//! The planner and the index, at two sizes of cluster: the cost of one event must be the same in both.

// The crate exports none of its modules, so those measured here are compiled in.
#![allow(dead_code, unused_imports)]

#[path = "../src/api/mod.rs"]
mod api;
#[path = "../src/cluster/mod.rs"]
mod cluster;
#[path = "../src/config/mod.rs"]
mod config;
#[path = "../src/model/mod.rs"]
mod model;
#[path = "../src/plan/mod.rs"]
mod plan;

use std::hint::black_box;

use cluster::{
    binding::PortRef,
    fixtures::{applied, parse, pod, service, slice},
    index::{Change, Index},
    objects::{Compact, Slice},
    pod::Pod,
    watch::Event,
};
use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use model::{Family, Instant, ObjectKey};

fn cluster_of(services: u32) -> Index {
    let mut index = Index::default();
    for number in 0..services {
        let (name, pods) = (format!("app-{number}"), number * 10..number * 10 + 10);
        index.apply(None, applied(Change::Service, &service(&name, "http")));
        index.apply(None, applied(Change::Slice, &slice(&name, 1, pods.clone())));
        pods.for_each(|number| index.apply(None, applied(Change::Pod, &pod(number))));
    }
    index.take_touched();
    index
}

fn events(criterion: &mut Criterion) {
    let key = ObjectKey::new("shop", "app-0");
    let query = plan::Query {
        service: &key,
        port: &PortRef::Number(80),
        family: Some(Family::Ipv4),
        fail_open: true,
        podless: false,
        quic: false,
        rules: plan::TargetRules::Own,
    };
    let plan = |index: &Index| plan::desired(index, &query);
    for services in [1_500, 15_000] {
        let mut index = cluster_of(services);
        let versions: [Slice; 2] = [parse(&slice("app-0", 2, 1..11)).1, parse(&slice("app-0", 3, 0..10)).1];
        let mut versions = versions.iter().cycle().cloned();
        criterion.bench_function(&format!("index a slice/{services}"), |bencher| {
            bencher.iter(|| {
                index.apply(None, Change::Slice(Event::Applied(key.clone(), versions.next().unwrap())));
                index.take_touched()
            });
        });
        criterion.bench_with_input(BenchmarkId::new("plan a binding", services), &index, |bencher, index| {
            bencher.iter(|| plan(black_box(index)));
        });
    }

    let (members, wanted) = (plan(&cluster_of(1)).targets, (1..11).map(cluster::fixtures::target).collect());
    let now = Instant::now();
    criterion.bench_function("diff a group", |bencher| {
        bencher.iter(|| {
            let mut diff = plan::Diff::default();
            diff.update(black_box(&members), &wanted, &model::Targets::new(), now);
            diff.next(|_, _| true, false)
        });
    });

    let mut large = pod(1);
    let variable = serde_json::json!({"name": "DATABASE_URL", "value": "https://database.shop.example"});
    large["spec"]["containers"] = serde_json::json!([{"name": "app", "env": vec![variable; 75]}]);
    let json = large.to_string();
    criterion.bench_function("parse a pod of 5 KB", |bencher| bencher.iter(|| Pod::from_json(black_box(&json))));
}

criterion_group!(benches, events);
criterion_main!(benches);
