//! The master's own records in the journal. Each is a line with its kind, and a line for each
//! value. Unless the MapReduce is the job's first step, the kind has a space and its position after it.

use creel_sdk::api::{Entry, ErrorKind, KeptId};
use creel_sdk::{Error, Result};

pub enum JournalNote {
    /// The keys that divide the partitions of a total order.
    Boundaries(Vec<Vec<u8>>),
    /// The map at this position ran again, and its output is now on this node.
    OutputMoved(usize, String, KeptId),
}

/// Splits a note into its kind, the position of its MapReduce's first step, and its values.
fn split(bytes: &[u8]) -> Result<(&str, usize, Vec<&[u8]>)> {
    let mut lines = bytes.split(|byte| *byte == b'\n');
    let first = str::from_utf8(lines.next().unwrap_or_default())?;
    let (kind, step) = first.split_once(' ').unwrap_or((first, "0"));
    Ok((kind, step.parse()?, lines.collect()))
}

pub fn step_of_note(bytes: &[u8]) -> Result<usize> {
    split(bytes).map(|(_, step, _)| step)
}

impl JournalNote {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let ((kind, _, values), text) = (split(bytes)?, str::from_utf8);
        Ok(match (kind, &values[..]) {
            ("boundaries", keys) => Self::Boundaries(keys.iter().map(|key| key.to_vec()).collect()),
            ("moved", [at, node, id]) => {
                Self::OutputMoved(text(at)?.parse()?, text(node)?.into(), text(id)?.parse()?)
            }
            _ => {
                return Err(Error::new(
                    ErrorKind::Invalid,
                    "the journal has a note of an unknown kind",
                ));
            }
        })
    }

    pub fn into_entry(self, step: usize) -> Entry {
        let step = if step == 0 { String::new() } else { format!(" {step}") };
        Entry::Note(match self {
            Self::Boundaries(keys) => {
                [vec![format!("boundaries{step}").into()], keys].concat().join(&b'\n')
            }
            Self::OutputMoved(at, node, id) => format!("moved{step}\n{at}\n{node}\n{id}").into(),
        })
    }
}
