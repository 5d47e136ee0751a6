//! What a binding's `spec.networking` asks for, as rules. No I/O.

use std::collections::BTreeSet;

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{
    error::problem,
    messages::RequiredAccess,
    rules::{self, Flow, Needs, Ports, RuleSet},
};
use crate::{
    api::binding::{IngressRule, Peer, RulePort, RuleProtocol},
    aws::ec2::{Protocol, Rule, Source, is_id},
    model::Problem,
};

/// No quota lets a group hold more, and the product of sources and ports has no other bound.
const MAX_RULES: usize = 1000;

/// One rule for each source and port.
pub fn expand(access: &RequiredAccess) -> Result<Needs, Problem> {
    let mut rules = RuleSet::new();
    for (index, ingress) in access.rules.iter().enumerate() {
        let invalid = |why: String| problem(format!("spec.networking.ingress[{index}] {why}"));
        if ingress.ports.is_empty() {
            return Err(invalid("has no ports: list them, or give one entry without `port` to open all".into()));
        }
        let sources: BTreeSet<_> = ingress.from.iter().map(source).collect::<Result<_, _>>().map_err(invalid)?;
        for port in &ingress.ports {
            for (from, to) in ranges(port, access).map_err(invalid)? {
                check_allowed(from, to, access).map_err(invalid)?;
                let protocol = protocol(port);
                rules.extend(sources.iter().map(|source| Rule { protocol, source: source.clone(), from, to }));
                if rules.len() > MAX_RULES {
                    return Err(invalid(format!("makes more than {MAX_RULES} rules: list fewer sources or ports")));
                }
            }
        }
    }
    let ports = if access.allowed_ports.is_some() { Ports::Exact } else { Ports::MayMerge };
    Ok(Needs { rules, ports })
}

/// Every flow that these rules could need, whatever their ports resolve to.
pub fn flows(rules: &[IngressRule]) -> BTreeSet<Flow> {
    let mut flows = BTreeSet::new();
    for ingress in rules {
        let mut protocols: BTreeSet<_> = ingress.ports.iter().map(protocol).collect();
        if protocols.is_empty() {
            protocols = [Protocol::Tcp, Protocol::Udp].into();
        }
        for source in ingress.from.iter().filter_map(|peer| source(peer).ok()) {
            flows.extend(protocols.iter().map(|protocol| (*protocol, source.clone())));
        }
    }
    flows
}

/// Whether `rule` could let in traffic that these rules ask for, whatever their ports' names resolve to.
pub fn may_need(ingress: &[IngressRule], rule: &Rule) -> bool {
    let (wanted_protocol, wanted_source) = rules::flow(rule);
    let is_in_range = |port: &RulePort| match port.port {
        Some(IntOrString::Int(number)) => (i32::from(rule.from)..=i32::from(rule.to)).contains(&number),
        Some(IntOrString::String(_)) | None => true,
    };
    ingress.iter().any(|ingress| {
        ingress.from.iter().any(|peer| source(peer).is_ok_and(|source| source == wanted_source))
            && ingress.ports.iter().any(|port| protocol(port) == wanted_protocol && is_in_range(port))
    })
}

fn check_allowed(from: u16, to: u16, access: &RequiredAccess) -> Result<(), String> {
    // Without hosts there is no rule to make, and no pod to say which ports it has.
    let Some(allowed) = &access.allowed_ports else { return Ok(()) };
    if access.hosts.is_empty() || (from == to && allowed.contains(&from)) {
        return Ok(());
    }
    let what = if from == to { format!("port {from}") } else { "every port".into() };
    Err(format!(
        "opens {what}, and the tenancy policy allows only the ports of the binding's own pods or Service: \
         list those, or ask tgsync's operators for a rule with anyPort"
    ))
}

fn protocol(port: &RulePort) -> Protocol {
    match port.protocol {
        Some(RuleProtocol::Udp) => Protocol::Udp,
        Some(RuleProtocol::Tcp) | None => Protocol::Tcp,
    }
}

fn source(peer: &Peer) -> Result<Source, String> {
    match (&peer.security_group, &peer.ip_block) {
        (Some(group), _) if is_id(&group.group_id, "sg-") => Ok(Source::Group(group.group_id.as_str().into())),
        (Some(group), _) => Err(format!("has groupID {:?}: give a security group's id, sg-...", group.group_id)),
        // EC2 clears the host bits too.
        (None, Some(block)) => match block.cidr.parse::<IpNet>() {
            Ok(block) => Ok(Source::Block(block.trunc())),
            Err(_) => Err(format!("has cidr {:?}: give a block such as 10.0.0.0/16", block.cidr)),
        },
        (None, None) => Err("has an empty source: give it an ipBlock or a securityGroup".into()),
    }
}

