//! Text that came from a user or a guest.

/// Cuts `text` to at most `limit` bytes, at a character's edge, and marks the cut.
pub fn clip(mut text: String, limit: usize) -> String {
    const MARK: char = '…';
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(MARK.len_utf8())));
        text.push(MARK);
        text.shrink_to_fit();
    }
    text
}
