//! Writes results into a [`Destination`]. The journal may come from an untrusted master, so only
//! what the job declared is written.

use std::collections::HashMap;

use creel_model::{AppId, Content, File, FolderEntry, Refusal, Result, Source, TaskName, TaskPath};
use creel_model::{codec, refuse};

use super::destination::{Arriving, Destination, PathKey};
use crate::Client;

/// How many undelivered results are named. A full disk would otherwise name them all.
const PROBLEMS: usize = 20;

/// One task's outputs, and where they may go.
pub struct Parcel<'a> {
    pub outputs: &'a [File],
    pub declared: &'a [TaskPath],
    /// The folder, inside the destination, to put them in.
    pub under: &'a TaskPath,
    /// The step and the task, if no other task of that step may write the same file.
    pub exclusive: Option<(usize, &'a TaskName)>,
}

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

pub struct Courier<'a> {
    client: &'a Client,
    app: AppId,
    destination: Destination,
    /// The id and index of the task that each exclusive file came from.
    written: HashMap<PathKey, (u64, u64)>,
    /// One result that cannot be written does not hold up the others.
    pub problems: Vec<Refusal>,
}

impl<'a> Courier<'a> {
    pub fn new(client: &'a Client, app: AppId, destination: Destination) -> Self {
        Self { client, app, destination, written: HashMap::new(), problems: Vec::new() }
    }

    pub async fn deliver(&mut self, parcel: Parcel<'_>) -> Result<()> {
        let (client, app) = (self.client, self.app);
        let write = async |path: &TaskPath, content: Option<&Content>| {
            self.entry(&parcel, path, content).await;
            Ok(())
        };
        walk(client, app, parcel.outputs, parcel.declared, write).await
    }

    /// Writes a standard stream to the file that the job names for it.
    pub async fn stream(&mut self, path: &str, content: &Content) {
        let file = self.destination.create_for_stream(path);
        let written = self.fill(file, content).await;
        self.note(written);
    }

    async fn entry(&mut self, parcel: &Parcel<'_>, path: &TaskPath, content: Option<&Content>) {
        let path = parcel.under.join(path);
        let written = match content {
            None => self.destination.create_folder(&path),
            Some(content) => {
                let claimed = self.claim(parcel, &path);
                let file = claimed.and_then(|()| self.destination.create(path.as_str()));
                self.fill(file, content).await
            }
        };
        self.note(written);
    }

    fn claim(&mut self, parcel: &Parcel, path: &TaskPath) -> Result<()> {
        let Some((step, task)) = parcel.exclusive else { return Ok(()) };
        let owner = self.written.entry(PathKey::of(step, path.as_str()));
        let (id, index) = *owner.or_insert((task.id, task.index));
        if id != task.id {
            refuse!(
                Invalid,
                "tasks {index} and {} both wrote {path}; the file here is task {index}'s\n\
                 help: have each task name its files after its item",
                task.index
            );
        }
        Ok(())
    }

    async fn fill(&self, file: Result<Arriving>, content: &Content) -> Result<()> {
        let mut file = file?;
        self.client.download(self.app, content, 0, |bytes| file.write(bytes)).await?;
        file.finish()
    }

    fn note(&mut self, written: Result<()>) {
        if self.problems.len() < PROBLEMS {
            self.problems.extend(written.err());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use creel_model::{ClusterId, Visibility};
    use creel_net::{Dial, Stream};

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
        let mut courier =
            Courier::new(&client, app, Destination::open(folder.path(), true).unwrap());
        let (declared, under) = (&[path("out")], &path(""));
        courier.deliver(Parcel { outputs, declared, under, exclusive: None }).await.unwrap();

        let count = |below| std::fs::read_dir(folder.path().join(below)).unwrap().count();
        assert_eq!((count(""), count("out"), courier.problems), (1, 2, vec![]));
    }
}
