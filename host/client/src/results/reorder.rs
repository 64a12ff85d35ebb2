//! Puts values that arrive in any order back in the order of their ids, in little memory.

use std::{collections::VecDeque, fs, marker::PhantomData, ops::Range, os::unix::fs::FileExt};

use creel_model::{Context, Result, codec};
use serde::{Serialize, de::DeserializeOwned};

/// Values that wait their turn are held in memory up to this size, and then in a temporary file.
const MEMORY_BYTES: usize = 4 << 20;

pub struct ReorderBuffer<T> {
    /// The id whose turn it is.
    next: u64,
    /// For each id from `next` on, where its value is in the spool. The range is empty if the value
    /// has not come.
    places: VecDeque<Range<u64>>,
    /// The spool holds the waiting values, encoded. It is the first `spilled` bytes of this file,
    /// followed by `recent`.
    file: Option<fs::File>,
    spilled: u64,
    recent: Vec<u8>,
    held: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> ReorderBuffer<T> {
    pub fn new() -> Self {
        Self {
            next: 0,
            places: VecDeque::new(),
            file: None,
            spilled: 0,
            recent: Vec::new(),
            held: PhantomData,
        }
    }

    /// Returns `value` if it is its turn, and otherwise holds it. A repeated id is dropped.
    pub fn push(&mut self, id: u64, value: T) -> Result<Option<T>> {
        let Some(ahead) = id.checked_sub(self.next).map(|ahead| ahead as usize) else {
            return Ok(None);
        };
        if self.places.len() <= ahead {
            self.places.resize(ahead + 1, 0..0);
        }
        if !self.places[ahead].is_empty() {
            return Ok(None);
        }
        if ahead == 0 {
            self.places.pop_front();
            self.next += 1;
            return Ok(Some(value));
        }
        self.places[ahead] = self.hold(&value).context(|| "hold output in a temporary file")?;
        Ok(None)
    }

    /// Takes the value whose turn it is, if it has come.
    pub fn pop(&mut self) -> Result<Option<T>> {
        let Some(place) = self.places.pop_front_if(|place| !place.is_empty()) else {
            if self.places.is_empty() {
                self.spilled = 0;
                self.recent.clear();
            }
            return Ok(None);
        };
        self.next += 1;
        let length = (place.end - place.start) as usize;
        if let Some(file) = self.file.as_ref().filter(|_| place.start < self.spilled) {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, place.start).context(|| "read a temporary file")?;
            return codec::decode(&bytes).map(Some);
        }
        codec::decode(&self.recent[(place.start - self.spilled) as usize..][..length]).map(Some)
    }

    /// Stops waiting for the ids that have not come, so that all that is held can be popped.
    pub fn close_gaps(&mut self) {
        self.places.retain(|place| !place.is_empty());
    }

    fn hold(&mut self, value: &T) -> std::io::Result<Range<u64>> {
        if self.recent.len() > MEMORY_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?),
            };
            file.write_all_at(&self.recent, self.spilled)?;
            self.spilled += self.recent.len() as u64;
            self.recent.clear();
        }
        let start = self.spilled + self.recent.len() as u64;
        self.recent = codec::encode_into(std::mem::take(&mut self.recent), value);
        Ok(start..self.spilled + self.recent.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_come_out_once_and_in_order_past_the_memory_bound_and_gaps() {
        let value = |id: u64| format!("{id:>50000}");
        let mut order = ReorderBuffer::new();
        let mut seen = Vec::new();
        for id in (1..300).rev().chain([305, 5, 0, 0, 302]) {
            seen.extend(order.push(id, value(id)).unwrap());
            seen.extend(std::iter::from_fn(|| order.pop().unwrap()));
            assert!(order.recent.len() < 2 * MEMORY_BYTES);
        }
        assert_eq!(seen.len(), 300);
        order.close_gaps();
        seen.extend(std::iter::from_fn(|| order.pop().unwrap()));
        assert!(seen.into_iter().eq((0..300).chain([302, 305]).map(value)));
    }
}
