//! Cutting a guest's lists into parts that each fit in a frame.

use creel_model::units::{MIB, Size};
use creel_model::{Result, bounds, codec::encoded_len, refuse};
use serde::Serialize;

/// The largest encoding of one template, task, journal entry or folder entry.
const ITEM_BYTES: usize = 8 * MIB as usize;

/// Items that together fit in a page's target size, or else a single larger item.
pub struct SizedPage<T> {
    pub items: Vec<T>,
    pub bytes: usize,
}

/// Refuses an item that might not fit in a frame. `what` names it.
pub(crate) fn check_item(what: &str, bytes: usize) -> Result<usize> {
    if bytes > ITEM_BYTES {
        let (size, limit) = (Size(bytes as u64), Size(ITEM_BYTES as u64));
        refuse!(
            Limit,
            "{what} takes up {size}; the limit is {limit}\n\
             help: put large data in a content, and many files in a folder"
        );
    }
    Ok(bytes)
}

pub fn paginate<T: Serialize>(what: &str, mut items: Vec<T>) -> Result<Vec<SizedPage<T>>> {
    if items.is_empty() {
        return Ok(Vec::new());
    }
    let bytes = encoded_len(&items);
    if bytes <= bounds::PAGE_TARGET_BYTES || items.len() == 1 {
        return Ok(vec![SizedPage { items, bytes: check_item(what, bytes)? }]);
    }
    let rest = items.split_off(items.len() / 2);
    items.shrink_to_fit();
    let mut pages = paginate(what, items)?;
    pages.extend(paginate(what, rest)?);
    Ok(pages)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_is_cut_in_order_and_a_huge_item_is_refused() {
        let items: Vec<_> = (0..600).map(|at| format!("{at:032768}")).collect();
        let pages = paginate("an item", items.clone()).unwrap();
        assert!(pages.iter().all(|page| encoded_len(&page.items) <= bounds::PAGE_TARGET_BYTES));
        assert!(pages.into_iter().flat_map(|page| page.items).eq(items));

        let refusal = paginate("an item", vec!["x".repeat(ITEM_BYTES)]).err().unwrap();
        assert!(refusal.message.starts_with("an item takes up 8MiB"), "{refusal}");
    }
}
