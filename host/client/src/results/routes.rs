//! Decides where each of a step's standard streams goes: to a file, to the observer, or nowhere.

use creel_model::{Delivery, Result};

use super::observer::StdStream;
use crate::columns::ColumnSplitter;
use crate::placeholder::{Pattern, PlaceholderValues, Syntax};

/// When one of a program's streams is passed to the [`Observer`](super::Observer).
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Show {
    #[default]
    Never,
    /// The stream is shown whole, from the attempt that counted.
    Once,
    /// The stream is shown as it is written, from every attempt. The tasks of an array are still
    /// shown once.
    Live,
}

pub struct StreamRoutes {
    /// When each stream is shown. One that goes to a file is never shown.
    show: [Show; 2],
    /// The file to which each stream goes, if it goes to one.
    files: [Option<Pattern>; 2],
    splitter: Option<ColumnSplitter>,
}

impl StreamRoutes {
    /// A stream goes to the file that `delivery` names only if the caller `writes_files`.
    pub fn new(
        delivery: &Delivery,
        is_array: bool,
        show: [Show; 2],
        writes_files: bool,
    ) -> Result<Self> {
        let syntax = Syntax::of(is_array, delivery);
        let files = [&delivery.stdout, &delivery.stderr].map(|path| {
            path.as_ref().filter(|_| writes_files).map(|path| Pattern::new(path, syntax))
        });
        let show =
            [0, 1].map(|stream| if files[stream].is_some() { Show::Never } else { show[stream] });
        let colsep = delivery.colsep.as_deref().filter(|_| is_array);
        Ok(Self { show, files, splitter: colsep.map(ColumnSplitter::new).transpose()? })
    }

    /// For each stream, whether it is shown in this way.
    pub fn shown(&self, when: Show) -> [bool; 2] {
        self.show.map(|show| show == when)
    }

    pub fn is_shown(&self, stream: StdStream) -> bool {
        self.show[stream as usize] != Show::Never
    }

    pub fn has_files(&self) -> bool {
        self.files.iter().any(Option::is_some)
    }

    /// Returns the file for one stream of the task with this item, if that stream goes to a file.
    pub fn file(&mut self, stream: StdStream, item: &str, position: u64) -> Result<Option<String>> {
        let Some(path) = &self.files[stream as usize] else { return Ok(None) };
        let columns = &self.splitter.as_mut().map_or(Vec::new(), |splitter| splitter.split(item));
        path.fill(PlaceholderValues { item, position, columns }).map(Some)
    }
}
