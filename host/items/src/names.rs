//! The names of a table's columns and of parameters, and the placeholders that use them.

use creel_model::{Refusal, Result, clip, config::nearest, refusal};
use unicode_normalization::UnicodeNormalization;

/// A message lists this much of the known names.
const LISTED_BYTES: usize = 500;

/// Returns what is compared of a name: not its letter case, its spacing, or how its accents are
/// encoded.
pub fn key(name: &str) -> String {
    Vec::from_iter(name.split_whitespace()).join(" ").to_lowercase().nfc().collect()
}

/// Whether `text` could be a name. Braces around anything else, such as JSON or code, are only text.
pub fn is_name(text: &str) -> bool {
    text.trim_start().starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && !text.contains(['{', '}', '"', ':', ',', ';', '=', '$', '\n'])
}

/// A placeholder such as `{file/.}`.
#[derive(Clone, Debug)]
pub struct NameUse {
    /// All that is between the braces, and its key. A column may really be called `No.`.
    typed: String,
    whole: String,
    /// The key without the final dots and slashes.
    stem: String,
}

impl NameUse {
    pub(crate) fn new(typed: &str, stem: &str) -> Self {
        Self { typed: typed.into(), whole: key(typed), stem: key(stem) }
    }

    pub(crate) fn typed(&self) -> &str {
        &self.typed
    }
}

#[derive(Clone, Debug, Default)]
pub struct Names {
    spelled: Vec<String>,
    keys: Vec<String>,
}

impl Names {
    pub(crate) const NONE: &Self = &Self { spelled: Vec::new(), keys: Vec::new() };

    pub fn new(spelled: Vec<String>) -> Self {
        Self { keys: spelled.iter().map(|name| key(name)).collect(), spelled }
    }

    pub fn spelled(&self) -> &[String] {
        &self.spelled
    }

    /// Returns the position of the name that is used, and whether all that was typed is that name.
    pub(crate) fn find(&self, used: &NameUse) -> Option<(usize, bool)> {
        let position = |wanted| self.keys.iter().position(|key| key == wanted);
        position(&used.whole).map(|at| (at, true)).or_else(|| Some((position(&used.stem)?, false)))
    }

    /// Whether another name has the same key as the one at `position`.
    pub(crate) fn is_repeated(&self, position: usize) -> bool {
        self.keys.iter().filter(|key| **key == self.keys[position]).count() > 1
    }

    pub(crate) fn check(&self, used: &NameUse) -> Result<usize> {
        let (position, _) =
            self.find(used).ok_or_else(|| self.refuse_unknown(used, "there is no"))?;
        Ok(position)
    }

    /// `lacks` is the start of a sentence whose object is the name.
    pub(crate) fn refuse_unknown(&self, used: &NameUse, lacks: &str) -> Refusal {
        let known = || self.keys.iter().map(String::as_str).filter(|key| !key.is_empty());
        let typed = &used.typed;
        let advice = nearest(&used.stem, known()).map_or(String::new(), |best| {
            let all = clip(Vec::from_iter(known()).join(", "), LISTED_BYTES);
            format!("did you mean {{{best}}}? The names are {all}. ")
        });
        refusal!(
            Invalid,
            "{lacks} value for {{{typed}}}\nhelp: {advice}For the text itself, write {{{{{typed}}}}}"
        )
    }
}
