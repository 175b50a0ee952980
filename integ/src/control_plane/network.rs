//! Gives each sandbox a /16 of loopback. With addresses of its own, every program can listen on its usual port.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result};

/// A sandbox listens on this port of its network's first address, so that no other sandbox takes the network.
const LOCK_PORT: u16 = 6442;

/// The network `127.number.0.0/16`, which is reserved until this is dropped.
pub(super) struct Network {
    number: u8,
    _lock: TcpListener,
}

impl Network {
    pub fn reserve() -> Result<Self> {
        let first = fastrand::u8(10..250);
        let mut numbers = (first..250).chain(10..first);
        numbers.find_map(Self::try_reserve).context("no loopback network is free")
    }

    fn try_reserve(number: u8) -> Option<Self> {
        let lock = TcpListener::bind((Ipv4Addr::new(127, number, 0, 1), LOCK_PORT)).ok()?;
        Some(Self { number, _lock: lock })
    }

    pub fn address(&self, host: u16) -> Ipv4Addr {
        let [high, low] = host.to_be_bytes();
        Ipv4Addr::new(127, self.number, high, low)
    }
}
