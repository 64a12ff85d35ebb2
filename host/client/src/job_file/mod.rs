//! Job files: from TOML to a [`JobSpec`] whose steps are in an order in which they can run.

mod table;

use std::path::Path;

use creel_model::{JobOption, Refusal, Result, bounds, config, refusal, refuse};

use self::table::JobTable;
use crate::options::OptionValues;
use crate::spec::{JobSpec, StepSpec};

/// The keys whose values reach a task as text, so that `1.10` must not become `1.1`.
const VERBATIM_KEYS: [&str; 7] =
    ["args", "env", "items", "param", "mapper-arg", "combiner-arg", "reducer-arg"];

impl JobSpec {
    /// Reads a job file. `overrides` are applied on top of all that it says.
    pub fn from_file(path: &Path, overrides: &OptionValues) -> Result<Self> {
        let shown = path.display();
        let text = creel_os::read_text(path)?;
        // The base loses a leading `./`, so that the files that a pattern finds do not have one.
        let base = path.parent().unwrap_or(path);
        let base = base.strip_prefix(".").unwrap_or(base);
        if let Some(key) = overrides.first_local_key().filter(|_| base != Path::new("")) {
            refuse!(
                Invalid,
                "the paths of {shown} start from its own folder, and a path given beside it would \
                 not\nhelp: put `{key}` in the file instead of {}, or run from {}",
                JobOption(key),
                base.display()
            );
        }
        let mut spec = parse(&text, base, overrides)
            .map_err(|refusal| refusal!(Invalid, "{shown}: {refusal}"))?;
        let name = || path.file_stem().unwrap_or_default().to_string_lossy().into();
        spec.name.get_or_insert_with(name);
        Ok(spec)
    }

    /// Reads the text of a job file whose paths start in `base`.
    pub fn from_toml(text: &str, base: &Path) -> Result<Self> {
        parse(text, base, &OptionValues::default())
    }
}

impl OptionValues {
    /// Reads options from the text of a job file that has no steps.
    pub fn from_toml(text: &str) -> Result<Self> {
        config::read_toml_verbatim(text, &VERBATIM_KEYS).map(|top: JobTable| top.options)
    }
}

fn parse(text: &str, base: &Path, overrides: &OptionValues) -> Result<JobSpec> {
    let top: JobTable = config::read_toml_verbatim(text, &VERBATIM_KEYS)?;
    if !top.after.is_empty() {
        return Err(config::refuse_key(text, &["after"], "this belongs in a `[steps.NAME]` table"));
    }
    if let Some(key) = top.options.first_mapreduce_key().filter(|_| !top.steps.is_empty()) {
        return Err(config::refuse_key(text, &[key], "this belongs in the MapReduce's own step"));
    }
    let mut defaults = StepSpec::default();
    top.options.apply_to_step(&mut defaults, base)?;
    // A step that turns the cache off knows that its results must not be reused, so that stands.
    let (mut overrides, mut cache) = (overrides.clone(), OptionValues::default());
    cache.set("cache", overrides.take("cache"));
    cache.apply_to_step(&mut defaults, base)?;
    let mut steps = StepSorter::new(text, &top)?.into_specs(&defaults, base)?;
    if steps.is_empty() {
        steps.push(defaults);
    }
    steps.iter_mut().try_for_each(|step| overrides.apply_to_step(step, base))?;

    let mut job = JobSpec { base: base.into(), steps, ..JobSpec::default() };
    top.options.apply_to_job(&mut job)?;
    overrides.apply_to_job(&mut job)?;
    Ok(job)
}

/// Sorts a workflow's steps topologically, by a depth-first search.
struct StepSorter<'a> {
    /// The file's text, from which a refusal quotes its line.
    text: &'a str,
    /// The steps with their names, in the file's order. The other fields hold positions in this.
    steps: Vec<(&'a str, &'a JobTable)>,
    /// The steps that are placed so far, each after all that it depends on.
    sorted: Vec<usize>,
    /// The chain of steps that wait for the one being placed.
    waiting: Vec<usize>,
}

impl<'a> StepSorter<'a> {
    fn new(text: &'a str, top: &'a JobTable) -> Result<Self> {
        let mut steps = Vec::from_iter(&top.steps);
        if steps.len() > bounds::STEPS_PER_JOB {
            refuse!(Limit, "a workflow may have at most {} steps", bounds::STEPS_PER_JOB);
        }
        steps.sort_by_key(|(name, _)| name.span().start);
        let steps = Vec::from_iter(steps.into_iter().map(|(name, step)| (&**name.get_ref(), step)));
        for &(name, step) in &steps {
            let nested = (!step.steps.is_empty()).then_some("steps");
            let (key, problem) = match nested.or(step.options.first_job_key()) {
                Some(key) => (key, format!("sets `{key}`\nhelp: move that above the first step")),
                None if step.options.program.is_some() || top.options.program.is_some() => continue,
                None if step.options.first_mapreduce_key().is_some() => continue,
                None => ("program", "has no program\nhelp: add `program = \"FILE.wasm\"`".into()),
            };
            let message = format!("step `{name}` {problem}");
            return Err(config::refuse_key(text, &["steps", name, key], &message));
        }
        Ok(Self { text, steps, sorted: Vec::new(), waiting: Vec::new() })
    }

    /// Returns the steps in the file's order, except that each comes after those that it names.
    fn into_specs(mut self, defaults: &StepSpec, base: &Path) -> Result<Vec<StepSpec>> {
        (0..self.steps.len()).try_for_each(|step| self.place(step))?;
        let spec = |&step: &usize| {
            let needed = self.dependencies(step)?;
            let after = (0..).zip(&self.sorted).filter(|(_, earlier)| needed.contains(earlier));
            let after = after.map(|(position, _)| position).collect();
            let (name, table) = self.steps[step];
            let mut spec = StepSpec { name: name.into(), after, ..defaults.clone() };
            let applied = table.options.apply_to_step(&mut spec, base);
            applied.map_err(|refusal| refusal!(Invalid, "step `{name}`: {refusal}"))?;
            Ok(spec)
        };
        self.sorted.iter().map(spec).collect()
    }

