//! Where the compiled examples and test guests are.
//!
//! Each example has a constant named after it: `count-words` is [`COUNT_WORDS`].

include!(concat!(env!("OUT_DIR"), "/paths.rs"));

/// The test guest as a preview-1 module and as a preview-2 component.
pub const GUESTS: [&str; 2] = [GUEST_P1, GUEST_P2];
