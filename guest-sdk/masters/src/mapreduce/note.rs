//! The master's own records in the journal. Each is a line with its kind, and a line for each
//! value.

use creel_sdk::api::{Entry, ErrorKind, KeptId};
use creel_sdk::{Error, Result};

pub enum JournalNote {
    /// The keys that divide the partitions of a total order.
    Boundaries(Vec<Vec<u8>>),
    /// The map at this position ran again, and its output is now on this node.
    OutputMoved(usize, String, KeptId),
}

impl JournalNote {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let lines: Vec<_> = bytes.split(|byte| *byte == b'\n').collect();
        let text = str::from_utf8;
        Ok(match lines[..] {
            [b"boundaries", ref keys @ ..] => {
                Self::Boundaries(keys.iter().map(|key| key.to_vec()).collect())
            }
            [b"moved", at, node, id] => {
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
}

impl From<JournalNote> for Entry {
    fn from(note: JournalNote) -> Self {
        Self::Note(match note {
            JournalNote::Boundaries(keys) => {
                [vec![b"boundaries".to_vec()], keys].concat().join(&b'\n')
            }
            JournalNote::OutputMoved(at, node, id) => format!("moved\n{at}\n{node}\n{id}").into(),
        })
    }
}
