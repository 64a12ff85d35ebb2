//! Makes users' text safe to show on a terminal.

use std::fmt::Display;

/// Returns the text on one line, with anything that a terminal would obey shown as an escape.
pub fn escaped(text: impl Display) -> String {
    let mut shown = String::new();
    push_escaped(&mut shown, &text.to_string());
    shown
}

/// Appends `text` to `shown`, with escapes for control characters and for those that reorder text.
pub fn push_escaped(shown: &mut String, text: &str) {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    for c in text.chars() {
        if c.is_control() || reorders(c) { shown.extend(c.escape_debug()) } else { shown.push(c) }
    }
}
