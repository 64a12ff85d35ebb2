//! The REST API's names for what a message advises.

use creel_model::{Action, Interface};

pub struct Rest;

impl Interface for Rest {
    fn option(&self, key: &str) -> String {
        format!("the job's `{key}` key")
    }

    fn action(&self, action: Action) -> &'static str {
        match action {
            Action::ListApps => "`GET /api/v1/apps`",
            Action::ListQueues => "`GET /ws/v1/cluster/scheduler`",
            Action::ListNodes => "`GET /ws/v1/cluster/nodes`",
            Action::ShowLogs => "`GET /api/v1/apps/ID/log`",
            Action::Kill => "`POST /api/v1/apps/ID/kill`",
            Action::Remove => "`DELETE /api/v1/apps/ID`",
        }
    }
}
