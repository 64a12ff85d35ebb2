//! Names that people choose. Each is safe as a file name, a metric label and a table cell.

use std::{fmt, str::FromStr, sync::Arc};

use crate::{Refusal, Result, bounds, refuse, serde_as_text};

fn check_word(what: &str, word: &str) -> Result<()> {
    let allowed = |c: char| c.is_alphanumeric() || "._-".contains(c);
    if word.len() > bounds::NAME_BYTES {
        refuse!(Invalid, "a {what} may have at most {} bytes", bounds::NAME_BYTES);
    }
    if word.is_empty() || word.starts_with(['.', '-']) || !word.chars().all(allowed) {
        refuse!(
            Invalid,
            "{word:?} is not a valid {what}\n\
             help: use letters, digits, `_`, and `.` or `-` after the first character"
        );
    }
    Ok(())
}

fn check_queue(what: &str, path: &str) -> Result<()> {
    if path.split('/').count() > bounds::QUEUE_DEPTH {
        refuse!(Invalid, "queues nest at most {} deep", bounds::QUEUE_DEPTH);
    }
    path.split('/').try_for_each(|part| check_word(what, part))
}

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident: $what:literal, $check:ident;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Refusal;

            fn from_str(text: &str) -> Result<Self> {
                $check($what, text)?;
                Ok(Self(text.into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        serde_as_text!($name);
    )+};
}

names! {
    UserName: "user name", check_word;
    GroupName: "group name", check_word;
    NodeName: "node name", check_word;
    RackName: "rack name", check_word;
    PoolName: "pool name", check_word;
    ServiceName: "service name", check_word;
    /// A property of a node that an application can require, such as `ssd`.
    Label: "label", check_word;
    /// A queue's path from the root of the tree, such as `etl/nightly`.
    QueueName: "queue name", check_queue;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_a_folder_or_break_a_line() {
        for bad in ["", ".", "..", "a/b", "-rf", "a b", "a\n", "a\"", &"x".repeat(200)] {
            assert!(bad.parse::<UserName>().is_err(), "{bad:?}");
        }
        assert_eq!("zoë.k-2".parse::<UserName>().unwrap().as_str(), "zoë.k-2");
        assert!("etl/nightly".parse::<QueueName>().is_ok());
        assert!("etl//nightly".parse::<QueueName>().is_err());
    }
}
