//! Journal entries on their way to the manager, one batch at a time.

use std::{collections::VecDeque, mem::replace};

use creel_model::journal::{Batch, Entry};
use creel_model::{bounds, units::MIB, wire::master::FromMaster};

use crate::page::Page;

/// With this much waiting to be packed, the guest's next append waits.
const WAITING_BYTES: usize = 8 * MIB as usize;

#[derive(Default)]
pub struct JournalBuffer {
    waiting: VecDeque<Page<Entry>>,
    bytes: usize,
    /// How many batches the journal durably holds.
    offset: u64,
    next: Next,
    /// The guest is waiting for what has been added so far.
    awaited: bool,
}

/// The batch that is to have `offset`.
#[derive(Default)]
enum Next {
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

    pub fn add(&mut self, pages: Vec<Page<Entry>>) {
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
        matches!(self.next, Next::None) && !self.waiting.is_empty()
    }

    /// The entries for the next batch, which is handed back through [`Self::packed`].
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
        self.next = Next::Packing;
        entries
    }

    pub fn packed(&mut self, batch: Batch) {
        self.next = Next::Packed { batch, sent: false };
    }

    /// Drops the page that could not be packed, and all that waited behind it.
    pub fn abandon(&mut self) {
        *self = Self { offset: self.offset, ..Self::default() };
    }

    pub fn has_unsent(&self) -> bool {
        matches!(self.next, Next::Packed { sent: false, .. })
    }

    pub fn take_unsent(&mut self) -> Option<FromMaster> {
        let Next::Packed { batch, sent } = &mut self.next else { return None };
        (!replace(sent, true))
            .then(|| FromMaster::Append { offset: self.offset, batch: batch.clone() })
    }

    pub fn restate(&mut self) {
        if let Next::Packed { sent, .. } = &mut self.next {
            *sent = false;
        }
    }

    /// The journal durably holds this many batches.
    pub fn acknowledge(&mut self, batches: u64) {
        if batches > self.offset {
            self.offset = batches;
            if matches!(self.next, Next::Packed { .. }) {
                self.next = Next::None;
            }
        }
    }

    pub fn is_packed(&self) -> bool {
        self.waiting.is_empty() && !matches!(self.next, Next::Packing)
    }

    pub fn is_durable(&self) -> bool {
        self.waiting.is_empty() && matches!(self.next, Next::None)
    }
}
