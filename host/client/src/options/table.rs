//! Every option of a job, declared once for all the front ends that read text.
//!
//! To add an option, give [`StepSpec`](crate::StepSpec) or [`JobSpec`](crate::JobSpec) a field and
//! add a row here. The row makes it a flag with its help, a key in job files, and a key over REST.
//! If the cluster needs the value, `prepare/job.rs` or `prepare/steps.rs` must put it in the job.
//!
//! An option can be given in three places, which are applied in this order: the top of a job file,
//! one of its steps, and the command line. So a setter that assigns lets the last of them win, and
//! a setter that extends a list adds them up.

use std::str::FromStr;

use creel_items::Param;
use creel_model::units::{Fuel, Size, Span, Vcores};
use creel_model::{CacheMode, Refusal, Result, Visibility, refusal};
use serde::{Deserialize, de::IntoDeserializer};

use super::definition::ValueForm::{
    Amount, CommaList, Integer, List, OptionalList, Params, Switch, Text,
};
use super::definition::{OptionDefinition, job_option, parse_integer, step_option};
use super::mapreduce::MAPREDUCE;
use crate::results::ReportFormat;
use crate::spec::{FileOrStdin, InputSpec, ItemSource};

/// The options under their headings, in the order in which help shows them.
pub const OPTION_SECTIONS: [(&str, &[OptionDefinition]); 7] = [
    ("MapReduce", MAPREDUCE),
    ("Limits for each task", LIMITS),
    ("Files and environment", FILES),
    ("Python scripts", PYTHON),
    ("Arrays", ARRAYS),
    ("Running only what changed", REUSE),
    ("The application", APPLICATION),
];

const LIMITS: &[OptionDefinition] = &[
    step_option(
        "cpu",
        (Amount, "VCORES"),
        "Vcores, in steps of 0.001 [default: 1]",
        |step, value| value.one().map(|Vcores(millicores)| step.resource.millicores = millicores),
    ),
    step_option(
        "memory",
        (Amount, "SIZE"),
        "Memories, tables and heap together [default: 512MiB]",
        |step, value| value.one().map(|Size(bytes)| step.resource.memory = bytes),
    ),
    step_option(
        "disk",
        (Amount, "SIZE"),
        "What it may write: files, standard output and standard error [default: 1GiB]",
        |step, value| value.one().map(|Size(bytes)| step.resource.disk = bytes),
    ),
    step_option("fuel", (Amount, "AMOUNT"), "An instruction budget, such as 5G", |step, value| {
        value.one().map(|Fuel(fuel)| step.fuel = Some(fuel))
    }),
    step_option("timeout", (Amount, "DURATION"), "Wall time, such as 10m", |step, value| {
        value.one().map(|Span(time)| step.timeout = Some(time))
    }),
    step_option(
        "retries",
        (Integer, "N"),
        "Reruns after the program fails [default: 0]",
        |step, value| value.integer("from 0 to 4294967295").map(|count| step.retries = count),
    ),
    step_option(
        "ok-exit",
        (CommaList, "CODES"),
        "Exit codes that count as success [default: 0]",
        |step, value| {
            let codes = value.words.iter().map(|word| parse_integer(word, "from 0 to 255"));
            codes.collect::<Result<_>>().map(|codes| step.ok_exit = codes)
        },
    ),
    step_option(
        "allow-net",
        (List, "HOST:PORT"),
        "An address that it may connect to, if its queue allows it",
        |step, value| value.all().map(|addresses| step.allow_net.extend(addresses)),
    ),
];

