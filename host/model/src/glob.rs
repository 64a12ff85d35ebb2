//! Patterns for paths, as a shell has them: `*`, `?`, `[a-z]` and `**`.
//!
//! It touches no folder: the client matches a part at a time as it walks, and the manager matches
//! whole keys in S3.

use glob::Pattern;

use crate::{Result, refusal};

/// Which names a wildcard passes over, unless its part of the pattern starts as they do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hidden {
    /// Those that start with a dot, as in a shell.
    Dot,
    /// Those that start with an underscore too, such as `_SUCCESS`, as in Hadoop.
    DotAndUnderscore,
}

impl Hidden {
    pub fn hides(self, name: &str) -> bool {
        name.starts_with('.') || (self == Self::DotAndUnderscore && name.starts_with('_'))
    }
}

/// Whether square brackets are plain characters or a character class. A file may really be named
/// `run[2]`, so a search tries each meaning in [`Self::IN_TURN`] until one finds something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Brackets {
    Literal,
    CharacterClass,
}

impl Brackets {
    pub const IN_TURN: [Self; 2] = [Self::Literal, Self::CharacterClass];
}

/// What stands between two slashes of a pattern.
#[derive(Clone, Debug)]
pub enum GlobPart {
    Name(String),
    Wildcard(Wildcard),
    /// `**`: any number of folders.
    AnyDepth,
}

#[derive(Clone, Debug)]
pub struct Wildcard {
    /// The compiled pattern for each meaning of [`Brackets`].
    patterns: [Pattern; 2],
    /// The names that the wildcard skips. It is `None` if the pattern itself starts with a dot or
    /// an underscore.
    hidden: Option<Hidden>,
}

impl Wildcard {
    fn new(text: &str, hidden: Hidden) -> Result<Self, glob::PatternError> {
        let escape = |c: char| if "[]".contains(c) { format!("[{c}]") } else { c.into() };
        let literal = Pattern::new(&String::from_iter(text.chars().map(escape)))?;
        let with_classes = Pattern::new(text).unwrap_or_else(|_| literal.clone());
        let hidden = Some(hidden).filter(|hidden| !hidden.hides(text));
        Ok(Self { patterns: [literal, with_classes], hidden })
    }

    pub fn matches(&self, name: &str, brackets: Brackets) -> bool {
        self.patterns[brackets as usize].matches(name)
            && !self.hidden.is_some_and(|hidden| hidden.hides(name))
    }
}

#[derive(Clone, Debug)]
pub struct Glob {
    /// The parts between slashes, without empty ones and `.`. The last is never
    /// [`GlobPart::AnyDepth`].
    pub parts: Vec<GlobPart>,
    pub hidden: Hidden,
}

impl Glob {
    pub fn new(pattern: &str, hidden: Hidden) -> Result<Self> {
        let part = |text: &str| match text {
            "**" => Ok(GlobPart::AnyDepth),
            _ if Self::first_wildcard(text).is_none() => Ok(GlobPart::Name(text.into())),
            _ => Wildcard::new(text, hidden).map(GlobPart::Wildcard),
        };
        let mut texts =
            Vec::from_iter(pattern.split('/').filter(|part| !matches!(*part, "" | ".")));
        texts.dedup_by(|a, b| [*a, *b] == ["**"; 2]);
        texts.extend((texts.last() == Some(&"**")).then_some("*"));
        let parts = texts.into_iter().map(part).collect::<Result<_, _>>();
        let parts =
            parts.map_err(|why| refusal!(Invalid, "bad pattern {pattern:?}: {}", why.msg))?;
        Ok(Self { parts, hidden })
    }

    /// The position of the first wildcard character in `text`.
    pub fn first_wildcard(text: &str) -> Option<usize> {
        text.find(['*', '?', '['])
    }

    pub fn matches(&self, path: &str, brackets: Brackets) -> bool {
        self.reached_by(path, brackets)[self.parts.len()]
    }

    /// Whether it could match a path below `folder`.
    pub fn could_match_below(&self, folder: &str, brackets: Brackets) -> bool {
        self.reached_by(folder, brackets)[..self.parts.len()].contains(&true)
    }

    /// Element `n` of the result says whether the pattern's first `n` parts can match the whole of
    /// `path`.
    fn reached_by(&self, path: &str, brackets: Brackets) -> Vec<bool> {
        let mut reached = vec![false; self.parts.len() + 1];
        self.reach(&mut reached, 0);
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let before = std::mem::replace(&mut reached, vec![false; self.parts.len() + 1]);
            for (at, part) in self.parts.iter().enumerate().filter(|(at, _)| before[*at]) {
                match part {
                    GlobPart::AnyDepth if !self.hidden.hides(name) => self.reach(&mut reached, at),
                    GlobPart::Name(wanted) if wanted == name => self.reach(&mut reached, at + 1),
                    GlobPart::Wildcard(wildcard) if wildcard.matches(name, brackets) => {
                        self.reach(&mut reached, at + 1);
                    }
                    _ => {}
                }
            }
        }
        reached
    }

    fn reach(&self, reached: &mut [bool], at: usize) {
        reached[at] = true;
        // `**` may stand for no folder at all.
        if matches!(self.parts.get(at), Some(GlobPart::AnyDepth)) {
            reached[at + 1] = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Brackets::*, *};

    #[test]
    fn wildcards_pass_over_hidden_names_that_they_do_not_spell() {
        let matches = |pattern, path| {
            Glob::new(pattern, Hidden::DotAndUnderscore).unwrap().matches(path, CharacterClass)
        };
        assert!(matches("in/**", "in/a/b") && matches("in/**/*.gz", "in/a.gz"));
        assert!(!matches("in/**", "in/_SUCCESS") && !matches("in/**", "in/.git/a"));
        assert!(matches("_in/_S*", "_in/_SUCCESS") && !matches("in/*", "in/a/b"));
    }

    #[test]
    fn brackets_are_literal_or_a_class_and_a_folder_may_hold_matches() {
        let glob = Glob::new("run[2]/*.txt", Hidden::Dot).unwrap();
        assert!(glob.matches("run[2]/a.txt", Literal) && !glob.matches("run2/a.txt", Literal));
        assert!(glob.matches("run2/a.txt", CharacterClass));
        assert!(glob.could_match_below("run[2]", Literal) && glob.could_match_below("", Literal));
        assert!(!glob.could_match_below("run[2]/a.txt", Literal));
    }
}
