//! Which group gets the rules.

use super::*;

fn on(hosts: impl IntoIterator<Item = Host>, port: u16) -> RequiredAccess {
    RequiredAccess { hosts: hosts.into_iter().collect(), ..need(BLOCK, port) }
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[tokio::test]
async fn each_kind_of_host_leads_to_its_own_interface() -> Result<()> {
    let mut rig = Rig::start().await?;
    let groups: [_; 7] = std::array::from_fn(|n| rig.aws.create_security_group(n, &[]));
    rig.interface(Some(("i-1", 1)), &["10.0.1.1"], &[&groups[0]]);
    rig.interface(Some(("i-1", 2)), &["10.0.2.1", "10.0.2.16/28"], &[&groups[1]]);
    let branch = rig.interface(None, &["10.0.3.1"], &[&groups[2]]);
    rig.interface(None, &["10.0.4.1"], &[&groups[3]]);
    rig.interface(None, &["fd00::4"], &[&groups[4]]);
    rig.interface(None, &["10.0.5.1"], &[&groups[5]]);
    rig.interface(None, &["10.0.6.1", "10.0.6.16/28"], &[&groups[6]]);
    let hosts = [
        Host::Pod { address: ip("10.0.1.1"), instance: "i-1".into() },
        Host::Pod { address: ip("10.0.2.17"), instance: "i-1".into() },
        Host::PodInterface { address: ip("10.0.3.1"), interface: branch.as_str().into() },
        Host::Fargate { address: ip("10.0.4.1") },
        Host::Fargate { address: ip("fd00::4") },
        Host::HyperPod { address: ip("10.0.5.1"), node_address: Some(ip("10.0.6.1")) },
        Host::HyperPod { address: ip("10.0.6.17"), node_address: Some(ip("10.0.6.1")) },
        Host::Instance("i-1".into()),
    ];
    let groups = [&groups[..], &[rig.nodes.clone()]].concat();
    for (port, host) in (1..).zip(hosts) {
        rig.bind(&format!("app-{port}"), on([host], port)).await?;
    }
    for (port, group) in (1..).zip(groups) {
        assert_eq!(rig.aws.rules(&group), [marked(BLOCK, port, port)].into());
    }
    let forged = Host::PodInterface { address: ip("10.0.9.9"), interface: branch.as_str().into() };
    fails_with(rig.bind("forged", on([forged], 22)).await, "pod-eni annotation")
}

#[tokio::test]
async fn lookups_are_batched_and_only_new_hosts_are_looked_up() -> Result<()> {
    let mut rig = Rig::start().await?;
    let mut hosts = vec![Host::Instance("i-1".into())];
    for n in 0..250 {
        let address = format!("10.2.0.{n}");
        rig.interface(None, &[&address], &[&rig.nodes]);
        hosts.push(Host::Fargate { address: ip(&address) });
    }
    let lookups = [Action::DescribeInstances, Action::DescribeNetworkInterfaces];
    rig.updates.send(Update::Complete(false))?;
    rig.bind("web", on(hosts.clone(), 80)).await?;
    assert_eq!(rig.calls(0, &lookups), [lookups[0], lookups[1], lookups[1]]);

    let mark = rig.aws.journal_len();
    hosts.push(Host::Pod { address: ip("10.0.0.1"), instance: "i-1".into() });
    rig.bind("web", on(hosts, 80)).await?;
    assert_eq!(rig.aws.journal_len(), mark);
    Ok(())
}

#[tokio::test]
async fn tags_choose_among_groups_and_a_lost_host_holds_up_no_other() -> Result<()> {
    let tags = [("role".into(), "pods".into())].into();
    let mut rig = Rig::start_with(REREAD, |task| task.settings.group_tags = tags).await?;
    let chosen = rig.aws.create_security_group("pods", &[(CLUSTER_TAG, ""), ("role", "pods")]);
    rig.interface(Some(("i-2", 0)), &["10.0.0.2"], &[&rig.nodes, &chosen]);
    rig.interface(Some(("i-3", 0)), &["10.0.0.3"], &[&rig.nodes, &rig.balancer]);
    let instances = |ids: &[&str], port| on(ids.iter().map(|id| Host::Instance((*id).into())), port);
    fails_with(rig.bind("web", instances(&["i-2", "i-3"], 80)).await, "and role=pods: tag exactly one")?;
    assert_eq!([&chosen, &rig.nodes].map(|it| rig.aws.rules(it)), [[marked(BLOCK, 80, 80)].into(), [].into()]);

    fails_with(rig.bind("late", instances(&["i-4"], 90)).await, "no primary interface for i-4")?;
    rig.interface(Some(("i-4", 0)), &["10.0.0.4"], &[&rig.nodes]);
    rig.answer().await?;
    assert_eq!(rig.aws.rules(&rig.nodes), [marked(BLOCK, 90, 90)].into());
    Ok(())
}
