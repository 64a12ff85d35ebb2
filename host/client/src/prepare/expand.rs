//! From the steps that a user wrote to the steps that run.

use creel_clashes::StepOrder;
use creel_model::{CacheMode, JobOption, Refusal, Result, StepRole, refusal, refuse};

use crate::spec::{JobSpec, MapReduceSpec, ProgramSpec, StepSpec};

/// Applies `until` and `force`, and divides each MapReduce into its maps and its reduces.
pub fn expand_steps(job: &mut JobSpec) -> Result<()> {
    let mut steps = job.steps.iter().zip(0..);
    let looks_ahead = steps.any(|(step, position)| step.after.iter().any(|it| *it >= position));
    if job.steps.is_empty() || looks_ahead {
        refuse!(Invalid, "a job needs at least one step, and a step can only follow earlier ones");
    }
    for forced in job.force.clone() {
        let forced = forced.map(|name| position_of(job, &name, "force")).transpose()?;
        let range = forced.map_or(0..job.steps.len(), |at| at..at + 1);
        // Without the cache a step runs anyway, and stores nothing.
        for step in job.steps[range].iter_mut().filter(|step| step.mode.cache != CacheMode::Off) {
            step.mode.cache = CacheMode::Replace;
        }
    }
    let last = job.until.as_ref().map(|name| position_of(job, name, "until")).transpose()?;
    let order = StepOrder::new(job.steps.iter().map(|step| &step.after[..]));
    // For each step as it was written, the position of the last step that it became.
    let mut new_positions = Vec::<u32>::new();
    for (at, mut step) in std::mem::take(&mut job.steps).into_iter().enumerate() {
        if last.is_none_or(|last| at == last || order.follows(last, at)) {
            step.after.iter_mut().for_each(|earlier| *earlier = new_positions[*earlier as usize]);
            match step.mapreduce.clone() {
                None => job.steps.push(step),
                Some(mapreduce) => {
                    let name = step.name.clone();
                    let added = add_mapreduce(&mut job.steps, step, mapreduce);
                    added.map_err(|refusal| in_step(&name, refusal))?;
                }
            }
        }
        new_positions.push((job.steps.len() as u32).saturating_sub(1));
    }
    Ok(())
}

/// Says in which step of a workflow something was refused.
pub fn in_step(name: &str, mut refusal: Refusal) -> Refusal {
    if !name.is_empty() {
        refusal.message = format!("step `{name}`: {refusal}");
    }
    refusal
}

fn position_of(job: &JobSpec, name: &str, key: &str) -> Result<usize> {
    job.steps.iter().position(|step| step.name == name && !name.is_empty()).ok_or_else(|| {
        let names = Vec::from_iter(job.steps.iter().map(|step| step.name.as_str())).join(", ");
        let help = match names.is_empty() {
            true => format!("this job has no steps, so give {} no name", JobOption(key)),
            false => format!("give {} one of: {names}", JobOption(key)),
        };
        refusal!(Invalid, "there is no step `{name}`\nhelp: {help}")
    })
}

fn add_mapreduce(
    steps: &mut Vec<StepSpec>,
    step: StepSpec,
    mapreduce: MapReduceSpec,
) -> Result<()> {
    check_mapreduce(&step, &mapreduce)?;
    let part = |role, name: &str, program: &ProgramSpec| StepSpec {
        name: if step.name.is_empty() { name.into() } else { format!("{}.{name}", step.name) },
        role,
        program: program.path.clone(),
        interpreter: program.interpreter.clone(),
        args: program.args.clone(),
        ..step.clone()
    };
    steps.push(part(StepRole::Maps, "map", &mapreduce.mapper));
    if mapreduce.reducers != Some(0) {
        let after = vec![steps.len() as u32 - 1];
        steps.push(StepSpec { after, ..part(StepRole::Reduces, "reduce", &mapreduce.reducer) });
    }
    steps
        .iter_mut()
        .rev()
        .take(1)
        .for_each(|last| last.delivery.stdout = mapreduce.outputs.first().cloned());
    Ok(())
}

fn check_mapreduce(step: &StepSpec, mapreduce: &MapReduceSpec) -> Result<()> {
    let MapReduceSpec { mapper, combiner, reducer, .. } = mapreduce;
    let [input, output] = ["input", "output"].map(JobOption);
    if mapreduce.inputs.is_empty() || mapreduce.outputs.len() != 1 || !step.outputs.is_empty() {
        refuse!(
            Invalid,
            "a MapReduce needs data to read, and one folder for its result\n\
             help: name them with {input} and {output}"
        );
    }
    if step.shape().is_array()
        || step.stdin.is_some()
        || step.delivery.stdout.is_some()
        || step.delivery.stderr.is_some()
    {
        refuse!(
            Invalid,
            "a MapReduce has no items, parameters or files for its streams\n\
             help: its programs read {input}, and what they print goes to {output}"
        );
    }
    for (key, program) in [("mapper", mapper), ("combiner", combiner), ("reducer", reducer)] {
        if program.path.is_none() && !program.args.is_empty() {
            refuse!(
                Invalid,
                "there are arguments for a {key}, but no {key}\nhelp: add {}",
                JobOption(key)
            );
        }
    }
    let sorts = mapreduce.total_order || step.mode.order != Default::default();
    if mapreduce.reducers == Some(0) && (reducer.path.is_some() || combiner.path.is_some() || sorts)
    {
        let [reducers, reducer, combiner] = ["reducers", "reducer", "combiner"].map(JobOption);
        refuse!(
            Invalid,
            "a job with 0 reducers leaves no place for a reducer, a combiner or an order\n\
             help: raise {reducers}, or leave out {reducer}, {combiner} and the options that sort"
        );
    }
    Ok(())
}
