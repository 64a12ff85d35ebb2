//! Lists the items of an array, one at a time.

use std::{io::Read, path::Path};

use creel_model::{Hidden, Result, refuse};

use super::lines::LineItems;
use crate::columns::ColumnSplitter;
use crate::local::{matching_files, open};
use crate::spec::{FileOrStdin, ItemSource, StepSpec};

pub struct ArrayItem {
    /// In an array of numbers this is the number, and in any other it is the position from 1.
    pub index: u64,
    pub text: String,
}

pub type ArrayItems<'a> = Box<dyn Iterator<Item = Result<ArrayItem>> + 'a>;

/// Lists the items of `step`, which has at least one. A step that is not an array has one item,
/// whose text is empty.
pub fn list<'a>(
    step: &'a StepSpec,
    base: &Path,
    stdin: &'a mut dyn Read,
) -> Result<ArrayItems<'a>> {
    Ok(match &step.items {
        None => numbered([Ok(String::new())].into_iter()),
        Some(ItemSource::Numbers(numbers)) => {
            Box::new(numbers.iter().map(|(index, text)| Ok(ArrayItem { index, text })))
        }
        Some(ItemSource::Lines(list)) => {
            let (source, name): (Box<dyn Read>, _) = match list {
                FileOrStdin::Stdin => (Box::new(stdin), "standard input"),
                FileOrStdin::File(file) => (Box::new(open(&base.join(file))?.0), file),
            };
            let splitter = step.delivery.colsep.as_deref().map(ColumnSplitter::new).transpose()?;
            let mut lines = LineItems::new(source, name, splitter).peekable();
            if lines.peek().is_none() {
                refuse!(Invalid, "{name} has no lines, so there is nothing to run");
            }
            numbered(lines)
        }
        Some(ItemSource::Files(pattern)) => {
            numbered(matching_files(pattern, base, Hidden::Dot)?.into_iter().map(Ok))
        }
    })
}

fn numbered<'a>(texts: impl Iterator<Item = Result<String>> + 'a) -> ArrayItems<'a> {
    Box::new(texts.zip(1..).map(|(text, index)| Ok(ArrayItem { index, text: text? })))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_blank_lines_is_refused() {
        let items = Some(ItemSource::Lines(FileOrStdin::Stdin));
        let step = StepSpec { items, ..StepSpec::default() };
        let refusal = list(&step, Path::new(""), &mut &b"\n\n"[..]).err().unwrap();
        assert!(refusal.message.contains("nothing to run"));
    }
}
