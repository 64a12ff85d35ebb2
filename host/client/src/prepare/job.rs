//! A job whose files have been read, and how it is uploaded and submitted.

use std::io::{self, Read};

use creel_model::wire::user::{SubmissionKey, Submit, SupplyStdin};
use creel_model::{Acl, AppId, Blob, Content, Hash, Job, JobKind, Result, Task};
use creel_model::{codec, refusal, refuse};
use creel_rpc::blob::BlobSource;

use super::confine::Confinement;
use super::context::{DefaultStdin, LocalContext};
use super::{stager::FileStager, steps::StepBuilder};
use crate::client::Client;
use crate::spec::{FileOrStdin, ItemSource, JobSpec};

/// A job that is ready to upload and submit.
pub struct PreparedJob {
    pub job: Job,
    /// The blobs that are still to be uploaded, each with the place where its bytes are.
    pub(crate) blobs: Vec<(Blob, BlobSource)>,
    /// The job's other blobs, which were uploaded while it was prepared.
    pub(crate) uploaded: Vec<Hash>,
}

impl PreparedJob {
    /// Reads the job's files and expands its arrays. This blocks.
    pub fn new(spec: &JobSpec, context: LocalContext) -> Result<Self> {
        Self::build(JobKind::Program, spec, context, None)
    }

    /// Prepares a job for someone who may read nothing outside its base folder. That folder must
    /// hold no links. This blocks.
    pub fn confined(spec: &JobSpec) -> Result<Self> {
        Self::without_stdin(JobKind::Program, spec, Some(Confinement::of(spec)?))
    }

    /// Prepares the steps of a MapReduce, which have no tasks yet.
    pub(crate) fn mapreduce(spec: &JobSpec) -> Result<Self> {
        Self::without_stdin(JobKind::MapReduce, spec, None)
    }

    fn without_stdin(
        kind: JobKind,
        spec: &JobSpec,
        confinement: Option<Confinement>,
    ) -> Result<Self> {
        let stdin = &mut io::empty();
        let context = LocalContext {
            stdin,
            default_stdin: DefaultStdin::Empty,
            delivers_here: false,
            input_cache: None,
        };
        Self::build(kind, spec, context, confinement)
    }

    /// A job that starts as [`JobKind::Program`] may turn out to be an array, a workflow or a
    /// master.
    fn build(
        kind: JobKind,
        spec: &JobSpec,
        context: LocalContext,
        confinement: Option<Confinement>,
    ) -> Result<Self> {
        check_step_order(spec)?;
        check_stdin_readers(spec)?;
        let stager = FileStager::new(confinement, context.input_cache.clone());
        let mut builder = StepBuilder::new(kind, spec, context, stager);
        let steps = spec.steps.iter().enumerate().map(|(position, step)| {
            builder.build(position).map_err(|mut refusal| {
                if !step.name.is_empty() {
                    refusal.message = format!("step `{}`: {refusal}", step.name);
                }
                refusal
            })
        });
        let steps = steps.collect::<Result<Vec<_>>>()?;
        let job = Job {
            name: spec.name.as_ref().unwrap_or(&steps[0].template.program.name).clone(),
            queue: spec.queue.clone(),
            priority: spec.priority,
            view: Acl(spec.view.clone()),
            modify: Acl(spec.modify.clone()),
            require: spec.require.clone(),
            lifetime: spec.lifetime,
            queue_timeout: spec.queue_timeout,
            secrets: spec.secrets.clone(),
            kind: builder.kind(),
            master_memory: spec.master_memory.unwrap_or(builder.master_memory()),
            steps,
        };
        Ok(Self { job, blobs: builder.into_stager().into_blobs(), uploaded: Vec::new() })
    }

    pub(crate) fn submission(&self, key: SubmissionKey) -> Submit {
        let blobs = self.blobs.iter().map(|(blob, _)| blob.hash);
        let blobs = blobs.chain(self.uploaded.iter().copied()).collect();
        Submit { key, job: self.job.clone(), blobs }
    }

    /// The size of the blobs to upload, whether or not the cluster has them already.
    pub fn upload_bytes(&self) -> u64 {
        self.blobs.iter().map(|(blob, _)| blob.size).sum()
    }

    /// Reads the tasks in one of the pages of the job's steps.
    pub fn tasks(&self, page: &Content) -> Result<Vec<Task>> {
        let blob = match page {
            Content::Inline(bytes) => return codec::unpack(bytes),
            Content::Blob(blob) => blob,
        };
        let found = self.blobs.iter().find(|(staged, _)| staged == blob);
        let (_, origin) = found.ok_or_else(|| refusal!(NotFound, "not a page of this job"))?;
        codec::unpack(&origin.read_blocking(0, blob.size as usize)?)
    }
}

fn check_step_order(spec: &JobSpec) -> Result<()> {
    let mut steps = spec.steps.iter().zip(0..);
    let looks_ahead = steps.any(|(step, position)| step.after.iter().any(|it| *it >= position));
    if spec.steps.is_empty() || looks_ahead {
        refuse!(Invalid, "a job needs at least one step, and a step can only follow earlier ones");
    }
    Ok(())
}

/// A list of items uses standard input up, and whatever read it next would find it empty.
fn check_stdin_readers(spec: &JobSpec) -> Result<()> {
    let steps = || spec.steps.iter();
    let lists =
        steps().filter(|it| matches!(it.items, Some(ItemSource::Lines(FileOrStdin::Stdin))));
    let lists = lists.count();
    let streams = steps().filter(|step| step.stdin == Some(FileOrStdin::Stdin)).count();
    if lists > 0 && lists + streams > 1 {
        refuse!(
            Invalid,
            "standard input can be read only once, and `each-line` is not its only reader\n\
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
        job: &PreparedJob,
        progress: &(dyn Fn(u64) + Send + Sync),
    ) -> Result<()> {
        self.upload_blobs(&job.blobs, progress).await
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
            let refusal = PreparedJob::confined(&spec).err().unwrap();
            assert!(refusal.message.contains("at least one step"), "{refusal}");
        }
    }
}
