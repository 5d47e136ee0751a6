//! Which targets the brake keeps, and for how long.

use super::*;

/// The slice with pods 1 to 3, of which only `ready` are ready.
fn probes(generation: i64, ready: &[u32]) -> Vec<Change> {
    let mut slice = slice("web", generation, 1..=3);
    let pods = (1..=3).map(|number| {
        let is_ready = ready.contains(&number);
        let mut pod = pod(number);
        slice["endpoints"][number as usize - 1]["conditions"] = json!({"ready": is_ready});
        pod["status"]["conditions"][0]["status"] = json!(if is_ready { "True" } else { "False" });
        applied(Change::Pod, &pod)
    });
    let mut changes: Vec<Change> = pods.collect();
    changes.push(applied(Change::Slice, &slice));
    changes
}

fn unready_pod(number: u32, edit: impl FnOnce(&mut Value)) -> Change {
    let mut pod = pod(number);
    pod["status"]["conditions"] = json!([]);
    edit(&mut pod);
    applied(Change::Pod, &pod)
}

fn deleted<T>(change: fn(Event<T>) -> Change, name: &str) -> Change {
    change(Event::Deleted(ObjectKey::new("shop", name), Version(1)))
}

fn braked_record(pods: &[u32]) -> Change {
    let mut braked = record("web", 3, pods);
    let mut condition = braked["status"]["conditions"][0].clone();
    condition["type"] = json!("Braked");
    braked["status"]["conditions"].as_array_mut().unwrap().push(condition);
    applied(Change::Record, &braked)
}

impl Rig {
    /// Pods 1 and 2 are ready and registered. Pod 3 has never been ready.
    fn braking(brake: Value) -> Self {
        Self::with(json!({"brake": brake}), probes(1, &[1, 2]))
    }

    fn probe(&mut self, generation: i64, ready: &[u32]) {
        for change in probes(generation, ready) {
            self.engine.handle(Input::Cluster(None, change), self.now);
        }
        self.step();
    }

    /// Lets pod 1 fail its probe and be deregistered.
    fn lose_first_pod(&mut self) {
        self.probe(2, &[2]);
        let job = self.snapshots.remove(0);
        let index = &self.engine.context().index;
        let key = ObjectKey::new("shop", "web");
        let snapshot = Snapshot {
            binding: index.binding(&key).cloned(),
            service: index.service(&key).cloned(),
            slices: index.slices(&key).into_iter().cloned().collect(),
            pods: vec![("pod-1".into(), index.pod(&key.namespace, &"pod-1".into()).cloned())],
            ..Snapshot::default()
        };
        self.give(Input::Kube(job, Ok(Answer::Snapshot(Box::new(snapshot)))));
        self.write(Operation::Deregister, &[1]);
    }

    #[track_caller]
    fn assert_wants(&self, pods: &[u32]) {
        let wanted = &self.engine.bindings().get(&ObjectKey::new("shop", "web")).unwrap().desired().targets;
        assert_eq!(*wanted, pods.iter().map(|pod| target(*pod)).collect());
    }
}

#[test]
fn when_the_last_pod_fails_those_that_left_come_back_and_stay_until_enough_recover() {
    let mut rig = Rig::braking(json!({"window": "30s"}));
    rig.lose_first_pod();
    rig.wait(20_000);
    rig.probe(3, &[]);
    rig.write(Operation::Register, &[1]);
    rig.assert_idle_for(35_000);
    rig.assert_wants(&[1, 2]);

    rig.probe(4, &[2]);
    rig.wait(14_000);
    rig.assert_wants(&[1, 2]);
    rig.wait(1000);
    rig.assert_wants(&[2]);
}

#[test]
fn a_pod_that_left_before_the_window_stays_out() {
    let mut rig = Rig::braking(json!({"window": "10s"}));
    rig.lose_first_pod();
    rig.wait(11_000);
    rig.probe(3, &[]);
    rig.assert_wants(&[2]);
}

#[test]
fn a_floor_engages_it_earlier_and_the_switch_turns_it_off() {
    for (brake, ready, wanted) in [
        (json!({"floorPercent": "51"}), &[2][..], &[1, 2][..]),
        (json!({"floorPercent": "50"}), &[2], &[2]),
        (json!({"enabled": false}), &[], &[]),
    ] {
        let mut rig = Rig::braking(brake);
        rig.probe(2, ready);
        rig.assert_wants(wanted);
    }
}

