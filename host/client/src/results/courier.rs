//! Writes an application's outputs and streams into a [`Destination`].

use std::io;

use creel_clashes::{ClashDetector, EntryKind, StepOrder, Writer};
use creel_model::{AppId, Content, Doing, File, Job, Refusal, Result, TaskPath, refusal};

use super::outputs::{MasterInputs, walk};
use super::{arriving::Arriving, destination::Destination};
use crate::Client;

/// How many undelivered results are named. A full disk would otherwise name them all.
const PROBLEMS: usize = 20;

/// One task's outputs, and where they may go.
pub struct Parcel<'a> {
    pub outputs: &'a [File],
    pub declared: &'a [TaskPath],
    /// The folder, inside the destination, to put them in.
    pub under: &'a TaskPath,
    /// `None` if they may replace anything, as those of a user's own master's tasks may.
    pub writer: Option<Writer>,
}

/// What becomes of a file that is in a stream's way.
#[derive(Clone, Copy, PartialEq)]
pub enum Existing {
    Replace,
    Keep,
}

pub struct Courier<'a> {
    client: &'a Client,
    app: AppId,
    pub destination: Destination,
    inputs: MasterInputs,
    /// The cluster knows nothing of links, or of the files that streams go to, so results can still clash here.
    clashes: ClashDetector,
    /// One result that cannot be written does not hold up the others.
    pub problems: Vec<Refusal>,
    /// The files that a failed task's standard output did not replace.
    pub kept: Vec<String>,
}

impl<'a> Courier<'a> {
    pub async fn new(
        client: &'a Client,
        app: AppId,
        job: &Job,
        destination: Destination,
    ) -> Result<Self> {
        Ok(Self {
            client,
            app,
            destination,
            inputs: MasterInputs::of(client, app, job).await?,
            clashes: ClashDetector::new(StepOrder::new(job.steps.iter().map(|it| &it.after[..]))),
            problems: Vec::new(),
            kept: Vec::new(),
        })
    }

    pub async fn deliver(&mut self, parcel: Parcel<'_>) -> Result<()> {
        let (client, app) = (self.client, self.app);
        let write = async |path: &TaskPath, content: Option<&Content>| {
            if !self.inputs.has(path, content) {
                let written = self.entry(&parcel, path, content).await;
                self.note(written);
            }
            Ok(())
        };
        walk(client, app, parcel.outputs, parcel.declared, write).await
    }

    /// Writes a standard stream to the file that the job names for it.
    pub async fn stream(
        &mut self,
        path: &str,
        content: &Content,
        writer: Option<Writer>,
        existing: Existing,
    ) {
        let written = async {
            let file = self.destination.create(path, path).doing(|| writing(path))?;
            if existing == Existing::Keep && file.replaces() {
                self.kept.extend((self.kept.len() < PROBLEMS).then(|| path.into()));
                return Ok(());
            }
            // A stream counts as another writer than its own task, whose files it may not replace.
            let writer = writer.map(|writer| Writer { index: !writer.index, ..writer });
            self.claim(writer, &file, path)?;
            self.fill(file, path, content).await
        };
        let written = written.await;
        self.note(written);
    }

    async fn entry(
        &mut self,
        parcel: &Parcel<'_>,
        path: &TaskPath,
        content: Option<&Content>,
    ) -> Result<()> {
        let declared = parcel.declared.iter().filter(|declared| declared.contains(path));
        let named = declared.max().filter(|_| parcel.under.is_root()).cloned().unwrap_or_default();
        let path = &parcel.under.join(path);
        let Some(content) = content else {
            return self
                .destination
                .create_folder(&named, path)
                .doing(|| format!("make the folder {path}"));
        };
        let file =
            self.destination.create(named.as_str(), path.as_str()).doing(|| writing(path))?;
        self.claim(parcel.writer, &file, path.as_str())?;
        self.fill(file, path.as_str(), content).await
    }

    fn claim(&mut self, writer: Option<Writer>, file: &Arriving, path: &str) -> Result<()> {
        let Some((writer, place)) = writer.zip(file.place().doing(|| writing(path))?) else {
            return Ok(());
        };
        self.clashes.claim(writer, &place, EntryKind::File).map_err(|_| {
            refusal!(
                Invalid,
                "two results are both to be written to {path}, and the file here is the first\n\
                 help: keep `--stdout` and `--stderr` apart from the files that tasks write, and \
                 name each output folder in one way"
            )
        })
    }

    async fn fill(&self, mut file: Arriving, path: &str, content: &Content) -> Result<()> {
        let explain = |written: io::Result<()>| written.doing(|| writing(path));
        self.client.download(self.app, content, 0, |bytes| explain(file.write(bytes))).await?;
        explain(file.finish())
    }

    pub fn note(&mut self, written: Result<()>) {
        if self.problems.len() < PROBLEMS {
            self.problems.extend(written.err());
        }
    }
}

fn writing(path: impl std::fmt::Display) -> String {
    format!("write {path}")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use creel_model::{ClusterId, Code, FolderEntry, JobKind, Program, Resource, Source, Step};
    use creel_model::{Template, Visibility, codec, refuse};
    use creel_rpc::{Dial, Stream};

    use super::*;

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
        let (client, folder) = (Client::new(Arc::new(NoManager)), tempfile::tempdir().unwrap());
        let app = AppId { cluster: ClusterId(1), number: 1 };
        let program =
            Program { name: "p".into(), code: Code::BuiltIn, visibility: Visibility::Public };
        let job = Job::of(JobKind::Master, vec![Step::of(Template::of(program), Resource::ZERO)]);
        let destination = Destination::open(folder.path(), true).unwrap();
        let mut courier = Courier::new(&client, app, &job, destination).await.unwrap();
        let (declared, under) = (&[path("out")], &path(""));
        courier.deliver(Parcel { outputs, declared, under, writer: None }).await.unwrap();

        let count = |below| std::fs::read_dir(folder.path().join(below)).unwrap().count();
        assert_eq!((count(""), count("out"), courier.problems), (1, 2, vec![]));
    }
}
