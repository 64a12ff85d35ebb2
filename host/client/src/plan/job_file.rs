//! Job files, and the order of a workflow's steps.

use std::path::Path;

use creel_model::{Refusal, Result, bounds, config, refusal, refuse};

use super::{Options, Request, StepRequest};

/// The keys whose values reach a task as text, so that `1.10` must not become `1.1`.
const VERBATIM_KEYS: [&str; 2] = ["args", "env"];

impl Request {
    /// Reads a job file. `overrides` win over all that it says.
    pub fn from_file(path: &Path, overrides: Options) -> Result<Self> {
        let shown = path.display();
        let text = creel_os::read_text(path)?;
        // Patterns find their files without a leading `./`.
        let base = path.parent().unwrap_or(path);
        let base = base.strip_prefix(".").unwrap_or(base);
        if let Some(key) = overrides.local_key().filter(|_| base != Path::new("")) {
            refuse!(
                Invalid,
                "the paths of {shown} start from its own folder, and `--{key}` would not\n\
                 help: put `{key}` in the file, or run from {}",
                base.display()
            );
        }
        let mut request = Self::parse(&text, base, overrides)
            .map_err(|refusal| refusal!(Invalid, "{shown}: {refusal}"))?;
        let name = || path.file_stem().unwrap_or_default().to_string_lossy().into();
        request.application.name.get_or_insert_with(name);
        Ok(request)
    }

    pub(super) fn parse(text: &str, base: &Path, overrides: Options) -> Result<Self> {
        let mut file: Options = config::read_toml_verbatim(text, &VERBATIM_KEYS)?;
        if !file.after.is_empty() {
            return Err(config::refuse_key(
                text,
                &["after"],
                "this belongs in a `[steps.NAME]` table",
            ));
        }
        let mut steps = Workflow::new(text, &mut file)?.sorted()?;
        if steps.is_empty() {
            steps.push(StepRequest::default());
        }
        for step in &mut steps {
            step.options = overrides.clone().over(&std::mem::take(&mut step.options).over(&file));
        }
        Ok(Self {
            base: base.into(),
            application: overrides.over(&file),
            steps,
            confined: false,
            is_delivered_here: false,
        })
    }
}

struct Workflow<'a> {
    text: &'a str,
    /// In the file's order.
    steps: Vec<(String, Options)>,
    /// Positions in `steps`, each after all that it needs.
    order: Vec<usize>,
    /// The steps that wait for the one being placed.
    trail: Vec<usize>,
}

impl<'a> Workflow<'a> {
    fn new(text: &'a str, file: &mut Options) -> Result<Self> {
        let mut steps = Vec::from_iter(std::mem::take(&mut file.steps));
        if steps.len() > bounds::STEPS_PER_JOB {
            refuse!(Limit, "a workflow may have at most {} steps", bounds::STEPS_PER_JOB);
        }
        steps.sort_by_key(|(name, _)| name.span().start);
        for (name, step) in &steps {
            let problem = match step.application_key() {
                Some(key) => format!("sets `{key}`\nhelp: move that above the first step"),
                None if step.program.is_some() || file.program.is_some() => continue,
                None => "has no program\nhelp: add `program = \"FILE.wasm\"`".into(),
            };
            let path = ["steps", name.get_ref(), step.application_key().unwrap_or("program")];
            return Err(config::refuse_key(text, &path, &format!("step `{}` {problem}", path[1])));
        }
        let steps = steps.into_iter().map(|(name, step)| (name.into_inner(), step)).collect();
        Ok(Self { text, steps, order: Vec::new(), trail: Vec::new() })
    }

    /// Keeps the file's order, except that a step comes after those that it names.
    fn sorted(mut self) -> Result<Vec<StepRequest>> {
        (0..self.steps.len()).try_for_each(|step| self.place(step))?;
        let request = |&step: &usize| {
            let needs = self.needs(step)?;
            let after = (0..).zip(&self.order).filter(|(_, earlier)| needs.contains(earlier));
            let (name, options) = self.steps[step].clone();
            Ok(StepRequest { name, after: after.map(|(position, _)| position).collect(), options })
        };
        self.order.iter().map(request).collect()
    }

    fn place(&mut self, step: usize) -> Result<()> {
        if self.order.contains(&step) {
            return Ok(());
        }
        if let Some(start) = self.trail.iter().position(|waiting| *waiting == step) {
            let cycle = self.trail[start..].iter().chain([&step]);
            let cycle: Vec<_> = cycle.map(|step| self.steps[*step].0.as_str()).collect();
            let message = format!(
                "the steps form a cycle: {}\nhelp: remove one of those `after` entries",
                cycle.join(" after ")
            );
            return Err(self.at_after(self.trail[self.trail.len() - 1], message));
        }
        self.trail.push(step);
        self.needs(step)?.into_iter().try_for_each(|need| self.place(need))?;
        self.trail.pop();
        self.order.push(step);
        Ok(())
    }

    fn needs(&self, step: usize) -> Result<Vec<usize>> {
        let names = || self.steps.iter().map(|(name, _)| name.as_str());
        let find = |need: &String| {
            names().position(|name| name == need).ok_or_else(|| {
                let known = Vec::from_iter(names()).join(", ");
                self.at_after(
                    step,
                    format!("there is no step `{need}`\nhelp: the steps are {known}"),
                )
            })
        };
        self.steps[step].1.after.iter().map(find).collect()
    }

    fn at_after(&self, step: usize, message: String) -> Refusal {
        config::refuse_key(self.text, &["steps", &self.steps[step].0, "after"], &message)
    }
}

#[cfg(test)]
mod tests {
    use creel_model::units::{MIB, Size};

    use super::*;

    fn parse(text: &str) -> Result<Request> {
        let overrides = Options { retries: Some(3), ..Options::default() };
        Request::parse(text, Path::new(""), overrides)
    }

    #[test]
    fn steps_follow_what_they_need_and_inherit_from_the_top() {
        let text = "\u{feff}program = 'p.wasm'\r\nmemory = '64M'\r\nenv = { A = 1 }\r\n\
                    [steps.z]\r\nafter = 'y'\r\nretries = 1\r\nenv = ['B=2']\r\n\
                    [steps.y]\r\nmemory = '1M'\r\n[steps.a]\r\nafter = ['z', 'y']\r\n";
        let steps = parse(text).unwrap().steps;
        let shape: Vec<_> = steps.iter().map(|step| (&*step.name, &*step.after)).collect();
        assert_eq!(shape, [("y", &[][..]), ("z", &[0]), ("a", &[0, 1])]);
        let z = &steps[1].options;
        assert_eq!((z.memory, z.retries, z.env.len()), (Some(Size(64 * MIB)), Some(3), 2));
        assert_eq!(steps[0].options.memory, Some(Size(MIB)));
    }

    #[test]
    fn mistakes_are_refused_with_their_line() {
        for (steps, line, words) in [
            ("[steps.a]\nafter = ['b']\n[steps.b]\nafter = ['a']", 5, "a after b after a"),
            ("[steps.a]\n\nafter = ['nope']", 4, "no step `nope`"),
            ("[steps.a]\nqueue = 'etl'", 3, "`queue`"),
            ("[steps.a]\nmemroy = '1M'", 3, "memory"),
            ("memory = 64", 2, "64MiB"),
        ] {
            let message = parse(&format!("program = 'p.wasm'\n{steps}")).unwrap_err().message;
            assert!(message.contains(&format!("line {line}")), "{message}");
            assert!(message.contains(words), "{message}");
        }
    }
}
