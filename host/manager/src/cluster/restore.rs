//! Taking over from a backup.
//!
//! The cluster that the backup was taken from went on after it: it gave out ids and tokens, and its
//! masters appended to their journals. Some of those who hold them may still be running, and none
//! may mistake this cluster's applications for the ones that it knew.

use creel_model::{ClusterId, End};

use super::{Cluster, lifecycle::Event};
use crate::schema;

impl Cluster {
    pub fn incarnation(&self) -> ClusterId {
        self.incarnation
    }

    /// Gives new applications other ids, voids every signed token, and starts each master anew.
    pub fn begin_incarnation(&mut self, incarnation: ClusterId) {
        self.incarnation = incarnation;
        self.records.put(schema::INCARNATION, &(), &incarnation);
        self.replace_keys();
        let with_masters = self.apps.iter().filter(|(_, app)| app.master.is_some());
        let mut with_masters = Vec::from_iter(with_masters.map(|(id, _)| *id));
        with_masters.sort_unstable();
        for id in with_masters {
            self.happen(id, Event::Over(End::Revoked, None));
        }
    }
}
