//! Lists the items of an array one at a time, each with every combination of the parameters.

use std::io::Read;

use creel_model::{JobOption, Result, refuse};

use crate::columns::ColumnSplitter;
use crate::lines::LineReader;
use crate::names::{NameUse, Names};
use crate::numbers::{NumberRanges, check_count};
use crate::params::Param;
use crate::placeholder::PlaceholderValues;
use crate::table::TableRows;

/// Where items come from. A reader gives UTF-8, and comes with the name that messages use for it.
pub enum ItemInput<'a, R> {
    /// There is one item, and it has no text of its own.
    None,
    Numbers(&'a NumberRanges),
    Texts(Vec<String>),
    Lines(R, &'a str),
    Rows(R, &'a str),
}

#[derive(Clone, Default)]
pub struct Item {
    /// In an array of numbers alone this is the number, and in any other it is the position.
    pub index: u64,
    /// The position in the array, from 1.
    pub position: u64,
    /// What `{}` stands for. If there are only named values, it is those with spaces between.
    pub text: String,
    /// The value for each of [`Items::names`].
    pub values: Vec<String>,
}

impl Item {
    pub fn placeholders<'a>(
        &'a self,
        names: &'a Names,
        columns: &'a [String],
    ) -> PlaceholderValues<'a> {
        let Self { text: item, position, values, .. } = self;
        PlaceholderValues { item, position: *position, columns, names, values }
    }
}

enum ItemReader<R> {
    Listed(Box<dyn Iterator<Item = (u64, String)> + Send>),
    Lines(LineReader<R>, Option<ColumnSplitter>),
    Rows(Box<TableRows<R>>),
}

pub struct Items<R> {
    reader: ItemReader<R>,
    has_text: bool,
    names: Names,
    params: Vec<Param>,
    /// How many combinations the parameters have.
    combinations: u64,
    /// The item that is being combined with them.
    current: Item,
    listed: u64,
}

impl<R: Read> Items<R> {
    /// Refuses a placeholder among `used` that nothing gives a value.
    pub fn new(
        input: ItemInput<R>,
        params: &[Param],
        colsep: Option<&str>,
        used: &[NameUse],
    ) -> Result<Self> {
        let product = |so_far: u128, param: &Param| so_far.saturating_mul(param.count().into());
        let combinations = params.iter().fold(1, product);
        let at_least = match &input {
            ItemInput::Numbers(numbers) => numbers.count(),
            ItemInput::Texts(texts) => texts.len() as u128,
            _ => 1,
        };
        check_count(combinations.saturating_mul(at_least.max(1)))?;

        let param_names = Names::new(params.iter().map(|param| param.name.clone()).collect());
        let has_text = !matches!(input, ItemInput::None | ItemInput::Rows(..));
        let mut names = Vec::new();
        let reader = match input {
            ItemInput::None => ItemReader::Listed(Box::new([(1, String::new())].into_iter())),
            ItemInput::Numbers(numbers) => ItemReader::Listed(Box::new(numbers.iter())),
            ItemInput::Texts(texts) => ItemReader::Listed(Box::new((1..).zip(texts))),
            ItemInput::Lines(source, name) => {
                let splitter = colsep.map(ColumnSplitter::new).transpose()?;
                ItemReader::Lines(LineReader::new(source, name), splitter)
            }
            ItemInput::Rows(..) if colsep.is_some() => refuse!(
                Invalid,
                "a table's header shows its separator\nhelp: leave out {}",
                JobOption("colsep")
            ),
            ItemInput::Rows(source, name) => {
                let columns = used.iter().filter(|used| param_names.find(used).is_none());
                let table = TableRows::open(source, name, columns.cloned().collect())?;
                names.extend(table.names().cloned());
                ItemReader::Rows(table.into())
            }
        };
        let columns = names.len();
        let names = Names::new([&names, param_names.spelled()].concat());
        if let Some(twice) = (columns..columns + params.len()).find(|at| names.is_repeated(*at)) {
            let name = &names.spelled()[twice];
            refuse!(Invalid, "{{{name}}} is given values twice\nhelp: rename that parameter");
        }
        used.iter().try_for_each(|used| names.check(used).map(drop))?;
        let (params, combinations) = (params.into(), combinations as u64);
        Ok(Self {
            reader,
            has_text,
            names,
            params,
            combinations,
            current: Item::default(),
            listed: 0,
        })
    }

