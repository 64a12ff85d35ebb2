//! The options that make a step a MapReduce. They are a section of the table in `table.rs`.

use creel_model::units::Size;
use creel_model::{bounds, refuse};

use super::definition::ValueForm::{Amount, Integer, List, Switch, Text};
use super::definition::{OptionDefinition, step_option};
use crate::spec::{InputSpec, MapReduceSpec, StepSpec};

fn own(step: &mut StepSpec) -> &mut MapReduceSpec {
    step.mapreduce.get_or_insert_default()
}

pub const MAPREDUCE: &[OptionDefinition] = &[
    step_option(
        "mapper",
        (Text, "PROGRAM"),
        "Reads lines, and prints KEY<TAB>VALUE lines [default: lines pass through]",
        |step, value| value.one().map(|path| own(step).mapper.path = Some(path)),
    )
    .for_mapreduce(),
    step_option("mapper-arg", (List, "ARG"), "An argument for the mapper", |step, value| {
        value.all().map(|args| own(step).mapper.args = args)
    })
    .for_mapreduce(),
    step_option(
        "combiner",
        (Text, "PROGRAM"),
        "Reads one map's lines sorted by key, and prints fewer in their place",
        |step, value| value.one().map(|path| own(step).combiner.path = Some(path)),
    )
    .for_mapreduce(),
    step_option(
        "combiner-arg",
        (List, "ARG"),
        "An argument for the combiner [default: the reducer's, if it is the same program]",
        |step, value| value.all().map(|args| own(step).combiner.args = args),
    )
    .for_mapreduce(),
    step_option(
        "reducer",
        (Text, "PROGRAM"),
        "Reads its share of the lines sorted by key, and prints a part [default: lines pass through]",
        |step, value| value.one().map(|path| own(step).reducer.path = Some(path)),
    )
    .for_mapreduce(),
    step_option("reducer-arg", (List, "ARG"), "An argument for the reducer", |step, value| {
        value.all().map(|args| own(step).reducer.args = args)
    })
    .for_mapreduce(),
    step_option(
        "reducers",
        (Integer, "N"),
        "How many parts to make; with 0, each map's output is one, unsorted [default: one for each \
         256MiB of input]",
        |step, value| {
            let count = value.integer("of 0 or more")?;
            if count > bounds::PARTITIONS {
                refuse!(Invalid, "a MapReduce may have {} reducers at most", bounds::PARTITIONS);
            }
            own(step).reducers = Some(count);
            Ok(())
        },
    )
    .for_mapreduce(),
    step_option(
        "total-order",
        (Switch, ""),
        "Give the reducers ranges of keys, so that the parts are in order too",
        |step, value| value.one().map(|is_on| own(step).total_order = is_on),
    )
    .for_mapreduce(),
    step_option(
        "numeric-sort",
        (Switch, ""),
        "Sort keys by the numbers that they start with",
        |step, value| value.one().map(|is_on| step.mode.order.numeric = is_on),
    )
    .for_mapreduce(),
    step_option("reverse", (Switch, ""), "Sort from the largest to the smallest", |step, value| {
        value.one().map(|is_on| step.mode.order.reverse = is_on)
    })
    .for_mapreduce(),
    step_option("skip-header", (Switch, ""), "Leave out each file's first line", |step, value| {
        value.one().map(|is_on| step.mode.skip_header = is_on)
    })
    .for_mapreduce(),
    step_option(
        "split-size",
        (Amount, "SIZE"),
        "How much input each map reads [default: 4MiB to 32MiB, by the input's size]",
        |step, value| value.one().map(|Size(bytes)| own(step).split_size = Some(bytes)),
    )
    .for_mapreduce(),
    step_option(
        "file",
        (List, "SRC[:DEST]"),
        "A file or folder for every program, at DEST if given",
        |step, value| {
            step.inputs.extend(value.words.iter().map(|word| InputSpec::parse(word, value.base)));
            Ok(())
        },
    )
    .for_mapreduce(),
];
