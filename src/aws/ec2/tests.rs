//! The client against moto, an implementation that this project did not write.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use aws_config::{Region, SdkConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use testbed::{Moto, aws::REGION};

use super::*;
use crate::aws::{ErrorKind, credentials::Renewing};

/// A client that talks to `url`, whatever the environment says.
pub fn client(url: &str, timeout: Duration) -> Client {
    let credentials = SharedCredentialsProvider::new(Credentials::new("test", "test", None, None, "test"));
    let config = SdkConfig::builder().region(Region::new(REGION)).build();
    let (credentials, pool) = (Renewing::new(credentials), crate::aws::connections::pool());
    Client::over(super::transport::Transport::new(&config, format!("{url}/"), credentials, pool, timeout))
}

async fn create_group(moto: &Moto, vpc: &str, name: &str) -> Result<String> {
    let parameters = [("GroupName", name), ("GroupDescription", name), ("VpcId", vpc)];
    moto.ec2_value("CreateSecurityGroup", &parameters, "groupId").await
}

#[tokio::test]
async fn moto_understands_every_action() -> Result<()> {
    let moto = Moto::start().await?;
    let ec2 = client(&moto.url(), testbed::wait::TIMEOUT);
    let parameters = [("CidrBlock", "10.0.0.0/16"), ("AmazonProvidedIpv6CidrBlock", "true")];
    let vpc = moto.ec2_value("CreateVpc", &parameters, "vpcId").await?;
    let blocks = ec2.vpc_cidrs(&vpc).await.unwrap().unwrap();
    assert!(matches!(blocks[..], [v4, ipnet::IpNet::V6(_)] if v4.to_string() == "10.0.0.0/16"), "{blocks:?}");
    assert_eq!(ec2.vpc_cidrs("vpc-00000000").await.unwrap(), None);

    let nodes = create_group(&moto, &vpc, "nodes").await?;
    let balancer = create_group(&moto, &vpc, "lb").await?;
    finds_interfaces(&moto, &ec2, &vpc, &nodes).await?;
    changes_rules(&moto, &ec2, &vpc, nodes.as_str().into(), balancer.as_str().into()).await
}

async fn finds_interfaces(moto: &Moto, ec2: &Client, vpc: &str, group: &str) -> Result<()> {
    let subnet = moto.ec2_value("CreateSubnet", &[("VpcId", vpc), ("CidrBlock", "10.0.0.0/24")], "subnetId").await?;
    let placed = [("SubnetId", subnet.as_str()), ("SecurityGroupId.1", group), ("PrivateIpAddress", "10.0.0.9")];
    let parameters = [[("ImageId", "ami-12345678"), ("MinCount", "1"), ("MaxCount", "1")], placed].concat();
    let instance = moto.ec2_value("RunInstances", &parameters, "instanceId").await?;

    let found = ec2.instances(&[Filter::new("instance-id", [&instance, "i-00000000"])], None).await.unwrap();
    assert_eq!((found.items.len(), found.items[0].id.as_str()), (1, instance.as_str()));
    let primary = found.items[0].primary().unwrap();
    assert!(primary.holds("10.0.0.9".parse()?));
    assert_eq!((&primary.groups, &primary.vpc), (&[group.into()].into(), &Some(vpc.into())));

    let by_id = vec![Filter::new("network-interface-id", [primary.id.as_str(), "eni-00000000"])];
    let by_address = vec![Filter::new("vpc-id", [vpc]), Filter::new("addresses.private-ip-address", ["10.0.0.9"])];
    for filters in [by_id, by_address] {
        let found = ec2.interfaces(&filters, None).await.unwrap().items;
        assert_eq!((found.len(), &found[0].id, &found[0].groups), (1, &primary.id, &primary.groups));
    }
    Ok(())
}

async fn changes_rules(moto: &Moto, ec2: &Client, vpc: &str, group: GroupId, peer: GroupId) -> Result<()> {
    let rules = [
        Rule { protocol: Protocol::Tcp, source: Source::Group(peer), from: 80, to: 90 },
        Rule { protocol: Protocol::Udp, source: Source::Block("10.1.0.0/16".parse()?), from: 53, to: 53 },
        Rule { protocol: Protocol::Tcp, source: Source::Block("fd00::/8".parse()?), from: 0, to: 65535 },
    ];
    let described = |text: &str| rules.clone().map(|rule| (rule, text.to_owned()));
    let (first, mut rules) = (described("a/b=c"), described("a/b=c,d.e/f=(g)+*"));
    // Unlike EC2, moto tells rules from a group apart by their descriptions, and so cannot change one.
    rules[0] = first[0].clone();
    let read = async |filters: &[Filter]| {
        let mut found = ec2.groups(filters, None).await.unwrap().items;
        assert_eq!(found.len(), 1);
        BTreeSet::from_iter(found.remove(0).rules)
    };
    let by_id = [Filter::new("group-id", [group.as_str(), "sg-00000000"])];
    ec2.authorize(&group, &first).await.unwrap();
    assert_eq!(read(&by_id).await, first.clone().into());
    assert_eq!(ec2.authorize(&group, &first[1..2]).await.unwrap_err().code, Some(Code::DuplicateRule));
    ec2.set_descriptions(&group, &rules).await.unwrap();
    assert_eq!(read(&by_id).await, rules.clone().into());

    ec2.revoke(&group, &rules[..2]).await.unwrap();
    assert_eq!(ec2.revoke(&group, &rules[1..2]).await.unwrap_err().code, Some(Code::NoSuchRule));
    let tag = [("ResourceId.1", group.as_str()), ("Tag.1.Key", "kubernetes.io/cluster/a"), ("Tag.1.Value", "owned")];
    moto.ec2("CreateTags", &tag).await?;
    let in_vpc = ec2.groups(&[Filter::new("vpc-id", [vpc])], None).await.unwrap().items;
    let found = in_vpc.iter().find(|it| it.id == group).unwrap();
    assert_eq!((&found.rules[..], found.tags["kubernetes.io/cluster/a"].as_str()), (&rules[2..], "owned"));
    Ok(())
}

#[tokio::test]
async fn a_server_that_never_answers_times_out() -> Result<()> {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let ec2 = client(&format!("http://{}", silent.local_addr()?), Duration::from_millis(50));
    assert_eq!(ec2.vpc_cidrs("vpc-1").await.unwrap_err().kind, ErrorKind::TimedOut);
    Ok(())
}
