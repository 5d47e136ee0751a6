//! Address ranges of either family.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Held without host bits, because EC2 stores `10.1.2.3/8` as `10.0.0.0/8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cidr {
    network: IpAddr,
    length: u32,
}

impl Cidr {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (address, length) = text.split_once('/')?;
        Self::around(address.parse().ok()?, length.parse().ok()?)
    }

    /// For a test's own input, where a malformed range is a bug.
    pub(super) fn known(text: &str) -> Self {
        Self::parse(text).unwrap_or_else(|| panic!("{text} is not a CIDR block"))
    }

    pub(super) fn contains(self, address: IpAddr) -> bool {
        Self::around(address, self.length) == Some(self)
    }

    pub(super) fn is_ipv4(self) -> bool {
        self.network.is_ipv4()
    }

    fn around(address: IpAddr, length: u32) -> Option<Self> {
        let network = match address {
            IpAddr::V4(v4) => {
                let mask = u32::MAX.checked_shl(Ipv4Addr::BITS.checked_sub(length)?).unwrap_or(0);
                Ipv4Addr::from_bits(v4.to_bits() & mask).into()
            }
            IpAddr::V6(v6) => {
                let mask = u128::MAX.checked_shl(Ipv6Addr::BITS.checked_sub(length)?).unwrap_or(0);
                Ipv6Addr::from_bits(v6.to_bits() & mask).into()
            }
        };
        Some(Self { network, length })
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.network, self.length)
    }
}