#[test]
fn an_address_is_kept_only_while_the_same_pod_is_alive_and_holds_it() {
    let endings: [fn() -> Change; 5] = [
        || unready_pod(1, |pod| pod["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z")),
        || unready_pod(1, |pod| pod["status"]["phase"] = json!("Failed")),
        || unready_pod(1, |pod| pod["status"]["podIP"] = json!("10.9.9.9")),
        || unready_pod(1, |pod| pod["metadata"]["uid"] = json!(uid(99))),
        || deleted(Change::Pod, "pod-1"),
    ];
    let faults: [fn(&mut Rig); 2] = [
        |rig| rig.probe(2, &[]),
        |rig| {
            for it in [deleted(Change::Slice, "web"), deleted(Change::Service, "web")] {
                rig.see(it);
            }
        },
    ];
    for (ending, fault) in endings.into_iter().flat_map(|ending| faults.map(|fault| (ending, fault))) {
        let mut rig = Rig::braking(json!({}));
        fault(&mut rig);
        rig.assert_wants(&[1, 2]);
        rig.see(ending());
        rig.assert_wants(&[2]);
    }
}

#[test]
fn a_new_pod_that_takes_over_a_kept_address_is_not_kept() {
    let reuse = || {
        let mut slice = slice("web", 3, [4, 2]);
        slice["endpoints"][0]["addresses"] = json!([target(1).address()]);
        for index in 0..2 {
            slice["endpoints"][index]["conditions"] = json!({"ready": false});
        }
        let successor = unready_pod(4, |pod| {
            pod["status"]["podIP"] = json!(target(1).address());
            pod["metadata"]["creationTimestamp"] = json!("2026-01-01T00:00:00Z");
        });
        vec![successor, unready_pod(2, |_| {}), applied(Change::Slice, &slice)]
    };
    let mut rig = Rig::braking(json!({}));
    rig.probe(2, &[]);
    for change in reuse() {
        rig.see(change);
    }
    rig.assert_wants(&[2]);

    // A replica that starts now never saw the first pod, and goes by the record's age.
    Rig::new(reuse()).assert_wants(&[2]);
}

#[test]
fn a_replica_that_starts_in_the_fault_keeps_what_is_registered() {
    for changes in [probes(2, &[]), vec![deleted(Change::Slice, "web"), deleted(Change::Service, "web")]] {
        let mut rig = Rig::new(changes);
        rig.assert_wants(&[1, 2]);
        rig.assert_idle_for(5000);
    }
}

#[test]
fn a_missing_service_is_waited_out_and_its_return_is_bridged_until_it_has_slices() {
    let mut rig = Rig::braking(json!({}));
    rig.see(deleted(Change::Service, "web"));
    rig.see(deleted(Change::Slice, "web"));
    rig.wait(30_000);
    rig.see(applied(Change::Service, &service("web", "http")));
    rig.wait(29_000);
    rig.assert_wants(&[1, 2]);
    rig.wait(1000);
    rig.assert_wants(&[]);
}

#[test]
fn scaling_to_zero_empties_the_group() {
    let mut rig = Rig::braking(json!({}));
    rig.probe(2, &[]);
    rig.see(applied(Change::Slice, &slice("web", 3, [])));
    rig.assert_wants(&[]);
}

#[test]
fn a_pod_is_not_taken_for_a_newcomer_for_a_leaders_slow_clock_or_an_open_intent() {
    for (field, value) in
        [("endpointsChangedAt", json!("2026-01-01T00:00:00Z")), ("intent", json!({"term": "earlier/1"}))]
    {
        let mut record = record("web", 1, &[1, 2]);
        record["status"][field] = value;
        let young = unready_pod(1, |pod| pod["metadata"]["creationTimestamp"] = json!("2026-01-01T00:00:00Z"));
        let mut rig = Rig::new(probes(2, &[]).into_iter().chain([young, applied(Change::Record, &record)]).collect());
        if field == "intent" {
            rig.read(&[1, 2]);
        }
        rig.assert_wants(&[1, 2]);
    }
}

#[test]
fn a_takeover_does_not_bring_back_what_only_the_standby_saw_ready() {
    let mut rig = Rig::braking(json!({}));
    rig.give(Input::Leadership(None));
    rig.probe(2, &[3]);
    rig.probe(3, &[]);
    rig.assert_wants(&[1, 2, 3]);
    rig.see(braked_record(&[1, 2]));
    rig.lead(2, 3600);
    rig.assert_wants(&[1, 2]);
    rig.assert_idle_for(5000);
}

