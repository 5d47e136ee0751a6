//! The planner and the index, at two sizes of cluster: the cost of one event must be the same in both.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use serde_json::Value;
use testbed::objects::{pod, service, slice};
use tgsync::internals::{
    Change, Compact, Diff, Event, Family, Index, Instant, ObjectKey, Pod, PortRef, Query, Slice, TargetRules, Targets,
    desired,
};

fn parse<T: Compact>(json: &Value) -> (ObjectKey, T) {
    T::from_json(&json.to_string()).unwrap()
}

fn applied<T: Compact>(json: &Value) -> Event<T> {
    let (key, object) = parse(json);
    Event::Applied(key, object)
}

fn cluster_of(services: u32) -> Index {
    let mut index = Index::default();
    for number in 0..services {
        let (name, pods) = (format!("app-{number}"), number * 10..number * 10 + 10);
        index.apply(None, Change::Service(applied(&service(&name, "http"))));
        index.apply(None, Change::Slice(applied(&slice(&name, 1, pods.clone()))));
        for number in pods {
            index.apply(None, Change::Pod(applied(&pod(number))));
        }
    }
    index.take_touched();
    index
}

fn events(criterion: &mut Criterion) {
    let key = ObjectKey { namespace: "shop".into(), name: "app-0".into() };
    let query = Query {
        service: &key,
        port: &PortRef::Number(80),
        transport: Default::default(),
        family: Some(Family::Ipv4),
        fail_open: true,
        podless: false,
        quic: false,
        rules: TargetRules::Own,
    };
    let plan = |index: &Index| desired(index, &query);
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

    let mut index = cluster_of(2);
    let members = plan(&index).targets;
    index.apply(None, Change::Slice(applied(&slice("app-0", 2, 1..11))));
    let wanted = plan(&index).targets;
    let now = Instant::now();
    criterion.bench_function("diff a group", |bencher| {
        bencher.iter(|| {
            let mut diff = Diff::default();
            diff.update(black_box(&members), &wanted, &Targets::new(), now);
            diff.next(|_, _| true, |_| false, false)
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
