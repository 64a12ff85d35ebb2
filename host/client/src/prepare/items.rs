//! Opens the local source of an array's items.

use std::{io::Read, path::Path};

use creel_items::{ItemInput, Items, NameUse};
use creel_model::{Hidden, Result, refuse};

use crate::local::{PathResolver, matching_files, open};
use crate::spec::{FileOrStdin, ItemSource, JobSpec, StepSpec};

type Reader<'a> = Box<dyn Read + 'a>;

/// Lists the items of `step`, which has at least one. A step that is not an array has one item,
/// whose text is empty.
pub fn list<'a>(
    job: &JobSpec,
    step: &'a StepSpec,
    used: &[NameUse],
    stdin: &'a mut dyn Read,
) -> Result<Items<Reader<'a>>> {
    let input = match &step.items {
        None => ItemInput::None,
        Some(ItemSource::Numbers(numbers)) => ItemInput::Numbers(numbers),
        Some(ItemSource::Texts(texts)) => ItemInput::Texts(texts.clone()),
        Some(ItemSource::Files(pattern)) => ItemInput::Texts(files(job, pattern)?),
        Some(ItemSource::Table(text)) => ItemInput::Rows(Box::new(text.as_bytes()) as _, "`items`"),
        Some(ItemSource::Lines(list)) => {
            open_list(list, &job.base, stdin).map(|(text, name)| ItemInput::Lines(text, name))?
        }
        Some(ItemSource::Rows(list)) => {
            open_list(list, &job.base, stdin).map(|(text, name)| ItemInput::Rows(text, name))?
        }
    };
    Items::new(input, &step.params, step.delivery.colsep.as_deref(), used)
}

/// The report of the job's last run is never one of its items.
fn files(job: &JobSpec, pattern: &str) -> Result<Vec<String>> {
    let mut files = matching_files(pattern, &job.base, Hidden::Dot)?;
    if let Some(report) = &job.report {
        let mut resolver = PathResolver::new(&job.base);
        let (name, resolved) = (Path::new(report).file_name(), resolver.resolve(report));
        files.retain(|file| {
            Path::new(file).file_name() != name || resolver.resolve(file) != resolved
        });
        if files.is_empty() {
            refuse!(Invalid, "only the report matches {pattern}, so there is nothing to run");
        }
    }
    Ok(files)
}

fn open_list<'a>(
    list: &'a FileOrStdin,
    base: &Path,
    stdin: &'a mut dyn Read,
) -> Result<(Reader<'a>, &'a str)> {
    Ok(match list {
        FileOrStdin::Stdin => (Box::new(creel_os::as_utf8(stdin)), "standard input"),
        FileOrStdin::File(file) => (Box::new(creel_os::as_utf8(open(&base.join(file))?.0)), file),
    })
}