#[test]
fn what_an_open_intent_lists_is_not_kept_until_a_read_shows_it() {
    let mut open = record("web", 1, &[1, 2]);
    open["status"]["intent"] = json!({"term": "earlier/1"});
    let mut rig = Rig::new(probes(1, &[]).into_iter().chain([applied(Change::Record, &open)]).collect());
    rig.read(&[2]);
    rig.assert_wants(&[2]);
}

#[test]
fn an_unready_pod_that_only_a_snapshot_shows_is_kept() {
    let mut rig = Rig::new(probes(2, &[]).into_iter().chain([deleted(Change::Pod, "pod-1")]).collect());
    let key = ObjectKey::new("shop", "web");
    let index = &rig.engine.context().index;
    let mut unready = pod(1);
    unready["status"]["conditions"] = json!([]);
    let snapshot = Snapshot {
        binding: index.binding(&key).cloned(),
        service: index.service(&key).cloned(),
        slices: index.slices(&key).into_iter().cloned().collect(),
        pods: vec![("pod-1".into(), Some(parse(&unready).1))],
        ..Snapshot::default()
    };
    let job = rig.snapshots.remove(0);
    rig.give(Input::Kube(job, Ok(Answer::Snapshot(Box::new(snapshot)))));
    rig.assert_wants(&[1, 2]);
    rig.assert_idle_for(5000);
}

#[test]
fn nothing_is_registered_while_the_service_is_missing() {
    let mut rig = Rig::new(vec![]);
    rig.records_fail = true;
    rig.see(applied(Change::Slice, &slice("web", 2, [1, 2, 3])));
    rig.see(deleted(Change::Service, "web"));
    rig.records_fail = false;
    rig.assert_wants(&[1, 2]);
    rig.assert_idle_for(10_000);
}

#[test]
fn a_standby_takes_the_leaders_word_that_a_new_pod_has_earned_an_old_address() {
    let mut rig = Rig::braking(json!({}));
    rig.give(Input::Leadership(None));
    let mut slice = slice("web", 3, [4]);
    slice["endpoints"][0]["addresses"] = json!([target(1).address()]);
    slice["endpoints"][0]["conditions"] = json!({"ready": false});
    rig.see(unready_pod(4, |pod| pod["status"]["podIP"] = json!(target(1).address())));
    rig.see(applied(Change::Slice, &slice));
    rig.assert_wants(&[]);
    rig.see(braked_record(&[1]));
    rig.assert_wants(&[1]);
}

#[test]
fn a_sharers_pod_is_not_dated_by_the_endpoints_of_another_binding() {
    let share = |name| {
        let mut binding = binding(name);
        let mut record = record(name, 1, &[1, 2]);
        binding["spec"]["targetGroupARN"] = json!(arn("api"));
        binding["spec"]["multiClusterTargetGroup"] = json!(true);
        record["spec"]["targetGroup"]["arn"] = json!(arn("api"));
        record["spec"]["shared"] = json!(true);
        if name == "web" {
            record["status"]["targets"] = Value::Null;
        }
        [applied(Change::Binding, &binding), applied(Change::Record, &record)]
    };
    let young = unready_pod(1, |pod| pod["metadata"]["creationTimestamp"] = json!("2026-01-01T00:00:00Z"));
    let changes = ["api", "web"].into_iter().flat_map(share).chain(probes(2, &[])).chain([young]);
    Rig::new(changes.collect()).assert_wants(&[1, 2]);
}

#[test]
fn a_watch_of_pods_that_is_ahead_of_the_slices_brings_no_unready_pod_back() {
    let mut crowd = crowd::Crowd::new(1);
    crowd.publish(0, [0, 1000]);
    crowd.run_for(crowd::seconds(5));
    let mut unready = pod(1000);
    unready["status"]["conditions"] = json!([]);
    crowd.rig.see(applied(Change::Pod, &unready));
    let mark_unready = |slice: &mut Value| slice["endpoints"][1]["conditions"] = json!({"ready": false});
    crowd.publish_with(0, [0, 1000], mark_unready);
    crowd.time_until(|crowd| !crowd.has(0, target(1000)));
    crowd.run_for(crowd::seconds(2));

    crowd.rig.see(Change::Pod(Event::Deleted(ObjectKey::new("shop", "pod-0"), Version(1))));
    crowd.rig.see(applied(Change::Pod, &pod(1001)));
    crowd.publish_with(0, [1001, 1000], mark_unready);
    crowd.run_for(crowd::seconds(5));
    assert_eq!(crowd.members[&crowd::group(0)], [target(1001)].into());
}
