//! Puts the values of tasks that end in any order back in the order of the tasks, in little memory.

use std::{collections::VecDeque, fs, marker::PhantomData, ops::Range, os::unix::fs::FileExt};

use creel_model::{Context, Result, Step, codec};
use serde::{Serialize, de::DeserializeOwned};

/// Values that wait their turn are held in memory up to this size, and then in a temporary file.
const MEMORY_BYTES: usize = 4 << 20;

/// A task's step, and its position there from 1.
pub type TaskPlace = (usize, u64);

pub struct ReorderBuffer<T> {
    /// The task whose turn it is.
    next: TaskPlace,
    /// For each step, and each of its tasks from `next` on, where its value is in the spool. The range
    /// is empty if the value has not come.
    places: Vec<VecDeque<Range<u64>>>,
    /// How many values are in the spool.
    waiting: usize,
    /// The spool holds the waiting values, encoded. It is the first `spilled` bytes of this file,
    /// followed by `recent`.
    file: Option<fs::File>,
    spilled: u64,
    recent: Vec<u8>,
    held: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> ReorderBuffer<T> {
    pub fn new(steps: usize) -> Self {
        Self {
            next: (0, 1),
            places: vec![VecDeque::new(); steps],
            waiting: 0,
            file: None,
            spilled: 0,
            recent: Vec::new(),
            held: PhantomData,
        }
    }

    /// Moves the turn past the steps that have no more tasks. It stays at one that is still to be listed.
    fn leave_finished(&mut self, steps: &[Step]) {
        while steps
            .get(self.next.0)
            .is_some_and(|step| !step.is_unlisted() && self.next.1 > step.tasks)
        {
            self.next = (self.next.0 + 1, 1);
        }
    }

    /// Returns `value` if it is its turn, and otherwise holds it. A task's second value is dropped.
    pub fn push(&mut self, steps: &[Step], task: TaskPlace, value: T) -> Result<Option<T>> {
        self.leave_finished(steps);
        if task < self.next {
            return Ok(None);
        }
        let (step, position) = task;
        let ahead = (position - if step == self.next.0 { self.next.1 } else { 1 }) as usize;
        let places = &mut self.places[step];
        if places.len() <= ahead {
            places.resize(ahead + 1, 0..0);
        }
        if !places[ahead].is_empty() {
            return Ok(None);
        }
        if task == self.next {
            places.pop_front();
            self.next.1 += 1;
            return Ok(Some(value));
        }
        self.places[step][ahead] =
            self.hold(&value).context(|| "hold output in a temporary file")?;
        self.waiting += 1;
        Ok(None)
    }

    /// Takes the value whose turn it is, if it has come.
    pub fn pop(&mut self, steps: &[Step]) -> Result<Option<(TaskPlace, T)>> {
        self.leave_finished(steps);
        let places = self.places.get_mut(self.next.0);
        let Some(place) = places.and_then(|all| all.pop_front_if(|place| !place.is_empty())) else {
            if self.waiting == 0 {
                self.spilled = 0;
                self.recent.clear();
            }
            return Ok(None);
        };
        let task = self.next;
        self.next.1 += 1;
        self.waiting -= 1;
        self.read(place).map(|value| Some((task, value)))
    }

    /// Like [`Self::pop`], once no more values will come. It takes each task in turn, with its value if
    /// it has one.
    pub fn pop_any(&mut self, steps: &[Step]) -> Result<Option<(TaskPlace, Option<T>)>> {
        while steps.get(self.next.0).is_some_and(|step| self.next.1 > step.tasks) {
            self.next = (self.next.0 + 1, 1);
        }
        if let Some((task, value)) = self.pop(steps)? {
            return Ok(Some((task, Some(value))));
        }
        let Some(places) = self.places.get_mut(self.next.0) else { return Ok(None) };
        places.pop_front();
        self.next.1 += 1;
        Ok(Some(((self.next.0, self.next.1 - 1), None)))
    }

    pub fn is_empty(&self) -> bool {
        self.waiting == 0
    }

    fn read(&self, place: Range<u64>) -> Result<T> {
        let length = (place.end - place.start) as usize;
        if let Some(file) = self.file.as_ref().filter(|_| place.start < self.spilled) {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, place.start).context(|| "read a temporary file")?;
            return codec::decode(&bytes);
        }
        codec::decode(&self.recent[(place.start - self.spilled) as usize..][..length])
    }

    fn hold(&mut self, value: &T) -> std::io::Result<Range<u64>> {
        if self.recent.len() > MEMORY_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?),
            };
            file.write_all_at(&self.recent, self.spilled)?;
            self.spilled += self.recent.len() as u64;
            self.recent.clear();
        }
        let start = self.spilled + self.recent.len() as u64;
        self.recent = codec::encode_into(std::mem::take(&mut self.recent), value);
        Ok(start..self.spilled + self.recent.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use creel_model::{Code, Program, Resource, Template, Visibility};

    use super::*;

    #[test]
    fn values_come_out_once_and_in_order_past_the_memory_bound_and_gaps() {
        let program =
            Program { name: "p".into(), code: Code::BuiltIn, visibility: Visibility::Public };
        let step =
            |tasks| Step { tasks, ..Step::of(Template::of(program.clone()), Resource::ZERO) };
        let steps = &[step(300), step(0), step(9)];
        let value = |(step, position): TaskPlace| format!("{step} {position:>50000}");
        let first = |position| (0, position);
        let mut order = ReorderBuffer::new(steps.len());
        let mut seen = Vec::new();
        for task in (2..=300).rev().map(first).chain([(2, 5), (0, 5), (0, 1), (0, 1), (2, 2)]) {
            seen.extend(order.push(steps, task, value(task)).unwrap());
            seen.extend(std::iter::from_fn(|| order.pop(steps).unwrap()).map(|(_, value)| value));
            assert!(order.recent.len() < 2 * MEMORY_BYTES);
        }
        assert_eq!(seen.len(), 300);
        let rest = Vec::from_iter(std::iter::from_fn(|| order.pop_any(steps).unwrap()));
        assert!(rest.iter().map(|(task, _)| *task).eq((1..=9).map(|position| (2, position))));
        seen.extend(rest.into_iter().filter_map(|(_, value)| value));
        assert!(seen.into_iter().eq((1..=300).map(first).chain([(2, 2), (2, 5)]).map(value)));
    }
}
