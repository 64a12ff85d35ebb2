//! The master's own records in the journal: a tag, and then lines.

use creel_sdk::api::{Entry, ErrorKind, KeptId};
use creel_sdk::{Error, Result};

pub enum Note {
    /// The keys that divide the partitions of a total order.
    Boundaries(Vec<Vec<u8>>),
    /// The map at this position ran again, and its output is now on this node.
    Moved(usize, String, KeptId),
}

impl Note {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let lines: Vec<_> = bytes.split(|byte| *byte == b'\n').collect();
        let text = str::from_utf8;
        Ok(match lines[..] {
            [b"boundaries", ref keys @ ..] => {
                Self::Boundaries(keys.iter().map(|key| key.to_vec()).collect())
            }
            [b"moved", at, node, id] => {
                Self::Moved(text(at)?.parse()?, text(node)?.into(), text(id)?.parse()?)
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

impl From<Note> for Entry {
    fn from(note: Note) -> Self {
        Self::Note(match note {
            Note::Boundaries(keys) => [vec![b"boundaries".to_vec()], keys].concat().join(&b'\n'),
            Note::Moved(at, node, id) => format!("moved\n{at}\n{node}\n{id}").into(),
        })
    }
}
