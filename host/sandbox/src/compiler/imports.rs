//! Checks a program's imports and its entry point before it is compiled, which may take minutes.
//!
//! It cuts the program down to the sections that declare its imports, which compile at once, and
//! links those. A program that is malformed passes, since compiling it says best what is wrong.

use wasmparser::{Parser, Payload};
use wasmtime::{Module, Result, bail, component::Component};

use crate::engine::{START, WasmEngine};

/// The interface that a component must export, without its version.
const RUN: &str = "wasi:cli/run@";

pub fn check(engine: &WasmEngine, program: &[u8]) -> Result<()> {
    let Some(ImportOutline { imports, has_entry_point }) = ImportOutline::of(program) else {
        return Ok(());
    };
    let entry_point = if Parser::is_component(program) {
        if let Ok(component) = Component::from_binary(engine.inner(), &imports) {
            engine.component_linker()?.instantiate_pre(&component)?;
        }
        RUN.trim_end_matches('@')
    } else {
        if let Ok(module) = Module::from_binary(engine.inner(), &imports) {
            engine.module_linker()?.instantiate_pre(&module)?;
        }
        START
    };
    if !has_entry_point {
        bail!("it exports no `{entry_point}` function, so it may be a library");
    }
    Ok(())
}

struct ImportOutline {
    /// A module or component that has the program's imports and nothing else.
    imports: Vec<u8>,
    has_entry_point: bool,
}

impl ImportOutline {
    fn of(program: &[u8]) -> Option<Self> {
        const HEADER_BYTES: usize = 8;
        let mut outline =
            Self { imports: program.get(..HEADER_BYTES)?.into(), has_entry_point: false };
        let (mut depth, mut is_in_imports) = (0, true);
        for payload in Parser::new(0).parse_all(program) {
            let payload = payload.ok()?;
            match &payload {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                _ if depth > 1 => {}
                Payload::TypeSection(_)
                | Payload::ImportSection(_)
                | Payload::ComponentTypeSection(_)
                | Payload::ComponentImportSection(_)
                | Payload::ComponentAliasSection(_)
                    if is_in_imports =>
                {
                    let (id, range) = payload.as_section()?;
                    outline.add_section(id, program.get(range)?);
                }
                Payload::ExportSection(exports) => {
                    let mut names = exports.clone().into_iter().flatten().map(|export| export.name);
                    outline.has_entry_point |= names.any(|name| name == START);
                }
                Payload::ComponentExportSection(exports) => {
                    let mut names = exports.clone().into_iter().flatten().map(|it| it.name.name);
                    outline.has_entry_point |= names.any(|name| name.starts_with(RUN));
                    is_in_imports = false;
                }
                // No import can refer to these sections, so they do not end the imports.
                Payload::CustomSection(_) | Payload::ModuleSection { .. } => {}
                _ => is_in_imports = false,
            }
        }
        Some(outline)
    }

    fn add_section(&mut self, id: u8, contents: &[u8]) {
        // The length is in LEB128, which allows padding to five bytes.
        let byte = |at: usize| (contents.len() >> (7 * at)) as u8 & 0x7f | u8::from(at < 4) << 7;
        self.imports.push(id);
        self.imports.extend((0..5).map(byte));
        self.imports.extend_from_slice(contents);
    }
}
