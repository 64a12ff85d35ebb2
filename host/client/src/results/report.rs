//! A table of an application's results, with a row for each task in the order of the items.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use creel_model::journal::TaskResult;
use creel_model::wire::user::GetJob;
use creel_model::{AppId, Content, Context, Job, JobKind, Result, TaskName, refuse};
use serde_json::Value;

use super::destination::Destination;
use super::reorder::{ReorderBuffer, TaskPlace};
use super::stream::{Producer, ResultStream};
use super::submitted_job::SubmittedJob;
use super::tasks::TaskRow;
use crate::client::Client;

/// The columns that come before the named values, and those that come after them.
const FIRST_COLUMNS: [&str; 3] = ["step", "index", "item"];
const LAST_COLUMNS: [&str; 8] =
    ["state", "exit_code", "cause", "seconds", "fuel", "peak_memory", "cached", "stdout"];
/// Rows are passed on once they come to this much.
const CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReportFormat {
    Csv,
    JsonLines,
}

impl ReportFormat {
    pub fn of_path(path: &str) -> Result<Self> {
        match Path::new(&path.to_lowercase()).extension().and_then(|it| it.to_str()) {
            Some("csv") => Ok(Self::Csv),
            Some("jsonl") => Ok(Self::JsonLines),
            _ => refuse!(Invalid, "a report's name ends in .csv or .jsonl, and {path:?} does not"),
        }
    }
}

struct ReportWriter<'a> {
    format: ReportFormat,
    /// The names of all the steps, each once and in lower case.
    names: Vec<String>,
    columns: Vec<String>,
    text: String,
    sink: &'a mut (dyn FnMut(&[u8]) -> Result<()> + Send),
}

impl<'a> ReportWriter<'a> {
    fn new(
        job: &Job,
        format: ReportFormat,
        sink: &'a mut (dyn FnMut(&[u8]) -> Result<()> + Send),
    ) -> Self {
        let (mut names, mut columns) = (Vec::new(), Vec::from(FIRST_COLUMNS.map(String::from)));
        for step in &job.steps {
            for (name, key) in step.delivery.names.iter().zip(name_keys(&step.delivery.names)) {
                if names.contains(&key) {
                    continue;
                }
                let mut column = name.clone();
                let is_taken = |column: &str| {
                    let mut taken = columns.iter().map(String::as_str).chain(LAST_COLUMNS);
                    taken.any(|taken| taken.eq_ignore_ascii_case(column))
                };
                while is_taken(&column) {
                    column.insert_str(0, "param_");
                }
                columns.push(column);
                names.push(key);
            }
        }
        columns.extend(LAST_COLUMNS.map(String::from));
        let mut writer = Self { format, names, columns, text: String::new(), sink };
        if format == ReportFormat::Csv {
            writer.write_cells(writer.columns.iter().map(|name| name.as_str().into()).collect());
        }
        writer
    }

