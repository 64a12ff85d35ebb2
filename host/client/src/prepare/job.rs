//! A job whose files have been read, and how it is uploaded and submitted.

use std::io::{self, Read};

use bytes::Bytes;
use creel_model::wire::user::{SubmissionKey, Submit, SupplyStdin};
use creel_model::{Acl, AppId, Blob, Code, Content, Hash, Job, JobKind, Result, Task};
use creel_model::{codec, refusal, refuse};
use creel_rpc::blob::BlobSource;

use super::confine::Confinement;
use super::context::{AttachScripts, DefaultStdin, LocalContext};
use super::expand::{expand_steps, in_step};
use super::{stager::FileStager, steps::StepBuilder};
use crate::client::Client;
use crate::mapreduce::UnsplitInput;
use crate::spec::{FileOrStdin, JobSpec};

/// A job that is ready to upload and submit.
pub struct PreparedJob {
    pub job: Job,
    /// The blobs that are still to be uploaded, each with the place where its bytes are.
    pub(crate) blobs: Vec<(Blob, BlobSource)>,
    /// The input of its MapReduces, which is split as it is uploaded.
    pub(crate) unsplit: Vec<UnsplitInput>,
    /// The blobs of the splits that have been uploaded.
    pub(crate) uploaded: Vec<Hash>,
}

impl PreparedJob {
    /// Reads the job's files and expands its arrays. This blocks.
    pub fn new(spec: JobSpec, context: LocalContext) -> Result<Self> {
        Self::build(spec, context, false)
    }

    /// Prepares a job for someone who may read nothing outside its base folder. That folder must
    /// hold no links. This blocks.
    pub fn confined(spec: JobSpec, attach_scripts: AttachScripts) -> Result<Self> {
        let context = LocalContext {
            stdin: &mut io::empty(),
            default_stdin: DefaultStdin::Empty,
            delivers_here: false,
            input_cache: None,
            attach_scripts,
        };
        Self::build(spec, context, true)
    }

    pub(super) fn build(
        mut spec: JobSpec,
        context: LocalContext,
        is_confined: bool,
    ) -> Result<Self> {
        let is_mapreduce =
            matches!(&spec.steps[..], [step] if step.name.is_empty() && step.mapreduce.is_some());
        (context.attach_scripts)(&mut spec)?;
        expand_steps(&mut spec)?;
        let spec = &spec;
        check_stdin_readers(spec)?;
        let confinement = is_confined.then(|| Confinement::of(spec)).transpose()?;
        let stager = FileStager::new(confinement, context.input_cache.clone());
        // A job that starts as a program may turn out to be an array, a workflow or a master.
        let kind = if is_mapreduce { JobKind::MapReduce } else { JobKind::Program };
        let mut builder = StepBuilder::new(kind, spec, context, stager)?;
        let steps = spec.steps.iter().enumerate().map(|(position, step)| {
            builder
                .build(position)
                .map_err(|why| if is_mapreduce { why } else { in_step(&step.name, why) })
        });
        let steps = steps.collect::<Result<Vec<_>>>()?;
        let program = &steps[0].template.program;
        let name = if program.code == Code::PassThrough { "mapreduce" } else { &program.name };
        let job = Job {
            name: spec.name.as_deref().unwrap_or(name).into(),
            queue: spec.queue.clone(),
            priority: spec.priority,
            view: Acl(spec.view.clone()),
            modify: Acl(spec.modify.clone()),
            require: spec.require.clone(),
            lifetime: spec.lifetime,
            queue_timeout: spec.queue_timeout,
            secrets: spec.secrets.clone(),
            report: spec.report.clone(),
            kind: builder.kind(),
            master_memory: spec.master_memory.unwrap_or(builder.master_memory()),
            steps,
        };
        let (stager, unsplit) = builder.finish();
        Ok(Self { job, blobs: stager.into_blobs(), unsplit, uploaded: Vec::new() })
    }

    pub(crate) fn submission(&self, key: SubmissionKey) -> Submit {
        let blobs = self.blobs.iter().map(|(blob, _)| blob.hash);
        let blobs = blobs.chain(self.uploaded.iter().copied()).collect();
        Submit { key, job: self.job.clone(), blobs }
    }

