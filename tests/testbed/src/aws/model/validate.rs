//! Which ids and zones a group accepts. One bad target fails its whole batch.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use super::group::Key;
use crate::aws::REGION;
use crate::aws::api::{ApiError, TargetDescription};
use crate::aws::network::Vpc;
use crate::aws::settings::Settings;
use crate::aws::target::{Family, GroupSpec, Target, TargetType};

/// The targets to register, each with the zone that reads will report.
pub(super) fn registration(
    group: &GroupSpec,
    vpc: &Vpc,
    targets: &[TargetDescription],
    refused: &HashSet<String>,
    settings: &Settings,
) -> Result<BTreeMap<Key, Option<String>>, ApiError> {
    not_empty(targets)?;
    let checked: BTreeMap<_, _> = targets
        .iter()
        .map(|description| Ok((identity(group, description)?, zone(group, vpc, description)?)))
        .collect::<Result<_, ApiError>>()?;
    let invalid: Vec<_> = checked.keys().map(|key| key.target.id.as_str()).filter(|id| refused.contains(*id)).collect();
    if !invalid.is_empty() {
        let message = match settings.names_invalid_targets {
            true if settings.names_one_invalid_target => format!("The following target is not valid: '{}'", invalid[0]),
            true => format!("The following targets are not valid: '{}'", invalid.join("', '")),
            false => "A target is not valid".to_owned(),
        };
        return Err(ApiError::new(400, "InvalidTarget", message));
    }
    Ok(checked)
}

pub(super) fn zones(group: &GroupSpec, vpc: &Vpc, targets: &[TargetDescription]) -> Result<(), ApiError> {
    targets.iter().try_for_each(|description| zone(group, vpc, description).map(drop))
}

pub(super) fn not_empty(targets: &[TargetDescription]) -> Result<(), ApiError> {
    if targets.is_empty() {
        return Err(ApiError::validation("Targets must be specified"));
    }
    Ok(())
}

pub(super) fn identities(group: &GroupSpec, targets: &[TargetDescription]) -> Result<Vec<Key>, ApiError> {
    targets.iter().map(|description| identity(group, description)).collect()
}

fn identity(group: &GroupSpec, description: &TargetDescription) -> Result<Key, ApiError> {
    let target = target(group, description)?;
    let problem = match (group.is_quic(), description.quic_id.as_deref()) {
        (true, None) => format!("A QUIC server ID is required for protocol {}", group.protocol),
        (false, Some(_)) => format!("A QUIC server ID cannot be used with protocol {}", group.protocol),
        (true, Some(id)) if !is_quic_id(id) => format!("The QUIC server ID '{id}' is not valid"),
        _ => return Ok(Key { target, quic_id: description.quic_id.clone() }),
    };
    Err(ApiError::validation(problem))
}

fn is_quic_id(id: &str) -> bool {
    id.strip_prefix("0x")
        .is_some_and(|digits| digits.len() == 16 && digits.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f')))
}

/// Two spellings of one IPv6 address are one target.
fn target(group: &GroupSpec, description: &TargetDescription) -> Result<Target, ApiError> {
    let Target { id, port } = description.target();
    if port == 0 {
        return Err(ApiError::validation("The port must be between 1 and 65535"));
    }
    match (group.target_type, group.family, id.parse::<IpAddr>()) {
        (TargetType::Instance, ..) if is_instance_id(&id) => Ok(Target { id, port }),
        (TargetType::Instance, ..) => Err(ApiError::validation(format!("Instance ID '{id}' is not valid"))),
        (_, Family::Ipv4, Ok(ip @ IpAddr::V4(_))) | (_, Family::Ipv6, Ok(ip @ IpAddr::V6(_))) => {
            Ok(Target::new(ip, port))
        }
        (_, Family::Ipv4, _) => Err(ApiError::validation(format!("The IP address '{id}' is not a valid IPv4 address"))),
        (_, Family::Ipv6, _) => Err(ApiError::validation(format!("The IP address '{id}' is not a valid IPv6 address"))),
    }
}

fn is_instance_id(id: &str) -> bool {
    id.strip_prefix("i-").is_some_and(|digits| !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_hexdigit()))
}

fn zone(group: &GroupSpec, vpc: &Vpc, description: &TargetDescription) -> Result<Option<String>, ApiError> {
    let id = &description.id;
    let problem = match (id.parse().ok().map(|address| Place::of(address, vpc)), description.zone.as_deref()) {
        (None, None) => return Ok(None),
        (None, Some(_)) => "An Availability Zone is not supported for instance targets".to_owned(),
        (Some(Place::Public), _) => {
            format!("The IP address '{id}' is not within the VPC, RFC 1918 or RFC 6598")
        }
        (Some(Place::Subnet(zone)), None) => return Ok(Some(zone)),
        (Some(Place::Subnet(_)), Some("all")) => {
            format!("The Availability Zone cannot be 'all' for '{id}', which is within the VPC")
        }
        (Some(Place::Private), None) => {
            format!("The Availability Zone is required for '{id}', which is not within the VPC")
        }
        (Some(Place::Private), Some("all")) if !group.cross_zone => {
            format!("You must specify an Availability Zone for '{id}', because cross-zone load balancing is off")
        }
        (Some(_), Some(zone)) if zone == "all" || is_zone(zone) => {
            return Ok(Some(zone.to_owned()));
        }
        (Some(_), Some(zone)) => format!("The Availability Zone '{zone}' is not valid"),
    };
    Err(ApiError::validation(problem))
}

fn is_zone(zone: &str) -> bool {
    zone.strip_prefix(REGION).is_some_and(|letter| matches!(letter.as_bytes(), [b'a'..=b'f']))
}

enum Place {
    /// With its zone.
    Subnet(String),
    /// Reachable from the VPC. Every other IPv6 address counts as a peered VPC's.
    Private,
    Public,
}

impl Place {
    fn of(address: IpAddr, vpc: &Vpc) -> Self {
        if let Some(zone) = vpc.zone_of(address) {
            return Self::Subnet(zone);
        }
        match address {
            IpAddr::V4(v4) => match v4.octets() {
                [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => Self::Private,
                _ => Self::Public,
            },
            IpAddr::V6(_) => Self::Private,
        }
    }
}