    fn place(&mut self, step: usize) -> Result<()> {
        if self.sorted.contains(&step) {
            return Ok(());
        }
        if let Some(start) = self.waiting.iter().position(|waiting| *waiting == step) {
            let cycle = self.waiting[start..].iter().chain([&step]);
            let cycle: Vec<_> = cycle.map(|step| self.steps[*step].0).collect();
            let message = format!(
                "the steps form a cycle: {}\nhelp: remove one of those `after` entries",
                cycle.join(" after ")
            );
            return Err(self.refuse_after_key(self.waiting[self.waiting.len() - 1], &message));
        }
        self.waiting.push(step);
        self.dependencies(step)?.into_iter().try_for_each(|needed| self.place(needed))?;
        self.waiting.pop();
        self.sorted.push(step);
        Ok(())
    }

    fn dependencies(&self, step: usize) -> Result<Vec<usize>> {
        let names = || self.steps.iter().map(|(name, _)| *name);
        let find = |needed: &String| {
            names().position(|name| name == needed).ok_or_else(|| {
                let known = Vec::from_iter(names()).join(", ");
                let message = format!("there is no step `{needed}`\nhelp: the steps are {known}");
                self.refuse_after_key(step, &message)
            })
        };
        self.steps[step].1.after.iter().map(find).collect()
    }

    fn refuse_after_key(&self, step: usize, message: &str) -> Refusal {
        config::refuse_key(self.text, &["steps", self.steps[step].0, "after"], message)
    }
}

#[cfg(test)]
mod tests {
    use creel_model::units::MIB;

    use super::*;
    use crate::spec::ItemSource;

    fn parse(text: &str) -> Result<JobSpec> {
        let mut overrides = OptionValues::default();
        overrides.set("retries", vec!["3".into()]);
        super::parse(text, Path::new(""), &overrides)
    }

    #[test]
    fn steps_follow_what_they_need_and_inherit_from_the_top() {
        let text = "\u{feff}program = 'p.wasm'\r\nmemory = '64M'\r\nenv = { A = 1 }\r\n\
                    [steps.z]\r\nafter = 'y'\r\nretries = 1\r\nenv = ['B=2']\r\n\
                    [steps.y]\r\nmemory = '1M'\r\n[steps.a]\r\nafter = ['z', 'y']\r\n";
        let steps = parse(text).unwrap().steps;
        let shape: Vec<_> = steps.iter().map(|step| (&*step.name, &*step.after)).collect();
        assert_eq!(shape, [("y", &[][..]), ("z", &[0]), ("a", &[0, 1])]);
        let z = &steps[1];
        assert_eq!((z.resource.memory, z.retries, z.env.len()), (64 * MIB, 3, 2));
        assert_eq!(steps[0].resource.memory, MIB);
    }

    #[test]
    fn a_step_replaces_the_items_exit_codes_and_arguments_of_the_top() {
        let text = "program = 'p.wasm'\nargs = 'x'\narray = [1, 5]\nok-exit = '1, 2'\n\
                    [steps.same]\nok-exit = []\n\
                    [steps.own]\nprogram = 'q.wasm'\neach-file = '*'\nok-exit = 3\n";
        let [same, own] = &parse(text).unwrap().steps[..] else { panic!("not two steps") };
        assert_eq!((&same.args[..], &same.ok_exit[..]), (&["x".to_owned()][..], &[1, 2][..]));
        assert!(matches!(same.items, Some(ItemSource::Numbers(_))));
        assert_eq!(
            (own.args.len(), &own.ok_exit[..], own.shape().items == creel_items::ItemKind::File),
            (0, &[3][..], true)
        );

        let both = parse("array = 1\neach-file = '*'").unwrap_err();
        assert!(both.message.contains("only one of"), "{both}");
    }

    #[test]
    fn parameters_keep_their_order_and_their_spelling() {
        let text = "program = 'p'\nparam = { z = [1.10, 'a,b'], env = '1..3' }\n\
                    [steps.param]\nparam = ['y=2', 'z=007']\nretries = 1\n[steps.b]";
        let typed = |step: &StepSpec| Vec::from_iter(step.params.iter().map(|it| it.typed.clone()));
        let steps = parse(text).unwrap().steps;
        assert_eq!(typed(&steps[0]), ["z=007", "env=1..3", "y=2"]);
        assert_eq!(typed(&steps[1]), [r#"z="1.10","a,b""#, "env=1..3"]);
    }

    #[test]
    fn mistakes_are_refused_with_their_line() {
        for (steps, line, words) in [
            ("[steps.a]\nafter = ['b']\n[steps.b]\nafter = ['a']", 5, "a after b after a"),
            ("[steps.a]\n\nafter = ['nope']", 4, "no step `nope`"),
            ("[steps.a]\nqueue = 'etl'", 3, "`queue`"),
            ("[steps.a]\nmemroy = '1M'", 3, "memory"),
            ("memory = 64", 2, "64MiB"),
            ("items = [{ a = 1 }, { b = 2 }]", 2, "item 2 does not fit"),
            ("\nvisibility = 'pubic'", 3, "did you mean `public`"),
        ] {
            let message = parse(&format!("program = 'p.wasm'\n{steps}")).unwrap_err().message;
            assert!(message.contains(&format!("line {line}")), "{message}");
            assert!(message.contains(words), "{message}");
        }
    }
}
