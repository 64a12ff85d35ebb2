//! What the handlers of a manager's HTTP server share.

use creel_manager::HttpBackend;
use creel_model::{Result, Time, refuse};
use creel_node::Gauge;

use crate::{history::History, request_limit::RequestLimit, upload_folders::UploadFolders};

pub struct WebState {
    pub backend: HttpBackend,
    /// The node in the same process, under `creel up`.
    pub node: Option<Gauge>,
    /// Where browsers reach this server.
    pub url: String,
    pub started: Time,
    pub request_limit: RequestLimit,
    pub history: History,
    pub uploads: UploadFolders,
}

impl WebState {
    /// Where a standby sends its callers. If all the managers are behind one URL, that is no help,
    /// and they are told to try again.
    pub async fn active_url(&self) -> Result<String> {
        let url = self.backend.active_url().await?;
        if url == self.url {
            refuse!(Unavailable, "this manager is a standby\nhelp: try again in a moment");
        }
        Ok(url)
    }
}
