//! Loopback ports that stay reserved for a cluster while it is down.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the kernel's ephemeral range, so no outgoing connection takes one during a restart.
const CANDIDATES: Range<u16> = 10_000..32_000;

pub struct Port {
    pub number: u16,
    /// Other test processes skip a TCP port while the UDP port of the same number is bound.
    _claim: UdpSocket,
}

impl Port {
    pub fn claim() -> Self {
        (0..1000).find_map(|_| Self::try_claim(fastrand::u16(CANDIDATES))).expect("no free loopback port")
    }

    fn try_claim(number: u16) -> Option<Self> {
        let address = (Ipv4Addr::LOCALHOST, number);
        let claim = UdpSocket::bind(address).ok()?;
        TcpListener::bind(address).ok()?;
        Some(Self { number, _claim: claim })
    }
}
