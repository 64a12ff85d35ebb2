//! Prints the tasks of an array or a workflow: each one's streams whole, in the order of the items
//! unless its step is unordered.

use creel_model::{AppId, Content, Result, Step};
use serde::{Deserialize, Serialize};

use super::observer::{Observer, StdStream};
use super::reorder::{ReorderBuffer, TaskPlace};
use crate::client::Client;

/// What one task has to print.
#[derive(Default, Serialize, Deserialize)]
pub struct Printout {
    /// The text to put before each line, if there is any.
    pub tag: Option<String>,
    /// The content of each [`StdStream`], or `None` for one that has nothing to print.
    pub streams: [Option<Content>; 2],
}

pub struct TaskPrinter<'a> {
    client: &'a Client,
    app: AppId,
    order: ReorderBuffer<Printout>,
}

impl<'a> TaskPrinter<'a> {
    pub fn new(client: &'a Client, app: AppId, steps: usize) -> Self {
        Self { client, app, order: ReorderBuffer::new(steps) }
    }

    /// Prints a task if it is its turn, with any that were waiting for it. Otherwise it is held.
    pub async fn add(
        &mut self,
        steps: &[Step],
        place: TaskPlace,
        mut task: Printout,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        if steps[place.0].delivery.unordered {
            self.print(std::mem::take(&mut task), observer).await?;
        }
        if let Some(task) = self.order.push(steps, place, task)? {
            self.print(task, observer).await?;
        }
        while let Some((_, task)) = self.order.pop(steps)? {
            self.print(task, observer).await?;
        }
        Ok(())
    }

    /// Prints what was waiting for tasks that did not finish.
    pub async fn finish(&mut self, steps: &[Step], observer: &mut dyn Observer) -> Result<()> {
        while !self.order.is_empty()
            && let Some((_, task)) = self.order.pop_any(steps)?
        {
            self.print(task.unwrap_or_default(), observer).await?;
        }
        Ok(())
    }

    async fn print(&self, task: Printout, observer: &mut dyn Observer) -> Result<()> {
        for (stream, content) in StdStream::BOTH.into_iter().zip(&task.streams) {
            let Some(content) = content else { continue };
            let mut mid_line = false;
            let mut write = |bytes: &[u8]| {
                let Some(tag) = &task.tag else { return observer.write(stream, bytes) };
                for line in lines_with_ends(bytes) {
                    if !mid_line {
                        observer.write(stream, tag.as_bytes())?;
                        observer.write(stream, b"\t")?;
                    }
                    observer.write(stream, line)?;
                    mid_line = !line.ends_with(b"\n");
                }
                Ok(())
            };
            match content {
                Content::Inline(bytes) => write(bytes)?,
                // Unboxed, this large future would be copied for every task.
                Content::Blob(_) => {
                    Box::pin(self.client.download(self.app, content, 0, write)).await?
                }
            }
            if mid_line {
                observer.write(stream, b"\n")?;
            }
        }
        Ok(())
    }
}

/// Splits `bytes` after each line feed.
fn lines_with_ends(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1);
        bytes.split_off(..length).filter(|line| !line.is_empty())
    })
}