    /// The size of the blobs to upload, whether or not the cluster has them already.
    pub fn upload_bytes(&self) -> u64 {
        let unsplit = self.unsplit.iter().map(|input| input.local_bytes);
        self.blobs.iter().map(|(blob, _)| blob.size).chain(unsplit).sum()
    }

    /// The local files and the URLs that the step of maps at `position` is to read, until they
    /// are uploaded.
    pub fn map_inputs(&self, position: usize) -> impl Iterator<Item = &String> {
        self.unsplit
            .iter()
            .filter(move |input| input.step == position)
            .flat_map(UnsplitInput::names)
    }

    /// Reads the tasks in one of the pages of the job's steps.
    pub fn tasks(&self, page: &Content) -> Result<Vec<Task>> {
        codec::unpack(&self.read(page)?)
    }

    /// Reads a page that is part of the job.
    pub(crate) fn read(&self, page: &Content) -> Result<Bytes> {
        let blob = match page {
            Content::Inline(bytes) => return Ok(bytes.clone()),
            Content::Blob(blob) => blob,
        };
        let found = self.blobs.iter().find(|(staged, _)| staged == blob);
        let (_, origin) = found.ok_or_else(|| refusal!(NotFound, "not a page of this job"))?;
        origin.read_blocking(0, blob.size as usize)
    }
}

/// A list of items uses standard input up, and whatever read it next would find it empty.
fn check_stdin_readers(spec: &JobSpec) -> Result<()> {
    let steps = || spec.steps.iter();
    let lists = steps().filter(|step| step.item_list() == Some(&FileOrStdin::Stdin)).count();
    let streams = steps().filter(|step| step.stdin == Some(FileOrStdin::Stdin)).count();
    if lists > 0 && lists + streams > 1 {
        refuse!(
            Invalid,
            "standard input can be read only once, and a list of items is not its only reader\n\
             help: put the list in a file"
        );
    }
    Ok(())
}

/// Standard input that has been read to its end, and is ready to upload.
pub struct StagedStdin {
    content: Content,
    blobs: Vec<(Blob, BlobSource)>,
}

impl StagedStdin {
    /// Reads `source` to its end. This blocks.
    pub fn read(source: &mut dyn Read) -> Result<Self> {
        let mut stager = FileStager::default();
        let content = stager.stream(source, &"standard input")?;
        Ok(Self { content, blobs: stager.into_blobs() })
    }
}

impl Client {
    /// Stores those of the job's files that the cluster lacks. `progress` is told how many of
    /// [`PreparedJob::upload_bytes`] are done.
    pub async fn upload(
        &self,
        job: &mut PreparedJob,
        progress: &(dyn Fn(u64) + Send + Sync),
    ) -> Result<()> {
        let mut done = 0;
        for input in std::mem::take(&mut job.unsplit) {
            let before = done;
            done += input.local_bytes;
            input.add_tasks(self, job, &|read| progress(before + read)).await?;
        }
        self.upload_blobs(&job.blobs, &|sent| progress(done + sent)).await
    }

    /// Starts one application for an [uploaded](Self::upload) job, however often the call has to
    /// be repeated.
    pub async fn submit(&self, job: &PreparedJob) -> Result<AppId> {
        self.submit_as(u128::from_le_bytes(creel_os::random()).into(), job).await
    }

    /// Starts an application, or returns the one that this user has submitted with `key` already.
    pub async fn submit_as(&self, key: SubmissionKey, prepared: &PreparedJob) -> Result<AppId> {
        self.call(prepared.submission(key)).await
    }

    /// Gives standard input to an application that takes it on demand.
    pub async fn supply_stdin(&self, app: AppId, stdin: StagedStdin) -> Result<()> {
        self.upload_blobs(&stdin.blobs, &|_| ()).await?;
        self.call(SupplyStdin { app, content: stdin.content }).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::StepSpec;

    #[test]
    fn a_specification_whose_steps_cannot_run_in_order_is_refused() {
        for steps in [vec![], vec![StepSpec { after: vec![0], ..StepSpec::default() }]] {
            let spec = JobSpec { steps, ..JobSpec::default() };
            let refusal = PreparedJob::confined(spec, &|_| Ok(())).err().unwrap();
            assert!(refusal.message.contains("at least one step"), "{refusal}");
        }
    }
}
