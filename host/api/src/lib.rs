//! The JSON that users see: what `--json` prints and what the REST API answers.
//!
//! Scripts depend on these names and values. So each type here is converted from an inner one, and
//! holds only numbers, text and other types of this crate. An inner field can then be renamed
//! without reaching users, and a change here fails a test against the files in `golden/`.
//!
//! A conversion that carries a message takes the front end's [`creel_model::Interface`], which
//! words the message's advice. The comments on a type that derives `ToSchema` are published in the
//! OpenAPI document. Nothing here does I/O or reads a clock.

mod apps;
mod cluster;
mod error;
#[cfg(test)]
mod golden;
mod job;
mod pools;
mod reports;
mod secrets;
mod session;
mod tasks;
pub mod yarn;

pub use self::secrets::SecretJson;
pub use self::{apps::*, cluster::*, error::*, job::*, pools::*, reports::*, session::*, tasks::*};

/// Implements `From` between two enums whose variants have the same names.
macro_rules! convert_variants {
    ($from:ty => $to:ty: $($variant:ident),+) => {
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                match value {
                    $(<$from>::$variant => Self::$variant),+
                }
            }
        }
    };
}
use convert_variants;
