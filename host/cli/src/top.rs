//! `creel top`: the cluster, its queues, its live applications and their running tasks on one screen.

use std::io::{self, IsTerminal, Read};
use std::{thread, time::Duration};

use creel_client::{Client, TaskRow};
use creel_model::units::{Fuel, Size, Span, Vcores};
use creel_model::wire::user::{ListApps, ListNodes, ListQueues};
use creel_model::{AppId, Result, TaskCounts};
use creel_model::{AppState, AppStatus, Context, NodeState, NodeStatus, QueueStatus, Resource};
use crossterm::terminal::{self as screen, Clear, ClearType};
use crossterm::{cursor, queue};
use tokio::sync::oneshot;

use crate::terminal::{self, escaped, or_blank, row};
use crate::{overview, report, signals::StopSignals, table::TextTable};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const METER_WIDTH: usize = 20;
/// Running tasks are shown for this many of the oldest applications that have containers.
const INSPECTED_APPS: usize = 32;

#[derive(clap::Args)]
pub struct Top {
    /// Print it once and return, as it does when not on a terminal
    #[arg(long)]
    once: bool,
}

impl Top {
    pub async fn run(self, client: &Client) -> Result<()> {
        if self.once || !io::stdout().is_terminal() {
            return terminal::print(frame(client, ListApps::PAGE).await?);
        }
        let mut stops = StopSignals::listen()?;
        let screen = Screen::open().context(|| "take over the terminal")?;
        let refresh = async {
            loop {
                let rows = screen::size().map_or(0, |(_, rows)| rows.into());
                let rows = if rows == 0 { 24 } else { rows };
                let text = match frame(client, rows).await {
                    Err(away) if away.is_transient() => escaped(away),
                    text => text?,
                };
                screen.draw(&text, rows).context(|| "draw on the terminal")?;
                tokio::time::sleep(REFRESH_INTERVAL).await;
            }
        };
        tokio::select! {
            failure = refresh => failure,
            Ok(()) = quit_key() => Ok(()),
            _ = stops.next() => Ok(()),
        }
    }
}

/// The terminal's alternate screen. Dropping it puts everything back.
struct Screen;

impl Screen {
    fn open() -> io::Result<Self> {
        screen::enable_raw_mode()?;
        // From here on, a failure drops this value, which leaves raw mode.
        let opened = Self;
        queue!(io::stdout(), screen::EnterAlternateScreen, screen::DisableLineWrap, cursor::Hide)?;
        Ok(opened)
    }

