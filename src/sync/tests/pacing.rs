//! How much of the quota background work takes.

use super::*;

#[test]
fn the_audit_keeps_to_a_fifth_of_the_reads_and_to_once_a_minute() {
    for (groups, expected) in [(10, 30..=30), (400, 355..=360)] {
        let mut rig = Rig::new((1..groups).flat_map(|number| Rig::app(&format!("app-{number}"))).collect());
        let mut audits = BTreeMap::<Arn, Vec<Instant>>::new();
        for _ in 0..239 * 20 {
            rig.wait(50);
            for job in std::mem::take(&mut rig.calls) {
                let Call::Members(arn) = &job.call else { panic!("{job:?}") };
                audits.entry(arn.clone()).or_default().push(rig.now.mono);
                rig.give(Input::Aws(job, Ok(members(&[1, 2]))));
            }
        }
        assert!(expected.contains(&audits.values().map(Vec::len).sum::<usize>()), "{groups}: {}", audits.len());
        let gaps = audits.values().flat_map(|times| times.windows(2).map(|pair| pair[1] - pair[0]));
        assert!(gaps.min().is_none_or(|gap| gap >= Duration::from_secs(60)));
        assert_eq!(rig.version, 1);
    }
}

#[test]
fn gate_polls_keep_to_their_share_of_the_reads_and_slow_down_over_minutes() {
    // Polls in the second half of the first, the third and the eleventh minute.
    for (groups, expected) in [(1, [30, 6, 2]), (100, [180, 180, 180])] {
        let names: Vec<String> = (0..groups).map(|number| format!("app-{number}")).collect();
        let mut gated = pod(1);
        gated["spec"]["readinessGates"] =
            names.iter().map(|name| json!({"conditionType": format!("{GATE_PREFIX}{name}")})).collect();
        let mut rig =
            Rig::new(names.iter().flat_map(|name| Rig::app(name)).chain([applied(Change::Pod, &gated)]).collect());
        let mut polls = [0; 22];
        for step in 0..polls.len() * 600 {
            for job in std::mem::take(&mut rig.calls) {
                polls[step / 600] += usize::from(job.purpose == Purpose::Gate);
                rig.give(Input::Aws(job, Ok(members(&[1, 2]))));
            }
            rig.wait(50);
        }
        assert_eq!([polls[1], polls[5], polls[21]], expected, "{groups} groups");
        assert_eq!(rig.gate, Some(Truth::Unknown), "these reads carry no health");
    }
}

#[test]
fn a_large_change_can_be_planned_in_slices_to_the_same_end() {
    let names: Vec<String> = (0..40).map(|number| format!("app-{number}")).collect();
    let slices_and_decisions = [false, true].map(|plans_ahead| {
        let mut rig = Rig::new(names.iter().flat_map(|name| Rig::app(name)).collect());
        for name in &names {
            rig.engine.handle(Input::Cluster(None, applied(Change::Slice, &slice(name, 2, [1, 2, 3]))), rig.now);
        }
        let mut slices = 0;
        while plans_ahead && rig.engine.plan_ahead(rig.now) {
            slices += 1;
        }
        rig.step();
        (slices, rig.decisions)
    });
    let [(_, at_once), (slices, in_slices)] = slices_and_decisions;
    assert_eq!((slices, in_slices), (5, at_once));
}
