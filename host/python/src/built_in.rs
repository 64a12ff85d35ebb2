//! The packages with native code that are built into runtimes of their own, such as NumPy.

use std::collections::{BTreeMap, BTreeSet};

use pep440_rs::Version;

use crate::runtime;

/// What matters here of a `runtimes/NAME/recipe.toml`.
#[derive(serde::Deserialize)]
struct Recipe {
    /// The runtime whose packages this one has too.
    base: Option<String>,
    packages: BTreeMap<String, Package>,
    /// The `wheels.txt` beside it, which pins the pure-Python packages that those need.
    #[serde(skip)]
    wheels: String,
}

#[derive(serde::Deserialize)]
struct Package {
    version: Version,
}

impl Recipe {
    /// Reads a runtime's recipe, with its base's packages added.
    fn of(runtime: &str) -> Self {
        let read = |file| runtime::recipe_file(runtime, file).unwrap_or_default();
        let mut recipe: Self =
            toml::from_str(&read("recipe.toml")).expect("the recipes in this binary are valid");
        recipe.wheels = read("wheels.txt");
        if let Some(base) = recipe.base.as_deref().map(Self::of) {
            recipe.packages.extend(base.packages);
            recipe.wheels += &base.wheels;
        }
        recipe
    }
}

/// Each runtime that has packages, with its name.
fn recipes() -> impl Iterator<Item = (Recipe, String)> {
    runtime::names_with_recipes().map(|name| (Recipe::of(&name), name))
}

/// Every built-in package's version, by its name.
pub fn versions() -> BTreeMap<String, Version> {
    let packages = recipes().flat_map(|(recipe, _)| recipe.packages);
    packages.map(|(name, package)| (name, package.version)).collect()
}

/// Names the smallest runtime that has these packages, or `None` if there are none.
pub fn runtime_for(packages: &BTreeSet<String>) -> Option<String> {
    let has_all = |recipe: &Recipe| packages.iter().all(|it| recipe.packages.contains_key(it));
    let suitable = recipes().filter(|(recipe, _)| !packages.is_empty() && has_all(recipe));
    suitable.min_by_key(|(recipe, _)| recipe.packages.len()).map(|(_, name)| name)
}

/// The versions that a script with these built-in packages cannot depart from, as pip's constraints.
pub fn constraints(packages: &BTreeSet<String>) -> String {
    let pins = versions().into_iter().map(|(name, version)| format!("{name}=={version}\n"));
    pins.chain(runtime_for(packages).map(|runtime| Recipe::of(&runtime).wheels)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(packages: &[&str]) -> BTreeSet<String> {
        packages.iter().map(|name| name.to_string()).collect()
    }

    #[test]
    fn the_smallest_runtime_is_chosen_and_one_has_every_package() {
        assert_eq!(runtime_for(&names(&[])), None);
        assert_eq!(runtime_for(&names(&["numpy"])).unwrap(), "numpy");
        assert_eq!(runtime_for(&names(&["pandas"])).unwrap(), "pandas");
        assert!(runtime_for(&versions().into_keys().collect()).is_some());
    }

    #[test]
    fn a_runtimes_wheels_bind_only_the_scripts_that_use_it() {
        assert!(constraints(&names(&["pandas"])).contains("\npytz=="));
        assert!(!constraints(&names(&["numpy"])).contains("pytz"));
    }
}