    fn draw(&self, text: &str, rows: usize) -> io::Result<()> {
        let mut out = Vec::new();
        for (line, row) in text.lines().take(rows - 1).chain(["q quits"]).zip(0..) {
            queue!(out, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            out.extend(line.as_bytes());
        }
        queue!(out, Clear(ClearType::FromCursorDown))?;
        terminal::write_out(&out).map_err(io::Error::other)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let leave = screen::LeaveAlternateScreen;
        crossterm::execute!(io::stdout(), cursor::Show, screen::EnableLineWrap, leave).ok();
        screen::disable_raw_mode().ok();
    }
}

/// Resolves when the user presses `q` or Ctrl-C, which in raw mode arrives as a byte.
fn quit_key() -> oneshot::Receiver<()> {
    let (pressed, key) = oneshot::channel();
    thread::spawn(|| {
        let mut keys = io::stdin().lock().bytes().map_while(Result::ok);
        keys.any(|key| matches!(key, b'q' | b'Q' | b'\x03')).then(|| pressed.send(()))
    });
    key
}

/// Returns the text of one screen, with at most `rows` applications and a third as many queues.
async fn frame(client: &Client, rows: usize) -> Result<String> {
    let states = vec![AppState::Accepted, AppState::Running];
    let live = client.list(ListApps { states, limit: Some(rows), ..ListApps::default() });
    let (nodes, mut queues, apps) =
        tokio::try_join!(client.call(ListNodes), client.call(ListQueues), live)?;
    let summary = summary(&nodes, &queues);
    if queues.len() > rows / 3 {
        queues.retain(|queue| queue.running_apps + queue.waiting_apps > 0);
        queues.truncate(rows / 3);
    }
    let (queues, tasks) = (overview::queue_table(&queues), task_table(client, &apps, rows).await);
    Ok(format!("{summary}\n\n{queues}\n{}{tasks}", app_table(&apps)))
}

/// Lists the tasks that have been running longest. An application that has gone meanwhile has none.
async fn task_table(client: &Client, apps: &[AppStatus], rows: usize) -> String {
    // An application's own counts lag behind its containers, and a user's master may report none.
    let busy = apps.iter().rev().filter(|app| app.containers > 0);
    let lists = busy.take(INSPECTED_APPS).map(async |app| {
        let tasks = client.running_tasks(app.id, None).await.unwrap_or_default();
        tasks.into_iter().map(|task| (app.id, task))
    });
    let mut tasks = Vec::from_iter(futures::future::join_all(lists).await.into_iter().flatten());
    if tasks.is_empty() {
        return String::new();
    }
    tasks.sort_by(|(_, a), (_, b)| b.seconds.unwrap_or(0.0).total_cmp(&a.seconds.unwrap_or(0.0)));
    let row = |(app, task): (AppId, TaskRow)| {
        row![
            app,
            task.step,
            task.index,
            report::describe_state(&task),
            or_blank(task.node),
            or_blank(task.seconds.map(|seconds| Span(Duration::from_secs(seconds as u64)))),
            or_blank(task.fuel.map(Fuel)),
            or_blank(task.peak_memory.map(Size)),
            report::describe_item(&task.item, &task.values),
        ]
    };
    let headings = ["ID", "STEP", "TASK", "STATE", "NODE", "TIME", "FUEL", "MEMORY", "ITEM"];
    format!("\n{}", TextTable::new(headings, tasks.into_iter().take(rows).map(row)))
}

fn summary(nodes: &[NodeStatus], queues: &[QueueStatus]) -> String {
    let running = || nodes.iter().filter(|node| node.state == NodeState::Running);
    let all: Resource = nodes.iter().map(NodeStatus::usable).sum();
    let used: Resource = nodes.iter().map(|node| node.used).sum();
    let top_level = || queues.iter().filter(|queue| queue.name.parent().is_none());
    format!(
        "nodes   {} of {} running\n\
         apps    {} running, {} waiting, in {} containers\n\
         vcores  {} {} of {}\n\
         memory  {} {} of {}",
        running().count(),
        nodes.len(),
        top_level().map(|queue| queue.running_apps).sum::<u64>(),
        top_level().map(|queue| queue.waiting_apps).sum::<u64>(),
        nodes.iter().map(|node| node.containers).sum::<u64>(),
        meter(used.millicores, all.millicores),
        Vcores(used.millicores),
        Vcores(all.millicores),
        meter(used.memory, all.memory),
        Size(used.memory),
        Size(all.memory),
    )
}

fn meter(part: u64, whole: u64) -> String {
    let filled = (part as f64 / whole.max(1) as f64 * METER_WIDTH as f64).ceil() as usize;
    format!("[{:<METER_WIDTH$}]", "|".repeat(filled.min(METER_WIDTH)))
}

fn app_table(apps: &[AppStatus]) -> String {
    let now = creel_os::now();
    let row = |app: &AppStatus| {
        let TaskCounts { total, succeeded, failed, .. } = app.tasks;
        let age = Span(Duration::from_secs((now - app.submitted).as_secs()));
        let name = creel_model::clip(app.name.clone(), 24);
        let tasks = format!("{}/{total}", succeeded.saturating_add(failed));
        let vcores = Vcores(app.held.millicores);
        row![app.id, name, app.user, app.queue, app.state, tasks, failed, vcores, age]
    };
    let headings = ["ID", "NAME", "USER", "QUEUE", "STATE", "TASKS", "FAILED", "VCORES", "AGE"];
    TextTable::new(headings, apps.iter().map(row)).to_string()
}
