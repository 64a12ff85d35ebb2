//! Journal entries on their way to the manager, one batch at a time.

use std::{collections::VecDeque, mem::replace};

use creel_model::journal::{Batch, Entry};
use creel_model::{bounds, units::MIB, wire::master::FromMaster};

use crate::page::SizedPage;

/// With this much waiting to be packed, the guest's next append waits.
const WAITING_BYTES: usize = 8 * MIB as usize;

#[derive(Default)]
pub struct JournalBuffer {
    waiting: VecDeque<SizedPage<Entry>>,
    bytes: usize,
    /// How many batches the journal durably holds.
    offset: u64,
    next: NextBatch,
    /// Whether the guest is waiting for the entries added so far to be durable.
    awaited: bool,
}

/// The state of the batch that will be stored at `offset`.
#[derive(Default)]
enum NextBatch {
    #[default]
    None,
    Packing,
    Packed {
        batch: Batch,
        sent: bool,
    },
}

impl JournalBuffer {
    pub fn has_room(&self) -> bool {
        self.bytes < WAITING_BYTES
    }

    pub fn add(&mut self, pages: Vec<SizedPage<Entry>>) {
        self.bytes += pages.iter().map(|page| page.bytes).sum::<usize>();
        self.waiting.extend(pages);
    }

    pub fn hurry(&mut self) {
        self.awaited = !self.waiting.is_empty();
    }

    pub fn is_urgent(&self) -> bool {
        self.awaited || self.bytes >= bounds::PAGE_TARGET_BYTES
    }

    pub fn has_page(&self) -> bool {
        matches!(self.next, NextBatch::None) && !self.waiting.is_empty()
    }

    /// Takes the entries for the next batch. The caller hands the batch back through
    /// [`Self::packed`].
    pub fn take_page(&mut self) -> Vec<Entry> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while bytes < bounds::PAGE_TARGET_BYTES
            && let Some(page) = self.waiting.pop_front()
        {
            entries.extend(page.items);
            bytes += page.bytes;
        }
        self.bytes -= bytes;
        self.awaited &= !self.waiting.is_empty();
        self.next = NextBatch::Packing;
        entries
    }

    pub fn packed(&mut self, batch: Batch) {
        self.next = NextBatch::Packed { batch, sent: false };
    }

    /// Drops the page that could not be packed, and all that waited behind it.
    pub fn abandon(&mut self) {
        *self = Self { offset: self.offset, ..Self::default() };
    }

    pub fn has_unsent(&self) -> bool {
        matches!(self.next, NextBatch::Packed { sent: false, .. })
    }

    pub fn take_unsent(&mut self) -> Option<FromMaster> {
        let NextBatch::Packed { batch, sent } = &mut self.next else { return None };
        (!replace(sent, true))
            .then(|| FromMaster::Append { offset: self.offset, batch: batch.clone() })
    }

    pub fn restate(&mut self) {
        if let NextBatch::Packed { sent, .. } = &mut self.next {
            *sent = false;
        }
    }

    /// Records that the journal durably holds this many batches.
    pub fn acknowledge(&mut self, batches: u64) {
        if batches > self.offset {
            self.offset = batches;
            if matches!(self.next, NextBatch::Packed { .. }) {
                self.next = NextBatch::None;
            }
        }
    }

    pub fn is_packed(&self) -> bool {
        self.waiting.is_empty() && !matches!(self.next, NextBatch::Packing)
    }

    pub fn is_durable(&self) -> bool {
        self.waiting.is_empty() && matches!(self.next, NextBatch::None)
    }
}