const FILES: &[OptionDefinition] = &[
    step_option(
        "input",
        (List, "SRC[:DEST]"),
        "A file or folder for the task, at DEST if given",
        |step, value| {
            let files = value.words.iter().map(|word| InputSpec::parse(word, value.base));
            match step.mapreduce.as_mut().filter(|_| value.is_for_mapreduce) {
                Some(mapreduce) => mapreduce.inputs.extend_from_slice(value.words),
                None => step.inputs.extend(files),
            }
            Ok(())
        },
    )
    .naming_local_files(),
    step_option(
        "output",
        (List, "PATH"),
        "A file or folder that the task writes, brought back to the same relative path; with a \
         final `/`, the folder is made for it",
        |step, value| match step.mapreduce.as_mut().filter(|_| value.is_for_mapreduce) {
            Some(mapreduce) => value.all().map(|paths| mapreduce.outputs = paths),
            None => value.all().map(|paths| step.outputs.extend(paths)),
        },
    )
    .naming_local_files(),
    step_option("stdin", (Text, "FILE"), "Read standard input from this file", |step, value| {
        value.one().map(|file| step.stdin = Some(file_or_stdin(file)))
    })
    .naming_local_files(),
    step_option("stdout", (Text, "PATH"), "Write standard output to this file", |step, value| {
        value.one().map(|path| step.delivery.stdout = Some(path))
    })
    .naming_local_files(),
    step_option("stderr", (Text, "PATH"), "Write standard error to this file", |step, value| {
        value.one().map(|path| step.delivery.stderr = Some(path))
    })
    .naming_local_files(),
    step_option(
        "env",
        (List, "KEY[=VALUE]"),
        "Set a variable, or with no value copy yours; none is inherited",
        |step, value| {
            for Variable(key, value) in value.all()? {
                step.copied_env.retain(|copied| *copied != key);
                step.env.retain(|(set, _)| *set != key);
                match value {
                    Some(value) => step.env.push((key, value)),
                    None => step.copied_env.push(key),
                }
            }
            Ok(())
        },
    ),
    job_option(
        "secret",
        (CommaList, "NAME"),
        "Give every task this secret of yours, as a variable",
        |job, value| value.all().map(|names| job.secrets.extend(names)),
    ),
    step_option(
        "visibility",
        (Text, "WHO"),
        "Who may share the nodes' cached copies: public, private or application [default: private]",
        |step, value| value.one().and_then(visibility).map(|who| step.visibility = who),
    ),
];

const PYTHON: &[OptionDefinition] = &[
    step_option(
        "with",
        (List, "PACKAGE"),
        "A package that the script imports, such as `jinja2>=3`",
        |step, value| value.all().map(|packages| step.packages.extend(packages)),
    ),
    step_option(
        "requirements",
        (List, "FILE"),
        "A file that lists such packages",
        |step, value| value.all().map(|files| step.requirements.extend(files)),
    )
    .naming_local_files(),
    job_option(
        "master",
        (Switch, ""),
        "Run the script as a master, which starts tasks through `creel.master`",
        |job, value| value.one().map(|is_on: bool| job.is_master |= is_on),
    ),
];

const ARRAYS: &[OptionDefinition] = &[
    step_option(
        "array",
        (Amount, "NUMBERS"),
        "One task for each number: 1-100, 0-90:10 or 1,5,9",
        |step, value| value.one().map(|numbers| step.items = Some(ItemSource::Numbers(numbers))),
    )
    .listing_items(),
    step_option(
        "each-line",
        (Text, "FILE"),
        "One task for each line that is not blank; `-` is standard input",
        |step, value| {
            step.items = Some(ItemSource::Lines(file_or_stdin(value.one()?)));
            Ok(())
        },
    )
    .listing_items()
    .naming_local_files(),
    step_option(
        "each-file",
        (Text, "GLOB"),
        "One task for each matching file, which is also its input",
        |step, value| value.one().map(|pattern| step.items = Some(ItemSource::Files(pattern))),
    )
    .listing_items()
    .naming_local_files(),
    step_option(
        "each-row",
        (Text, "FILE"),
        "One task for each row of a CSV or TSV table, whose columns are {NAME}",
        |step, value| {
            step.items = Some(ItemSource::Rows(file_or_stdin(value.one()?)));
            Ok(())
        },
    )
    .listing_items()
    .naming_local_files(),
    step_option(
        "param",
        (Params, "NAME=VALUES"),
        "One task for each value of {NAME}: 0.1,0.5 or 1..100 or 0..90:10; several multiply",
        |step, value| {
            let inherited = step.params.len();
            for param in value.all::<Param>()? {
                let mut known = step.params[..inherited].iter_mut();
                match known.find(|known| known.name.eq_ignore_ascii_case(&param.name)) {
                    Some(known) => *known = param,
                    None => step.params.push(param),
                }
            }
            Ok(())
        },
    ),
    step_option(
        "colsep",
        (Text, "SEPARATOR"),
        "Split each item into the columns {1}, {2} and so on: as a CSV row if this is one \
         character, else by it as a regular expression",
        |step, value| value.one().map(|separator| step.delivery.colsep = Some(separator)),
    ),
    step_option("tag", (Switch, ""), "Put the item before each line of output", |step, value| {
        value.one().map(|is_on: bool| step.delivery.tag |= is_on)
    }),
    step_option(
        "unordered",
        (Switch, ""),
        "Print each task's output as it finishes",
        |step, value| value.one().map(|is_on| step.delivery.unordered = is_on),
    ),
    job_option(
        "report",
        (Text, "FILE"),
        "Write a row for each task to this .csv or .jsonl file",
        |job, value| {
            let path: String = value.one()?;
            ReportFormat::of_path(&path).map(|_| job.report = Some(path))
        },
    )
    .naming_local_files(),
    step_option(
        "max-fails",
        (Integer, "N"),
        "Stop once this many tasks have failed",
        |step, value| value.integer("of 0 or more").map(|count| step.max_fails = Some(count)),
    ),
    step_option(
        "max-running",
        (Integer, "N"),
        "Run at most this many tasks at a time",
        |step, value| value.integer("of 1 or more").map(|count| step.max_running = Some(count)),
    ),
];

