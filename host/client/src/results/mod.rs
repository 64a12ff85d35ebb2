//! From an application's journal to bytes on standard output and files in a folder.
//!
//! [`ResultStream`] is the only reader of the journal. It decides which entries are results, and
//! [`SubmittedJob`] decides which files in a result are outputs. The rest is built on those two:
//!
//! | Module | What it makes of the results |
//! | --- | --- |
//! | `collect` | Printed streams, local files and a summary, for `run`, `wait`, `retry` and `fetch` |
//! | `files` | A list of the output files, and folders of what failed tasks left |
//! | `tasks` | A row for each task |
//! | `running` | Rows for the tasks that the nodes are running, and the median that they are judged by |
//! | `report` | Those rows as a table in a file |
//! | `logs` | The streams of an application or of one task, as they are written |
//! | `excerpts` | The ends of those streams as they stand, each apart |

mod collect;
mod destination;
mod excerpts;
mod files;
mod journal;
mod live;
mod logs;
mod observer;
mod part_files;
mod pending_file;
mod printer;
mod read_ahead;
mod reorder;
mod report;
mod routes;
mod running;
mod stream;
mod submitted_job;
mod submitted_step;
mod tasks;
mod writer;

pub use self::collect::{CollectOptions, FailedTask, ResultSummary};
pub use self::destination::Destination;
pub use self::excerpts::{LogExcerpt, StreamExcerpt};
pub use self::journal::OpenJournal;
pub use self::logs::LogError;
pub use self::observer::{Observer, StdStream};
pub use self::report::ReportFormat;
pub use self::routes::Show;
pub use self::stream::{Producer, ResultEvent, ResultStream, RunResult};
pub use self::submitted_job::SubmittedJob;
pub use self::tasks::{ResultPage, TaskRow, TaskState};
