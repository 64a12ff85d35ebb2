//! Decides which of a step's standard streams are shown to the observer.

use creel_model::Delivery;

use super::observer::StdStream;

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
}

impl StreamRoutes {
    /// A stream goes to the file that `delivery` names only if the caller `writes_files`.
    pub fn new(delivery: &Delivery, show: [Show; 2], writes_files: bool) -> Self {
        let files = [&delivery.stdout, &delivery.stderr];
        let has_file = |stream: usize| writes_files && files[stream].is_some();
        Self {
            show: [0, 1].map(|stream| if has_file(stream) { Show::Never } else { show[stream] }),
        }
    }

    /// For each stream, whether it is shown in this way.
    pub fn shown(&self, when: Show) -> [bool; 2] {
        self.show.map(|show| show == when)
    }

    pub fn is_shown(&self, stream: StdStream) -> bool {
        self.show[stream as usize] != Show::Never
    }
}
