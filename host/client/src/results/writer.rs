//! Writes an application's outputs and streams into a [`Destination`].

use std::io;

use creel_clashes::{ClashDetector, EntryKind, StepOrder, Writer};
use creel_model::{AppId, Content, Context, Job, JobOption, Refusal, Result, TaskPath, refusal};
use creel_model::{bounds, wire::blob::batches};

use creel_rpc::shared::{OpenBlob, copy_on_thread};
use futures::{StreamExt, stream};

use super::read_ahead::ReadAhead;
use super::submitted_step::DeclaredPath;
use super::{destination::Destination, pending_file::PendingFile, submitted_job::OutputEntry};
use crate::client::Client;

/// At most this many unwritten results are named. A full disk would otherwise name them all.
const NAMED_PROBLEMS: usize = 20;

/// Each queued file is open, so there are few enough for a low limit on open files.
const MAX_QUEUED: usize = 128;
/// This many batches are downloaded at once, so that each does not cost a round trip.
const CONCURRENT_BATCHES: usize = 4;

/// What becomes of a file that is in a stream's way.
#[derive(Clone, Copy, PartialEq)]
pub enum IfExists {
    Replace,
    Keep,
}

/// Writes files, and records those that it cannot write, so that one does not hold up the others.
///
/// A file may be written for an `owner`, which is a task. It then cannot replace the file of
/// another owner, unless its step comes after that owner's.
pub struct OutputWriter<'a> {
    client: &'a Client,
    app: AppId,
    pub destination: Destination,
    /// Whether a file that has the right bytes already is left alone.
    spares_unchanged: bool,
    /// Whether tasks may still read the outputs that are being delivered.
    has_later_steps: bool,
    /// The cluster knows nothing of links, or of the files that streams go to, so results that it
    /// has accepted can still clash here.
    clashes: ClashDetector,
    /// Files that are waiting, in order, to have their blobs downloaded together.
    queued: Vec<QueuedFile>,
    /// Why the first of the unwritten results could not be written.
    problems: Vec<Refusal>,
    /// The first of the files that [`IfExists::Keep`] has left as they were.
    kept: Vec<String>,
}

struct QueuedFile {
    file: PendingFile,
    path: String,
    content: Content,
}

impl<'a> OutputWriter<'a> {
    pub fn new(client: &'a Client, app: AppId, job: &Job, destination: Destination) -> Self {
        let clashes = ClashDetector::new(StepOrder::new(job.steps.iter().map(|it| &it.after[..])));
        Self {
            client,
            app,
            destination,
            spares_unchanged: job.uses_cache(),
            has_later_steps: job.steps.len() > 1,
            clashes,
            queued: Vec::new(),
            problems: Vec::new(),
            kept: Vec::new(),
        }
    }

    /// Writes one of a task's output files, or makes one of its folders.
    pub async fn write_output(&mut self, entry: OutputEntry<'_>, owner: Option<Writer>) {
        let OutputEntry { path, content, declared } = entry;
        let written = async {
            let Some(content) = content else {
                let made = self.destination.create_folder(declared, path);
                return made.context(|| format!("make the folder {path}"));
            };
            let path = path.as_str();
            let file =
                self.destination.create(declared.as_str(), path).context(|| writing(path))?;
            self.claim(owner, &file, path)?;
            self.enqueue(file, path, content).await;
            Ok(())
        };
        let written = written.await;
        self.record(written);
    }

    /// Writes a file or makes a folder at a path that the job did not declare. No link on the way
    /// may lead out of the destination.
    pub async fn write_inside(&mut self, path: &TaskPath, content: Option<&Content>) {
        let declared = &TaskPath::default();
        self.write_output(OutputEntry { path, content, declared }, None).await;
    }

    /// Writes a standard stream to the file that the job names for it.
    pub async fn write_stream(
        &mut self,
        DeclaredPath { path, named }: &DeclaredPath<String>,
        content: &Content,
        owner: Option<Writer>,
        if_exists: IfExists,
    ) {
        let written = async {
            let file = self.destination.create(named, path).context(|| writing(path))?;
            if if_exists == IfExists::Keep && file.replaces() {
                self.kept.extend((self.kept.len() < NAMED_PROBLEMS).then(|| path.into()));
                return Ok(());
            }
            // A stream may not replace its own task's files, so it counts as another owner.
            let owner = owner.map(|owner| Writer { index: !owner.index, ..owner });
            self.claim(owner, &file, path)?;
            self.enqueue(file, path, content).await;
            Ok(())
        };
        let written = written.await;
        self.record(written);
    }

    fn claim(&mut self, owner: Option<Writer>, file: &PendingFile, path: &str) -> Result<()> {
        let Some((owner, place)) = owner.zip(file.identity().context(|| writing(path))?) else {
            return Ok(());
        };
        self.clashes.claim(owner, &place, EntryKind::File).map_err(|_| {
            refusal!(
                Invalid,
                "two results are both to be written to {path}, and the file here is the first\n\
                 help: keep {} and {} apart from the files that tasks write, and \
                 name each output folder in one way",
                JobOption("stdout"),
                JobOption("stderr")
            )
        })
    }

    async fn enqueue(&mut self, file: PendingFile, path: &str, content: &Content) {
        // A file that is queued may be about to change the one that is there.
        if self.spares_unchanged
            && !self.queued.iter().any(|queued| queued.file.name() == file.name())
            && file.would_change_nothing(content)
        {
            return;
        }
        if !file.can_wait() {
            // Its reader sees each byte at once, and may expect the earlier files to be in place.
            self.flush().await;
        }
        let is_urgent =
            !file.can_wait() || self.queued.is_empty() && matches!(content, Content::Inline(_));
        self.queued.push(QueuedFile { file, path: path.into(), content: content.clone() });
        if is_urgent || self.queued.len() >= MAX_QUEUED {
            self.flush().await;
        }
    }

