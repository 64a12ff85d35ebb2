//! Which of the files in a journal are an application's outputs. The journal may come from an
//! untrusted master, so only what the job declared counts.

use std::collections::HashMap;

use creel_model::{AppId, Content, File, FolderEntry, Hash, Job, JobKind, Result, Source};
use creel_model::{TaskPath, codec};

use crate::Client;

/// Gives `each` the files among `outputs` that were declared, and the folders, with no content.
pub async fn walk(
    client: &Client,
    app: AppId,
    outputs: &[File],
    declared: &[TaskPath],
    mut each: impl AsyncFnMut(&TaskPath, Option<&Content>) -> Result<()>,
) -> Result<()> {
    let mut offer = async |path: &TaskPath, content: Option<&Content>| {
        let is_declared = declared.iter().any(|wanted| wanted.contains(path));
        if is_declared { each(path, content).await } else { Ok(()) }
    };
    for File { path, source, .. } in outputs {
        let pages = match source {
            Source::File(content) => {
                offer(path, Some(content)).await?;
                continue;
            }
            Source::Folder(pages) => pages,
        };
        if !declared.iter().any(|wanted| wanted.contains(path) || path.contains(wanted)) {
            continue;
        }
        offer(path, None).await?;
        for page in pages {
            for entry in codec::unpack::<FolderEntry>(&client.read(app, page).await?)? {
                offer(&path.join(&entry.path), entry.content.as_ref()).await?;
            }
        }
    }
    Ok(())
}

/// The inputs of a user's own master that lie under its outputs. Its tasks return those whether or
/// not they changed them, so that the master can pass a folder on whole.
#[derive(Default)]
pub struct MasterInputs {
    files: HashMap<TaskPath, Hash>,
}

impl MasterInputs {
    pub async fn of(client: &Client, app: AppId, job: &Job) -> Result<Self> {
        let (mut files, given) = (HashMap::new(), &job.steps[0].template.invocation);
        let note = async |path: &TaskPath, content: Option<&Content>| {
            files.extend(content.map(|content| (path.clone(), hash(content))));
            Ok(())
        };
        if job.kind == JobKind::Master {
            walk(client, app, &given.inputs, &given.outputs, note).await?;
        }
        Ok(Self { files })
    }

    /// Whether a task's output is only the input that the job was submitted with.
    pub fn has(&self, path: &TaskPath, content: Option<&Content>) -> bool {
        self.files.get(path).is_some_and(|given| Some(*given) == content.map(hash))
    }
}

fn hash(content: &Content) -> Hash {
    match content {
        Content::Inline(bytes) => Hash::of(bytes),
        Content::Blob(blob) => blob.hash,
    }
}
