//! The body of every HTTP error, in the shape that YARN's clients expect.

use creel_model::{Interface, RefusalKind};
use serde::Serialize;
use utoipa::ToSchema;

use crate::convert_variants;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ErrorCode)]
pub(crate) enum ErrorCodeJson {
    Invalid,
    Denied,
    NotFound,
    Limit,
    Unavailable,
    Failed,
    MachineFault,
    StoreAway,
    StoreFull,
}

convert_variants!(RefusalKind => ErrorCodeJson:
    Invalid, Denied, NotFound, Limit, Unavailable, Failed, MachineFault, StoreAway, StoreFull
);

#[derive(Serialize, ToSchema)]
#[schema(as = Error)]
pub struct ErrorJson {
    #[serde(rename = "RemoteException")]
    remote_exception: RemoteExceptionJson,
}

#[derive(Serialize, ToSchema)]
#[schema(as = RemoteException)]
struct RemoteExceptionJson {
    #[schema(examples("NotFoundException"))]
    exception: String,
    /// The code is null for an error in the HTTP request itself, such as a missing token.
    #[schema(required)]
    code: Option<ErrorCodeJson>,
    /// The cause, and often a line of `help:`.
    message: String,
}

impl ErrorJson {
    /// `reason` is the HTTP status's phrase, such as `Not Found`.
    pub fn new(
        reason: &str,
        kind: Option<RefusalKind>,
        message: &str,
        interface: &dyn Interface,
    ) -> Self {
        let remote_exception = RemoteExceptionJson {
            exception: reason.replace(' ', "") + "Exception",
            code: kind.map(Into::into),
            message: interface.reword(message),
        };
        Self { remote_exception }
    }
}
