//! Where each map's kept output is.

use std::collections::BTreeMap;

use creel_sdk::api::KeptId;

/// This many low bits of a kept output's id are random. The rest are a checksum of its lines.
const RANDOM_BITS: u32 = 24;

/// The outputs of a job's maps, by the maps' positions.
pub struct MapOutputs {
    outputs: Vec<MapOutput>,
    /// How many outputs have been lost, over all the maps.
    losses: u64,
}

#[derive(Clone, Default)]
struct MapOutput {
    /// The output's node and id, unless it is lost or has not been made.
    location: Option<(String, KeptId)>,
    /// The checksum of the lines that the map last printed, which is kept when they are lost.
    checksum: Option<u64>,
    losses: u32,
}

/// How a map's output compares with what the map printed before.
#[derive(PartialEq, Eq)]
pub enum OutputChange {
    First,
    SameLines,
    OtherLines,
}

impl MapOutputs {
    pub fn new(maps: usize) -> Self {
        Self { outputs: vec![MapOutput::default(); maps], losses: 0 }
    }

    pub fn losses(&self) -> u64 {
        self.losses
    }

    /// The positions of the maps that have to run before any reduce can.
    pub fn missing(&self) -> Vec<usize> {
        (0..self.outputs.len()).filter(|map| self.outputs[*map].location.is_none()).collect()
    }

    pub fn by_node(&self) -> Vec<(String, Vec<KeptId>)> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for (node, id) in self.outputs.iter().filter_map(|output| output.location.clone()) {
            by_node.entry(node).or_default().push(id);
        }
        Vec::from_iter(by_node)
    }

    pub fn compare(&self, map: usize, id: KeptId) -> OutputChange {
        match self.outputs[map].checksum {
            None => OutputChange::First,
            Some(earlier) if earlier == checksum(id) => OutputChange::SameLines,
            Some(_) => OutputChange::OtherLines,
        }
    }

    pub fn set(&mut self, map: usize, node: String, id: KeptId) {
        self.outputs[map].location = Some((node, id));
        self.outputs[map].checksum = Some(checksum(id));
    }

    /// Forgets outputs, and returns the most times that any of their maps has lost one.
    pub fn lose(&mut self, is_lost: impl Fn(&str, KeptId) -> bool) -> u32 {
        let mut most = 0;
        for output in &mut self.outputs {
            if output.location.take_if(|(node, id)| is_lost(node, *id)).is_some() {
                self.losses += 1;
                output.losses += 1;
                most = most.max(output.losses);
            }
        }
        most
    }
}

fn checksum(id: KeptId) -> u64 {
    id >> RANDOM_BITS
}