    /// The names of a table's columns, and then those of the parameters.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// Reads the next item, before it is combined with the parameters.
    fn read(&mut self) -> Result<Option<Item>> {
        let index = self.listed + 1;
        let (item, name) = match &mut self.reader {
            ItemReader::Listed(items) => {
                return Ok(items.next().map(|(index, text)| Item {
                    index,
                    text,
                    ..Item::default()
                }));
            }
            ItemReader::Lines(lines, splitter) => {
                let table = match splitter {
                    Some(ColumnSplitter::Table(table)) => Some(&mut **table),
                    _ => None,
                };
                let item = lines.item(table)?.map(|text| Item { index, text, ..Item::default() });
                (item, (&*lines.name, "lines"))
            }
            ItemReader::Rows(table) => {
                let item =
                    table.next_row()?.map(|values| Item { index, values, ..Item::default() });
                (item, (table.name(), "rows below its header"))
            }
        };
        if item.is_none() && self.listed == 0 {
            refuse!(Invalid, "{} has no {}, so there is nothing to run", name.0, name.1);
        }
        Ok(item)
    }

    fn next_item(&mut self) -> Result<Option<Item>> {
        let mut combination = self.listed % self.combinations;
        if combination == 0 {
            let Some(item) = self.read()? else { return Ok(None) };
            self.current = item;
        }
        self.listed += 1;
        let mut item = match self.params.is_empty() {
            true => std::mem::take(&mut self.current),
            false => Item { index: self.listed, ..self.current.clone() },
        };
        let columns = item.values.len();
        for param in self.params.iter().rev() {
            item.values.insert(columns, param.value(combination % param.count()));
            combination /= param.count();
        }
        if !self.has_text {
            item.text = item.values.join(" ");
        }
        Ok(Some(Item { position: self.listed, ..item }))
    }
}

impl<R: Read> Iterator for Items<R> {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Result<Item>> {
        self.next_item().transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(input: ItemInput<&[u8]>, params: &[&str], used: &[&str]) -> Result<Vec<String>> {
        let params = Vec::from_iter(params.iter().map(|param| param.parse().unwrap()));
        let used = Vec::from_iter(used.iter().map(|name| NameUse::new(name, name)));
        let show =
            |Item { index, text, values, .. }| format!("{index} {text}: {}", values.join("|"));
        Items::new(input, &params, None, &used)?.map(|item| item.map(show)).collect()
    }

    #[test]
    fn the_last_parameter_varies_fastest() {
        let numbers = &"7-8".parse().unwrap();
        assert_eq!(list(ItemInput::Numbers(numbers), &[], &[]).unwrap(), ["7 7: ", "8 8: "]);
        assert_eq!(
            list(ItemInput::Numbers(numbers), &["a=x", "b=1..2"], &[]).unwrap(),
            ["1 7: x|1", "2 7: x|2", "3 8: x|1", "4 8: x|2"]
        );
        assert_eq!(
            list(ItemInput::Rows(b"k,v\n1,2", "t"), &["a=x,y"], &["v", "a"]).unwrap(),
            ["1 1 2 x: 1|2|x", "2 1 2 y: 1|2|y"]
        );
    }

    #[test]
    fn what_would_run_nothing_or_too_much_or_use_an_unknown_name_is_refused() {
        for (input, params, used, cause) in [
            (ItemInput::Lines(&b"\n\n"[..], "f"), &[][..], &[][..], "nothing to run"),
            (ItemInput::Rows(b"a\n", "f"), &[], &["a"], "no rows below"),
            (ItemInput::Rows(b"a,b\n1,2", "f"), &["B=1"], &["a"], "twice"),
            (ItemInput::None, &["a=1..4000", "b=1..4000"], &[], "at most"),
            (ItemInput::None, &["seed=1"], &["sead"], "did you mean {seed}?"),
        ] {
            let message = list(input, params, used).unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }
}
