//! Prints the tasks of an array or a workflow: each one's streams whole, in the order of the items.

use creel_model::{AppId, Content, Result};
use serde::{Deserialize, Serialize};

use super::{Channel, Observer, order::InOrder};
use crate::Client;

/// What one task has to print.
#[derive(Serialize, Deserialize)]
pub struct Printout {
    /// Goes before each line.
    pub tag: Option<String>,
    /// By [`Channel`].
    pub streams: [Option<Content>; 2],
}

pub struct Printer<'a> {
    client: &'a Client,
    app: AppId,
    order: InOrder<Printout>,
}

impl<'a> Printer<'a> {
    pub fn new(client: &'a Client, app: AppId) -> Self {
        Self { client, app, order: InOrder::new() }
    }

    pub async fn add(
        &mut self,
        id: u64,
        task: Printout,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        if let Some(task) = self.order.push(id, task)? {
            self.print(task, observer).await?;
            self.print_ready(observer).await?;
        }
        Ok(())
    }

    /// Prints what was waiting for tasks that did not finish.
    pub async fn finish(&mut self, observer: &mut dyn Observer) -> Result<()> {
        self.order.close_gaps();
        self.print_ready(observer).await
    }

    async fn print_ready(&mut self, observer: &mut dyn Observer) -> Result<()> {
        while let Some(task) = self.order.pop()? {
            self.print(task, observer).await?;
        }
        Ok(())
    }

    async fn print(&self, task: Printout, observer: &mut dyn Observer) -> Result<()> {
        for (channel, content) in Channel::BOTH.into_iter().zip(&task.streams) {
            let Some(content) = content else { continue };
            let mut mid_line = false;
            let write = |bytes: &[u8]| {
                let Some(tag) = &task.tag else { return observer.write(channel, bytes) };
                for line in bytes.split_inclusive(|byte| *byte == b'\n') {
                    if !mid_line {
                        observer.write(channel, tag.as_bytes())?;
                        observer.write(channel, b"\t")?;
                    }
                    observer.write(channel, line)?;
                    mid_line = !line.ends_with(b"\n");
                }
                Ok(())
            };
            self.client.download(self.app, content, 0, write).await?;
            if mid_line {
                observer.write(channel, b"\n")?;
            }
        }
        Ok(())
    }
}
