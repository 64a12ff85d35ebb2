//! What the handlers of a manager's HTTP server share.

use creel_manager::HttpBackend;
use creel_model::Time;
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
