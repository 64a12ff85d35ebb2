//! The names and keys of the simulated machines and users.

use creel_model::{Hash, NodeName, UserName};

pub const MAX_MACHINES: usize = 4;

pub fn name_of(machine: usize) -> NodeName {
    format!("n{machine}").parse().unwrap()
}

pub fn key_of(machine: usize) -> Hash {
    Hash([machine as u8; 32])
}

pub fn users() -> [UserName; 3] {
    ["alice", "bob", "cy"].map(|name| name.parse().unwrap())
}
