//! The manual is true: the README and every page under `docs/`.
//!
//! | Block | Check |
//! | --- | --- |
//! | `console` | Its `$ ` lines are run, and must print what follows them: see [`shell`] |
//! | `sh` | Its `creel` commands are parsed, and not run |
//! | `toml` | It is read as a cluster's file, a job file or a workload. One that starts with a comment `# NAME.toml` is also saved for the page's `console` blocks |

mod page;
mod shell;

use std::fs;

use creel_client::{JobSpec, OptionValues};
use creel_model::config::Config;
use creel_scheduler::simulate::simulate;

use self::{page::Page, shell::Shell};
use crate::harness::Workstation;

/// Stands for `ID`, a variable or a command's output. It is good as a name or a ticket too.
const AN_ID: &str = "app-4f1c09ab-17";

/// Checks each page, and then reports all that is wrong.
#[track_caller]
fn check_pages(check: impl Fn(&Page) -> Vec<String>) {
    let mut faults = Vec::new();
    for page in Page::all() {
        faults.extend(check(&page).iter().map(|fault| format!("{}: {fault}", page.name)));
    }
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n\n"));
}

#[test]
fn walk_throughs_print_what_they_show() {
    check_pages(|page| Vec::from_iter(walk_through(page).err()));
}

fn walk_through(page: &Page) -> Result<(), String> {
    let mut shell = Shell::start();
    for block in &page.blocks {
        let first_line = block.text.lines().next().unwrap_or_default();
        match (block.language.as_str(), first_line.strip_prefix("# ")) {
            ("console", _) => shell.replay(&block.text)?,
            ("toml", Some(name)) if name.ends_with(".toml") => {
                shell.machine.write(name, &block.text)
            }
            _ => {}
        }
    }
    Ok(())
}

#[test]
fn command_lines_are_accepted() {
    let machine = Workstation::new();
    let refusal = |words: Vec<String>| {
        let words = Vec::from_iter(words.iter().map(String::as_str));
        let ran = machine.creel(&["internal", "parse", "--"]).args(&words).run();
        (ran.code != 0).then(|| format!("{}\n{}", words.join(" "), ran.stderr))
    };
    let refusals = |script: &str| Vec::from_iter(creel_commands(script).filter_map(refusal));
    let mistakes = "a=$(creel ls --jsno) && sudo creel stauts ID | wc\ncreel why \\\n  ID >out # x";
    assert_eq!(refusals(mistakes).len(), 2);
    check_pages(|page| page.blocks_of("sh").flat_map(refusals).collect());
}

/// The words of each `creel` command in a script, with its placeholders filled in.
fn creel_commands(script: &str) -> impl Iterator<Item = Vec<String>> + use<> {
    let mut script = script.replace("\\\n", " ");
    while let Some(start) = script.rfind("$(").or(script.rfind("<(")) {
        let end = start + script[start..].find(')').expect("brackets are balanced");
        script =
            format!("{}$X{}\n{}", &script[..start], &script[end + 1..], &script[start + 2..end]);
    }
    let fill = |word: &String| match word == "ID" || word.starts_with('$') {
        true => AN_ID.into(),
        false => word.clone(),
    };
    let is_operator =
        |word: &String| word.trim_start_matches('2').starts_with(['|', '&', '<', '>']);
    let is_prefix = |word: &&String| *word == "sudo" || *word == "time" || word.contains('=');
    let mut commands = Vec::<Vec<_>>::new();
    for line in script.lines().filter(|line| line.contains("creel ")) {
        let words = shlex::split(&line.replace("; ", " && "));
        for command in words.unwrap_or_else(|| panic!("{line} is cut short")).split(is_operator) {
            commands.push(command.iter().skip_while(is_prefix).map(fill).collect());
        }
    }
    commands.into_iter().filter(|words| words.first().is_some_and(|first| first == "creel"))
}

#[test]
fn toml_files_are_accepted() {
    let machine = Workstation::new();
    let refusal = |text: &str| {
        machine.write("block.toml", text);
        let cluster = Config::parse(text).err()?;
        let job =
            JobSpec::from_file(&machine.path("block.toml"), &OptionValues::default()).err()?;
        let workload = simulate(&Config::default(), text).err()?;
        Some(format!("{text}as a cluster's: {cluster}\nas a job: {job}\nas a workload: {workload}"))
    };
    assert!(refusal("[timing]\nnode-expiri = '1s'\n").is_some());
    let is_creels = |text: &&str| !text.starts_with("# Cargo.toml");
    check_pages(|page| page.blocks_of("toml").filter(is_creels).filter_map(refusal).collect());
}

#[test]
fn links_lead_somewhere() {
    let is_broken = |page: &Page, link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() { page.path() } else { page.path().with_file_name(file) };
        !target.exists() || !(anchor.is_empty() || Page::read(&target).has_anchor(anchor))
    };
    check_pages(|page| {
        let relative = page.links.iter().filter(|link| !link.contains("://"));
        let broken = relative.filter(|link| is_broken(page, link));
        broken.map(|link| format!("the link to {link} is broken")).collect()
    });
}

fn configuration_page() -> String {
    fs::read_to_string(page::root().join("docs/configuration.md")).unwrap()
}

#[test]
fn every_key_is_listed_with_its_default() {
    let (page, mut defaults) = (configuration_page(), String::new());
    for section in ["scheduler", "timing", "storage", "limits", "nodes"] {
        let refusal = Config::parse(&format!("{section}.unknown = 1")).unwrap_err().message;
        for key in refusal.split_once("The keys are ").unwrap().1.split(", ") {
            let row = page.split_once(&format!("| `{section}.{key}` | "));
            let row = row.unwrap_or_else(|| panic!("{section}.{key} is not listed")).1;
            if let Some((default, _)) = row.strip_prefix('`').and_then(|row| row.split_once('`')) {
                defaults += &format!("{section}.{key} = {default}\n");
            }
        }
    }
    assert_eq!(Config::parse(&defaults).unwrap(), Config::default());
}

#[test]
fn every_option_of_the_daemons_is_listed() {
    let (page, help) = (configuration_page(), Workstation::new().creel(&["up", "--help"]).ok());
    let first_words = help.out().lines().filter_map(|line| line.split_whitespace().next());
    let options = Vec::from_iter(first_words.filter(|word| word.starts_with("--")));
    assert!(options.contains(&"--dir"));
    for option in options {
        let is_listed = [' ', '`'].iter().any(|end| page.contains(&format!("`{option}{end}")));
        assert!(is_listed, "{option} is not listed");
    }
}

#[test]
fn the_packaged_configuration_changes_nothing_until_it_is_uncommented() {
    let text = include_str!("../../packaging/etc/creel.toml");
    assert_eq!(Config::parse(text).unwrap(), Config::default());
    let uncommented = text.lines().map(|line| match line.starts_with("# ") {
        true => line,
        false => line.trim_start_matches('#'),
    });
    assert_ne!(Config::parse(&Vec::from_iter(uncommented).join("\n")).unwrap(), Config::default());
}

#[test]
fn the_tests_that_the_security_page_names_exist() {
    let root = page::root();
    let page = fs::read_to_string(root.join("docs/security.md")).unwrap();
    let names = Vec::from_iter(page.split('`').filter_map(|code| code.split_once("::")));
    assert!(!names.is_empty());
    for (module, test) in names {
        let source = fs::read_to_string(root.join(format!("tests/e2e/{module}.rs"))).unwrap();
        assert!(source.contains(&format!("fn {test}(")), "there is no test {module}::{test}");
    }
}