    fn write_row(&mut self, row: TaskRow, stdout: &Content) -> Result<()> {
        let stdout = match stdout {
            Content::Inline(bytes) if row.exit_code.is_some() => {
                let line = bytes.strip_suffix(b"\n").map(|it| it.strip_suffix(b"\r").unwrap_or(it));
                Some(String::from_utf8_lossy(line.unwrap_or(bytes)))
            }
            _ => None,
        };
        let mut cells = vec![row.step.into(), row.index.into(), row.item.into()];
        cells.resize(cells.len() + self.names.len(), Value::Null);
        let (names, values): (Vec<_>, Vec<_>) = row.values.into_iter().unzip();
        for (key, value) in name_keys(&names).zip(values) {
            if let Some(at) = self.names.iter().position(|known| *known == key) {
                cells[FIRST_COLUMNS.len() + at] = value.into();
            }
        }
        cells.extend([
            row.state.to_string().into(),
            row.exit_code.into(),
            row.cause.map(|cause| cause.to_string()).into(),
            row.seconds.into(),
            row.fuel.into(),
            row.peak_memory.into(),
            row.cached.into(),
            stdout.into(),
        ]);
        self.write_cells(cells);
        if self.text.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    fn write_cells(&mut self, cells: Vec<Value>) {
        let (text, is_csv) = (&mut self.text, self.format == ReportFormat::Csv);
        text.extend((!is_csv).then_some('{'));
        for (at, cell) in cells.iter().enumerate() {
            text.extend((at > 0).then_some(','));
            match cell {
                _ if !is_csv => _ = write!(text, "{}:{cell}", Value::from(&*self.columns[at])),
                Value::Null => {}
                Value::String(cell) => write_csv_text(text, cell),
                Value::Number(number)
                    if let Some(seconds) = number.as_f64().filter(|_| number.is_f64()) =>
                {
                    _ = write!(text, "{seconds}");
                }
                _ => _ = write!(text, "{cell}"),
            }
        }
        text.push_str(if is_csv { "\n" } else { "}\n" });
    }

    fn flush(&mut self) -> Result<()> {
        (self.sink)(self.text.as_bytes()).map(|()| self.text.clear())
    }
}

/// Tells each of a step's names from the others, even if its table has two columns with one name.
fn name_keys(names: &[String]) -> impl Iterator<Item = String> {
    names.iter().enumerate().map(|(at, name)| {
        let repeats =
            names[..at].iter().filter(|earlier| earlier.eq_ignore_ascii_case(name)).count();
        name.to_lowercase() + &"\n".repeat(repeats)
    })
}

/// A spreadsheet would run a text that starts like a formula, so such a text gets an apostrophe first.
fn write_csv_text(csv: &mut String, text: &str) {
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number;
    let mark = if is_formula { "'" } else { "" };
    match text.contains(['"', ',', ';', '\t', '\r', '\n']) {
        true => _ = write!(csv, "\"{mark}{}\"", text.replace('"', "\"\"")),
        false => csv.extend([mark, text]),
    }
}

impl Client {
    /// Gives `sink` the report on the results that an application has so far.
    pub async fn report(
        &self,
        app: AppId,
        format: ReportFormat,
        sink: &mut (dyn FnMut(&[u8]) -> Result<()> + Send),
    ) -> Result<()> {
        let job = self.call(GetJob(app)).await?;
        let mut submitted = SubmittedJob::new(self, app, &job);
        let mut running = submitted.running_rows(None).await?;
        let mut results = ResultStream::new(submitted, 0, false);
        let mut writer = ReportWriter::new(&job, format, sink);
        let mut order = ReorderBuffer::new(job.steps.len());
        // The tasks of a user's own master are in no list, so they are sorted by their indexes.
        let mut unlisted = BTreeMap::new();
        let mut write = async |job: &mut SubmittedJob<'_>, (step, position): TaskPlace, result| {
            let Some(result): Option<TaskResult> = result else {
                let id = job.ids(step).start + position - 1;
                let row = running.remove(&(step, id)).or(job.waiting_row(step, id).await?);
                let row =
                    row.unwrap_or_else(|| TaskRow::waiting(String::new(), TaskName::of_program()));
                return writer.write_row(row, &Content::default());
            };
            let stdout = result.outcome.stdout.clone();
            writer.write_row(job.finished_row(step, result).await?, &stdout)
        };
        while let Some(mut result) = results.next_result().await? {
            result.task.outcome.stderr = Content::default();
            result.task.outcome.outputs.clear();
            let (place, name) = ((result.step, result.position), &result.task.name);
            if !job.kind.is_built_in() {
                let key = (name.index, name.id);
                unlisted
                    .extend((result.producer != Producer::Master).then_some((key, result.task)));
                continue;
            }
            if let Some(task) = order.push(&job.steps, place, result.task)? {
                write(&mut results.job, place, Some(task)).await?;
            }
            while let Some((place, task)) = order.pop(&job.steps)? {
                write(&mut results.job, place, Some(task)).await?;
            }
        }
        while let Some((place, task)) = order.pop_any(&job.steps)? {
            write(&mut results.job, place, task).await?;
        }
        if job.kind == JobKind::Program && unlisted.is_empty() {
            write(&mut results.job, (0, 1), None).await?;
        }
        for task in unlisted.into_values() {
            write(&mut results.job, (0, 1), Some(task)).await?;
        }
        writer.flush()
    }

    /// Writes the report to a file, which appears whole or not at all.
    pub async fn write_report(
        &self,
        app: AppId,
        folder: &mut Destination,
        path: &str,
    ) -> Result<()> {
        let writing = || format!("write {path}");
        let (format, mut file) =
            (ReportFormat::of_path(path)?, folder.create(path, path).context(writing)?);
        Box::pin(self.report(app, format, &mut |bytes| file.write(bytes).context(writing))).await?;
        file.finish().context(writing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers() {
        let cell = |text| {
            let mut csv = String::new();
            write_csv_text(&mut csv, text);
            csv
        };
        assert_eq!(["=1+1", " @A1", "-O2", "-inf"].map(cell), ["'=1+1", "' @A1", "'-O2", "'-inf"]);
        assert_eq!(
            ["-1.5e-3", "a=b", "x;=1", "=\"a\"\n"].map(cell),
            ["-1.5e-3", "a=b", "\"x;=1\"", "\"'=\"\"a\"\"\n\""]
        );
    }
}
