//! A page of the manual, reduced to what can be checked.

use std::{fs, path::Path, path::PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::harness::files_under;

/// The repository's top folder.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[derive(Default)]
pub struct Page {
    /// Its path from the root.
    pub name: String,
    pub blocks: Vec<Block>,
    pub links: Vec<String>,
    headings: Vec<String>,
}

pub struct Block {
    pub language: String,
    pub text: String,
}

impl Page {
    /// The pages at the top of the repository, and those under `docs/`.
    pub fn all() -> Vec<Self> {
        let top = fs::read_dir(root()).unwrap().map(|entry| entry.unwrap().path());
        let mut paths = Vec::from_iter(top.chain(files_under(&root().join("docs"))));
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
        paths.sort();
        assert!(!paths.is_empty(), "there is no manual under {}", root().display());
        paths.iter().map(|path| Self::read(path)).collect()
    }

    pub fn read(path: &Path) -> Self {
        let name = path.strip_prefix(root()).unwrap().display().to_string();
        let mut page = Self { name, ..Self::default() };
        // Both are those of the latest heading or block.
        let (mut language, mut text) = (String::new(), String::new());
        for event in Parser::new_ext(&fs::read_to_string(path).unwrap(), Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                    (language, text) = (info.into_string(), String::new());
                }
                Event::Text(more) | Event::Code(more) => text += &more,
                Event::End(TagEnd::Heading(_)) => page.headings.push(text.clone()),
                Event::End(TagEnd::CodeBlock) => {
                    let language = std::mem::take(&mut language);
                    page.blocks.push(Block { language, text: text.clone() });
                }
                _ => {}
            }
        }
        page
    }

    pub fn path(&self) -> PathBuf {
        root().join(&self.name)
    }

    pub fn blocks_of(&self, language: &'static str) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(move |block| block.language == language).map(|block| &*block.text)
    }

    pub fn has_anchor(&self, anchor: &str) -> bool {
        self.headings.iter().any(|heading| {
            let words = heading.to_lowercase().replace(' ', "-");
            words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "") == anchor
        })
    }
}
