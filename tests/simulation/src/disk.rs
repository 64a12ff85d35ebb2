//! What survives a manager.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use creel_manager::schema;
use creel_manager::table::{Range, Source, Visitor};
use creel_model::journal::Entry;
use creel_model::{AppId, Content, Result, codec};
use creel_store::Change;
use parking_lot::RwLock;

#[derive(Clone, Default)]
pub struct Disk(Arc<RwLock<BTreeMap<Vec<u8>, Bytes>>>);

impl Disk {
    pub fn commit(&self, changes: Vec<Change>) {
        let mut rows = self.0.write();
        for change in changes {
            match change {
                Change::Put(key, value) => drop(rows.insert(key, value)),
                Change::Delete(key) => drop(rows.remove(&key)),
                Change::DeletePrefix(prefix) => rows.retain(|key, _| !key.starts_with(&prefix)),
            }
        }
    }

    /// The ids of the tasks whose results are in an application's journal, in its order.
    pub fn results(&self, app: AppId) -> Vec<u64> {
        let mut ids = Vec::new();
        let visit = |(number, _), page| {
            if let (true, Content::Inline(page)) = (number == app.number, page) {
                let entries = codec::unpack(&page).unwrap().into_iter();
                ids.extend(entries.filter_map(|entry| match entry {
                    Entry::Task(result) => Some(result.name.id),
                    _ => None,
                }));
            }
            number == app.number
        };
        schema::JOURNALS.scan_from(self, &app.number, visit).unwrap();
        ids
    }
}

impl Source for Disk {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.0.read().get(key).cloned())
    }

    fn scan(&self, range: Range, reverse: bool, visit: Visitor) -> Result<()> {
        let rows = self.0.read();
        let mut rows = rows.range(range);
        while let Some((key, value)) = if reverse { rows.next_back() } else { rows.next() }
            && visit(key, value).is_continue()
        {}
        Ok(())
    }
}