    pub fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Finishes the queued files, which are lost if this is not called. Returns why results could
    /// not be written, and the files that were kept as they were.
    pub async fn finish(mut self) -> (Vec<Refusal>, Vec<String>) {
        self.flush().await;
        (self.problems, self.kept)
    }

    /// Finishes every file that has been written so far.
    pub async fn flush(&mut self) {
        let queued = std::mem::take(&mut self.queued);
        let lengths =
            Vec::from_iter(batches(&queued, |queued| queued.content.size()).map(<[_]>::len));
        let Self { client, app, has_later_steps, .. } = *self;
        let mut queued = queued.into_iter();
        let all = lengths.into_iter().map(|length| Vec::from_iter(queued.by_ref().take(length)));
        let filling =
            Vec::from_iter(all.map(|batch| fill_batch(client, app, has_later_steps, batch)));
        let mut filled = stream::iter(filling).buffered(CONCURRENT_BATCHES);
        // Files get their names in order, since a later one may replace an earlier one.
        while let Some(batch) = filled.next().await {
            for file in batch {
                self.record(file.and_then(|(file, path)| file.finish().context(|| writing(&path))));
            }
        }
    }

    /// Keeps the reason why a result was not written, if it was not.
    pub fn record(&mut self, written: Result<()>) {
        if self.problems.len() < NAMED_PROBLEMS {
            self.problems.extend(written.err());
        }
    }
}

/// Writes the content of each file, and returns it with its path, to be finished.
async fn fill_batch(
    client: &Client,
    app: AppId,
    has_later_steps: bool,
    batch: Vec<QueuedFile>,
) -> Vec<Result<(PendingFile, String)>> {
    let blobs = batch.iter().filter_map(|queued| match queued.content {
        Content::Blob(blob) => Some(blob),
        Content::Inline(_) => None,
    });
    let mut read_ahead = ReadAhead::start(client, app, blobs.collect()).await;
    let mut filled = Vec::new();
    for queued in batch {
        let found = read_ahead.take(queued.content.clone()).await;
        filled.push(fill(client, app, has_later_steps, queued, found).await);
    }
    filled
}

async fn fill(
    client: &Client,
    app: AppId,
    has_later_steps: bool,
    QueuedFile { mut file, path, .. }: QueuedFile,
    (content, stored): (Content, Option<OpenBlob>),
) -> Result<(PendingFile, String)> {
    let explain = |written: io::Result<()>| written.context(|| writing(&path));
    if let Some(stored) = stored.filter(|_| file.can_restart()) {
        let copy = move |is_wanted: &dyn Fn() -> Result<()>| {
            let write =
                |bytes: &[u8]| is_wanted().and_then(|()| file.write(bytes).context(|| "write"));
            let is_copied = stored.copy(write).is_ok();
            if !has_later_steps {
                stored.uncache();
            }
            Ok((file, is_copied))
        };
        // A long copy on this thread would hold up a signal.
        let is_long = content.size() > bounds::BATCH_BYTES;
        let is_copied;
        (file, is_copied) = if is_long { copy_on_thread(copy).await? } else { copy(&|| Ok(()))? };
        if is_copied {
            return Ok((file, path));
        }
        explain(file.restart())?;
    }
    client.download(app, &content, 0, |bytes| explain(file.write(bytes))).await?;
    Ok((file, path))
}

fn writing(path: &str) -> String {
    format!("write {path}")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use creel_model::{ClusterId, Code, FolderEntry, JobKind, Program, Resource, Source, Step};
    use creel_model::{File, Template, Visibility, codec, refuse};
    use creel_rpc::{Dial, Stream};

    use super::*;
    use crate::results::SubmittedJob;

    struct NoManager;

    #[async_trait::async_trait]
    impl Dial for NoManager {
        async fn dial(&self) -> Result<Stream> {
            refuse!(Failed, "inline content needs no manager")
        }
    }

    #[tokio::test]
    async fn only_what_the_job_declared_is_delivered() {
        let path = |text: &str| text.parse::<TaskPath>().unwrap();
        let file = |at, source| File { path: path(at), source, visibility: Visibility::default() };
        let entry = |at| FolderEntry { path: path(at), content: Some(Content::default()) };
        let listing = Content::Inline(codec::pack(&["out/b", "outer", ".git/config"].map(entry)));
        let outputs = &[
            file("out/a", Source::File(Content::default())),
            file(".bashrc", Source::File(Content::default())),
            file("", Source::Folder(vec![listing])),
        ];
        let client = Client::new(Arc::new(NoManager));
        let folder = tempfile::tempdir().unwrap();
        let app = AppId { cluster: ClusterId(1), number: 1 };
        let program =
            Program { name: "p".into(), code: Code::BuiltIn, visibility: Visibility::Public };
        let mut job =
            Job::of(JobKind::Master, vec![Step::of(Template::of(program), Resource::ZERO)]);
        let destination = Destination::open(folder.path(), true).unwrap();
        job.steps[0].template.invocation.outputs = vec![path("out")];
        let mut writer = OutputWriter::new(&client, app, &job, destination);
        let write = async |entry: OutputEntry<'_>| {
            writer.write_output(entry, None).await;
            Ok(())
        };
        SubmittedJob::new(&client, app, &job).outputs(0, outputs, write).await.unwrap();
        writer.flush().await;

        let count = |below| std::fs::read_dir(folder.path().join(below)).unwrap().count();
        assert_eq!((count(""), count("out"), writer.problems), (1, 2, vec![]));
    }
}