fn ranges(port: &RulePort, access: &RequiredAccess) -> Result<Vec<(u16, u16)>, String> {
    match (&port.port, &access.named_ports) {
        (None, _) => Ok(vec![(0, u16::MAX)]),
        (Some(IntOrString::Int(number)), _) => match u16::try_from(*number) {
            Ok(number) => Ok(vec![(number, number)]),
            Err(_) => Err(format!("has port {number}: give one from 0 to 65535")),
        },
        (Some(IntOrString::String(name)), None) => {
            Err(format!("names port {name:?}, which only an ip binding can: give its number"))
        }
        (Some(IntOrString::String(name)), Some(named)) => {
            let ranges: Vec<_> = named.get(name.as_str()).into_iter().flatten().map(|port| (*port, *port)).collect();
            if ranges.is_empty() && !access.hosts.is_empty() {
                return Err(format!("names port {name:?}, which no pod has: give a container port's name or a number"));
            }
            Ok(ranges)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{
        super::{
            messages::{EarlierRules, Host, TargetGroup},
            rules::flow,
        },
        *,
    };
    use crate::parser_properties::{check, near_json};

    fn access(from: Value, ports: Value) -> RequiredAccess {
        RequiredAccess {
            rules: serde_json::from_value(json!([{"from": from, "ports": ports}])).unwrap(),
            target_group: TargetGroup::BehindRole,
            targets: [].into(),
            earlier_rules: EarlierRules::Go,
            hosts: [Host::Instance("i-1".into())].into(),
            named_ports: Some([("http".into(), [80, 81].into())].into()),
            allowed_ports: None,
            vpc: None,
        }
    }

    fn texts(access: &RequiredAccess) -> Vec<String> {
        expand(access).unwrap().rules.iter().map(Rule::to_string).collect()
    }

    #[test]
    fn each_source_gets_each_port() {
        let both = json!({"securityGroup": {"groupID": "sg-1"}, "ipBlock": {"cidr": "ignored"}});
        let access = access(json!([both, {"ipBlock": {"cidr": "10.1.2.3/8"}}]), json!([{"protocol": "UDP"}]));
        assert_eq!(texts(&access), ["udp 0-65535 from sg-1", "udp 0-65535 from 10.0.0.0/8"]);
    }

    #[test]
    fn a_name_stands_for_every_number_that_pods_give_it() {
        let named = access(json!([{"ipBlock": {"cidr": "::/0"}}]), json!([{"port": "http"}]));
        assert_eq!(texts(&named), ["tcp 80-80 from ::/0", "tcp 81-81 from ::/0"]);
        assert!(texts(&RequiredAccess { hosts: [].into(), named_ports: Some([].into()), ..named.clone() }).is_empty());
        assert!(
            expand(&RequiredAccess { named_ports: None, ..named }).unwrap_err().message.contains("only an ip binding")
        );
    }

    #[test]
    fn mistakes_are_named() {
        let (good, many) = (json!([{"ipBlock": {"cidr": "::/0"}}]), (0..2000).map(|port| json!({"port": port})));
        for (from, ports, expected) in [
            (good.clone(), json!([]), "has no ports"),
            (good.clone(), json!([{"port": 65536}]), "port 65536"),
            (good.clone(), json!([{"port": "grpc"}]), "which no pod has"),
            (good, many.collect(), "more than 1000"),
            (json!([{}]), json!([{}]), "empty source"),
            (json!([{"ipBlock": {"cidr": "10.0.0.1"}}]), json!([{}]), "has cidr"),
            (json!([{"securityGroup": {"groupID": "sg-*"}}]), json!([{}]), "has groupID"),
        ] {
            let message = expand(&access(from, ports)).unwrap_err().message;
            assert!(message.contains(expected), "{message}");
        }
    }

    /// `flows` is what keeps the rules of a binding that this install does not serve.
    #[test]
    fn any_spec_is_refused_or_makes_sound_rules_within_its_flows() {
        let from = json!([{"securityGroup": {"groupID": "sg-1"}}, {"ipBlock": {"cidr": "10.1.2.3/8"}}]);
        let ports = json!([{"port": 80, "protocol": "UDP"}, {"port": "http"}, {}]);
        check(2000, near_json(&[json!([{"from": from, "ports": ports}])]), |json| {
            let Ok(rules) = serde_json::from_str(&json) else { return false };
            let access = RequiredAccess { rules, ..access(json!([]), json!([])) };
            let flows = flows(&access.rules);
            let Ok(needs) = expand(&access) else { return false };
            for rule in &needs.rules {
                assert!(may_need(&access.rules, rule), "{rule}");
                assert!(rule.from <= rule.to && flows.contains(&flow(rule)), "{rule}");
                assert!(rule.to_string().chars().all(|c| c.is_ascii_alphanumeric() || " -.:/".contains(c)), "{rule}");
            }
            true
        });
    }
}