const REUSE: &[OptionDefinition] = &[
    step_option(
        "cache",
        (Switch, ""),
        "Reuse your earlier successes with the same program, arguments, variables and inputs",
        |step, value| {
            step.mode.cache = if value.one()? { CacheMode::Reuse } else { CacheMode::Off };
            Ok(())
        },
    ),
    job_option(
        "force",
        (OptionalList, "STEP"),
        "Run everything again, or only this step, and replace what was stored",
        |job, value| {
            let words = value.words.iter().filter(|word| *word != "false");
            job.force.extend(words.map(|word| (word != "true").then(|| word.clone())));
            Ok(())
        },
    ),
    job_option(
        "until",
        (Text, "STEP"),
        "Run only this step and those that it comes after",
        |job, value| value.one().map(|step| job.until = Some(step)),
    ),
];

const APPLICATION: &[OptionDefinition] = &[
    job_option(
        "name",
        (Text, "NAME"),
        "What `creel ls` calls it [default: the program's file name]",
        |job, value| value.one().map(|name| job.name = Some(name)),
    ),
    job_option(
        "queue",
        (Text, "QUEUE"),
        "The queue to run in [default: the cluster's choice]",
        |job, value| value.one().map(|queue| job.queue = Some(queue)),
    ),
    job_option(
        "priority",
        (Integer, "N"),
        "Higher goes first within a queue [default: 0]",
        |job, value| {
            value.integer("from -2147483648 to 2147483647").map(|priority| job.priority = priority)
        },
    ),
    job_option(
        "require",
        (CommaList, "LABEL"),
        "Run only on nodes with this label",
        |job, value| value.all().map(|labels| job.require.extend(labels)),
    ),
    job_option(
        "view",
        (CommaList, "WHO"),
        "Who else may see it and read its results: USER, @GROUP or *",
        |job, value| value.all().map(|people| job.view.extend(people)),
    ),
    job_option(
        "modify",
        (CommaList, "WHO"),
        "Who else may kill or change it: USER, @GROUP or *",
        |job, value| value.all().map(|people| job.modify.extend(people)),
    ),
    job_option(
        "lifetime",
        (Amount, "DURATION"),
        "Kill it this long after it is submitted",
        |job, value| value.one().map(|Span(time)| job.lifetime = Some(time)),
    ),
    job_option(
        "queue-timeout",
        (Amount, "DURATION"),
        "Fail it if it has not started after this long",
        |job, value| value.one().map(|Span(time)| job.queue_timeout = Some(time)),
    ),
    job_option(
        "master-memory",
        (Amount, "SIZE"),
        "Memory for its master [default: 128MiB]",
        |job, value| value.one().map(|Size(bytes)| job.master_memory = Some(bytes)),
    ),
];

/// A variable that was written as `KEY=VALUE`, or as `KEY`.
struct Variable(String, Option<String>);

impl FromStr for Variable {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        let (key, value) =
            text.split_once('=').map_or((text, None), |(key, it)| (key, Some(it.into())));
        if key.is_empty() || key.contains('\0') {
            return Err(refusal!(Invalid, "{text:?} is not KEY=VALUE, nor KEY"));
        }
        Ok(Self(key.into(), value))
    }
}

fn file_or_stdin(word: String) -> FileOrStdin {
    if word == "-" { FileOrStdin::Stdin } else { FileOrStdin::File(word) }
}

fn visibility(word: String) -> Result<Visibility> {
    Visibility::deserialize(word.to_lowercase().into_deserializer())
        .map_err(|error: serde::de::value::Error| refusal!(Invalid, "{error}"))
}
